"""Prediction errors: residuals, the rows with the largest errors, and confusion matrices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldwise.evaluation.out_of_fold.curves import DECILES
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.metrics.curves import Ranking, make_quantile_fractions
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.param_validation import make_integer_constraint

ROW_COUNT_CONSTRAINT = make_integer_constraint(1, 2**31 - 1)
MAX_DISPLAYED_CLASSES = 30
TARGET_RANGE_COUNT = 5


def compute_residuals(oof: OutOfFoldPredictions) -> Float64Array:
    """Return the actual minus the predicted value of each entry of a regression."""
    return np.asarray(oof.y_true - oof.y_pred, np.float64)


def _compute_errors(oof: OutOfFoldPredictions) -> pl.Series:
    """Return each entry's residual as `error`, or the `probability` of its true class."""
    if not oof.classes:
        return pl.Series("error", compute_residuals(oof))
    if not oof.has_probabilities:
        raise InputError("Ranking the errors needs probabilities, and these scores are not. Use confusion().")
    probabilities = np.zeros(len(oof.y_true))
    for class_index in range(len(oof.classes)):
        np.copyto(probabilities, oof.get_scores(class_index), where=oof.y_true == class_index)
    return pl.Series("probability", probabilities)


def find_largest_errors(oof: OutOfFoldPredictions, row_count: int) -> tuple[pl.DataFrame, Array]:
    """Return distinct rows without their IDs, worst first, and the index of each one's entry.

    The order is by absolute residual, or by the probability of the true class.
    """
    row_count = ROW_COUNT_CONSTRAINT.validate("count", row_count)
    errors = _compute_errors(oof)
    sort_keys = (errors if oof.classes else -errors.abs()).to_numpy()

    # A row has an entry for each split that tested it, so this many entries include `row_count` distinct rows.
    entry_count = min(len(sort_keys), row_count * int(np.bincount(oof.row_numbers).max()))
    max_key = np.partition(sort_keys, entry_count - 1)[entry_count - 1]
    entry_indices = np.flatnonzero(sort_keys <= max_key)
    entry_indices = entry_indices[np.argsort(sort_keys[entry_indices], kind="stable")]
    is_first_of_row = pl.Series(oof.row_numbers[entry_indices]).is_first_distinct().to_numpy()
    entry_indices = entry_indices[is_first_of_row][:row_count]

    prediction_columns = {name: oof.get_column(name) for name in ("fold", "actual", "prediction")}
    frame = pl.DataFrame({"row": oof.row_numbers} | prediction_columns | {errors.name: errors})
    return frame[entry_indices], entry_indices


def list_largest_errors(oof: OutOfFoldPredictions, row_count: int) -> pl.DataFrame:
    """Return the rows of `find_largest_errors`, with their IDs as the second column if the run has IDs."""
    errors, entry_indices = find_largest_errors(oof, row_count)
    if oof.row_ids.name not in errors.columns:
        errors.insert_column(1, oof.row_ids.gather(entry_indices))
    return errors


def compute_errors_by_range(oof: OutOfFoldPredictions) -> pl.DataFrame:
    """Return the `rows`, `mae`, `rmse` and `mean_residual` from the `low` to the `high` of each target quintile.

    Equal targets stay in one range, so there can be fewer ranges than `TARGET_RANGE_COUNT`.
    """
    y_true = oof.y_true.astype(np.float64)
    upper_edges = np.quantile(y_true, make_quantile_fractions(TARGET_RANGE_COUNT), method="inverted_cdf")
    columns = {"actual": y_true, "residual": compute_residuals(oof), "weight": oof.pooled_weight}
    entries = pl.DataFrame(columns | {"range_index": np.searchsorted(upper_edges, y_true)})
    residual = pl.col("residual")
    weight = pl.col("weight")
    ranges = entries.group_by("range_index").agg(
        low=pl.col("actual").min(),
        high=pl.col("actual").max(),
        rows=weight.sum(),
        mae=weight.dot(residual.abs()) / weight.sum(),
        rmse=(weight.dot(residual**2) / weight.sum()).sqrt(),
        mean_residual=weight.dot(residual) / weight.sum(),
    )
    return ranges.filter(pl.col("rows") > 0).sort("low").drop("range_index")


def compute_confusion_matrix(oof: OutOfFoldPredictions) -> Float64Array:
    """Return the total weight of each [true class, predicted class]."""
    class_count = len(oof.classes)
    if not class_count or not oof.has_y_pred:
        raise InputError("A confusion matrix needs predicted classes, and this result has none. Try plot().")
    cell_indices = oof.y_true * np.int64(class_count) + oof.y_pred
    weights = np.bincount(cell_indices, oof.pooled_weight, class_count**2)
    return weights.astype(np.float64).reshape(class_count, class_count)


def compute_confusion_table(oof: OutOfFoldPredictions) -> pl.DataFrame:
    """Return the confusion matrix in long form, with the classes in display order."""
    matrix = compute_confusion_matrix(oof)
    labels = pl.Series(oof.classes)
    true_indices, predicted_indices = np.array(oof.class_order)[np.indices(matrix.shape).reshape(2, -1)]
    return pl.DataFrame(
        {
            "actual": labels[true_indices],
            "prediction": labels[predicted_indices],
            "rows": matrix[true_indices, predicted_indices],
        }
    )


def find_largest_classes(oof: OutOfFoldPredictions, max_classes: int = MAX_DISPLAYED_CLASSES) -> list[int]:
    """Return the indices of the most frequent classes, in display order. The positive class is always included."""
    class_weights = np.bincount(oof.y_true, oof.pooled_weight, len(oof.classes)).astype(np.float64)
    if oof.record.data.pos_label is not None:
        class_weights[oof.positive_index] = np.inf
    class_indices = np.argsort(-class_weights, kind="stable")[:max_classes]
    return sorted(class_indices.tolist(), key=oof.class_order.index)


@dataclass(frozen=True)
class ClassMetrics:
    """The one-vs-rest metrics of a class, on the pooled predictions. Three need predicted classes."""

    label: Any
    support: float
    auc: float
    top_decile_lift: float
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


def compute_class_metrics(
    label: Any, class_index: int, ranking: Ranking, confusion_matrix: Float64Array | None
) -> ClassMetrics:
    """Return the metrics of one class from its ranking and, if there is one, the full confusion matrix."""
    auc = ranking.compute_auc()
    lift = float(ranking.compute_quantile_table(DECILES[:1])["lift"][0])
    if confusion_matrix is None:
        return ClassMetrics(label, ranking.positive_weight, auc, lift)
    true_positives = confusion_matrix[class_index, class_index]
    predicted_positives = confusion_matrix[:, class_index].sum()
    positives = confusion_matrix[class_index].sum()
    with np.errstate(all="ignore"):
        precision = true_positives / predicted_positives
        recall = true_positives / positives
        f1 = 2 * true_positives / (predicted_positives + positives)
    return ClassMetrics(label, ranking.positive_weight, auc, lift, precision, recall, f1)
