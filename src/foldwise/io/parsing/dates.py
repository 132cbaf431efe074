"""Parsing of dates and times in common formats."""

import polars as pl

SECONDS_PER_DAY = 86_400
MONTH_NAMES = "january february march april may june july august september october november december"
MONTH_NUMBERS = {
    name[:prefix_length]: str(month_number)
    for month_number, name in enumerate(MONTH_NAMES.split(), 1)
    for prefix_length in (3, 4, len(name))
}
WEEKDAY_PATTERN = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+"
ORDINAL_SUFFIX_PATTERN = r"(\d)(?:st|nd|rd|th)\b"
COMPACT_DATE_PATTERN = r"((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
# The year may lack its trailing zeros: stored as a number, the month 10.2020 becomes 10.202.
DOTTED_MONTH_PATTERN = r"(0?[1-9]|1[0-2])\.((?:19|20)\d{0,2}|2)"
SPREADSHEET_DAYS_TO_1970 = 25_569
# Spreadsheet serial numbers of 1982 to 2064. Smaller numbers may be SAS or Stata dates, which have another epoch.
TYPICAL_SERIAL_DATE_RANGE = (30_000, 60_000)
VALID_SERIAL_DATE_RANGE = (61, 2_958_465)
DEFAULT_PIVOT_YEAR = 1969  # The earliest year that two digits represent, as in POSIX.
MAX_CONTIGUOUS_YEAR_GAP = 3
# Patterns of months and quarters, each with a replacement that gives the first day of the period.
PERIOD_REPLACEMENTS = {
    r"^((?:1[89]|20)\d\d)[-/m](\d\d?|[a-z]{3,9})$": "${1}-${2}-01",
    r"^(\d\d?|[a-z]{3,9})(?:[-/]|\.? )((?:1[89]|20)\d\d)$": "${2}-${1}-01",
    **{
        rf"^(\d{{4}})[-/ ]?q{quarter}$|^q{quarter}[-/ ](\d{{4}})$": f"${{1}}${{2}}-{first_month}-01"
        for quarter, first_month in enumerate((1, 4, 7, 10), 1)
    },
}
PERIOD_PATTERN = "(?i)" + "|".join(PERIOD_REPLACEMENTS)
_MIDNIGHT_PATTERN = r"(?:[ T](?:00?|12):00(?::00(?:\.0+)?)?(?: ?(?:AM|Z|UTC|\+00(?::?00)?))*)?"
# What MySQL, SAP and mainframe exports write for a missing date.
ZERO_DATE_PATTERN = rf"^0+(?:[-/.]0+){{0,2}}{_MIDNIGHT_PATTERN}$"
# The zero value of the date types of .NET, Go and DB2, which is the first day of year 1.
YEAR_ONE_PATTERN = rf"^(?:0001[-/.]01[-/.]01|0?1[-/.]0?1[-/.]0001){_MIDNIGHT_PATTERN}$"
# 2012-13 or 2012/2013 with an optional prefix such as FY, and with that prefix also FY12/13, FY2012 or FY12.
FISCAL_YEAR_PATTERN = (
    r"^(?<prefix>[A-Za-z]{2,3}[ -]?)?(?<first>(?:1[89]|20)?\d\d)(?: ?[-/_\x{2013}] ?(?<last>(?:1[89]|20)?\d\d))?$"
)
DATE_COMPONENT_PATTERN = r"\d{1,4}|[a-z]{3,9}"
DATETIME_PATTERN = (
    rf"^(?<first>{DATE_COMPONENT_PATTERN})(?<separator>[-/.]|\.? )"
    rf"(?<middle>{DATE_COMPONENT_PATTERN})(?:[-/.]|[.,]? )(?<last>\d{{1,4}})"
    r"(?:(?:t|,?\s+)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?\s*(?<meridiem>am|pm)?"
    r"\s*(?<utc>z|utc|gmt)?(?:(?<offset_sign>[+-])(?<offset_hours>\d\d):?(?<offset_minutes>\d\d)?)?)?$"
)


class DateParser:
    """Parse a column of stripped strings as dates. Each unique string is split into its components once."""

    def __init__(self, cells: pl.Series) -> None:
        self._cells = cells
        self._unique_cells = cells.drop_nulls().unique()
        self._components = _extract_components(self._unique_cells)
        self._date_cache: dict[tuple[str, int], pl.Series] = {}

    def parse_datetimes(self, date_order: str, pivot_year: int = DEFAULT_PIVOT_YEAR) -> pl.Series:
        """Return naive local datetimes, with null for invalid cells. Two-digit years start at `pivot_year`."""
        return self._map_to_cells(pl.lit(self._get_dates(date_order, pivot_year)) + _build_time_of_day_expression())

    def parse_utc_offsets(self) -> pl.Series:
        """Return the UTC offset of each cell in minutes, or null if the cell has none."""
        minutes = 60 * pl.col("offset_hours").cast(int) + pl.col("offset_minutes").cast(int).fill_null(0)
        signed_minutes = pl.when(pl.col("offset_sign") == "-").then(-minutes).otherwise(minutes)
        return self._map_to_cells(signed_minutes.fill_null(pl.when(pl.col("utc").is_not_null()).then(0)))

    def infer_pivot_year(self, date_order: str) -> int | None:
        """Return the start of the 100-year window of the two-digit years, or None if there are no such years."""
        years = self._get_dates(date_order).dt.year()
        # Only two-digit years depend on the pivot.
        is_two_digit = years != self._get_dates(date_order, pivot_year=3000).dt.year()
        two_digit_years = years.filter(is_two_digit).unique().sort().to_list()
        if not two_digit_years:
            return None
        # The gaps are cyclic, so the first one spans the default pivot.
        year_gaps = [(year - two_digit_years[index - 1]) % 100 for index, year in enumerate(two_digit_years)]
        if not 0 < year_gaps[0] <= MAX_CONTIGUOUS_YEAR_GAP:
            return DEFAULT_PIVOT_YEAR
        # The years continue across the default pivot, as birth years from 40 to 99 do. Start after the widest gap.
        first_year = two_digit_years[year_gaps.index(max(year_gaps))]
        return 1900 + int(first_year) % 100

    def infer_date_order(self) -> str | None:
        """Return "dmy" or "mdy", whichever parses more cells, or None if the order is ambiguous."""
        day_first_count = self._get_dates("dmy").count()
        month_first_count = self._get_dates("mdy").count()
        if day_first_count != month_first_count:
            return "dmy" if day_first_count > month_first_count else "mdy"
        # No locale that puts the month first separates the components with periods.
        return "dmy" if day_first_count and (self._components["separator"] == ".").all() else None

    def _get_dates(self, date_order: str, pivot_year: int = DEFAULT_PIVOT_YEAR) -> pl.Series:
        key = (date_order, pivot_year)
        if key not in self._date_cache:
            self._date_cache[key] = _compute_dates(self._components, date_order, pivot_year)
        return self._date_cache[key]

    def _map_to_cells(self, expression: pl.Expr) -> pl.Series:
        """Evaluate `expression` on the components of the unique strings, and return its value for every cell."""
        results = self._components.select(expression).to_series()
        return self._cells.replace_strict(self._unique_cells, results, default=None, return_dtype=results.dtype)


def compute_pivot_year(year_range: tuple[int, int] | None) -> int:
    """Return the first year of the 100-year window for two-digit years, which is centered on `year_range`."""
    return (sum(year_range) + 1) // 2 - 50 if year_range else DEFAULT_PIVOT_YEAR


def has_date_pattern(cells: pl.Series) -> bool:
    """Return whether any cell resembles a date. This check is much faster than parsing."""
    return bool(cells.str.contains(r"\d\w{0,2}[-/., ]+\w+[-/., ]+\d|[A-Za-z]{3}[-/. ]+\d\w*[-/., ]+\d").any())


def are_dotted_months(cells: pl.Series) -> bool:
    """Return whether all cells are months such as 01.2021, rather than rates near 1.2021 or amounts such as 3.2."""
    if not (cells.str.contains(f"^{DOTTED_MONTH_PATTERN}$").all() and cells.str.contains(r"\.\d{4}").any()):
        return False
    if cells.str.starts_with("0").any():
        return True
    month_count = cells.str.extract(DOTTED_MONTH_PATTERN).drop_nulls().n_unique()
    return month_count > 3


def are_compact_dates(cells: pl.Series) -> bool:
    """Return whether all cells are dates such as 20240131."""
    if not cells.str.contains(f"^{COMPACT_DATE_PATTERN}$").all():
        return False
    # Sequential IDs from 20240101 to 20240131 match the pattern too, but stay within one month.
    month_count = cells.drop_nulls().str.head(len("yyyymm")).n_unique()
    return month_count > 1


def parse_fiscal_years(cells: pl.Series) -> pl.Series:
    """Return the first year of each stripped string such as 2012-13 or FY2012, and null for any other cell."""
    first_digits = pl.col("first")
    first_year = first_digits.cast(pl.Int64, strict=False)
    last_year = pl.col("last").cast(pl.Int64, strict=False)
    has_century = first_digits.str.len_bytes() == len("yyyy")
    year = pl.when(has_century).then(first_year).otherwise(DEFAULT_PIVOT_YEAR + (first_year - DEFAULT_PIVOT_YEAR) % 100)
    is_span = (last_year == year + 1) | (last_year == (year + 1) % 100)
    has_fiscal_prefix = pl.col("prefix").str.to_uppercase().str.starts_with("FY")
    is_valid = (has_century & is_span) | (has_fiscal_prefix & (is_span | last_year.is_null()))
    components = cells.str.extract_groups(FISCAL_YEAR_PATTERN).struct.unnest()
    return components.select(pl.when(is_valid).then(year).alias(cells.name)).to_series()


def are_fiscal_years(cells: pl.Series) -> bool:
    """Return whether all cells are fiscal years. A single one, such as 2011-12, could equally be a month."""
    years = parse_fiscal_years(cells)
    return years.count() == cells.count() and years.drop_nulls().n_unique() > 1


def normalize_numeric_dates(cells: pl.Series, is_declared_date: bool) -> pl.Series:
    """Rewrite months such as 01.2021 and spreadsheet serial numbers such as 45292 in year-month-day format.

    Unless `is_declared_date` is true, only serial numbers in TYPICAL_SERIAL_DATE_RANGE are rewritten.
    """
    serial_days = cells.cast(pl.Float64, strict=False)
    if not serial_days.count():
        return cells
    month, year = cells.str.extract_groups(f"^{DOTTED_MONTH_PATTERN}$").struct.unnest()
    cells = cells.zip_with(year.is_null(), year.str.pad_end(4, "0") + "-" + month + "-01")
    serial_range = VALID_SERIAL_DATE_RANGE if is_declared_date else TYPICAL_SERIAL_DATE_RANGE
    serial_days = serial_days.set(~serial_days.is_between(*serial_range).fill_null(True), None)
    epoch_seconds = ((serial_days - SPREADSHEET_DAYS_TO_1970) * SECONDS_PER_DAY).round().cast(pl.Int64)
    return (1000 * epoch_seconds).cast(pl.Datetime("ms")).dt.to_string("%F %T").fill_null(cells)


def _extract_components(cells: pl.Series) -> pl.DataFrame:
    """Return one column for each named group of DATETIME_PATTERN."""
    text = cells.str.to_lowercase().str.replace(WEEKDAY_PATTERN, "").str.replace(ORDINAL_SUFFIX_PATTERN, "$1")
    text = text.str.replace(f"^{COMPACT_DATE_PATTERN}(t| |$)", "${1}-${2}-${3}${4}")
    if text.str.contains(PERIOD_PATTERN).any():
        for period_pattern, replacement in PERIOD_REPLACEMENTS.items():
            text = text.str.replace(period_pattern, replacement)
    return text.str.extract_groups(DATETIME_PATTERN).struct.unnest()


def _compute_dates(components: pl.DataFrame, date_order: str, pivot_year: int) -> pl.Series:
    """Return midnight of each row's date, or null if the components are not a valid date.

    Intermediate results are stored as columns, because polars would recompute a subexpression at each use.
    """
    first, middle, last, separator = map(pl.col, ("first", "middle", "last", "separator"))
    year, month, day = map(pl.col, ("year", "month", "day"))
    is_first_name, is_middle_name = map(pl.col, ("is_first_name", "is_middle_name"))
    is_year_first, is_month_first = map(pl.col, ("is_year_first", "is_month_first"))
    starts_with_year = (first.str.len_bytes() == 4) | ((last.str.len_bytes() <= 2) & (date_order == "ymd"))
    components = (
        components.with_columns(
            is_first_name=first.str.contains("^[a-z]"), is_middle_name=middle.str.contains("^[a-z]")
        )
        .with_columns(is_year_first=~is_first_name & starts_with_year)
        .with_columns(is_month_first=is_first_name | (~is_year_first & ~is_middle_name & (date_order == "mdy")))
        .with_columns(
            year=pl.when(is_year_first).then(first).otherwise(last),
            month=pl.when(is_month_first).then(first).otherwise(middle).replace(MONTH_NUMBERS),
            day=pl.when(is_year_first).then(last).when(is_month_first).then(middle).otherwise(first),
        )
    )
    is_two_digit_year = year.str.len_bytes() == 2
    # 1.2.10 is a version or a section number, and "10 11 12" is a list.
    is_false_match = ~is_first_name & ~is_middle_name & is_two_digit_year & ~separator.is_in(["/", "-"])
    is_false_match &= (separator != ".") | (first.str.len_bytes() + middle.str.len_bytes() < 4)
    four_digit_year = (pivot_year + (year.cast(int, strict=False) - pivot_year) % 100).cast(str)
    components = components.with_columns(
        year=pl.when(~is_two_digit_year).then(year).when(~is_false_match).then(four_digit_year)
    )
    iso_dates = components.select(pl.when(year.str.len_bytes() == 4).then(year + "-" + month + "-" + day)).to_series()
    return iso_dates.str.to_date("%Y-%m-%d", strict=False).cast(pl.Datetime("us"))


def _build_time_of_day_expression() -> pl.Expr:
    """Return an expression for the duration since midnight, which is null for an invalid time."""
    hour, minute, second = (
        pl.col(name).str.replace(",", ".").cast(float, strict=False).fill_null(0)
        for name in ("hour", "minute", "second")
    )
    meridiem = pl.col("meridiem")
    hour_of_day = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm").cast(int))
    microseconds = ((60 * (60 * hour_of_day + minute) + second) * 1e6).round().cast(pl.Int64)
    return pl.when(hour <= 24, minute < 60, second < 61).then(microseconds.cast(pl.Duration("us")))
