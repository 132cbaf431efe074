"""An exported model keeps its monotonic constraints."""

import pytest
from monotonic_checks import CONSTRAINTS, ROUNDING_TOLERANCE, compute_steps, make_probe_rows, make_table

import foldwise as fw

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The probe rows are far outside the training range.


@pytest.fixture(scope="module")
def result():
    table = make_table(200, labels=("good", "bad"))
    space = {"hidden": [(4,)], "members": [1], "embedding": ["piecewise"]}
    return fw.search(table, "y", space=space, monotonic=CONSTRAINTS, k=2, importance=False, progress=False)


@pytest.mark.parametrize("predict_exported", ["onnx", "sqlite"], indirect=True)
def test_exported_model_is_monotonic(result, predict_exported):
    def predict(rows):
        return predict_exported(result, rows)["probability_bad"].to_numpy()

    steps = compute_steps(predict, make_probe_rows(), "income", [-1e6, -2.0, -1.0, 0.0, 1.0, 2.0, 1e6])
    assert steps.max() <= ROUNDING_TOLERANCE < -steps.min()
