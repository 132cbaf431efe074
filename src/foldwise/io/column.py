"""Column metadata, sufficient to parse the same column in new data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

type ColumnKind = Literal["number", "category", "date", "text"]
type ValueCode = float | str


@dataclass(frozen=True)
class Column:
    """The kind of a column, and the format of its cells in the training data."""

    name: str
    kind: ColumnKind
    variable_label: str | None = None  # The variable label in a statistical file.
    value_labels: tuple[tuple[ValueCode, str], ...] = ()  # Value labels, as (code, label) pairs.
    missing_codes: tuple[str, ...] = ()  # Missing-value codes that the user or the file declared.
    missing_ranges: tuple[tuple[float, float], ...] = ()  # Inclusive ranges of missing-value codes.
    categories: tuple[str, ...] = ()  # The categories, each in its canonical spelling.
    category_order: tuple[str, ...] = ()  # The categories in their declared order, if the format has one.
    storage_type: Literal["string", "boolean", "integer"] = "string"  # The dtype of a categorical column.
    decimal_separator: str | None = None  # The decimal separator, if the cells or the user determined it.
    has_percent_sign: bool = False  # Whether the numbers had percent signs, which parsing removes.
    is_fractional: bool = False  # Whether the numbers had no percent signs and all lay in [-1, 1].
    median_magnitude: float | None = None  # The median absolute value, to tell percentages from fractions in new data.
    date_order: str | None = None
    year_range: tuple[int, int] | None = None  # The year range, which determines the century of a two-digit year.
    time_zone: str | tuple[int, ...] | None = (
        None  # A time zone name, or the observed UTC offsets in minutes. None is UTC.
    )
    # Whether the user declared the kind. Then non-numeric cells are missing, and any serial number is a date.
    is_lenient: bool = False
    units: tuple[str, ...] = ()  # The unit of the parsed numbers, then the other units that the cells had.
    is_fiscal_year: bool = False  # Whether the cells were years such as 2012-13, which are parsed as their first year.
    tokenizer_version: int = 1  # Determines how a text feature is split into words.
    # Training cells that represent each spelling and format, from `collect_raw_cells`. Exports are verified on them.
    raw_cells: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # The zone of the calendar features and labels: an IANA name, or a UTC offset in minutes. None is UTC.
    calendar_zone: str | int | None = None

    @property
    def label_by_code(self) -> dict[ValueCode, str]:
        """The value label of each code. A label that several codes share gets the code as a suffix."""
        label_counts = Counter(label for _, label in self.value_labels)
        return {
            code: label if label_counts[label] == 1 else f"{label} ({format_code(code)})"
            for code, label in self.value_labels
        }

    def to_json(self) -> dict[str, Any]:
        """Return the name, the kind and the non-default fields as JSON types.

        The keys are part of the model file format and of the data fingerprint, so they and their order are fixed.
        """
        defaults = Column(self.name, self.kind)._get_stored_values()
        changed_values = {
            key: _convert_sequences(list, value)
            for key, value in self._get_stored_values().items()
            if value != defaults[key]
        }
        return {"name": self.name, "kind": self.kind} | changed_values

    @classmethod
    def from_json(cls, column_json: dict[str, Any]) -> Column:
        """Rebuild a column from the output of `to_json`."""
        values = cls(column_json["name"], column_json["kind"])._get_stored_values()
        values |= {key: _convert_sequences(tuple, value) for key, value in column_json.items()}
        return cls(
            name=values["name"],
            kind=values["kind"],
            variable_label=values["title"],
            value_labels=values["labels"],
            missing_codes=values["missing"],
            missing_ranges=values["missing_ranges"],
            categories=values["levels"],
            category_order=values["order"],
            storage_type=values["storage"],
            decimal_separator=values["decimal"],
            has_percent_sign=values["percent"],
            is_fractional=values["fractions"],
            median_magnitude=values["magnitude"],
            date_order=values["date_order"],
            year_range=values["years"],
            time_zone=values["zone"],
            calendar_zone=values["calendar_zone"],
            is_lenient=values["lenient"],
            units=values["units"],
            is_fiscal_year=values["fiscal_year"],
            tokenizer_version=values["tokenizer"],
        )

    def _get_stored_values(self) -> dict[str, Any]:
        return {
            "title": self.variable_label,
            "labels": self.value_labels,
            "missing": self.missing_codes,
            "missing_ranges": self.missing_ranges,
            "levels": self.categories,
            "order": self.category_order,
            "storage": self.storage_type,
            "decimal": self.decimal_separator,
            "percent": self.has_percent_sign,
            "fractions": self.is_fractional,
            "magnitude": self.median_magnitude,
            "date_order": self.date_order,
            "years": self.year_range,
            "zone": self.time_zone,
            "calendar_zone": self.calendar_zone,
            "lenient": self.is_lenient,
            "units": self.units,
            "fiscal_year": self.is_fiscal_year,
            "tokenizer": self.tokenizer_version,
        }


def format_code(code: object) -> str:
    """Format a value as a string, with an integral float as "7" rather than "7.0"."""
    return str(int(code)) if isinstance(code, float) and code.is_integer() else str(code)


def _convert_sequences(sequence_type: type, field_value: Any) -> Any:
    """Convert lists and tuples to `sequence_type`, recursively."""
    if not isinstance(field_value, list | tuple):
        return field_value
    return sequence_type(_convert_sequences(sequence_type, element) for element in field_value)
