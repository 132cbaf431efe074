"""Detection of duplicate rows, such as those left by a join or by oversampling, as opposed to chance matches."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import polars as pl

from foldwise.io import Table
from foldwise.splitting.group_detection.columns import TargetValues, is_row_identifier
from foldwise.splitting.hashing import HashArray, hash_splitmix64, hash_table_rows
from foldwise.splitting.strata import factorize_column
from foldwise.utils.arrays import Array, BoolArray, Float64Array

# The rate of Benjamini and Hochberg (1995) when every row has a match. It is scaled by the fraction of rows that have
# one, because isolated matches are more often caused by correlated columns than by duplication.
FALSE_DISCOVERY_RATE = 0.25
MIN_DUPLICATE_ROWS = 4  # Fewer duplicates cannot affect a score.
# A set of equal rows that exceeds both limits may be a placeholder, such as all zeros.
MAX_DUPLICATE_SET_ROWS = 100
MAX_DUPLICATE_SET_FRACTION = 0.05
MAX_EVIDENCE_COLUMNS = 64  # Further columns could only make a chance match less probable.
# Duplicates have the same class. This limits their disagreement, relative to that between two random rows.
MAX_TARGET_DISAGREEMENT_RATIO = 0.25

MAX_COMPARED_COLUMNS = 30
MAX_COMPARED_ROWS = 1000
MAX_MEAN_ROWS_PER_KEY = 50
MIN_REPEATED_COLUMNS = 3
MIN_PAIR_AGREEMENT_FRACTION = 0.9  # A join-repeated column is equal in at least this fraction of the matching pairs.
# Multiplies sqrt(row_count). If every row has one duplicate, a sample of that size is expected to contain 50 pairs.
JOIN_SAMPLE_SIZE_FACTOR = 10


def find_duplicate_rows(
    table: Table, column_names: Sequence[str], target: pl.Series | None, target_values: TargetValues | None
) -> HashArray | None:
    """Return a hash per row that is shared by its duplicates and is 0 for other rows, or None without duplicates.

    A regression target is compared like any other column. A classification target must only mostly agree.
    """
    is_classification = target_values is not None and target_values.is_classification
    columns: Iterable[pl.Series] = (
        column for column in map(table.get_column, column_names) if not is_row_identifier(column)
    )
    if target is not None and not is_classification:
        columns = chain([target], columns)
    row_indices, hashes, compared_columns = _find_equal_rows(columns, table.row_count)
    if not (compared_columns and len(row_indices)):
        return None

    _, first_occurrences, set_codes, set_sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    representative_indices = row_indices[first_occurrences]
    expected_counts = _estimate_chance_matches(
        compared_columns[:MAX_EVIDENCE_COLUMNS], representative_indices, set_sizes
    )
    unique_row_count = table.row_count - len(row_indices) + len(set_sizes)
    is_duplicate_set = _select_significant_sets(expected_counts, set_sizes, unique_row_count)
    is_large_set = set_sizes > max(MAX_DUPLICATE_SET_ROWS, MAX_DUPLICATE_SET_FRACTION * table.row_count)
    for set_index in np.flatnonzero(is_duplicate_set & is_large_set):
        is_duplicate_set[set_index] = not _is_placeholder_row(compared_columns, int(representative_indices[set_index]))
    if set_sizes[is_duplicate_set].sum() < MIN_DUPLICATE_ROWS:
        return None
    duplicate_mask = is_duplicate_set[set_codes]
    duplicate_indices = row_indices[duplicate_mask]
    if target_values is not None and is_classification:
        codes = np.arange(table.row_count)
        codes[duplicate_indices] = representative_indices[set_codes[duplicate_mask]]
        if target_values.compute_set_disagreement(codes) > MAX_TARGET_DISAGREEMENT_RATIO:
            return None
    set_hashes = np.zeros(table.row_count, np.uint64)
    set_hashes[duplicate_indices] = hashes[duplicate_mask] | np.uint64(1)
    return set_hashes


def _find_equal_rows(columns: Iterable[pl.Series], row_count: int) -> tuple[Array, HashArray, list[pl.Series]]:
    """Return the indices and hashes of the rows that equal another row in all `columns`, and the columns consumed."""
    row_indices = np.arange(row_count)
    hashes = np.zeros(row_count, np.uint64)
    compared_columns = []
    for column in columns:
        compared_columns.append(column)
        remaining_values = column if len(row_indices) == row_count else column.gather(row_indices)
        hashes = hash_splitmix64(hashes + hash_table_rows([remaining_values], len(row_indices)))
        # One or two columns eliminate all rows of most tables. Filtering needs a sort, so it runs only after
        # 1, 2, 4, 8, ... columns.
        if len(compared_columns).bit_count() == 1:
            row_indices, hashes = _drop_unique_hashes(row_indices, hashes)
        if not len(row_indices):
            break
    row_indices, hashes = _drop_unique_hashes(row_indices, hashes)
    return row_indices, hashes, compared_columns


def _drop_unique_hashes(row_indices: Array, hashes: HashArray) -> tuple[Array, HashArray]:
    sorted_hashes = np.sort(hashes)
    if not (sorted_hashes[1:] == sorted_hashes[:-1]).any():
        return row_indices[:0], hashes[:0]
    duplicate_mask = pl.Series(hashes).is_duplicated().to_numpy()
    return row_indices[duplicate_mask], hashes[duplicate_mask]


def _estimate_chance_matches(
    columns: Sequence[pl.Series], representative_indices: Array, set_sizes: Array
) -> Float64Array:
    """Estimate, for each set of equal rows, how many other rows would equal it by chance.

    For independent columns, this is the row count times the product of the values' frequencies. Columns are rarely
    independent, so each column gives a lower bound: the number of rows that differ only in that column, times the odds
    of matching in it too.
    """
    row_count = len(columns[0])
    population_sizes = row_count - set_sizes + 1  # Each set counts as one row.
    hashes_by_column = []
    match_probabilities = []
    seen_rankings = set()
    for column_index, column in enumerate(columns):
        codes, unique_values = factorize_column(column)
        # A monotonic function of another column, such as its square, adds no evidence.
        ranking = hash(codes.tobytes())
        if ranking in seen_rankings:
            continue
        reversed_ranking = hash((len(unique_values) - 1 - codes).tobytes())
        seen_rankings |= {ranking, reversed_ranking}
        counts_outside_set = np.bincount(codes)[codes[representative_indices]] - set_sizes
        match_probabilities.append(
            np.maximum(counts_outside_set, _estimate_pseudocount(unique_values)) / population_sizes
        )
        hashes_by_column.append(hash_splitmix64(codes.astype(np.int64) * MAX_EVIDENCE_COLUMNS + column_index))

    row_hashes = np.sum(hashes_by_column, axis=0, dtype=np.uint64)
    expected_counts = population_sizes * np.prod(match_probabilities, axis=0)
    for column_hashes, probabilities in zip(hashes_by_column, match_probabilities, strict=True):
        partial_hashes = row_hashes - column_hashes  # Hashes of all other columns.
        set_hashes = partial_hashes[representative_indices]
        partial_hashes.sort()
        match_counts = partial_hashes.searchsorted(set_hashes, "right") - partial_hashes.searchsorted(
            set_hashes, "left"
        )
        near_match_counts = match_counts - set_sizes
        lower_bounds = near_match_counts * probabilities / np.maximum(1 - probabilities, 1 / row_count)
        expected_counts = np.maximum(expected_counts, lower_bounds)
    return np.asarray(expected_counts)


def _estimate_pseudocount(unique_values: pl.Series) -> float:
    """Return the count to assume for a value that no other row has: 1, or less for high-resolution measurements."""
    if not unique_values.dtype.is_numeric() or len(unique_values) < 3:
        return 1.0
    spacings = np.diff(unique_values.cast(pl.Float64).to_numpy())
    spacings = spacings[np.isfinite(spacings) & (spacings > 0)]
    return float(spacings.min() / np.median(spacings)) if len(spacings) else 1.0


def _select_significant_sets(expected_counts: Float64Array, set_sizes: Array, unique_row_count: int) -> BoolArray:
    """Return a mask of the sets of equal rows that are too large for chance. An expected count >= 1 never qualifies."""
    match_counts = set_sizes - 1
    # The p-value is the smaller of Chernoff's bound on the Poisson tail and Markov's bound, which suits a pair.
    log_chernoff_bounds = (
        match_counts * (1 + np.log(np.maximum(expected_counts, 1e-300) / match_counts)) - expected_counts
    )
    chernoff_bounds = np.exp(np.minimum(log_chernoff_bounds, 0))
    p_values = np.where(expected_counts < 1, np.minimum(chernoff_bounds, expected_counts), 1.0)
    sorted_p_values = np.sort(p_values)
    thresholds = FALSE_DISCOVERY_RATE * (np.arange(1, len(p_values) + 1) / unique_row_count) ** 2
    max_significant_p_value = sorted_p_values[sorted_p_values <= thresholds].max(initial=-1)
    return np.asarray(p_values <= max_significant_p_value)


def _is_placeholder_row(columns: Sequence[pl.Series], row_index: int) -> bool:
    """Return whether most numbers of a row are missing, extreme or one code, such as -999, and not measurements."""
    numeric_columns = [column for column in columns if column.dtype.is_numeric()]
    numbers = [column[row_index] or 0 for column in numeric_columns]
    code_count = max(Counter(numbers).values(), default=0)
    extreme_count = sum(column[row_index] in (None, column.min(), column.max()) for column in numeric_columns)
    return 2 * max(code_count, extreme_count) >= max(len(numbers), 3) or not numbers


def find_join_repeated_columns(table: Table, column_names: Sequence[str], target: pl.Series) -> list[str]:
    """Return the columns that a one-to-many join has repeated, or an empty list.

    These are the columns in which rows agree whenever they agree in a high-cardinality key column. They must be at
    least half of `column_names`, but not all of them. Such rows must mostly agree in `target` too, which the runs of a
    factorial design do not.
    """
    column_names = column_names[:MAX_COMPARED_COLUMNS]
    min_repeated_count = max(MIN_REPEATED_COLUMNS, len(column_names) / 2)
    if len(column_names) <= min_repeated_count:
        return []
    sample_size = min(table.row_count, max(MAX_COMPARED_ROWS, JOIN_SAMPLE_SIZE_FACTOR * math.isqrt(table.row_count)))
    sample_indices = np.random.default_rng(0).choice(table.row_count, sample_size, replace=False)
    value_hashes = np.stack(  # Shape (columns, sample_size).
        [hash_table_rows([table.get_column(name).gather(sample_indices)], sample_size) for name in column_names]
    )
    target_hashes = hash_table_rows([target.gather(sample_indices)], sample_size)
    tie_masks = np.diff(np.sort(value_hashes), axis=1) == 0
    tie_counts = tie_masks.sum(axis=1)
    for key_index in np.argsort(tie_counts, kind="stable"):
        unique_count = sample_size - tie_counts[key_index]
        if tie_counts[key_index] < MIN_DUPLICATE_ROWS or unique_count * MAX_MEAN_ROWS_PER_KEY < sample_size:
            continue
        # Pair each row with the next row that has the same key.
        order = np.argsort(value_hashes[key_index], kind="stable")
        left_hashes = value_hashes[:, order[:-1][tie_masks[key_index]]]
        right_hashes = value_hashes[:, order[1:][tie_masks[key_index]]]
        is_equal = left_hashes == right_hashes
        is_matching_pair = is_equal.sum(axis=0) >= min_repeated_count
        # Keep one pair per key value, so that a missing-value code counts once.
        _, first_occurrences = np.unique(left_hashes[key_index, is_matching_pair], return_index=True)
        pair_indices = np.flatnonzero(is_matching_pair)[first_occurrences]
        if len(pair_indices) < MIN_DUPLICATE_ROWS:
            continue
        agreement_fractions = is_equal[:, pair_indices].mean(axis=1)
        repeated_indices = np.flatnonzero(agreement_fractions >= MIN_PAIR_AGREEMENT_FRACTION).tolist()
        # A low-cardinality key has many pairs, some of which agree in MIN_REPEATED_COLUMNS columns by chance.
        is_significant = len(repeated_indices) > MIN_REPEATED_COLUMNS or is_matching_pair.mean() > 0.5
        has_equal_target = (np.diff(target_hashes[order]) == 0)[tie_masks[key_index]]
        is_significant &= has_equal_target[pair_indices].mean() > 0.5
        if is_significant and min_repeated_count <= len(repeated_indices) < len(column_names):
            return [column_names[index] for index in repeated_indices]
        return []
    return []
