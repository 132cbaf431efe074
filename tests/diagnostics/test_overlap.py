"""Training rows are left out of a validation."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.special import expit

import foldwise as fw

OPTIONS = {"model": "linear", "k": 3, "importance": False}


def make_table(row_count, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    income = rng.normal(shift, 1, row_count)
    return pl.DataFrame(
        {
            "income": income,
            "region": rng.choice(["north", "south"], row_count),
            "incumbent": expit(income + rng.normal(size=row_count)),
            "y": rng.random(row_count) < expit(2 * income),
        }
    )


def make_coarse_table(row_count, seed):
    """Every combination of the features and the target occurs many times."""
    return make_table(row_count, seed).select(pl.col("income").sign(), "region", "y")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fw.evaluate(make_table(600, 0), "y", drop="incumbent", out=tmp_path_factory.mktemp("run"), **OPTIONS)


def test_scores_comparisons_and_drift_equal_those_of_new_rows_alone(run, monkeypatch, tmp_path):
    monkeypatch.setattr("foldwise.preprocessing.features.CHUNK_CELL_COUNT", 500)
    new_rows = make_table(300, 1, shift=0.7)
    pl.concat([new_rows[:100], make_table(600, 0), new_rows[100:]]).write_parquet(tmp_path / "mixed.parquet")
    mixed = run.validate(tmp_path / "mixed.parquet", against="incumbent", by="region")
    expected = run.validate(new_rows, against="incumbent", by="region")
    assert (mixed.rows, mixed.left_out.rows) == (300, {"the row trained the model": 600})
    assert mixed.status == expected.status
    assert mixed.estimate["auc"].value == expected.estimate["auc"].value
    assert [segment.rows for segment in mixed.segments] == [segment.rows for segment in expected.segments]
    assert mixed.comparisons["difference"].to_list() == pytest.approx(expected.comparisons["difference"].to_list())
    assert_frame_equal(mixed.distributions, expected.distributions)


@pytest.mark.parametrize("new_row_count", [0, 1])
def test_training_table_is_inconclusive_and_not_scored(run, new_row_count, tmp_path):
    table = pl.concat([make_table(600, 0), make_table(new_row_count, 2)])
    validation = run.validate(table, against="incumbent", by="region", out=tmp_path)
    assert (validation.status, validation.estimate, validation.segments) == ("inconclusive", {}, [])
    assert validation.comparisons.is_empty()
    assert "trained the model" in validation.verdict
    assert validation.to_dict()["rows_in_training"] == 600


def test_model_file_recognizes_complete_training_table(run):
    model = fw.load(run.folder / "model.zip")
    assert model.validate(make_table(600, 0).reverse()).status == "inconclusive"
    assert model.validate(make_table(600, 3)).status == "stable"


def test_training_rows_are_told_from_equal_new_rows():
    training_rows = make_coarse_table(600, 4)
    new_rows = make_coarse_table(400, 5)
    run = fw.evaluate(training_rows, "y", **OPTIONS)
    assert run.validate(training_rows.reverse()).status == "inconclusive"
    assert run.validate(new_rows).rows == 400
    assert run.validate(pl.concat([training_rows[:200], new_rows])).rows == pytest.approx(400, abs=2)


def test_sorted_tables_with_equal_rows_do_not_overlap():
    run = fw.evaluate(make_coarse_table(2000, 6).sort(pl.all()), "y", **OPTIONS)
    assert run.validate(make_coarse_table(2000, 7).sort(pl.all())).rows == 2000


def test_ids_identify_training_rows_with_equal_features():
    table = make_coarse_table(900, 8).with_row_index("key")
    run = fw.evaluate(table[:600], "y", id="key", **OPTIONS)
    assert run.validate(table.sample(fraction=1, shuffle=True, seed=0)).predictions["key"].cast(int).min() == 600
    assert run.validate(make_coarse_table(600, 9).with_row_index("key")).rows == 600
