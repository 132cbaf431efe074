"""Calendar fields of dates, and the selection of indicators for days with unusual targets, such as holidays."""

from functools import cache

import numpy as np

from foldwise.preprocessing.encoding_statistics import select_significant_indices
from foldwise.utils.arrays import Array, Float64Array, Int32Array

# A field's codes start at 1. Code 0 means that the date is missing or that the field does not apply to it.
CALENDAR_FIELDS = WEEKDAY, DAY_OF_MONTH, DAY_OF_YEAR, NTH_WEEKDAY, LAST_WEEKDAY = range(5)
GREGORIAN_CYCLE_DAYS = 146_097  # The calendar repeats every 400 years.
EPOCH_WEEKDAY_OFFSET = 3  # 1970-01-01 was a Thursday, 3 days after Monday.
MIN_DISTINCT_DAYS = 14
MOVING_AVERAGE_RADIUS_DAYS = 7  # Counts only days that have rows.
MIN_RESIDUAL_SCALE = 1e-6
MAX_CALENDAR_INDICATORS = 48


@cache
def _build_code_table() -> Array:
    """Return the code of each calendar field for each day of a Gregorian cycle, then a row for a missing date."""
    epoch_days = np.arange(GREGORIAN_CYCLE_DAYS)
    dates = epoch_days.astype("datetime64[D]")
    month_starts = dates.astype("datetime64[M]")
    weekday = (epoch_days + EPOCH_WEEKDAY_OFFSET) % 7 + 1
    day_of_month = (dates - month_starts).astype(int) + 1
    month_index = month_starts.astype(int) % 12
    week_index = (day_of_month - 1) // 7
    is_in_last_week = (dates + np.timedelta64(7, "D")).astype("datetime64[M]") != month_starts

    # Each month has 31 codes for its days and 35 for its weekdays, so that a code means the same in every year.
    day_of_year = 31 * month_index + day_of_month
    nth_weekday = 35 * month_index + 7 * week_index + weekday
    last_weekday = np.where(is_in_last_week, 7 * month_index + weekday, 0)
    codes = np.column_stack([weekday, day_of_month, day_of_year, nth_weekday, last_weekday])
    return np.vstack([codes, np.zeros(len(CALENDAR_FIELDS))]).astype(np.int16)


def get_calendar_codes(epoch_days: Array, field_indices: Int32Array | slice = slice(None)) -> Array:
    """Return the codes of all calendar fields for each of `epoch_days`, which count from 1970-01-01.

    With `field_indices`, `epoch_days` has shape (rows, columns), and each column yields the code of its one field.
    """
    whole_days = np.floor(epoch_days, dtype=np.float64)
    # NumPy's remainder operator is not vectorized, and takes several times as long.
    days_in_cycle = whole_days - np.floor(whole_days / GREGORIAN_CYCLE_DAYS) * GREGORIAN_CYCLE_DAYS
    table_indices = np.fmin(days_in_cycle, GREGORIAN_CYCLE_DAYS).astype(np.intp)  # NaN selects the last row.
    return np.asarray(_build_code_table()[table_indices, field_indices])


def select_calendar_indicators(
    epoch_days: Array, target_matrix: Float64Array, sample_weight: Float64Array
) -> list[tuple[int, int]]:
    """Return `(field, code)` for each weekday, and for other codes whose targets differ from those of nearby days.

    Each day is one observation whatever its row count, so a code is selected only if its effect recurs.
    """
    has_date = ~np.isnan(epoch_days)
    distinct_days, day_indices = np.unique(np.floor(epoch_days[has_date]), return_inverse=True)
    if len(distinct_days) < MIN_DISTINCT_DAYS:
        return []
    sample_weight = sample_weight[has_date]
    daily_sums = _sum_by_group(sample_weight[:, None] * target_matrix[has_date], day_indices)
    daily_means = daily_sums / np.bincount(day_indices, sample_weight)[:, None]
    codes = get_calendar_codes(distinct_days)
    residuals = _compute_daily_residuals(daily_means, codes[:, WEEKDAY])

    weekdays = np.unique(codes[:, WEEKDAY]).tolist()
    weekday_indicators = [(WEEKDAY, weekday) for weekday in weekdays] if len(weekdays) > 1 else []
    return weekday_indicators + _select_significant_codes(codes, residuals)


def _compute_daily_residuals(daily_means: Float64Array, weekdays: Array) -> Float64Array:
    """Remove the weekday effects and a centered moving average from `daily_means`, and standardize the result."""
    residuals = _subtract_group_means(daily_means, weekdays)
    day_count = len(residuals)
    window_starts = (np.arange(day_count) - MOVING_AVERAGE_RADIUS_DAYS).clip(0, day_count)
    window_ends = (np.arange(day_count) + MOVING_AVERAGE_RADIUS_DAYS + 1).clip(0, day_count)
    cumulative_sums = np.vstack([np.zeros_like(residuals[:1]), residuals.cumsum(axis=0)])
    window_sums = cumulative_sums[window_ends] - cumulative_sums[window_starts]
    moving_averages = window_sums / (window_ends - window_starts)[:, None]
    residuals = _subtract_group_means(residuals - moving_averages, weekdays)
    return np.asarray(residuals / np.maximum(residuals.std(axis=0), MIN_RESIDUAL_SCALE))


def _select_significant_codes(codes: Array, residuals: Float64Array) -> list[tuple[int, int]]:
    """Return `(field, code)` for the codes, weekdays aside, that occur on several days with significant residuals."""
    codes_per_field = int(codes.max()) + 1
    field_offsets = codes_per_field * np.arange(len(CALENDAR_FIELDS))
    group_indices = (codes + field_offsets)[:, DAY_OF_MONTH:].T.ravel()
    residual_sums = _sum_by_group(np.tile(residuals, (len(CALENDAR_FIELDS) - 1, 1)), group_indices)
    day_counts = np.bincount(group_indices)
    is_nonzero_code = np.arange(len(day_counts)) % codes_per_field > 0
    eligible_day_counts = np.where(is_nonzero_code & (day_counts > 1), day_counts, 0)
    selected_groups = select_significant_indices(residual_sums, eligible_day_counts, MAX_CALENDAR_INDICATORS)
    return [divmod(group_index, codes_per_field) for group_index in selected_groups.tolist()]


def _sum_by_group(matrix: Float64Array, group_indices: Array) -> Float64Array:
    return np.column_stack([np.bincount(group_indices, column) for column in matrix.T])


def _subtract_group_means(matrix: Float64Array, group_indices: Array) -> Float64Array:
    group_sums = _sum_by_group(matrix, group_indices)
    group_sizes = np.bincount(group_indices)
    return np.asarray(matrix - group_sums[group_indices] / group_sizes[group_indices, None])
