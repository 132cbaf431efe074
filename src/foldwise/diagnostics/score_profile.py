"""A search's score as a function of one hyperparameter, with the other hyperparameters held equal.

Scores are signed so that higher is better. Each candidate has a vector of them: its overall score, then its score on
each paired sample.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.diagnostics.param_axis import ParamAxis, get_magnitude
from foldwise.utils.arrays import Float64Array

# In a regression, worse scores are raised to this quantile, so that a nearly diverged candidate does not decide it.
WINSORIZING_QUANTILE = 0.1

type ParamsByIndex = Mapping[int, Mapping[str, Any]]
type ScoresByIndex = Mapping[int, Float64Array]


@dataclass(frozen=True)
class ScoreProfile:
    """The scores at each value of `axis`. They are NaN where the candidate was pruned or failed."""

    axis: ParamAxis
    # [slice, value, score]. A slice is one combination of the other hyperparameters, and the first is the best's.
    slice_scores: Float64Array
    best_index: int  # The index of the best candidate's value.

    @property
    def scores(self) -> Float64Array:
        """The scores [value, score] at the best candidate's other hyperparameters."""
        return np.asarray(self.slice_scores[0])

    def compute_mean_gains(self, value_index: int, reference_index: int) -> Float64Array:
        """Return the gain of one value over another, averaged over the slices that completed both."""
        gains = self.slice_scores[:, value_index] - self.slice_scores[:, reference_index]
        return np.asarray(gains[~np.isnan(gains[:, 0])].mean(axis=0))


def build_score_profile(
    name: str, params_by_index: ParamsByIndex, scores_by_index: ScoresByIndex, best_index: int
) -> ScoreProfile | None:
    """Return the profile of the hyperparameter `name`, or None if it had only one value.

    `scores_by_index` has the completed candidates, best first. In a grid, the other hyperparameters are held equal
    exactly. Random draws share no values, so there a regression adjusts for them.
    """
    magnitude_by_index = {
        index: magnitude
        for index in dict.fromkeys([*scores_by_index, *params_by_index])
        if (magnitude := get_magnitude(name, params_by_index[index].get(name))) is not None
    }
    slices: dict[str, dict[float, int]] = defaultdict(dict)
    index_by_magnitude: dict[float, int] = {}
    for index, magnitude in magnitude_by_index.items():
        other_params = sorted((key, repr(value)) for key, value in params_by_index[index].items() if key != name)
        slices[repr(other_params)].setdefault(magnitude, index)
        index_by_magnitude.setdefault(magnitude, index)
    if len(index_by_magnitude) < 2:
        return None

    magnitudes = sorted(index_by_magnitude)
    axis = ParamAxis(name, [params_by_index[index_by_magnitude[magnitude]][name] for magnitude in magnitudes])
    best_slice = next(iter(slices.values()))
    if len(best_slice) == len(magnitudes):
        missing_scores = np.full_like(scores_by_index[best_index], np.nan)
        slice_scores = np.array(
            [
                [scores_by_index.get(indices.get(magnitude, -1), missing_scores) for magnitude in magnitudes]
                for indices in slices.values()
            ]
        )
    else:
        completed_scores = {index: scores for index, scores in scores_by_index.items() if index in magnitude_by_index}
        slice_scores = _fit_partial_scores(axis, params_by_index, completed_scores)[None]
    return ScoreProfile(axis, slice_scores, magnitudes.index(magnitude_by_index[best_index]))


def _fit_partial_scores(
    axis: ParamAxis, params_by_index: ParamsByIndex, scores_by_index: ScoresByIndex
) -> Float64Array:
    """Return the term of `axis` at each of its values, in an additive quadratic regression of the scores."""
    all_params = [params_by_index[index] for index in scores_by_index]
    scores = np.array(list(scores_by_index.values()))
    scores = np.maximum(scores, np.quantile(scores, WINSORIZING_QUANTILE, axis=0))
    axis_terms = _build_quadratic_terms(axis.coordinates)
    magnitudes = np.array([get_magnitude(axis.name, params[axis.name]) for params in all_params])
    terms = [axis_terms[axis.magnitudes.searchsorted(magnitudes)]]
    for name in sorted({name for params in all_params for name in params} - {axis.name}):
        terms.append(_build_param_terms(name, [params.get(name) for params in all_params]))
    design = np.hstack(terms)
    coefficients = np.linalg.pinv(design - design.mean(axis=0)) @ scores
    return np.asarray(axis_terms @ coefficients[: axis_terms.shape[1]])


def _build_param_terms(name: str, param_values: list[Any]) -> Float64Array:
    """Return quadratic terms in the ranks of ordered `param_values`, and otherwise one indicator for each value."""
    magnitudes = [get_magnitude(name, value) for value in param_values]
    if None not in magnitudes:
        _, ranks = np.unique(np.array(magnitudes), return_inverse=True)
        return _build_quadratic_terms(ranks.astype(np.float64))
    distinct_values, codes = np.unique(list(map(repr, param_values)), return_inverse=True)
    return np.asarray(np.eye(len(distinct_values))[codes])


def _build_quadratic_terms(coordinates: Float64Array) -> Float64Array:
    standardized = (coordinates - coordinates.mean()) / (coordinates.std() or 1)
    return np.column_stack([standardized, standardized**2])
