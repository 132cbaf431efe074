"""Synthetic background rows for Shapley values, so that a saved model can be explained without its training rows.

Each feature takes one value from each of its equal-probability strata, and a Gaussian copula combines the values.
"""

import numpy as np
import polars as pl

from foldwise.estimators.value_pool import ValuePool
from foldwise.inspection.training_sample import MIN_ANONYMITY_SET_SIZE, TrainingSample
from foldwise.utils.arrays import Array, Float64Array

MIN_BACKGROUND_ROWS = 8
MAX_BACKGROUND_ROWS = 64
BACKGROUND_CELL_BUDGET = 3200  # Explaining one row takes two predictions per background cell.
SAMPLES_PER_STRATUM = 64
STRATUM_MEDIAN_INDEX = SAMPLES_PER_STRATUM // 2
MIN_TEXT_SOURCE_ROWS = 20  # The words of one synthetic text are drawn from at least this many rows.
RANKING_DECIMALS = 9  # Scores that differ only by rounding error are ties.


def make_background(sample: TrainingSample) -> ValuePool:
    """Return synthetic rows with approximately the marginal distributions and the correlations of `sample`."""
    rng = np.random.default_rng(0)
    feature_count = len(sample.feature_kinds)
    row_count = int(np.clip(BACKGROUND_CELL_BUDGET // feature_count, MIN_BACKGROUND_ROWS, MAX_BACKGROUND_ROWS))
    # For each feature: row indices of shape (strata, SAMPLES_PER_STRATUM), in ascending order of its sort key.
    strata = {
        name: sample.sample_systematically(sorted_indices, row_count * SAMPLES_PER_STRATUM).reshape(row_count, -1)
        for name, sorted_indices in sample.sorted_indices.items()
    }
    representative_rows = [_select_representative_rows(sample, name, strata[name]) for name in strata]
    representatives = sample.value_pool.gather_rows(np.stack(representative_rows))
    parsed_columns = dict(representatives.parsed_columns)
    raw_strings = dict(representatives.raw_strings)
    for name, feature_kind in sample.feature_kinds.items():
        if feature_kind == "text":
            parsed_columns[name] = _generate_texts(sample, name, strata[name][:, STRATUM_MEDIAN_INDEX], rng)
            raw_strings.pop(name, None)
        elif feature_kind == "number" and name not in raw_strings and _is_continuous(sample.sort_keys[name]):
            means = _compute_stratum_means(sample.sort_keys[name][strata[name]])
            parsed_columns[name] = pl.Series(name, means, nan_to_null=True).cast(parsed_columns[name].dtype)
    return ValuePool(parsed_columns, raw_strings).gather_rows(_sample_copula_ranks(sample, row_count, rng))


def _sample_copula_ranks(sample: TrainingSample, row_count: int, rng: np.random.Generator) -> Array:
    """Return ranks of shape (features, `row_count`) of normal scores with approximately the sample's correlations."""
    scores = sample.normal_scores * np.sqrt(sample.sample_weight)
    feature_count, sample_size = scores.shape
    if feature_count >= row_count:
        # There are too few rows to preserve all correlations. A random projection preserves them in expectation.
        loadings = scores @ rng.normal(size=(sample_size, row_count - 1))
    else:
        eigenvalues, eigenvectors = np.linalg.eigh(scores @ scores.T)
        loadings = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T
    noise = rng.normal(size=(row_count, loadings.shape[1]))
    orthonormal_factors = np.linalg.qr(noise - noise.mean(axis=0)).Q
    correlated_scores = (loadings @ orthonormal_factors.T).round(RANKING_DECIMALS)
    return np.asarray(correlated_scores.argsort(axis=1, kind="stable").argsort(axis=1))


def _compute_stratum_means(stratum_values: Float64Array) -> Float64Array:
    """Return the mean of each stratum, or NaN if its median sample is missing."""
    non_missing_counts = np.maximum((~np.isnan(stratum_values)).sum(axis=1), 1)
    means = np.nansum(stratum_values, axis=1) / non_missing_counts
    return np.where(np.isnan(stratum_values[:, STRATUM_MEDIAN_INDEX]), np.nan, means)


def _select_representative_rows(sample: TrainingSample, feature_name: str, strata: Array) -> Array:
    """Return the median row of each stratum, or for a number the row nearest the mean, which a long tail shifts."""
    if sample.feature_kinds[feature_name] != "number":
        return strata[:, STRATUM_MEDIAN_INDEX]
    stratum_values = sample.sort_keys[feature_name][strata]
    means = _compute_stratum_means(stratum_values)
    distances = np.nan_to_num(np.abs(stratum_values - means[:, None]), nan=np.inf)
    sample_indices = np.where(np.isnan(means), STRATUM_MEDIAN_INDEX, distances.argmin(axis=1))
    return np.asarray(strata[np.arange(len(strata)), sample_indices])


def _is_continuous(column: Float64Array) -> bool:
    """Return whether it is valid to interpolate between values. A pipeline may treat integers as category codes."""
    distinct_values = np.unique(column[~np.isnan(column)])
    has_fractions = bool((distinct_values != distinct_values.round()).any())
    return has_fractions and len(distinct_values) >= min(MAX_BACKGROUND_ROWS, len(column) / 2)


def _generate_texts(
    sample: TrainingSample, feature_name: str, row_indices: Array, rng: np.random.Generator
) -> pl.Series:
    """Return a text for each of `row_indices` that does not disclose that row's text.

    A text that many rows share is retained. Any other is replaced by as many frequent words as it has, drawn from the
    rows with the nearest targets.
    """
    texts = sample.value_pool.parsed_columns[feature_name].cast(pl.String)
    is_frequent_text = texts.to_frame("text").select(pl.len().over("text") >= MIN_ANONYMITY_SET_SIZE).to_series()
    occurrences = sample.find_frequent_words(feature_name)
    occurrence_rows = occurrences["row"].to_numpy()
    # Texts with equal targets are in alphabetical order, so the rows are shuffled before they are ranked.
    shuffled_indices = rng.permutation(sample.sorted_indices[feature_name])
    target_ranks = shuffled_indices[sample.y[shuffled_indices].argsort(kind="stable")].argsort()
    max_rank_distance = max(MIN_TEXT_SOURCE_ROWS, len(target_ranks) // len(row_indices))
    generated_texts = []
    for row_index in row_indices.tolist():
        if texts[row_index] is None or is_frequent_text[row_index]:
            generated_texts.append(texts[row_index])
            continue
        is_same_row = occurrence_rows == row_index
        is_neighbor = np.abs(target_ranks[occurrence_rows] - target_ranks[row_index]) <= max_rank_distance
        candidate_indices = np.flatnonzero(is_neighbor & ~is_same_row)
        word_count = np.count_nonzero(is_same_row) if len(candidate_indices) else 0
        generated_texts.append(" ".join(occurrences["word"].gather(rng.choice(candidate_indices, word_count))))
    return pl.Series(feature_name, generated_texts, pl.String)
