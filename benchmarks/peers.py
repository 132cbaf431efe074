"""The speed workloads in scikit-learn, PyTorch and JAX.

Each `search_with_*` function returns the cross-validated accuracy of every candidate.
"""

import math
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product

import numpy as np
from joblib import cpu_count

CORE_COUNT = cpu_count()
# Particle swarm optimization, with the constriction coefficients.
INERTIA = 0.729
ACCELERATION = 1.49445
MAX_WEIGHT = 10
# The genetic algorithm.
TOURNAMENT_SIZE = 3
MUTATION_RATE = 0.1
MUTATION_STD = 0.1
POPULATION_INIT_BOUND = 0.5


def make_batch_indices(workload, fold_indices):
    """Return the training rows of each update, in an array of shape (folds, updates, batch size).

    Stacking requires equal shapes, so an incomplete last batch is dropped. A population gets one batch of all rows.
    """
    rng = np.random.default_rng(0)
    train_indices_by_fold = [np.flatnonzero(fold_indices != fold) for fold in range(workload.fold_count)]
    train_count = min(map(len, train_indices_by_fold))
    is_backprop = workload.trainer == "backprop"
    batch_size = workload.batch_size if is_backprop else train_count
    epoch_count = workload.iteration_count if is_backprop else 1
    train_count -= train_count % batch_size
    permutations = [
        [rng.permutation(train_indices)[:train_count] for _ in range(epoch_count)]
        for train_indices in train_indices_by_fold
    ]
    return np.array(permutations, dtype=np.int32).reshape(workload.fold_count, -1, batch_size)


def compute_glorot_bound(fan_in, fan_out):
    """Return the bound of the Glorot uniform initialization."""
    return (6 / (fan_in + fan_out)) ** 0.5


def search_with_sklearn(workload, X, y, fold_indices):
    """Run `GridSearchCV` with `MLPClassifier` on all cores."""
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.neural_network import MLPClassifier

    os.environ["PYTHONWARNINGS"] = "ignore"
    warnings.simplefilter("ignore")
    network = MLPClassifier(
        activation="tanh",
        solver="sgd",
        nesterovs_momentum=False,
        alpha=0,
        batch_size=workload.batch_size,
        max_iter=workload.iteration_count,
        n_iter_no_change=10**6,
        random_state=0,
    )
    param_grid = {
        "hidden_layer_sizes": [(hidden_size,) for hidden_size in workload.hidden_sizes],
        "learning_rate_init": workload.learning_rates,
        "momentum": workload.momenta,
    }
    search = GridSearchCV(network, param_grid, cv=PredefinedSplit(fold_indices), n_jobs=CORE_COUNT, refit=False)
    return search.fit(X, y).cv_results_["mean_test_score"]


def search_with_torch(workload, X, y, fold_indices):
    """Train all folds and optimizer configs of each width in batched matrix products, with explicit gradients."""
    import torch

    networks_per_fold = len(workload.optimizer_grid)
    network_count = workload.fold_count * networks_per_fold
    batches = torch.tensor(make_batch_indices(workload, fold_indices)).repeat_interleave(networks_per_fold, 0)
    batches = batches.transpose(0, 1).contiguous()  # Shape (updates, networks, batch size).
    features = torch.tensor(X)
    one_hot_y = torch.eye(workload.class_count)[y]
    learning_rates, momenta = torch.tensor(workload.optimizer_grid).repeat(workload.fold_count, 1).T[:, :, None, None]
    accuracies = []
    for hidden_size in workload.hidden_sizes:
        params = []
        for fan_in, fan_out in ((workload.feature_count, hidden_size), (hidden_size, workload.class_count)):
            params.append((torch.rand(network_count, fan_in, fan_out) * 2 - 1) * compute_glorot_bound(fan_in, fan_out))
            params.append(torch.zeros(network_count, 1, fan_out))
        W1, b1, W2, b2 = params
        velocities = [torch.zeros_like(param) for param in params]
        for row_indices in batches:
            batch_X = features[row_indices]
            activations = torch.baddbmm(b1, batch_X, W1).tanh_()
            probabilities = torch.baddbmm(b2, activations, W2).softmax(-1)
            output_deltas = (probabilities - one_hot_y[row_indices]) / workload.batch_size
            hidden_deltas = output_deltas @ W2.mT * (1 - activations * activations)
            gradients = (
                batch_X.mT @ hidden_deltas,
                hidden_deltas.sum(1, keepdim=True),
                activations.mT @ output_deltas,
                output_deltas.sum(1, keepdim=True),
            )
            for param, velocity, gradient in zip(params, velocities, gradients, strict=True):
                velocity.mul_(momenta).addcmul_(gradient, learning_rates, value=-1)
                param.add_(velocity)
        correct_counts = np.zeros(networks_per_fold)
        for fold in range(workload.fold_count):
            networks = slice(fold * networks_per_fold, (fold + 1) * networks_per_fold)
            test_mask = fold_indices == fold
            logits = (features[test_mask] @ W1[networks] + b1[networks]).tanh() @ W2[networks] + b2[networks]
            correct_counts += (logits.argmax(-1).numpy() == y[test_mask]).sum(1)
        accuracies.append(correct_counts / workload.row_count)
    return np.concatenate(accuracies)


def _compute_jax_logits(params, X):
    import jax.numpy as jnp

    W1, b1, W2, b2 = params
    return jnp.tanh(X @ W1 + b1) @ W2 + b2


def _train_jax_backprop(workload, hidden_size, X, one_hot_y, batches, learning_rate, momentum):
    """Return the parameters of one network after SGD with momentum over `batches`."""
    import jax
    import jax.numpy as jnp
    from jax import random

    def initialize_weights(key, fan_in, fan_out):
        bound = compute_glorot_bound(fan_in, fan_out)
        return random.uniform(key, (fan_in, fan_out), minval=-bound, maxval=bound)

    def compute_loss(params, batch_X, batch_y):
        return -jnp.mean(jnp.sum(jax.nn.log_softmax(_compute_jax_logits(params, batch_X)) * batch_y, -1))

    def update_params(state, row_indices):
        params, velocities = state
        gradients = jax.grad(compute_loss)(params, X[row_indices], one_hot_y[row_indices])
        velocities = jax.tree.map(
            lambda velocity, gradient: momentum * velocity - learning_rate * gradient, velocities, gradients
        )
        return (jax.tree.map(jnp.add, params, velocities), velocities), None

    hidden_key, output_key = random.split(random.key(batches[0].sum()))  # A different seed for each fold.
    initial_params = (
        initialize_weights(hidden_key, workload.feature_count, hidden_size),
        jnp.zeros(hidden_size),
        initialize_weights(output_key, hidden_size, workload.class_count),
        jnp.zeros(workload.class_count),
    )
    initial_state = (initial_params, jax.tree.map(jnp.zeros_like, initial_params))
    (params, _), _ = jax.lax.scan(update_params, initial_state, batches)
    return params


def _update_jax_swarm(compute_losses, state, key):
    """Run one iteration of global-best particle swarm optimization, as a step of `jax.lax.scan`."""
    import jax.numpy as jnp
    from jax import random

    positions, velocities, best_positions, best_losses = state
    accelerations = random.uniform(key, (2, *positions.shape)) * ACCELERATION
    velocities = (
        INERTIA * velocities
        + accelerations[0] * (best_positions - positions)
        + accelerations[1] * (best_positions[best_losses.argmin()] - positions)
    )
    positions = jnp.clip(positions + velocities, -MAX_WEIGHT, MAX_WEIGHT)
    losses = compute_losses(positions)
    best_positions = jnp.where((losses < best_losses)[:, None], positions, best_positions)
    return (positions, velocities, best_positions, jnp.minimum(losses, best_losses)), None


def _update_jax_generation(compute_losses, state, key):
    """Apply tournament selection, uniform crossover, mutation and elitism, as a step of `jax.lax.scan`."""
    import jax.numpy as jnp
    from jax import random

    _, unused_velocities, members, losses = state
    population_size = len(members)
    selection_key, crossover_key, mutation_key, noise_key = random.split(key, 4)
    contestants = random.randint(selection_key, (2, population_size, TOURNAMENT_SIZE), 0, population_size)
    parents = jnp.take_along_axis(contestants, losses[contestants].argmin(-1, keepdims=True), -1)[..., 0]
    crossover_mask = random.bernoulli(crossover_key, 0.5, members.shape)
    children = jnp.where(crossover_mask, members[parents[0]], members[parents[1]])
    mutation_mask = random.bernoulli(mutation_key, MUTATION_RATE, members.shape)
    children += mutation_mask * random.normal(noise_key, members.shape) * MUTATION_STD
    children = children.at[0].set(members[losses.argmin()])
    return (children, unused_velocities, children, compute_losses(children)), None


def _train_jax_population(workload, hidden_size, train_X, train_y):
    """Return the parameters of the best network that the swarm or the genetic algorithm finds."""
    import jax
    import jax.numpy as jnp
    from jax import random

    feature_count = workload.feature_count
    class_count = workload.class_count
    weight_count = (feature_count + 1) * hidden_size + (hidden_size + 1) * class_count
    # For narrow layers, XLA is much faster with rows on the last axis.
    transposed_X = train_X.T
    transposed_y = train_y.T

    def unflatten_params(flat_weights):
        offsets = np.cumsum([feature_count * hidden_size, hidden_size, hidden_size * class_count])
        W1, b1, W2, b2 = jnp.split(flat_weights, offsets)
        return W1.reshape(feature_count, hidden_size), b1, W2.reshape(hidden_size, class_count), b2

    @jax.vmap
    def compute_losses(flat_weights):
        W1, b1, W2, b2 = unflatten_params(flat_weights)
        logits = W2.T @ jnp.tanh(W1.T @ transposed_X + b1[:, None]) + b2[:, None]
        return -jnp.mean(jnp.sum(jax.nn.log_softmax(logits, 0) * transposed_y, 0))

    population_shape = (workload.population_size, weight_count)
    members = random.uniform(
        random.key(0), population_shape, minval=-POPULATION_INIT_BOUND, maxval=POPULATION_INIT_BOUND
    )
    iteration_keys = random.split(random.key(1), workload.iteration_count)
    update_population = _update_jax_swarm if workload.trainer == "swarm" else _update_jax_generation
    initial_state = (members, 0 * members, members, compute_losses(members))
    final_state, _ = jax.lax.scan(partial(update_population, compute_losses), initial_state, iteration_keys)
    _, _, best_members, best_losses = final_state
    return unflatten_params(best_members[best_losses.argmin()])


@cache
def build_jax_program(workload, hidden_size):
    """Return a compiled function that trains one width on all folds and optimizer configs: `vmap` over `scan`."""
    import jax

    def fit_predict(X, one_hot_y, batches, test_indices, learning_rate, momentum):
        if workload.trainer == "backprop":
            params = _train_jax_backprop(workload, hidden_size, X, one_hot_y, batches, learning_rate, momentum)
        else:
            params = _train_jax_population(workload, hidden_size, X[batches[0]], one_hot_y[batches[0]])
        return _compute_jax_logits(params, X[test_indices]).argmax(-1)

    fit_predict_grid = jax.vmap(fit_predict, in_axes=(None, None, None, None, 0, 0))
    fit_predict_folds = jax.vmap(fit_predict_grid, in_axes=(None, None, 0, 0, None, None))
    return jax.jit(fit_predict_folds)


def search_with_jax(workload, X, y, fold_indices):
    """Run one compiled program per width, with the folds divided among the cores."""
    fold_count = workload.fold_count
    batches = make_batch_indices(workload, fold_indices)
    one_hot_y = np.eye(workload.class_count, dtype=np.float32)[y]
    max_fold_size = math.ceil(workload.row_count / fold_count)
    # A smaller fold is padded by repeating its rows.
    test_indices = np.array(
        [np.resize(np.flatnonzero(fold_indices == fold), max_fold_size) for fold in range(fold_count)]
    )
    learning_rates, momenta = np.array(workload.optimizer_grid, dtype=np.float32).T

    def compute_accuracies(job):
        hidden_size, folds = job
        program = build_jax_program(workload, hidden_size)
        y_pred = np.asarray(program(X, one_hot_y, batches[folds], test_indices[folds], learning_rates, momenta))
        return (y_pred == y[test_indices[folds]][:, None]).mean(axis=2)

    fold_chunks = np.array_split(np.arange(fold_count), CORE_COUNT)
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        accuracies = list(executor.map(compute_accuracies, product(workload.hidden_sizes, fold_chunks)))
    return np.concatenate(accuracies).reshape(len(workload.hidden_sizes), fold_count, -1).mean(axis=1).ravel()
