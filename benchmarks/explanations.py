"""Compare the speed of explanations with shap's at equal error, and measure their overhead in a search.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/explanations.py [NAME...]

Times are CPU seconds, with every library on one thread.
"""

import logging
import math
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl
from harness import measure_min_time, measure_time, print_header, print_row, read_reference_table, run_benchmarks

import foldwise as fw
from foldwise.cli.demo_table import TARGET_NAME, read_demo_table
from foldwise.inspection import network_shapley, shapley

EXPLAINED_ROW_COUNT = 10
TIMED_ROW_COUNT = 200  # This amortizes the setup of foldwise, since that of shap is not timed.
REFERENCE_PATH_COUNT = 500
SEED_COUNT = 5
DEMO_ROW_COUNT = 5
# Numeric tables, which shap accepts as arrays, with few enough features to enumerate all coalitions.
# Each has a target and a sample size, which is None for all rows.
NARROW_TABLES = {
    "tables/concrete.csv": ("strength", None),
    "tables/winequality-red.csv": ("quality", None),
    "tables/mammography.csv": ("class", 1500),
    "tables/pima_diabetes.csv": ("Outcome", None),
    "tables/california_housing.csv": ("median_house_value", 1000),
}
MAX_FEATURES_FOR_FULL_BACKGROUND = 8
OVERHEAD_TARGETS = {
    "spss/tree_credit_en.csv": "Credit_rating",
    "tables/concrete.csv": "strength",
    "business/attrition.csv": "Attrition",
    "business/mlc_churn.csv": "churn",
    "business/ames.csv": "Sale_Price",
    "tables/colon_alon.csv": "class",
}


class FittedTable(NamedTuple):
    """The default search of a table's numeric columns."""

    result: fw.Result
    X: np.ndarray
    predict: Callable[[np.ndarray], np.ndarray]  # Returns predictions, or probabilities of the positive class.


class ShapBudget(NamedTuple):
    """The parameters that determine the cost and the error of a shap explainer."""

    background: np.ndarray
    permutation_count: int  # One permutation, forward and backward, evaluates 2 * features + 1 coalitions.


@cache
def fit_narrow_table(relative_path):
    """Return the `FittedTable` of a key of `NARROW_TABLES`."""
    target, sample_size = NARROW_TABLES[relative_path]
    frame = read_reference_table(relative_path).drop_nulls()
    frame = frame.sample(sample_size or len(frame), shuffle=True, seed=0)
    X = frame.drop(target).select(pl.selectors.numeric()).to_numpy().astype(float)
    result = fw.search(X, frame[target].to_numpy(), k=5, jobs=1)
    if not result.classes:
        return FittedTable(result, X, result.model.predict)
    positive_index = result.classes.index(result.positive)
    return FittedTable(result, X, lambda X_new: result.model.predict_proba(X_new)[:, positive_index])


def compute_exact_shapley_values(predict, x, background):
    """Return the Shapley values of the row `x` by definition: from every coalition, with every background row."""
    feature_count = len(x)
    coalition_count = 1 << feature_count
    coalition_masks = (np.arange(coalition_count)[:, None] >> np.arange(feature_count) & 1).astype(bool)
    perturbed_X = np.where(coalition_masks[:, None], x, background).reshape(-1, feature_count)
    coalition_values = predict(perturbed_X).reshape(coalition_count, -1).mean(axis=1)
    # The weight of a marginal contribution depends on the number of other features in the coalition.
    inverse_weights = np.array([feature_count * math.comb(feature_count - 1, size) for size in range(feature_count)])
    other_feature_counts = coalition_masks.sum(axis=1, keepdims=True) - coalition_masks
    signs = np.where(coalition_masks, 1, -1)
    return coalition_values @ (signs / inverse_weights[other_feature_counts])


def compute_relative_error(estimated_values, exact_values):
    """Return the root mean square error, relative to the root mean square of `exact_values`."""
    return float(np.sqrt(((estimated_values - exact_values) ** 2).sum() / (exact_values**2).sum()))


def make_shap_explainer(algorithm, predict, background):
    """Return a function of the rows to explain and a coalition count. `algorithm` is "Kernel" or "Permutation"."""
    import shap

    if algorithm == "Kernel":
        explainer = shap.KernelExplainer(predict, background)
        # `l1_reg=False` disables feature selection.
        return lambda X, coalition_count: explainer.shap_values(X, nsamples=coalition_count, l1_reg=False, silent=True)
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.PermutationExplainer(predict, masker, seed=0)
    return lambda X, coalition_count: explainer(X, max_evals=coalition_count, silent=True).values


def measure_shap(algorithm, predict, budgets, X, exact_values, target_error):
    """Return the CPU seconds and the error of the first budget that reaches `target_error`, or else of the last."""
    coalitions_per_permutation = 2 * X.shape[1] + 1
    for budget in budgets:
        explain = make_shap_explainer(algorithm, predict, budget.background)
        explain(X[:1], coalitions_per_permutation)  # shap compiles on its first call.
        coalition_count = budget.permutation_count * coalitions_per_permutation
        seconds, shap_values = measure_time(partial(explain, X, coalition_count), time.process_time)
        error = compute_relative_error(shap_values, exact_values)
        if error <= target_error:
            break
    return seconds, error


def print_comparison_header():
    """Start the table to which `compare_with_shap` adds rows."""
    print_header("Table", "Features", "foldwise: ms per row, error", "Permutation", "Ratio", "Kernel", "Ratio")


def compare_with_shap(relative_path, exact_background, budgets):
    """Print a table row with the time and the error of each explainer. `budgets` is in order of increasing cost."""
    result, X, predict = fit_narrow_table(relative_path)
    explained_X = X[:EXPLAINED_ROW_COUNT]
    exact_values = np.array([compute_exact_shapley_values(predict, x, exact_background) for x in explained_X])
    explain = partial(result.explain, X[:TIMED_ROW_COUNT], jobs=1)
    foldwise_seconds, attributions = measure_min_time(explain, max_runs=2, clock=time.process_time)
    foldwise_seconds *= EXPLAINED_ROW_COUNT / TIMED_ROW_COUNT
    foldwise_error = compute_relative_error(attributions[:EXPLAINED_ROW_COUNT].drop("base").to_numpy(), exact_values)
    cells = [f"{1000 * foldwise_seconds / EXPLAINED_ROW_COUNT:.1f}, {foldwise_error:.1%}"]
    for algorithm in ("Permutation", "Kernel"):
        shap_seconds, shap_error = measure_shap(algorithm, predict, budgets, explained_X, exact_values, foldwise_error)
        ratio_prefix = "over " if shap_error > foldwise_error else ""
        cells.append(f"{1000 * shap_seconds / EXPLAINED_ROW_COUNT:.0f}, {shap_error:.1%}")
        cells.append(f"{ratio_prefix}{shap_seconds / foldwise_seconds:.0f}x")
    print_row(Path(relative_path).stem, X.shape[1], *cells)


def report_training_background():
    """Compare with the exact values over all training rows. shap gets growing samples of them, and more coalitions."""
    budget_sizes = sorted(product((50, 100, 200, 400, 800), (1, 2, 4, 8)), key=math.prod)
    print_comparison_header()
    for relative_path in NARROW_TABLES:
        X = fit_narrow_table(relative_path).X
        if X.shape[1] > MAX_FEATURES_FOR_FULL_BACKGROUND:
            continue
        shuffled_X = np.random.default_rng(1).permutation(X)
        budgets = [
            ShapBudget(shuffled_X[:row_count], permutation_count)
            for row_count, permutation_count in budget_sizes
            if permutation_count <= row_count // 50
        ]
        compare_with_shap(relative_path, X, budgets)


def report_synthetic_background():
    """Compare with the exact values over foldwise's synthetic background. shap gets it too: only coalitions differ."""
    permutation_counts = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64)
    print_comparison_header()
    for relative_path in NARROW_TABLES:
        predictor = fit_narrow_table(relative_path).result._with_explanations._predictor
        background = pl.DataFrame(predictor.background.parsed_columns).to_numpy()
        compare_with_shap(relative_path, background, [ShapBudget(background, count) for count in permutation_counts])


def report_reasons():
    """Print the time and the error of reasons for the demo's model, whose 30 features are too many to enumerate.

    The reference values use `REFERENCE_PATH_COUNT` paths per background row, and a seed that no estimate uses.
    """
    table = read_demo_table()
    X = table.drop(TARGET_NAME)
    result = fw.search(table, TARGET_NAME, positive="malignant", jobs=1)._with_explanations
    explained_X = X.sample(DEMO_ROW_COUNT, seed=0)

    def explain_rows(seed):
        return result.explain(explained_X, seed=seed, jobs=1).drop("base").to_numpy()

    with patch.object(network_shapley, "MIN_PATH_COUNT", REFERENCE_PATH_COUNT):
        reference_values = explain_rows(SEED_COUNT)

    def measure_reasons(rows):
        seconds, _ = measure_time(partial(result.predict, rows, reasons=2, jobs=1), time.process_time)
        errors = [compute_relative_error(explain_rows(seed), reference_values) for seed in range(SEED_COUNT)]
        return seconds / len(rows), float(np.mean(errors))

    seconds, error = measure_reasons(X)
    measurements = {"foldwise": (seconds, error)}
    with patch.object(shapley, "FittedNetwork", type(None)):  # No component is recognized as a network.
        measurements["foldwise, as a black box"] = measure_reasons(X[: 4 * EXPLAINED_ROW_COUNT])
    background = pl.DataFrame(result._predictor.background.parsed_columns).to_numpy()
    positive_index = result.classes.index(result.positive)
    for algorithm in ("Permutation", "Kernel"):
        shap_seconds, shap_error = measure_shap(
            algorithm,
            lambda rows: result.model.predict_proba(rows)[:, positive_index],
            [ShapBudget(background, count) for count in (8, 16, 32)],
            explained_X.to_numpy(),
            reference_values,
            error,
        )
        measurements[f"shap's `{algorithm}Explainer`"] = (shap_seconds / DEMO_ROW_COUNT, shap_error)
    print_header("Method", "ms per row", "Error", "Time relative to foldwise")
    for name, (method_seconds, method_error) in measurements.items():
        print_row(name, f"{1000 * method_seconds:,.1f}", f"{method_error:.1%}", f"{method_seconds / seconds:,.0f}x")


def report_overhead():
    """Print the time that effects and the background add to the default search, and the time to explain a row."""
    timing_columns = ("Search, s", "Overhead", "Explanation, ms per row")
    print_header("Table", "Rows", "Features", *timing_columns, "Base minus mean prediction, in SDs")
    for relative_path, target in OVERHEAD_TARGETS.items():
        frame = read_reference_table(relative_path)
        search_seconds, result = measure_time(partial(fw.search, frame, target, jobs=1), time.process_time)
        effects_seconds, _ = measure_time(result.effects, time.process_time)
        feature_count = len(result.inputs)
        explained_frame = frame.sample(min(len(frame), 10_000 // feature_count), seed=0)
        with tempfile.TemporaryDirectory() as directory:
            result.save(directory)
            explain = partial(fw.load(directory).explain, explained_frame, jobs=1)
            explain_seconds, attributions = measure_time(explain, time.process_time)
        output_column = f"probability_{result.positive}" if result.classes else "prediction"
        predictions = result.predict(frame)[output_column]
        base_offset = (attributions["base"][0] - predictions.mean()) / predictions.std()
        print_row(
            Path(relative_path).stem,
            f"{len(frame):,}",
            feature_count,
            f"{search_seconds:.1f}",
            f"{effects_seconds / search_seconds:.1%}",
            f"{1000 * explain_seconds / len(explained_frame):.1f}",
            f"{base_offset:+.2f}",
        )


BENCHMARKS = {
    "reasons": report_reasons,
    "training_background": report_training_background,
    "synthetic_background": report_synthetic_background,
    "overhead": report_overhead,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # Perturbed rows can lie outside the training range.
    logging.getLogger("shap").setLevel(logging.ERROR)  # It warns about large backgrounds.
    run_benchmarks(BENCHMARKS, __doc__)
