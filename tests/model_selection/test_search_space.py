"""The expansion and sampling of search spaces."""

import subprocess
import sys

import pytest
from scipy import stats

from foldwise.model_selection.search_space import DEFAULT_SAMPLE_COUNT, MAX_CANDIDATES, expand_search_space
from foldwise.utils.exceptions import InputError

SUBSPACES = [{"z": [3, 1, 2], "a": ["x", "y"]}, {}, {"hidden": [(4,), (8, 8)]}]


def make_decimal_grid(parameter_count):
    return {f"p{index}": range(10) for index in range(parameter_count)}


def test_grid_follows_given_parameter_order_with_last_varying_fastest():
    points = expand_search_space({"z": [2, 1], "a": ["x", "y"]}, None, seed=0)
    assert [list(point) for point in points] == [["z", "a"]] * 4
    assert [tuple(point.values()) for point in points] == [(2, "x"), (2, "y"), (1, "x"), (1, "y")]


@pytest.mark.parametrize("limit", [None, 9, 50])
def test_subspaces_are_concatenated_if_limit_covers_grid(limit):
    points = expand_search_space(SUBSPACES, limit, seed=0)
    assert points[5:] == [{"z": 2, "a": "y"}, {}, {"hidden": (4,)}, {"hidden": (8, 8)}]


@pytest.mark.parametrize("seed", range(3))
def test_sampled_grid_points_are_distinct_and_in_grid_order(seed):
    grid = [list(point.items()) for point in expand_search_space(SUBSPACES, None, seed)]
    indices = [grid.index(list(point.items())) for point in expand_search_space(SUBSPACES, 7, seed)]
    assert len(indices) == 7
    assert indices == sorted(set(indices))


@pytest.mark.parametrize("space", [make_decimal_grid(3), {"rate": stats.uniform()}], ids=["grid", "distribution"])
def test_samples_are_determined_by_seed(space):
    assert expand_search_space(space, 5, seed=1) == expand_search_space(space, 5, seed=1)
    assert expand_search_space(space, 5, seed=1) != expand_search_space(space, 5, seed=2)


def test_space_with_distribution_has_default_sample_count():
    points = expand_search_space({"rate": stats.uniform(2, 1), "hidden": [(4,), (8, 8)]}, None, seed=0)
    assert len(points) == DEFAULT_SAMPLE_COUNT
    assert all(list(point) == ["rate", "hidden"] and 2 < point["rate"] < 3 for point in points)
    assert {point["hidden"] for point in points} == {(4,), (8, 8)}


@pytest.mark.parametrize("parameter_count", [12, 18, 40])
def test_huge_grid_is_sampled_without_expansion(parameter_count):
    points = expand_search_space(make_decimal_grid(parameter_count), 30, seed=0)
    assert len({tuple(point.values()) for point in points}) == 30
    assert len({point["p0"] for point in points}) > 5


@pytest.mark.parametrize("parameter_count", [6, 40])
def test_huge_grid_is_rejected_without_limit(parameter_count):
    with pytest.raises(InputError, match=f"The grid has {10**parameter_count:,} candidates") as error:
        expand_search_space(make_decimal_grid(parameter_count), None, seed=0)
    assert error.value.parameters == ("candidates",)


@pytest.mark.parametrize(
    ("space", "limit", "message"),
    [
        ([], None, "empty list"),
        ("hidden", None, "must map parameters"),
        ({"hidden": 4}, None, r"Try \[4\]"),
        ({"activation": "tanh"}, None, "must be a list or a distribution"),
        ({"hidden": []}, None, "is empty"),
        ({"hidden": [4]}, 0, "candidates"),
        ({"hidden": [4]}, MAX_CANDIDATES + 1, "candidates"),
    ],
)
def test_invalid_space_or_limit_is_rejected(space, limit, message):
    with pytest.raises(InputError, match=message):
        expand_search_space(space, limit, seed=0)


def test_full_grid_does_not_import_sklearn():
    script = """
import sys
from foldwise.model_selection.search_space import expand_search_space
expand_search_space({"a": [1, 2]}, None, 0)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
