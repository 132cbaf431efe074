import numpy as np
import pytest
import reference_engine
from engine_cases import draw_architecture, make_architecture, make_random_rows, make_seeds
from hypothesis import given
from hypothesis import strategies as st

from foldwise.engine.network.ensemble import NetworkEnsemble, initialize_weights
from foldwise.engine.network.layout import allocate_feature_matrix


@given(
    architecture=draw_architecture(), chunk_size=st.sampled_from([1, 4, 64]), network_count=st.sampled_from([1, 3, 21])
)
def test_prediction_is_bit_identical_for_a_single_row_and_in_a_batch(architecture, chunk_size, network_count):
    features = make_random_rows(architecture, 70).features
    last_row = allocate_feature_matrix(1, architecture.input_count)
    last_row[:] = features[-1]
    flat_weights = initialize_weights(architecture, make_seeds(network_count))
    single_outputs = NetworkEnsemble(architecture, flat_weights, chunk_size).predict(last_row)
    batch_outputs = NetworkEnsemble(architecture, flat_weights).predict(features)
    np.testing.assert_array_equal(single_outputs, batch_outputs[:, -1:])


@given(
    architecture=draw_architecture(),
    row_count=st.sampled_from([1, 15, 64, 200]),
    network_count=st.sampled_from([1, 3, 16, 21]),
)
def test_predictions_match_the_reference(architecture, row_count, network_count):
    encoded_rows = make_random_rows(architecture, row_count, has_bins=row_count % 2 == 1)
    rng = np.random.default_rng(0)
    flat_weights = rng.normal(0, 0.2, (network_count, architecture.weight_count)).astype(np.float32)
    outputs = NetworkEnsemble(architecture, flat_weights).predict(encoded_rows.features, encoded_rows.piecewise)
    for network_outputs, network_weights in zip(outputs, flat_weights, strict=True):
        expected = reference_engine.predict(architecture, network_weights, encoded_rows)
        np.testing.assert_allclose(network_outputs, expected, atol=5e-5, rtol=1e-4)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_activation_is_accurate_for_moderate_and_extreme_inputs(activation):
    features = allocate_feature_matrix(4003, 1)
    features[:, 0] = [*np.linspace(-20, 20, 4001), -600, 1e30]
    identity_weights = np.float32([[0, 1, 0, 1]])
    (outputs,) = NetworkEnsemble(make_architecture(1, (1,), 1, activation), identity_weights).predict(features)
    expected = reference_engine.ACTIVATION_FUNCTIONS[activation](features.astype(float))
    np.testing.assert_allclose(outputs, expected, atol=2e-6, rtol=0)


def test_softmax_has_a_small_relative_error_for_tiny_probabilities():
    log_odds = allocate_feature_matrix(500, 1)
    log_odds[:, 0] = np.linspace(-60, 0, 500)
    (probabilities,) = NetworkEnsemble(make_architecture(1, (), 2), np.float32([[0, 0, 1, 0]])).predict(log_odds)
    np.testing.assert_allclose(probabilities[:, 0], 1 / (1 + np.exp(-log_odds[:, 0].astype(float))), rtol=1e-5)


def test_initial_weights_match_the_reference():
    architecture = make_architecture(7, (5,), 3)
    seeds = make_seeds(3)
    for seed, network_weights in zip(seeds, initialize_weights(architecture, seeds), strict=True):
        stream_seed = reference_engine.derive_stream_seed(seed, 0)
        draws = [reference_engine.draw_uniform(stream_seed, index) for index in range(architecture.weight_count)]
        expected = 2 * np.array(draws) - 1
        layers = reference_engine.split_layers(architecture, expected)
        for layer in layers:
            layer *= np.sqrt(6 / sum(layer[1:].shape))
        layers[0] *= 2 / np.sqrt(architecture.input_count)
        np.testing.assert_allclose(network_weights, expected, atol=1e-6)
