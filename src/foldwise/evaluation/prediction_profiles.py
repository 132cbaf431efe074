"""Summaries of a record's predictions, against which a validation compares those on new rows.

A model file stores them, because it has no predictions.
"""

from collections.abc import Iterator

import numpy as np

from foldwise.diagnostics.overlap import compute_rows_checksum
from foldwise.estimators.reference_distributions import compute_bin_edges, get_numeric_bins
from foldwise.evaluation.record import RunRecord
from foldwise.utils.arrays import Array, Float64Array


def compute_score_profile(record: RunRecord) -> dict[str, list[float]]:
    """Return the `edges` and the weighted `shares` of the decile bins of the out-of-fold scores.

    Without a positive class, the score is the index of the predicted class.
    """
    if record.model_file is not None:
        return record.model_file.score_profile
    classes = record.data.classes
    sample_weight = _get_normalized_weights(record)
    if classes and record.data.pos_label is None:
        shares = np.bincount(_get_class_indices(record, "prediction"), sample_weight, len(classes))
        return {"edges": [float(index) for index in range(len(classes) - 1)], "shares": shares.tolist()}
    prefix = "probability" if record.has_probabilities else "score"
    scores = get_float_column(record, f"{prefix}_{record.data.pos_label}" if classes else "prediction")
    edges, cumulative_fractions = compute_bin_edges(scores[None], sample_weight)
    edges, shares = get_numeric_bins(edges[0], cumulative_fractions[0])
    return {"edges": edges.tolist(), "shares": shares.tolist()}


def compute_bias_profile(record: RunRecord) -> dict[str, list[float]]:
    """Return weighted `observed` and `predicted` means, and the standard `error` of each difference.

    A regression has one entry, for the target. A classifier has one for each class, and then one for the event that
    the most probable class is the true one. The result is empty for a classifier without probabilities.
    """
    if record.model_file is not None:
        return record.model_file.bias_profile
    if record.data.classes and not record.has_probabilities:
        return {}
    sample_weight = _get_normalized_weights(record)
    unit_indices = _get_unit_indices(record)
    profile: dict[str, list[float]] = {"observed": [], "predicted": [], "error": []}
    for observed, predicted in _iter_outcome_pairs(record):
        observed_mean = float((sample_weight * observed).sum())
        predicted_mean = float((sample_weight * predicted).sum())
        influence = sample_weight * (observed - predicted - (observed_mean - predicted_mean))
        variance = np.square(influence if unit_indices is None else np.bincount(unit_indices, influence)).sum()
        if record.data.classes:
            # The sandwich variance is too small if a rare class is absent, so the binomial one is a lower bound.
            variance = max(variance, (np.square(sample_weight) * predicted * (1 - predicted)).sum())
        profile["observed"].append(observed_mean)
        profile["predicted"].append(predicted_mean)
        profile["error"].append(float(np.sqrt(variance)))
    return profile


def compute_training_checksum(record: RunRecord) -> str:
    """Return the checksum of the training rows' features, or "" if the record has no hashes of them."""
    if record.search is None or record.search.training_row_hashes.is_empty():
        return record.model_file.training_checksum if record.model_file else ""
    return compute_rows_checksum(record.search.training_row_hashes["hash"].to_numpy())


def _iter_outcome_pairs(record: RunRecord) -> Iterator[tuple[Array, Float64Array]]:
    """Yield the observed and the predicted value of each row, for each entry of `compute_bias_profile`."""
    if not record.data.classes:
        yield get_float_column(record, "actual"), get_float_column(record, "prediction")
        return
    y_true = _get_class_indices(record, "actual")
    max_probabilities = np.full(len(y_true), -1.0)
    is_correct = np.zeros(len(y_true), bool)
    for class_index, label in enumerate(record.data.classes):
        probabilities = get_float_column(record, f"probability_{label}")
        is_in_class = y_true == class_index
        yield is_in_class, probabilities
        is_correct = np.where(probabilities > max_probabilities, is_in_class, is_correct)
        max_probabilities = np.maximum(max_probabilities, probabilities)
    yield is_correct, max_probabilities


def _get_unit_indices(record: RunRecord) -> Array | None:
    """Return the index of each prediction's group, or of its row if rows repeat. None if all are independent."""
    units = record.analysis.row_metadata.get_column("unit", default=None)
    if units is None and len(record.predictions) > record.scored_row_count:
        units = record.predictions.to_series()
    return None if units is None else units.rank("dense").fill_null(0).to_numpy()


def _get_normalized_weights(record: RunRecord) -> Float64Array:
    if record.get_prediction_column("weight") is None:
        return np.full(len(record.predictions), 1 / len(record.predictions))
    sample_weight = get_float_column(record, "weight")
    return np.asarray(sample_weight / sample_weight.sum())


def _get_class_indices(record: RunRecord, name: str) -> Array:
    column = record.get_prediction_column(name)
    assert column is not None
    return column.replace_strict(record.data.classes, range(len(record.data.classes))).to_numpy()


def get_float_column(record: RunRecord, name: str) -> Float64Array:
    """Return a numeric column that the predictions of `record` must have."""
    column = record.get_prediction_column(name)
    assert column is not None
    return np.asarray(column.to_numpy(), np.float64)
