"""Conversion between UTC, in which a table stores times with a zone, and a column's local time."""

import zoneinfo
from collections.abc import Iterator

import polars as pl

type CalendarZone = str | int | None  # An IANA name, a fixed UTC offset in minutes, or None for UTC.

MICROSECONDS_PER_MINUTE = 60_000_000
MAX_DAYLIGHT_SAVING_MINUTES = 60
# One populous zone for each common daylight saving rule. They take precedence over other zones with the same offsets.
PREFERRED_ZONES = (
    "Europe/London",
    "Europe/Berlin",
    "Europe/Athens",
    "America/New_York",
    "America/Chicago",
    "America/Denver",
    "America/Los_Angeles",
    "America/Halifax",
    "Australia/Sydney",
    "Pacific/Auckland",
)
SCREENING_SAMPLE_SIZE = 100


def compute_utc_offsets(zoned_times: pl.Series) -> pl.Series:
    """Return the UTC offset of each time in minutes."""
    return (zoned_times.dt.base_utc_offset() + zoned_times.dt.dst_offset()).dt.total_minutes()


def to_local_times(utc_times: pl.Series, zone: CalendarZone) -> pl.Series:
    """Return naive `utc_times` as naive times in `zone`."""
    if zone is None:
        return utc_times
    return utc_times.cast(pl.Datetime("us")) + _get_offset_durations(utc_times, zone)


def to_utc_times(local_times: pl.Series, zone: CalendarZone) -> pl.Series:
    """Invert `to_local_times`. A time that a change of offset skips or repeats takes one of the two offsets."""
    if zone is None:
        return local_times
    local_times = local_times.cast(pl.Datetime("us"))
    approximate_times = local_times - _get_offset_durations(local_times, zone)
    return local_times - _get_offset_durations(approximate_times, zone)


def infer_calendar_zone(utc_times: pl.Series, utc_offsets: pl.Series) -> CalendarZone:
    """Return a zone that has `utc_offsets` at `utc_times`, or None if they are all 0 or come from several zones."""
    has_offset = utc_offsets.is_not_null() & utc_times.is_not_null()
    utc_times = utc_times.filter(has_offset)
    utc_offsets = utc_offsets.filter(has_offset)
    distinct_offsets = utc_offsets.unique().sort().to_list()
    if len(distinct_offsets) < 2:
        return next(filter(None, distinct_offsets), None)
    if distinct_offsets[-1] - distinct_offsets[0] > MAX_DAYLIGHT_SAVING_MINUTES:
        return None

    def has_offsets(zone: str, stride: int) -> bool:
        try:
            offsets = _compute_zone_offsets(utc_times.gather_every(stride), zone)
        except pl.exceptions.ComputeError:  # The system's database has names that polars lacks.
            return False
        return bool((offsets == utc_offsets.gather_every(stride)).all())

    screening_stride = 1 + len(utc_times) // SCREENING_SAMPLE_SIZE
    return next((zone for zone in _iter_zones() if has_offsets(zone, screening_stride) and has_offsets(zone, 1)), None)


def _iter_zones() -> Iterator[str]:
    yield from PREFERRED_ZONES
    yield from sorted(zoneinfo.available_timezones())


def _compute_zone_offsets(utc_times: pl.Series, zone: str) -> pl.Series:
    aware_times = utc_times.cast(pl.Datetime("us")).dt.replace_time_zone("UTC")
    return compute_utc_offsets(aware_times.dt.convert_time_zone(zone))


def _get_offset_durations(utc_times: pl.Series, zone: str | int) -> pl.Series:
    offsets = _compute_zone_offsets(utc_times, zone) if isinstance(zone, str) else pl.Series([zone])
    return (MICROSECONDS_PER_MINUTE * offsets).cast(pl.Duration("us"))
