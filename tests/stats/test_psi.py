"""The population stability index and its bins."""

import numpy as np
import pytest
from scipy.stats import chi2_contingency

from foldwise.estimators.reference_distributions import compute_bin_edges, get_numeric_bins
from foldwise.stats.psi import PsiResult, count_values_per_bin, merge_sparse_bins


def test_psi_matches_its_formula_and_p_value_matches_scipy_g_test():
    reference_fractions = np.array([0.5, 0.3, 0.2])
    new_counts = np.array([80, 70, 50])
    result = PsiResult.from_bin_counts(reference_fractions, new_counts, 1000)
    g_test = chi2_contingency([1000 * reference_fractions, new_counts], lambda_="log-likelihood")
    assert result.psi == pytest.approx(-0.1 * np.log(0.8) + 0.05 * np.log(0.35 / 0.3) + 0.05 * np.log(1.25))
    assert result.p_value == pytest.approx(g_test.pvalue)


@pytest.mark.parametrize("fraction_of_ones", [0.04, 0.5, 0.96])
def test_decile_bins_separate_both_values_of_an_indicator(fraction_of_ones):
    indicator = np.sort(np.arange(1000) < 1000 * fraction_of_ones).astype(float)
    edges, cumulative_fractions = compute_bin_edges(indicator[None], np.ones(1000))
    edges, bin_fractions = get_numeric_bins(edges[0], cumulative_fractions[0])
    assert bin_fractions[bin_fractions > 0] == pytest.approx([1 - fraction_of_ones, fraction_of_ones])
    counts = count_values_per_bin(np.array([0, 1, 1, np.nan]), edges, None)
    assert counts[counts > 0].tolist() == [1, 2, 1]


def test_integer_weights_equal_repeated_rows():
    rng = np.random.default_rng(0)
    values = np.append(rng.normal(size=200).round(1), np.nan)
    weights = rng.integers(1, 6, len(values))
    repeated_values = values.repeat(weights)
    edges, cumulative_fractions = compute_bin_edges(values[None], weights.astype(float))
    expected = compute_bin_edges(repeated_values[None], np.ones(len(repeated_values)))
    np.testing.assert_allclose([edges, cumulative_fractions], expected)
    edges, _ = get_numeric_bins(edges[0], cumulative_fractions[0])
    expected_counts = count_values_per_bin(repeated_values, edges, None)
    np.testing.assert_array_equal(count_values_per_bin(values, edges, weights.astype(float)), expected_counts)


def test_bin_is_merged_only_if_sparse_in_both_samples():
    fractions = np.array([[0.5, 0.001, 0.001, 0.497, 0.001], [0.3, 0.4, 0.001, 0.298, 0.001]])
    assert merge_sparse_bins(fractions, 0.02).tolist() == [0, 1, 2, 2, 2]
