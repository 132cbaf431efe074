"""The text summary that the commands print and that `str(result)` returns."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from foldwise.diagnostics.drift import SCORE_LABEL
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.validation_curve import build_validation_curve
from foldwise.reporting import conclusions
from foldwise.reporting.tables import build_bootstrap_table
from foldwise.reporting.text import decision_threshold, model_selection, validation_scheme
from foldwise.reporting.text.constraints import describe_constraints
from foldwise.reporting.text.data import describe_exclusions, describe_task
from foldwise.reporting.text.learning_curve import describe_learning_curve
from foldwise.reporting.text.metrics import (
    format_metric_decimal,
    format_range,
    get_headline_metric_names,
    get_inline_title,
    get_metric_title,
    get_positive_class_title,
    get_qualified_title,
)
from foldwise.reporting.text.permutation_test import describe_permutation_test
from foldwise.reporting.text.validation_curve import describe_validation_curve
from foldwise.stats.calibration import CALIBRATION_TITLES
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import RateEstimate
from foldwise.utils.console import format_table
from foldwise.utils.finding import Finding
from foldwise.utils.formatting import escape_control_characters, format_names, format_score, pluralize

MAX_SEGMENT_LINES = 24
MAX_DRIFT_LINES = 12
LABEL_WIDTH = 10


def format_summary(record: RunRecord, oof: OutOfFoldPredictions | None) -> str:
    """Return the summary of a run. `oof` is None for a model file, which has no predictions."""
    sections = (
        conclusions.list_headlines(oof) if oof else (),
        _format_labeled("Status", [record.validation.status] if record.validation and record.validation.status else []),
        _format_data(record),
        _format_selection(record),
        _format_trainers(record),
        _format_estimates(record, oof) if record.validation is None else _format_validation_estimates(record, oof),
        _format_validation_curve(record),
        _format_refit_analyses(record),
        _format_threshold(record),
        _format_segments(record),
        _format_drift(record),
        _format_models(record),
        _format_comparisons(record),
        _format_bootstrap_estimates(record),
        _format_findings("Findings", conclusions.get_warnings(record)),
        _format_findings("Notes", conclusions.get_notes(record)),
    )
    paragraphs = ["\n".join(lines) for lines in sections]
    return escape_control_characters("\n\n".join(filter(None, paragraphs)))


def _format_labeled(label: str, lines: Sequence[str]) -> Iterator[str]:
    """Yield `lines` indented, with `label` in the margin of the first."""
    for index, line in enumerate(lines):
        margin = "" if index else label
        yield margin.ljust(LABEL_WIDTH) + line


def _format_indented_table(header: Sequence[str], cell_rows: Sequence[Sequence[str]]) -> str:
    return textwrap.indent(format_table(header, cell_rows), "  ")


def _format_with_interval(estimate: Estimate | RateEstimate | None) -> str:
    if estimate is None or math.isnan(estimate.value):
        return "-"
    return f"{format_score(estimate.value)} ({format_range(estimate.low, estimate.high)})"


def _format_data(record: RunRecord) -> Iterator[str]:
    yield from _format_labeled("Target", [f'"{record.data.target_name}": {describe_task(record)}'])
    if record.external_scores is not None:
        description = f"the score {format_names(record.external_scores.column_names)}"
    else:
        description = pluralize(len(record.data.feature_names), "feature")
    if record.data.row_count:
        description = f"{pluralize(record.data.row_count, 'row')} and {description} from {record.data.source_name}"
    yield from _format_labeled("Data", [description])
    if record.data.monotonic:
        yield from _format_labeled("Monotonic", [describe_constraints(record)])
    if record.model_file is not None:
        return
    yield from _format_labeled("Excluded", list(describe_exclusions(record)) or ["nothing"])
    if record.get_prediction_column("weight") is not None:
        yield from _format_labeled("Weights", ["all scores, rates and profits are weighted"])
    yield from _format_labeled("Reading", record.data.notes)
    if record.validation is None:
        yield from _format_labeled("Folds", [record.scores.scheme_description])


def _format_selection(record: RunRecord) -> Iterator[str]:
    search = record.search
    if search is not None and len(search.candidates) > 1:
        lines = [
            *model_selection.describe_selection(record),
            model_selection.describe_one_se_selection(record),
            model_selection.describe_equivalent_candidates(record),
            model_selection.describe_selection_score(record),
        ]
        yield from _format_labeled("Selected", [line for line in lines if line])
        yield from _format_labeled("Ranges", model_selection.describe_search_ranges(record))
    elif search is not None and not search.is_evaluation:
        yield from _format_labeled("Selected", model_selection.describe_selection(record))
    if record.model_file is None:
        yield from _format_labeled("Time", [f"{record.provenance.elapsed_seconds:.1f} s"])


def _format_trainers(record: RunRecord) -> Iterator[str]:
    search = record.search
    if search is None or len(search.cpu_seconds) < 2 or "trainer" not in search.candidates.columns:
        return
    metric_name = record.scores.metric_name
    best_scores: dict[str, float | None] = {}
    for trainer_repr, score in search.candidates.select("trainer", metric_name).drop_nulls("trainer").rows():
        trainer_name = trainer_repr.partition("(")[0].lower()
        best_scores.setdefault(trainer_name, score)  # The leaderboard is sorted, best first.
    cell_rows = [(name, format_score(score), f"{search.cpu_seconds[name]:.2f}") for name, score in best_scores.items()]
    yield "Each trainer's best selection score"
    yield _format_indented_table(("", get_metric_title(metric_name), "CPU seconds"), cell_rows)


def _get_positive_class_estimates(oof: OutOfFoldPredictions | None) -> dict[str, Estimate]:
    return {} if oof is None else oof.positive_class_estimates


def _format_estimates(record: RunRecord, oof: OutOfFoldPredictions | None) -> Iterator[str]:
    if not record.scores.estimates:
        return

    def format_cells(title: str, metric_name: str, estimate: Estimate) -> tuple[str, ...]:
        scores = (estimate.value, estimate.low, estimate.high, estimate.baseline)
        value, low, high, baseline = (format_metric_decimal(metric_name, score) for score in scores)
        return title, value, f"{low} to {high}", baseline

    positive_class_estimates = _get_positive_class_estimates(oof)
    cell_rows = [
        format_cells(get_positive_class_title(record, name), name, estimate)
        for name, estimate in positive_class_estimates.items()
    ]
    cell_rows += [
        format_cells(get_qualified_title(record, name), name, record.scores.estimates[name])
        for name in get_headline_metric_names(record)
    ]
    yield validation_scheme.format_estimate_heading(record)
    yield _format_indented_table(("", "Estimate", "95% interval", "Baseline"), cell_rows)
    if record.search is not None and record.search.corrected_estimates:
        metric_name = record.scores.metric_name
        corrected_score = format_score(record.search.corrected_estimates[metric_name].value)
        yield f"  Without nesting, the corrected {get_inline_title(metric_name)} is {corrected_score}."
    if record.search is not None and record.search.value_estimates:
        estimates = record.search.value_estimates
        value_rows = [
            (
                get_qualified_title(record, name),
                *(_format_with_interval(estimates[key][name]) for key in ("new", "known")),
            )
            for name in get_headline_metric_names(record)
        ]
        yield f'  By whether a row\'s "{record.search.ambiguous_column}" occurs in the training rows'
        yield _format_indented_table(("", "New value", "Known value"), value_rows)
    if positive_class_estimates and record.scores.estimation_method == "corrected":
        yield f'  Those for "{record.data.pos_label}" alone are not corrected.'
    if oof and oof.fold_count > 1:
        yield f"  {conclusions.describe_fold_stability(oof)}"


def _format_validation_estimates(record: RunRecord, oof: OutOfFoldPredictions | None) -> Iterator[str]:
    estimates = record.scores.estimates
    metric_names = [name for name in (*get_headline_metric_names(record), *CALIBRATION_TITLES) if name in estimates]
    if not metric_names:
        return
    cell_rows = [
        (get_positive_class_title(record, name), _format_with_interval(estimate), "-")
        for name, estimate in _get_positive_class_estimates(oof).items()
    ]
    for name in metric_names:
        development_cell = _format_with_interval(record.get_development_estimate(name))
        cell_rows.append((get_qualified_title(record, name), _format_with_interval(estimates[name]), development_cell))
    yield _format_indented_table(("", "New rows (95% interval)", "Development"), cell_rows)


def _format_validation_curve(record: RunRecord) -> Iterator[str]:
    if curve := build_validation_curve(record):
        yield f"Validation curve. {describe_validation_curve(curve)}"


def _format_refit_analyses(record: RunRecord) -> Iterator[str]:
    if record.learning_curve is not None:
        yield f"Learning curve. {describe_learning_curve(record.learning_curve, record.scores.metric_name)}"
    if record.permutation_test is not None:
        yield f"Permutation test. {describe_permutation_test(record.permutation_test, record.scores.metric_name)}"


def _format_threshold(record: RunRecord) -> Iterator[str]:
    point = record.analysis.operating_point
    if point is None or record.threshold is None:
        return
    sentences = [decision_threshold.describe_threshold(record), decision_threshold.describe_threshold_profit(record)]
    yield " ".join(filter(None, sentences))
    rates = decision_threshold.get_labeled_rates(point)
    cell_rows = [(title, _format_with_interval(rate)) for title, rate in rates.items()]
    yield _format_indented_table(("", "Estimate (95% interval)"), cell_rows)


def _format_segments(record: RunRecord) -> Iterator[str]:
    segments = record.analysis.segments[:MAX_SEGMENT_LINES]
    if not segments:
        return
    metric_name = "auc" if record.data.classes else "rmse"
    cell_rows = [
        (
            segment.column,
            segment.level,
            f"{segment.rows:,}",
            _format_with_interval(segment.estimate[metric_name]),
            "small sample" if segment.thin else "",
        )
        for segment in segments
    ]
    yield "Each segment" if len(segments) == len(record.analysis.segments) else f"The first {len(segments)} segments"
    yield _format_indented_table(("", "", "Rows", get_metric_title(metric_name), ""), cell_rows)


def _format_drift(record: RunRecord) -> Iterator[str]:
    validation = record.validation
    if validation is None:
        return
    cell_rows = [] if validation.score_psi is None else [(SCORE_LABEL, f"{validation.score_psi:.3f}", "", "")]
    for row in validation.drift[:MAX_DRIFT_LINES].rows(named=True):
        cell_rows.append((row["column"], f"{row['psi']:.3f}", row["status"], row.get("change", "")))
    if cell_rows:
        yield "Drift, as the population stability index"
        yield _format_indented_table(("", "PSI", "Status", "Largest increase"), cell_rows)


def _format_comparisons(record: RunRecord) -> Iterator[str]:
    cell_rows = [
        (
            f"{comparison['model']} - {comparison['against']}",
            f"{format_score(comparison['difference'])} ({format_range(comparison['low'], comparison['high'])})",
            f"t = {comparison['t']:.3g}",
            format_score(comparison["margin"]),
            *(f"{comparison[outcome]:.0%}" for outcome in ("better", "equivalent", "worse")),
        )
        for comparison in record.model_comparisons.rows(named=True)
    ]
    if cell_rows:
        metric_title = get_inline_title(record.scores.metric_name)
        yield f"Differences in {metric_title}, by {validation_scheme.describe_paired_test(record)}"
        yield _format_indented_table(("", "", "", "Margin", "Better", "Equivalent", "Worse"), cell_rows)


def _format_models(record: RunRecord) -> Iterator[str]:
    if not record.has_multiple_models:
        return
    metric_names = get_headline_metric_names(record)
    cell_rows = [
        (model_name, *(format_score(estimates[name].value) for name in metric_names))
        for model_name, estimates in record.require_search().model_estimates.items()
    ]
    yield f"Each model, on {validation_scheme.describe_selection_rows(record)}"
    yield _format_indented_table(("", *map(get_metric_title, metric_names)), cell_rows)


def _format_bootstrap_estimates(record: RunRecord) -> Iterator[str]:
    if record.search is not None and record.search.bootstrap_estimates:
        table = build_bootstrap_table(record)
        yield "Bootstrap estimates"
        yield _format_indented_table(table.header, table.cell_rows)


def _format_findings(heading: str, findings: Sequence[Finding]) -> Iterator[str]:
    if findings:
        yield heading
    for finding in findings:
        yield f"  - {finding.message} {finding.remedy}".rstrip()
