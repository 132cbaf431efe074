"""Detection of target leakage: near copies of the target, exact linear relations, and earlier models' predictions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.dataset.problem import Problem
from foldwise.utils.arrays import Array, BoolArray, Float64Array, Int32Array
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import format_names
from foldwise.utils.messages import Message, Param

SAMPLE_ROW_COUNT_BOUNDS = (100, 2000)
SAMPLE_CELL_BUDGET = 30_000
MIN_SAMPLE_ROWS = 30
# Minority rows are those outside the majority class.
MIN_MINORITY_ROWS_FOR_NEAR_MATCH = 10
MIN_MINORITY_ROWS_FOR_EXACT_MATCH = 4
MAX_LEAK_ERROR_RATIO = 0.01  # Relative to the error of predicting each row from a random other row.

_MIN_DISCRETE_TIE_FRACTION = 0.8  # A numeric feature with more ties than this is treated as categorical.
_MIN_COMPARED_PAIR_FRACTION = 0.5

# The linear relation is fitted on standardized features and targets.
_MIN_R2_FOR_LINEAR_CHECK = 0.9
_MIN_ROWS_PER_LINEAR_TERM = 3
_MAX_LINEAR_RESIDUAL_VARIANCE = 1e-6
_MIN_LINEAR_COEFFICIENT = 0.01

_MIN_ROWS_FOR_CALIBRATION_TEST = 200
_MAX_DISCRETE_VALUE_COUNT = 10  # A model's probabilities have more distinct values than this.
_MAX_CALIBRATION_Z_SCORE = 2
_MAX_RELATIVE_BRIER_SCORE = 0.85  # Relative to predicting the class prior.


@dataclass(frozen=True)
class FeatureSample:
    """A random sample of rows. `values` has shape (features, rows) and holds categorical features as codes."""

    row_indices: Int32Array
    feature_names: Array
    categorical_mask: BoolArray
    values: Float64Array
    sort_indices: Array  # Sorts each feature, with missing values last.
    tie_mask: BoolArray  # Shape (features, rows - 1): whether each sorted value equals the next.

    @classmethod
    def from_problem(cls, problem: Problem, minority_mask: BoolArray | None = None) -> Self:
        """Sample uniformly, or draw up to half of the rows from `minority_mask`, a mask of `problem.row_indices`."""
        features = problem.dataset.features
        numeric_names = problem.schema.numeric_source_names
        feature_names = np.array([*numeric_names, *problem.schema.categories], object)
        max_sample_size = int(np.clip(SAMPLE_CELL_BUDGET // max(1, len(feature_names)), *SAMPLE_ROW_COUNT_BOUNDS))
        row_indices = _sample_rows(problem.row_indices, min(problem.plan.row_count, max_sample_size), minority_mask)
        values = np.vstack(
            [features.numeric_values[row_indices].T, features.category_codes[row_indices].T], dtype=np.float64
        )
        sort_indices = np.where(np.isnan(values), np.inf, values).argsort(axis=1)
        sorted_values = np.take_along_axis(values, sort_indices, axis=1)
        return cls(
            row_indices=row_indices,
            feature_names=feature_names,
            categorical_mask=np.arange(len(feature_names)) >= len(numeric_names),
            values=values,
            sort_indices=sort_indices,
            tie_mask=(sorted_values[:, 1:] == sorted_values[:, :-1]) | np.isnan(sorted_values[:, :-1]),
        )

    @property
    def distinct_counts(self) -> Array:
        """The number of distinct values of each feature, counting missing as one value."""
        return np.asarray(1 + (~self.tie_mask).sum(axis=1))


def iter_leakage_findings(problem: Problem, sample: FeatureSample, skill_score: float) -> Iterator[Finding]:
    """Yield findings for features that appear to leak the target. `skill_score` is the model's AUC or R²."""
    if len(sample.row_indices) < MIN_SAMPLE_ROWS:
        return
    target = problem.target
    y = target.y[sample.row_indices]
    class_count = len(target.classes)
    names = sample.feature_names

    balanced_sample = _oversample_minority_rows(problem, sample)
    copy_mask = _find_target_copies(balanced_sample, target.y[balanced_sample.row_indices], class_count)
    if problem.time_feature_index is not None:
        # The time is known at prediction time, however closely the target follows it.
        copy_mask &= names != names[problem.time_feature_index]
    if copy_mask.any():
        message = f'"{target.values.name}" is almost exactly determined by {format_names(names[copy_mask])}.'
        yield _make_leak_finding(message, names[copy_mask])
    elif not class_count and skill_score > _MIN_R2_FOR_LINEAR_CHECK:
        term_names = names[_find_exact_linear_terms(sample, y)]
        if len(term_names):
            message = f'"{target.values.name}" is an exact linear function of {format_names(term_names)}.'
            yield _make_leak_finding(message, term_names)

    if class_count == 2:
        probability_names = names[_find_calibrated_probabilities(sample, y) & ~copy_mask]
        if len(probability_names):
            message = (
                f"{format_names(probability_names)} may hold an earlier model's predicted probability of "
                f'"{target.values.name}", possibly fitted on the same rows.'
            )
            yield _make_leak_finding(message, probability_names)


def _make_leak_finding(message: str, feature_names: Array) -> Finding:
    column_names = list(dict.fromkeys(feature_names.tolist()))
    subject, pronoun = ("it is", "it") if len(column_names) == 1 else ("they are", "them")
    remedy = Message(
        t"If {subject} not available at prediction time, exclude {pronoun} with {Param('drop', column_names)}."
    )
    return Finding("leak", message, remedy)


def _sample_rows(row_indices: Int32Array, sample_size: int, minority_mask: BoolArray | None) -> Int32Array:
    rng = np.random.default_rng(0)
    if minority_mask is None:
        return rng.choice(row_indices, sample_size, replace=False)
    minority_indices = row_indices[minority_mask]
    majority_indices = row_indices[~minority_mask]
    minority_size = min(len(minority_indices), sample_size // 2)
    majority_size = min(len(majority_indices), sample_size - minority_size)
    minority_sample = rng.choice(minority_indices, minority_size, replace=False)
    majority_sample = rng.choice(majority_indices, majority_size, replace=False)
    return rng.permutation(np.append(minority_sample, majority_sample))


def _oversample_minority_rows(problem: Problem, sample: FeatureSample) -> FeatureSample:
    """Return `sample` or, if one target value fills most of it, a new sample that favors the other values."""
    sample_size = len(sample.row_indices)
    unique_targets, counts = np.unique(problem.target.y[sample.row_indices], return_counts=True)
    if 2 * counts.max() <= sample_size or sample_size == problem.plan.row_count:
        return sample
    minority_mask = problem.target.y[problem.row_indices] != unique_targets[counts.argmax()]
    return FeatureSample.from_problem(problem, minority_mask)


def _find_target_copies(sample: FeatureSample, y: Array, class_count: int) -> BoolArray:
    """Return a mask of the features that alone predict `y` almost perfectly.

    Rows are sorted by the feature, and each is predicted from its predecessor. For a discrete feature, only adjacent
    rows with equal values are compared.
    """
    sorted_y = y[sample.sort_indices]
    if class_count:
        class_sizes = np.bincount(y)
        minority_count = len(y) - class_sizes.max()
        errors = sorted_y[:, 1:] != sorted_y[:, :-1]
        if minority_count < MIN_MINORITY_ROWS_FOR_NEAR_MATCH:
            # So few rows could be separated by chance, so the feature must map one-to-one to the classes.
            is_one_to_one = (errors != sample.tie_mask).all(axis=1) & (sample.distinct_counts <= class_count)
            return np.asarray(is_one_to_one & (minority_count >= MIN_MINORITY_ROWS_FOR_EXACT_MATCH))
        baseline_error = 1 - ((class_sizes / len(y)) ** 2).sum()
    else:
        errors = np.diff(sorted_y) ** 2
        baseline_error = 2 * y.var()
    discrete_mask = sample.categorical_mask | (sample.tie_mask.mean(axis=1) > _MIN_DISCRETE_TIE_FRACTION)
    pair_mask = np.where(discrete_mask[:, None], sample.tie_mask, True)
    # Even a perfect continuous feature has one error at each boundary between classes.
    unavoidable_errors = np.where(discrete_mask, 0, max(0, class_count - 1))
    total_errors = (errors * pair_mask).sum(axis=1) - unavoidable_errors
    has_enough_pairs = pair_mask.mean(axis=1) > _MIN_COMPARED_PAIR_FRACTION
    return np.asarray(has_enough_pairs & (total_errors < MAX_LEAK_ERROR_RATIO * baseline_error * pair_mask.sum(axis=1)))


def _find_exact_linear_terms(sample: FeatureSample, y: Float64Array) -> BoolArray:
    """Return a mask of the features in an exact linear model of `y`. It is all false if there is no such model."""
    usable_mask = ~sample.categorical_mask & (np.nan_to_num(sample.values.std(axis=1)) > 0)
    term_mask = np.zeros(len(usable_mask), bool)
    if not 0 < _MIN_ROWS_PER_LINEAR_TERM * usable_mask.sum() < len(y):
        return term_mask
    matrix = np.vstack([sample.values[usable_mask], y]).T
    matrix = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
    scaled_features = matrix[:, :-1]
    scaled_y = matrix[:, -1]
    coefficients = np.linalg.lstsq(scaled_features, scaled_y)[0]
    if np.mean((scaled_features @ coefficients - scaled_y) ** 2) < _MAX_LINEAR_RESIDUAL_VARIANCE:
        term_mask[usable_mask] = np.abs(coefficients) > _MIN_LINEAR_COEFFICIENT
    return term_mask


def _find_calibrated_probabilities(sample: FeatureSample, y: Array) -> BoolArray:
    """Return a mask of the features that are calibrated, informative probabilities of either class of binary `y`."""
    probability_mask = np.zeros(len(sample.values), bool)
    if len(y) < _MIN_ROWS_FOR_CALIBRATION_TEST:
        return probability_mask
    is_in_unit_interval = ((sample.values >= 0) & (sample.values <= 1)).all(axis=1)
    candidate_mask = is_in_unit_interval & (sample.distinct_counts > _MAX_DISCRETE_VALUE_COUNT)
    probabilities = sample.values[candidate_mask]
    variances = probabilities * (1 - probabilities) + 1e-6
    centered_probabilities = probabilities - probabilities.mean(axis=1, keepdims=True)
    for y_true in (y, 1 - y):
        residuals = y_true - probabilities
        brier_scores = (residuals**2).mean(axis=1)
        is_match = brier_scores < _MAX_RELATIVE_BRIER_SCORE * y_true.var()
        # Score tests: neither the intercept nor the slope of the residuals differs significantly from zero.
        for regressor in (np.ones_like(probabilities), centered_probabilities):
            statistics = (residuals * regressor).sum(axis=1)
            statistic_variances = (variances * regressor * regressor).sum(axis=1)
            is_match &= statistics**2 < _MAX_CALIBRATION_Z_SCORE**2 * statistic_variances
        probability_mask[candidate_mask] |= is_match
    return probability_mask
