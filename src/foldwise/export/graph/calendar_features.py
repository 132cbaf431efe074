"""Graph nodes for `preprocessing.calendar_features`.

Dates are decomposed by Howard Hinnant's `civil_from_days` algorithm, in which a year starts in March and an era is one
400-year Gregorian cycle.
"""

import numpy as np

from foldwise.export.graph.nodes import Concat, Gather, Node, Standardize, apply_op, build_equality_indicator
from foldwise.preprocessing.calendar_features import EPOCH_WEEKDAY_OFFSET, GREGORIAN_CYCLE_DAYS
from foldwise.utils.arrays import Int32Array

EPOCH_OFFSET_DAYS = 719_468  # From 0000-03-01 to 1970-01-01.
COMMON_YEAR_DAYS = 365
CENTURY_DAYS = 36_524
FIVE_MONTH_DAYS = 153  # From March, the month lengths repeat as 31, 30, 31, 30, 31.


def build_calendar_indicators(calendar_indicators: Int32Array, numeric_features: Node) -> list[Node]:
    """Return one node per date feature, with the columns for its rows of an encoder's `calendar_indicators`."""
    indicator_nodes: list[Node] = []
    date_indices = calendar_indicators[:, 0]
    for date_index in np.unique(date_indices).tolist():
        _, field_indices, codes = calendar_indicators[date_indices == date_index].T
        used_fields, column_indices = np.unique(field_indices, return_inverse=True)
        epoch_day = apply_op("floor", Gather(numeric_features, np.array([date_index])))
        field_nodes = _build_calendar_fields(epoch_day)
        # This only replaces the NaN of a missing date with code 0.
        field_codes = Standardize(
            Concat(tuple(field_nodes[field_index] for field_index in used_fields)),
            centers=np.zeros(len(used_fields)),
            inverse_scales=np.ones(len(used_fields)),
            clip_limit=float(GREGORIAN_CYCLE_DAYS),
        )
        indicator_nodes.append(build_equality_indicator(Gather(field_codes, column_indices), codes))
    return indicator_nodes


def _build_calendar_fields(epoch_day: Node) -> list[Node]:
    """Return the code of each of the `CALENDAR_FIELDS`, which is NaN for a missing date."""
    weekday_index = _take_remainder(apply_op("add", epoch_day, float(EPOCH_WEEKDAY_OFFSET)), 7)
    weekday = apply_op("add", weekday_index, 1.0)
    month_index, day_of_month = _compute_month_and_day(epoch_day)
    day_of_year = apply_op("add", apply_op("mul", month_index, 31.0), day_of_month)

    week_index = _floor_divide(apply_op("sub", day_of_month, 1.0), 7)
    week_offset = apply_op("add", apply_op("mul", month_index, 35.0), apply_op("mul", week_index, 7.0))
    nth_weekday = apply_op("add", week_offset, weekday)

    next_week_month_index, _ = _compute_month_and_day(apply_op("add", epoch_day, 7.0))
    month_change = apply_op("sub", next_week_month_index, month_index)
    is_in_last_week = apply_op("min", apply_op("mul", month_change, month_change), 1.0)
    last_weekday = apply_op("mul", is_in_last_week, apply_op("add", apply_op("mul", month_index, 7.0), weekday))

    codes = [weekday, day_of_month, day_of_year, nth_weekday, last_weekday]
    return [apply_op("unless_missing", code, epoch_day) for code in codes]


def _compute_month_and_day(epoch_day: Node) -> tuple[Node, Node]:
    """Return the month, counted from 0 for January, and the day of the month, counted from 1."""
    day_of_era = _take_remainder(apply_op("add", epoch_day, float(EPOCH_OFFSET_DAYS)), GREGORIAN_CYCLE_DAYS)
    leap_days = _floor_divide(day_of_era, 4 * COMMON_YEAR_DAYS)
    leap_days = apply_op("sub", leap_days, _floor_divide(day_of_era, CENTURY_DAYS))
    leap_days = apply_op("add", leap_days, _floor_divide(day_of_era, GREGORIAN_CYCLE_DAYS - 1))
    year_of_era = _floor_divide(apply_op("sub", day_of_era, leap_days), COMMON_YEAR_DAYS)

    year_start = apply_op("mul", year_of_era, float(COMMON_YEAR_DAYS))
    year_start = apply_op("add", year_start, _floor_divide(year_of_era, 4))
    year_start = apply_op("sub", year_start, _floor_divide(year_of_era, 100))
    day_of_year = apply_op("sub", day_of_era, year_start)

    months_since_march = _floor_divide(apply_op("add", apply_op("mul", day_of_year, 5.0), 2.0), FIVE_MONTH_DAYS)
    month_start = _floor_divide(apply_op("add", apply_op("mul", months_since_march, float(FIVE_MONTH_DAYS)), 2.0), 5)
    month_index = _take_remainder(apply_op("add", months_since_march, 2.0), 12)
    day_of_month = apply_op("add", apply_op("sub", day_of_year, month_start), 1.0)
    return month_index, day_of_month


def _floor_divide(dividend: Node, divisor: int) -> Node:
    """Divide integers. Adding 0.5 stops a runtime that multiplies by 1 / `divisor` from rounding a multiple down."""
    return apply_op("floor", apply_op("div", apply_op("add", dividend, 0.5), float(divisor)))


def _take_remainder(dividend: Node, divisor: int) -> Node:
    return apply_op("sub", dividend, apply_op("mul", _floor_divide(dividend, divisor), float(divisor)))
