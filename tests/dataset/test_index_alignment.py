import numpy as np
import pandas as pd
import pytest

import foldwise as fw

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60)}, index=[f"r{row_index}" for row_index in range(60)])
SERIES_BY_OPTION = {
    "target": (TABLE["x"] + RNG.normal(size=60)).rename("y"),
    "weight": pd.Series(RNG.uniform(1, 9, 60), TABLE.index),
    "group": pd.Series(np.arange(60) // 4, TABLE.index),
    "time": pd.Series(np.arange(60), TABLE.index),
    "folds": pd.Series(np.arange(60) // 20, TABLE.index),
}


def compute_predictions(table=TABLE, **options):
    default_options = {"target": SERIES_BY_OPTION["target"], "folds": 3}
    return fw.evaluate(table, **default_options | options, model="linear", jobs=1).predictions


def shuffle_rows(series):
    return series.sample(frac=1, random_state=0)


@pytest.mark.parametrize("option", SERIES_BY_OPTION)
def test_shuffled_series_is_aligned_by_index(option):
    series = SERIES_BY_OPTION[option]
    expected = compute_predictions(**{option: series.to_numpy()})
    assert compute_predictions(**{option: shuffle_rows(series)}).equals(expected)


def test_series_inside_folds_is_aligned_by_index():
    groups = SERIES_BY_OPTION["group"]
    expected = compute_predictions(group=groups.to_numpy())
    assert compute_predictions(folds=fw.Folds(3, group=shuffle_rows(groups))).equals(expected)


def test_series_with_extra_rows_is_subset_by_index():
    expected = compute_predictions(TABLE[10:], target=SERIES_BY_OPTION["target"].to_numpy()[10:])
    assert compute_predictions(TABLE[10:]).equals(expected)


def test_series_are_aligned_to_target_when_data_is_array():
    X = TABLE.to_numpy()
    weight = SERIES_BY_OPTION["weight"]
    assert compute_predictions(X, weight=shuffle_rows(weight)).equals(compute_predictions(X, weight=weight.to_numpy()))


@pytest.mark.parametrize("option", SERIES_BY_OPTION)
@pytest.mark.parametrize(
    "index",
    [range(60), ["r1"] * 60, [f"r{row_index + 1}" for row_index in range(60)]],
    ids=["default", "duplicated", "shifted"],
)
def test_series_with_mismatched_index_raises(option, index):
    with pytest.raises(fw.InputError, match="different index"):
        compute_predictions(**{option: SERIES_BY_OPTION[option].set_axis(index)})


def test_default_index_against_shuffled_integer_index_raises():
    table = shuffle_rows(TABLE.reset_index(drop=True))
    with pytest.raises(fw.InputError, match="target has a different index"):
        compute_predictions(table, target=pd.Series(table["x"].to_numpy()))


@pytest.mark.parametrize("option", ["id", "stratify", "revenue"])
def test_option_that_requires_column_name_rejects_series(option):
    options = {"cost": 1, "revenue": 5, option: SERIES_BY_OPTION["group"]}
    with pytest.raises(fw.InputError, match=r"name of a column|column name"):
        compute_predictions(target=SERIES_BY_OPTION["target"] > 0, **options)
