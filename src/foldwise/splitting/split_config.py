"""The splitting options, validated before any table is read."""

import math
import os
import re
from dataclasses import KW_ONLY, dataclass, fields
from datetime import timedelta
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

from foldwise.config import FoldOptions
from foldwise.io.database.location import DatabaseTable, resolve_table_location
from foldwise.splitting.files.fold_file import FoldFile, FoldLocation
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param, join_messages
from foldwise.utils.urls import redact_url

NO_GROUP = "none"
DEFAULT_FOLD_COUNT = 10
DEFAULT_BOOTSTRAP_SAMPLE_COUNT = 50
DEFAULT_HOLDOUT_SIZES = (80, 20)
MAX_OPTION_VALUES = {"k": 1_000_000, "repeats": 10_000}

_MIN_OPTION_VALUES = {"k": 2, "repeats": 1}
_OPTIONS_BY_SCHEME = {
    "kfold": ("k", "repeats", "stratify", "extend"),
    "loo": (),
    "holdout": ("sizes", "repeats", "stratify", "extend", "time", "gap"),
    "bootstrap": ("repeats", "stratify"),
    "time": ("k", "time", "gap"),
}
_GAP_PATTERN = re.compile(r"(?P<amount>\d{1,8}(?:\.\d+)?) ?(?P<unit>s|min|h|d|w|)")
_TIMEDELTA_KEYWORD_BY_UNIT = {"s": "seconds", "min": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_TOTAL_BASIS_POINTS = 10_000
_SIZE_TOLERANCE_BASIS_POINTS = 100  # Accepts rounded sizes, such as 33,33,33.


@dataclass(frozen=True, repr=False)
class SplitConfig(FoldOptions):
    """The options of `Folds`, with their validation and the values derived from them."""

    k: int | None = DEFAULT_FOLD_COUNT
    _: KW_ONLY
    id: str | None = None
    seed: int | None = None
    given: Any = None

    def __post_init__(self) -> None:
        for name in ("k", "repeats", "seed"):
            _check_integer_option(name, getattr(self, name))
        if self.scheme is not None and self.scheme not in _OPTIONS_BY_SCHEME:
            suggestion = format_suggestion(str(self.scheme), _OPTIONS_BY_SCHEME)
            raise InputError(t"{Param('scheme')} must be a known scheme, got {self.scheme!r}. {suggestion}")
        self._check_option_combination()
        # Parsing raises an InputError for invalid values.
        _ = self.partition_weights
        _ = self.parsed_gap
        _ = self.database_table

    def __repr__(self) -> str:
        arguments = []
        if self.given is None and "k" in _OPTIONS_BY_SCHEME[self.resolved_scheme]:
            arguments.append(f"k={self.k}")
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name != "k" and value is not None:
                shown_value = redact_url(value) if isinstance(value, str) else value
                arguments.append(f"{field.name}={shown_value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def check_option_applies(self, option: str) -> None:
        """Raise an InputError if `option` would have no effect."""
        if self.given is not None:
            raise InputError(
                t"{Param(option)} does not apply to the predefined folds in {Param('given')}. Omit one of them."
            )
        if option != "scheme" and option not in _OPTIONS_BY_SCHEME[self.resolved_scheme]:
            schemes = [Param("scheme", scheme) for scheme, options in _OPTIONS_BY_SCHEME.items() if option in options]
            raise InputError(
                t"{Param(option)} does not apply to the {self.resolved_scheme} scheme. "
                t"Omit it, or use {join_messages(' or ', schemes)}."
            )

    @property
    def resolved_scheme(self) -> str:
        """`scheme`, or the scheme that the other options imply."""
        if self.scheme:
            return self.scheme
        if self.sizes is not None:
            return "holdout"
        return "kfold" if self.time is None else "time"

    @property
    def resolved_group(self) -> Any:
        """`group`, or None if it declares the rows independent."""
        is_disabled = self.group is False or (isinstance(self.group, str) and self.group == NO_GROUP)
        return None if is_disabled else self.group

    @property
    def repeat_count(self) -> int:
        """The number of repeats, or of bootstrap samples."""
        if self.repeats:
            return int(self.repeats)
        return DEFAULT_BOOTSTRAP_SAMPLE_COUNT if self.resolved_scheme == "bootstrap" else 1

    @property
    def stratify_columns(self) -> tuple[str, ...]:
        """The names of the columns to stratify on in addition to the target."""
        if self.stratify is None or isinstance(self.stratify, bool):
            return ()
        names = (self.stratify,) if isinstance(self.stratify, str) else self.stratify
        if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
            raise InputError(
                t"{Param('stratify')} must be a column name, a list of column names, True or False, "
                t"got a value of type {type(self.stratify).__name__}."
            )
        return tuple(names)

    @property
    def partition_weights(self) -> tuple[int, ...]:
        """The relative sizes of the folds or of the holdout partitions, as coprime integers."""
        if self.resolved_scheme == "holdout":
            return _parse_holdout_sizes(DEFAULT_HOLDOUT_SIZES if self.sizes is None else self.sizes)
        return (1,) * int(self.k or DEFAULT_FOLD_COUNT)

    @property
    def parsed_gap(self) -> float | timedelta:
        """`gap` as a number, or as a timedelta if it has a unit."""
        return _parse_gap(self.gap or 0)

    @property
    def database_table(self) -> DatabaseTable | None:
        """The database table that `extend` or `given` refers to, if either is a database."""
        option = "given" if self.extend is None else "extend"
        return resolve_table_location(
            getattr(self, option), self.folds_table, location_option=option, table_option="folds_table"
        )

    @property
    def extended_location(self) -> FoldLocation | None:
        """The fold file or table to extend."""
        return None if self.extend is None else self.database_table or expand_path(self.extend)

    @property
    def verbatim_columns(self) -> tuple[str, ...]:
        """The ID and group columns, which are read as raw strings. A fold file can supply their names."""
        names = [name for name in (self.id, self.resolved_group) if isinstance(name, str)]
        path = self.given if self.extend is None else self.extend
        if self.database_table or (isinstance(path, str | os.PathLike) and os.path.isfile(expand_path(path))):
            fold_file = FoldFile.from_path(self.database_table or expand_path(path))
            if self.id is None and not fold_file.is_positional:
                names.append(fold_file.id_column)
            if self.group is None and self.extend is not None and fold_file.group_column:
                names.append(fold_file.group_column)
        return tuple(dict.fromkeys(names))

    def _check_option_combination(self) -> None:
        is_set_by_option = {
            "k": self.k not in (None, DEFAULT_FOLD_COUNT),
            "repeats": self.repeats not in (None, 1),
            "stratify": bool(self.stratify_columns),
            **{option: getattr(self, option) is not None for option in ("time", "sizes", "gap", "extend", "scheme")},
        }
        for option, is_set in is_set_by_option.items():
            if is_set:
                self.check_option_applies(option)
        if self.time is None:
            if self.resolved_scheme == "time" or self.gap is not None:
                raise InputError(t"Time-based splits need a date or time for each row. Specify {Param('time')}.")
            return
        for option in ("repeats", "stratify", "extend"):
            if is_set_by_option[option]:
                raise InputError(
                    t"{Param(option)} cannot be combined with {Param('time')}, which alone determines the splits. "
                    t"Omit one of them."
                )


def _check_integer_option(name: str, value: object) -> None:
    if value is None:
        return
    minimum = _MIN_OPTION_VALUES.get(name, -math.inf)
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        expected = f"an integer >= {minimum}" if name in _MIN_OPTION_VALUES else "an integer"
        raise InputError(t"{Param(name)} must be {expected}, got {value!r}.")
    maximum = MAX_OPTION_VALUES.get(name, math.inf)
    if int(value) > maximum:
        raise InputError(t"{Param(name)} must not exceed the limit of {maximum:,}, got {value:,}.")


def _parse_holdout_sizes(sizes: Any) -> tuple[int, ...]:
    """Convert percentages or fractions, in a sequence or a comma-separated string, to coprime integer weights."""
    try:
        raw_sizes = sizes.split(",") if isinstance(sizes, str) else sizes
        exact_sizes = [Fraction(str(size).strip(" %")) for size in raw_sizes]
    except TypeError, ValueError, ZeroDivisionError:
        exact_sizes = []
    expected_total = 100 if sum(exact_sizes) > 2 else 1
    basis_points = [round(_TOTAL_BASIS_POINTS * size / expected_total) for size in exact_sizes]
    total_error = abs(sum(basis_points) - _TOTAL_BASIS_POINTS)
    if len(basis_points) not in (2, 3) or min(basis_points) < 1 or total_error > _SIZE_TOLERANCE_BASIS_POINTS:
        raise InputError(
            t"{Param('sizes')} must be two or three percentages that add up to 100, such as 80,20 or 60,20,20, "
            t"got {sizes!r}."
        )
    divisor = math.gcd(*basis_points)
    return tuple(size // divisor for size in basis_points)


def _parse_gap(gap: object) -> float | timedelta:
    if isinstance(gap, str):
        if match := _GAP_PATTERN.fullmatch(gap.strip()):
            amount = float(match["amount"])
            return timedelta(**{_TIMEDELTA_KEYWORD_BY_UNIT[match["unit"]]: amount}) if match["unit"] else amount
    elif isinstance(gap, timedelta) and gap >= timedelta(0):
        return gap
    elif isinstance(gap, Real) and 0 <= float(gap) < math.inf:
        return float(gap)
    raise InputError(t"{Param('gap')} must be a number >= 0 or a duration such as 30min, 12h, 7d or 2w, got {gap!r}.")
