"""`Folds`, the public splitting configuration, which also implements scikit-learn's splitter protocol."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from foldwise.io import ReadOptions, Table, load_table
from foldwise.splitting.plan import FoldPlan
from foldwise.splitting.planning import build_fold_plan
from foldwise.splitting.split_config import SplitConfig
from foldwise.splitting.split_data import resolve_column
from foldwise.splitting.strata import factorize_column, has_class_labels
from foldwise.utils.arrays import Array, Int32Array
from foldwise.utils.exceptions import InputError

_NUMERIC_DTYPE_KINDS = "iuf"


class Folds(SplitConfig):
    """Cross-validation splitter for `search`, `evaluate` and scikit-learn's `cv` parameter.

    Rows are assigned by a hash of their ID or their values, so the row order does not affect the folds.

    Parameters
    ----------
    k : int or None, default=10
        Number of folds, at least 2. None uses the number in the `extend` file, or 10 if there is none.
    scheme : {"kfold", "loo", "holdout", "bootstrap", "time"}, optional
        Resampling scheme. The default is "holdout" if `sizes` is set, else "time" if `time` is set, else "kfold".
    stratify : str, list of str or bool, optional
        Columns to stratify on in addition to the target. False disables stratification.
    group : str or array-like of shape (n_samples,), optional
        Column name or group labels. No group is in both the training set and the test set. By default, duplicate
        rows and repeated subjects are detected and grouped. "none" declares the rows independent.
    time : str or array-like of shape (n_samples,), optional
        Column name, or a date or number for each row. Training rows always precede test rows.
    repeats : int, optional
        Number of repeats (default 1), or of bootstrap samples (default 50).
    sizes : str or sequence of float, optional
        Holdout sizes as percentages or fractions: (train, test) or (train, validation, test). The default is (80, 20).
    gap : float, str or timedelta, optional
        Time between the training set and the test set: a duration such as "12h", or a number in the unit of `time`,
        which is days for dates.
    extend : str or path-like, optional
        Fold file or database whose rows keep their folds. Only new rows are assigned, within the same strata.
    folds_table : str, optional
        Table that holds the folds, if `extend` or `given` is a database URL, or a SQLite or DuckDB file.
    id : str, optional
        Column that uniquely identifies each row. Without it, rows are identified by their values.
    seed : int, optional
        Seed of the assignment. The default is the run's seed, or 0 outside a run.
    given : str, path-like, array-like, splitter or iterable of (train, test), optional
        Predefined folds, which are checked against `group`: a fold file, a column name, one fold label per row,
        a scikit-learn splitter, or pairs of row indices.

    Examples
    --------
    >>> import numpy as np
    >>> import foldwise as fw
    >>> X = np.arange(40.0).reshape(20, 2)
    >>> y = np.arange(20) % 2
    >>> [len(test) for train, test in fw.Folds(5).split(X, y)]
    [4, 4, 4, 4, 4]
    """

    def plan(self, X: Any, y: Any = None, groups: Any = None, *, query: str | None = None) -> FoldPlan:
        """Compute and validate the splits of `X`.

        Parameters
        ----------
        X : path-like, data frame or array-like of shape (n_samples, n_features)
            The data to split.
        y : str or array-like of shape (n_samples,), optional
            The target to stratify on, or its column name. Rows in which a named target is missing are in no split.
        groups : array-like of shape (n_samples,), optional
            Group labels, as an alternative to the `group` parameter.
        query : str, optional
            The name of a table or a SELECT, if `X` is a database.

        Returns
        -------
        FoldPlan
            The splits, with their description and findings.

        Examples
        --------
        >>> import foldwise as fw
        >>> fw.Folds(2, repeats=3).plan([[0.5], [1.5], [2.5], [3.5]]).describe()
        '2-fold, repeated 3 times'
        """
        return self._build_plan(self._load_table(X, y, query), y, groups, allow_empty_folds=True)

    def _build_plan(self, table: Table, y: Any, groups: Any, allow_empty_folds: bool = False) -> FoldPlan:
        is_named_target = isinstance(y, str)
        if not is_named_target and np.ndim(y) > 1:
            is_column_vector = np.shape(y)[1:] == (1,)
            y = np.ravel(y) if is_column_vector else None  # A multi-output target is not stratified on.
        target = None if y is None else resolve_column(table, y, "target")
        return build_fold_plan(
            self._merge_groups(table, groups),
            table,
            target=target,
            is_classification=target is not None and has_class_labels(target),
            used_mask=target.is_not_null().to_numpy() if target is not None and is_named_target else None,
            allow_empty_folds=allow_empty_folds,
        )

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Int32Array, Int32Array]]:
        """Generate the training and test indices of each split, and issue a warning for each finding.

        Parameters
        ----------
        X, y, groups
            As in `plan`.

        Returns
        -------
        iterator of (ndarray, ndarray)
            The training row indices and the test row indices.

        Examples
        --------
        >>> import foldwise as fw
        >>> for train, test in fw.Folds(2, time=[1, 2, 3]).split([[0.5], [1.5], [2.5]]):
        ...     print(train, test)
        [0] [1]
        [0 1] [2]
        """
        plan = self._build_plan(self._load_table(X, y), y, groups)
        for _, message in plan.findings:
            warnings.warn(message, stacklevel=2)
        return ((split.train, split.test) for split in plan)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits over all repeats.

        Parameters
        ----------
        X, y, groups : optional
            As in `plan`. `X` or `groups` is required for leave-one-out, and with `given` or `extend`.

        Returns
        -------
        int
            The number of splits.

        Examples
        --------
        >>> import foldwise as fw
        >>> fw.Folds(5, repeats=2).get_n_splits()
        10
        """
        if self.given is None and self.extend is None and self.resolved_scheme != "loo":
            splits_per_repeat = len(self.partition_weights) if self.resolved_scheme in ("kfold", "time") else 1
            return self.repeat_count * splits_per_repeat
        if X is None and groups is None:
            raise InputError("The number of splits depends on the data. Pass X.")
        return len(self.plan(groups if X is None else X, y, groups))

    def get_metadata_routing(self) -> Any:
        """Return the request that makes scikit-learn's metadata routing pass `groups` to `split`."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def __sklearn_clone__(self) -> Self:
        return replace(self)

    def _load_table(self, X: Any, y: Any, query: str | None = None) -> Table:
        is_sparse = hasattr(X, "tocsr")
        has_other_rank = hasattr(X, "shape") and len(X.shape) != 2
        if isinstance(X, list | tuple) or is_sparse or has_other_rank:
            return load_table(_to_numeric_matrix(X))
        if isinstance(X, np.ndarray) and X.dtype.kind in _NUMERIC_DTYPE_KINDS:
            return load_table(X)
        # An estimator may accept values that `load_table` rejects, so only the columns in use are validated.
        parsed_columns = [name for name in (self.time, y, *self.stratify_columns) if isinstance(name, str)]
        available_columns = getattr(X, "columns", None)
        raw_columns = [
            name for name in self.verbatim_columns if available_columns is None or name in list(available_columns)
        ]
        return load_table(
            X, ReadOptions(query=query), raw_columns=raw_columns, required_columns=[*parsed_columns, *raw_columns]
        )

    def _merge_groups(self, table: Table, groups: Any) -> Self:
        """Return the configuration with `groups` applied. If `group` is also available, the two must be equivalent."""
        if groups is None:
            return self
        if self.resolved_group is None or (isinstance(self.group, str) and self.group not in table.columns):
            return replace(self, group=groups)
        configured_codes, _ = factorize_column(resolve_column(table, self.group, "group"))
        passed_codes, _ = factorize_column(resolve_column(table, groups, "group"))
        unique_pair_count = np.unique([configured_codes, passed_codes], axis=1).shape[1]
        if not configured_codes.max() == passed_codes.max() == unique_pair_count - 1:
            raise InputError("groups= and Folds(group=) group the rows differently. Pass only one of them.")
        return self


def _to_numeric_matrix(X: Any) -> Array:
    """Return a matrix that identifies the samples of non-tabular `X`: their values if numeric, else their indices."""
    try:
        array = np.asarray(X)
    except ValueError:  # Ragged sequences.
        array = np.empty(len(X), dtype=object)
    if array.dtype.kind in _NUMERIC_DTYPE_KINDS and array.size:
        return array.reshape(len(array), -1)
    row_count = len(array) if array.ndim else X.shape[0]  # NumPy wraps a sparse matrix in a 0-d array.
    return np.arange(row_count)[:, None]
