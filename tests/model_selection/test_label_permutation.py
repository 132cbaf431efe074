import numpy as np
import pytest
from search_builders import build_problem

from foldwise.model_selection.label_permutation import LabelPermuter

RNG = np.random.default_rng(0)
GROUPS = RNG.permutation(np.repeat(np.arange(20), 2 + np.arange(20) % 5))
ROW_COUNT = len(GROUPS)
X = RNG.normal(size=(ROW_COUNT, 2))
DISTINCT_VALUES = np.arange(ROW_COUNT) + 0.5


def permute(y, permutation_index=0, **fold_options):
    problem = build_problem(X, y, **fold_options)
    permuter = LabelPermuter(problem, seed=0)
    return problem, permuter.permute_problem(permutation_index), permuter.scheme


@pytest.mark.parametrize("fold_options", [{"k": 4, "repeats": 2}, {"scheme": "bootstrap", "repeats": 2}])
def test_targets_take_their_folds_with_them(fold_options):
    problem, permuted, scheme = permute(DISTINCT_VALUES, **fold_options)
    assert scheme == "rows"
    assert (permuted.dataset.y != problem.dataset.y).mean() > 0.9
    for split, permuted_split in zip(problem.plan, permuted.plan, strict=True):
        assert sorted(permuted.dataset.y[permuted_split.train]) == sorted(problem.dataset.y[split.train])
        assert sorted(permuted.dataset.y[permuted_split.test]) == sorted(problem.dataset.y[split.test])


def test_constant_groups_exchange_their_labels_whatever_their_sizes():
    _, permuted, scheme = permute(GROUPS + 0.5, k=4, group=GROUPS)
    source_by_group = dict(set(zip(GROUPS, permuted.dataset.y - 0.5, strict=True)))
    assert scheme == "between_groups"
    assert sorted(source_by_group.values()) == list(range(20))
    assert (permuted.dataset.y - 0.5).tolist() == [source_by_group[group] for group in GROUPS]
    assert any(group % 5 != source % 5 for group, source in source_by_group.items())
    assert not any(set(GROUPS[split.train]) & set(GROUPS[split.test]) for split in permuted.plan)


def test_mixed_groups_exchange_their_rows_with_groups_of_equal_size():
    _, permuted, scheme = permute(DISTINCT_VALUES, k=4, group=GROUPS)
    source_rows = permuted.dataset.y.astype(int)
    assert scheme == "within_groups"
    assert sorted(source_rows) == list(range(ROW_COUNT))
    assert len(set(zip(GROUPS, GROUPS[source_rows], strict=True))) == 20
    assert (GROUPS[source_rows] % 5 == GROUPS % 5).all()
    assert (GROUPS[source_rows] != GROUPS).any()
    assert any((np.diff(source_rows[group == GROUPS]) < 0).any() for group in range(20))


def test_ordered_targets_get_distinct_cyclic_shifts_and_keep_their_folds():
    times = np.random.default_rng(1).permutation(ROW_COUNT)
    problem = build_problem(X, times + 0.5, k=3, time=times)
    permuter = LabelPermuter(problem, seed=0)
    shifts = []
    for index in range(ROW_COUNT - 1):
        permuted = permuter.permute_problem(index)
        (shift,) = set((permuted.dataset.y - problem.dataset.y) % ROW_COUNT)
        shifts.append(shift)
        assert permuted.plan is problem.plan
    assert sorted(shifts) == list(range(1, ROW_COUNT))


def test_rows_without_a_target_stay_out_of_every_split():
    problem, permuted, _ = permute(np.where(GROUPS < 3, np.nan, DISTINCT_VALUES), k=3)
    split = permuted.plan.get_split(0)
    assert sorted([*split.train, *split.test]) == problem.row_indices.tolist()
