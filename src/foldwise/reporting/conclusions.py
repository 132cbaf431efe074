"""The conclusions at the top of the summary and the report: the headlines, the findings and the key points."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from foldwise.diagnostics.findings import is_worse_than_baseline
from foldwise.evaluation.out_of_fold.folds import assess_fold_stability
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.reporting.text import decision_threshold, model_comparison, model_selection, validation_scheme
from foldwise.reporting.text.metrics import (
    MetricSummary,
    format_percent,
    format_range,
    format_range_fraction,
    format_target_range,
    get_metric_title,
    summarize_metric,
    summarize_positive_class,
)
from foldwise.utils.finding import NOTE, SEVERITIES, Finding
from foldwise.utils.formatting import format_names, format_score, pluralize

MAX_MAIN_FEATURES = 3
FOLD_STABILITY_TEMPLATES = {
    "unstable": "The folds disagree. {score_range}, which is more than sampling error explains.",
    "negligible_spread": "The folds are stable. {score_range}.",
    "small_folds": "{score_range}. With about {fold_size} rows in each, folds differ widely by sampling error alone.",
    "untestable": "{score_range}. They are too few, or too different, to test whether that is sampling error.",
    "excess_spread": "The folds are fairly stable. {score_range}, a little more than sampling error usually gives.",
    "stable": "The folds are stable. {score_range}, which is within sampling error at about {fold_size} rows in each.",
}


def list_headlines(oof: OutOfFoldPredictions) -> list[str]:
    """Return the main conclusions, the most important first."""
    record = oof.record
    verdict = _describe_serious_finding(record) if record.validation is None else record.validation.verdict
    headlines = [
        verdict,
        validation_scheme.describe_value_estimates(record),
        model_comparison.describe_best_model(record),
        model_comparison.describe_reference_comparison(record),
        "" if verdict else _describe_skill(oof),
        model_selection.describe_best_candidate(record),
    ]
    return [headline for headline in headlines if headline]


def _describe_serious_finding(record: RunRecord) -> str:
    """Return the sentence that replaces the default headline, or "" if no finding calls for one."""
    first_findings = {finding.code: finding for finding in reversed(record.findings)}
    if "leak" in first_findings:
        return f"Do not trust these scores yet, as the target may have leaked: {first_findings['leak'].message}"
    if "row_leakage" in first_findings:
        return "Do not trust these scores yet, as the test rows are not independent of the training rows."
    if "reversed_score" in first_findings:
        return f'The score is reversed: "{record.data.pos_label}" gets the lower values.'
    if "no_better_than_baseline" in first_findings:
        estimate = record.scores.estimates["auc" if record.data.classes else "r2"]
        comparison = "worse" if is_worse_than_baseline(estimate) else "not clearly better"
        return f"{model_comparison.get_subject_name(record)} is {comparison} than the baseline."
    return ""


def _describe_skill(oof: OutOfFoldPredictions) -> str:
    record = oof.record
    estimates = record.scores.estimates
    subject = model_comparison.get_subject_name(record)
    weighting = ", by weight" if oof.is_weighted else ""
    if record.data.pos_label is not None and oof.positive_ranking.positive_weight:
        # The depth at which a perfect ranking would have found every positive row, to the nearest decile.
        depth = np.clip(round(oof.positive_rate, 1), 0.1, 0.5)
        [gain] = oof.positive_ranking.compute_quantile_table(np.array([depth]))["gain"]
        positives = f'rows where "{record.data.target_name}" is "{record.data.pos_label}"'
        return f"The {depth:.0%} of rows with the highest scores hold {gain:.0%} of all {positives}{weighting}."
    if "accuracy" in estimates:
        return f"{subject} predicts the correct class for {estimates['accuracy'].value:.1%} of rows{weighting}."
    if record.data.classes:
        return f"{subject} ranks the classes with an AUC of {format_score(estimates['auc'].value)}{weighting}."
    mae = estimates["mae"]
    mae_title = "weighted mean absolute error" if oof.is_weighted else "mean absolute error"
    error = format_score(mae.value)
    if range_fraction := format_range_fraction(oof, "mae"):
        error += f" ({range_fraction} of its range)"
    baseline = format_score(mae.baseline)
    return f'The {mae_title} in "{record.data.target_name}" is {error}, against {baseline} for the baseline.'


def get_warnings(record: RunRecord) -> list[Finding]:
    """Return the findings that affect the reliability of the scores, the most severe first."""
    warnings = [finding for finding in record.findings if finding.weight != NOTE]
    return sorted(warnings, key=lambda finding: SEVERITIES.index(finding.weight))


def get_notes(record: RunRecord) -> list[Finding]:
    """Return the other findings, except those on search ranges, which are shown beside the selected candidate."""
    has_range_diagnostics = record.search is not None and bool(record.search.range_diagnostics)
    notes = [finding for finding in record.findings if finding.weight == NOTE]
    return [note for note in notes if not (has_range_diagnostics and note.code == "edge_of_range")]


def iter_key_points(oof: OutOfFoldPredictions) -> Iterator[tuple[str, str]]:
    """Yield the heading and the text of each point of the report's overview."""
    record = oof.record
    yield "Target", _describe_target(oof)
    if record.is_trained:
        yield "Model", model_selection.describe_final_model(record)
    yield "Performance", _describe_performance(oof)
    if profit := decision_threshold.describe_threshold_profit(record):
        yield "Profit", f"{decision_threshold.describe_decision_rule(record)}. {profit}"
    if main_features := describe_main_features(record):
        yield "Main features", main_features
    if oof.is_weighted:
        yield "Weights", "Scores, rates, curves and profit are weighted. Numbers of rows in sentences are not."
    if record.search is not None and record.search.range_diagnostics:
        yield "Search ranges", "\n".join(model_selection.describe_search_ranges(record))
    yield "Testing", validation_scheme.describe_testing(record)
    if record.validation is None:
        yield "Stability", describe_fold_stability(oof)


def describe_main_features(record: RunRecord) -> str:
    """Name the features with the largest significant permutation importance, or return "" if there are none."""
    if record.explanation is None or record.explanation.importance.is_empty():
        return ""
    feature_names = record.explanation.importance.filter(pl.col("low") > 0)["input"].head(MAX_MAIN_FEATURES)
    return f"The model relies most on {format_names(feature_names)}." if len(feature_names) else ""


def _describe_target(oof: OutOfFoldPredictions) -> str:
    record = oof.record
    data = record.data
    if record.external_scores is not None:
        basis = f"scored by {format_names(record.external_scores.column_names)}"
    else:
        basis = f"from {pluralize(len(data.feature_names), 'feature')}"
    basis += f", in {pluralize(data.row_count, 'row')} of {data.source_name}"
    if not data.classes:
        target_range = format_target_range(float(oof.y_true.min()), float(oof.y_true.max()))
        return f'The number "{data.target_name}", {basis}. Its range is {target_range}.'
    if data.pos_label is None:
        return f'Which of {len(data.classes)} classes "{data.target_name}" takes, {basis}.'
    return (
        f'Whether "{data.target_name}" is "{data.pos_label}", {basis}. That is the positive class: '
        f"{format_percent(oof.positive_rate)} of {validation_scheme.describe_scored_rows(record)}."
    )


def _format_with_interval(summary: MetricSummary) -> str:
    return f"{summary.value} (95% interval {summary.interval})"


def _describe_performance(oof: OutOfFoldPredictions) -> str:
    record = oof.record
    period = " so far" if record.is_time_ordered else ""
    if not record.data.classes:
        rmse = summarize_metric(record, "rmse")
        baseline = f"always predicting the mean{period} gives {rmse.baseline}"
        return f'The RMSE of "{record.data.target_name}" is {_format_with_interval(rmse)}; {baseline}.'

    sentences = [_describe_auc(oof), _describe_precision_and_recall(oof)]
    if "accuracy" in record.scores.estimates:
        accuracy = summarize_metric(record, "accuracy")
        subject = "Its accuracy"
        if oof.positive_class_estimates:
            subject += " over all classes"
        elif record.threshold is not None:
            subject += " at its threshold"
        sentences.append(
            f"{subject} is {_format_with_interval(accuracy)}; "
            f"always predicting the majority class{period} gives {accuracy.baseline}."
        )
    return " ".join(filter(None, sentences))


def _describe_auc(oof: OutOfFoldPredictions) -> str:
    """State the AUC as the probability of ranking a pair correctly, or return "" if it is undefined."""
    auc = oof.positive_class_estimates.get("auc", oof.record.scores.estimates["auc"])
    if not math.isfinite(auc.value):
        return ""
    frequency = f"{auc.value:.1%} of the time"
    if math.isfinite(auc.low):
        frequency += f" (95% interval {auc.low:.1%} to {auc.high:.1%})"
    if oof.record.data.pos_label is None:
        claim = f"It ranks a row of a class above a row of another {frequency}, as a mean over the classes"
    else:
        claim = f"It ranks a positive row above a negative one {frequency}"
    return f"{claim}; a random ranking gives 50%."


def _describe_precision_and_recall(oof: OutOfFoldPredictions) -> str:
    """State the recall and precision of a multiclass run's positive class, or return "" for another run."""
    summaries = summarize_positive_class(oof)
    if not summaries:
        return ""
    label = f'"{oof.record.data.pos_label}"'
    precision = f"{summaries['precision'].value} of its {label} predictions are correct"
    if math.isnan(oof.positive_class_estimates["precision"].value):
        precision = f"predicts no row as {label}"
    return f"It detects {summaries['recall'].value} of the positive rows, and {precision}."


def describe_fold_stability(oof: OutOfFoldPredictions) -> str:
    """State how much the fold scores differ, and whether sampling error explains it."""
    stability = assess_fold_stability(oof)
    if stability.status == "single_fold":
        return "The rows were scored as one set, so there are no folds to compare. Use the interval."
    if stability.status == "unscorable":
        return "The folds are too small to score separately. Use the interval."
    metric_title = get_metric_title(stability.metric_name)
    if len(oof.classes) > 2:
        metric_title = f"the mean {metric_title}"
    bounds = format_range(stability.scores.min(), stability.scores.max())
    return FOLD_STABILITY_TEMPLATES[stability.status].format(
        score_range=f"Across {len(stability.scores):,} folds, {metric_title} runs from {bounds}",
        fold_size=f"{stability.mean_fold_size:,.0f}",
    )
