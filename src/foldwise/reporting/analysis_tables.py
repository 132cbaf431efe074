"""The report's tables of the threshold, calibration, segments, a reference model, a validation and the data."""

import math
from dataclasses import replace

from foldwise.diagnostics.drift import ALARM_STATUSES
from foldwise.evaluation.out_of_fold.curves import compute_score_bands
from foldwise.evaluation.out_of_fold.folds import count_fold_events
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import CURRENT_MODEL_LABEL, RunRecord, Segment
from foldwise.reporting.tables import ReportTable, build_comparison_table
from foldwise.reporting.text.data import count_file_rows, list_row_counts
from foldwise.reporting.text.decision_threshold import get_labeled_rates
from foldwise.reporting.text.metrics import (
    format_amount,
    format_interval,
    format_metric_value,
    format_percent,
    get_headline_metric_names,
    get_metric_title,
    get_unit_title,
)
from foldwise.stats.calibration import CALIBRATION_INTERCEPT, CALIBRATION_SLOPE, OBSERVED_OVER_EXPECTED
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import OperatingPoint
from foldwise.utils.formatting import format_param_value, format_score, pluralize

MAX_TABLE_ROWS = 100  # Of a table with a row for each feature or fold.
IDEAL_CALIBRATION = {CALIBRATION_SLOPE: "1", CALIBRATION_INTERCEPT: "0", OBSERVED_OVER_EXPECTED: "1"}


def _format_with_interval(metric_name: str, estimate: Estimate | None) -> str:
    if estimate is None or math.isnan(estimate.value):
        return "-"
    return f"{format_metric_value(metric_name, estimate.value)} ({format_interval(metric_name, estimate)})"


def build_operating_point_table(point: OperatingPoint) -> ReportTable:
    """Return the rates at a threshold."""
    cell_rows = []
    for title, rate in get_labeled_rates(point).items():
        interval = f"{format_percent(rate.low)} to {format_percent(rate.high)}"
        cell_rows.append((title, format_percent(rate.value), interval))
    return ReportTable(("Metric", "Estimate", "95% interval"), cell_rows)


def build_score_bands_table(oof: OutOfFoldPredictions) -> ReportTable:
    """Return the rows and the positive rate in each band of scores."""
    bands = compute_score_bands(oof)
    bounds = bands.select("low", "high").rows()
    columns = [
        ("Score", [f"{format_param_value(low)} to {format_param_value(high)}" for low, high in bounds]),
        ("Rows", [format_amount(weight) for weight in bands["rows"].round(2)]),
        ("Fraction of rows", [format_percent(fraction) for fraction in bands["share"]]),
        ("Positives", [format_amount(weight) for weight in bands["hits"].round(2)]),
        ("Positive rate", [format_percent(rate) for rate in bands["hit_rate"]]),
    ]
    if oof.has_probabilities:
        columns.append(("Mean probability", [format_percent(probability) for probability in bands["predicted"]]))
    return ReportTable.from_columns(columns)


def build_calibration_table(record: RunRecord) -> ReportTable:
    """Return the calibration statistics beside their ideal values."""
    cell_rows = [
        (get_metric_title(name), ideal_value, _format_with_interval(name, record.scores.estimates[name]))
        for name, ideal_value in IDEAL_CALIBRATION.items()
        if name in record.scores.estimates
    ]
    return ReportTable(("Metric", "Ideal", "Estimate (95% interval)"), cell_rows)


def get_segment_columns(record: RunRecord) -> list[str]:
    """Return the columns by which the rows were segmented."""
    return list(dict.fromkeys(segment.column for segment in record.analysis.segments))


def _format_segment_name(segment: Segment) -> str:
    return f"{segment.level} (small sample)" if segment.thin else segment.level


def build_segments_table(record: RunRecord, column_name: str) -> ReportTable:
    """Return the size and the scores of each segment of one column."""
    segments = [segment for segment in record.analysis.segments if segment.column == column_name]
    columns = [
        (column_name, [_format_segment_name(segment) for segment in segments]),
        ("Rows", [f"{segment.rows:,}" for segment in segments]),
    ]
    if segments[0].hits is not None:
        columns.append(("Positives", [f"{segment.hits:,}" for segment in segments]))
    if segments[0].observed is not None:
        format_mean = format_percent if record.data.classes else format_score
        columns.append(("Observed", [format_mean(segment.observed) for segment in segments]))
        columns.append(("Predicted", [format_mean(segment.predicted) for segment in segments]))
    for name in (*get_headline_metric_names(record)[:2], CALIBRATION_SLOPE, OBSERVED_OVER_EXPECTED):
        if name in segments[0].estimate:
            cells = [_format_with_interval(name, segment.estimate[name]) for segment in segments]
            columns.append((get_metric_title(name) if record.data.classes else get_unit_title(record, name), cells))
    return ReportTable.from_columns(columns)


def build_reference_table(record: RunRecord) -> ReportTable:
    """Return the comparison with the reference model on each metric."""
    comparisons = record.analysis.comparisons.filter(model=CURRENT_MODEL_LABEL)
    return build_comparison_table(comparisons, "Metric", lambda comparison: get_metric_title(comparison["metric"]))


def build_validation_table(record: RunRecord) -> ReportTable:
    """Return each estimate on the new rows beside that of the development run."""
    cell_rows = [
        (
            get_unit_title(record, name),
            _format_with_interval(name, estimate),
            _format_with_interval(name, record.get_development_estimate(name)),
        )
        for name, estimate in record.scores.estimates.items()
    ]
    return ReportTable(("Metric", "New rows", "Development"), cell_rows)


def build_drift_table(record: RunRecord) -> ReportTable:
    """Return the drift of each feature, with significant drift highlighted."""
    drift_rows = record.require_validation().drift.head(MAX_TABLE_ROWS).rows(named=True)
    cell_rows = [
        (
            row["column"],
            f"{row['psi']:.3f}",
            f"{row['noise']:.3f}",
            row["status"],
            f"{row['missing_before']:.0%} to {row['missing_now']:.0%}",
            row.get("change", ""),
        )
        for row in drift_rows
    ]
    alarm_indices = [index for index, row in enumerate(drift_rows) if row["status"] in ALARM_STATUSES]
    return ReportTable(
        ("Feature", "PSI", "Expected PSI", "Status", "Missing", "Largest increase"), cell_rows, alarm_indices
    )


def build_row_counts_table(oof: OutOfFoldPredictions) -> ReportTable:
    """Return the number of rows at each step from the file to the analysis."""
    return ReportTable(("Step", "Rows"), [(step, f"{row_count:,}") for step, row_count in list_row_counts(oof)])


def build_folds_table(oof: OutOfFoldPredictions) -> ReportTable:
    """Return the size and the headline scores of each fold."""
    record = oof.record
    fold_entries = oof.get_fold_entries(MAX_TABLE_ROWS)
    columns = [("Fold", list(fold_entries)), ("Rows", [f"{len(entries):,}" for entries in fold_entries.values()])]
    if record.data.pos_label is not None:
        columns.append(("Positives", [f"{fold.event_count:,}" for fold in count_fold_events(oof)[:MAX_TABLE_ROWS]]))
    for name in get_headline_metric_names(record):
        estimate = record.scores.estimates[name]
        if oof.has_fold_scores(estimate):
            scores = oof.get_fold_scores(estimate)[:MAX_TABLE_ROWS]
            columns.append((get_unit_title(record, name), [format_metric_value(name, score) for score in scores]))
    return replace(ReportTable.from_columns(columns), fold_indices=range(len(fold_entries)))


def build_missing_values_table(record: RunRecord) -> ReportTable:
    """Return the number of missing values of each feature, in descending order."""
    missing_counts = record.data.missing_counts or {}
    row_count = count_file_rows(record)
    sorted_counts = sorted(missing_counts.items(), key=lambda item: -item[1])[:MAX_TABLE_ROWS]
    cell_rows = [(name, f"{count:,}", format_percent(count / row_count)) for name, count in sorted_counts]
    complete_count = len(record.data.feature_names) - len(missing_counts)
    if complete_count:
        noun = "other feature" if missing_counts else "feature"
        cell_rows.append((pluralize(complete_count, noun), "0", format_percent(0)))
    return ReportTable(("Feature", "Missing", "Fraction of rows"), cell_rows)


def build_coefficients_table(record: RunRecord) -> ReportTable:
    """Build the table of a linear model's first coefficients, with their odds ratios if it has two classes."""
    coefficients = record.require_explanation().coefficients.drop("scaled_coefficient")
    header = [name.replace("_", " ").capitalize() for name in coefficients.columns]
    cell_rows = [
        [f"{value:.5g}" if isinstance(value, float) else str(value) for value in row]
        for row in coefficients.head(MAX_TABLE_ROWS).iter_rows()
    ]
    return ReportTable(header, cell_rows)
