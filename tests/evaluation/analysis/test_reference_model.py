import polars as pl
import pytest
from loan_data import get_finding_codes, make_loans
from sklearn.metrics import roc_auc_score

import foldwise as fw


def test_reference_column_is_not_a_feature_and_is_outperformed(loan_result):
    assert "reference" not in loan_result.inputs
    assert loan_result.to_dict()["comparisons"][0]["low"] > 0


def test_reversed_reference_with_missing_values_is_compared_on_its_scored_rows():
    points = pl.when(pl.row_index() >= 50).then(700 - 100 * pl.col("reference"))
    table = make_loans(500, seed=5).with_columns(points=points)
    result = fw.score(table, "risk", "income", against="points")
    scored_loans = table[50:]
    is_positive = scored_loans["risk"] == "Bad"
    model_auc = roc_auc_score(is_positive, scored_loans["income"])
    reference_auc = roc_auc_score(is_positive, scored_loans["reference"])
    assert result.comparisons["difference"][0] == pytest.approx(model_auc - reference_auc)
    assert get_finding_codes(result) == {"against_is_blank", "against_is_reversed"}
