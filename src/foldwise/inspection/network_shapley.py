"""Shapley values of an ensemble of networks, from the structure of their first layers.

A first layer is a sum of one term per feature, so consecutive coalitions of a permutation differ by one addition, and
no synthetic row is built or encoded. Shapley values are also additive over the members of an ensemble. Each member
therefore evaluates only its share of the permutations, and their number does not grow with the ensemble.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from foldwise.engine.network.coalition_paths import (
    FeatureTerms,
    PathSteps,
    activate_sums,
    add_marginal_contributions,
    list_steps,
    sum_terms,
)
from foldwise.engine.network.ensemble import NetworkEnsemble
from foldwise.engine.network.layout import ACTIVATIONS, allocate_aligned
from foldwise.engine.simd.cpu import LANES
from foldwise.estimators.neural_network.targets import NO_OFFSETS
from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.value_pool import ValuePool
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection.input_decomposition import DecomposedRows, InputDecomposition
from foldwise.inspection.tree_embedding import pad_to_vectors
from foldwise.preprocessing.detrending import predict_trend
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, Float32Array, Float64Array, Int32Array

# Per background row, over all members. These give about the error of one path for each of six groups of whole networks.
MIN_PATH_COUNT = 5
TARGET_STEP_COUNT = 120  # With fewer features, a path is cheaper, and there are more of them.
CLASSIFIER_PATH_RATIO = 1.6  # A classifier gets more paths, because each row skips over a third of them.
GOLDEN_RATIO = (1 + 5**0.5) / 2
BLOCK_FLOAT_COUNT = 1 << 21  # The most first-layer sums that one member computes at once.
BLOCKS_PER_THREAD = 8  # In one batch, after which progress is reported.


class Paths(NamedTuple):
    """The permutations that one member evaluates, each also in reverse."""

    background_indices: Int32Array
    feature_ranks: Float64Array  # [path, feature]: a feature with a lower rank joins the coalition earlier.
    weights: Float64Array
    priorities: Array  # Numbers the paths of each background row from 0. A row that needs fewer takes the first.


def sample_paths(member_weights: Float64Array, shape: tuple[int, int, int], seed: int) -> list[Paths]:
    """Return each member's paths. Their weights sum to the member's weight, and equally over the background rows.

    `shape` is (paths per background row, background rows, features).
    The members divide one interval in proportion to their weights, and so do several shuffles of the background rows.
    Each overlap of a member and a row is a path.
    """
    rng = np.random.default_rng(seed)
    path_count, background_size, feature_count = shape
    row_indices = np.tile(np.arange(background_size, dtype=np.int32), (path_count, 1))
    shuffled_rows = rng.permuted(row_indices, axis=1)
    ranks = _sample_stratified_ranks(shape, rng)
    shuffled_ranks = np.take_along_axis(ranks, shuffled_rows[:, :, None], axis=1).reshape(-1, feature_count)
    priorities = np.take_along_axis(_sample_priorities(path_count, background_size, rng), shuffled_rows, axis=1)
    member_edges = np.append(0, member_weights.cumsum())
    row_edges = np.linspace(0, member_edges[-1], shuffled_rows.size + 1)
    paths = []
    for start, stop in pairwise(member_edges):
        overlaps = np.diff(row_edges.clip(start, stop))
        path_indices = np.flatnonzero(overlaps)
        paths.append(
            Paths(
                background_indices=shuffled_rows.take(path_indices),
                feature_ranks=shuffled_ranks[path_indices],
                weights=overlaps[path_indices],
                priorities=priorities.take(path_indices),
            )
        )
    return paths


def allocate_paths(probability_gaps: Float64Array, max_path_count: int) -> Array:
    """Return how many paths to evaluate for each [row, background row], from the gap between their probabilities.

    A softmax saturates, so the probability changes little between two rows that have nearly the same one. The variance
    of a path is about proportional to the gap, and the optimal sample size to its square root (Neyman allocation).
    """
    mean_gaps = np.maximum(probability_gaps.mean(axis=1, keepdims=True), np.finfo(float).tiny)
    return np.asarray(np.ceil(max_path_count * np.sqrt(probability_gaps / mean_gaps)).clip(1, max_path_count))


def _sample_priorities(path_count: int, background_size: int, rng: np.random.Generator) -> Array:
    """Return a numbering of each background row's paths, with shape (paths per row, background rows).

    Adjacent paths have the same member, so the numbers follow a golden-ratio sequence: the first few span all members.
    """
    ranks = (np.arange(path_count) * GOLDEN_RATIO % 1).argsort().argsort()
    shifts = rng.permutation(background_size) + rng.integers(path_count)
    return np.asarray(ranks[(np.arange(path_count)[:, None] + shifts) % path_count])


def _sample_stratified_ranks(shape: tuple[int, int, int], rng: np.random.Generator) -> Float64Array:
    """Return ranks in (-1, 1) of `shape` (paths per row, background rows, features). Negating them reverses a path.

    A feature's ranks in the paths of one background row, and in their reverses, are evenly spaced. Its marginal
    contribution depends most on how far the row has changed, so this has less variance than independent ranks.
    """
    strata = rng.permuted(np.indices(shape)[0], axis=0)
    magnitudes = (strata + rng.random(shape[1:])) / shape[0]
    return np.asarray(magnitudes * rng.choice([-1, 1], shape))


class _ExplainedRows(NamedTuple):
    features: Features
    value_hashes: Array  # [row, feature]
    output_indices: Int32Array  # The output to explain for each row.
    path_counts: Array  # [row, background row]
    path_factors: Float64Array  # [row, background row]: the factor of the weights that offsets the skipped paths.


@dataclass(frozen=True, eq=False)
class _Member:
    """One member of a network, divided after its first layer's sums."""

    first_layer: Float32Array  # [1 + input, unit], with units of zeros up to a whole number of vectors.
    later_layers: NetworkEnsemble
    background_terms: FeatureTerms
    paths: Paths
    feature_orders: Int32Array  # [path, position]: only the features that the network uses.


def _split_member(network: FittedNetwork, flat_weights: Float32Array) -> tuple[Float32Array, NetworkEnsemble]:
    """Return a member's padded first layer, and the network that maps that layer's activations to the outputs."""
    architecture = network.architecture
    input_count, unit_count, *later_sizes = architecture.layer_sizes
    first_layer, later_weights = np.split(flat_weights, [(1 + input_count) * unit_count])
    first_layer = pad_to_vectors(first_layer.reshape(-1, unit_count))
    padded_count = first_layer.shape[1]
    if later_sizes:
        padding = np.zeros((padded_count - unit_count) * later_sizes[0], np.float32)
        later_weights = np.insert(later_weights, (1 + unit_count) * later_sizes[0], padding)
    else:  # The sums of a linear model are its raw outputs, so an identity layer follows.
        later_weights = np.eye(1 + padded_count, unit_count, k=-1, dtype=np.float32).ravel()
    later_architecture = replace(
        architecture, input_count=padded_count, hidden_layer_sizes=architecture.hidden_layer_sizes[1:]
    )
    return first_layer, NetworkEnsemble(later_architecture, later_weights[None])


class _NetworkEvaluator:
    """Evaluate the members of one network on their paths."""

    def __init__(self, network: FittedNetwork, schema: Schema, background: Features, paths: Sequence[Paths]) -> None:
        self.network = network
        self.architecture = network.architecture
        self.decomposition = InputDecomposition.from_encoder(network.encoder, schema)
        self.background = self.decomposition.decompose_rows(background)
        self.background_trends = self._compute_trend_terms(background)
        used_features = self.decomposition.find_used_features().astype(np.int32)
        self.members = []
        for flat_weights, member_paths in zip(network.weights, paths, strict=True):
            first_layer, later_layers = _split_member(network, flat_weights)
            feature_orders = used_features[member_paths.feature_ranks[:, used_features].argsort(axis=1)]
            member = _Member(
                first_layer=first_layer,
                later_layers=later_layers,
                background_terms=self.background.compute_terms(first_layer),
                paths=member_paths,
                feature_orders=np.ascontiguousarray(feature_orders),
            )
            self.members.append(member)

    @property
    def floats_per_row(self) -> int:
        """The size, for one explained row, of the largest array that a member needs."""
        width = max(self.members[0].first_layer.shape[1], self.architecture.output_count)
        coalition_count = max(2 * member.feature_orders.size for member in self.members)
        return max(width * coalition_count, width * self.decomposition.feature_count, self.architecture.input_count)

    def add_shapley_values(
        self, explained_rows: _ExplainedRows, background_hashes: Array, buffer: Float32Array, out: Float64Array
    ) -> None:
        """Add the weighted values of `explained_rows` to `out[row, feature]`."""
        features, row_hashes, output_indices, path_counts, path_factors = explained_rows
        rows = self.decomposition.decompose_rows(features)
        row_trends = self._compute_trend_terms(features)
        row_count, feature_count = out.shape
        for member in self.members:
            background_indices, _, weights, priorities = member.paths
            is_evaluated = priorities < path_counts.take(background_indices, axis=1)
            steps = PathSteps(
                feature_count=feature_count,
                background_indices=background_indices,
                weights=is_evaluated * weights * path_factors.take(background_indices, axis=1),
                offsets=np.zeros(row_count * len(weights) + 1, np.int32),
                features=np.empty(row_count * member.feature_orders.size, np.int32),
            )
            coalition_count = 2 * list_steps(row_hashes, background_hashes, member.feature_orders, steps)
            if not coalition_count:
                continue
            width = member.first_layer.shape[1]
            activations = buffer[: coalition_count * width].reshape(-1, width)
            self._write_activations(member, steps, rows, activations)
            offsets = NO_OFFSETS
            if row_trends and self.background_trends:
                trend_sums = np.empty((coalition_count, LANES), np.float32)
                sum_terms(steps, row_trends, self.background_trends, trend_sums)
                offsets = trend_sums[:, 0].astype(np.float64)
            predictions = np.zeros((coalition_count, self.architecture.output_count))
            self.network.target_transform.add_outputs(member.later_layers.predict(activations), 1, predictions, offsets)
            add_marginal_contributions(steps, predictions, output_indices, out)

    def _write_activations(self, member: _Member, steps: PathSteps, rows: DecomposedRows, out: Float32Array) -> None:
        sum_terms(steps, rows.compute_terms(member.first_layer), member.background_terms, out)
        for embedding, row_columns, background_columns in zip(
            self.decomposition.tree_embeddings, rows.tree_columns, self.background.tree_columns, strict=True
        ):
            embedding.add_sums(steps, (row_columns, background_columns), member.first_layer[1:], out)
        if self.architecture.hidden_layer_sizes:
            activate_sums(ACTIVATIONS.index(self.architecture.activation), out)

    def _compute_trend_terms(self, features: Features) -> FeatureTerms | None:
        """Return, in unit 0, the linear trend that is added to the network's prediction, or None if there is none."""
        trends = self.network.encoder.trends
        if not (trends and self.network.target_transform.has_identity_link):
            return None
        row_indices = np.arange(len(features), dtype=np.int32)
        terms = np.zeros((len(features), self.decomposition.feature_count, LANES), np.float32)
        for trend in trends:
            feature = self.decomposition.numeric_features[trend[0]]
            terms[:, feature, 0] += predict_trend((trend,), features.numeric_values, row_indices)
        return FeatureTerms(terms, terms.sum(axis=1))


class NetworkShapleyEstimator:
    """Estimate Shapley values for a predictor whose components are all networks."""

    def __init__(
        self,
        predictor: Predictor,
        networks: Sequence[FittedNetwork],
        background: ValuePool,
        seed: int,
        thread_pool: ThreadPool,
    ) -> None:
        self.predictor = predictor
        self.background_size = background.row_count
        self.thread_pool = thread_pool
        features = self._extract_features(background, np.arange(self.background_size))
        member_counts = [len(network.weights) for network in networks]
        member_weights = np.divide(predictor.ensemble_weights, member_counts).repeat(member_counts)
        feature_count = len(background.parsed_columns)
        path_count = max(MIN_PATH_COUNT, TARGET_STEP_COUNT // feature_count)
        self.path_count = round(CLASSIFIER_PATH_RATIO * path_count) if predictor.classes else path_count
        paths = iter(sample_paths(member_weights, (self.path_count, self.background_size, feature_count), seed))
        self.evaluators = [
            _NetworkEvaluator(network, predictor.schema, features, list(islice(paths, len(network.weights))))
            for network in networks
        ]
        self.floats_per_row = max(evaluator.floats_per_row for evaluator in self.evaluators)
        self.block_size = 1 + BLOCK_FLOAT_COUNT // self.floats_per_row
        self.batch_size = BLOCKS_PER_THREAD * thread_pool.thread_count * self.block_size
        self.background_outputs = self._predict_outputs(features).T.copy()  # [output, background row]

    def explain_rows(
        self, value_pool: ValuePool, value_hashes: Array, row_indices: Array, output_indices: Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the base values and the Shapley values of these rows of `value_pool`, after its background rows."""
        features = self._extract_features(value_pool, row_indices)
        predictions = self._predict_outputs(features)[np.arange(len(row_indices)), output_indices]
        background_predictions = self.background_outputs[output_indices]
        path_counts = np.full(background_predictions.shape, self.path_count)
        if self.predictor.classes:
            path_counts = allocate_paths(np.abs(predictions[:, None] - background_predictions), self.path_count)
        shapley_values = self._estimate_values(features, value_hashes, row_indices, output_indices, path_counts)
        base_values = background_predictions.mean(axis=1)
        # Each member's paths start from only a sample of the background rows. The resulting error in the total is
        # distributed in proportion to the magnitudes, so that the values sum to the prediction.
        residuals = predictions - base_values - shapley_values.sum(axis=1)
        magnitudes = np.abs(shapley_values)
        fractions = magnitudes / np.maximum(magnitudes.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        return base_values, shapley_values + residuals[:, None] * fractions

    def _extract_features(self, value_pool: ValuePool, row_indices: Array) -> Features:
        value_indices = np.tile(row_indices, (len(value_pool.parsed_columns), 1))
        _, features = value_pool.build_model_input(self.predictor.schema, value_indices)
        return replace(features, encoding_cache={})

    def _predict_outputs(self, features: Features) -> Float64Array:
        outputs = np.zeros((len(features), len(self.predictor.classes) or 1))
        self.predictor.add_outputs(features, np.arange(len(features), dtype=np.int32), outputs)
        return outputs

    def _estimate_values(
        self, features: Features, value_hashes: Array, row_indices: Array, output_indices: Array, path_counts: Array
    ) -> Float64Array:
        """Return uncorrected values of shape (rows, features). `features` holds the pool's `row_indices`."""
        background_hashes = value_hashes[:, : self.background_size].T.copy().view(np.int64)
        row_hashes = value_hashes[:, row_indices].T.copy().view(np.int64)
        values = np.zeros(row_hashes.shape)

        def estimate_block(start: int) -> None:
            block = slice(start, start + self.block_size)
            block_features = replace(features.map_arrays(lambda array: array[block]), encoding_cache={})
            rows = _ExplainedRows(
                features=block_features,
                value_hashes=row_hashes[block],
                output_indices=output_indices[block].astype(np.int32),
                path_counts=path_counts[block],
                path_factors=self.path_count / path_counts[block],
            )
            buffer = allocate_aligned(len(block_features) * self.floats_per_row)
            for evaluator in self.evaluators:
                evaluator.add_shapley_values(rows, background_hashes, buffer, values[block])

        self.thread_pool.map_items(estimate_block, range(0, len(features), self.block_size))
        return values
