import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from foldwise.dataset.time_order import (
    assign_holdout_periods,
    build_timeline,
    compute_time_order,
    find_time_feature_index,
)
from foldwise.splitting import Folds

RNG = np.random.default_rng(0)
TIMES = RNG.permutation(40)
NOISE = RNG.normal(size=(40, 4))
TEMPORAL_PLAN = Folds(3, time=TIMES).plan(NOISE)
KFOLD_PLAN = Folds(3).plan(NOISE)


def test_find_time_feature_index_selects_feature_that_increases_with_time():
    X = np.column_stack([NOISE[:, 0], -TIMES, TIMES**2])
    assert find_time_feature_index(TEMPORAL_PLAN, X) == 2
    assert find_time_feature_index(TEMPORAL_PLAN, X[:, :2]) is None
    assert find_time_feature_index(KFOLD_PLAN, X) is None


def test_timeline_uses_time_feature_and_identifies_date_features():
    timeline = build_timeline(TEMPORAL_PLAN, NOISE, ["price", "day", "day", "stock"], time_feature_index=1)
    assert np.array_equal(timeline.times, NOISE[:, 1])
    assert timeline.candidate_indices == (0, 1, 3)
    assert timeline.date_indices == (1,)


def test_timeline_falls_back_to_time_blocks_without_time_feature():
    timeline = build_timeline(TEMPORAL_PLAN, NOISE, list("abcd"), time_feature_index=None)
    assert np.array_equal(timeline.times, TIMES // 10)


def test_kfold_plan_has_no_timeline():
    assert build_timeline(KFOLD_PLAN, NOISE, list("abcd"), time_feature_index=None) is None


def test_holdout_periods_have_equal_sizes_and_do_not_split_ties():
    assert np.array_equal(assign_holdout_periods(TIMES), TIMES // 8)
    assert np.array_equal(assign_holdout_periods(TIMES // 20), TIMES // 20)


def test_time_order_of_temporal_plan_is_its_times():
    assert np.array_equal(compute_time_order(TEMPORAL_PLAN), TIMES)


def test_time_order_of_fold_file_sorts_by_block_then_by_row(tmp_path):
    TEMPORAL_PLAN.write(tmp_path / "folds.csv")
    time_order = compute_time_order(Folds(given=tmp_path / "folds.csv").plan(NOISE))
    assert np.array_equal(np.argsort(time_order), np.argsort(TIMES // 10, kind="stable"))


def test_time_order_of_time_series_split_is_row_order():
    assert np.array_equal(compute_time_order(Folds(given=TimeSeriesSplit(3)).plan(NOISE)), np.arange(40))


@pytest.mark.parametrize("folds", [Folds(3), Folds(given=ShuffleSplit(3, random_state=0))])
def test_random_splits_have_no_time_order(folds):
    assert compute_time_order(folds.plan(NOISE)) is None
