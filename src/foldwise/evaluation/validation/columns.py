"""The columns that a validation reads besides the features, and the decoding of its target."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import polars as pl

from foldwise.config import ValidateArguments, to_tuple
from foldwise.dataset.target import Target
from foldwise.estimators.predictor import Predictor
from foldwise.evaluation.record import DataDescription, RunRecord
from foldwise.io import Column, Table
from foldwise.io.column import format_code
from foldwise.io.parsing.categories import CategoryMatcher, cast_to_strings
from foldwise.splitting.files.fold_file import GROUP_COLUMN_PREFIX
from foldwise.utils.arrays import BoolArray
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_names
from foldwise.utils.messages import Param


@dataclass(frozen=True)
class RoleColumns:
    """The name of the column in each role, or None. The fields are named after the options of `validate`."""

    target: str | None
    id: str | None
    group: str | None
    weight: str | None

    @classmethod
    def from_arguments(cls, development: RunRecord, predictor: Predictor, arguments: ValidateArguments) -> Self:
        """Return the columns that `arguments` names, and the development run's in the other roles."""
        default_roles = cls(
            target=development.data.target_name or None,
            id=predictor.id_column,
            group=get_group_column(development),
            weight=development.data.weight_column,
        )
        option_values = {role: getattr(arguments, role) for role in asdict(default_roles)}
        return replace(default_roles, **{role: name for role, name in option_values.items() if isinstance(name, str)})

    def restrict_to(self, column_names: Iterable[str]) -> Self:
        """Return a copy with None in each role whose column is not in `column_names`."""
        available_names = set(column_names)
        return replace(self, **{role: None for role, name in asdict(self).items() if name not in available_names})


def get_group_column(record: RunRecord) -> str | None:
    """Return the name of the column by which the run's folds were grouped, if any."""
    if record.search is None:
        return None
    for name in record.search.folds.columns[1:]:
        if name.startswith(GROUP_COLUMN_PREFIX):
            return name.removeprefix(GROUP_COLUMN_PREFIX)
    return None


def count_groups(group_labels: pl.Series) -> int:
    """Count the distinct labels. Each row with a missing label counts as a separate group."""
    return group_labels.drop_nulls().n_unique() + group_labels.null_count()


def build_optional_columns(
    development: RunRecord, predictor: Predictor, arguments: ValidateArguments, roles: RoleColumns
) -> list[Column]:
    """Return the format of each column that is parsed only if the table has it."""
    input_columns = {column.name: column for column in predictor.schema.input_columns}
    columns = {name: input_columns.get(name, Column(name, "category")) for name in to_tuple(arguments.by)}

    amount_specs = [arguments.revenue, arguments.cost, *development.analysis.cost_benefit.values()]
    amount_names = [spec for spec in amount_specs if isinstance(spec, str)]
    amount_names += [column.name for column in predictor.amount_columns]  # A model file has no record of them.
    for name in filter(None, [arguments.against, roles.weight, *amount_names]):
        input_column = input_columns.get(name)
        columns[name] = input_column if input_column and input_column.kind == "number" else Column(name, "number")
    if roles.target:
        columns[roles.target] = replace(_build_target_column(development.data), name=roles.target)
    return list(columns.values())


def infer_label_dtype(labels: pl.Series) -> pl.Series:
    """Convert string labels that are all numbers, or all ISO dates, so that they can be sorted and binned."""
    if labels.dtype != pl.String or labels.str.contains(r"^0\d").any():  # A leading zero indicates a code.
        return labels
    numbers = labels.cast(pl.Float64, strict=False)
    if numbers.count() == labels.count():
        return numbers
    dates = labels.str.head(len("YYYY-MM-DD")).str.to_date("%Y-%m-%d", strict=False)
    return dates if dates.count() == labels.count() else labels


def read_target(table: Table, column_name: str, usable_mask: BoolArray, development_data: DataDescription) -> Target:
    """Read the target in the rows of `usable_mask`, with the class indices of the development run."""
    classes = development_data.classes
    if not classes:
        return Target.from_table(table, column_name, usable_mask, task="regression", positive=None)

    column = table.get_column(column_name)
    used_mask = usable_mask & column.is_not_null().to_numpy()
    index_by_label = {_format_class_label(label): class_index for class_index, label in enumerate(classes)}
    matcher = CategoryMatcher(index_by_label, table.columns[column_name])
    cells = cast_to_strings(column)
    label_by_cell = {cell: matcher.match_value(cell) for cell in cells.filter(used_mask).unique(maintain_order=True)}

    subject = f'The target "{column_name}" of {table.source_name}'
    unknown_cells = [cell for cell, label in label_by_cell.items() if label not in index_by_label]
    if unknown_cells:
        noun = "an unknown class" if len(unknown_cells) == 1 else "unknown classes"
        raise InputError(
            t"{subject} has {noun}: {format_names(unknown_cells)}. "
            t"The model's classes are {format_names(index_by_label)}. "
            t"Correct those rows, or exclude them with {Param('missing')}."
        )
    observed_labels = set(label_by_cell.values())
    if len(observed_labels) < 2:
        raise InputError(
            f"{subject} has only one class, {format_names(map(str, observed_labels))}, and scoring requires two. "
            "Add rows of another class, or remove the column to measure only drift."
        )
    index_by_cell = {cell: index_by_label[str(label)] for cell, label in label_by_cell.items()}
    return Target(
        values=column,
        used_mask=used_mask,
        y=cells.replace_strict(index_by_cell, default=0).cast(pl.Int32).to_numpy(),
        classes=classes,
        pos_label=development_data.pos_label,
        class_order=development_data.class_order,
    )


def _build_target_column(development_data: DataDescription) -> Column:
    classes = development_data.classes
    if development_data.target_column:
        column = Column.from_json(development_data.target_column)
    else:
        column = Column(development_data.target_name, "category" if classes else "number")
    if not classes or column.kind == "number":
        return column
    # Classes are read as strings, so that an error can quote an unknown one.
    categories = column.categories or tuple(map(_format_class_label, classes))
    return replace(column, storage_type="string", categories=categories)


def _format_class_label(label: Any) -> str:
    return str(label).lower() if isinstance(label, bool) else format_code(label)
