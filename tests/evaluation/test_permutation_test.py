import numpy as np
import pytest

import foldwise as fw
from foldwise.evaluation import permutation_test

RNG = np.random.default_rng(0)
GROUPS = np.arange(90) // 3
LABELS = GROUPS % 2
X = RNG.normal(size=(90, 2)) + 3 * LABELS[:, None]
SMALL_SEARCH = {"hidden": [0, 2], "param": {"epochs": [8], "members": [1]}, "k": 3, "jobs": 1}


@pytest.mark.parametrize(
    ("options", "expected_scheme"),
    [({}, "rows"), ({"group": GROUPS}, "between_groups"), ({"group": GROUPS % 15}, "within_groups")],
)
def test_signal_gets_the_smallest_p_value(options, expected_scheme):
    result = fw.search(X, LABELS, **SMALL_SEARCH, **options, permutations=19)
    test = result.permutation_test
    assert (test.p_value, test.scheme, test.score) == (0.05, expected_scheme, result.best_score)
    assert len(set(test.permutation_scores)) == 19
    assert "are significantly related to the target (p = 0.05)" in str(result)


def test_each_permutation_selects_its_own_candidate():
    def compute_scores(hidden):
        return fw.search(
            X, LABELS, **SMALL_SEARCH | {"hidden": hidden}, permutations=8
        ).permutation_test.permutation_scores

    assert compute_scores([2, 3]) == tuple(np.minimum(compute_scores([2]), compute_scores([3])))


def test_tied_scores_count_against_significance():
    result = fw.evaluate(X, LABELS, model="baseline", k=3, jobs=1, permutations=5)
    assert result.permutation_test.p_value == 1


def test_interrupted_test_resumes_with_the_same_scores(tmp_path, monkeypatch):
    options = SMALL_SEARCH | {"rounds": 2, "permutations": 4}
    expected = fw.search(X, LABELS, **options).permutation_test
    compute_score = permutation_test._compute_search_score
    calls = []

    def interrupt_third_call(*arguments):
        calls.append(arguments)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return compute_score(*arguments)

    monkeypatch.setattr(permutation_test, "_compute_search_score", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        fw.search(X, LABELS, **options, out=tmp_path)
    fw.search(X, LABELS, **options, out=tmp_path)
    assert len(calls) == 5
    assert fw.load(tmp_path).permutation_test == expected


@pytest.mark.parametrize("permutation_count", [0, -1, 2.5, True, "many"])
def test_invalid_count_is_rejected(permutation_count):
    with pytest.raises(fw.InputError, match="permutations must be an integer from 1"):
        fw.evaluate(X, LABELS, permutations=permutation_count)
