import numpy as np
import pytest
from engine_cases import make_architecture, make_random_rows
from reference_engine import compute_mean_loss

from foldwise.engine.optim.sampling import MAX_UNSAMPLED_ROWS, ImportanceSampler, iter_sampling_stages


def test_small_training_set_has_one_stage_with_all_rows():
    assert list(iter_sampling_stages(MAX_UNSAMPLED_ROWS, 300)) == [(range(301), MAX_UNSAMPLED_ROWS)]


@pytest.mark.parametrize("output_count", [1, 3])
def test_importance_sample_is_unbiased_and_oversamples_rare_classes(output_count):
    architecture = make_architecture(3, (4,), output_count)
    flat_weights = np.random.default_rng(0).normal(size=architecture.weight_count)
    encoded_rows = make_random_rows(architecture, 20_000)
    encoded_rows.sample_weight[::3] = 0
    if architecture.has_softmax:
        encoded_rows.targets[:] = np.repeat([0, 1, 2], [19_000, 980, 20])
    sampler = ImportanceSampler(encoded_rows, is_classification=architecture.has_softmax, seed=0)
    samples = [sampler.draw_sample(2000) for _ in range(40)]

    sample_losses = [compute_mean_loss(architecture, flat_weights, sample) for sample in samples]
    expected_loss = compute_mean_loss(architecture, flat_weights, encoded_rows)
    assert np.mean(sample_losses) == pytest.approx(expected_loss, rel=0.01)
    if architecture.has_softmax:
        assert all((sample.targets == 2).sum() > 20 for sample in samples)
