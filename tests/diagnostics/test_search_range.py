import numpy as np
import pytest
from finding_checks import X, collect_messages, y
from scipy.stats import loguniform, uniform
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw
from foldwise.diagnostics.param_axis import ParamAxis


def test_best_value_on_range_boundary_is_reported():
    assert "smallest alpha" in collect_messages(run=fw.search, param={"alpha": [1e5, 1e4, 1e3]})["edge_of_range"]


def test_best_value_inside_range_is_not_reported():
    space = {"n_neighbors": [1, 25, 350]}
    assert "edge_of_range" not in collect_messages(
        X, y, run=fw.search, model=KNeighborsClassifier(), space=space, jobs=1
    )


class ShrunkRegressor(RegressorMixin, BaseEstimator):
    """Predict a fraction of the first feature. It approaches 1 as `size` grows, and `offset` adds an error."""

    def __init__(self, size=1, offset=0.0, peak=None):
        self.size = size
        self.offset = offset
        self.peak = peak

    def fit(self, X, y):
        self.error_ = 1 / self.size if self.peak is None else np.log(self.size / self.peak)
        return self

    def predict(self, X):
        return np.asarray(X)[:, 0] * (1 - self.error_) + self.offset


def diagnose_size(space, peak=None, **options):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 1))
    targets = features[:, 0] + rng.normal(0, 0.3, 300)
    result = fw.search(features, targets, model=ShrunkRegressor(peak=peak), space=space, k=5, jobs=1, **options)
    return next(diagnostic for diagnostic in result.ranges if diagnostic.setting == "size")


@pytest.mark.parametrize("sizes", [[2, 8], [2, 4, 8], [2, 3, 4, 5, 6, 7, 8], [2, 4, 7.9, 7.95, 8]])
def test_improving_trend_is_narrow_on_any_grid(sizes):
    diagnostic = diagnose_size({"size": sizes, "offset": [0.0, 0.01, 0.5]})
    assert diagnostic.verdict == "narrow"
    assert diagnostic.remedy == ("Try 32 and 128." if sizes == [2, 8] else "Try 16 and 32.")


def test_plateau_is_level():
    assert diagnose_size({"size": [2, 1e3, 1e4, 1e5]}).verdict in ("level", "inside")


def test_clear_peak_near_boundary_is_inside():
    assert diagnose_size({"size": [2, 4, 6, 8]}, peak=6).verdict == "inside"


@pytest.mark.parametrize(("peak", "expected_verdict"), [(None, "narrow"), (3, "inside")])
def test_random_search_adjusts_for_other_params(peak, expected_verdict):
    space = {"size": loguniform(1, 8), "offset": uniform(0, 0.2)}
    assert diagnose_size(space, peak).verdict == expected_verdict


@pytest.mark.parametrize(
    ("name", "values", "edge_index", "expected_values"),
    [
        ("hidden", [(2, 2), (8, 4)], 1, [(16, 8), (32, 16)]),
        ("momentum", [0, 0.5, 0.9], 2, [0.99, 0.999]),
        ("C", [0.1, 1.0], 1, [10, 100]),
        ("alpha", [0.001, 0.01], 0, [1e-4, 1e-5]),
        ("max_depth", [2, 4], 0, [1]),
        ("coef0", [-1.0, 1.0], 0, [-2, -3]),
    ],
)
def test_extrapolated_values_are_valid(name, values, edge_index, expected_values):
    assert ParamAxis(name, values).extrapolate_values(edge_index) == expected_values
