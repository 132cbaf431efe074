import numpy as np
import pytest

from foldwise.io import load_column, load_table
from foldwise.splitting import is_classification_target


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        pytest.param(["a", "b", "c"], True, id="strings"),
        pytest.param([True, False], True, id="booleans"),
        pytest.param([2.5, 7.0, 7.0], True, id="two numbers"),
        pytest.param(np.arange(100) % 10, True, id="digits"),
        pytest.param(np.repeat(np.arange(3, 9), [1, 5, 60, 60, 20, 2]), False, id="ratings from 3"),
        pytest.param(np.random.default_rng(0).poisson(2, 500), False, id="counts"),
        pytest.param(np.random.default_rng(0).integers(11, size=500), False, id="uniform ratings"),
        pytest.param(np.repeat(np.arange(11), [9, 2, 3, 4, 6, 20, 22, 50, 90, 80, 120]), False, id="skewed ratings"),
        pytest.param(np.arange(110) % 11, True, id="balanced design"),
        pytest.param(np.arange(50), False, id="unique integers"),
        pytest.param(np.linspace(0, 1, 9), False, id="fractions"),
    ],
)
def test_is_classification_target_distinguishes_labels_from_quantities(targets, expected):
    assert is_classification_target(load_column(targets, "y"), "y") is expected


@pytest.mark.parametrize(
    ("value_count", "relation", "expected"),
    [
        (80, "ordered", False),
        (15, "ordered", False),
        (24, "cyclic", False),
        (80, "none", False),
        (15, "none", True),
        (26, "arbitrary", True),
        (10, "ordered", True),
    ],
)
@pytest.mark.parametrize("is_separate_target", [False, True])
def test_is_classification_target_tests_order_of_many_integers(value_count, relation, expected, is_separate_target):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(value_count, size=1000))
    positions = np.arange(value_count)[:, None] / value_count
    class_means = {
        "ordered": 4 * positions,
        "cyclic": np.sin(2 * np.pi * positions),
        "none": 0 * positions,
        "arbitrary": rng.normal(size=(value_count, 3)),
    }[relation]
    X = np.column_stack([np.arange(len(y)), class_means[y] + rng.normal(size=(len(y), 3))])
    if is_separate_target:
        assert is_classification_target(load_column(y, "y"), "y", load_table(X)) is expected
    else:
        assert is_classification_target(load_table(np.column_stack([y, X])), "x0") is expected
