"""Bag-of-words features for short text: vocabularies, word indicators and ridge scores.

A word ID is 1 plus the word's index in its column's vocabulary. In an array of word IDs, the last axis holds each row's
IDs in ascending order, padded with 0. `id_count` is an exclusive upper bound on the IDs.
"""

import numpy as np
import polars as pl
import scipy

from foldwise.preprocessing.encoding_statistics import MIN_DIVISOR, iter_cross_fit_masks, select_significant_indices
from foldwise.preprocessing.tokenization import count_words, tokenize_text
from foldwise.utils.arrays import Array, Float64Array, Int32Array

MIN_DOCUMENT_FREQUENCY = 3  # A word that occurs in fewer rows is ignored.
MAX_VOCABULARY_SIZE = 30_000
MAX_SELECTED_WORDS = 64  # Per text feature.

RIDGE_PENALTY = 1.0  # For rows that are normalized to unit length.
CONJUGATE_GRADIENT_ITERATIONS = 20


def build_vocabulary(texts: pl.Series) -> tuple[str, ...]:
    """Return the sorted words that any training fold could retain.

    Like the list of a feature's categories, the vocabulary only assigns IDs, so all folds can share it.
    """
    word_counts = count_words(texts).filter(pl.col("count") >= MIN_DOCUMENT_FREQUENCY)
    most_frequent = word_counts.sort("count", "word", descending=[True, False]).head(MAX_VOCABULARY_SIZE)
    return tuple(most_frequent["word"].sort())


def encode_word_ids(
    text_columns: list[pl.Series], tokenizer_versions: list[int], vocabularies: list[tuple[str, ...]]
) -> Array:
    """Return word IDs of shape (rows, text columns, slots). Words outside a column's vocabulary are dropped."""
    occurrences = [
        _find_word_occurrences(tokenize_text(texts, version), vocabulary)
        for texts, version, vocabulary in zip(text_columns, tokenizer_versions, vocabularies, strict=True)
    ]
    slot_count = 1 + max(slot_indices.max(initial=0) for _, slot_indices, _ in occurrences)
    word_ids = np.zeros((len(text_columns[0]), len(text_columns), slot_count), np.uint16)
    for column_index, (row_indices, slot_indices, vocabulary_indices) in enumerate(occurrences):
        word_ids[row_indices, column_index, slot_indices] = 1 + vocabulary_indices
    return word_ids


def _find_word_occurrences(tokens: pl.Series, vocabulary: tuple[str, ...]) -> tuple[Array, Array, Array]:
    """Return the row index, the slot within that row and the vocabulary index of each occurrence of a word."""
    occurrences = (
        tokens.to_frame()
        .with_row_index("row")
        .explode("word")
        .with_columns(pl.col("word").cast(pl.Enum(vocabulary), strict=False).to_physical())
        .drop_nulls()
        .sort("row", "word")
    )
    row_indices = occurrences["row"].to_numpy().astype(np.intp)
    slot_indices = np.arange(len(row_indices)) - row_indices.searchsorted(row_indices)
    return row_indices, slot_indices, occurrences["word"].to_numpy().astype(np.intp)


def compute_document_frequencies(
    word_ids: Array, id_count: int, row_weights: Float64Array | None = None
) -> Float64Array:
    """Return, for each word ID, the number of rows that contain it, or the sum of their `row_weights`."""
    row_indices, slot_indices = word_ids.nonzero()
    weights = None if row_weights is None else row_weights[row_indices]
    return np.bincount(word_ids[row_indices, slot_indices], weights, id_count).astype(np.float64)


def select_significant_words(
    word_ids: Array, id_count: int, target_matrix: Float64Array, sample_weight: Float64Array
) -> Int32Array:
    """Return the sorted IDs of up to `MAX_SELECTED_WORDS` words whose rows' targets differ significantly from 0."""
    sample_weight = sample_weight / sample_weight.mean()
    target_sums = np.column_stack(
        [compute_document_frequencies(word_ids, id_count, sample_weight * column) for column in target_matrix.T]
    )
    squared_weight_sums = compute_document_frequencies(word_ids, id_count, sample_weight * sample_weight)
    is_retained = compute_document_frequencies(word_ids, id_count) >= MIN_DOCUMENT_FREQUENCY
    return select_significant_indices(target_sums, np.where(is_retained, squared_weight_sums, 0), MAX_SELECTED_WORDS)


def compute_text_scores(word_ids: Array, coefficients: Float64Array) -> Float64Array:
    """Return ridge predictions of shape (rows, target columns), from `coefficients` of shape (IDs, target columns).

    A word whose coefficients are all 0 does not count toward the length of its row.
    """
    slot_coefficients = coefficients[word_ids]
    word_counts = slot_coefficients.any(axis=2).sum(axis=1, keepdims=True)
    return np.asarray(slot_coefficients.sum(axis=1) / np.sqrt(np.maximum(word_counts, 1)))


def fit_word_coefficients(
    word_ids: Array, id_count: int, target_matrix: Float64Array, sample_weight: Float64Array
) -> Float64Array:
    """Fit a ridge regression on the words that occur in at least `MIN_DOCUMENT_FREQUENCY` of these rows.

    Return coefficients of shape (`id_count`, target columns).
    """
    row_count = len(word_ids)
    is_retained = compute_document_frequencies(word_ids, id_count) >= MIN_DOCUMENT_FREQUENCY
    row_indices, slot_indices = is_retained[word_ids].nonzero()
    column_indices = word_ids[row_indices, slot_indices].astype(np.intp)
    sqrt_weights = np.sqrt(sample_weight / sample_weight.mean())
    row_norms = np.sqrt(np.maximum(np.bincount(row_indices, minlength=row_count), 1))
    entries = (sqrt_weights / row_norms)[row_indices]
    X = scipy.sparse.csr_array((entries, (row_indices, column_indices)), shape=(row_count, id_count))
    return _solve_ridge(X, sqrt_weights[:, None] * target_matrix)


def _solve_ridge(X: scipy.sparse.csr_array, Y: Float64Array) -> Float64Array:
    """Solve the normal equations of ridge regression for all columns of `Y` at once, by conjugate gradients.

    SciPy's solvers take one column at a time, and their sums vary with the number of BLAS threads.
    """
    X_transposed = X.T
    residual = X_transposed @ Y
    coefficients = np.zeros_like(residual)
    direction = residual
    squared_norms = (residual * residual).sum(axis=0)
    for _ in range(CONJUGATE_GRADIENT_ITERATIONS):
        hessian_product = X_transposed @ (X @ direction) + RIDGE_PENALTY * direction
        step_sizes = squared_norms / np.maximum((direction * hessian_product).sum(axis=0), MIN_DIVISOR)
        coefficients = coefficients + step_sizes * direction
        residual = residual - step_sizes * hessian_product
        previous_squared_norms = squared_norms
        squared_norms = (residual * residual).sum(axis=0)
        direction = residual + squared_norms / np.maximum(previous_squared_norms, MIN_DIVISOR) * direction
    return np.asarray(coefficients)


def cross_fit_text_scores(
    word_ids: Array, id_count: int, target_matrix: Float64Array, sample_weight: Float64Array
) -> Float64Array:
    """Return each row's text scores, from coefficients that are fitted on the other folds."""
    scores = np.zeros_like(target_matrix)
    for test_mask in iter_cross_fit_masks(len(word_ids)):
        train_mask = ~test_mask
        coefficients = fit_word_coefficients(
            word_ids[train_mask], id_count, target_matrix[train_mask], sample_weight[train_mask]
        )
        scores[test_mask] = compute_text_scores(word_ids[test_mask], coefficients)
    return scores


def write_word_indicators(word_ids: Array, selected_ids: Int32Array, out: Array) -> None:
    """Set `out[i, j]` to 1 where row `i` of `word_ids` contains `selected_ids[j]`. `selected_ids` must be sorted."""
    output_indices = np.minimum(selected_ids.searchsorted(word_ids), len(selected_ids) - 1)
    row_indices, slot_indices = (selected_ids[output_indices] == word_ids).nonzero()
    out[row_indices, output_indices[row_indices, slot_indices]] = 1
