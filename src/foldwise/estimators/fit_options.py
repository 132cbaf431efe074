"""The options of a search that a clone of its model applies when it is fitted.

They are derived from the `Predictor`, so a model that was loaded from a file has the same options as a fresh one.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from foldwise.estimators.predictor import Predictor
from foldwise.estimators.threshold import Threshold
from foldwise.io import Column, ReadOptions, Table, load_table
from foldwise.io.column_names import casefold_text, make_positional_names, match_names
from foldwise.io.loading import read_raw_table
from foldwise.io.parsing.numbers import parse_number
from foldwise.io.readers.dataframe import to_2d_array
from foldwise.utils.exceptions import InputError


@dataclass(frozen=True)
class FitOptions:
    """How to read a training table, which of its columns to exclude, and how to turn scores into classes."""

    columns: tuple[Column, ...] = ()  # The input columns of the search, each with how it was read.
    has_column_names: bool = False
    dropped_columns: tuple[str, ...] = ()  # Used by no model: `drop`, IDs, weights, groups and unusable columns.
    unencoded_columns: tuple[str, ...] = ()  # Used only by models that take the raw columns.
    id_column: str | None = None
    classes: tuple[Any, ...] = ()
    pos_label: Any = None
    threshold: float | None = None  # For `pos_label`.
    revenue: float | str | None = None  # This and `cost` are those of the `Threshold`.
    cost: float | str | None = None

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> Self:
        """Return the options with which `predictor` was fitted."""
        schema = predictor.schema
        threshold = predictor.threshold
        used_names = set(schema.used_columns)
        encoded_names = set(schema.feature_names)
        return cls(
            columns=schema.input_columns,
            has_column_names=predictor.has_column_names,
            dropped_columns=tuple(column.name for column in schema.input_columns if column.name not in used_names),
            unencoded_columns=tuple(name for name in schema.used_columns if name not in encoded_names),
            id_column=predictor.id_column,
            classes=predictor.classes,
            pos_label=predictor.classes[threshold.positive_index] if threshold else predictor.pos_label,
            threshold=threshold.value if threshold else None,
            revenue=threshold.revenue if threshold else None,
            cost=threshold.cost if threshold else None,
        )

    def read_training_table(self, X: Any) -> tuple[Table, Self]:
        """Read `X` as the search read its table. Also return these options, under the column names of `X`."""
        if not self.columns:
            return load_table(X), self
        is_numeric_by_name, has_column_names = _inspect_columns(X)
        options = self._rename_columns(self.match_columns(list(is_numeric_by_name), has_column_names))
        read_options = options._build_read_options(is_numeric_by_name)
        return load_table(X, read_options, ignored_columns=options.dropped_columns), options

    def match_columns(self, column_names: list[str], has_column_names: bool) -> dict[str, str]:
        """Map the search's column names to a new table's: by name if both have names, else by position."""
        search_names = [column.name for column in self.columns]
        if has_column_names:
            name_mapping = match_names(search_names, set(column_names))
            if name_mapping or self.has_column_names:
                return name_mapping
        if len(search_names) != len(column_names):
            return {}
        return dict(zip(search_names, column_names, strict=True))

    def _rename_columns(self, name_mapping: Mapping[str, str]) -> Self:
        """Return these options for only the columns in `name_mapping`, under their new names."""
        matched_columns = [column for column in self.columns if column.name in name_mapping]
        return replace(
            self,
            columns=tuple(replace(column, name=name_mapping[column.name]) for column in matched_columns),
            dropped_columns=tuple(name_mapping[name] for name in self.dropped_columns if name in name_mapping),
            unencoded_columns=tuple(name_mapping[name] for name in self.unencoded_columns if name in name_mapping),
            id_column=name_mapping.get(self.id_column) if self.id_column else None,
            revenue=name_mapping.get(self.revenue, self.revenue) if isinstance(self.revenue, str) else self.revenue,
            cost=name_mapping.get(self.cost, self.cost) if isinstance(self.cost, str) else self.cost,
        )

    def _build_read_options(self, is_numeric_by_name: Mapping[str, bool]) -> ReadOptions:
        dropped_names = set(self.dropped_columns)
        columns = [column for column in self.columns if column.name not in dropped_names]
        # Numbers in a column that held words come from an earlier pipeline step, such as a target encoder.
        categorical_columns = [
            column
            for column in columns
            if column.kind == "category" and (not is_numeric_by_name[column.name] or _has_numeric_codes(column))
        ]
        decimal_counts = Counter[Any](column.decimal_separator for column in columns if column.decimal_separator)
        date_orders: set[Any] = {column.date_order for column in columns if column.date_order}
        return ReadOptions(
            categorical=[column.name for column in categorical_columns],
            numeric=[column.name for column in columns if column.kind == "number" and column.is_lenient],
            date=[column.name for column in columns if column.kind == "date" and column.is_lenient],
            missing=_format_missing_codes(columns),
            decimal=max(decimal_counts, key=decimal_counts.__getitem__, default=None),
            date_order=date_orders.pop() if len(date_orders) == 1 else None,
            keep_case=any(_has_case_variants(column.categories) for column in columns),
        )

    def resolve_pos_label(self, classes: tuple[Any, ...]) -> Any:
        """Return the member of `classes` that corresponds to `pos_label`, or None."""
        if self.pos_label is None:
            return None
        if classes == tuple(range(len(self.classes))):  # Meta-estimators replace the labels with their indices.
            return classes[self.classes.index(self.pos_label)]
        return next((label for label in classes if label == self.pos_label or str(label) == str(self.pos_label)), None)

    def resolve_threshold(self, classes: tuple[Any, ...]) -> Threshold | None:
        """Return the threshold for a model of `classes`, or None if the search had none."""
        if self.threshold is None:
            return None
        pos_label = self.resolve_pos_label(classes)
        if pos_label is None:
            raise InputError(
                f"y must contain the class {self.pos_label!r}, to which the model's threshold of {self.threshold:g} "
                f"applies, got the classes {list(classes)}."
            )
        return Threshold(self.threshold, classes.index(pos_label), self.revenue, self.cost)


def _inspect_columns(X: Any) -> tuple[dict[str, bool], bool]:
    """Return whether each column of `X` has a numeric type, by name, and whether `X` has column names."""
    array = to_2d_array(X)
    if array is not None and array.dtype.kind in "iuf":
        return dict.fromkeys(make_positional_names(array.shape[1]), True), False
    raw_table = read_raw_table(X, ReadOptions(), lambda _: False)
    return {name: dtype.is_numeric() for name, dtype in raw_table.frame.schema.items()}, raw_table.has_column_names


def _has_numeric_codes(column: Column) -> bool:
    if column.storage_type != "string":
        return column.storage_type == "integer"
    return bool(column.value_labels) or all(parse_number(category) is not None for category in column.categories)


def _has_case_variants(categories: Iterable[str]) -> bool:
    return any(count > 1 for count in Counter(map(casefold_text, categories)).values())


def _format_missing_codes(columns: list[Column]) -> list[str]:
    """Return the `missing` option: a bare code if all columns have it, and otherwise `column=code`."""
    code_counts = Counter(code for column in columns for code in dict.fromkeys(column.missing_codes))
    common_codes = [code for code, count in code_counts.items() if count == len(columns)]
    column_codes = [
        f"{column.name}={code}" for column in columns for code in column.missing_codes if code not in common_codes
    ]
    return common_codes + column_codes
