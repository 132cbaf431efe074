"""The outputs of a fold plan, which are either all written or all left unchanged."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from foldwise.io import ReadOptions, write_table, write_with_added_columns
from foldwise.io.database.location import DatabaseTable, list_local_paths
from foldwise.io.writers.dispatch import make_table_writer
from foldwise.splitting.files.fold_file import FoldLocation
from foldwise.splitting.plan import EXTEND_HINT, FoldPlan
from foldwise.utils.atomic_write import AtomicFileWriter, is_same_file
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

if TYPE_CHECKING:
    from foldwise.io.database.writing import TableWriter


@dataclass(frozen=True)
class FoldOutputs:
    """Writers for the folds and for the table with appended folds.

    Without a `fold_writer`, the folds at `extended_location` are updated in place.
    """

    fold_writer: AtomicFileWriter | TableWriter | None
    table_writer: AtomicFileWriter | None
    extended_location: FoldLocation | None

    @classmethod
    def from_locations(
        cls,
        inputs: list[tuple[Any, str | None]],
        fold_location: FoldLocation | None,
        table_path: Path | None,
        extended_location: FoldLocation | None,
        force: bool,
    ) -> Self:
        """Validate the outputs. `inputs` are the (location, query) pairs that must not be overwritten."""
        if not (fold_location or extended_location or table_path):
            raise InputError(
                t"No output is specified. Use {Param('out')} for a fold file, "
                t"or {Param('table')} for the whole table with its folds."
            )
        if table_path and any(_is_same_location(table_path, other) for other in (fold_location, extended_location)):
            raise InputError(
                t"{table_path} cannot be both the fold file and the table. Choose another path for {Param('table')}."
            )
        input_paths = list_local_paths(*(location for location, _ in inputs))
        fold_writer: AtomicFileWriter | TableWriter | None = None
        if fold_location is None or _is_same_location(fold_location, extended_location):
            if isinstance(extended_location, Path):
                make_table_writer(extended_location, input_paths=input_paths)  # Only validates the path.
        elif isinstance(fold_location, DatabaseTable):
            from foldwise.io.database import writing

            fold_writer = writing.TableWriter(fold_location, inputs, force, EXTEND_HINT)
        else:
            fold_writer = make_table_writer(
                fold_location, input_paths=input_paths, force=force, overwrite_hint=EXTEND_HINT
            )
        return cls(
            fold_writer=fold_writer,
            table_writer=make_table_writer(table_path, input_paths=input_paths, force=force) if table_path else None,
            extended_location=extended_location,
        )

    @property
    def fold_location(self) -> FoldLocation | None:
        """The fold file or table that is written or updated, if any."""
        if self.fold_writer is None:
            return self.extended_location
        return self.fold_writer.path if isinstance(self.fold_writer, AtomicFileWriter) else self.fold_writer.table

    def write_outputs(self, plan: FoldPlan, data: Any, read_options: ReadOptions) -> None:
        """Write each file under a temporary name, and commit only if every destination can be replaced."""
        staged_files: list[tuple[AtomicFileWriter, Path]] = []
        with ExitStack() as stack:
            if isinstance(self.fold_writer, AtomicFileWriter):
                temp_path = stack.enter_context(self.fold_writer.stage_file())
                write_table(plan.frame(include_absent=True), temp_path)
                staged_files.append((self.fold_writer, temp_path))
            if self.table_writer:
                temp_path = stack.enter_context(self.table_writer.stage_file())
                write_with_added_columns(data, read_options, pl.DataFrame(plan.to_fold_columns()), temp_path)
                staged_files.append((self.table_writer, temp_path))
            for writer, temp_path in staged_files:
                writer.check_replaceable(temp_path)
            if self.fold_writer is None:
                if plan.existing_assignment:
                    plan.existing_assignment.update_file(plan.frame(), allow_other_rows=False)
            elif not isinstance(self.fold_writer, AtomicFileWriter):
                self.fold_writer.write_chunks([plan.frame(include_absent=True)], plan.list_integer_candidates())


def _is_same_location(location: FoldLocation, other: FoldLocation | None) -> bool:
    if isinstance(location, DatabaseTable) and isinstance(other, DatabaseTable):
        from foldwise.io.database.writing import is_same_database

        return location.name == other.name and is_same_database(location.location, other.location)
    return isinstance(location, Path) and isinstance(other, Path) and is_same_file(location, other)
