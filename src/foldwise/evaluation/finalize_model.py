"""What a final model derives from its run's out-of-fold predictions: its threshold or its residuals."""

from dataclasses import replace

import numpy as np

from foldwise.estimators.prediction_intervals import ResidualQuantiles
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.threshold import Threshold
from foldwise.evaluation.analysis.expected_profit import uses_expected_profit
from foldwise.evaluation.prediction_profiles import get_float_column
from foldwise.evaluation.record import RunRecord


def finalize_predictor(predictor: Predictor, record: RunRecord) -> Predictor:
    """Return `predictor` with the run's threshold, or for regression with the quantiles of its residuals."""
    if predictor.amount_columns:  # It was loaded from a model file, whose record does not have the amounts.
        return predictor
    if record.threshold is not None:
        positive_index = record.data.classes.index(record.data.pos_label)
        threshold = Threshold(record.threshold, positive_index)
        if uses_expected_profit(record):
            amount_specs = record.analysis.cost_benefit
            threshold = replace(threshold, revenue=amount_specs["revenue"], cost=amount_specs["cost"])
        return replace(predictor, threshold=threshold)
    if record.data.classes or predictor.residuals or record.predictions.is_empty():
        return predictor
    y_pred = get_float_column(record, "prediction")
    y_true = get_float_column(record, "actual")
    is_weighted = record.get_prediction_column("weight") is not None
    sample_weight = get_float_column(record, "weight") if is_weighted else np.ones(len(y_true))
    entries_per_row = len(y_true) / record.predictions.to_series().n_unique()
    residuals = ResidualQuantiles.from_predictions(
        y_pred, y_true, sample_weight, entries_per_row, record.is_time_ordered
    )
    return replace(predictor, residuals=residuals)
