import numpy as np
import polars as pl
import pytest
from splitting_tables import make_noise_table

from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize("options", [{}, {"group": "patient"}, {"time": "column_1"}])
def test_positional_fold_file_accepts_changed_columns_and_rejects_reordered_rows(tmp_path, options):
    path = tmp_path / "folds.csv"
    table = make_noise_table(200).with_columns(pl.Series("patient" if options else "x", np.arange(200) // 4))
    plan = Folds(4, **options).plan(table, "y")
    plan.write(path)
    table_with_changed_columns = table.with_columns(added=pl.col("column_2") * 2).drop("column_3")
    for new_table in (table, table_with_changed_columns):
        assert Folds(given=path).plan(new_table, "y").frame()["fold"].equals(plan.frame()["fold"])
        with pytest.raises(InputError, match="Restore the original row order"):
            Folds(given=path).plan(new_table.sort("column_4"), "y")
