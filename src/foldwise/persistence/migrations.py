"""Conversion of what foldwise 0.1.0 and 0.2.0 stored. No other module depends on which release wrote a file.

Keys that a release lacks load with their defaults in `schema`. This module derives the values for which a default would
be wrong. It recognizes a run by its content rather than by its format version, because 0.2.0 could load a run of
0.1.0 and save it again as format 2.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

import msgspec
import numpy as np
import polars as pl

from foldwise.estimators.feature_profile import QUANTILE_LEVELS, FeatureProfile, get_profile_size
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.reference_distributions import DECILE_LEVELS, ReferenceDistributions
from foldwise.estimators.sklearn_adapter.bounds_check import iter_child_objects
from foldwise.estimators.sklearn_adapter.learner import FittedEstimator
from foldwise.evaluation.finalize_model import finalize_predictor
from foldwise.evaluation.record import RunRecord, SearchSummary
from foldwise.evaluation.resampling_design import ResamplingDesign
from foldwise.persistence.schema.run import RunDocument
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, Int32Array

# 0.1.0 stored only a description of the resampling scheme. These patterns match the start of each.
SCHEME_DESCRIPTION_PATTERNS = {
    "loo": r"leave-one",
    "kfold": r"[\d,]+-fold",
    "holdout": r"holdout",
    "time": r"[\d,]+ folds forward",
    "bootstrap": r"[\d,]+ bootstrap",
}
# 0.1.0 and 0.2.0 identified the weight column only by the reason for its exclusion. The first takes precedence.
WEIGHT_EXCLUSION_REASONS = ("it holds the weights", "the file declares it as the weight")
# 0.2.0 stored only the verdict of a validation. Any other verdict is inconclusive.
STATUS_BY_VERDICT_PREFIX = {
    "The model holds": "stable",
    "The model does not hold": "degraded",
    "The model's probabilities do not hold": "degraded",
}
MISSING_EFFECTS_NOTE = "It was stored by foldwise 0.1.0, which did not measure them. Run the search again."
UNKNOWN_BUILT_IN_TITLE = "a built-in model"


class FormatOneEstimator(FittedEstimator):
    """An estimator from a model file of format 1, which is recognized by having no column types.

    It predicts as it did then: decision scores are mapped to (0, 1), and the highest score determines the class.
    """

    predicts_classes = False

    def predict_outputs(self, features: Features, row_indices: Int32Array) -> Array:
        """Return probabilities, predicted values, or decision scores that are mapped to (0, 1)."""
        outputs = super().predict_outputs(features, row_indices)
        if self.has_probabilities or not hasattr(self.learner.estimator, "decision_function"):
            return outputs
        return np.asarray(0.5 + 0.5 * outputs / (1 + np.abs(outputs)))


def migrate_component_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Convert a component's metadata from format 1, which has no `kind` and a boolean `built_in`."""
    if "kind" in metadata:
        return metadata
    if "recipe" in metadata:
        return metadata | {"kind": "network"}
    return metadata | {"kind": "estimator", "built_in": UNKNOWN_BUILT_IN_TITLE if metadata["built_in"] else ""}


def migrate_predictor(predictor: Predictor, load_record: Callable[[], RunRecord]) -> Predictor:
    """Give a regressor of format 1 the residuals for prediction intervals, from its run's predictions."""
    if predictor.classes or predictor.residuals is not None:
        return predictor
    return finalize_predictor(predictor, load_record())


def migrate_profile(predictor: Predictor, load_row_count: Callable[[], int]) -> Predictor:
    """Give a profile of 0.2.0 the distributions against which drift is measured."""
    profile = predictor.profile
    if profile is None or profile.reference is not None:
        return predictor
    reference = _derive_reference_distributions(profile, predictor.schema, load_row_count())
    return replace(predictor, profile=replace(profile, reference=reference))


def _derive_reference_distributions(profile: FeatureProfile, schema: Schema, row_count: int) -> ReferenceDistributions:
    """Return decile bins from the profile's unweighted quantiles."""
    quantiles = profile.quantiles
    decile_indices = np.rint(DECILE_LEVELS * (len(QUANTILE_LEVELS) - 1)).astype(np.intp)
    # A value that fills the top deciles, as 1 can in an indicator, must not share a bin with all lower values.
    below_maximum_indices = np.maximum((quantiles < quantiles[:, -1:]).sum(1) - 1, 0)
    fills_top_decile = quantiles[:, decile_indices[-1]] == quantiles[:, -1]
    extra_indices = np.where(fills_top_decile, below_maximum_indices, decile_indices[-1])
    edge_indices = np.column_stack([np.tile(decile_indices, (len(quantiles), 1)), extra_indices])
    return ReferenceDistributions(
        bin_edges=np.take_along_axis(quantiles, edge_indices, 1),
        cumulative_fractions=np.take_along_axis(profile.cumulative_fractions, edge_indices, 1),
        category_fractions=profile.category_fractions,
        missing_fractions=profile.missing_fractions,
        effective_size=float(get_profile_size(schema, max(row_count, 1))),
        reflects_weights=False,
    )


def migrate_run_document(document: RunDocument, stored_keys: Collection[str]) -> RunDocument:
    """Return `document` with the column roles and the status that 0.1.0 and 0.2.0 stored only within sentences."""
    if "weight_column" in stored_keys:
        return document
    column_by_reason = {reason: name for name, reason in document.left_out.columns.items()}
    weight_columns = (column_by_reason.get(reason) for reason in WEIGHT_EXCLUSION_REASONS)
    time_columns = (
        name
        for name in sorted(document.inputs, key=len, reverse=True)
        if re.search(rf"""\btime[= ]['"]?{re.escape(name)}(?!\w)""", document.command)
    )
    statuses = (status for prefix, status in STATUS_BY_VERDICT_PREFIX.items() if document.verdict.startswith(prefix))
    return msgspec.structs.replace(
        document,
        weight_column=next(filter(None, weight_columns), None),
        time_column=next(time_columns, None),
        status=next(statuses, "inconclusive") if document.kind == "validate" else None,
    )


def fill_missing_fields(estimator: object, stored_types: Collection[type]) -> None:
    """Set the defaults of the dataclass fields that are newer than the skops file from which `estimator` was loaded.

    skops restores objects without calling `__init__`. Only instances of `stored_types` are modified.
    """
    visited_ids = set()
    pending_objects = [estimator]
    while pending_objects:
        instance = pending_objects.pop()
        if id(instance) in visited_ids:
            continue
        visited_ids.add(id(instance))
        if type(instance) in stored_types and is_dataclass(instance):
            for field in fields(instance):
                if field.default_factory is not MISSING:  # Any other default is a class attribute.
                    vars(instance).setdefault(field.name, field.default_factory())
        pending_objects.extend(iter_child_objects(instance))


def migrate_record(record: RunRecord) -> RunRecord:
    """Return `record` with the values that 0.1.0 did not store, as far as its tables determine them."""
    search = record.search
    if search is None or search.algorithm_descriptions:  # Every later release describes its algorithms.
        return record
    if not search.design.scheme:
        search = _infer_selection(record, replace(search, design=_infer_design(record, search)))
    explanation = record.require_explanation()
    return replace(
        record,
        search=search,
        analysis=replace(record.analysis, row_metadata=_add_row_numbers(record, search.folds)),
        explanation=replace(explanation, effects_note=explanation.effects_note or MISSING_EFFECTS_NOTE),
    )


def _infer_design(record: RunRecord, search: SearchSummary) -> ResamplingDesign:
    """Infer the resampling design from the scheme's description and the sizes of the tables."""
    description = record.scores.scheme_description
    matching_schemes = (name for name, pattern in SCHEME_DESCRIPTION_PATTERNS.items() if re.match(pattern, description))
    scheme = next(matching_schemes, "custom")
    repeats_match = re.search(r", repeated (\d+) times", description)
    validation_set_match = re.match(r"holdout \([\d,]+ train, ([\d,]+) select", description)

    split_count = len(search.fold_scores) // len(search.candidates)
    test_row_count = record.predictions.to_series().n_unique()
    fold_column = record.get_prediction_column("fold")
    predicted_split_count = 0 if fold_column is None else fold_column.n_unique()
    return ResamplingDesign(
        scheme=scheme,
        split_count=split_count,
        repeat_count=int(repeats_match[1]) if repeats_match else 1,
        test_row_count=test_row_count,
        validation_row_count=int(validation_set_match[1].replace(",", "")) if validation_set_match else test_row_count,
        is_time_ordered=scheme == "time" or ", ordered by " in description,
        is_bagged=scheme == "bootstrap" and predicted_split_count < split_count,
    )


def _infer_selection(record: RunRecord, search: SearchSummary) -> SearchSummary:
    """Identify the best candidate by its score. The selection score of a blend was not stored."""
    candidates = search.candidates
    best_score = record.scores.best_score
    best_index = (candidates[record.scores.metric_name] - best_score).abs().arg_min() or 0
    is_single_candidate = search.selection_rule != "blend" or candidates["share"][0] == 1
    return replace(
        search,
        best_candidate_number=candidates["candidate"][best_index],
        selection_score=best_score if is_single_candidate else None,
    )


def _add_row_numbers(record: RunRecord, folds: pl.DataFrame) -> pl.DataFrame:
    """Return the row metadata with each prediction's 1-based row number, which is its ID's position in `folds`."""
    row_metadata = record.analysis.row_metadata
    predicted_ids = record.predictions.to_series()
    if "row" in row_metadata.columns or folds.columns[:1] != [predicted_ids.name]:
        return row_metadata
    table_ids = folds.to_series()
    row_numbers = predicted_ids.replace_strict(table_ids, pl.int_range(1, len(table_ids) + 1, eager=True))
    if row_numbers.equals(predicted_ids):
        return row_metadata
    return pl.DataFrame([*row_metadata, row_numbers.alias("row")])
