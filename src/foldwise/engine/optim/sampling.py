"""Subsamples of a large training set, on which a population is scored."""

from collections.abc import Iterator

import numpy as np

from foldwise.engine.network.layout import EncodedRows, allocate_feature_matrix

MAX_UNSAMPLED_ROWS = 10_000  # A training set up to this size is scored in full in every iteration.
# Members differ widely in early iterations, so a small sample can rank them. benchmarks/trainers.py measures the effect
# of these row counts on the loss.
INITIAL_SAMPLE_SIZE = 2048
SAMPLE_GROWTH_PER_ITERATION = 48
ITERATIONS_PER_SAMPLE = 10
MIN_CLASS_WEIGHT = 1e-30  # Avoids a division by zero for a class whose rows all have zero weight.


def iter_sampling_stages(row_count: int, iteration_count: int) -> Iterator[tuple[range, int]]:
    """Yield the iterations that share each sample, and the sample's size.

    Iteration 0 scores the initial population. The last stage uses all rows, and its range may be empty.
    """
    start = 0
    while row_count > MAX_UNSAMPLED_ROWS and start <= iteration_count:
        sample_size = INITIAL_SAMPLE_SIZE + SAMPLE_GROWTH_PER_ITERATION * start
        if sample_size >= row_count:
            break
        stop = min(start + ITERATIONS_PER_SAMPLE, iteration_count + 1)
        yield range(start, stop), sample_size
        start = stop
    yield range(start, iteration_count + 1), row_count


class ImportanceSampler:
    """Importance sampling stratified by the target. A sample's weighted mean loss is unbiased for that of all rows.

    Rows with a large weight, a rare class or an extreme target dominate the loss, so they are drawn more often and
    their weights are reduced to match.
    """

    def __init__(self, encoded_rows: EncodedRows, is_classification: bool, seed: int) -> None:
        self.encoded_rows = encoded_rows
        self.rng = np.random.RandomState(seed)
        self.sorted_indices = np.argsort(encoded_rows.targets, kind="stable")
        if is_classification:
            class_indices = encoded_rows.targets.astype(np.intp)
            class_weights = np.maximum(np.bincount(class_indices, encoded_rows.sample_weight), MIN_CLASS_WEIGHT)
            self.importance_factors = class_weights[class_indices] ** -0.5
        else:
            self.importance_factors = np.hypot(1, encoded_rows.targets, dtype=np.float64)
        sampling_weights = encoded_rows.sample_weight * self.importance_factors
        self.cumulative_weights = np.cumsum(sampling_weights[self.sorted_indices])

    def draw_sample(self, sample_size: int) -> EncodedRows:
        """Draw one row from each of `sample_size` strata of equal sampling weight."""
        total_weight = self.cumulative_weights[-1]
        points = (np.arange(sample_size) + self.rng.random_sample(sample_size)) * (total_weight / sample_size)
        row_indices = self.sorted_indices[self.cumulative_weights[:-1].searchsorted(points, side="right")]
        features = allocate_feature_matrix(sample_size, self.encoded_rows.features.shape[1])
        self.encoded_rows.features.take(row_indices, axis=0, out=features, mode="clip")  # The default mode buffers.
        sample_weight = total_weight / len(self.sorted_indices) / self.importance_factors[row_indices]
        return self.encoded_rows._replace(
            features=features,
            targets=self.encoded_rows.targets[row_indices],
            sample_weight=sample_weight.astype(np.float32),
        )
