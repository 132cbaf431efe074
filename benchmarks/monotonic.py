"""Compare the default search under monotonic constraints with LightGBM under the same ones, and with no constraints.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/monotonic.py [--tables NAME...] [--splits N]

The splits and the errors are those of accuracy.py. The constraints come from domain knowledge, and refer to the second
class. LightGBM's own loss from them shows how far the data agrees.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
from accuracy import TASK_SUITES, compute_geometric_means, compute_test_error, get_categorical_names
from harness import measure_time, print_header, print_row

import foldwise as fw

CONSTRAINTS = {
    "lending_club": {"annual_inc": 1, "int_rate": -1, "inq_last_6mths": -1, "delinq_2yrs": -1},
    "credit_g": {"duration": -1, "installment_commitment": -1},
    "bankloan": {"debtinc": 1, "creddebt": 1, "employ": -1},
    "adult": {"education.num": 1, "hours.per.week": 1},
    "ames": {"Gr_Liv_Area": 1, "Total_Bsmt_SF": 1, "Lot_Area": 1, "Garage_Cars": 1, "Year_Built": 1},
    "diamonds": {"carat": 1},
    "auto": {"weight": -1, "horsepower": -1, "displacement": -1},
    # The arrangement of the hidden units' directions was selected on these.
    "pima_diabetes": {"Glucose": 1, "BMI": 1, "DiabetesPedigreeFunction": 1},
    "hmeq": {"DEROG": 1, "DELINQ": 1, "NINQ": 1},
    "california_housing": {"median_income": 1},
    "winequality-red": {"alcohol": 1, "volatile acidity": -1},
    "concrete": {"cement": 1, "age": 1, "water": -1},
}
TASKS = {Path(task.relative_path).stem: task for suite in TASK_SUITES.values() for task in suite}
LIGHTGBM_PARAMS = {"learning_rate": 0.05, "monotone_constraints_method": "advanced", "n_jobs": 1, "verbose": -1}
MAX_TREE_COUNT = 1000
STOPPING_ROUNDS = 30
PROBE_ROW_COUNT = 200
PROBE_RANGE_MULTIPLE = 10
VIOLATION_TOLERANCE = 1e-6  # Relative to the prediction.


def fit_foldwise(X, y, is_regression, constraints):
    """Return the model of the default search, on one thread."""
    estimator_type = fw.AutoNetRegressor if is_regression else fw.AutoNetClassifier
    return estimator_type(n_jobs=1, monotonic=constraints).fit(X, y)


def fit_lightgbm(X, y, is_regression, constraints):
    """Return LightGBM with its least restrictive constraint method, and the tree count that is best over 5 folds."""
    params = LIGHTGBM_PARAMS | {"monotone_constraints": [constraints.get(name, 0) for name in X]}
    history = lightgbm.cv(
        params | {"objective": "regression" if is_regression else "binary"},
        lightgbm.Dataset(X, y if is_regression else y == max(y)),
        MAX_TREE_COUNT,
        stratified=not is_regression,
        callbacks=[lightgbm.early_stopping(STOPPING_ROUNDS, verbose=False)],
    )
    estimator_type = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    return estimator_type(n_estimators=len(next(iter(history.values()))), **params).fit(X, y)


def compute_violation_rate(model, X, constraints):
    """Return the fraction of rows that break a constraint as its column moves through and far beyond its range."""
    rows = X.head(PROBE_ROW_COUNT)
    is_violated = np.zeros(len(rows), bool)
    for name, direction in constraints.items():
        quantiles = np.nanquantile(X[name], np.linspace(0, 1, 21))
        margin = PROBE_RANGE_MULTIPLE * np.ptp(quantiles)
        values = [quantiles[0] - margin, *quantiles, quantiles[-1] + margin]
        swept_rows = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
        outputs = model.predict_proba(swept_rows)[:, 1] if hasattr(model, "classes_") else model.predict(swept_rows)
        outputs = outputs.reshape(len(rows), -1)
        tolerances = VIOLATION_TOLERANCE * np.maximum(1, np.abs(outputs[:, 1:]))
        is_violated |= (direction * np.diff(outputs) < -tolerances).any(axis=1)
    return is_violated.mean()


def evaluate_split(table_name, split_index):
    """Return the error, CPU seconds and violation rate of foldwise and of LightGBM, with and without constraints."""
    task = TASKS[table_name]
    constraints = CONSTRAINTS[table_name]
    (X_train, y_train), (X_test, y_test) = task.load_split(split_index)
    X_train = X_train.astype(dict.fromkeys(get_categorical_names(X_train), "category"))
    X_test = X_test.astype(dict.fromkeys(get_categorical_names(X_train), "category"))
    measurements = []
    for fit_model in (fit_foldwise, fit_lightgbm):
        for applied_constraints in (constraints, {}):
            fit = partial(fit_model, X_train, y_train, task.is_regression, applied_constraints)
            seconds, model = measure_time(fit, time.process_time)
            error = compute_test_error(model, X_test, y_test, task.is_regression)
            measurements.append((error, seconds, compute_violation_rate(model, X_test, constraints)))
    return measurements


def main():
    """Print a row for each table, and the geometric means of the ratios."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(CONSTRAINTS), default=list(CONSTRAINTS))
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    fit_foldwise(np.arange(40.0)[:, None], np.arange(40) % 2, False, {})  # Loads the kernels.
    print_header(
        *("Table", "Error", "To constrained LightGBM", "To unconstrained", "LightGBM, to unconstrained"),
        *("Time, to unconstrained", "Rows in violation", "Without constraints"),
    )
    all_ratios = []
    for table_name in args.tables:
        measurements = [evaluate_split(table_name, split_index) for split_index in range(args.splits)]
        errors, seconds, violation_rates = np.mean(measurements, axis=0).T
        ratios = [errors[0] / errors[2], errors[0] / errors[1], errors[2] / errors[3], seconds[0] / seconds[1]]
        all_ratios.append(ratios)
        rates = map("{:.1%}".format, violation_rates[:2])
        print_row(table_name, f"{errors[0]:.4g}", *map("{:.3f}".format, ratios), *rates)
    print_row("Geometric mean", "", *map("**{:.3f}**".format, compute_geometric_means(all_ratios)), "", "")


if __name__ == "__main__":
    main()
