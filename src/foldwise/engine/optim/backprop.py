"""Training of networks by backpropagation."""

from typing import NamedTuple

import numpy as np

from foldwise.engine.network.embedding_lookup import EMPTY_EMBEDDING_INDICES, ENTRY_FIELD_COUNT
from foldwise.engine.network.ensemble import (
    CYCLES_PER_KERNEL_CALL,
    ProgressCallback,
    estimate_step_cycles,
    initialize_weights,
    iter_pack_slices,
)
from foldwise.engine.network.layout import (
    Architecture,
    EncodedRows,
    MemoryLayout,
    Workspace,
    allocate_aligned,
    count_vectors,
    get_memory_layout,
)
from foldwise.engine.optim.bounds import LOWER_BOUND, NO_BOUNDS, UPPER_BOUND
from foldwise.engine.optim.feature_scales import SCRATCH_FLOAT_COUNT, FeatureScales
from foldwise.engine.optim.gradient_descent import (
    LANE_PARAM_COUNT,
    OPTIMIZERS,
    SCHEDULES,
    OptimizerState,
    PackParams,
    run_gradient_steps,
)
from foldwise.engine.optim.muon import MUON_SCRATCH_MATRIX_COUNT, estimate_muon_cycles
from foldwise.engine.optim.observer import NULL_OBSERVER, TrainingObserver
from foldwise.engine.simd.cpu import LANES
from foldwise.utils.arrays import Array, Float32Array, Float64Array, Int32Array

SCALE_LEARNING_RATE_MULTIPLIER = 6.0  # Not used with SGD, whose step would grow by its square.
EMPTY_FEATURE_SCALES = FeatureScales(
    input_count=0,
    learning_rate_multiplier=1.0,
    factors_offset=0,
    input_params=EMPTY_EMBEDDING_INDICES.input_params,
    unscaled_weights=allocate_aligned(0),
    unit_mask=allocate_aligned(0),
    scratch=allocate_aligned(0),
)


class SharedParams(NamedTuple):
    """The hyperparameters that all networks in a pack must share."""

    optimizer: str
    schedule: str
    batch_size: int
    epoch_count: int
    scale_decay: float | None = None  # The feature scales' decay relative to the weight decay, or None for no scales.

    def split_into_packs(self, architecture: Architecture, network_count: int) -> list[slice]:
        """Return the slices of networks that train together."""
        if self.optimizer == "muon":  # It orthogonalizes a layer's weights as a matrix, which needs them unpacked.
            return [slice(index, index + 1) for index in range(network_count)]
        return list(iter_pack_slices(architecture, network_count, self.batch_size))

    def estimate_pack_step_cycles(self, architecture: Architecture, pack_size: int) -> float:
        """Estimate the CPU cycles of one training step for `pack_size` networks that train together."""
        cycles = estimate_step_cycles(architecture, self.batch_size, is_packed=pack_size > 1)
        if self.optimizer == "muon":
            cycles += estimate_muon_cycles(architecture)
        return cycles


class NetworkParams(NamedTuple):
    """The seeds and hyperparameters that may differ between the networks in a pack."""

    seeds: Array  # uint32
    hyperparameters: Float32Array  # [network, LEARNING_RATE or MOMENTUM or WEIGHT_DECAY or DROPOUT_RATE]


def train_backprop(
    architecture: Architecture,
    encoded_rows: EncodedRows,
    shared_params: SharedParams,
    network_params: NetworkParams,
    shuffle_seed: int,
    progress_callback: ProgressCallback,
    weight_bounds: Float32Array = NO_BOUNDS,
    observer: TrainingObserver = NULL_OBSERVER,
) -> tuple[Float32Array, Float64Array]:
    """Train one network per seed, and return flat weights as [network, weight] and mean losses as [network, epoch].

    `weight_bounds` applies to the flat weights. In a first layer with feature scales, each bound must be 0 or infinite.
    """
    row_count = len(encoded_rows.features)
    network_count = len(network_params.seeds)
    shared_params = shared_params._replace(batch_size=min(shared_params.batch_size, row_count))
    if not architecture.hidden_layer_sizes:
        shared_params = shared_params._replace(scale_decay=None)
    steps_per_epoch = -(-row_count // shared_params.batch_size)
    step_count = steps_per_epoch * shared_params.epoch_count
    flat_weights = initialize_weights(architecture, network_params.seeds)
    if weight_bounds.size:
        np.clip(flat_weights, weight_bounds[LOWER_BOUND], weight_bounds[UPPER_BOUND], out=flat_weights)
    loss_sums = np.empty((network_count, shared_params.epoch_count))

    for pack in shared_params.split_into_packs(architecture, network_count):
        pack_size = len(flat_weights[pack])
        layout = get_memory_layout(
            architecture,
            is_packed=pack_size > 1,
            batch_size=shared_params.batch_size,
            allow_narrow=shared_params.scale_decay is None and shared_params.optimizer != "muon",
            embedded_input_count=encoded_rows.embedding_indices.input_params.shape[1],
        )
        pack_params = _build_pack_params(
            shared_params, network_params.seeds[pack], network_params.hyperparameters[pack], shuffle_seed
        )
        state = _create_optimizer_state(layout, shared_params, encoded_rows)
        workspace = layout.create_workspace(len(state.gradient))
        workspace = workspace._replace(weight_offsets=_compute_weight_offsets(layout, encoded_rows))
        if weight_bounds.size:
            state = state._replace(weight_bounds=_lay_out_bounds(weight_bounds, workspace, state.feature_scales))
        # Any feature scales follow the weights, and start at an effective value of 1.
        workspace.weights[layout.weight_float_count :] = 1 / state.feature_scales.learning_rate_multiplier

        cycles_per_step = shared_params.estimate_pack_step_cycles(architecture, pack_size)
        steps_per_call = 1 + int(CYCLES_PER_KERNEL_CALL / cycles_per_step)
        pack_observer = observer.select_networks(pack)
        pack_weights = flat_weights[pack]
        step_fraction = pack_size / network_count / step_count
        end_step = 0
        for epoch in observer.get_observed_epochs(shared_params.epoch_count):
            for start_step in range(end_step, epoch * steps_per_epoch, steps_per_call):
                end_step = min(start_step + steps_per_call, epoch * steps_per_epoch)
                run_gradient_steps(workspace, encoded_rows, pack_params, state, pack_weights, start_step, end_step)
                progress_callback((end_step - start_step) * step_fraction)
            if pack_observer.observe_weights(epoch, pack_weights):
                progress_callback((step_count - end_step) * step_fraction)
                break
        # A lane holds the losses of one network if packed, and otherwise those of a subset of the rows.
        loss_sums[pack] = state.loss_sums.T[:pack_size] if layout.is_packed else state.loss_sums.sum(axis=1)
    return flat_weights, loss_sums / row_count


def _build_pack_params(
    shared_params: SharedParams, seeds: Array, hyperparameters: Float32Array, shuffle_seed: int
) -> PackParams:
    lane_params = np.zeros((LANE_PARAM_COUNT, LANES), np.float32)
    dropout_seeds = np.zeros(LANES, np.uint32)
    if len(seeds) > 1:
        lane_params[:, : len(seeds)] = hyperparameters.T
        dropout_seeds[: len(seeds)] = seeds
    else:
        lane_params[:] = hyperparameters.T
        # The lanes hold consecutive units. Consecutive seeds give each unit the random number it would get in a pack.
        dropout_seeds[:] = seeds + np.arange(LANES, dtype=np.uint32)
    return PackParams(
        lane_params=lane_params,
        dropout_seeds=dropout_seeds,
        shuffle_seed=shuffle_seed,
        optimizer=OPTIMIZERS.index(shared_params.optimizer),
        schedule=SCHEDULES.index(shared_params.schedule),
        batch_size=shared_params.batch_size,
    )


def _compute_weight_offsets(layout: MemoryLayout, encoded_rows: EncodedRows) -> Int32Array:
    """Return the workspace offset of each flat weight.

    Flat weights have the one-hot inputs among the dense ones, but the workspace has embedded inputs after all of those.
    """
    embedding_indices = encoded_rows.embedding_indices
    if not embedding_indices.categorical_column_count:
        return layout.weight_offsets
    dense_count = encoded_rows.features.shape[1]
    input_boundaries = [embedding_indices.one_hot_offset, dense_count, dense_count + embedding_indices.one_hot_count]
    weight_boundaries = (1 + np.array(input_boundaries)) * layout.architecture.hidden_layer_sizes[0]
    leading_dense, trailing_dense, one_hot, remainder = np.split(layout.weight_offsets, weight_boundaries)
    return np.concatenate([leading_dense, one_hot, trailing_dense, remainder])


def _lay_out_bounds(flat_bounds: Float32Array, workspace: Workspace, scales: FeatureScales) -> Float32Array:
    """Return the bounds in the layout of `workspace.weights`.

    The scale of an input with a bounded weight must not be negative, or it would reverse that weight's sign.
    """
    bounds = allocate_aligned(2 * len(workspace.weights)).reshape(2, -1)
    bounds[:] = [[-np.inf], [np.inf]]
    lane_count = LANES if workspace.is_packed else 1
    bounds[:, workspace.weight_offsets[:, None] + np.arange(lane_count)] = flat_bounds[:, :, None]
    row_stride = workspace.layers[1]["weight_row_stride"]
    input_bounds = bounds[:, row_stride:][:, : scales.input_count * row_stride]  # The first row holds the biases.
    is_bounded = np.isfinite(input_bounds).reshape(2, scales.input_count, row_stride).any(axis=(0, 2))
    bounds[LOWER_BOUND, scales.factors_offset + np.flatnonzero(is_bounded.repeat(lane_count))] = 0
    return bounds


def _create_feature_scales(layout: MemoryLayout, optimizer: str, encoded_rows: EncodedRows) -> FeatureScales:
    first_layer = layout.layers[1]
    input_count = layout.architecture.input_count
    embedded_params = encoded_rows.embedding_indices.input_params
    dense_input_count = input_count - embedded_params.shape[1]
    is_unit = np.arange(first_layer["weight_row_stride"]) < first_layer["unit_count"] * first_layer["unit_stride"]
    return FeatureScales(
        input_count=input_count,
        learning_rate_multiplier=1.0 if optimizer == "sgd" else SCALE_LEARNING_RATE_MULTIPLIER,
        factors_offset=layout.weight_float_count,
        input_params=np.pad(embedded_params, ((0, 0), (dense_input_count, 0))),
        unscaled_weights=allocate_aligned(int(layout.layers[2]["weights_offset"])),
        unit_mask=is_unit.astype(np.float32),
        scratch=allocate_aligned(SCRATCH_FLOAT_COUNT + len(is_unit)),
    )


def _create_optimizer_state(
    layout: MemoryLayout, shared_params: SharedParams, encoded_rows: EncodedRows
) -> OptimizerState:
    decay_multipliers = layout.decay_multipliers
    feature_scales = EMPTY_FEATURE_SCALES
    if shared_params.scale_decay is not None:
        feature_scales = _create_feature_scales(layout, shared_params.optimizer, encoded_rows)
        factor_vector_count = count_vectors(feature_scales.input_count * layout.layers[1]["unit_stride"])
        factor_decays = np.full(factor_vector_count, shared_params.scale_decay, np.float32)
        decay_multipliers = np.append(decay_multipliers, factor_decays)

    # SGD never accesses the second moment, which then aliases the velocity.
    array_count = 2 if shared_params.optimizer == "sgd" else 3
    parameter_float_count = len(decay_multipliers) * LANES
    arrays = allocate_aligned(array_count * parameter_float_count).reshape(array_count, parameter_float_count)
    padded_column_count = count_vectors(encoded_rows.embedding_indices.positions.shape[1]) * LANES
    muon_matrix_float_count = 0
    if shared_params.optimizer == "muon":
        max_unit_count = max(layout.architecture.hidden_layer_sizes, default=0)
        muon_matrix_float_count = max_unit_count * count_vectors(max_unit_count) * LANES
    return OptimizerState(
        gradient=arrays[0],
        velocity=arrays[1],
        second_moment=arrays[-1],
        decay_multipliers=decay_multipliers,
        weight_bounds=NO_BOUNDS,
        bias_correction=np.zeros((2, LANES), np.float32),
        feature_scales=feature_scales,
        embedding_buffer=allocate_aligned(ENTRY_FIELD_COUNT * layout.chunk_size * padded_column_count),
        muon_buffer=allocate_aligned(MUON_SCRATCH_MATRIX_COUNT * muon_matrix_float_count),
        row_indices=np.arange(len(encoded_rows.features), dtype=np.int32),
        loss_sums=np.zeros((shared_params.epoch_count, LANES)),
    )
