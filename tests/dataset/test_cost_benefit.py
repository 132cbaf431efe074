import numpy as np
import polars as pl
import pytest

from foldwise.dataset.cost_benefit import CostBenefit, normalize_amount
from foldwise.dataset.target import Target
from foldwise.io import load_table
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import render_message

TABLE = load_table(
    pl.DataFrame(
        {
            "bought": [1, 0, 1, 0],
            "order value": [50.0, None, 80.0, None],
            "2024": [1.0, 2.0, 3.0, 4.0],
            "channel": ["web", "shop", "web", "shop"],
        }
    )
)


def read_cost_benefit(revenue, cost, task=None):
    target = Target.from_table(TABLE, "bought", np.ones(TABLE.row_count, bool), task, None)
    return CostBenefit.from_table(revenue, cost, TABLE, target)


def test_revenue_column_may_be_missing_in_negative_rows():
    cost_benefit = read_cost_benefit("order value", "2.5")
    row_indices = np.array([2, 1, 0])
    assert cost_benefit.amount_specs == {"revenue": "order value", "cost": 2.5}
    assert cost_benefit.get_amounts("revenue", row_indices).tolist() == [80, 0, 50]
    assert cost_benefit.get_amounts("cost", row_indices).tolist() == [2.5] * 3


def test_to_frame_has_column_amounts_in_table_order():
    frame = read_cost_benefit("order value", 1).to_frame(np.array([2, 0]))
    assert frame.to_dict(as_series=False) == {"revenue": [50, 80]}


def test_numeric_string_that_names_a_column_refers_to_the_column():
    assert read_cost_benefit("2024", "2025").amount_specs == {"revenue": "2024", "cost": 2025.0}


def test_no_amounts_are_accepted_for_regression():
    assert read_cost_benefit(None, None, task="regression") == CostBenefit()


@pytest.mark.parametrize(
    ("revenue", "cost", "task", "message"),
    [
        (5, None, None, "requires both"),
        (5, 1, "regression", "require a classification target"),
        (5, -1, None, "cost must be a finite amount of 0 or more.* got -1"),
        ("inf", 1, None, "revenue must be a finite amount"),
        (True, 1, None, "type bool"),
        ("channel", 1, None, "does not hold numbers"),
        (5, "order value", None, "missing or infinite in row 2"),
    ],
)
def test_invalid_amounts_raise(revenue, cost, task, message):
    with pytest.raises(InputError, match=message) as exc_info:
        read_cost_benefit(revenue, cost, task)
    assert "--" not in str(exc_info.value)


def test_amount_column_that_is_a_feature_produces_finding():
    cost_benefit = read_cost_benefit("order value", 1)
    assert list(cost_benefit.iter_findings(["channel"])) == []
    (finding,) = cost_benefit.iter_findings(["channel", "order value"])
    assert finding.code == "stakes_are_an_input"
    assert "--drop 'order value'" in render_message(finding.remedy, "cli")


@pytest.mark.parametrize(("amount", "expected"), [("5", 5.0), (5, 5.0), ("margin", "margin"), (None, None)])
def test_normalize_amount_converts_only_numbers(amount, expected):
    assert repr(normalize_amount("cost", amount)) == repr(expected)
