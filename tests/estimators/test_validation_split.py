"""The inner split of training rows on which early stopping is decided."""

import numpy as np
import pytest

import foldwise as fw
from foldwise.estimators.validation_split import split_training_rows

ROW_INDICES = np.arange(120, dtype=np.int32)


def test_split_keeps_groups_whole():
    groups = ROW_INDICES // 3
    fit_mask, validation_mask = split_training_rows(ROW_INDICES, 0.15, 0, groups=groups)
    assert validation_mask.sum() == 18
    assert (fit_mask ^ validation_mask).all()
    assert not set(groups[validation_mask]) & set(groups[fit_mask])


def test_split_is_stratified_and_leaves_every_class_to_fit_on():
    labels = np.repeat([0, 1, 2], [79, 1, 40])
    for fraction in (0.25, 0.9):
        fit_mask, validation_mask = split_training_rows(ROW_INDICES, fraction, 0, labels=labels)
        assert set(labels[fit_mask]) == {0, 1, 2}
        assert (labels[validation_mask] == 2).sum() == 40 * fraction


def test_split_keeps_copies_of_bootstrap_row_together():
    row_indices = np.random.default_rng(0).choice(ROW_INDICES, len(ROW_INDICES))
    fit_mask, validation_mask = split_training_rows(row_indices, 0.3, 0)
    assert not set(row_indices[validation_mask]) & set(row_indices[fit_mask])


def test_split_holds_out_latest_rows():
    times = np.random.default_rng(0).permutation(ROW_INDICES)
    fit_mask, validation_mask = split_training_rows(ROW_INDICES, 0.1, 0, times=times)
    assert times[validation_mask].min() == 108
    assert (fit_mask ^ validation_mask).all()


def test_split_omits_late_rows_of_groups_that_start_early():
    groups = ROW_INDICES // 4
    times = groups + 2 * (ROW_INDICES % 4)
    fit_mask, validation_mask = split_training_rows(ROW_INDICES, 0.2, 0, groups=groups, times=times)
    assert times[fit_mask].max() < times[validation_mask].min()
    assert not set(groups[validation_mask]) & set(groups[~validation_mask])


@pytest.mark.parametrize("keyword", ["groups", "times"])
def test_split_rejects_single_group_or_time(keyword):
    with pytest.raises(fw.InputError, match="cannot hold out a validation set from 120 training rows"):
        split_training_rows(ROW_INDICES, 0.1, 0, **{keyword: np.zeros(len(ROW_INDICES))})
