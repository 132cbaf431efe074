"""Detection of sentinel values: undeclared missing-value codes, such as -200 or 999, far from all other values."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from foldwise.dataset.problem import Problem
from foldwise.io.column import format_code
from foldwise.utils.arrays import Array
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import format_names, pluralize
from foldwise.utils.messages import Message, Param

# Codes by convention, such as 99, 997, 998, 888, -999.25 and 99.9.
CONVENTIONAL_CODE_PATTERN = re.compile(r"-?(?:9+[6-9]|8{2,}|7{2,})(?:\.(?:9+|25))?")
# The gap to the nearest other value, relative to the range of the other values.
MIN_GAP_RATIO = 3  # As in Tukey's outer fence.
MIN_CONVENTIONAL_GAP_RATIO = 0.5
MIN_ROUND_GAP_RATIO = 1  # For a multiple of 100, among at least MIN_MEASUREMENT_VALUES distinct values.
MIN_MEASUREMENT_VALUES = 20
MIN_REPEAT_COUNT = 3  # A rarer value is an outlier, unless it is a conventional code.
MIN_OTHER_VALUES = 5  # Distinct values. With fewer, a distant value is a level of a scale, unless it is a code.
MIN_SPACING_RATIO = 5  # A negative code's gap, relative to the median gap between the other values.
MAX_CODES_PER_TAIL = 3  # As in 997, 998 and 999 for "refused", "unknown" and "not applicable".
MIN_DATE_GAP_DAYS = 30 * 365
SAMPLE_ROW_COUNT = 5000
MAX_REPORTED_SENTINELS = 5
MAX_LISTED_COLUMNS = 8


def iter_sentinel_findings(problem: Problem) -> Iterator[Finding]:
    """Yield a finding for each sentinel value in the features or in a numeric target."""
    row_counts_by_sentinel: dict[str, dict[str, int]] = defaultdict(dict)
    for name, values in _iter_candidate_columns(problem):
        is_date = problem.table.columns[name].kind == "date"
        for sentinel, row_count in find_sentinels(values, is_date).items():
            label = _format_epoch_day(sentinel) if is_date else format_code(round(sentinel, 2))
            row_counts_by_sentinel[label][name] = row_count
    ranked_sentinels = sorted(row_counts_by_sentinel.items(), key=lambda item: -sum(item[1].values()))
    for label, row_count_by_column in ranked_sentinels[:MAX_REPORTED_SENTINELS]:
        yield _build_finding(problem, label, row_count_by_column)


def find_sentinels(values: Array, is_date: bool = False) -> dict[float, int]:
    """Return the sentinel values at both ends of `values`, with their counts. Dates are given as epoch days."""
    unique_values, counts = np.unique(values[~np.isnan(values)].astype(np.float64), return_counts=True)
    sentinels: dict[float, int] = {}
    # The upper tail is tested again without the sentinels of the lower one, which would inflate the range.
    for step in (1, -1, 1):
        for code_count in range(min(MAX_CODES_PER_TAIL, len(unique_values) - 2), 0, -1):
            other_values, codes = np.split(unique_values[::step], [-code_count])
            other_counts, code_counts = np.split(counts[::step], [-code_count])
            if _are_sentinels(codes, code_counts, other_values, is_date):
                sentinels |= dict(zip(codes.tolist(), code_counts.tolist(), strict=True))
                unique_values = other_values[::step]
                counts = other_counts[::step]
                break
    return sentinels


def _are_sentinels(codes: Array, code_counts: Array, other_values: Array, is_date: bool) -> bool:
    """Return whether `codes` are sentinels. Both arrays of values are sorted towards the tail that holds `codes`."""
    gap = abs(codes[0] - other_values[-1])
    is_repeated = code_counts.min() >= MIN_REPEAT_COUNT
    has_enough_values = len(other_values) >= MIN_OTHER_VALUES
    other_range = abs(other_values[-1] - other_values[0])
    if is_date:
        return bool(is_repeated and gap > max(MIN_DATE_GAP_DAYS, other_range))
    if all(CONVENTIONAL_CODE_PATTERN.fullmatch(format_code(round(float(code), 2))) for code in codes):
        # The opposite tail may hold a sentinel too, so its most extreme value is left out of the range.
        other_range = abs(other_values[-1] - other_values[int(has_enough_values)])
        return bool(gap > (MIN_CONVENTIONAL_GAP_RATIO if is_repeated else MIN_GAP_RATIO) * other_range)
    # Zero is a common measurement, even if all others are large.
    if not (is_repeated and has_enough_values and codes.all() and (codes == codes.round(2)).all()):
        return False
    if codes.max() < 0 <= other_values.min():
        # A quantity that is never negative has no tail on that side, so a smaller gap is conclusive.
        median_spacing = np.median(np.abs(np.diff(other_values)))
        return bool(gap > MIN_SPACING_RATIO * median_spacing)
    is_round_among_measurements = codes[0] % 100 == 0 and len(other_values) >= MIN_MEASUREMENT_VALUES
    min_gap_ratio = MIN_ROUND_GAP_RATIO if is_round_among_measurements else MIN_GAP_RATIO
    return bool(len(codes) == 1 and gap > min_gap_ratio * other_range)


def _iter_candidate_columns(problem: Problem) -> Iterator[tuple[str, Array]]:
    """Yield the name and the used values of each numeric or date column that could have a sentinel."""
    row_indices = problem.row_indices
    target = problem.target
    target_name = target.values.name
    is_table_column = target_name in problem.table.columns and target_name not in problem.schema.feature_names
    if is_table_column and not target.classes:
        yield target_name, target.y[row_indices]
    X = problem.dataset.features.numeric_values
    names = problem.schema.numeric_source_names
    extremes = np.array([np.fmin.reduce(X, axis=0), np.fmax.reduce(X, axis=0)], np.float64)
    # A code has at most two decimals, and indicators and fractions are too narrow to have one.
    is_round = np.isclose(extremes, extremes.round(2), rtol=1e-7, atol=0)
    is_candidate = is_round.any(axis=0) & (np.ptp(extremes, axis=0) > 1)
    sample_indices = row_indices[:: 1 + len(row_indices) // SAMPLE_ROW_COUNT]
    for index in np.flatnonzero(is_candidate):
        if index and names[index] == names[index - 1]:  # A sine or a cosine of a date.
            continue
        # A sample with the extremes rules out most long columns without sorting them.
        if len(sample_indices) < len(row_indices):
            sample = np.append(X[sample_indices, index], extremes[:, index].repeat(MIN_REPEAT_COUNT))
            if not find_sentinels(sample, problem.table.columns[names[index]].kind == "date"):
                continue
        yield names[index], X[row_indices, index]


def _build_finding(problem: Problem, label: str, row_count_by_column: dict[str, int]) -> Finding:
    names = list(row_count_by_column)
    cell_count = pluralize(sum(row_count_by_column.values()), "cell")
    if problem.table.columns[names[0]].kind == "date":
        remedy = Message(
            t"If it means missing, leave those cells empty, or pass it to {Param('missing')} as the file spells it."
        )
    else:
        codes = [f"{name}={label}" for name in names] if len(names) <= MAX_LISTED_COLUMNS else [label]
        remedy = Message(t"If it means missing, use {Param('missing', codes[0] if len(codes) == 1 else codes)}.")
    return Finding(
        "sentinel_value",
        f"The value {label} is in {cell_count} of {format_names(names)}, far from all other values. "
        "It may be a missing-value code, and is used as a measurement.",
        remedy,
    )


def _format_epoch_day(epoch_day: float) -> str:
    return str(np.datetime64(int(epoch_day // 1), "D"))
