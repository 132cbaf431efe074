import polars as pl
import pytest
from loan_data import get_finding_codes, make_loans
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import foldwise as fw


@pytest.fixture(scope="module")
def scored_loans():
    """Return loans with their true probability as `score`, at ten large sites and at site 99, which has 12 rows."""
    loans = make_loans(3000, seed=4)
    return loans.with_columns(
        score=expit(1.5 * loans["income"].to_numpy() - 1),
        site=pl.when(pl.row_index() < 12).then(99).otherwise(pl.row_index() % 10),
    )


def test_segments_of_true_probabilities_are_scored_without_findings(scored_loans):
    result = fw.score(scored_loans, "risk", "score", by=["site", "income"])
    assert not result.findings
    assert [segment.level for segment in result.segments if segment.thin] == ["99"]
    assert [segment.rows for segment in result.segments if segment.column == "income"] == [600] * 5
    site_loans = scored_loans.filter(site=3)
    expected_auc = roc_auc_score(site_loans["risk"] == "Bad", site_loans["score"])
    assert result.segments[3].estimate["auc"].value == pytest.approx(expected_auc)


def test_segment_with_uninformative_scores_is_reported_as_worse(scored_loans):
    table = scored_loans.with_columns(score=pl.when(site=3).then(pl.col("score").reverse()).otherwise("score"))
    result = fw.score(table, "risk", "score", by="site")
    (finding,) = [finding for finding in result.findings if finding.code == "worse_segment"]
    assert '"site" is "3"' in finding.message


def test_segment_with_scaled_scores_is_reported_as_miscalibrated(scored_loans):
    table = scored_loans.with_columns(score=pl.when(site=5).then(pl.col("score") / 3).otherwise("score"))
    assert get_finding_codes(fw.score(table, "risk", "score", by="site")) == {"miscalibrated_segment"}
