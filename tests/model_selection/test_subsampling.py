import numpy as np
import pytest
from search_builders import build_problem

from foldwise.model_selection.subsampling import SubsampledSplits

X = np.random.default_rng(0).normal(size=(200, 2))
GROUPS = np.arange(200) // 4
RARE_CLASS = (np.arange(200) % 25 == 0).astype(int)


def get_training_sets(problem, split_index):
    all_splits = (SubsampledSplits(problem.plan.resampling, problem.dataset, fraction, 0) for fraction in (0.1, 0.5, 1))
    return [splits.get_split(split_index).train for splits in all_splits]


@pytest.mark.parametrize("fold_options", [{"k": 4}, {"k": 4, "group": GROUPS}, {"scheme": "bootstrap", "repeats": 2}])
def test_subsets_are_nested_and_keep_a_rare_class(fold_options):
    problem = build_problem(X, RARE_CLASS, **fold_options)
    small, medium, full = get_training_sets(problem, 1)
    assert set(small) < set(medium) < set(full)
    assert full.tolist() == problem.plan.get_split(1).train.tolist()
    assert RARE_CLASS[small].any()


def test_subsets_keep_groups_whole():
    small, _, _ = get_training_sets(build_problem(X, RARE_CLASS, k=4, group=GROUPS), 0)
    assert set(np.bincount(GROUPS[small])) == {0, 4}


def test_subsets_of_ordered_rows_are_the_latest():
    times = np.random.default_rng(1).permutation(200)
    _, medium, full = get_training_sets(build_problem(X, X.sum(1), k=3, time=times), 1)
    assert sorted(times[medium]) == sorted(times[full])[len(full) // 2 :]
