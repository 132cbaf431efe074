"""Comparisons of the validation rows with the training rows: drift and corrupt features."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from foldwise.diagnostics import drift
from foldwise.estimators.input_checks import InputAnomaly, InputChecker
from foldwise.estimators.predictor import Predictor
from foldwise.evaluation.prediction_profiles import compute_score_profile
from foldwise.evaluation.record import DataDescription, RunRecord
from foldwise.evaluation.validation.columns import count_groups, get_group_column
from foldwise.evaluation.validation.data import FeatureStatistics, ValidationData
from foldwise.execution.thread_pool import ThreadPool
from foldwise.splitting.files.fold_file import GROUP_COLUMN_PREFIX
from foldwise.utils.arrays import Float64Array
from foldwise.utils.finding import CAUTION, SERIOUS, Finding

MAX_MEAN_GROUP_SIZE = 20  # In rows. Larger groups are sites rather than subjects, and their differences are drift.
MIN_CORRUPT_FRACTION = 0.05  # A feature that is corrupt in fewer rows gets a note instead of a finding.


def add_drift(
    record: RunRecord,
    development: RunRecord,
    validation_data: ValidationData,
    feature_statistics: FeatureStatistics,
    sample_weight: Float64Array,
) -> RunRecord:
    """Return `record` with the drift of the features and of the scores. A row with a weight of 0 is left out."""
    units_per_row = _compute_effective_sample_fraction(development, validation_data)
    drift_table = pl.DataFrame(schema=drift.DRIFT_TABLE_SCHEMA)
    distributions = drift.build_distribution_table({})
    training_size = float(development.data.row_count)
    if accumulator := feature_statistics.drift:
        drift_table, distributions = accumulator.build_tables(units_per_row, development.data.time_column)
        training_size = accumulator.reference.effective_size
    score_psi = None
    if score_profile := compute_score_profile(development):
        new_size = sample_weight.sum() ** 2 / np.square(sample_weight).sum()
        sizes = drift.SampleSizes(training_size, new_size, units_per_row)
        scores = _get_profiled_scores(validation_data.outputs, development.data)
        class_labels = list(map(str, development.data.classes)) if development.data.pos_label is None else []
        shift = drift.compute_score_shift(score_profile, scores, sample_weight, class_labels, sizes)
        score_psi = sizes.compute_psi(shift.fractions)
        distributions = pl.concat([distributions, drift.build_distribution_table({drift.SCORE_LABEL: shift})])

    validation = replace(
        record.require_validation(),
        drift=drift_table,
        distributions=distributions,
        score_psi=score_psi.psi if score_psi else None,
    )
    return replace(record, validation=validation).add_findings(drift.iter_drift_findings(drift_table, score_psi))


def add_anomalies(
    record: RunRecord, predictor: Predictor, input_checker: InputChecker, thread_pool: ThreadPool
) -> RunRecord:
    """Return `record` with a finding for each corrupt feature, and a note for each other anomaly."""
    anomalies = input_checker.find_anomalies()
    corrupt_anomalies = [anomaly for anomaly in anomalies if anomaly.corrupt_fraction >= MIN_CORRUPT_FRACTION]
    influential_names = _find_influential_names(corrupt_anomalies, predictor, input_checker, thread_pool)
    findings = [
        Finding("broken_input", anomaly.message, "Correct the file.", SERIOUS)
        if anomaly.column in influential_names
        else Finding(
            "broken_input", f"{anomaly.message} It hardly affects the predictions.", "Check the file.", CAUTION
        )
        for anomaly in corrupt_anomalies
    ]
    notes = [anomaly.message for anomaly in anomalies if anomaly.corrupt_fraction < MIN_CORRUPT_FRACTION]
    return replace(record, data=replace(record.data, notes=[*record.data.notes, *notes])).add_findings(findings)


def iter_missing_metadata_findings(development: RunRecord, predictor: Predictor) -> Iterator[Finding]:
    """Yield a finding if the stored model lacks what the checks for drift or overlap need."""
    if predictor.profile is None:
        yield Finding(
            "no_profile",
            "The model has no feature profile or row hashes. "
            "Feature drift cannot be measured, and training rows can be detected only by ID.",
            "Run the search again to get a model that has them.",
        )
    elif development.search is None or development.search.training_row_hashes.is_empty():
        yield Finding(
            "model_alone",
            "A model file has no row hashes, so it recognizes only the complete training table.",
            "Use the run directory to detect any training row.",
        )


def _find_influential_names(
    anomalies: list[InputAnomaly], predictor: Predictor, input_checker: InputChecker, thread_pool: ThreadPool
) -> set[str]:
    """Return the corrupt features that affect the predictions. Text has no profile to test with, so it always does."""
    corrupt_names = [anomaly.column for anomaly in sorted(anomalies, key=lambda anomaly: -anomaly.corrupt_fraction)]
    text_names = set(corrupt_names).intersection(predictor.schema.text_feature_names)
    profiled_names = [name for name in corrupt_names if name not in text_names]
    if not profiled_names:
        return text_names
    return text_names.union(
        input_checker.find_influential_features(
            profiled_names, lambda sample: predictor.predict_table(sample, None, thread_pool)
        )
    )


def _get_profiled_scores(outputs: Float64Array, development_data: DataDescription) -> Float64Array:
    """Return the quantity that `compute_score_profile` describes. Without a positive class, it is the class index."""
    if not development_data.classes:
        scores = outputs[:, 0]
    elif development_data.pos_label is None:
        scores = outputs.argmax(1).astype(np.float64)
    else:
        scores = outputs[:, development_data.classes.index(development_data.pos_label)]
    return np.ascontiguousarray(scores, np.float64)


def _compute_effective_sample_fraction(development: RunRecord, validation_data: ValidationData) -> float:
    """Return the number of independent observations per row, which is below 1 if subjects have several rows."""
    if validation_data.roles.group:
        group_labels = validation_data.table.get_column(validation_data.roles.group)
    elif group_column := get_group_column(development):
        group_labels = development.require_search().folds[GROUP_COLUMN_PREFIX + group_column]
    else:
        return 1.0
    groups_per_row = count_groups(group_labels) / len(group_labels)
    return groups_per_row if groups_per_row >= 1 / MAX_MEAN_GROUP_SIZE else 1.0
