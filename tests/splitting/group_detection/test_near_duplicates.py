import itertools

import numpy as np
import pytest
from splitting_tables import has_one_fold_per_group

from foldwise.splitting import Folds

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(400, 8))
LABELS = RNG.integers(2, size=400)


@pytest.mark.parametrize(
    "copies",
    [FEATURES.astype(np.float32), FEATURES.round(1), FEATURES + RNG.normal(0, 0.02, FEATURES.shape)],
    ids=["float32", "rounding", "jitter"],
)
def test_near_copies_share_fold_in_any_row_order(copies):
    X = np.vstack([FEATURES, copies])
    y = np.tile(LABELS, 2)
    plan = Folds(5).plan(X, y)
    assert has_one_fold_per_group(plan, np.tile(np.arange(400), 2))
    order = np.random.default_rng(1).permutation(800)
    assert Folds(5).plan(X[order], y[order]).frame()["fold"].equals(plan.frame()["fold"][order])


@pytest.mark.parametrize("jitter", [0, 0.01])
@pytest.mark.parametrize("copy_count", [30, 600])
def test_any_number_of_copies_of_rare_rows_share_fold(jitter, copy_count):
    source_indices = np.append(np.arange(400), np.repeat(np.arange(6), copy_count))
    X = FEATURES[source_indices] + np.random.default_rng(0).normal(0, jitter, (len(source_indices), 8))
    assert has_one_fold_per_group(Folds(3).plan(X, source_indices < 6), source_indices)


def test_tight_classes_and_factorial_designs_are_not_grouped():
    classes = np.arange(400) % 4
    assert Folds(5).plan(FEATURES[classes] + 0.02 * FEATURES, classes).group_codes is None
    design = 0.37 * np.array(list(itertools.product(range(20), range(18), range(3))))
    assert Folds(5).plan(design, np.sin(design).sum(axis=1)).group_codes is None
