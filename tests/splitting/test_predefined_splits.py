import numpy as np
import pytest
from sklearn.model_selection import GroupKFold, PredefinedSplit, RepeatedStratifiedKFold, ShuffleSplit, TimeSeriesSplit
from splitting_tables import list_splits, make_grouped_table

from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize(
    ("splitter", "expected_scheme", "expected_repeat_count"),
    [
        (RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0), "kfold", 2),
        (ShuffleSplit(3, test_size=0.5, random_state=0), "custom", 3),
        (TimeSeriesSplit(3), "custom", 1),
        (PredefinedSplit(np.arange(90) % 4 - 1), "custom", 1),
    ],
)
def test_plan_reproduces_scikit_learn_splitter(splitter, expected_scheme, expected_repeat_count):
    table = make_grouped_table()
    plan = Folds(given=splitter).plan(table, "y")
    assert list_splits(plan) == [(train.tolist(), sorted(test)) for train, test in splitter.split(table, table["y"])]
    assert (plan.scheme, plan.repeat_count) == (expected_scheme, expected_repeat_count)


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ([([0, 1], [1, 2])], "both trains and tests on row 2"),
        ([([0, 1], [])], "to test on"),
        ([([0, 1], [-1])], "do not exist"),
        ([([0, 1], [2, 2])], "tests a row twice"),
        ([], "no splits"),
        (GroupKFold(), "Specify the groups"),
    ],
)
def test_invalid_splits_raise(splits, message):
    with pytest.raises(InputError, match=message):
        Folds(given=splits).plan(make_grouped_table(), "y")
