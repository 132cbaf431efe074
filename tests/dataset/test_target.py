import numpy as np
import polars as pl
import pytest

from foldwise.dataset.target import MAX_CLASS_COUNT, Target, infer_pos_label, read_sample_weight
from foldwise.io import load_table
from foldwise.utils.exceptions import InputError

CONTINUOUS_VALUES = np.linspace(0.5, 9, 30)


def read_target(values, task=None, positive=None, usable_mask=None):
    table = load_table(pl.DataFrame({"y": values}))
    usable_mask = np.ones(table.row_count, bool) if usable_mask is None else np.array(usable_mask)
    return Target.from_table(table, "y", usable_mask, task, positive)


def read_weights(values):
    return read_sample_weight(load_table(pl.DataFrame({"w": values})), "w")


def test_string_target_is_encoded_as_indices_into_sorted_classes():
    target = read_target(["pear", "apple", None, "fig", "apple", "fig"])
    assert target.classes == ("apple", "fig", "pear")
    assert target.used_mask.tolist() == [True, True, False, True, True, True]
    assert target.y[target.used_mask].tolist() == [2, 0, 1, 0, 1]
    assert target.pos_label is None


def test_class_that_occurs_only_in_unusable_rows_is_omitted():
    target = read_target(["a", "b", "a", "c", "c"], usable_mask=[True, True, True, False, False])
    assert target.classes == ("a", "b")


def test_continuous_target_is_regression():
    target = read_target(CONTINUOUS_VALUES)
    assert target.classes == ()
    assert np.array_equal(target.y, CONTINUOUS_VALUES)


def test_integral_float_classes_become_integers():
    target = read_target([0.0, 1.0, 1.0])
    assert repr((target.classes, target.pos_label)) == "((0, 1), 1)"


@pytest.mark.parametrize(
    ("values", "options", "expected_classes"),
    [
        ([0, 1, 0, 1], {"task": "regression"}, ()),
        ([3, 5, 9, 3], {}, ()),
        ([3, 5, 9, 3], {"task": "classification"}, (3, 5, 9)),
        ([3, 5, 9, 3], {"positive": 5}, (3, 5, 9)),
    ],
)
def test_task_and_positive_override_inferred_task(values, options, expected_classes):
    assert read_target(values, **options).classes == expected_classes


def test_specified_positive_overrides_minority_class():
    values = ["bad", "good", "good", "good"]
    assert read_target(values).pos_label == "bad"
    assert read_target(values, positive="good").pos_label == "good"


def test_class_order_follows_enum_order():
    levels = ["low", "medium", "high"]
    target = read_target(pl.Series(levels * 2, dtype=pl.Enum(levels)))
    assert target.classes == ("high", "low", "medium")
    assert target.class_order == ("low", "medium", "high")


@pytest.mark.parametrize(
    ("classes", "y", "expected"),
    [
        pytest.param([0, 1], [1, 1, 1, 0], 1, id="majority 1"),
        pytest.param(["FALSCH", "WAHR"], [1, 1, 1, 0], "WAHR", id="localized boolean"),
        pytest.param(["churned", "stayed"], [1, 1, 1, 0], "churned", id="minority"),
        pytest.param(["a", "b"], [1, 0], "a", id="tie"),
        pytest.param(["a", "b", "c"], [0, 1, 2], None, id="multiclass"),
    ],
)
def test_infer_pos_label_prefers_true_then_minority_class(classes, y, expected):
    assert infer_pos_label(classes, np.array(y)) == expected


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (pl.Series([None, None], dtype=pl.Float64), {}, "missing in every row"),
        (["a", "a"], {}, 'only one class, "a"'),
        ([1.5, np.inf, 2.5], {}, "infinite in row 2"),
        (pl.date_range(pl.date(2024, 1, 1), pl.date(2024, 1, 9), eager=True), {}, "holds dates"),
        (["a", "b"] * 2, {"task": "regression"}, "needs numbers. Try numeric='y'"),
        (["a", "b"] * 2, {"task": "ranking"}, "task must be"),
        (["a", "b"] * 2, {"positive": "c"}, '"c"'),
        ([0, 1], {"task": "regression", "positive": 1}, "cannot be combined"),
        (CONTINUOUS_VALUES, {"positive": 9}, "is continuous"),
        (np.arange(MAX_CLASS_COUNT + 1), {"task": "classification"}, "1,001 classes"),
    ],
)
def test_invalid_target_raises(values, options, message):
    with pytest.raises(InputError, match=message) as exc_info:
        read_target(values, **options)
    assert "--" not in str(exc_info.value)


def test_missing_sample_weight_becomes_zero():
    assert read_weights([2.0, None, 0.5]).tolist() == [2.0, 0.0, 0.5]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, -1.0], "negative in row 2"),
        ([1.0, 2.0, np.inf], "infinite in row 3"),
        ([0.0, None], "zero or missing in every row"),
        (["light", "heavy"], "does not hold numbers"),
    ],
)
def test_invalid_sample_weight_raises(values, message):
    with pytest.raises(InputError, match=message):
        read_weights(values)
