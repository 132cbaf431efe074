"""A table whose true effects contradict its constraints, and a check of those constraints on arbitrary rows."""

import numpy as np
import polars as pl

CONSTRAINTS = {"income": -1, "debt": 1, "code": 1}
EXTREME_VALUES = [-1e30, -1e6, -50.0, 50.0, 1e6, 1e30]
ROUNDING_TOLERANCE = 2e-6  # Of float32 arithmetic, relative to the magnitude of a prediction.


def make_table(row_count=300, seed=0, labels=None):
    """Return features with missing values, a category and a date, and a target `y` that is monotonic in none.

    With two `labels`, the target is a class, and the second label marks the largest third of the values.
    """
    rng = np.random.default_rng(seed)
    income, debt, age = rng.normal(size=(3, row_count))
    code = rng.integers(20, size=row_count)
    region = rng.choice(["north", "south", "west"], row_count)
    y = np.sin(3 * income) - income / 2 + debt * (0.5 + age) + (code % 3) + (region == "west") + 16
    if labels:
        y = np.array(labels)[(y > np.quantile(y, 2 / 3)).astype(int)]
    income[rng.random(row_count) < 0.1] = np.nan
    opened = np.datetime64("2020-01-01") + rng.integers(900, size=row_count)
    columns = {"region": region, "opened": opened, "income": income, "age": age, "debt": debt, "code": code * 1.0}
    return pl.DataFrame(columns | {"y": y}, nan_to_null=True)


def make_probe_rows(row_count=12):
    """Return rows of which half lie far outside the training range, and one has an unknown category."""
    rows = make_table(row_count, seed=1).drop("y")
    scales = pl.Series(np.resize([1, 30], row_count))
    region = rows["region"].scatter(0, "east")
    return rows.with_columns(pl.col("income", "age", "debt") * scales, region)


def compute_steps(predict, rows, name, values=None):
    """Return the relative changes of `predict`, as [row, step], as the column `name` rises through `values`."""
    if values is None:
        values = np.sort([*EXTREME_VALUES, *np.linspace(-3, 3, 41), *range(4, 21)])
    swept_rows = rows.drop(name).join(pl.DataFrame({name: values}), how="cross", maintain_order="left_right")
    predictions = np.reshape(predict(swept_rows.select(rows.columns)), (len(rows), -1))
    return np.diff(predictions) / np.maximum(1, np.abs(predictions[:, 1:]))


def assert_monotonic(predict, constraints=CONSTRAINTS):
    """Assert that `predict` obeys each constraint on the probe rows, and that it is not constant in all of them."""
    steps = np.array(
        [direction * compute_steps(predict, make_probe_rows(), name) for name, direction in constraints.items()]
    )
    assert steps.min() >= -ROUNDING_TOLERANCE, f"A prediction moves against its constraint by {steps.min():g}."
    assert steps.max() > ROUNDING_TOLERANCE, f"The largest step is only {steps.max():g}."
