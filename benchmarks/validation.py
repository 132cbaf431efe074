"""Measure the interval coverage, the false alarm rates and the speed of model validation.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/validation.py [NAME...]
"""

import math
import resource
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from harness import print_header, print_row, read_reference_table, run_benchmarks, run_cli
from scipy.special import expit

import foldwise as fw

RATE_NAMES = ("sensitivity", "specificity", "ppv", "npv")
CALIBRATION_METRICS = ("calibration_slope", "calibration_intercept", "observed_over_expected")
COVERAGE_POPULATION_ROWS = 1_000_000
FIXED_THRESHOLD = 0.2
THRESHOLD_POPULATION_ROWS = 200_000
REVENUE = 100  # Per true positive.
COST = 18  # Per predicted positive.
FINDING_CODES = (
    "input_drift",
    "score_drift",
    "performance_dropped",
    "miscalibrated",
    "worse_segment",
    "miscalibrated_segment",
    "rows_in_training",
)
MAX_TRAIN_ROWS = 2000
MIN_TOTAL_TEST_ROWS = 3000
REGRESSION_TARGETS = {
    "tables/auto.csv": "mpg",
    "tables/concrete.csv": "strength",
    "tables/california_housing.csv": "median_house_value",
    "tables/winequality-red.csv": "quality",
    "business/ames.csv": "Sale_Price",
    "business/LAhomes.csv": "price",
    "business/NMES1988.csv": "visits",
    "business/check_times.csv": "check_time",
}


def make_patients(rng, row_count, rows_per_patient=1, coefficient=1.2):
    """Draw patients whose rows have most of their risk in common.

    The log odds of `y` are linear in `x` with the slope `coefficient`. The column `p` is a score that is calibrated for
    the default slope, and `old` is a noisier score.
    """
    patient_count = row_count // rows_per_patient
    feature_effects, target_effects = rng.normal(size=(2, patient_count)).repeat(rows_per_patient, axis=1)
    x = 0.8 * feature_effects + 0.6 * rng.normal(size=row_count)
    # expit(1.7 z) approximates the normal distribution function, so both alternatives are about uniform.
    uses_patient_draw = rng.random(row_count) < 0.5
    uniform_draws = np.where(uses_patient_draw, expit(target_effects * 1.7), rng.random(row_count))
    return pl.DataFrame(
        {
            "x": x,
            "z": rng.lognormal(size=row_count),
            "site": rng.choice(list("abcdef"), row_count),
            "patient": np.arange(row_count) // rows_per_patient,
            "p": expit(1.2 * x - 1.5),
            "old": expit(x + rng.normal(size=row_count) - 1.5),
            "y": (uniform_draws < expit(coefficient * x - 1.5)).astype(int),
        }
    )


def compute_rates(patients, threshold):
    """Return the rates in `RATE_NAMES` of the score `p` at `threshold`."""
    predicted_positive = patients["p"].to_numpy() >= threshold
    is_positive = patients["y"].to_numpy() == 1
    is_correct = predicted_positive == is_positive
    return [is_correct[mask].mean() for mask in (is_positive, ~is_positive, predicted_positive, ~predicted_positive)]


def get_estimates(result):
    """Return the estimates of the calibration metrics and of the rates at the threshold, by name."""
    calibration_estimates = {name: result.estimate[name] for name in CALIBRATION_METRICS}
    return calibration_estimates | {name: getattr(result.at_threshold, name) for name in RATE_NAMES}


def report_coverage(dataset_count=300):
    """Print the coverage of the intervals for a fixed score. The true values come from a very large sample."""
    population = make_patients(np.random.default_rng(0), COVERAGE_POPULATION_ROWS)
    population_result = fw.score(population, "y", "p", threshold=FIXED_THRESHOLD, against="old")
    true_values = {name: estimate.value for name, estimate in get_estimates(population_result).items()}
    true_values["AUC difference"] = population_result.comparisons["difference"][0]
    true_values["Segment AUC"] = population_result.estimate["auc"].value
    print_header("Rows", *true_values)
    for row_count, rows_per_patient in ((200, 1), (600, 5)):
        covered_counts = Counter()
        for seed in range(1, dataset_count + 1):
            patients = make_patients(np.random.default_rng(seed), row_count, rows_per_patient)
            patients = patients.with_columns(half=pl.col("patient") % 2)
            result = fw.score(patients, "y", "p", group="patient", threshold=FIXED_THRESHOLD, against="old", by="half")
            estimates = get_estimates(result) | {"Segment AUC": result.segments[0].estimate["auc"]}
            intervals = {name: (estimate.low, estimate.high) for name, estimate in estimates.items()}
            intervals["AUC difference"] = result.comparisons.select("low", "high").row(0)
            covered_counts.update(name for name, (low, high) in intervals.items() if low <= true_values[name] <= high)
        coverages = [f"{covered_counts[name] / dataset_count:.3f}" for name in true_values]
        print_row(f"{row_count}, in groups of {rows_per_patient}", *coverages)


def report_threshold_bias(dataset_count=300, row_count=300):
    """Print the bias of the estimates at a threshold tuned for profit, before and after correction."""
    bias_columns = ("Profit: bias before", "After", "Sensitivity + specificity: bias before", "After")
    print_header("Score", *bias_columns, *RATE_NAMES)
    for label, coefficient in (("informative", 1.2), ("noise", 0.0)):
        population = make_patients(np.random.default_rng(0), THRESHOLD_POPULATION_ROWS, coefficient=coefficient)
        profit_errors = []
        rate_sum_errors = []
        coverage_indicators = []
        for seed in range(1, dataset_count + 1):
            patients = make_patients(np.random.default_rng(seed), row_count, coefficient=coefficient)
            result = fw.score(patients, "y", "p", revenue=REVENUE, cost=COST)
            if result.threshold is None:
                continue
            predicted_positive = population["p"].to_numpy() >= result.threshold
            if predicted_positive.all() or not predicted_positive.any():
                continue
            corrected = result.at_threshold
            true_profit = row_count * np.mean(predicted_positive * (REVENUE * population["y"].to_numpy() - COST))
            profit_errors.append([result.cutoff().profit - true_profit, corrected.profit - true_profit])

            true_rates = compute_rates(population, result.threshold)
            true_sum = sum(true_rates[:2])
            apparent_sum = sum(compute_rates(patients, result.threshold)[:2])
            corrected_sum = corrected.sensitivity.value + corrected.specificity.value
            rate_sum_errors.append([apparent_sum - true_sum, corrected_sum - true_sum])

            estimates = [getattr(corrected, name) for name in RATE_NAMES]
            coverage_indicators.append(
                [estimate.low <= rate <= estimate.high for estimate, rate in zip(estimates, true_rates, strict=True)]
            )
        print_row(
            label,
            *(f"{bias:+.0f}" for bias in np.mean(profit_errors, axis=0)),
            *(f"{bias:+.3f}" for bias in np.mean(rate_sum_errors, axis=0)),
            *(f"{coverage:.3f}" for coverage in np.mean(coverage_indicators, axis=0)),
        )


def report_false_alarms(model_count=20, datasets_per_model=10):
    """Print the rate of each finding on new rows from the training distribution, where every finding is false."""
    row_counts = (30, 100, 1000)
    validation_counts = Counter()
    finding_counts = defaultdict(Counter)
    for seed in range(model_count):
        rng = np.random.default_rng(seed)
        train_frame = make_patients(rng, 1000).select("x", "z", "site", "y")
        result = fw.evaluate(train_frame, "y", model="linear", folds=5)
        for _ in range(datasets_per_model):
            for row_count in row_counts:
                patients = make_patients(rng, row_count)
                if patients["y"].n_unique() < 2:
                    continue
                validation = result.validate(patients, by="site" if row_count > 100 else None)
                validation_counts[row_count] += 1
                finding_counts[row_count].update({finding.code for finding in validation.findings})
    print_header("New rows", *FINDING_CODES)
    for row_count in row_counts:
        alarm_rates = [finding_counts[row_count][code] / validation_counts[row_count] for code in FINDING_CODES]
        print_row(f"{row_count:,}", *(f"{rate:.1%}" for rate in alarm_rates))


def measure_interval_coverage(train_frame, test_frame, target):
    """Return the coverage of 90% prediction intervals on all test rows, in the top 2%, then in each decile."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Unseen categories are expected.
        predictions = fw.evaluate(train_frame, target, folds=5).predict(test_frame, interval=0.9)
    is_covered = test_frame[target].is_between(predictions["low"], predictions["high"]).to_numpy()
    is_covered = is_covered[predictions["prediction"].arg_sort().to_numpy()]
    top_coverage = is_covered[-math.ceil(len(is_covered) / 50) :].mean()
    return [is_covered.mean(), top_coverage, *(decile.mean() for decile in np.array_split(is_covered, 10))]


def report_prediction_intervals():
    """Print the coverage of prediction intervals, over enough random splits to test `MIN_TOTAL_TEST_ROWS` rows."""
    coverage_columns = ("Coverage", "Top 2%", "Worst decile", "Range over splits")
    print_header("Table", "Training rows", "Splits", *coverage_columns)
    for relative_path, target in REGRESSION_TARGETS.items():
        frame = read_reference_table(relative_path)
        train_count = min(MAX_TRAIN_ROWS, len(frame) // 2)
        split_count = math.ceil(MIN_TOTAL_TEST_ROWS / (len(frame) - train_count))
        split_coverages = []
        for seed in range(split_count):
            shuffled = frame.sample(fraction=1, shuffle=True, seed=seed)
            split_coverages.append(measure_interval_coverage(shuffled[:train_count], shuffled[train_count:], target))
        overall_coverages = [coverages[0] for coverages in split_coverages]
        mean_coverage, top_coverage, *decile_coverages = np.mean(split_coverages, axis=0)
        print_row(
            Path(relative_path).stem,
            f"{train_count:,}",
            split_count,
            *(f"{coverage:.1%}" for coverage in (mean_coverage, top_coverage, min(decile_coverages))),
            f"{min(overall_coverages):.1%} to {max(overall_coverages):.1%}",
        )


def get_child_cpu_seconds():
    """Return the user and system CPU time of all terminated child processes."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report_speed(row_count=1_000_000, feature_count=20, train_count=2000):
    """Print the time and the peak memory of `predict` and `validate` on the same file, twice each."""
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(row_count + train_count, feature_count)).round(4))
    positive_probabilities = expit(frame[:, :3].to_numpy().sum(axis=1) - 1)
    frame = frame.with_columns(y=pl.Series(rng.random(len(frame)) < positive_probabilities))
    print_header("Command", "Seconds", "CPU seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        frame[train_count:].write_csv(Path(directory, "new.csv"))
        fw.search(frame[:train_count], "y", out=Path(directory, "run"))
        for _ in range(2):
            for command, output in (("predict", "scored.csv"), ("validate", "checked")):
                initial_cpu_seconds = get_child_cpu_seconds()
                seconds, peak_bytes = run_cli(command, "run", "new.csv", "--out", output, working_directory=directory)
                cpu_seconds = get_child_cpu_seconds() - initial_cpu_seconds
                print_row(command, f"{seconds:.1f}", f"{cpu_seconds:.1f}", f"{peak_bytes / 1e6:.0f}")


BENCHMARKS = {
    "coverage": report_coverage,
    "threshold": report_threshold_bias,
    "false_alarms": report_false_alarms,
    "prediction_intervals": report_prediction_intervals,
    "speed": report_speed,
}

if __name__ == "__main__":
    run_benchmarks(BENCHMARKS, __doc__)
