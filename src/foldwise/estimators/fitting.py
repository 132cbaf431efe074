"""The path from a table and learners to a `Predictor`, which searches and scikit-learn estimators have in common.

Each step has one function: `prepare_training_data`, `fit_learners` and `build_predictor`. A search starts from the
table that it cross-validated, and runs the same fit tasks on its executor, which adds threads and checkpoints.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.estimators.base import DIVERGED, FittedModel, Learner, SplitData, ignore_progress
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.feature_profile import FeatureProfile
from foldwise.estimators.fit_options import FitOptions
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.threshold import Threshold
from foldwise.preprocessing.features import Schema, is_usable_feature
from foldwise.preprocessing.passthrough import infer_passthrough_library
from foldwise.utils.arrays import Array, Float64Array
from foldwise.utils.exceptions import InputError


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """A dataset, with what a `Predictor` must know to read new rows and to predict classes."""

    schema: Schema
    dataset: Dataset
    has_column_names: bool
    id_column: str | None
    pos_label: Any
    threshold: Threshold | None = None
    profile: FeatureProfile | None = None  # Enables the checks of new rows against the training rows.


def prepare_training_data(
    X: Any,
    y: Array,
    *,
    classes: tuple[Any, ...],
    sample_weight: Float64Array,
    options: FitOptions,
    learners: Sequence[Learner],
) -> TrainingData:
    """Read `X` with `options`, and extract the features that `learners` need. `y` is encoded as in `Dataset`."""
    table, options = options.read_training_table(X)
    if table.row_count != len(y):
        raise InputError(f"X and y have inconsistent numbers of samples: {table.row_count:,} and {len(y):,}.")
    dropped_names = set(options.dropped_columns)
    used_names = [name for name in table.columns if name not in dropped_names]
    feature_names = [
        name for name in used_names if name not in options.unencoded_columns and is_usable_feature(table, name)
    ]
    uses_raw_columns = [learner.traits.uses_raw_columns for learner in learners]
    if not (used_names if all(uses_raw_columns) else feature_names):
        raise InputError("X has no usable feature: every column is dropped, free text, or unique in each row.")
    schema = Schema.from_table(table, list(table.columns), feature_names)
    if any(uses_raw_columns):
        schema = replace(
            schema, passthrough_columns=tuple(used_names), passthrough_library=infer_passthrough_library(X)
        )
    return TrainingData(
        schema=schema,
        dataset=Dataset(schema.extract_features(table, X), y, classes, sample_weight, schema=schema),
        has_column_names=table.has_column_names,
        id_column=options.id_column,
        pos_label=options.resolve_pos_label(classes),
        threshold=options.resolve_threshold(classes),
    )


def rename_constraints(learner: Learner, options: FitOptions, training_data: TrainingData) -> Learner:
    """Return `learner`, with any constraints on the columns of a search moved to the matching new columns."""
    monotonic = learner.traits.monotonic
    if not monotonic:
        return learner
    column_names = [column.name for column in training_data.schema.input_columns]
    name_mapping = options.match_columns(column_names, training_data.has_column_names)
    renamed_learner = learner.apply_constraints(
        {name_mapping.get(name, name): sign for name, sign in monotonic.items()}
    )
    assert renamed_learner is not None
    return renamed_learner


def fit_learners(
    learners: Sequence[Learner], seeds: Sequence[int], shuffle_seed: int, dataset: Dataset
) -> list[tuple[int, FittedModel]]:
    """Fit each learner in this thread on the rows with non-zero weight. Return each model with its learner's index."""
    row_indices = np.flatnonzero(dataset.sample_weight).astype(np.int32)
    split = SplitData(
        dataset=dataset,
        train_indices=row_indices,
        test_indices=row_indices[:0],
        train_sample_indices=row_indices[:0],
        seed=shuffle_seed,
        is_final=False,  # The learners of a finished search already have the members of its final fit.
        keep_models=True,
        has_frequency_weights=True,
    )
    fitted_models = []
    for index, (learner, seed) in enumerate(zip(learners, seeds, strict=True)):
        learner.check_dataset(dataset)
        result = learner.make_fit_task([learner], [seed], split)(ignore_progress)
        error = result.errors[0]
        if error == DIVERGED:
            specification = learner.description.format_specification(len(row_indices))
            raise InputError(f"Training diverged for {specification}. Lower the learning rate.")
        if error:
            raise InputError(f"The model could not be fitted on these rows: it {error}")
        fitted_models.append((index, result.fitted_models[0]))
    return fitted_models


def build_predictor(
    training_data: TrainingData, fitted_models: Sequence[tuple[int, FittedModel]], ensemble_weights: Mapping[int, float]
) -> Predictor:
    """Combine fitted models, each paired with its learner's key in `ensemble_weights`.

    With bagging a learner has several models, and its weight is divided equally among them.
    """
    model_counts = Counter(index for index, _ in fitted_models)
    return Predictor(
        schema=training_data.schema,
        classes=training_data.dataset.classes,
        components=tuple(model for _, model in fitted_models),
        ensemble_weights=tuple(ensemble_weights[index] / model_counts[index] for index, _ in fitted_models),
        has_column_names=training_data.has_column_names,
        pos_label=training_data.pos_label,
        id_column=training_data.id_column,
        profile=training_data.profile,
        threshold=training_data.threshold,
    )
