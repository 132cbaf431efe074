"""The transfer set for distillation: synthetic rows, labeled by an ensemble of teachers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foldwise.estimators.base import FittedModel
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.neural_network.training_set import TrainingSet
from foldwise.preprocessing.features import Features
from foldwise.utils.arrays import Array, Float64Array, Int32Array

MAX_SWAP_FRACTION = 0.2  # Of a row's cells, taken from other rows. On real tables, 0.1 and 0.3 scored the same.
PROBABILITY_FLOORS = (0.05, 0.2, 1.0)
MAX_MEAN_DUPLICATES = 2.5  # Per synthetic row. The lowest floor that stays within this limit is used.
PREDICTION_BLOCK_ROWS = 4096


def build_transfer_set(
    training_set: TrainingSet, teachers: Sequence[FittedModel], row_count: int, seed: int
) -> TrainingSet:
    """Return `row_count` perturbed copies of the training rows, with the teachers' mean prediction as the target."""
    rng = np.random.default_rng(seed)
    dataset = training_set.dataset
    source_positions = np.resize(rng.permutation(len(training_set.row_indices)), row_count)
    source_indices = training_set.row_indices[source_positions]
    sample_weight = training_set.sample_weight[source_positions]
    swap_rates = rng.uniform(0, MAX_SWAP_FRACTION, (row_count, 1))
    features = dataset.features.map_arrays(
        lambda matrix: _apply_swap_noise(matrix, source_indices, training_set.row_indices, swap_rates, rng)
    )
    outputs = _predict_mean_outputs(teachers, features, len(dataset.classes) or 1)
    if dataset.classes:
        repeated_indices, y, label_weights = _expand_soft_labels(outputs, rng)
        source_indices = source_indices[repeated_indices]
        sample_weight = sample_weight[repeated_indices] * label_weights
        features = features.map_arrays(lambda matrix: matrix[repeated_indices])
    else:
        y = outputs[:, 0]
    timeline = training_set.timeline
    if timeline:
        timeline = replace(timeline, times=timeline.times[source_indices])
    synthetic_dataset = Dataset(features, y, dataset.classes, sample_weight, schema=dataset.schema)
    return TrainingSet(synthetic_dataset, np.arange(len(y), dtype=np.int32), timeline, training_set.monotonic)


def _expand_soft_labels(probabilities: Float64Array, rng: np.random.Generator) -> tuple[Array, Array, Float64Array]:
    """Convert soft labels to weighted hard labels, which the engine requires. Return row indices, classes and weights.

    A class with a probability below the floor is sampled at random and weighted as the floor. This is unbiased, and
    limits the number of duplicates when there are many classes.
    """
    probability_floor = next(
        floor
        for floor in PROBABILITY_FLOORS
        if np.minimum(probabilities / floor, 1).sum(1).mean() <= MAX_MEAN_DUPLICATES
    )
    row_indices, class_indices = np.nonzero(probabilities > probability_floor * rng.random(probabilities.shape))
    return row_indices, class_indices, np.maximum(probabilities[row_indices, class_indices], probability_floor)


def _apply_swap_noise(
    matrix: Array,
    source_indices: Int32Array,
    donor_indices: Int32Array,
    swap_rates: Float64Array,
    rng: np.random.Generator,
) -> Array:
    """Return `matrix[source_indices]`, with each cell replaced by a random donor's at its row's swap rate."""
    perturbed = matrix[source_indices]
    row_indices, column_indices = np.nonzero(rng.random(perturbed.shape[:2], np.float32) < swap_rates)
    perturbed[row_indices, column_indices] = matrix[rng.choice(donor_indices, len(row_indices)), column_indices]
    return perturbed


def _predict_mean_outputs(teachers: Sequence[FittedModel], features: Features, output_count: int) -> Float64Array:
    outputs = np.zeros((len(features), output_count))
    row_indices = np.arange(len(features), dtype=np.int32)
    for start in range(0, len(row_indices), PREDICTION_BLOCK_ROWS):
        block = slice(start, start + PREDICTION_BLOCK_ROWS)
        for teacher in teachers:
            teacher.add_outputs(features, row_indices[block], 1 / len(teachers), outputs[block])
    return outputs
