"""Batched prediction of synthetic rows that are assembled from a `ValuePool`."""

from collections.abc import Callable

import numpy as np

from foldwise.estimators.predictor import Predictor
from foldwise.estimators.value_pool import ValuePool
from foldwise.execution.thread_pool import ThreadPool
from foldwise.utils.arrays import Array, Float64Array

BATCH_CELL_COUNT = 1 << 21


def predict_perturbed_rows(
    predictor: Predictor,
    value_pool: ValuePool,
    row_count: int,
    get_value_indices: Callable[[slice], Array],
    thread_pool: ThreadPool,
) -> Float64Array:
    """Return predictions of shape (`row_count`, outputs).

    `get_value_indices` maps a slice of the rows to their indices in `value_pool`, with shape (features, rows).
    """
    batch_size = 1 + BATCH_CELL_COUNT // len(value_pool.parsed_columns)
    predictions = [np.empty((0, len(predictor.classes) or 1))]
    for start in range(0, row_count, batch_size):
        value_indices = get_value_indices(slice(start, start + batch_size))
        table, features = value_pool.build_model_input(predictor.schema, value_indices)
        predictions.append(predictor.predict_table(table, None, thread_pool, features=features))
    return np.concatenate(predictions)
