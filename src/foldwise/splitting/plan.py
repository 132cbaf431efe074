"""`FoldPlan`, the validated splits of one table."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from foldwise.io import Table
from foldwise.io.database.location import DatabaseTable, resolve_output
from foldwise.io.writers.dispatch import make_table_writer, write_table
from foldwise.splitting.files.fold_file import GROUP_COLUMN_PREFIX, make_row_numbers
from foldwise.splitting.files.row_checksum import compute_row_checksums
from foldwise.splitting.files.strata_columns import format_strata
from foldwise.splitting.incremental_assignment import ExistingAssignment
from foldwise.splitting.schemes import FINAL_TEST_PARTITION, HoldoutSplits, Resampling, Split
from foldwise.splitting.split_data import RowGroups
from foldwise.splitting.strata import StratificationColumn
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.atomic_write import StrPath
from foldwise.utils.messages import Message, Param

EXTEND_HINT = Message(t"To keep its folds and add new rows, use {Param('extend')}. ")


@dataclass(frozen=True, eq=False)
class AlternativePlan:
    """The splits for a second estimate, if a column's values may or may not recur in new rows."""

    column_name: str
    holds_out_values: bool  # Whether these splits test on unseen values. If so, the main splits do not, and vice versa.
    plan: FoldPlan


@dataclass(frozen=True, eq=False)
class FoldPlan:
    """The validated splits of one table, as returned by `Folds.plan`.

    `len(plan)` is the number of splits. Iteration yields named tuples `(train, test, repeat, fold)`, in which `train`
    and `test` are row indices. Each split is built on demand.

    Attributes
    ----------
    scheme : {"kfold", "loo", "holdout", "bootstrap", "time", "custom"}
        The resampling scheme. "custom" stands for predefined splits that match no other scheme.
    description : str
        A one-line summary of the scheme, the stratification and the grouping.
    row_count : int
        The number of rows that take part in the splits.
    repeat_count : int
        The number of repeats, or of bootstrap samples.
    excluded_columns : tuple of str
        The ID, group and fold columns, which must not be used as features.
    findings : list of (str, str)
        The code and the message of each warning about the splits, such as "rare_class".
    is_temporal : bool
        Whether the splits are time-based, so that training rows always precede test rows.
    time_column : str or None
        The name of the column that orders the rows in time.
    times : ndarray of shape (n_samples,) or None
        Each row's time as a number, if `time` was specified.

    Examples
    --------
    >>> import polars as pl
    >>> import foldwise as fw
    >>> table = pl.DataFrame({"x": range(12), "y": ["no", "yes"] * 6})
    >>> plan = fw.Folds(3).plan(table, "y")
    >>> [(split.fold, len(split.train), len(split.test)) for split in plan]
    [(0, 8, 4), (1, 8, 4), (2, 8, 4)]
    """

    scheme: str
    description: str
    row_count: int
    repeat_count: int
    excluded_columns: tuple[str, ...]
    findings: list[tuple[str, str]]
    resampling: Resampling = field(repr=False)
    ids: pl.Series | None = field(repr=False)
    table: Table = field(repr=False)
    row_groups: RowGroups | None = field(repr=False)
    stratification_columns: tuple[StratificationColumn, ...] = field(repr=False)
    existing_assignment: ExistingAssignment | None = field(repr=False)
    records_strata: bool = field(default=False, repr=False)
    is_temporal: bool = False
    time_column: str | None = None
    times: Array | None = field(default=None, repr=False)
    alternative: AlternativePlan | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.resampling)

    def __iter__(self) -> Iterator[Split]:
        return map(self.resampling.get_split, range(len(self)))

    def get_split(self, split_index: int) -> Split:
        """Return one split.

        Parameters
        ----------
        split_index : int
            The index among the splits of all repeats. A negative index counts from the end.

        Returns
        -------
        Split
            The named tuple `(train, test, repeat, fold)`.

        Examples
        --------
        >>> import foldwise as fw
        >>> split = fw.Folds(2, repeats=3).plan([[0.5], [1.5], [2.5], [3.5]]).get_split(-1)
        >>> split.repeat, split.fold
        (2, 1)
        """
        nonnegative_index = range(len(self))[split_index]  # Raises IndexError if out of range.
        return self.resampling.get_split(nonnegative_index)

    def get_test_indices(self, split_index: int) -> Int32Array:
        """Return the test row indices of `get_split(split_index)`."""
        return self.get_split(split_index).test

    @property
    def group_codes(self) -> Int32Array | None:
        """The integer group code of each row of the table, or None if the rows are not grouped."""
        return None if self.row_groups is None else self.row_groups.codes

    @property
    def final_test_indices(self) -> Int32Array | None:
        """The row indices of a three-way holdout's test set, which is in no split. None for other schemes."""
        if isinstance(self.resampling, HoldoutSplits) and self.resampling.k > FINAL_TEST_PARTITION:
            return self.resampling.get_partition_indices(FINAL_TEST_PARTITION)
        return None

    def describe(self) -> str:
        """Return a one-line summary, such as "5-fold, stratified on y, grouped by patient"."""
        return self.description

    def to_fold_columns(self) -> list[pl.Series]:
        """Return the columns of `frame` that hold the assignments, without the ID, checksum and group columns."""
        return self.resampling.to_fold_columns()

    def frame(self, include_absent: bool = False) -> pl.DataFrame:
        """Return the contents of the fold file.

        Parameters
        ----------
        include_absent : bool, default=False
            Whether to append the rows of the `extend` file whose IDs are not in the table.

        Returns
        -------
        polars.DataFrame
            One row per row of the table: its ID or row number, its one-based fold in each repeat, a checksum if there
            is no ID, its strata if the file can be extended, and its group if there are groups.

        Examples
        --------
        >>> import polars as pl
        >>> import foldwise as fw
        >>> table = pl.DataFrame({"id": ["a", "b", "c", "d"], "x": [0.5, 1.5, 2.5, 3.5]})
        >>> fw.Folds(2, repeats=2, id="id").plan(table).frame().columns
        ['id', 'fold', 'fold_2']
        """
        if self.ids is None:
            target_name = self.stratification_columns[0].name if self.stratification_columns else None
            row_numbers = make_row_numbers(len(self.resampling.used_mask))
            columns = [row_numbers, *self.to_fold_columns(), compute_row_checksums(self.table, target_name)]
        else:
            columns = [self.ids, *self.to_fold_columns()]
        if self.existing_assignment:
            # A file without strata keeps its columns, so that a program that joins it never receives the target.
            if self.existing_assignment.fold_file.stratum_columns:
                columns += [strata.labels for strata in self.existing_assignment.strata]
        elif self.records_strata:
            columns += map(format_strata, self.stratification_columns)
        # A run excludes a fold file's group column, so a column that is also a feature is not written.
        if self.row_groups and self.row_groups.has_user_labels and self.row_groups.is_id:
            columns.append(self.row_groups.to_column())
        frame = pl.DataFrame(columns)
        if include_absent and self.existing_assignment:
            return self.existing_assignment.append_absent_rows(frame)
        return frame

    def write(self, path: StrPath, force: bool = False, *, out_table: str | None = None) -> None:
        """Write the fold file or table atomically, including the rows that only the `extend` file has.

        Parameters
        ----------
        path : str or path-like
            The output file, whose extension selects the format, or a database URL.
        force : bool, default=False
            Whether to replace an existing file that has different contents, or an existing table.
        out_table : str, optional
            The table to create, if `path` is a database.

        Examples
        --------
        >>> import tempfile
        >>> import foldwise as fw
        >>> X = [[0.5], [1.5], [2.5], [3.5]]
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     fw.Folds(2).plan(X).write(f"{directory}/folds.csv")
        ...     fw.Folds(given=f"{directory}/folds.csv").plan(X).describe()
        '2-fold, from folds.csv'
        """
        destination = resolve_output(path, out_table)
        frame = self.frame(include_absent=True)
        if isinstance(destination, DatabaseTable):
            from foldwise.io.database.writing import TableWriter

            table_writer = TableWriter(destination, force=force, overwrite_hint=EXTEND_HINT)
            table_writer.write_chunks([frame], self.list_integer_candidates())
            return
        with make_table_writer(destination, force=force, overwrite_hint=EXTEND_HINT).stage_file() as temp_path:
            write_table(frame, temp_path)

    def list_integer_candidates(self) -> list[str]:
        """Return the ID and group columns of `frame`, unless they were read from text columns of a database."""
        frame_names = {} if self.ids is None else {self.ids.name: self.ids.name}
        if self.row_groups and self.row_groups.has_user_labels:
            frame_names[self.row_groups.name] = GROUP_COLUMN_PREFIX + self.row_groups.name
        return [frame_name for name, frame_name in frame_names.items() if name not in self.table.database_text_columns]

    def update_extended_file(self) -> None:
        """Add the new rows to the `extend` file or table. Do nothing if the plan extends no file."""
        if self.existing_assignment is not None:
            self.existing_assignment.update_file(self.frame())
