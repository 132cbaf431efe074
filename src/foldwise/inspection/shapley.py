"""Shapley values: each feature's contribution to the difference between a row's prediction and the background's."""

from dataclasses import dataclass, replace
from math import comb
from typing import Any, Self

import numpy as np
import scipy

from foldwise.estimators.neural_network.training import FittedNetwork
from foldwise.estimators.params import derive_seed
from foldwise.estimators.predictor import Predictor
from foldwise.estimators.value_pool import ValuePool
from foldwise.execution.progress import open_progress_bar
from foldwise.execution.thread_pool import ThreadPool
from foldwise.inspection.network_shapley import NetworkShapleyEstimator
from foldwise.inspection.perturbed_predict import predict_perturbed_rows
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.exceptions import InputError

MAX_EXACT_FEATURES = 5  # Up to here, enumerating all coalitions costs about twice as much as sampling permutations.
COALITIONS_PER_BATCH = 1 << 17  # Summed over the rows of a batch.
RELATIVE_ZERO_TOLERANCE = 1e-12  # A value this small, relative to the predictions, is cancellation error.
MAX_ENSEMBLE_TERMS = 6
MAX_FEATURES_FOR_MULTIPLE_TERMS = 100  # With more, assembling the rows once per term costs more than it gains.


@dataclass(frozen=True, eq=False)
class Coalitions:
    """Feature subsets to predict. Members take their values from the explained row, the rest from a background row."""

    member_mask: BoolArray  # Shape (features, coalitions).
    background_indices: Array  # The background row of each coalition.
    weights: Any  # A sparse matrix of shape (features, coalitions) that maps predictions to Shapley values.


def enumerate_coalitions(feature_count: int, background_size: int) -> Coalitions:
    """Return every coalition for every background row, with the exact Shapley weights."""
    coalition_count = 1 << feature_count
    member_mask = ((np.arange(coalition_count) >> np.arange(feature_count)[:, None]) & 1).astype(bool)
    other_member_counts = member_mask.sum(axis=0) - member_mask
    inverse_weights = np.array([feature_count * comb(feature_count - 1, size) for size in range(feature_count)])
    weights = np.where(member_mask, 1, -1) / inverse_weights[other_member_counts] / background_size
    return Coalitions(
        member_mask=np.tile(member_mask, background_size),
        background_indices=np.arange(background_size).repeat(coalition_count),
        weights=scipy.sparse.csr_array(np.tile(weights, background_size)),
    )


def sample_permutation_coalitions(feature_count: int, background_size: int, seed: int) -> Coalitions:
    """Return the prefixes of one random permutation of the features, and of its reverse, per background row.

    The marginal contributions along a permutation sum to the total difference, and an antithetic pair is exact for
    pairwise interactions. Each background row has a different permutation, so the errors from higher-order interactions
    average out at no extra cost.
    """
    rng = np.random.default_rng(seed)
    # A Latin hypercube, so that each feature comes early and late equally often.
    strata = rng.permuted(np.tile(np.arange(background_size), (feature_count, 1)), axis=1)
    forward_ranks = (strata + rng.random(strata.shape)).argsort(axis=0).argsort(axis=0)
    ranks = np.hstack([forward_ranks, feature_count - 1 - forward_ranks])  # Shape (features, permutations).
    permutation_count = 2 * background_size
    prefix_count = feature_count + 1
    member_mask = (ranks[:, :, None] < np.arange(prefix_count)).reshape(feature_count, -1)

    # A marginal contribution is the prediction of the prefix that ends with the feature, minus that of the one before.
    coalitions_before = (ranks + np.arange(permutation_count) * prefix_count).ravel()
    coalition_indices = np.append(coalitions_before + 1, coalitions_before)
    feature_indices = np.tile(np.arange(feature_count).repeat(permutation_count), 2)
    magnitudes = np.full(len(coalitions_before), 1 / permutation_count)
    entries = np.append(magnitudes, -magnitudes)
    return Coalitions(
        member_mask=member_mask,
        background_indices=np.tile(np.arange(background_size), 2).repeat(prefix_count),
        weights=scipy.sparse.csr_array((entries, (feature_indices, coalition_indices)), shape=member_mask.shape),
    )


@dataclass(frozen=True, eq=False)
class EnsembleTerm:
    """A subset of an ensemble's weighted models, and the coalitions on which they are evaluated."""

    predictor: Predictor
    coalitions: Coalitions

    def predict_coalitions(
        self, value_pool: ValuePool, value_hashes: Array, row_indices: Array, thread_pool: ThreadPool
    ) -> Float64Array:
        """Return predictions of shape (rows, coalitions, outputs).

        `value_pool` starts with the background rows, and `row_indices` locates the explained rows in it.
        """
        member_mask = self.coalitions.member_mask
        background_indices = self.coalitions.background_indices
        # A synthetic row's hash is the sum of the hashes of its values. Equal rows are predicted once.
        background_hashes = value_hashes[:, background_indices].sum(axis=0, where=~member_mask)
        row_hashes = background_hashes + np.einsum("fr,fc->rc", value_hashes[:, row_indices], member_mask)
        distinct_indices, inverse_indices = _find_distinct(row_hashes.ravel())
        batch_row_indices, coalition_indices = np.divmod(distinct_indices, len(background_indices))
        member_rows = row_indices[batch_row_indices].astype(np.uint32)
        nonmember_rows = background_indices[coalition_indices].astype(np.uint32)

        def get_value_indices(batch: slice) -> Array:
            is_member = member_mask.take(coalition_indices[batch], axis=1)
            return np.where(is_member, member_rows[batch], nonmember_rows[batch])

        predictions = predict_perturbed_rows(
            self.predictor, value_pool, len(distinct_indices), get_value_indices, thread_pool
        )
        return predictions[inverse_indices].reshape(*row_hashes.shape, -1)

    def compute_base_values(self, predictions: Float64Array) -> Float64Array:
        """Return each row's mean over the empty coalitions, from `predictions` of shape (rows, coalitions)."""
        is_empty = ~self.coalitions.member_mask.any(axis=0)
        return np.asarray(predictions[:, is_empty].mean(axis=1))

    def compute_shapley_values(self, predictions: Float64Array) -> Float64Array:
        """Return Shapley values of shape (rows, features), from `predictions` of shape (rows, coalitions)."""
        shapley_values = (self.coalitions.weights @ predictions.T).T
        tolerances = RELATIVE_ZERO_TOLERANCE * np.abs(predictions).max(axis=1, keepdims=True)
        return np.where(np.abs(shapley_values) > tolerances, shapley_values, 0)


@dataclass(frozen=True, eq=False)
class BlackBoxEstimator:
    """Estimate Shapley values for any model, by assembling and predicting the row of each coalition."""

    terms: list[EnsembleTerm]
    thread_pool: ThreadPool

    @property
    def batch_size(self) -> int:
        """The number of rows to explain at once."""
        return 1 + COALITIONS_PER_BATCH // len(self.terms[0].coalitions.background_indices)

    def explain_rows(
        self, value_pool: ValuePool, value_hashes: Array, row_indices: Array, output_indices: Array
    ) -> tuple[Float64Array, Float64Array]:
        """Return the base values and the Shapley values of these rows of `value_pool`."""
        base_values = np.zeros(len(row_indices))
        shapley_values = np.zeros((len(row_indices), len(value_hashes)))
        for term in self.terms:
            all_outputs = term.predict_coalitions(value_pool, value_hashes, row_indices, self.thread_pool)
            predictions = np.take_along_axis(all_outputs, output_indices[:, None, None], 2)[..., 0]
            base_values += term.compute_base_values(predictions)
            shapley_values += term.compute_shapley_values(predictions)
        return base_values, shapley_values


@dataclass(frozen=True, eq=False)
class ShapleyExplainer:
    """Compute Shapley values. All rows use the same coalitions, so a row's values do not depend on its batch."""

    predictor: Predictor
    background: ValuePool
    estimator: BlackBoxEstimator | NetworkShapleyEstimator

    @classmethod
    def from_predictor(cls, predictor: Predictor, seed: int, thread_pool: ThreadPool) -> Self:
        """Build an exact explainer for up to `MAX_EXACT_FEATURES` features, and a sampling one for more."""
        background = predictor.background
        if background is None:
            raise InputError(
                "This model was stored without the background rows that explanations require. "
                "Run the search again to get a model that has them."
            )
        networks = [model for model in predictor.components if isinstance(model, FittedNetwork)]
        if len(networks) == len(predictor.components) and len(background.parsed_columns) > MAX_EXACT_FEATURES:
            return cls(
                predictor, background, NetworkShapleyEstimator(predictor, networks, background, seed, thread_pool)
            )
        return cls(predictor, background, BlackBoxEstimator(build_terms(predictor, background, seed), thread_pool))

    def explain_rows(
        self, row_values: ValuePool, output_indices: Array, progress: bool | None = False
    ) -> tuple[Float64Array, Float64Array]:
        """Return each row's base value, and its Shapley values with shape (rows, features).

        `output_indices` selects the model output to explain for each row.
        """
        background_size = self.background.row_count
        value_pool = self.background.concatenate(row_values)
        value_hashes = value_pool.hash_values()
        row_hashes = value_hashes[:, background_size:].sum(axis=0) + output_indices.astype(np.uint64)
        distinct_indices, inverse_indices = _find_distinct(row_hashes)
        distinct_count = len(distinct_indices)
        base_values = np.zeros(distinct_count)
        shapley_values = np.zeros((distinct_count, len(value_hashes)))
        batch_size = self.estimator.batch_size
        show_progress = progress if distinct_count > batch_size else False
        with open_progress_bar(show_progress, "Explaining", distinct_count) as progress_reporter:
            for start in range(0, distinct_count, batch_size):
                batch = slice(start, start + batch_size)
                row_indices = distinct_indices[batch]
                base_values[batch], shapley_values[batch] = self.estimator.explain_rows(
                    value_pool, value_hashes, background_size + row_indices, output_indices[row_indices]
                )
                progress_reporter.advance_progress(len(row_indices))
        return base_values[inverse_indices], shapley_values[inverse_indices]


def build_terms(predictor: Predictor, background: ValuePool, seed: int) -> list[EnsembleTerm]:
    """Return one term with all coalitions if there are few features, and otherwise terms with sampled ones."""
    feature_count = len(background.parsed_columns)
    if feature_count <= MAX_EXACT_FEATURES:
        return [EnsembleTerm(predictor, enumerate_coalitions(feature_count, background.row_count))]
    # Shapley values are additive over an ensemble. Independent permutations for each term make their errors cancel,
    # without additional predictions.
    max_term_count = MAX_ENSEMBLE_TERMS if feature_count <= MAX_FEATURES_FOR_MULTIPLE_TERMS else 1
    terms = []
    for term_index, term_predictor in enumerate(_partition_ensemble(predictor, max_term_count)):
        coalitions = sample_permutation_coalitions(feature_count, background.row_count, derive_seed(seed, term_index))
        terms.append(EnsembleTerm(term_predictor, coalitions))
    return terms


def _partition_ensemble(predictor: Predictor, max_group_count: int) -> list[Predictor]:
    """Return predictors with about equal total weights, whose outputs sum to those of `predictor`."""
    ensemble_weights = np.array(predictor.ensemble_weights)
    groups: list[list[int]] = [[] for _ in range(min(max_group_count, len(ensemble_weights)))]
    for model_index in np.argsort(-ensemble_weights, kind="stable").tolist():
        lightest_group = min(groups, key=lambda group: (ensemble_weights[group].sum(), len(group)))
        lightest_group.append(model_index)
    return [
        replace(
            predictor,
            components=tuple(predictor.components[model_index] for model_index in group),
            ensemble_weights=tuple(ensemble_weights[group].tolist()),
        )
        for group in groups
    ]


def _find_distinct(hashes: Array) -> tuple[Array, Array]:
    """Return the index of one occurrence of each distinct hash, and the inverse indices as `np.unique` does."""
    distinct_hashes, inverse_indices = np.unique(hashes, return_inverse=True)
    distinct_indices = np.empty(len(distinct_hashes), np.intp)
    distinct_indices[inverse_indices] = np.arange(len(hashes))
    return distinct_indices, inverse_indices
