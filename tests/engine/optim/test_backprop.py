from dataclasses import replace

import numpy as np
import pytest
import reference_engine
from engine_cases import (
    draw_architecture,
    ignore_progress,
    make_architecture,
    make_dense_and_embedded_rows,
    make_random_rows,
    make_seeds,
)
from hypothesis import given
from hypothesis import strategies as st

from foldwise.engine.network.ensemble import initialize_weights
from foldwise.engine.network.layout import MemoryLayout
from foldwise.engine.optim import backprop
from foldwise.engine.optim.backprop import NetworkParams, SharedParams
from foldwise.engine.optim.gradient_descent import LEARNING_RATE, OPTIMIZERS, SCHEDULES
from foldwise.engine.simd.cpu import LANES
from foldwise.estimators.neural_network.targets import LOSSES

SHUFFLE_SEED = 5
SMOOTH_ACTIVATIONS = ("tanh", "logistic")
FINITE_DIFFERENCE_STEP = 1e-6
SHARED_PARAMS = st.builds(
    SharedParams,
    optimizer=st.sampled_from(["sgd", "adamw"]),
    schedule=st.sampled_from(SCHEDULES),
    batch_size=st.sampled_from([1, 2, 7, 16, 33, 500]),
    epoch_count=st.integers(1, 2),
    scale_decay=st.sampled_from([None, 3.0]),
)
# One SGD step with these subtracts exactly the gradient: a learning rate of 1, and no momentum, decay or dropout.
UNIT_STEP_PARAMS = NetworkParams(make_seeds(1), np.float32([[1, 0, 0, 0]]))


def make_network_params(network_count):
    """Return random hyperparameters, in which momentum, weight decay and dropout are each sometimes zero."""
    rng = np.random.default_rng(network_count)
    hyperparameters = rng.uniform(low=[0.0005, 0, 0, 0], high=[0.002, 0.9, 0.5, 0.5], size=(network_count, 4))
    is_enabled = rng.random((network_count, 4)) < [1, 0.7, 0.7, 0.5]
    return NetworkParams(make_seeds(network_count), np.where(is_enabled, hyperparameters, 0).astype(np.float32))


def select_network(network_params, index):
    return NetworkParams(network_params.seeds[[index]], network_params.hyperparameters[[index]])


SINGLE_NETWORK_PARAMS = st.sampled_from([select_network(make_network_params(count), -1) for count in range(1, 7)])


@st.composite
def draw_embedding_case(draw):
    """Draw an architecture, and its training data both as dense inputs and as embedding lookups."""
    architecture = draw(draw_architecture(SMOOTH_ACTIVATIONS, min_hidden_layer_count=1))
    one_hot_counts = draw(st.lists(st.sampled_from([1, 2, 9, 128]), max_size=3))
    bin_counts = draw(st.lists(st.sampled_from([0, 1, 5, 32]), min_size=0 if one_hot_counts else 1, max_size=18))
    numeric_count = len(bin_counts) + 1 if bin_counts else draw(st.integers(0, 2))
    row_count = draw(st.sampled_from([19, 150]))
    dense_rows, embedded_rows = make_dense_and_embedded_rows(
        row_count, numeric_count, one_hot_counts, bin_counts, architecture.output_count
    )
    input_count = numeric_count + sum(one_hot_counts) + sum(bin_counts)
    return replace(architecture, input_count=input_count), dense_rows, embedded_rows


def train(architecture, encoded_rows, shared_params, network_params, progress_callback=ignore_progress):
    return backprop.train_backprop(
        architecture, encoded_rows, shared_params, network_params, SHUFFLE_SEED, progress_callback
    )


def train_in_one_pack(*arguments):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(backprop, "iter_pack_slices", lambda _, network_count, __: [slice(0, network_count)])
        return train(*arguments)


def train_reference(architecture, encoded_rows, shared_params, network_params):
    """Return the reference's final weights, their distance from the initial weights, and its epoch losses."""
    (initial_weights,) = initialize_weights(architecture, network_params.seeds)
    weights, losses = reference_engine.train_backprop(
        architecture, initial_weights, encoded_rows, shared_params, network_params, SHUFFLE_SEED
    )
    return weights, np.linalg.norm(weights - initial_weights), losses


def make_differentiated_objective(architecture, encoded_rows):
    """Return the function that training differentiates: the cross-entropy, or half the squared error."""
    compute_loss = reference_engine.make_loss_function(architecture, encoded_rows)
    factor = 1 if architecture.has_softmax else 0.5
    return lambda parameters: factor * compute_loss(reference_engine.apply_feature_scales(architecture, parameters))


def perturb_parameter(parameters, index, step_count):
    perturbed = parameters.copy()
    perturbed[index] += step_count * FINITE_DIFFERENCE_STEP
    return perturbed


@given(
    architecture=draw_architecture(SMOOTH_ACTIVATIONS),
    shared_params=SHARED_PARAMS,
    row_count=st.sampled_from([1, 19, 150]),
    network_params=SINGLE_NETWORK_PARAMS,
    has_bins=st.booleans(),
)
def test_sgd_and_adamw_match_the_reference(architecture, shared_params, row_count, network_params, has_bins):
    arguments = (architecture, make_random_rows(architecture, row_count, has_bins), shared_params, network_params)
    (weights,), (losses,) = train(*arguments)
    expected_weights, update_norm, expected_losses = train_reference(*arguments)
    assert np.linalg.norm(weights - expected_weights) < 0.005 * update_norm + 1e-6
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)


@given(
    architecture=draw_architecture(SMOOTH_ACTIVATIONS),
    shared_params=SHARED_PARAMS,
    row_count=st.sampled_from([1, 19, 150]),
    has_bins=st.booleans(),
)
def test_muon_matches_the_svd_based_reference(architecture, shared_params, row_count, has_bins):
    encoded_rows = make_random_rows(architecture, row_count, has_bins)
    arguments = (architecture, encoded_rows, shared_params._replace(optimizer="muon"), make_network_params(1))
    (weights,), _ = train(*arguments)
    expected_weights, update_norm, _ = train_reference(*arguments)
    assert np.linalg.norm(weights - expected_weights) < 0.005 * update_norm + 1e-6


@pytest.mark.parametrize("loss_name", LOSSES)
def test_training_matches_the_reference_for_each_regression_loss(loss_name):
    architecture = make_architecture(4, (9,), 1)
    encoded_rows = make_random_rows(architecture, 70)
    encoded_rows = encoded_rows._replace(targets=np.exp(encoded_rows.targets), loss=LOSSES[loss_name])
    shared_params = SharedParams("adamw", "cosine", batch_size=16, epoch_count=3)
    arguments = (architecture, encoded_rows, shared_params, make_network_params(1))
    (weights,), (losses,) = train(*arguments)
    expected_weights, update_norm, expected_losses = train_reference(*arguments)
    assert np.linalg.norm(weights - expected_weights) < 0.005 * update_norm
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)


@given(architecture=draw_architecture(layer_sizes=[1, 3, 9, 17]), row_count=st.sampled_from([1, 5, 40]))
def test_gradient_matches_finite_differences(architecture, row_count):
    encoded_rows = make_random_rows(architecture, row_count)
    shared_params = SharedParams("sgd", "constant", batch_size=row_count, epoch_count=1)
    initial_weights = initialize_weights(architecture, UNIT_STEP_PARAMS.seeds)[0].astype(float)
    (weights,), _ = train(architecture, encoded_rows, shared_params, UNIT_STEP_PARAMS)
    compute_objective = make_differentiated_objective(architecture, encoded_rows)
    for index in np.random.default_rng(0).permutation(architecture.weight_count)[:25]:
        objectives = [compute_objective(perturb_parameter(initial_weights, index, steps)) for steps in (-1, 0, 1)]
        # At a ReLU's kink the one-sided derivatives differ, and any value between them is a subgradient.
        lower_bound, upper_bound = sorted(np.diff(objectives) / FINITE_DIFFERENCE_STEP)
        assert lower_bound - 1e-4 < initial_weights[index] - weights[index] < upper_bound + 1e-4


@given(architecture=draw_architecture(["tanh"], layer_sizes=[2, 9, 17], min_hidden_layer_count=1))
def test_gradient_matches_finite_differences_with_feature_scales_and_bins(architecture):
    encoded_rows = make_random_rows(architecture, 20, has_bins=True)
    shared_params = SharedParams("sgd", "constant", batch_size=20, epoch_count=1, scale_decay=0.0)
    (initial_weights,) = initialize_weights(architecture, UNIT_STEP_PARAMS.seeds)
    parameters = np.r_[initial_weights, np.ones(architecture.input_count)]
    (weights,), _ = train(architecture, encoded_rows, shared_params, UNIT_STEP_PARAMS)
    compute_objective = make_differentiated_objective(architecture, encoded_rows)
    gradient = np.empty(len(parameters))
    for index in range(len(parameters)):
        upper, lower = (compute_objective(perturb_parameter(parameters, index, steps)) for steps in (1, -1))
        gradient[index] = (upper - lower) / (2 * FINITE_DIFFERENCE_STEP)
    expected = reference_engine.apply_feature_scales(architecture, parameters - gradient)
    np.testing.assert_allclose(weights, expected, atol=1e-4)


@given(
    architecture=draw_architecture(min_hidden_layer_count=1),
    shared_params=SHARED_PARAMS,
    pack_size=st.integers(2, LANES),
)
def test_weights_are_bit_identical_when_packed_and_unpacked(architecture, shared_params, pack_size):
    encoded_rows = make_random_rows(architecture, 45, has_bins=pack_size % 2 == 1)
    network_params = make_network_params(pack_size)
    packed_weights, packed_losses = train_in_one_pack(architecture, encoded_rows, shared_params, network_params)
    for lane in (0, pack_size - 1):
        (weights,), (losses,) = train(architecture, encoded_rows, shared_params, select_network(network_params, lane))
        np.testing.assert_array_equal(weights, packed_weights[lane])
        np.testing.assert_allclose(losses, packed_losses[lane], rtol=1e-5)


@given(
    embedding_case=draw_embedding_case(),
    shared_params=SHARED_PARAMS,
    network_params=SINGLE_NETWORK_PARAMS,
    optimizer=st.sampled_from(OPTIMIZERS),
)
def test_embedding_lookups_match_the_dense_reference(embedding_case, shared_params, network_params, optimizer):
    architecture, dense_rows, embedded_rows = embedding_case
    shared_params = shared_params._replace(scale_decay=3.0, optimizer=optimizer)
    (weights,), (losses,) = train(architecture, embedded_rows, shared_params, network_params)
    expected_weights, update_norm, expected_losses = train_reference(
        architecture, dense_rows, shared_params, network_params
    )
    # AdamW takes a full step even for a gradient near zero, whose sign the rounding of bin positions can flip.
    relative_tolerance = 0.005 if optimizer == "sgd" else 0.05
    assert np.linalg.norm(weights - expected_weights) < relative_tolerance * update_norm + 1e-6
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)


@given(embedding_case=draw_embedding_case(), shared_params=SHARED_PARAMS, pack_size=st.integers(2, LANES))
def test_embedding_weights_are_bit_identical_when_packed_and_with_one_step_per_call(
    embedding_case, shared_params, pack_size
):
    architecture, _, embedded_rows = embedding_case
    shared_params = shared_params._replace(scale_decay=3.0)
    network_params = make_network_params(pack_size)
    packed_weights, _ = train_in_one_pack(architecture, embedded_rows, shared_params, network_params)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(backprop, "CYCLES_PER_KERNEL_CALL", 1)
        (weights,), _ = train(architecture, embedded_rows, shared_params, select_network(network_params, -1))
    np.testing.assert_array_equal(weights, packed_weights[-1])


def test_diverging_network_does_not_affect_the_rest_of_its_pack():
    architecture = make_architecture(5, (9, 4), 1, "relu")
    encoded_rows = make_random_rows(architecture, 40)
    shared_params = SharedParams("sgd", "constant", batch_size=4, epoch_count=5)
    network_params = make_network_params(3)
    expected_weights, _ = train_in_one_pack(architecture, encoded_rows, shared_params, network_params)
    network_params.hyperparameters[1, LEARNING_RATE] = 1e6
    weights, _ = train_in_one_pack(architecture, encoded_rows, shared_params, network_params)
    assert not np.isfinite(weights[1]).all()
    np.testing.assert_array_equal(weights[[0, 2]], expected_weights[[0, 2]])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_short_kernel_calls_give_identical_results_and_progress_sums_to_one(monkeypatch, optimizer):
    architecture = make_architecture(5, (9,), 3)
    shared_params = SharedParams(optimizer, "cosine", batch_size=8, epoch_count=6, scale_decay=2.0)
    arguments = (architecture, make_random_rows(architecture, 50), shared_params, make_network_params(3))
    expected_weights, expected_losses = train(*arguments)
    monkeypatch.setattr(backprop, "CYCLES_PER_KERNEL_CALL", 5000)
    progress_fractions = []
    weights, losses = train(*arguments, progress_fractions.append)
    np.testing.assert_array_equal(weights, expected_weights)
    np.testing.assert_array_equal(losses, expected_losses)
    assert len(progress_fractions) > 5
    assert sum(progress_fractions) == pytest.approx(1)


@pytest.mark.parametrize("batch_size", [1, 7, 32, 1000])
def test_each_epoch_visits_every_row_once(batch_size):
    architecture = make_architecture(3, (4,), 1)
    encoded_rows = make_random_rows(architecture, 333)
    shared_params = SharedParams("sgd", "constant", batch_size, epoch_count=4)
    zero_rate_params = NetworkParams(make_seeds(1), np.zeros((1, 4), np.float32))
    (weights,), (losses,) = train(architecture, encoded_rows, shared_params, zero_rate_params)
    expected_loss = reference_engine.compute_mean_loss(architecture, weights, encoded_rows)
    np.testing.assert_allclose(losses, expected_loss, rtol=1e-5)


def test_training_restores_support_for_denormals():
    architecture = make_architecture(3, (4,), 1)
    shared_params = SharedParams("sgd", "constant", batch_size=2, epoch_count=1)
    train(architecture, make_random_rows(architecture, 9), shared_params, make_network_params(1))
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("hidden_layer_sizes", [(1,), (3,), (LANES + 1, 20)])
@pytest.mark.parametrize("batch_size", [40, 300])
def test_weights_are_bit_identical_for_narrow_and_regular_first_layers(monkeypatch, hidden_layer_sizes, batch_size):
    architecture = make_architecture(77, hidden_layer_sizes, 3, "logistic")
    encoded_rows = make_random_rows(architecture, 333, has_bins=True)
    shared_params = SharedParams("adamw", "cosine", batch_size, epoch_count=3)

    def train_with_layout(is_narrow):
        layout = MemoryLayout(architecture, is_packed=False, chunk_size=128, is_narrow=is_narrow)
        monkeypatch.setattr(backprop, "get_memory_layout", lambda *args, **kwargs: layout)
        weights, _ = train(architecture, encoded_rows, shared_params, make_network_params(1))
        return weights

    np.testing.assert_array_equal(train_with_layout(is_narrow=True), train_with_layout(is_narrow=False))
