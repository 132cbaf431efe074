"""The output of `foldwise folds`, as text and as JSON."""

from typing import Any

from foldwise.io import Table
from foldwise.io.column_names import is_id_column_name
from foldwise.io.database.location import DatabaseTable, format_location
from foldwise.splitting import FoldPlan
from foldwise.splitting.group_detection.columns import is_row_identifier
from foldwise.splitting.outputs import FoldOutputs
from foldwise.splitting.summary import FoldSummary, compute_fold_roles, summarize_folds
from foldwise.utils.console import format_table
from foldwise.utils.formatting import format_score, pluralize
from foldwise.utils.messages import Message, MessageLike, Param, join_messages

MAX_PRINTED_FOLDS = 20
MAX_JSON_FOLDS = 100
MAX_PRINTED_MODELS = 10
MAX_PRINTED_CLASSES = 8
ROLE_LABELS = {"test": "TEST", "": "-"}


def build_fold_plan_payload(plan: FoldPlan, table: Table, outputs: FoldOutputs, seed: int) -> dict[str, Any]:
    """Return the summary of a fold plan that `--json` prints."""
    fold_summaries, fold_count = summarize_folds(plan, MAX_JSON_FOLDS)
    payload = {
        "rows": plan.row_count,
        "rows_without_target": table.row_count - plan.row_count,
        "scheme": plan.scheme,
        "description": plan.describe(),
        "k": fold_count,
        "repeats": plan.repeat_count,
        "splits": len(plan),
        "seed": seed,
        "folds": fold_summaries,
        "findings": [{"code": code, "message": message} for code, message in plan.findings],
        "out": format_location(outputs.fold_location) if outputs.fold_location else None,
        "table": str(outputs.table_writer.path) if outputs.table_writer else None,
    }
    if isinstance(outputs.fold_location, DatabaseTable):
        payload["out_table"] = outputs.fold_location.name
    if assignment := plan.existing_assignment:
        payload["extended"] = {
            "kept": assignment.matched_row_count,
            "new": table.row_count - assignment.matched_row_count,
            "absent": assignment.absent_rows.height,
        }
    payload["notes"] = _list_notes(plan, table, payload)
    is_increment = assignment is not None and assignment.is_increment
    has_roles = plan.scheme in ("kfold", "loo", "time") and fold_count <= MAX_PRINTED_MODELS and not is_increment
    payload["roles"] = compute_fold_roles(plan, fold_count) if has_roles else []
    return payload


def format_fold_plan(plan: FoldPlan, table: Table, payload: dict[str, Any]) -> Message:
    """Return the text summary of a fold plan, given its `build_fold_plan_payload`."""
    fold_count = payload["k"]
    lines: list[MessageLike] = [t"{pluralize(plan.row_count, 'row')} of {table.source_name}: {plan.describe()}."]
    lines += payload["notes"]
    if plan.scheme != "loo" or plan.group_codes is not None:
        fold_heading = "Sample" if plan.scheme == "bootstrap" else "Fold"
        lines += ["", _format_fold_table(payload["folds"][:MAX_PRINTED_FOLDS], fold_heading)]
        if fold_count > MAX_PRINTED_FOLDS:
            lines.append(f"... and {fold_count - MAX_PRINTED_FOLDS:,} more.")
    if payload["roles"]:
        lines += ["", _format_role_table(payload["roles"])]
    if plan.scheme == "time":
        lines.append("The earliest rows are in fold 0, which is used only for training.")
    if plan.final_test_indices is not None:
        lines.append(
            "Select is the validation set (testing in SPSS Modeler), which is used for model selection. "
            "Final is the test set (validation in SPSS Modeler), which is scored once."
        )
    if plan.repeat_count > 1 and plan.scheme in ("kfold", "holdout"):
        lines.append(f"This is the first of {plan.repeat_count} repeats.")
    lines.append("")
    lines += [t"Note: {finding['message']}" for finding in payload["findings"]]
    fold_location = DatabaseTable(payload["out"], payload["out_table"]) if "out_table" in payload else payload["out"]
    lines += [f"Wrote {location}" for location in (fold_location, payload["table"]) if location]
    return join_messages("\n", lines)


def _list_notes(plan: FoldPlan, table: Table, payload: dict[str, Any]) -> list[Message]:
    lines: list[MessageLike] = []
    if excluded_row_count := payload["rows_without_target"]:
        lines.append(f"Excluded below because the target is missing: {pluralize(excluded_row_count, 'row')}.")
    if plan.scheme == "kfold":
        if not plan.stratification_columns:
            lines.append(
                t"The folds are not stratified. To stratify them, use {Param('target')} or {Param('stratify')}."
            )
        if plan.ids is None and (id_column := _detect_id_column(table)):
            lines.append(
                t"Rows are identified by position, so these folds cannot be extended. "
                t"To allow that, use {Param('id', id_column)}."
            )
    if row_counts := payload.get("extended"):
        lines.append(
            f"Rows that kept their fold: {row_counts['kept']:,}. New: {row_counts['new']:,}. "
            f"Absent from the table, and retained in the fold file: {row_counts['absent']:,}."
        )
    return list(map(Message, lines))


def _detect_id_column(table: Table) -> str | None:
    """Return the first column whose name and values are both those of a row identifier."""
    for name in table.columns:
        if is_id_column_name(name) and is_row_identifier(table.get_column(name)):
            return name
    return None


def _format_fold_table(summaries: list[FoldSummary], fold_heading: str) -> MessageLike:
    """Return a table of each fold's size, class fractions and column means."""
    first_summary = summaries[0]
    columns = [
        (fold_heading, [f"{summary.fold} {summary.part or ''}" for summary in summaries]),
        ("Rows", [f"{summary.rows:,}" for summary in summaries]),
    ]
    if first_summary.groups is not None:
        columns.append(("Groups", [f"{summary.groups:,}" for summary in summaries]))
    if first_summary.train is not None:
        columns.append(("Trained on", [f"{summary.train:,}" for summary in summaries]))
    classes = [(name, label) for name, class_counts in first_summary.classes.items() for label in class_counts]
    for name, label in classes[:MAX_PRINTED_CLASSES]:
        is_unambiguous = len(first_summary.classes) == 1 and not label.isdigit()
        fractions = [f"{summary.classes[name][label] / max(1, summary.rows):.1%}" for summary in summaries]
        columns.append((label if is_unambiguous else f"{name}={label}", fractions))
    for name in first_summary.means:
        columns.append((f"Mean {name}", [format_score(summary.means[name]) for summary in summaries]))

    header = [heading for heading, _ in columns]
    cell_rows = zip(*(cells for _, cells in columns), strict=True)
    text = format_table(header, cell_rows, right_aligned=range(1, len(header)))
    omitted_count = len(classes) - MAX_PRINTED_CLASSES
    if omitted_count > 0:
        return t"{text}\n{Param('json')} also counts the other {pluralize(omitted_count, 'class', 'classes')}."
    return text


def _format_role_table(role_matrix: list[list[str]]) -> str:
    """Return a table of whether each model trains or is tested on each fold."""
    header = ["Fold", *map(str, range(1, len(role_matrix) + 1))]
    cell_rows = [
        [f"Model {model_number}", *(ROLE_LABELS.get(role, role) for role in roles)]
        for model_number, roles in enumerate(role_matrix, 1)
    ]
    return format_table(header, cell_rows, right_aligned=range(1, len(header)))
