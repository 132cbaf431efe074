import numpy as np
import polars as pl
import pytest
from splitting_tables import list_splits, make_grouped_table, make_noise_table

from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError


def test_fold_column_is_excluded_from_features():
    assert Folds(given="a").plan(make_grouped_table()).excluded_columns == ("a",)


def test_spss_partition_column_defines_three_way_holdout():
    partitions = np.resize(["1_Training", "2_Testing", "3_Validation"], 90)
    plan = Folds(given="partition").plan(make_grouped_table().with_columns(partition=partitions))
    assert plan.final_test_indices.tolist() == list(range(2, 90, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"given": 2.5}, "got 2.5"),
        ({"given": "missing.csv"}, "neither a fold file nor a column"),
        ({"given": "a", "group": "g"}, "on both sides"),
    ],
)
def test_invalid_predefined_folds_raise(options, message):
    with pytest.raises(InputError, match=message):
        Folds(**options).plan(make_grouped_table(), "y")


def test_fold_file_that_lacks_rows_raises_and_suggests_extend(tmp_path):
    path = tmp_path / "folds.csv"
    table = make_grouped_table()
    Folds(id="id").plan(table[:70], "y").write(path)
    with pytest.raises(InputError, match=r"no fold for 20 .*`extend`"):
        Folds(given=path).plan(table)


@pytest.mark.parametrize("options", [{}, {"id": "id"}, {"id": "id", "group": "g"}, {"id": "group_id", "group": "g"}])
def test_fold_file_columns_may_be_in_any_order(tmp_path, options):
    path = tmp_path / "folds.csv"
    table = make_grouped_table().with_columns(group_id="id")
    plan = Folds(3, **options).plan(table, "y")
    plan.write(path)
    frame = pl.read_csv(path, infer_schema=False)
    frame.select(frame.columns[::-1]).write_csv(path)
    assert list_splits(Folds(given=path).plan(table, "y")) == list_splits(plan)


def test_grouped_fold_file_without_checksums_rejects_reordered_table(tmp_path):
    path = tmp_path / "folds.csv"
    table = make_noise_table(200).with_columns(site=np.arange(200) // 4)
    Folds(4, group="site").plan(table, "y").frame().drop("row_check").write_csv(path)
    assert len(Folds(given=path).plan(table, "y")) == 4
    with pytest.raises(InputError, match="Restore the original row order"):
        Folds(given=path).plan(table.sort("column_4"), "y")
