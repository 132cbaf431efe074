"""Time-based splits, which train on earlier rows and test on later rows."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl

from foldwise.io import ReadOptions, load_table
from foldwise.splitting.schemes import UNASSIGNED, ExpandingWindowSplits, HoldoutSplits
from foldwise.splitting.split_config import SplitConfig
from foldwise.splitting.split_data import SplitData, resolve_column
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param

_MICROSECONDS_PER_DAY = 86_400_000_000
_MAX_INTEGER_GAP = 2**62  # A larger gap could overflow int64.


def make_temporal_splits(split_data: SplitData, config: SplitConfig) -> ExpandingWindowSplits | HoldoutSplits:
    """Divide the rows into consecutive time blocks, of which the first is used only for training.

    A group belongs to the block of its earliest row. A row is used for training only if it precedes the test block by
    more than the gap.
    """
    used_mask = split_data.used_mask
    time_column = resolve_column(split_data.table, config.time, "time")
    times, gap = _to_numeric_times(split_data, time_column, config.parsed_gap)
    start_times = _compute_unit_start_times(split_data, times)
    is_holdout = config.resolved_scheme == "holdout"
    block_weights = config.partition_weights if is_holdout else (1, *config.partition_weights)
    unique_times, row_counts = np.unique(start_times[used_mask], return_counts=True)
    if len(unique_times) < len(block_weights):
        raise _make_too_few_times_error(
            split_data, config, time_column.name, time_count=len(unique_times), block_count=len(block_weights)
        )

    test_start_times = unique_times[_find_block_boundaries(row_counts, block_weights)]
    blocks = np.searchsorted(test_start_times, start_times, side="right").astype(np.int32)
    first_train_fold = np.searchsorted(test_start_times - gap, times, side="right").astype(np.int32)
    if not (first_train_fold[used_mask] == 0).any():
        raise InputError(
            t"{Param('gap')} of {config.gap} leaves no training rows for the first split of "
            t"{split_data.table.source_name}. Use a shorter gap, or a larger first training set (fewer folds)."
        )
    if is_holdout:
        partitions: Int32Array = np.where(first_train_fold == blocks, blocks, UNASSIGNED).astype(np.int32)
        return HoldoutSplits(partitions[None], used_mask, len(block_weights))
    return ExpandingWindowSplits(blocks[None] - 1, used_mask, len(test_start_times), first_train_fold)


def compute_row_times(split_data: SplitData, config: SplitConfig) -> Array:
    """Return each row's time as a number. Dates are microseconds since the Unix epoch."""
    time_column = resolve_column(split_data.table, config.time, "time")
    times, _ = _to_numeric_times(split_data, time_column, config.parsed_gap)
    return times


def _compute_unit_start_times(split_data: SplitData, times: Array) -> Array:
    """Return, for each row, the earliest time among the used rows of its unit."""
    if split_data.groups is None:
        return times
    used_mask = split_data.used_mask
    group_start_times = np.full(len(split_data.groups.labels), times.max())
    np.minimum.at(group_start_times, split_data.unit_codes[used_mask], times[used_mask])
    return group_start_times[split_data.unit_codes]


def _make_too_few_times_error(
    split_data: SplitData, config: SplitConfig, column_name: str, *, time_count: int, block_count: int
) -> InputError:
    noun = "distinct times" if split_data.groups is None else "distinct group start times"
    can_reduce_k = config.resolved_scheme == "time" and time_count > 2
    hint = Message(t"Use {Param('k', time_count - 1)} or fewer") if can_reduce_k else "Add data"
    return InputError(
        t'These splits need {block_count} {noun}, but "{column_name}" in {split_data.table.source_name} has '
        t"{time_count}. {hint}, or choose another {Param('scheme')}."
    )


def _to_numeric_times(split_data: SplitData, column: pl.Series, gap: float | timedelta) -> tuple[Array, float]:
    """Return the times in `column` and `gap` as numbers in a common unit."""
    source_name = split_data.table.source_name
    if column.dtype == pl.String:
        # The column may hold raw strings because it is also the ID column or has leading zeros.
        is_digits_only = column.str.contains(r"^\d+$").all()
        read_options = ReadOptions(numeric=(column.name,) if is_digits_only else ())
        column = load_table(column.to_frame(), read_options).get_column(column.name)
    if column.dtype in (pl.Date, pl.Datetime):
        column = column.dt.epoch("us")
        gap = gap // timedelta(microseconds=1) if isinstance(gap, timedelta) else gap * _MICROSECONDS_PER_DAY
    elif not column.dtype.is_numeric():
        raise InputError(
            t'Column "{column.name}" of {source_name} holds neither dates nor numbers. '
            t"Choose another column for {Param('time')}."
        )
    elif isinstance(gap, timedelta):
        raise InputError(
            t'Column "{column.name}" of {source_name} is numeric. Specify {Param("gap")} as a number in the same unit.'
        )
    invalid_mask = (column.is_null() | column.is_nan()).to_numpy() & split_data.used_mask
    if invalid_mask.any():
        raise InputError(
            f'The time "{column.name}" is missing in row {invalid_mask.argmax() + 1:,} of {source_name}. '
            "Specify a time for every row."
        )
    times = column.fill_null(strategy="max").to_numpy()
    if column.dtype.is_integer() and gap % 1 == 0 and gap < _MAX_INTEGER_GAP:
        return times.astype(np.int64), int(gap)
    return times.astype(np.float64), gap


def _find_block_boundaries(row_counts: Array, block_weights: Sequence[int]) -> list[int]:
    """Return the index of the unique time at which each block after the first starts.

    `row_counts` has one entry per unique time. Each block gets as close as possible to its weighted fraction of the
    remaining rows, subject to at least one unique time per block.
    """
    cumulative_counts = np.append(0, np.cumsum(row_counts))
    total_row_count = int(cumulative_counts[-1])
    boundaries = []
    block_start = 0
    for block_index, weight in enumerate(block_weights[:-1]):
        assigned_count = int(cumulative_counts[block_start])
        remaining_weight = sum(block_weights[block_index:])
        ideal_count = assigned_count + (total_row_count - assigned_count) * weight / remaining_weight
        boundary = int(np.searchsorted(cumulative_counts, ideal_count))
        if ideal_count - cumulative_counts[boundary - 1] < cumulative_counts[boundary] - ideal_count:
            boundary -= 1
        later_block_count = len(block_weights) - 1 - block_index
        block_start = min(max(boundary, block_start + 1), len(row_counts) - later_block_count)
        boundaries.append(block_start)
    return boundaries
