"""A slow, readable float64 implementation of the engine in NumPy, which the kernels are tested against."""

from itertools import pairwise

import numpy as np
from scipy.special import boxcox

from foldwise.engine.network.layout import ABSOLUTE_LOSS, SQUARED_LOSS

ACTIVATION_FUNCTIONS = {
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
}
# As functions of the activation's output.
ACTIVATION_DERIVATIVES = {
    "tanh": lambda y: 1 - y * y,
    "relu": lambda y: np.where(y > 0, 1.0, 0.0),
    "logistic": lambda y: y * (1 - y),
}
UINT64_MASK = 2**64 - 1
UINT32_MASK = 2**32 - 1
WARMUP_FRACTION = 0.05
ADAM_BETA_2 = 0.95
ADAM_EPSILON = 1e-8


def hash_splitmix64(seed, counter):
    """Return the 64 random bits at index `counter` of the SplitMix64 sequence."""
    bits = (int(seed) + (counter + 1) * 0x9E3779B97F4A7C15) & UINT64_MASK
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & UINT64_MASK
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & UINT64_MASK
    return bits ^ bits >> 31


def derive_stream_seed(seed, stream_index):
    """Return the seed of an independent random stream."""
    return hash_splitmix64(seed, stream_index) >> 1


def draw_uniform(seed, counter):
    """Return a random number in [0, 1)."""
    return (hash_splitmix64(seed, counter) >> 40) / 2**24


def draw_integer(upper_bound, seed, counter):
    """Return a random integer in [0, upper_bound)."""
    return (hash_splitmix64(seed, counter) >> 32) * upper_bound >> 32


def shuffle_indices(indices, seed):
    """Shuffle `indices` in place."""
    for i in range(1, len(indices)):
        j = draw_integer(i + 1, seed, i)
        indices[i], indices[j] = indices[j], indices[i]


def draw_dropout_masks(architecture, row_count, seed, rate, row_offset):
    """Return the [row, unit] multipliers of inverted dropout for each hidden layer."""
    masks = []
    for layer_index, unit_count in enumerate(architecture.hidden_layer_sizes, start=1):
        row_keys = [
            (int(seed) + derive_stream_seed(row_offset + row, layer_index)) & UINT32_MASK for row in range(row_count)
        ]
        bits = np.array(row_keys, np.uint32)[:, None] + np.arange(unit_count, dtype=np.uint32)
        bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
        bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
        is_retained = (bits >> 8) / 2**24 >= np.float32(rate)
        masks.append(is_retained / (1 - rate))
    return masks


def split_layers(architecture, flat_weights):
    """Return a [1 + input, unit] view of `flat_weights` for each layer. Any values after the weights are ignored."""
    layers = []
    start = 0
    for fan_in, fan_out in pairwise(architecture.layer_sizes):
        end = start + (1 + fan_in) * fan_out
        layers.append(flat_weights[start:end].reshape(1 + fan_in, fan_out))
        start = end
    return layers


def encode_inputs(encoded_rows):
    """Return the network's inputs: the features, followed by the piecewise-linear inputs."""
    bin_counts = np.diff(encoded_rows.piecewise.column_end_indices, prepend=0)
    bin_columns = np.repeat(np.arange(len(bin_counts)), bin_counts)
    starts, slopes, means = encoded_rows.piecewise.bin_params[:, : len(bin_columns)]
    bin_inputs = np.clip((encoded_rows.features[:, bin_columns] - starts) * slopes, 0, 0.5) - means
    return np.hstack([encoded_rows.features, bin_inputs])


def run_forward_pass(architecture, flat_weights, inputs, dropout_masks=None):
    """Return the outputs, the inputs of every layer, and the activation derivatives of every hidden layer."""
    *hidden_layers, output_layer = split_layers(architecture, flat_weights.astype(float))
    layer_inputs = [inputs.astype(float)]
    derivatives = []
    for index, layer in enumerate(hidden_layers):
        activations = ACTIVATION_FUNCTIONS[architecture.activation](layer[0] + layer_inputs[-1] @ layer[1:])
        mask = dropout_masks[index] if dropout_masks else 1
        layer_inputs.append(activations * mask)
        derivatives.append(ACTIVATION_DERIVATIVES[architecture.activation](activations) * mask)
    outputs = output_layer[0] + layer_inputs[-1] @ output_layer[1:]
    if architecture.has_softmax:
        outputs = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        outputs /= outputs.sum(axis=1, keepdims=True)
    return outputs, layer_inputs, derivatives


def predict(architecture, flat_weights, encoded_rows):
    """Return the probabilities or raw outputs, as [row, output]."""
    outputs, _, _ = run_forward_pass(architecture, flat_weights, encode_inputs(encoded_rows))
    return outputs


def compute_row_losses(architecture, outputs, targets, loss):
    """Return the unweighted loss of each row."""
    if architecture.has_softmax:
        return -np.log(outputs[np.arange(len(outputs)), targets.astype(int)])
    raw_outputs = outputs[:, 0]
    if loss.loss_type == SQUARED_LOSS:
        return (raw_outputs - targets) ** 2
    if loss.loss_type == ABSOLUTE_LOSS:
        return np.abs(raw_outputs - targets)
    means = np.exp(raw_outputs)
    return 2 * (boxcox(means, 2 - loss.power) - targets * boxcox(means, 1 - loss.power))


def compute_output_deltas(architecture, outputs, targets, loss):
    """Return the unweighted gradient of the loss with respect to the output layer's sums."""
    if architecture.has_softmax:
        return outputs - np.eye(architecture.output_count)[targets.astype(int)]
    residuals = outputs - targets[:, None]
    if loss.loss_type == SQUARED_LOSS:
        return residuals
    if loss.loss_type == ABSOLUTE_LOSS:
        return np.clip(20 * residuals, -1, 1)
    means = np.exp(outputs)
    return (means - targets[:, None]) * means ** (1 - loss.power)


def make_loss_function(architecture, encoded_rows):
    """Return a function from flat weights to their weighted mean loss on `encoded_rows`."""
    inputs = encode_inputs(encoded_rows)

    def compute_loss(flat_weights):
        outputs, _, _ = run_forward_pass(architecture, flat_weights, inputs)
        row_losses = compute_row_losses(architecture, outputs, encoded_rows.targets, encoded_rows.loss)
        return np.mean(encoded_rows.sample_weight * row_losses)

    return compute_loss


def compute_mean_loss(architecture, flat_weights, encoded_rows):
    """Return the weighted mean loss of one network."""
    return make_loss_function(architecture, encoded_rows)(flat_weights)


def apply_feature_scales(architecture, parameters, scale_multiplier=1):
    """Return flat weights from `parameters`: unscaled weights, then any feature scales over `scale_multiplier`."""
    flat_weights = parameters[: architecture.weight_count].copy()
    stored_scales = parameters[architecture.weight_count :]
    if len(stored_scales):
        split_layers(architecture, flat_weights)[0][1:] *= scale_multiplier * stored_scales[:, None]
    return flat_weights


def compute_gradient(architecture, flat_weights, batch, dropout_masks):
    """Return the flat gradient and the loss, both weighted and summed over the encoded rows in `batch`."""
    outputs, layer_inputs, derivatives = run_forward_pass(
        architecture, flat_weights, encode_inputs(batch), dropout_masks
    )
    deltas = compute_output_deltas(architecture, outputs, batch.targets, batch.loss) * batch.sample_weight[:, None]
    layer_gradients = []
    for layer in reversed(split_layers(architecture, flat_weights)):
        layer_gradients.insert(0, np.vstack([deltas.sum(axis=0), layer_inputs.pop().T @ deltas]).ravel())
        if derivatives:
            deltas = deltas @ layer[1:].T * derivatives.pop()
    loss_sum = batch.sample_weight @ compute_row_losses(architecture, outputs, batch.targets, batch.loss)
    return np.concatenate(layer_gradients), loss_sum


def compute_parameter_gradient(architecture, parameters, scale_multiplier, weight_gradient):
    """Apply the chain rule through `apply_feature_scales`."""
    stored_scales = parameters[architecture.weight_count :]
    if not len(stored_scales):
        return weight_gradient
    products = split_layers(architecture, weight_gradient)[0] * split_layers(architecture, parameters)[0]
    scale_gradient = scale_multiplier * products[1:].sum(axis=1)
    unscaled_gradient = apply_feature_scales(architecture, np.r_[weight_gradient, stored_scales], scale_multiplier)
    return np.r_[unscaled_gradient, scale_gradient]


def compute_schedule_multiplier(schedule, progress):
    """Return the learning-rate multiplier at the fraction `progress` of training."""
    if schedule == "constant":
        return 1
    if progress < WARMUP_FRACTION:
        return progress / WARMUP_FRACTION
    decay_progress = (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION)
    if schedule == "cosine":
        return (1 + np.cos(np.pi * decay_progress)) / 2
    return 1 - decay_progress


def orthogonalize(matrix):
    """Apply Muon's Newton-Schulz polynomial directly to the singular values."""
    left_vectors, singular_values, right_vectors = np.linalg.svd(matrix, full_matrices=False)
    singular_values /= np.sqrt(singular_values @ singular_values + 1e-30)
    for _ in range(4):
        singular_values = 3.4445 * singular_values - 4.775 * singular_values**3 + 2.0315 * singular_values**5
    return left_vectors * singular_values @ right_vectors


class Optimizer:
    """SGD with momentum, AdamW or Muon. `weight_decays` has one value per parameter."""

    def __init__(self, name, architecture, momentum, weight_decays):
        self.name = name
        self.architecture = architecture
        self.momentum = momentum
        self.weight_decays = weight_decays
        self.first_moment = 0
        self.second_moment = 0
        self.step_count = 0

    def compute_update(self, parameters, gradient, learning_rate):
        """Advance by one step, and return the change in `parameters`."""
        self.step_count += 1
        decay = self.weight_decays * parameters
        if self.name == "sgd":
            self.first_moment = self.momentum * self.first_moment - learning_rate * (gradient + decay)
            return self.first_moment
        self.first_moment = self.momentum * self.first_moment + (1 - self.momentum) * gradient
        self.second_moment = ADAM_BETA_2 * self.second_moment + (1 - ADAM_BETA_2) * gradient**2
        corrected_first_moment = self.first_moment / (1 - self.momentum**self.step_count)
        corrected_second_moment = self.second_moment / (1 - ADAM_BETA_2**self.step_count)
        direction = corrected_first_moment / (np.sqrt(corrected_second_moment) + ADAM_EPSILON)
        if self.name == "muon":
            nesterov_direction = gradient + self.momentum * self.first_moment / (1 - self.momentum)
            hidden_layers = split_layers(self.architecture, direction)[:-1]
            nesterov_layers = split_layers(self.architecture, nesterov_direction)[:-1]
            for layer, nesterov_layer in zip(hidden_layers, nesterov_layers, strict=True):
                layer[1:] = 0.2 * max(layer[1:].shape) ** 0.5 * orthogonalize(nesterov_layer[1:])
        return -learning_rate * (direction + decay)


def train_backprop(architecture, initial_weights, encoded_rows, shared_params, network_params, shuffle_seed):
    """Train the single network in `network_params`, and return its flat weights and each epoch's mean loss."""
    (seed,) = network_params.seeds
    ((learning_rate, momentum, weight_decay, dropout_rate),) = network_params.hyperparameters.astype(float)
    parameters = initial_weights.astype(float)
    decay_multipliers = np.ones(len(parameters))
    for layer in split_layers(architecture, decay_multipliers):
        layer[0] = 0
    scale_multiplier = 1 if shared_params.optimizer == "sgd" else 6
    if shared_params.scale_decay is not None and architecture.hidden_layer_sizes:
        parameters = np.r_[parameters, np.full(architecture.input_count, 1 / scale_multiplier)]
        decay_multipliers = np.r_[decay_multipliers, np.full(architecture.input_count, shared_params.scale_decay)]
    optimizer = Optimizer(shared_params.optimizer, architecture, momentum, weight_decay * decay_multipliers)

    row_count = len(encoded_rows.features)
    batch_size = min(shared_params.batch_size, row_count)
    batch_starts = range(0, row_count, batch_size)
    row_order = np.arange(row_count)
    epoch_losses = np.zeros(shared_params.epoch_count)
    for epoch in range(shared_params.epoch_count):
        if len(batch_starts) > 1:
            shuffle_indices(row_order, derive_stream_seed(shuffle_seed, epoch))
        for start in batch_starts:
            row_indices = row_order[start : start + batch_size]
            batch = encoded_rows._replace(
                features=encoded_rows.features[row_indices],
                targets=encoded_rows.targets[row_indices],
                sample_weight=encoded_rows.sample_weight[row_indices],
            )
            row_offset = epoch * row_count + start
            dropout_masks = draw_dropout_masks(architecture, len(row_indices), seed, dropout_rate, row_offset)
            flat_weights = apply_feature_scales(architecture, parameters, scale_multiplier)
            gradient_sum, loss_sum = compute_gradient(architecture, flat_weights, batch, dropout_masks)
            gradient = compute_parameter_gradient(architecture, parameters, scale_multiplier, gradient_sum / batch_size)
            epoch_losses[epoch] += loss_sum / row_count
            progress = (optimizer.step_count + 0.5) / len(batch_starts) / shared_params.epoch_count
            scheduled_rate = learning_rate * compute_schedule_multiplier(shared_params.schedule, progress)
            parameters = parameters + optimizer.compute_update(parameters, gradient, scheduled_rate)
    return apply_feature_scales(architecture, parameters, scale_multiplier), epoch_losses
