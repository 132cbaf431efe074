"""Training of network batches, and the fitted network."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from foldwise.engine.network.ensemble import NetworkEnsemble
from foldwise.engine.network.layout import Architecture
from foldwise.engine.network.losses import MAX_ABS_LOG_MEAN
from foldwise.estimators.base import DIVERGED, BatchResult, FittedModel, ProgressCallback, SplitData, stack_curves
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.neural_network.config import NetworkConfig
from foldwise.estimators.neural_network.monitoring import EarlyStopping, TrainingMonitor, choose_snapshot_epochs
from foldwise.estimators.neural_network.targets import NO_OFFSETS, TargetInverseTransform
from foldwise.estimators.neural_network.trainers import TrainingTask
from foldwise.estimators.neural_network.training_set import TrainingSet, merge_duplicate_rows
from foldwise.estimators.neural_network.validation_set import ValidationSet
from foldwise.estimators.neural_network.weight_bounds import build_weight_bounds
from foldwise.estimators.params import derive_seed
from foldwise.preprocessing.detrending import predict_trend
from foldwise.preprocessing.encoder import Encoder
from foldwise.preprocessing.features import Features, Schema
from foldwise.utils.arrays import Array, BoolArray, Float32Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError

MAX_SMALL_BATCH_ROWS = 4  # For so few rows, allocating full-size buffers takes longer than the forward pass.
BIAS_CORRECTION_BLOCK_ROWS = 4096
MAX_CURVE_ROWS = 4096  # A larger test set is sampled for its validation curve.


@dataclass(frozen=True)
class FittedNetwork(FittedModel):
    """The weights of a network's members, with the feature and target transforms that they were trained with."""

    config: NetworkConfig
    encoder: Encoder
    target_transform: TargetInverseTransform
    weights: Float32Array  # [member, weight]
    losses: Float64Array  # [epoch]: the members' mean training loss.
    kind = "network"
    is_native = True

    def add_outputs(self, features: Features, row_indices: Int32Array, weight: float, out: Float64Array) -> None:
        """Add `weight` times the members' mean prediction to `out`."""
        ensemble = self._small_batch_ensemble if len(row_indices) <= MAX_SMALL_BATCH_ROWS else self._ensemble
        raw_outputs = ensemble.predict(self.encoder.transform_cached(features, row_indices), self.encoder.piecewise)
        offsets = _compute_trend_offsets(self.encoder, self.target_transform, features, row_indices)
        self.target_transform.add_outputs(raw_outputs, weight, out, offsets)

    @property
    def architecture(self) -> Architecture:
        """The layer sizes and the activation."""
        return self.config.build_architecture(
            self.encoder.network_input_count, len(self.target_transform.output_indices)
        )

    @cached_property
    def _small_batch_ensemble(self) -> NetworkEnsemble:
        return NetworkEnsemble(self.architecture, self.weights, MAX_SMALL_BATCH_ROWS)

    @cached_property
    def _ensemble(self) -> NetworkEnsemble:
        return NetworkEnsemble(self.architecture, self.weights)

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached ensembles, whose memory layout is specific to this CPU."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def get_buffer_width(self, features: Features, output_count: int) -> int:
        """Return the number of encoded features plus the outputs of all members."""
        return self.encoder.encoded_width + self.config.members * output_count

    def is_compatible_with(self, schema: Schema, class_count: int) -> bool:
        """Return whether the encoder, the weights and the output indices have the required shapes."""
        if not self.encoder.is_compatible_with(schema):
            return False
        architecture = self.config.build_architecture(self.encoder.network_input_count, class_count)
        expected_shape = (self.config.members, architecture.weight_count)
        has_all_outputs = sorted(self.target_transform.output_indices) == list(range(class_count))
        return self.weights.shape == expected_shape and has_all_outputs


@dataclass(frozen=True)
class NetworkBatch:
    """Networks that were trained together on one training set."""

    configs: Sequence[NetworkConfig]
    architecture: Architecture
    encoder: Encoder
    target_transform: TargetInverseTransform
    weights: Float32Array  # [network, member, weight]
    losses: Sequence[Float64Array]  # Each network's training loss by epoch, in the target's units.
    validation_losses: Sequence[Float64Array]  # The same on held-out rows, as in `BatchResult`.
    diverged_mask: BoolArray

    def predict_outputs(self, features: Features, row_indices: Int32Array, encoded_features: Float32Array) -> Array:
        """Return [network, row, output] predictions. `encoded_features` is the output of `encoder` for these rows."""
        network_count, member_count, weight_count = self.weights.shape
        ensemble = NetworkEnsemble(self.architecture, self.weights.reshape(-1, weight_count))
        raw_outputs = ensemble.predict(encoded_features, self.encoder.piecewise)
        offsets = _compute_trend_offsets(self.encoder, self.target_transform, features, row_indices)
        outputs = np.zeros((network_count, *raw_outputs.shape[1:]))
        for index in range(network_count):
            member_outputs = raw_outputs[index * member_count : (index + 1) * member_count]
            self.target_transform.add_outputs(member_outputs, 1, outputs[index], offsets)
        return outputs.astype(np.float32) if self.architecture.has_softmax else outputs

    def get_network(self, index: int) -> FittedNetwork:
        """Return one network of the batch as a standalone model."""
        return FittedNetwork(
            self.configs[index], self.encoder, self.target_transform, self.weights[index], self.losses[index]
        )


def _compute_trend_offsets(
    encoder: Encoder, target_transform: TargetInverseTransform, features: Features, row_indices: Int32Array
) -> Float64Array:
    """Return the linear trend to add to each row's prediction. With a log link, the network learns the trend."""
    if encoder.trends and target_transform.has_identity_link:
        return predict_trend(encoder.trends, features.numeric_values, row_indices)
    return NO_OFFSETS


def _correct_output_bias(
    architecture: Architecture,
    weights: Float32Array,
    embedding: str | None,
    max_log_output: float,
    training_set: TrainingSet,
) -> None:
    """Shift each log-link network's output bias in place, so that its training predictions sum to the targets' sum."""
    encoder, _ = training_set.get_encoding(embedding)
    ensemble = NetworkEnsemble(architecture, weights)
    prediction_sums = np.zeros(len(weights))
    for start in range(0, len(training_set.row_indices), BIAS_CORRECTION_BLOCK_ROWS):
        block = slice(start, start + BIAS_CORRECTION_BLOCK_ROWS)
        encoded_features = training_set.build_dense_rows(embedding, block)
        log_predictions = ensemble.predict(encoded_features, encoder.piecewise)[:, :, 0].astype(np.float64)
        predictions = np.exp(log_predictions.clip(-MAX_ABS_LOG_MEAN, max_log_output))
        prediction_sums += np.einsum("nr,r->n", predictions, training_set.sample_weight[block])
    output_bias_index = -1 - architecture.layer_sizes[-2]
    weights[:, output_bias_index] -= np.log(prediction_sums / training_set.sample_weight.sum())


def _build_validation_set(
    config: NetworkConfig, training_set: TrainingSet, dataset: Dataset, row_indices: Int32Array
) -> ValidationSet:
    """Encode rows of `dataset` for the networks that train on `training_set`."""
    encoder, _ = training_set.get_encoding(config.embedding)
    targets = training_set.get_targets(config.training_loss)
    y = dataset.y[row_indices]
    return ValidationSet(
        architecture=config.build_architecture(encoder.network_input_count, len(dataset.classes)),
        encoded_features=encoder.transform(dataset.features, row_indices),
        piecewise=encoder.piecewise,
        y=y,
        row_weights=training_set.apply_class_weight(config.class_weight, y, dataset.sample_weight[row_indices]),
        target_transform=targets.target_transform,
        trend_offsets=_compute_trend_offsets(encoder, targets.target_transform, dataset.features, row_indices),
        regression_loss=targets.loss,
        class_costs=config.trainer.build_class_costs(dataset.classes),
    )


def _prepare_early_stopping(
    config: NetworkConfig, training_set: TrainingSet, seed: int
) -> tuple[TrainingSet, EarlyStopping | None]:
    """Return the rows to train on, and the rule that stops training on the others, if the trainer has one."""
    trainer = config.trainer
    if not trainer.early_stopping:
        return training_set, None
    inner_set, validation_indices = training_set.get_inner_split(trainer.validation_fraction, seed)
    validation_set = _build_validation_set(config, inner_set, training_set.dataset, validation_indices)
    if not validation_set.row_weights.any():
        raise InputError("Every row that early stopping holds out has a weight of zero. Raise validation_fraction.")
    return inner_set, EarlyStopping(validation_set, trainer.n_iter_no_change)


def train_networks(
    configs: Sequence[NetworkConfig],
    training_set: TrainingSet,
    seeds: Sequence[int],
    split: SplitData,
    progress_callback: ProgressCallback,
) -> NetworkBatch:
    """Train networks that have the same batch key. Each gets the weights that it would get if trained alone.

    Only a validation curve reads the test rows of `split`, and only after training.
    """
    common_config = configs[0]
    trainer = common_config.trainer
    row_count = len(training_set.row_indices)
    training_set, early_stopping = _prepare_early_stopping(common_config, training_set, split.seed)
    member_count = common_config.members
    classes = training_set.dataset.classes
    encoder, _ = training_set.get_encoding(common_config.embedding)
    architecture = common_config.build_architecture(encoder.network_input_count, len(classes))
    encoded_rows = training_set.get_weighted_rows(common_config)
    targets = training_set.get_targets(common_config.training_loss)
    epoch_count = trainer.get_epoch_count(row_count)
    snapshot_epochs: Sequence[int] = ()
    if split.records_validation_curves:
        curve_row_count = min(len(split.test_indices), MAX_CURVE_ROWS)
        pass_count = trainer.count_epoch_passes(row_count, common_config.uses_embedding_lookup)
        snapshot_epochs = choose_snapshot_epochs(
            epoch_count, pass_count, curve_row_count, architecture.weight_count, member_count
        )
    monitor = TrainingMonitor.create(
        len(configs) * member_count, architecture.weight_count, epoch_count, snapshot_epochs, early_stopping
    )
    task = TrainingTask(
        architecture=architecture,
        encoded_rows=encoded_rows,
        classes=classes,
        targets=targets,
        shuffle_seed=split.seed,  # It is common to all networks, so that they can train on the same minibatches.
        has_learned_scales=common_config.has_learned_scales,
        weight_bounds=build_weight_bounds(
            architecture, encoder, training_set.feature_directions, targets.target_transform.output_indices
        ),
        row_count=row_count,
        observer=monitor,
    )
    trainers = [config.trainer for config in configs for _ in range(member_count)]
    member_seeds = [derive_seed(seed, member_index) for seed in seeds for member_index in range(member_count)]
    result = trainer.train(trainers, np.array(member_seeds, np.uint32), task, progress_callback)
    weights = monitor.best_weights if early_stopping else result.weights
    diverged_mask = result.diverged_mask[np.arange(len(weights)), monitor.selected_epochs - 1]
    diverged_mask |= ~np.isfinite(weights).all(axis=1)
    validation_losses = []
    if snapshot_epochs:
        curve_set = replace(_get_curve_set(common_config, training_set, split), architecture=architecture)
        validation_losses = monitor.compute_validation_curves(curve_set, member_count)

    max_log_output = targets.target_transform.max_log_output
    if max_log_output is not None:
        _correct_output_bias(architecture, weights, common_config.embedding, max_log_output, training_set)
    batch_shape = (len(configs), member_count, -1)
    return NetworkBatch(
        configs=configs,
        architecture=architecture,
        encoder=encoder,
        target_transform=targets.target_transform,
        weights=weights.reshape(batch_shape),
        losses=monitor.compute_training_curves(result.losses, member_count),
        validation_losses=validation_losses,
        diverged_mask=np.asarray(diverged_mask.reshape(batch_shape).any((1, 2))),
    )


def _get_curve_set(config: NetworkConfig, training_set: TrainingSet, split: SplitData) -> ValidationSet:
    """Return the split's cached rows for validation curves, which networks of any architecture share."""
    class_costs = config.trainer.build_class_costs(split.dataset.classes)
    objective_key = config.training_loss, repr(config.class_weight), class_costs is None or class_costs.tobytes()
    return split.cache.get_or_create(
        (ValidationSet, training_set, config.embedding, objective_key),
        lambda: _build_validation_set(config, training_set, split.dataset, _sample_curve_rows(split)),
    )


def _sample_curve_rows(split: SplitData) -> Int32Array:
    if len(split.test_indices) <= MAX_CURVE_ROWS:
        return split.test_indices
    return np.sort(np.random.default_rng(split.seed).choice(split.test_indices, MAX_CURVE_ROWS, replace=False))


def _get_training_set(split: SplitData, config: NetworkConfig) -> TrainingSet:
    """Return the split's cached training set, with duplicate rows merged if that makes frequency weights exact."""
    row_count = len(split.train_indices)
    merges_duplicates = split.has_frequency_weights and config.trainer.get_batch_size(row_count) == row_count

    def build_training_set() -> TrainingSet:
        if merges_duplicates:
            return TrainingSet(
                *merge_duplicate_rows(split.dataset, split.train_indices), split.timeline, config.monotonic
            )
        return TrainingSet(split.dataset, split.train_indices, split.timeline, config.monotonic)

    return split.cache.get_or_create((TrainingSet, merges_duplicates, repr(config.monotonic)), build_training_set)


def fit_networks_on_split(
    configs: Sequence[NetworkConfig], seeds: Sequence[int], split: SplitData, progress_callback: ProgressCallback
) -> BatchResult:
    """Train a batch on a split, and predict the split's test rows and its sample of training rows."""
    training_set = _get_training_set(split, configs[0])
    start_time = time.perf_counter()
    if split.is_final:
        configs = [replace(config, members=config.members * config.final_member_multiplier) for config in configs]
    batch = train_networks(configs, training_set, seeds, split, progress_callback)

    features = split.dataset.features
    predicted_indices = np.append(split.test_indices, split.train_sample_indices)
    encode_rows = partial(batch.encoder.transform, features, predicted_indices)
    encoded_features = split.cache.get_or_create(("predicted rows", configs[0].embedding), encode_rows)
    outputs = batch.predict_outputs(features, predicted_indices, encoded_features)
    test_outputs, train_outputs = np.split(outputs, [len(split.test_indices)], axis=1)
    diverged_mask = batch.diverged_mask | ~np.isfinite(test_outputs).all((1, 2))
    return BatchResult(
        errors=[DIVERGED if has_diverged else None for has_diverged in diverged_mask],
        test_outputs=test_outputs,
        train_outputs=train_outputs,
        losses=stack_curves(batch.losses),
        validation_losses=stack_curves(batch.validation_losses),
        elapsed_seconds=time.perf_counter() - start_time,
        fitted_models=[batch.get_network(index) for index in range(len(configs))] if split.keep_models else [],
    )
