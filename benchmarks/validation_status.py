"""Measure how often `validate` detects each kind of fault, and how often it raises an alarm without one.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/validation_status.py [NAME...]
"""

import datetime
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import polars as pl
from harness import print_header, print_row, read_reference_table, run_benchmarks
from scipy.special import expit, softmax

import foldwise as fw

TRAIN_ROW_COUNT = 2000
NEW_ROW_COUNT = 1000
MODEL_COUNT = 10
FAULTY_DATASETS_PER_MODEL = 4
INTACT_DATASETS_PER_MODEL = 10
TASKS = ("binary", "multiclass", "regression", "weighted")
NEGATIVE_SAMPLING_RATE = 0.2  # Of the "weighted" task, which is binary with undersampled negatives.
FIRST_DAY = datetime.date(2020, 1, 1)
SPLITS_PER_TABLE = 10
REAL_TARGETS = {
    "tables/credit_g.csv": "class",
    "tables/hmeq.csv": "BAD",
    "tables/mammography.csv": "class",
    "business/mlc_churn.csv": "churn",
    "tables/vehicle.csv": "Class",
    "tables/segment.csv": "class",
    "business/hpc_data.csv": "class",
    "tables/california_housing.csv": "median_house_value",
    "business/LAhomes.csv": "price",
    "business/NMES1988.csv": "visits",
}


def make_rows(rng, task, row_count, *, first_year=0, signal=1.0, offset=0.0, flag_rate=0.005, shift=0.0):
    """Draw rows with a rare flag, a category, a date with missing values, and correlated numbers.

    `signal` scales the effect of the features. `offset` is added to the log odds of the last class, or to a numeric
    target in standard deviations of its noise. `shift` moves the feature `tenure`, which has no effect.
    """
    numbers = 0.6 * rng.normal(size=(row_count, 1)) + 0.8 * rng.normal(size=(row_count, 3))
    regions = rng.choice(["north", "south", "east", "west"], row_count)
    effect = signal * (numbers @ [1.0, 0.6, 0.3] + 0.5 * (regions == "east"))
    if task == "regression":
        y = 10 + effect + rng.normal(offset, 1, row_count)
    elif task == "multiclass":
        probabilities = softmax(np.column_stack([effect, -effect, np.full(row_count, offset)]), axis=1)
        y = np.array(["A", "B", "C"])[(probabilities.cumsum(1) > rng.random((row_count, 1))).argmax(1)]
    else:
        y = (rng.random(row_count) < expit(effect + offset - 2)).astype(int)
    day_offsets = 365 * first_year + rng.integers(0, 3 * 365, row_count)
    days = pl.Series(np.datetime64(FIRST_DAY) + day_offsets.astype("timedelta64[D]"))
    return pl.DataFrame(
        {
            "income": (50_000 + 10_000 * numbers[:, 0]).round(),
            "savings": numbers[:, 1],
            "balance": numbers[:, 2],
            "tenure": rng.normal(shift, 1, row_count),
            "in_arrears": (rng.random(row_count) < flag_rate).astype(int),
            "region": regions,
            "opened": days.scatter(np.flatnonzero(rng.random(row_count) < 0.01), None),
            "y": y,
        }
    )


def train_model(rng, task):
    """Return a run and its training rows."""
    if task != "weighted":
        rows = make_rows(rng, task, TRAIN_ROW_COUNT)
        return fw.search(rows, "y", hidden=[16], k=3, importance=False, progress=False), rows
    rows = make_rows(rng, task, 3 * TRAIN_ROW_COUNT)
    rows = rows.filter((rows["y"] == 1) | pl.Series(rng.random(len(rows)) < NEGATIVE_SAMPLING_RATE))
    weighted_rows = rows.with_columns(weight=pl.when(y=1).then(1).otherwise(1 / NEGATIVE_SAMPLING_RATE))
    options = {"weight": "weight", "positive": 1, "importance": False, "progress": False}
    return fw.search(weighted_rows, "y", hidden=[16], k=3, **options), rows


def get_finding_codes(validation):
    """Return the set of finding codes."""
    return {finding.code for finding in validation.findings}


def is_degraded(validation):
    """Return whether the status reports a fault."""
    return validation.status == "degraded"


def make_drift_check(column):
    """Return a function that tells whether a validation reports drift in `column`."""
    return lambda validation: validation.drift.filter(column=column)["status"].item() in ("shifted", "far")


def corrupt_income(rows, fraction, value):
    """Replace `income` with the expression `value` in a fraction of the rows."""
    return rows.with_columns(income=pl.when(pl.row_index() < fraction * len(rows)).then(value).otherwise("income"))


class Fault(NamedTuple):
    """New rows with a fault, and the test of whether a validation detected it."""

    name: str
    rows: pl.DataFrame
    is_detected: object = is_degraded


def iter_faults(rng, task, training_rows):
    """Yield one table of `NEW_ROW_COUNT` rows for each kind of fault."""

    def draw(**changes):
        return make_rows(rng, task, NEW_ROW_COUNT, **changes)

    yield Fault("The features' effects fall to 40%", draw(signal=0.4))
    yield Fault(
        "One class's log odds rise by 1, or the target by 0.5 RMSE", draw(offset=1 - (task == "regression") / 2)
    )
    yield Fault("An important feature is missing in every row", corrupt_income(draw(), 1, None))
    yield Fault("It is missing in 20% of the rows", corrupt_income(draw(), 0.2, None))
    yield Fault("It is -999 in 20%", corrupt_income(draw(), 0.2, -999))
    yield Fault("It is in cents in 20%", corrupt_income(draw(), 0.2, pl.col("income") * 100))
    yield Fault("A flag rises from 0.5% to 20%", draw(flag_rate=0.2), make_drift_check("in_arrears"))
    yield Fault("A feature shifts by 0.5 standard deviations", draw(shift=0.5), make_drift_check("tenure"))
    overlap = training_rows.sample(NEW_ROW_COUNT, seed=int(rng.integers(1 << 30)))
    yield Fault("Every row is a training row", overlap, lambda validation: validation.status == "inconclusive")
    mixed_rows = pl.concat([overlap[:300], draw()[300:]])
    yield Fault("30% are training rows", mixed_rows, lambda validation: validation.rows == NEW_ROW_COUNT - 300)


def report_simulation():
    """Print the detection rate of each fault, and the rate of false alarms, for each task."""
    outcomes = defaultdict(list)
    for task in TASKS:
        for seed in range(MODEL_COUNT):
            rng = np.random.default_rng(seed)
            result, training_rows = train_model(rng, task)
            for _ in range(FAULTY_DATASETS_PER_MODEL):
                for fault in iter_faults(rng, task, training_rows):
                    outcomes[fault.name, task].append(fault.is_detected(result.validate(fault.rows)))
                validation = result.validate(make_rows(rng, task, NEW_ROW_COUNT, first_year=3))
                has_drift = "input_drift" in get_finding_codes(validation)
                outcomes["Only the dates advance: input_drift", task].append(has_drift)
            for _ in range(INTACT_DATASETS_PER_MODEL):
                validation = result.validate(make_rows(rng, task, NEW_ROW_COUNT))
                has_alarm = validation.status != "stable" or bool(validation.findings)
                outcomes["No fault: any finding, or a status other than stable", task].append(has_alarm)
    print_header("New rows", *TASKS)
    for name in dict.fromkeys(name for name, _ in outcomes):
        print_row(name, *(f"{np.mean(outcomes[name, task]):.1%}" for task in TASKS))


def report_real_tables():
    """Print the statuses and the findings on random splits of real tables, where every alarm is false."""
    print_header("Table", "Stable", "Inconclusive", "Degraded", "Findings")
    for path, target in REAL_TARGETS.items():
        table = read_reference_table(path)
        train_row_count = min(TRAIN_ROW_COUNT, len(table) // 2)
        statuses = Counter()
        finding_counts = Counter()
        for seed in range(SPLITS_PER_TABLE):
            rows = table.sample(fraction=1, shuffle=True, seed=seed)
            result = fw.search(rows[:train_row_count], target, hidden=[16], k=3, importance=False, progress=False)
            validation = result.validate(rows[train_row_count:].head(NEW_ROW_COUNT))
            statuses[validation.status] += 1
            finding_counts.update(get_finding_codes(validation))
        findings = ", ".join(f"{code}: {count}" for code, count in finding_counts.items())
        print_row(path, statuses["stable"], statuses["inconclusive"], statuses["degraded"], findings)


if __name__ == "__main__":
    run_benchmarks({"simulation": report_simulation, "real_tables": report_real_tables}, __doc__)
