"""Validation of user-supplied splits from a scikit-learn splitter or from (train, test) pairs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from foldwise.splitting.schemes import UNASSIGNED, ExplicitSplits, KFoldSplits, StoredSplit, mask_to_indices
from foldwise.splitting.split_data import RowGroups, SplitData
from foldwise.utils.arrays import Array, BoolArray, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message, Param


def build_splits_from_splitter(
    splitter: Any, split_data: SplitData, y: Array | None, raw_groups: Any
) -> KFoldSplits | ExplicitSplits:
    """Apply a scikit-learn splitter to the used rows, whose targets are `y`.

    The splitter receives the group labels in their original dtype, because its result depends on their sort order.
    """
    row_indices = mask_to_indices(split_data.used_mask)
    table = split_data.table if split_data.used_mask.all() else split_data.table.take_rows(row_indices)
    groups = None
    if split_data.groups is not None and not split_data.groups.is_inferred:
        group_labels = _to_typed_group_labels(split_data.groups) if raw_groups is None else np.asarray(raw_groups)
        groups = group_labels[row_indices]

    def iter_pairs() -> Iterator[Any]:
        try:
            yield from splitter.split(table.frame if table.matrix is None else table.matrix, y, groups)
        except ValueError as error:
            needs_groups = groups is None and "groups" in str(error)
            hint = Message(t"Specify the groups with {Param('group')}.") if needs_groups else "Choose another splitter."
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(t"{type(splitter).__name__} cannot split {table.source_name}: {cause}. {hint}") from error

    return build_splits_from_pairs(iter_pairs(), split_data.used_mask, row_indices)


def build_splits_from_pairs(
    pairs: Iterable[Any], used_mask: BoolArray, row_indices: Int32Array | None = None
) -> KFoldSplits | ExplicitSplits:
    """Validate (train, test) pairs that index into `row_indices`, or by default into the whole table.

    A new repeat starts whenever a row is tested again. A training set that is the complement of its test set is not
    stored, so leave-one-out needs only linear memory.
    """
    if row_indices is None:
        row_indices = np.arange(len(used_mask), dtype=np.int32)
    used_row_count = int(np.count_nonzero(used_mask))
    splits: list[StoredSplit] = []
    folds_by_repeat = [np.full(len(used_mask), UNASSIGNED, dtype=np.int32)]
    fold = 0
    for split_number, pair in enumerate(pairs, 1):
        train_indices, test_indices = _parse_pair(pair, split_number, used_mask, row_indices)
        train_counts = np.bincount(train_indices, minlength=len(used_mask))
        overlap_mask = train_counts[test_indices] > 0
        if overlap_mask.any():
            raise InputError(
                f"Split {split_number} both trains and tests on row {test_indices[overlap_mask.argmax()] + 1:,} "
                "(counting from 1). Its training set and test set must be disjoint."
            )
        if (folds_by_repeat[-1][test_indices] != UNASSIGNED).any():
            folds_by_repeat.append(np.full(len(used_mask), UNASSIGNED, dtype=np.int32))
            fold = 0
        folds_by_repeat[-1][test_indices] = fold
        # The order of the training rows affects some estimators, so unsorted training sets are stored as they are.
        is_sorted_complement = (
            len(train_indices) + len(test_indices) == used_row_count and (np.diff(train_indices) > 0).all()
        )
        stored_train_indices = None if is_sorted_complement else train_indices
        splits.append(StoredSplit(stored_train_indices, test_indices, repeat=len(folds_by_repeat) - 1, fold=fold))
        fold += 1
    if not splits:
        raise InputError(
            t"{Param('folds')} must yield at least one (train, test) pair, got no splits. "
            t"A generator can be consumed only once."
        )

    assignments = np.array(folds_by_repeat)
    fold_count = fold
    is_every_row_tested = (assignments[:, used_mask] != UNASSIGNED).all()
    has_equal_fold_counts = (assignments.max(axis=1) == fold_count - 1).all()
    if is_every_row_tested and has_equal_fold_counts and all(split.train is None for split in splits):
        return KFoldSplits(assignments, used_mask, fold_count)
    return ExplicitSplits(splits, used_mask)


def _to_typed_group_labels(groups: RowGroups) -> Array:
    """Return each row's group label as pandas would read it from a file: as a number if all labels are numeric."""
    numeric_labels = groups.labels.cast(pl.Float64, strict=False)
    is_lossless = numeric_labels.n_unique() == len(numeric_labels) and numeric_labels.count() == groups.labels.count()
    labels = numeric_labels if is_lossless else groups.labels
    return labels.to_numpy()[groups.codes]


def _parse_pair(
    pair: Any, split_number: int, used_mask: BoolArray, row_indices: Int32Array
) -> tuple[Int32Array, Int32Array]:
    """Convert two index arrays or boolean masks over `row_indices` to the table indices of their used rows."""
    try:
        train_selector, test_selector = map(np.asarray, pair)
    except TypeError, ValueError:
        raise InputError(f"Split {split_number} must be a (train, test) pair of row index arrays.") from None

    def select_used_rows(selector: Array, role: str) -> Int32Array:
        if selector.size and not _is_valid_selector(selector, len(row_indices)):
            raise InputError(
                f"Split {split_number} refers to rows that do not exist. "
                f"Row indices must be integers from 0 to {len(row_indices) - 1:,}."
            )
        selected_indices = row_indices[selector] if selector.size else row_indices[:0]
        used_indices: Int32Array = selected_indices[used_mask[selected_indices]]
        if not len(used_indices):
            raise InputError(f"Split {split_number} has no row with a target to {role} on. Add rows, or remove it.")
        return used_indices

    train_indices = select_used_rows(train_selector, "train")
    test_indices = np.sort(select_used_rows(test_selector, "test"))
    if (test_indices[1:] == test_indices[:-1]).any():
        raise InputError(f"Split {split_number} tests a row twice. Its test indices must be unique.")
    return train_indices, test_indices


def _is_valid_selector(selector: Array, row_count: int) -> bool:
    if selector.dtype == bool:
        return bool(selector.shape == (row_count,))
    is_index_array = selector.ndim == 1 and selector.dtype.kind in "iu"
    return bool(is_index_array and selector.min() >= 0 and selector.max() < row_count)
