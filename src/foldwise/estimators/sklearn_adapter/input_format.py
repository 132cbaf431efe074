"""A trial fit that determines whether an estimator accepts the user's columns without encoding."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from foldwise.estimators.dataset import Dataset
from foldwise.estimators.sklearn_adapter.fitting import FitData, fit_clone
from foldwise.estimators.sklearn_adapter.introspection import format_exception, list_nested_estimators
from foldwise.io.frame_types import is_sparse_matrix
from foldwise.preprocessing.encoder import Encoder
from foldwise.utils.arrays import Int32Array

TRIAL_ROW_COUNT = 200
TRIAL_ROWS_PER_CLASS = 5
TRIAL_PREDICTION_ROWS = 20


def needs_encoding(estimator: Any, dataset: Dataset, fit_data: FitData) -> bool:
    """Return whether a small, discarded fit fails on the raw columns for a reason that encoding removes."""
    if not is_sparse_matrix(fit_data.X) and _is_complete_numeric(fit_data.X):
        return False
    features = dataset.features
    row_indices = _select_trial_rows(dataset)
    raw_error = _run_trial(estimator, fit_data, row_indices)
    if raw_error is None or not features.estimated_encoded_width:
        return False
    encoder = Encoder.fit(features, row_indices, dataset.sample_weight[row_indices])
    encoded_features = np.zeros((len(features), encoder.encoded_width), np.float32)
    encoded_features[row_indices] = encoder.transform(features, row_indices)
    encoded_error = _run_trial(estimator, replace(fit_data, X=encoded_features), row_indices)
    if encoded_error is None:
        return True
    # An estimator that selects columns fails differently on an encoded array, whatever the original cause was.
    nested_estimators = list_nested_estimators(estimator)
    may_select_columns = any(isinstance(nested, Pipeline | ColumnTransformer) for nested in nested_estimators)
    return encoded_error != raw_error and not may_select_columns


def _is_complete_numeric(X: Any) -> bool:
    """Return whether an array, a polars frame or a pandas frame holds only numbers, none of them missing."""
    if isinstance(X, pl.DataFrame):
        if not all(dtype.is_numeric() for dtype in X.dtypes):
            return False
        X = X.to_numpy()
    elif not isinstance(X, np.ndarray):
        if not all(getattr(dtype, "kind", "O") in "iufb" for dtype in X.dtypes):
            return False
        X = X.to_numpy(float, na_value=np.nan)
    return X.dtype.kind in "iub" or (X.dtype.kind == "f" and not np.isnan(X.min()))


def _select_trial_rows(dataset: Dataset) -> Int32Array:
    """Return evenly spaced rows, plus a missing value of each feature that has one, and rows of every class."""
    features = dataset.features
    used_indices = np.flatnonzero(dataset.used_mask)
    is_missing_number = np.isnan(features.numeric_values[used_indices])
    is_missing_category = features.category_codes[used_indices] == features.category_counts
    positions = [
        np.linspace(0, len(used_indices) - 1, TRIAL_ROW_COUNT).astype(int),
        np.hstack([is_missing_number, is_missing_category]).argmax(0),
    ]
    for class_index in range(len(dataset.classes)):
        positions.append(np.flatnonzero(dataset.y[used_indices] == class_index)[:TRIAL_ROWS_PER_CLASS])
    return np.asarray(used_indices[np.unique(np.concatenate(positions))], np.int32)


def _run_trial(estimator: Any, fit_data: FitData, row_indices: Int32Array) -> str | None:
    """Fit a clone on these rows and predict some of them. Return the error, or None on success."""
    try:
        with warnings.catch_warnings(action="ignore"), config_context(**fit_data.sklearn_config):
            fitted_estimator, _ = fit_clone(estimator, fit_data, row_indices, seed=0, allow_threads=True)
            fitted_estimator.predict(_safe_indexing(fit_data.X, row_indices[:TRIAL_PREDICTION_ROWS]))
    except Exception as error:
        return format_exception(error)
    return None
