import numpy as np
import polars as pl
from finding_checks import ROW_COUNT, TABLE, X, collect_messages

import foldwise as fw


def test_id_is_excluded_if_its_name_is_recognized_and_reported_otherwise():
    ticket_numbers = np.random.default_rng(0).permutation(ROW_COUNT) + 1000
    table = TABLE.with_columns(customer_id=pl.int_range(ROW_COUNT) * 7, ticket=ticket_numbers)
    result = fw.evaluate(table, "y", model="linear")
    assert result.left_out.columns == {"customer_id": "it identifies rows"}
    assert [finding.code for finding in result.findings if '"ticket"' in finding.message] == ["id_as_input"]


def test_duplicates_with_conflicting_labels_are_reported():
    messages = collect_messages(pl.concat([TABLE, TABLE.with_columns(y=1 - pl.col("y"))]))
    assert "800 rows have a duplicate with a different target" in messages["duplicate_rows"]
    assert "no_better_than_baseline" in messages


def test_isolated_outlier_is_reported_and_heavy_tail_is_not():
    heavy_tailed_y = np.exp(X[:, 0])
    assert "wild_targets" not in collect_messages(TABLE.with_columns(y=heavy_tailed_y))
    messages = collect_messages(TABLE.with_columns(y=pl.Series(heavy_tailed_y).clone().scatter(4, 1e5)))
    assert "in 1 row: row 5 has 100,000." in messages["wild_targets"]
