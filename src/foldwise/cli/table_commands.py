"""The commands that process a table without training: `inspect` and `folds`."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from foldwise.cli.options import (
    DataArgument,
    ForceOption,
    JsonOption,
    NoStratifyOption,
    QuietOption,
    add_options,
    pop_fold_options,
)
from foldwise.cli.output import configure_logging, logger, print_output
from foldwise.config import FoldOptions, Option, ReadOptions
from foldwise.config.option_spec import check_choice
from foldwise.config.run_config import FoldsOption, IdOption, OutTableOption, SeedOption, TaskOption
from foldwise.utils.atomic_write import expand_path, lock_file
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import join_messages

if TYPE_CHECKING:
    from foldwise.dataset.exclusions import Exclusion
    from foldwise.io import Table
    from foldwise.splitting import FoldPlan, Folds

TargetOption = Annotated[str | None, Option("The column to stratify on.", "Columns", "COL")]
FoldFileOption = Annotated[str | None, Option("The fold file to write, or a database.", "Running", "FILE|URL")]
PreviewOption = Annotated[
    bool, Option("Also show the first rows and, in JSON, the distributions.", "Report", cli_type=bool)
]
RawOption = Annotated[
    bool, Option("Show only the first lines as stored, even if they cannot be parsed.", "Report", cli_type=bool)
]
OutputTableOption = Annotated[
    Path | None, Option("Write the table with a fold column: .csv, .parquet or .sav.", "Running", "FILE", Path)
]


@add_options(ReadOptions)
def inspect_table(
    data: DataArgument,
    id: IdOption = None,
    preview: PreviewOption = False,
    raw: RawOption = False,
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Show how a table is parsed: each column's type, values and role, and what was skipped or inferred."""
    from foldwise.dataset.feature_screening import assign_column_roles
    from foldwise.io import load_table
    from foldwise.io.preview import compute_distribution, preview_parsed_rows, preview_stored_rows
    from foldwise.io.summary import format_table_summary, summarize_table

    configure_logging(quiet)
    if raw:
        stored_rows = preview_stored_rows(data, ReadOptions(**options))
        print_output("" if json else stored_rows.format_rows(), {"preview": stored_rows}, json)
        return
    table = load_table(data, ReadOptions(**options), raw_columns=[] if id is None else [id])
    roles = {name: _describe_role(exclusion) for name, exclusion in assign_column_roles(table, id).items()}
    summary = summarize_table(table, roles)
    text = "" if json else format_table_summary(summary, include_notes=not quiet)
    if preview:
        summary["preview"] = preview_parsed_rows(table)
        for column in summary["columns"]:
            if column["kind"] in ("number", "date"):
                column |= compute_distribution(table.get_column(column["name"]))
        text = "" if json else join_messages("\n\n", [text, summary["preview"].format_rows()])
    print_output(text, summary, json)


@add_options(FoldOptions, ReadOptions)
def assign_folds(
    data: DataArgument,
    target: TargetOption = None,
    task: TaskOption = None,
    id: IdOption = None,
    folds: FoldsOption = None,
    no_stratify: NoStratifyOption = False,
    out: FoldFileOption = None,
    out_table: OutTableOption = None,
    table: OutputTableOption = None,
    force: ForceOption = False,
    seed: SeedOption = 0,
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Assign rows to folds, and write them to a file or table that any tool can join on."""
    from foldwise.cli.folds_summary import build_fold_plan_payload, format_fold_plan
    from foldwise.io.database.location import is_database, resolve_output
    from foldwise.io.loading import read_raw_table
    from foldwise.splitting import Folds
    from foldwise.splitting.files.fold_file import FoldsChangedError
    from foldwise.splitting.outputs import FoldOutputs

    configure_logging(quiet)
    check_choice("task", task, TaskOption)
    if folds is not None:
        options["folds"] = folds
    splitter = pop_fold_options(options, no_stratify) or Folds()
    read_options = ReadOptions(**options)

    inputs = [(data, read_options.query), (folds, splitter.folds_table), (read_options.catalog, None)]
    fold_location = resolve_output(out or "", out_table) if out or out_table else None
    extended = splitter.extended_location
    outputs = FoldOutputs.from_locations(inputs, fold_location, expand_path(table) if table else None, extended, force)
    # A second run of a query may return other rows, or the same ones in another order.
    source = read_raw_table(data, read_options, lambda _: True) if table and is_database(data) else data
    input_table = _load_split_table(source, read_options, splitter, target=target, id_column=id)

    locked_path = extended if isinstance(extended, Path) and extended.is_file() and not outputs.fold_writer else None
    with lock_file(locked_path) if locked_path else nullcontext():
        while True:
            plan = _build_plan(splitter, input_table, target=target, task=task, id_column=id, seed=seed)
            # Each failure means that another extension of the table succeeded, so plan again with its rows.
            with suppress(FoldsChangedError):
                outputs.write_outputs(plan, source, read_options)
                break
    for note in input_table.notes:
        logger.warning(note)
    payload = build_fold_plan_payload(plan, input_table, outputs, seed)
    print_output("" if json else format_fold_plan(plan, input_table, payload), payload, json)


def _describe_role(exclusion: Exclusion | None) -> dict[str, str]:
    """Return the keys that `inspect` reports for a column with this exclusion."""
    if exclusion is None:
        return {"role": "feature"}
    return {"role": "id" if exclusion.code in ("id", "inferred_id") else "excluded", "reason": exclusion.reason}


def _load_split_table(
    data: Any, read_options: ReadOptions, splitter: Folds, *, target: str | None, id_column: str | None
) -> Table:
    """Load a table, checking that it has the columns that determine the folds."""
    from foldwise.io import load_table

    split_columns = (target, id_column, splitter.time, *splitter.stratify_columns, *splitter.verbatim_columns)
    return load_table(
        data,
        read_options,
        raw_columns=[*filter(None, [id_column]), *splitter.verbatim_columns],
        required_columns=[name for name in split_columns if name is not None],
    )


def _build_plan(
    splitter: Folds, table: Table, *, target: str | None, task: str | None, id_column: str | None, seed: int
) -> FoldPlan:
    """Build the fold plan. With a target, it is stratified, and rows with a missing target are not counted."""
    from foldwise.splitting import build_fold_plan, is_classification_target

    target_values = None
    used_mask = None
    is_classification = False
    # The outcomes of new rows may not be known yet.
    if target is not None and (splitter.extend is None or table.get_column(target).count()):
        target_values = table.get_column(target)
        if target_values.count() == 0:
            raise InputError(
                f'The target "{target_values.name}" is missing in every row of {table.source_name}. '
                "Choose another column."
            )
        used_mask = target_values.is_not_null().to_numpy()
        is_classification = task == "classification" if task else is_classification_target(table, target)
    return build_fold_plan(
        splitter,
        table,
        target=target_values,
        is_classification=is_classification,
        used_mask=used_mask,
        id_column=id_column,
        seed=seed,
        allow_empty_folds=True,
    )
