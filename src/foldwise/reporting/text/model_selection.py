"""Sentences about what a search selected, why, and which candidates were equivalent."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from foldwise.estimators.params import TRAINER_PREFIX, format_params
from foldwise.evaluation.record import RunRecord
from foldwise.reporting.text.metrics import get_inline_title
from foldwise.reporting.text.validation_scheme import describe_selection_metric, describe_selection_rows, has_test_set
from foldwise.utils.formatting import format_param_value, format_score, join_with_and, pluralize

MAX_LISTED_PARAMS = 6  # The built-in candidates differ in more. The leaderboard shows them all.
MAX_LISTED_CANDIDATES = 4
MAX_LISTED_VALUES = 8
SELECTION_RULE_TEMPLATES = {
    "best": "The one with the best {} was selected.",
    "one-se": "The simplest within one standard error of the best {} was selected.",
    "blend": "They were ranked by {}, and combined with ensemble weights fitted to their out-of-fold predictions.",
}


def get_varied_columns(record: RunRecord) -> list[str]:
    """Return the parameter columns of the leaderboard that differ between candidates."""
    if record.search is None or len(record.search.candidates) < 2:
        return []
    leaderboard = record.search.candidates
    columns = leaderboard.columns
    param_columns = columns[columns.index("candidate") + 1 : columns.index("status")]
    return [name for name in param_columns if leaderboard[name].n_unique() > 1]


def get_param_name(column: str) -> str:
    """Return the hyperparameter name of a leaderboard column."""
    return column.removeprefix("param_").removeprefix(TRAINER_PREFIX)


def format_param_cell(cell: object) -> str:
    """Format a hyperparameter value from the leaderboard."""
    return "none" if cell is None else format_param_value(cell)


def format_status(status: str) -> str:
    """Return one word for why a candidate has no score."""
    word = status.split()[0].rstrip(":")
    return "pruned" if word == "dropped" else word


def is_tuned(record: RunRecord) -> bool:
    """Return whether some model had more than one candidate."""
    return record.search is not None and len(record.search.candidates) > max(1, len(record.search.model_estimates))


def is_grid_search(record: RunRecord) -> bool:
    """Return whether the candidates come from the user's values or ranges, rather than the built-in portfolio."""
    has_few_params = len(get_varied_columns(record)) <= MAX_LISTED_PARAMS
    return is_tuned(record) and (has_few_params or bool(record.require_search().range_diagnostics))


def get_final_candidates(record: RunRecord) -> list[int]:
    """Return the numbers of the candidates in the final model."""
    search = record.require_search()
    if search.selection_rule == "blend":
        return search.candidates.filter(pl.col("share") > 0)["candidate"].to_list()
    return [search.best_candidate_number]


def is_blend(record: RunRecord) -> bool:
    """Return whether the final model differs from the best single candidate."""
    return get_final_candidates(record) != [record.require_search().best_candidate_number]


def describe_candidate(record: RunRecord, candidate_number: int) -> str:
    """Name a candidate by its model, if there are several, and by the hyperparameters that the search varied."""
    leaderboard = record.require_search().candidates
    row: dict[str, Any] = leaderboard.row(by_predicate=pl.col("candidate") == candidate_number, named=True)
    columns = [name for name in get_varied_columns(record) if name != "model"]
    if "model" in row or "trainer" in columns:  # A null is then a parameter of another model or trainer.
        columns = [name for name in columns if row[name] is not None]
    params = {name.removeprefix("param_"): row[name] for name in columns}
    if len(params) > MAX_LISTED_PARAMS:
        top_level_params = {name: value for name, value in params.items() if "__" not in name}
        params = top_level_params or params
    phrases = [
        f"no {get_param_name(name)}" if value is None else format_params({name: value})
        for name, value in params.items()
    ]
    return ", ".join(filter(None, [row.get("model"), *phrases])) or record.scores.model_name


def describe_final_model(record: RunRecord) -> str:
    """State the type of the final model and how many candidates it was selected from, without hyperparameters."""
    search = record.require_search()
    final_rows = search.candidates.filter(pl.col("candidate").is_in(get_final_candidates(record)))
    model_names = final_rows.get_column("model", default=[record.scores.model_name])
    titles = dict.fromkeys(search.algorithm_descriptions.get(name, f'the model "{name}"') for name in model_names)
    title = " or ".join(titles)
    origin = f", selected from {len(search.candidates):,} candidates" if len(search.candidates) > 1 else ""
    if len(final_rows) > 1:
        return f"An ensemble of {len(final_rows)} models{origin}. Each is {title}."
    return f"{title[0].upper()}{title[1:]}{origin}."


def describe_selection(record: RunRecord) -> list[str]:
    """Return a phrase for the final model and, if it is an ensemble, one for the best single candidate."""
    search = record.require_search()
    candidate_total = pluralize(len(search.candidates), "candidate")
    if len(search.candidates) == 1:
        return [f"{format_params(search.best_params) or record.scores.model_name} (of {candidate_total})"]
    best_candidate = describe_candidate(record, search.best_candidate_number)
    if not is_blend(record):
        return [f"{best_candidate} (of {candidate_total})"]
    final_candidates = get_final_candidates(record)
    if len(final_candidates) > 1:
        final_model = f"an ensemble of {len(final_candidates)} of the {candidate_total}"
    else:
        final_model = f"{describe_candidate(record, final_candidates[0])} (of {candidate_total})"
    best_score = f"{get_inline_title(record.scores.metric_name)} {format_score(record.scores.best_score)}"
    return [final_model, f"Best single candidate: {best_candidate}, with {best_score}"]


def describe_selection_score(record: RunRecord) -> str:
    """State the final model's score on the rows that selected it, or return "" if it is unknown."""
    search = record.require_search()
    if search.selection_score is None:
        return ""
    score = f"{get_inline_title(record.scores.metric_name)} {format_score(search.selection_score)}"
    if len(get_final_candidates(record)) > 1:
        score += " for the ensemble"
    if has_test_set(record):
        score += f", on {describe_selection_rows(record)}"
    return f"Selection score: {score}. It is optimistically biased by selection."


def describe_selection_rule(record: RunRecord) -> str:
    """State the rule by which the final model was selected."""
    return SELECTION_RULE_TEMPLATES[record.require_search().selection_rule].format(describe_selection_metric(record))


def describe_best_candidate(record: RunRecord) -> str:
    """Return the headline of a grid search, or "" for any other run."""
    search = record.search
    if search is None or not is_grid_search(record) or search.selection_rule == "blend":
        return ""
    criterion = "the simplest near the best" if search.selection_rule == "one-se" else "the best"
    candidate = describe_candidate(record, search.best_candidate_number)
    return f"Of {len(search.candidates):,} candidates, {criterion} is {candidate}."


def describe_one_se_selection(record: RunRecord) -> str:
    """Compare the candidate of the one-standard-error rule with the best, or return "" under another rule."""
    search = record.require_search()
    if search.selection_rule != "one-se":
        return ""
    best_row = search.candidates.row(0, named=True)
    metric_title = get_inline_title(record.scores.metric_name)
    if best_row["candidate"] == search.best_candidate_number:
        return f"It has the best {metric_title}, and no simpler candidate is within one standard error of it."

    standard_error = ""
    simplicity = "it is simpler"
    standings = {row["candidate"]: row for row in search.standings.rows(named=True)}
    if standings:
        best_standing = standings[best_row["candidate"]]
        standard_error = f" ({format_score(best_standing['error'])})"
        if search.standings["parameters"].has_nulls():
            simplicity = "it comes earlier in the list, which stands for simplicity where sizes are unknown"
        else:
            weight_count = standings[search.best_candidate_number]["parameters"]
            simplicity = f"it has about {weight_count:,} weights, against {best_standing['parameters']:,}"
    return (
        f"Its {metric_title}, {format_score(record.scores.best_score)}, is within one standard error{standard_error} "
        f"of the best, {format_score(best_row[record.scores.metric_name])} "
        f"for {describe_candidate(record, best_row['candidate'])}, and {simplicity}."
    )


def get_equivalent_candidates(record: RunRecord) -> list[int]:
    """Return the other candidates that are not significantly worse than the best, or are within the margin of it."""
    search = record.require_search()
    if search.standings.is_empty():
        return []
    is_other = pl.col("candidate") != search.best_candidate_number
    return search.standings.filter("as_good", is_other)["candidate"].to_list()


def describe_equivalent_candidates(record: RunRecord) -> str:
    """List the candidates that are as good as the selected one, or return "" if none were compared."""
    if record.require_search().standings.is_empty() or not is_tuned(record):
        return ""
    candidate_numbers = get_equivalent_candidates(record)
    if not candidate_numbers:
        return "No other candidate is as good."
    names = [describe_candidate(record, number) for number in candidate_numbers[:MAX_LISTED_CANDIDATES]]
    if len(candidate_numbers) > len(names):
        names.append(f"and {len(candidate_numbers) - len(names):,} more")
    subject = "One other is" if len(candidate_numbers) == 1 else f"{len(candidate_numbers):,} others are"
    return f"{subject} as good, within sampling error: {'; '.join(names)}."


def describe_search_ranges(record: RunRecord) -> list[str]:
    """Return the verdict on the range of each varied hyperparameter."""
    diagnostics = record.require_search().range_diagnostics
    return [f"{diagnostic.message} {diagnostic.remedy}".rstrip() for diagnostic in diagnostics]


def describe_searched_values(record: RunRecord) -> Iterator[str]:
    """Yield the values of each varied hyperparameter, or their range if they are many."""
    for column in get_varied_columns(record):
        values = record.require_search().candidates.sort("candidate")[column].drop_nulls().unique(maintain_order=True)
        if column == "model" or len(values) < 2:
            continue
        name = get_param_name(column)
        if values.dtype.is_numeric() and len(values) > MAX_LISTED_VALUES:
            yield f"{name} from {format_param_value(values.min())} to {format_param_value(values.max())}"
        else:
            yield f"{name} = {join_with_and([format_param_value(value) for value in values])}"
