"""The UTC offsets of a time zone as a table, so that an export needs no time zone database at run time."""

from datetime import datetime
from functools import cache

import numpy as np
import polars as pl

from foldwise.export.graph.nodes import Node, Tree, TreeEnsemble, apply_op
from foldwise.io.parsing.dates import SECONDS_PER_DAY
from foldwise.io.time_zones import CalendarZone
from foldwise.preprocessing.features import MILLISECONDS_PER_DAY
from foldwise.utils.arrays import Array

# The offset is constant outside this range, as it is in polars after 2099.
FIRST_TRANSITION_TIME = datetime(1880, 1, 1)
LAST_TRANSITION_TIME = datetime(2101, 1, 1)
MILLISECONDS_PER_MINUTE = 60_000.0


def build_local_days(utc_days: Node, zone: CalendarZone) -> Node:
    """Return the epoch days in local time, as `to_local_times` computes them."""
    if zone is None:
        return utc_days
    # The offset is added to whole milliseconds, so that local midnight is exactly a whole number of days.
    milliseconds = apply_op("floor", apply_op("add", apply_op("mul", utc_days, float(MILLISECONDS_PER_DAY)), 0.5))
    if isinstance(zone, str):
        transitions, offsets = find_transitions(zone)
        offset_tree = _build_search_tree(1000.0 * transitions - 0.5, np.trunc(offsets / 60))
        offset: Node | float = apply_op("mul", TreeEnsemble(milliseconds, (offset_tree,)), MILLISECONDS_PER_MINUTE)
    else:
        offset = zone * MILLISECONDS_PER_MINUTE
    return apply_op("div", apply_op("add", milliseconds, offset), float(MILLISECONDS_PER_DAY))


def _build_search_tree(breakpoints: Array, values: Array) -> Tree:
    """Return a balanced tree for a step function, which has one more of `values` than of sorted `breakpoints`."""
    # The leaves follow the inner nodes in breadth-first order, so node i has the children 2i + 1 and 2i + 2.
    node_count = len(breakpoints) + len(values)
    node_indices = np.arange(node_count)
    is_leaf = node_indices >= len(breakpoints)

    def list_in_order(index: int) -> list[int]:
        return [index] if is_leaf[index] else [*list_in_order(2 * index + 1), index, *list_in_order(2 * index + 2)]

    sorted_indices = list_in_order(0)  # Alternates between leaves and inner nodes.
    thresholds = np.zeros(node_count)
    thresholds[sorted_indices[1::2]] = breakpoints
    node_values = np.zeros((node_count, 1))
    node_values[sorted_indices[::2], 0] = values
    return Tree(
        children_left=np.where(is_leaf, -1, 2 * node_indices + 1),
        children_right=np.where(is_leaf, -1, 2 * node_indices + 2),
        feature_indices=np.zeros(node_count, np.intp),
        thresholds=thresholds,
        missing_goes_left=np.zeros(node_count, bool),
        values=node_values,
    )


@cache
def find_transitions(time_zone: str) -> tuple[Array, Array]:
    """Return the epoch seconds at which the UTC offset changes, and the offsets in seconds around them."""
    day_starts = pl.datetime_range(FIRST_TRANSITION_TIME, LAST_TRANSITION_TIME, "1d", eager=True).dt.epoch("s")
    daily_offsets = _compute_offsets(day_starts.to_numpy(), time_zone)
    day_indices = np.flatnonzero(np.diff(daily_offsets))
    # Bisect each day on which the offset changes.
    before = day_starts.to_numpy()[day_indices]
    after = before + SECONDS_PER_DAY
    while (after - before > 1).any():
        midpoints = (before + after) // 2
        is_unchanged = _compute_offsets(midpoints, time_zone) == daily_offsets[day_indices]
        before = np.where(is_unchanged, midpoints, before)
        after = np.where(is_unchanged, after, midpoints)
    return after, daily_offsets[np.append(0, day_indices + 1)]


def _compute_offsets(epoch_seconds: Array, time_zone: str) -> Array:
    times = pl.Series(1000 * epoch_seconds).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(time_zone)
    return (times.dt.replace_time_zone(None).dt.epoch("s") - times.dt.epoch("s")).to_numpy()
