"""The part of `Result.to_dict` that is derived from the predictions: the values behind the main charts."""

from typing import Any

from foldwise.evaluation.out_of_fold import curves
from foldwise.evaluation.out_of_fold.folds import count_fold_events
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.out_of_fold.profit import estimate_profit
from foldwise.reporting.text.data import list_row_counts

QUANTILE_COUNT = 10


def build_json_summary(oof: OutOfFoldPredictions) -> dict[str, Any]:
    """Return the chart values by their public keys."""
    record = oof.record
    summary: dict[str, Any] = {
        "gains": [],
        "cutoff": None,
        "comparisons": record.analysis.comparisons.to_dicts(),
        "row_counts": [{"step": step, "rows": row_count} for step, row_count in list_row_counts(oof)],
    }
    if record.validation is not None:
        summary["drift"] = record.validation.drift.to_dicts()
        summary["distributions"] = record.validation.distributions.to_dicts()
        summary["development_curves"] = record.validation.development_curves.to_dicts()
    if record.data.pos_label is None or not record.scores.estimates:
        return summary

    summary["positive_estimate"] = oof.positive_class_estimates
    summary["gains"] = curves.compute_gains_table(oof, None, QUANTILE_COUNT, cumulative=True, by_fold=False).to_dicts()
    if record.analysis.cost_benefit:
        summary["cutoff"] = estimate_profit(oof, oof.positive_index).cutoff
    summary["bands"] = curves.compute_score_bands(oof).to_dicts()
    summary["fold_events"] = [
        {"fold": fold.fold_name, "rows": fold.row_count, "events": fold.event_count} for fold in count_fold_events(oof)
    ]
    if oof.has_probabilities:
        summary["calibration"] = curves.compute_calibration_table(oof, None, QUANTILE_COUNT, by_fold=False).to_dicts()
        summary["smooth_calibration"] = curves.compute_smooth_calibration(oof).to_dicts()
        summary["decision_curve"] = curves.compute_decision_curve(oof).to_dicts()
    return summary
