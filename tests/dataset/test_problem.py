import numpy as np
import polars as pl
import pytest

from foldwise.config import ColumnRoles, ReadOptions
from foldwise.dataset.problem import LeftOut, Problem
from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError

ROW_COUNT = 60
RNG = np.random.default_rng(0)
TABLE = pl.DataFrame({name: RNG.normal(size=ROW_COUNT) for name in ("a", "b", "y")})
ROW_INDICES = np.arange(ROW_COUNT)


def build_problem(table=TABLE, target="y", folds=3, keep_raw_columns=False, include_text=True, **roles):
    roles = ColumnRoles(target=target, **roles)
    return Problem.from_data(table, roles, ReadOptions(), folds, 0, keep_raw_columns, include_text)


def get_exclusion_codes(problem):
    return {name: exclusion.code for name, exclusion in problem.exclusions.items()}


def test_columns_with_a_role_are_excluded_from_features():
    table = TABLE.with_columns(key=ROW_INDICES, site=ROW_INDICES % 6, w=2.0, old_score=pl.col("a") * 2, batch=1)
    problem = build_problem(table, folds=Folds(3, group="site"), id="key", weight="w", against="old_score", drop=["b"])
    assert problem.schema.feature_names == ("a",)
    assert get_exclusion_codes(problem) == {
        "b": "dropped",
        "old_score": "reference_scores",
        "w": "sample_weight",
        "key": "id",
        "site": "folds",
        "batch": "constant",
    }


def test_rows_without_target_or_weight_are_counted_once_and_in_no_split():
    table = TABLE.with_columns(
        y=TABLE["y"].clone().scatter([0, 1], None), w=np.where(np.isin(ROW_INDICES, [1, 2]), 0, 1)
    )
    problem = build_problem(table, weight="w")
    expected_rows = {"the target is blank": 2, "the weight is zero or blank": 1}
    assert problem.left_out == LeftOut(expected_rows, {"w": "it holds the weights"})
    assert problem.row_indices.tolist() == list(range(3, ROW_COUNT))
    assert problem.dataset.unused_indices.tolist() == [0, 1, 2]
    assert all(min(*split.train, *split.test) == 3 for split in problem.plan)


def test_target_passed_as_series_is_not_used_as_feature():
    assert get_exclusion_codes(build_problem(target=TABLE["y"])) == {"y": "target"}


def test_detected_id_is_excluded_unless_it_is_the_time_column():
    table = TABLE.with_columns(order_id=ROW_INDICES)
    problem = build_problem(table)
    assert (problem.id_column, problem.inferred_id_column) == (None, "order_id")
    temporal_problem = build_problem(table, folds=Folds(3, time="order_id"))
    assert temporal_problem.schema.feature_names[temporal_problem.time_feature_index] == "order_id"


def test_text_is_excluded_on_request():
    words = ["late", "parcel", "broken", "refund", "quick", "thanks"]
    rng = np.random.default_rng(0)
    table = TABLE.with_columns(comment=pl.Series([" ".join(rng.choice(words, 6)) for _ in range(ROW_COUNT)]))
    assert "comment" in build_problem(table).schema.feature_names
    assert get_exclusion_codes(build_problem(table, include_text=False)) == {"comment": "unexportable_text"}


@pytest.mark.parametrize(
    ("raw_model_names", "encoded_model_names", "expected_codes"),
    [
        ([], ["net"], {"order_id": "inferred_id"}),
        (["pipeline"], [], {}),
        (["pipeline"], ["net"], {"order_id": "passthrough_only"}),
    ],
)
def test_adapt_to_learners_does_not_screen_raw_columns(raw_model_names, encoded_model_names, expected_codes):
    problem = build_problem(TABLE.with_columns(order_id=ROW_INDICES), keep_raw_columns=True)
    problem = problem.adapt_to_learners(raw_model_names, encoded_model_names)
    assert get_exclusion_codes(problem) == expected_codes
    assert ("order_id" in problem.schema.used_columns) == bool(raw_model_names)
    assert any("looks like an ID" in note for note in problem.table.notes) == bool(raw_model_names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": None}, "target must be a column name"),
        ({"target": np.arange(5.0)}, "5 values, but .* 60 rows"),
        ({"drop": ["y"]}, '"y" is the target'),
        ({"drop": ["a", "b"]}, 'usable as a feature. "a": you dropped it. "b"'),
    ],
)
def test_invalid_roles_raise(options, message):
    with pytest.raises(InputError, match=message):
        build_problem(**options)


def test_holdout_targets_concatenate_splits_with_their_groups():
    problem = build_problem(folds=Folds(3, group=ROW_INDICES // 10), weight=ROW_INDICES + 1.0)
    targets = problem.build_holdout_targets([np.array([5, 25]), np.array([6])])
    assert targets.y_true.tolist() == TABLE["y"].gather([5, 25, 6]).to_list()
    assert targets.sample_weight.tolist() == [6, 26, 7]
    assert targets.split_indices.tolist() == [0, 0, 1]
    assert targets.unit_ids.tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("folds", "expected_period_count"), [(Folds(3, time="day"), 3), (Folds(sizes=(50, 50), time="day"), 5)]
)
def test_temporal_baseline_uses_only_training_rows(folds, expected_period_count):
    problem = build_problem(TABLE.with_columns(day=ROW_INDICES), folds=folds)
    baseline = problem.compute_temporal_baseline(problem.build_holdout_targets([split.test for split in problem.plan]))
    expected = [TABLE["y"].gather(split.train).mean() for split in problem.plan for _ in split.test]
    assert baseline.baseline_predictions.ravel() == pytest.approx(expected)
    assert len(set(baseline.period_indices)) == expected_period_count


def test_fingerprint_changes_only_with_data_that_affects_results():
    def compute_fingerprint(table, **roles):
        return build_problem(table, drop=["b"], **roles).compute_fingerprint()

    fingerprint = compute_fingerprint(TABLE)
    assert compute_fingerprint(TABLE.with_columns(pl.col("b").reverse())) == fingerprint
    assert compute_fingerprint(TABLE.with_columns(pl.col("a").reverse())) != fingerprint
    assert compute_fingerprint(TABLE.with_columns(pl.col("y").reverse())) != fingerprint
    assert compute_fingerprint(TABLE, weight=ROW_INDICES + 1.0) != fingerprint
