"""Measure the bias of a search's estimate and the coverage of its interval, against the final model's true score.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/calibration.py [--sets 400] [--cells TEXT...] [--nested] [--design]

A cell of the study is a data source, a row count and a type of search. calibration_data.py defines the sources.
"""

import argparse
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
from calibration_data import INDEPENDENT_SOURCES, SOURCES
from harness import print_header, print_row
from joblib import Parallel, delayed, parallel_config
from scipy import stats

import foldwise as fw

CLASSIC_NETWORK_PARAMS = {"activation": "tanh", "embedding": None, "members": 1}
Z_95 = 1.96
MIN_PROBABILITY = 2e-16  # Keeps the log loss finite.
MIN_WALD_ERROR_COUNT = 10  # With fewer expected misclassifications, the Wald interval is no valid reference.

# The acceptance bounds.
MAX_BIAS_POINTS = 0.5  # Beyond the Monte Carlo error.
MIN_COVERAGE = 0.92
MIN_COVERAGE_UNDER_DRIFT = 0.85
MAX_WIDTH_RATIO = 1.25  # Relative to the Wald interval.
MAX_WIDTH_RATIO_HIGH_VARIANCE = 1.5  # For swarms, and for fewer rows than SMALL_SAMPLE_ROWS.
SMALL_SAMPLE_ROWS = 200


class Cell(NamedTuple):
    """One configuration of the study."""

    source_name: str
    row_count: int
    # "grid": 24 classic networks. "rounds": 30 networks, most of them sampled adaptively. "swarm": 6 swarms.
    # "quick": `effort="quick"`. "default": no options.
    search_type: str


class Trial(NamedTuple):
    """The outcome of one search for one metric. In the result of `run_trials`, each field is an array over seeds."""

    true_score: float
    estimate: float
    low: float
    high: float
    best_score: float  # The best candidate's cross-validation score, with no correction for selection bias.
    cpu_seconds: float


class Bias(NamedTuple):
    """A mean error in percentage points, and the half-width of its 95% Monte Carlo interval."""

    points: float
    margin: float

    @property
    def is_optimistic(self):
        """Whether the bias exceeds its acceptance bound by more than the Monte Carlo error."""
        return self.points - self.margin > MAX_BIAS_POINTS

    def __str__(self):
        return f"{self.points:+.1f} ± {self.margin:.1f}"


class CellSummary(NamedTuple):
    """The statistics of a cell's trials. All but `coverages` are of the primary metric: accuracy or R²."""

    mean_true_score: float
    best_score_bias: Bias
    estimate_bias: Bias
    coverages: dict[str, float]  # By metric, with the primary metric first.
    width_ratio: float | None  # Relative to the Wald interval, or None where that does not apply.


def make_cells(search_type, row_counts_by_source):
    """Return a cell for each source and row count. A source maps to one row count or to a tuple of them."""
    return [
        Cell(source_name, row_count, search_type)
        for source_name, row_counts in row_counts_by_source.items()
        for row_count in np.atleast_1d(row_counts).tolist()
    ]


EVALUATION_CELLS = [
    *make_cells("grid", {"noise": (100, 500), "binary": (50, 200, 2000), "rare class": 300, "3 classes": 150}),
    *make_cells("grid", {"6 classes": 500, "near-perfect": (50, 300), "regression": (50, 500)}),
    *make_cells("grid", {"adult": 200, "phoneme": 500, "mammography": 1000, "segment": 150, "california": 300}),
    *make_cells("swarm", {"binary": 200, "phoneme": 2000}),
    *make_cells("rounds", {"noise": 100, "binary": 200}),
    *make_cells("default", {"noise": 100, "binary": 50, "near-perfect": 50, "regression": 60}),
    *make_cells("default", {"phoneme": 150, "segment": 70, "copies": 100, "subjects": 150}),
    *make_cells("grid", {"grouped": 300, "5 sites": 300, "30 idle sites": 450, "40 unequal sites": 400}),
    *make_cells("grid", {"12 unequal sites, numbers": 300, "1000 unequal sites": 1500}),
    *make_cells("quick", {"steady": 330, "trend": 330, "drift": 330, "drift, classes": 330}),
]
# The interval's constants are tuned on these cells, and not on the cells that evaluate them.
DESIGN_CELLS = [
    *make_cells("grid", {"weak": 120, "skewed": (80, 400), "4 classes": 250, "easy": (70, 250)}),
    *make_cells("grid", {"low-noise regression": (80, 400), "6 sites, numbers": 240, "8 unequal idle sites": 300}),
    *make_cells("grid", {"20 sites": 300, "100 unequal sites": 400}),
    *make_cells("grid", {"8 classes": 120, "scarce": 240}),
    *make_cells("swarm", {"skewed": 1000, "quadratic boundary": 1500}),
    *make_cells("grid", {"quadratic boundary": (250, 500), "noisy rare class": 700, "weak": 300, "skewed": 220}),
    *make_cells("quick", {"weak": 70, "4 classes": 60, "slow trend": 250, "fast drift": 250, "slow drift": 400}),
    *make_cells("quick", {"trend, classes": 250, "fast drift, classes": 250, "drift, 4 folds": 300, "long drift": 550}),
]


def build_search_options(search_type, is_regression):
    """Return the keywords of `fw.search` for a `Cell.search_type`."""
    task = "regression" if is_regression else "classification"
    match search_type:
        case "default":
            return {"task": task}
        case "quick":
            return {"task": task, "effort": "quick"}
        case "rounds":
            trainer = fw.Backprop(batch_size=32, epochs=20)
            space = {
                "hidden": [2, 3, 5, 10],
                "trainer__learning_rate": stats.loguniform(0.003, 0.1),
                "trainer__weight_decay": stats.uniform(),
            }
            options = {"space": space, "rounds": 30}
        case "swarm":
            trainer = fw.Swarm(population=16, iterations=40)
            options = {"space": {"hidden": [2, 4], "trainer__max_speed": [0.1, 0.3, 1]}}
        case "grid":
            trainer = fw.Backprop(batch_size=32, epochs=20, weight_decay=0)
            space = {
                "hidden": [3, 10],
                "trainer__learning_rate": [0.003, 0.01, 0.03],
                "trainer__weight_decay": [0, 0.03, 0.1, 0.3],
            }
            options = {"space": space}
        case _:
            raise ValueError(f"search_type must be default, quick, rounds, swarm or grid, got {search_type!r}.")
    if is_regression:
        return options | {"model": fw.NetRegressor(**CLASSIC_NETWORK_PARAMS, trainer=trainer)}
    return options | {"model": fw.NetClassifier(**CLASSIC_NETWORK_PARAMS, trainer=trainer), "metric": "accuracy"}


def compute_expected_auc(scores, positive_probabilities):
    """Return the AUC of `scores` when each row is positive with the probability in `positive_probabilities`."""
    score_ranks = np.unique(scores, return_inverse=True)[1]
    positive_mass = np.bincount(score_ranks, positive_probabilities)
    negative_mass = np.bincount(score_ranks, 1 - positive_probabilities)
    negative_mass_below = negative_mass.cumsum() - negative_mass / 2  # A tie counts half.
    return positive_mass @ negative_mass_below / (positive_mass.sum() * negative_mass.sum())


def compute_true_scores(model, test_sample):
    """Return the expected scores of `model` on `test_sample` by metric, with the primary metric first."""
    expected_y = test_sample.expected_y
    if test_sample.is_regression:
        noise_variance = test_sample.noise_std**2
        mean_squared_error = np.mean((model.predict(test_sample.X) - expected_y) ** 2) + noise_variance
        return {"r2": 1 - mean_squared_error / (expected_y.var() + noise_variance), "rmse": mean_squared_error**0.5}
    row_count, class_count = expected_y.shape
    probabilities = np.zeros_like(expected_y)  # A class that is absent from the training sample keeps probability 0.
    probabilities[:, model.classes_] = model.predict_proba(test_sample.X)
    auc_class_indices = [1] if class_count == 2 else range(class_count)
    class_aucs = [compute_expected_auc(probabilities[:, index], expected_y[:, index]) for index in auc_class_indices]
    return {
        "accuracy": expected_y[np.arange(row_count), probabilities.argmax(axis=1)].mean(),
        "auc": np.mean(class_aucs),
        "log_loss": -np.vdot(expected_y, np.log(np.maximum(probabilities, MIN_PROBABILITY))) / row_count,
    }


def run_trial(cell, seed, nested):
    """Search one data set, and return a `Trial` for each metric."""
    warnings.filterwarnings("ignore", ".*not seen in training")  # A small sample lacks the rare categories.
    rng = np.random.default_rng([seed, cell.row_count])
    train_sample, test_sample = SOURCES[cell.source_name](rng, cell.row_count)
    options = build_search_options(cell.search_type, train_sample.is_regression) | train_sample.search_options
    start_time = time.process_time()
    result = fw.search(train_sample.X, train_sample.y, **options, seed=seed, nested=nested, jobs=1, importance=False)
    cpu_seconds = time.process_time() - start_time
    trials = {}
    for metric, true_score in compute_true_scores(result.model, test_sample).items():
        estimate = result.estimate[metric]
        trials[metric] = Trial(
            true_score=true_score,
            estimate=estimate.value,
            low=estimate.low,
            high=estimate.high,
            best_score=result.candidates[metric][0],
            cpu_seconds=cpu_seconds,
        )
    return trials


def run_trials(cell, seeds, nested=False):
    """Search one data set per seed in parallel, and return a `Trial` of arrays for each metric."""
    with parallel_config("loky", inner_max_num_threads=1):
        trials_by_seed = Parallel(n_jobs=-1)(delayed(run_trial)(cell, seed, nested) for seed in seeds)
    return {metric: Trial(*np.array([trials[metric] for trials in trials_by_seed]).T) for metric in trials_by_seed[0]}


def compute_bias(estimates, true_scores):
    """Return the mean of `estimates - true_scores` as a `Bias`."""
    errors = estimates - true_scores
    return Bias(points=100 * np.mean(errors), margin=100 * Z_95 * np.std(errors) / len(errors) ** 0.5)


def summarize_trials(cell, trials_by_metric):
    """Return the `CellSummary` of a result of `run_trials`."""
    coverages = {
        metric: np.mean((trials.low <= trials.true_score) & (trials.true_score <= trials.high))
        for metric, trials in trials_by_metric.items()
    }
    primary_metric, trials = next(iter(trials_by_metric.items()))
    mean_true_score = trials.true_score.mean()
    is_wald_applicable = (
        primary_metric == "accuracy"
        and cell.source_name in INDEPENDENT_SOURCES
        and cell.row_count * (1 - mean_true_score) >= MIN_WALD_ERROR_COUNT
    )
    width_ratio = None
    if is_wald_applicable:
        wald_widths = 2 * Z_95 * np.sqrt(trials.estimate * (1 - trials.estimate) / cell.row_count)
        width_ratio = np.mean(trials.high - trials.low) / np.mean(wald_widths)
    return CellSummary(
        mean_true_score=mean_true_score,
        best_score_bias=compute_bias(trials.best_score, trials.true_score),
        estimate_bias=compute_bias(trials.estimate, trials.true_score),
        coverages=coverages,
        width_ratio=width_ratio,
    )


def is_out_of_bounds(cell, summary):
    """Return whether the bias, a coverage or the interval's width violates its acceptance bound."""
    min_coverage = MIN_COVERAGE_UNDER_DRIFT if "drift" in cell.source_name else MIN_COVERAGE
    has_high_variance = cell.row_count < SMALL_SAMPLE_ROWS or cell.search_type == "swarm"
    max_width_ratio = MAX_WIDTH_RATIO_HIGH_VARIANCE if has_high_variance else MAX_WIDTH_RATIO
    is_too_wide = summary.width_ratio is not None and summary.width_ratio > max_width_ratio
    return summary.estimate_bias.is_optimistic or min(summary.coverages.values()) < min_coverage or is_too_wide


def format_summary(summary):
    """Return the table cells of a `CellSummary`."""
    (_, primary_coverage), *other_coverages = summary.coverages.items()
    return (
        f"{summary.mean_true_score:.3f}",
        f"{summary.best_score_bias.points:+.1f}",
        str(summary.estimate_bias),
        f"{primary_coverage:.3f}",
        "" if summary.width_ratio is None else f"{summary.width_ratio:.2f}",
        ", ".join(f"{metric} {coverage:.3f}" for metric, coverage in other_coverages),
    )


def report_calibration(cells, dataset_count):
    """Print each cell's summary. Exit with an error if a cell is out of bounds, or if the control never is."""
    bias_columns = ("True score", "Best score's optimism", "Optimism")
    interval_columns = ("Coverage", "Width / Wald's", "Coverage of other metrics")
    print_header("Data", "Rows", "Search", *bias_columns, *interval_columns)
    failed_cells = []
    is_control_optimistic = False
    for cell in cells:
        summary = summarize_trials(cell, run_trials(cell, range(dataset_count)))
        print_row(*cell, *format_summary(summary))
        is_control_optimistic |= summary.best_score_bias.is_optimistic
        if is_out_of_bounds(cell, summary):
            failed_cells.append(cell)
    if failed_cells:
        sys.exit(f"Out of bounds: {failed_cells}")
    if not is_control_optimistic:
        sys.exit("The uncorrected best score is within the bias bound too, so these cells do not test the correction.")


def report_nested_comparison(cells, dataset_count):
    """Print the error and the cost of the bias-corrected estimate and of nested cross-validation."""
    print_header("Data", "Rows", "Estimate", "Optimism", "Root mean square error", "Core-seconds")
    for cell in cells:
        for method, nested in (("corrected", False), ("nested", True)):
            trials, *_ = run_trials(cell, range(dataset_count), nested).values()
            bias = compute_bias(trials.estimate, trials.true_score)
            rmse_points = 100 * np.mean((trials.estimate - trials.true_score) ** 2) ** 0.5
            mean_seconds = trials.cpu_seconds.mean()
            print_row(cell.source_name, cell.row_count, method, bias, f"{rmse_points:.1f}", f"{mean_seconds:.2f}")


def main():
    """Run the cells that the command line selects."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=400, help="the number of data sets per cell")
    parser.add_argument(
        "--cells", nargs="+", default=[""], help='run the cells whose label contains one of these: "noise 100 grid"'
    )
    parser.add_argument("--nested", action="store_true", help="compare the estimate with nested cross-validation")
    parser.add_argument("--design", action="store_true", help="run the cells on which the constants were tuned")
    args = parser.parse_args()
    available_cells = DESIGN_CELLS if args.design else EVALUATION_CELLS
    cells = [cell for cell in available_cells if any(text in " ".join(map(str, cell)) for text in args.cells)]
    if args.nested:
        report_nested_comparison(cells, args.sets)
    else:
        report_calibration(cells, args.sets)


if __name__ == "__main__":
    import calibration  # Worker processes can unpickle references to this module, but not to __main__.

    calibration.main()
