"""Measure the false alarms and the detection rate of the input checks in `predict`.

FOLDWISE_REFERENCE_DATA=DIRECTORY python benchmarks/input_checks.py

The checks must report no corrupt feature in any split of a real table, and should detect nearly every injected
corruption. The exit status is 1 if there is a false alarm.
"""

import csv
import sys
from collections import Counter
from itertools import product

import numpy as np
import polars as pl
from harness import get_reference_path

from foldwise.dataset.feature_screening import find_unusable_columns
from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.input_checks import InputChecker
from foldwise.io import load_table
from foldwise.preprocessing.features import Schema
from foldwise.utils.exceptions import InputError

TRAIN_FRACTIONS = (0.5, 0.7, 0.9)
CORRUPTION_TRAIN_FRACTION = 0.9  # Corruptions are injected into the test rows of the random split of this size.
MAX_CORRUPTED_FEATURES = 12
SCALE_FACTORS = (0.001, 12, 100)
MAX_DISCRETE_VALUES = 20  # A numeric feature with no more distinct values is not rescaled.


def iter_reference_tables():
    """Yield the relative path of each readable reference table, and its columns other than the target."""
    with get_reference_path("MANIFEST.tsv").open(encoding="utf-8") as file:
        entries = [entry for entry in csv.DictReader(file, delimiter="\t") if not entry["path"].startswith("formats")]
    for entry in entries:
        try:
            frame = load_table(get_reference_path(entry["path"])).frame
        except InputError:
            continue
        yield entry["path"], frame.drop(entry["target"], strict=False)


def fit_profile(train_frame):
    """Return the schema and the feature profile that a model trained on `train_frame` would store."""
    table = load_table(train_frame)
    column_names = list(table.columns)
    unusable_names = find_unusable_columns(table, column_names, np.ones(table.row_count, bool))
    schema = Schema.from_table(table, column_names, [name for name in column_names if name not in unusable_names])
    row_indices = np.arange(len(train_frame), dtype=np.int32)
    return schema, FeatureProfile.from_features(schema, schema.extract_features(table), row_indices)


def find_severe_anomalies(schema, profile, frame):
    """Return the message of each severe anomaly by column, whether or not the column would influence a model."""
    checker = InputChecker(schema, profile)
    for chunk in schema.read_chunks(frame):
        checker.update(chunk)
    return {anomaly.column: anomaly.message for anomaly in checker.find_anomalies() if anomaly.is_severe}


def iter_corruptions(frame, schema):
    """Yield the type of each corruption, and the corrupted column."""
    for name in schema.feature_names[:MAX_CORRUPTED_FEATURES]:
        column = frame[name]
        if column.null_count() < len(column) / 2:
            yield "all missing", column.clear(len(column))
        if column.dtype.is_numeric() and column.n_unique() > MAX_DISCRETE_VALUES:
            for factor in SCALE_FACTORS:
                yield f"times {factor}", column * factor
        elif column.dtype == pl.String and column.n_unique() > 1:
            yield "recoded", ("code " + column.rank("dense").cast(pl.String)).alias(name)


def main():
    """Check extracts of every table, in random and in file order, with and without corruptions."""
    rng = np.random.default_rng(0)
    extract_count = 0
    false_alarms = []
    corruption_counts = Counter()
    detection_counts = Counter()
    for relative_path, frame in iter_reference_tables():
        frames_by_order = {"random": frame[rng.permutation(len(frame))], "file order": frame}
        for (order, ordered_frame), train_fraction in product(frames_by_order.items(), TRAIN_FRACTIONS):
            train_count = int(train_fraction * len(frame))
            schema, profile = fit_profile(ordered_frame[:train_count])
            test_frame = ordered_frame[train_count:]
            for extract in (test_frame, test_frame[:30], ordered_frame[-30:], ordered_frame[-8:]):
                extract_count += 1
                for message in find_severe_anomalies(schema, profile, extract).values():
                    false_alarms.append((relative_path, order, train_fraction, len(extract), message))
            if order == "random" and train_fraction == CORRUPTION_TRAIN_FRACTION:
                for corruption_type, column in iter_corruptions(test_frame, schema):
                    corruption_counts[corruption_type] += 1
                    if column.name in find_severe_anomalies(schema, profile, test_frame.with_columns(column)):
                        detection_counts[corruption_type] += 1
    for false_alarm in false_alarms:
        print(false_alarm)
    print(f"{len(false_alarms)} false alarms in {extract_count:,} extracts")
    for corruption_type, corruption_count in corruption_counts.items():
        print(f"{corruption_type}: detected {detection_counts[corruption_type]} of {corruption_count}")
    sys.exit(1 if false_alarms else 0)


if __name__ == "__main__":
    main()
