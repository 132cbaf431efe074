"""Sentences about how a run was tested: the rows behind each figure, and the method of its intervals."""

from collections.abc import Iterator

from foldwise.evaluation.record import RunRecord
from foldwise.reporting.text.metrics import get_inline_title
from foldwise.splitting.planning import ALTERNATIVE_FOLD_COUNT
from foldwise.stats.intervals import TRAINING_OVERLAP_FACTOR
from foldwise.utils.formatting import format_score, pluralize

SCHEME_ADJECTIVES = {"bootstrap": "out-of-bag", "kfold": "cross-validated", "loo": "cross-validated"}
ESTIMATION_QUALIFIERS = {
    "new values": ", each with an unseen value",
    "corrected": ", corrected for selection bias",
    "nested": ", by nested cross-validation",
}


def has_test_set(record: RunRecord) -> bool:
    """Return whether the run selected on a validation set and estimated on a separate test set."""
    return record.scores.estimation_method == "final part"


def is_single_split(record: RunRecord) -> bool:
    """Return whether the run trained on one holdout split."""
    return record.search is not None and record.search.design.split_count == 1


def describe_scored_rows(record: RunRecord) -> str:
    """Return a phrase for the rows behind the estimates, the curves and the profit."""
    return _describe_unweighted_rows(record) + _get_weighting_suffix(record)


def _get_weighting_suffix(record: RunRecord) -> str:
    is_weighted = not record.predictions.is_empty() and record.get_prediction_column("weight") is not None
    return " (weighted)" if is_weighted else ""


def _describe_unweighted_rows(record: RunRecord) -> str:
    if record.model_file is not None:
        return "the rows that its run held out"
    row_count = record.scored_row_count
    if has_test_set(record):
        return f"the {pluralize(row_count, 'row')} of the test set"
    if is_single_split(record):
        return f"the {pluralize(row_count, 'test row')}"
    if row_count == record.data.row_count:
        return f"all {pluralize(row_count, 'row')}"
    return f"the {pluralize(row_count, 'row')} that were scored"


def describe_selection_rows(record: RunRecord) -> str:
    """Return a phrase for the rows on which candidates and models were compared."""
    if has_test_set(record):
        return (
            f"the {pluralize(record.require_search().design.validation_row_count, 'row')} of the validation set"
            + _get_weighting_suffix(record)
        )
    return describe_scored_rows(record)


def describe_selection_metric(record: RunRecord) -> str:
    """Return a phrase for the score that ranked the candidates, such as "cross-validated log loss"."""
    metric_title = get_inline_title(record.scores.metric_name)
    if is_single_split(record):
        return f"{metric_title} on {describe_selection_rows(record)}"
    return f"{SCHEME_ADJECTIVES.get(record.require_search().design.scheme, 'held-out')} {metric_title}"


def format_estimate_heading(record: RunRecord) -> str:
    """Return the heading of the summary's table of estimates."""
    if record.model_file is not None:
        return "Expected on new rows, as its run estimated"
    scored_rows = describe_scored_rows(record)
    if record.external_scores is not None:
        return f"On {scored_rows}. It applies to new rows only if the scores' model was not trained on these"
    return f"Expected on new rows, from {scored_rows}{ESTIMATION_QUALIFIERS.get(record.scores.estimation_method, '')}"


def describe_value_estimates(record: RunRecord) -> str:
    """State the scores for new and for known values of an ambiguous column, or return "" if the run has none."""
    search = record.search
    if search is None or not search.value_estimates:
        return ""
    metric_name = "auc" if record.data.classes else "r2"
    new_score = format_score(search.value_estimates["new"][metric_name].value)
    known_score = format_score(search.value_estimates["known"][metric_name].value)
    return (
        f'The {get_inline_title(metric_name)} is {new_score} for rows with a new "{search.ambiguous_column}", '
        f"and {known_score} for rows with a known one."
    )


def _describe_new_value_folds(record: RunRecord) -> str:
    return (
        f"The selected model was then cross-validated on {ALTERNATIVE_FOLD_COUNT} folds that keep each value of "
        f'"{record.require_search().ambiguous_column}" whole, and the figures come from those folds.'
    )


def describe_testing(record: RunRecord) -> str:
    """Explain to a general reader how the rows were split and scored."""
    if record.external_scores is not None:
        return "The scores come from another tool. They apply to new rows only if its model was not trained on these."
    if record.validation is not None:
        return "The saved model scored these rows unchanged. They were not used for training or selection."
    return " ".join(filter(None, [*_describe_splits(record), _describe_selection_bias(record)]))


def _describe_splits(record: RunRecord) -> Iterator[str]:
    design = record.require_search().design
    training_rows = "earlier rows only" if design.is_time_ordered else "other rows"
    tested_rows = f"{design.test_row_count:,} of the {pluralize(record.data.row_count, 'row')}"
    if is_single_split(record):
        subject = f"{tested_rows}, the test set," if has_test_set(record) else tested_rows
        yield f"There was one split: {subject} were scored by a model trained on {training_rows}."
    elif design.scheme == "kfold":
        fold_count = design.split_count // design.repeat_count
        yield f"The rows were split into {fold_count:,} folds, and each fold was scored by a model trained without it."
        if design.repeat_count > 1:
            yield f"That was done {design.repeat_count:,} times."
    elif design.scheme == "loo":
        unit_name = "row" if design.split_count >= record.data.row_count else "group"
        yield f"Each {unit_name} in turn was held out, and scored by a model trained without it."
    elif design.scheme == "bootstrap":
        yield f"A model was trained on each of {design.split_count:,} bootstrap samples, and scored the other rows."
        if design.is_bagged:
            yield "Each row's score is the mean of those."
    else:
        yield f"In each of {design.split_count:,} splits, a model trained on {training_rows} scored the test rows."
    if "unit" in record.analysis.row_metadata.columns and not design.is_time_ordered:
        yield "No group had rows on both sides of a split."
    if not is_single_split(record) and design.test_row_count < record.data.row_count:
        yield f"In all, {tested_rows} were scored."
    if design.is_time_ordered:
        yield "The figures are for the next period."


def _describe_selection_bias(record: RunRecord) -> str:
    if record.scores.estimation_method == "new values":
        return _describe_new_value_folds(record)
    candidate_count = len(record.require_search().candidates)
    if candidate_count == 1:
        return ""
    match record.scores.estimation_method:
        case "corrected":
            return f"The figures are corrected for selecting among {candidate_count:,} candidates on the same rows."
        case "nested":
            return "The whole search was repeated inside each fold, so no row helped to select its own model."
        case "final part":
            return f"The model was selected on {describe_selection_rows(record)}, so there is no selection bias."
    return ""


def describe_correction_method(record: RunRecord) -> str:
    """State for a methods paragraph how selection bias was removed, or return "" if there was none."""
    match record.scores.estimation_method:
        case "corrected":
            return (
                "Estimates were corrected for selection bias by repeating the selection on resamples of the "
                "out-of-fold predictions and measuring how far its score fell on the out-of-bag rows "
                "(a form of bootstrap bias correction)."
            )
        case "new values":
            return _describe_new_value_folds(record)
        case "nested":
            return "Performance was estimated by nested cross-validation, with the whole search repeated in each fold."
        case "final part":
            test_rows = describe_scored_rows(record)
            return f"Performance was measured once, on {test_rows}, which were not used for training or selection."
    return ""


def describe_interval_method(record: RunRecord) -> Iterator[str]:
    """Yield the sentences of a methods paragraph on how the confidence intervals were computed."""
    clusters = []
    if "unit" in record.analysis.row_metadata.columns:
        clusters.append("groups")
    if record.is_trained and record.scored_row_count < len(record.predictions):
        clusters.append("each row's repeated predictions")
    sentence = "Approximate 95% intervals come from a jackknife"
    if clusters:
        sentence += f" that keeps {' and '.join(clusters)} together"
    if record.search is None:
        yield f"{sentence}."
        return

    design = record.search.design
    reason = "the randomness of training" if is_single_split(record) else "overlapping training sets"
    sentence += f", with the standard error multiplied by {TRAINING_OVERLAP_FACTOR} for {reason}"
    if design.scheme in ("kfold", "loo"):
        sentence += ", or by more where training varied much from fold to fold"
    yield f"{sentence}."
    if design.scheme == "time" and design.split_count > 1:
        yield "Each fold was weighted by the square of its number of training rows."
    if design.is_time_ordered:
        yield (
            "Intervals were extended to a prediction interval for the next period, from the spread of past periods' "
            "scores. The baseline was fitted on past rows only."
        )


def describe_paired_test(record: RunRecord) -> str:
    """Return a phrase for the test by which the run's models were compared."""
    block_count = record.require_search().design.block_count
    if is_single_split(record):
        blocks = f"{block_count} blocks" if block_count else "blocks"
        return f"a paired t test over {blocks} of {describe_selection_rows(record)}"
    test_name = "Nadeau and Bengio's corrected t test"
    if block_count is None:
        return test_name
    return f"{test_name} over {block_count} blocks of rows" if block_count else f"{test_name} over the splits"
