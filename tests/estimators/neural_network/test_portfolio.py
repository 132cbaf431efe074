"""The built-in candidates of each table size and effort."""

from itertools import pairwise

import numpy as np
import pytest

import foldwise as fw
from foldwise.api import plan_search
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.distillation import TEACHER_FILTERS
from foldwise.estimators.neural_network.portfolio import EFFORTS, build_portfolio, select_portfolio_configs

ROW_COUNTS = [30, 2000, 2001, 8001, 10**6]


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_higher_effort_adds_candidates(row_count):
    configs_by_effort = [set(select_portfolio_configs(row_count, effort)) for effort in EFFORTS]
    assert all(lower < higher for lower, higher in pairwise(configs_by_effort))


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_candidates_are_valid_and_distinct(row_count):
    portfolio = build_portfolio(row_count, "thorough", ["gamma", "squared_error", "poisson"])
    fingerprints = {
        NetworkConfig.from_params({}).apply_grid_point(params).compute_fingerprint() for params in portfolio
    }
    assert len(fingerprints) == len(portfolio)


@pytest.mark.parametrize("row_count", ROW_COUNTS)
def test_quick_portfolio_has_a_member_for_each_teacher_ensemble(row_count):
    configs = select_portfolio_configs(row_count, "quick")
    assert all(any(map(is_included, configs)) for is_included in TEACHER_FILTERS.values())


def test_default_portfolio_is_wider_on_large_tables():
    small_width, large_width = (
        max(sum(params["hidden"]) for params in build_portfolio(row_count, "normal")) for row_count in (1000, 30_000)
    )
    assert large_width >= 2 * small_width


@pytest.mark.parametrize(
    ("model", "expected_count"),
    [
        ("net", len(build_portfolio(100, "thorough"))),
        (fw.NetClassifier(trainer=fw.Swarm()), 12 + 40),
    ],
    ids=["portfolio", "proposals"],
)
def test_thorough_search_proposes_candidates_only_without_a_portfolio(model, expected_count):
    X = np.random.default_rng(0).normal(size=(100, 2))
    assert plan_search(X, X[:, 0] > 0, model=model, effort="thorough").candidates == expected_count
