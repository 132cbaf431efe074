"""Data sources of the calibration study.

A source is called with a random generator and a row count, and returns a training sample and a test sample. A synthetic
sample holds each row's true class probabilities, or its true mean and noise, so a model's true score is an expectation
with no label noise. The test sample of a real table consists of rows that are not in the training sample.
"""

from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl
from harness import read_reference_table
from scipy.special import softmax

TEST_ROW_COUNT = 20_000
MAX_REAL_TEST_ROWS = 10_000
FEATURE_COUNT = 8
MAX_CLASS_COUNT = 20  # A real table whose target has more distinct values is a regression problem.
TEST_DRAWS_PER_DAY = 100


@dataclass(frozen=True)
class Sample:
    """Rows drawn from a data source, with the conditional distribution of their targets."""

    X: Any
    y: np.ndarray
    expected_y: np.ndarray  # Class probabilities of shape (rows, classes), or conditional means of shape (rows,).
    noise_std: float = 0.0  # The standard deviation of a numeric target around its conditional mean.
    search_options: dict[str, Any] = field(default_factory=dict)  # Keywords of `fw.search`, such as `group`.

    @property
    def is_regression(self):
        """Whether the target is numeric."""
        return self.expected_y.ndim == 1

    def select_rows(self, row_indices):
        """Return the rows at `row_indices`, for a sample that has no `search_options`."""
        return Sample(self.X[row_indices], self.y[row_indices], self.expected_y[row_indices], self.noise_std)


def draw_targets(rng, X, expected_y, noise_std=0.0, **search_options):
    """Return a sample whose targets are drawn from the distribution that `expected_y` and `noise_std` define."""
    row_count = len(expected_y)
    if expected_y.ndim == 1:
        y = expected_y + rng.normal(0, noise_std, row_count)
    else:
        cumulative_probabilities = expected_y.cumsum(axis=1)[:, :-1]
        y = (rng.random((row_count, 1)) > cumulative_probabilities).sum(axis=1)
    return Sample(X, y, expected_y, noise_std, search_options)


def _to_binary_probabilities(logits):
    return softmax(np.outer(logits, [0, 1]), axis=1)


def make_gaussian_classes(rng, row_count, class_priors=(0.5, 0.5), separation=1.5):
    """Draw classes with unit covariance, whose centers are at the distance `separation` from each other."""
    class_count = len(class_priors)
    centers = np.eye(class_count, FEATURE_COUNT) * separation / 2**0.5
    y = rng.choice(class_count, row_count, p=class_priors)
    X = rng.normal(size=(row_count, FEATURE_COUNT)) + centers[y]
    return Sample(X, y, softmax(X @ centers.T + np.log(class_priors), axis=1))


def make_nonlinear_regression(rng, row_count, noise_std=0.7):
    """Draw a numeric target with a linear term, a sine term and an interaction."""
    X = rng.normal(size=(row_count, FEATURE_COUNT))
    means = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2
    return draw_targets(rng, X, means, noise_std)


def make_quadratic_boundary(rng, row_count):
    """Draw two classes with a quadratic decision boundary, which a small network learns only from some seeds."""
    X = rng.normal(size=(row_count, FEATURE_COUNT))
    signal = X[:, 0] ** 2 - 1 + X[:, 1] * X[:, 2] + X[:, 3]
    return draw_targets(rng, X, _to_binary_probabilities(1.5 * signal))


def make_noisy_rare_class(rng, row_count):
    """Draw a rare class, of which a fifth is indistinguishable from the majority class."""
    X = rng.normal(size=(row_count, FEATURE_COUNT))
    logits = 3 * (X[:, 0] + X[:, 1]) - 9
    positive_probabilities = 0.006 + _to_binary_probabilities(logits)[:, 1] * 0.994
    return draw_targets(rng, X, np.column_stack([1 - positive_probabilities, positive_probabilities]))


def make_sites(rng, row_count, group_count, class_count, effect_std=0.0, has_unequal_sizes=False):
    """Draw groups with random effects on the features and on the target, which is numeric if `class_count` is 0.

    Unequal group sizes are proportional to 1 / rank. In the test sample, every row is a new group.
    """
    if row_count == TEST_ROW_COUNT:
        group_count = row_count
        groups = np.arange(row_count)
    else:
        group_weights = 1 / np.arange(1, group_count + 1) if has_unequal_sizes else np.ones(group_count)
        cumulative_fractions = group_weights.cumsum() / group_weights.sum()
        random_groups = cumulative_fractions.searchsorted(rng.random(row_count - group_count))
        groups = np.concatenate([np.arange(group_count), random_groups])  # Every group has at least one row.
    X = rng.normal(size=(row_count, FEATURE_COUNT))
    X += effect_std / 2 * rng.normal(size=(group_count, FEATURE_COUNT))[groups]
    output_count = class_count or 1
    signal = X[:, :output_count] + effect_std * rng.normal(size=(group_count, output_count))[groups]
    expected_y = softmax(signal, axis=1) if class_count else signal[:, 0]
    return draw_targets(rng, X, expected_y, noise_std=1.0, group=groups, k=min(10, group_count))


def make_repeated_measures(rng, row_count, is_group_declared=False, rows_per_subject=5):
    """Draw subjects whose rows have the same class and most of their feature noise in common.

    If `is_group_declared`, the search receives the subjects as `group`. Otherwise only a column identifies them.
    In the test sample, every row is a new subject.
    """
    if row_count == TEST_ROW_COUNT:
        rows_per_subject = 1
    subject_ids = np.arange(row_count) // rows_per_subject
    sample = make_gaussian_classes(rng, row_count // rows_per_subject).select_rows(subject_ids)
    X = sample.X + rng.normal(0, 0.3, (row_count, FEATURE_COUNT))
    if is_group_declared:
        return Sample(X, sample.y, sample.expected_y, search_options={"group": subject_ids})
    patient_column = pl.Series([f"P{row_count}-{subject_id}" for subject_id in subject_ids])
    return Sample(pl.DataFrame(X).with_columns(patient=patient_column), sample.y, sample.expected_y)


def make_duplicated_rows(rng, row_count):
    """Draw rows of which half duplicate others, as after an incorrect join. The test sample has no duplicates."""
    unique_count = row_count if row_count == TEST_ROW_COUNT else row_count // 2
    unique_sample = make_gaussian_classes(rng, unique_count)
    duplicate_indices = rng.integers(unique_count, size=row_count - unique_count)
    return unique_sample.select_rows(np.concatenate([np.arange(unique_count), duplicate_indices]))


def make_synthetic_source(generator, **generator_params):
    """Return a source that draws a new training sample from `generator` on each call, and one fixed test sample."""

    def draw_samples(rng, row_count):
        return generator(rng, row_count, **generator_params), _make_test_sample(generator, **generator_params)

    return draw_samples


@cache
def _make_test_sample(generator, **generator_params):
    return generator(np.random.default_rng(0), TEST_ROW_COUNT, **generator_params)


def draw_time_series(rng, row_count, slope=0.0, step_std=0.0, is_binary=False, has_dates=True, k=10):
    """Return a daily series, and a test sample from the block of days that follows it.

    Each day the level rises by `slope` and takes a random-walk step with the standard deviation `step_std`.
    """
    horizon_days = row_count // (k + 1)
    day_count = row_count + horizon_days
    levels = slope * (np.arange(day_count) - row_count / 2) + rng.normal(0, step_std, day_count).cumsum()

    def draw_rows(days):
        x = rng.normal(size=len(days))
        promo = rng.integers(2, size=len(days))
        timestamps = np.datetime64("2021-03-01") + days if has_dates else days / 10
        X = pl.DataFrame({"when": timestamps, "x": x, "promo": promo})
        signal = levels[days] + x + promo
        expected_y = _to_binary_probabilities(signal) if is_binary else signal
        return draw_targets(rng, X, expected_y, noise_std=1.0, time="when", k=k)

    test_days = row_count + np.arange(TEST_DRAWS_PER_DAY * horizon_days) % horizon_days
    return draw_rows(np.arange(row_count)), draw_rows(test_days)


def split_real_table(table_name, target, rng, row_count):
    """Return `row_count` random rows of a reference table, and a test sample of its other rows."""
    population = _load_real_table(table_name, target)
    row_indices = rng.permutation(len(population.y))
    train_indices = row_indices[:row_count]
    test_indices = row_indices[row_count : row_count + MAX_REAL_TEST_ROWS]
    return population.select_rows(train_indices), population.select_rows(test_indices)


@cache
def _load_real_table(table_name, target):
    frame = read_reference_table(f"tables/{table_name}.csv")
    X = frame.drop(target)
    y = frame[target].to_numpy()
    classes, class_indices = np.unique(y, return_inverse=True)
    if len(classes) > MAX_CLASS_COUNT:
        return Sample(X, y, expected_y=y)
    return Sample(X, class_indices, expected_y=np.eye(len(classes))[class_indices])


_make_gaussian_source = partial(make_synthetic_source, make_gaussian_classes)
_make_sites_source = partial(make_synthetic_source, make_sites)
_make_unequal_sites_source = partial(_make_sites_source, has_unequal_sizes=True)

INDEPENDENT_SOURCES = {
    "noise": _make_gaussian_source(separation=0),
    "binary": _make_gaussian_source(),
    "rare class": _make_gaussian_source(class_priors=(0.95, 0.05), separation=2),
    "3 classes": _make_gaussian_source(class_priors=(1 / 3,) * 3, separation=2),
    "6 classes": _make_gaussian_source(class_priors=(1 / 6,) * 6, separation=2),
    "near-perfect": _make_gaussian_source(separation=4.5),
    "regression": make_synthetic_source(make_nonlinear_regression),
    "adult": partial(split_real_table, "adult", "income"),
    "phoneme": partial(split_real_table, "phoneme", "Class"),
    "mammography": partial(split_real_table, "mammography", "class"),
    "segment": partial(split_real_table, "segment", "class"),
    "california": partial(split_real_table, "california_housing", "median_house_value"),
    # Only `--design` uses the following sources.
    "weak": _make_gaussian_source(class_priors=(0.6, 0.4), separation=0.5),
    "skewed": _make_gaussian_source(class_priors=(0.8, 0.2), separation=1.8),
    "4 classes": _make_gaussian_source(class_priors=(0.4, 0.3, 0.2, 0.1), separation=2.5),
    "8 classes": _make_gaussian_source(class_priors=(1 / 8,) * 8, separation=4),
    "scarce": _make_gaussian_source(class_priors=(0.93, 0.07), separation=1.5),
    "easy": _make_gaussian_source(class_priors=(0.6, 0.4), separation=4),
    "noisy rare class": make_synthetic_source(make_noisy_rare_class),
    "quadratic boundary": make_synthetic_source(make_quadratic_boundary),
    "low-noise regression": make_synthetic_source(make_nonlinear_regression, noise_std=0.4),
}
DEPENDENT_SOURCES = {
    "grouped": make_synthetic_source(make_repeated_measures, is_group_declared=True),
    "5 sites": _make_sites_source(group_count=5, class_count=2, effect_std=0.5),
    "30 idle sites": _make_sites_source(group_count=30, class_count=4),
    "40 unequal sites": _make_unequal_sites_source(group_count=40, class_count=2, effect_std=0.7),
    "12 unequal sites, numbers": _make_unequal_sites_source(group_count=12, class_count=0, effect_std=0.7),
    "1000 unequal sites": _make_unequal_sites_source(group_count=1000, class_count=3, effect_std=0.7),
    "copies": make_synthetic_source(make_duplicated_rows),
    "subjects": make_synthetic_source(make_repeated_measures),
    "steady": draw_time_series,
    "trend": partial(draw_time_series, slope=0.05),
    "drift": partial(draw_time_series, step_std=0.15),
    "drift, classes": partial(draw_time_series, step_std=0.08, is_binary=True, has_dates=False),
    # Only `--design` uses the following sources.
    "6 sites, numbers": _make_sites_source(group_count=6, class_count=0, effect_std=1.0),
    "8 unequal idle sites": _make_unequal_sites_source(group_count=8, class_count=3),
    "20 sites": _make_sites_source(group_count=20, class_count=2, effect_std=1.0),
    "100 unequal sites": _make_unequal_sites_source(group_count=100, class_count=3, effect_std=1.0),
    "slow trend": partial(draw_time_series, slope=0.01, has_dates=False),
    "fast drift": partial(draw_time_series, step_std=0.3),
    "drift, 4 folds": partial(draw_time_series, step_std=0.12, k=4),
    "long drift": partial(draw_time_series, step_std=0.15),
    "slow drift": partial(draw_time_series, step_std=0.07),
    "trend, classes": partial(draw_time_series, slope=0.01, is_binary=True),
    "fast drift, classes": partial(draw_time_series, step_std=0.15, is_binary=True),
}
SOURCES = INDEPENDENT_SOURCES | DEPENDENT_SOURCES
