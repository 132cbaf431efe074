"""Synthetic targets and predictions for the tests of `metrics`, `stats` and `model_selection`."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import expit

from foldwise.metrics.holdout_targets import HoldoutTargets


def make_targets(y, class_count=2, *, sample_weight=None, split_indices=None, unit_ids=None, positive_class_index=1):
    """Return targets with one entry for each row. By default, there is one split and each row is its own unit."""
    row_indices = np.arange(len(y), dtype=np.int32)
    return HoldoutTargets(
        y_true=np.asarray(y, np.int32 if class_count else float),
        sample_weight=np.ones(len(y)) if sample_weight is None else sample_weight,
        split_indices=np.zeros_like(row_indices) if split_indices is None else np.asarray(split_indices, np.int32),
        row_indices=row_indices,
        unit_ids=row_indices if unit_ids is None else np.asarray(unit_ids, np.int32),
        class_count=class_count,
        positive_class_index=positive_class_index,
    )


def to_binary_outputs(probabilities):
    """Return outputs [entry, class] from the probabilities of class 1."""
    return np.column_stack([1 - np.asarray(probabilities), probabilities])


def make_miscalibrated_probabilities(row_count):
    """Return probabilities that are overconfident and too low, and their labels."""
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-1, 1.5, row_count)
    return expit(log_odds), rng.random(row_count) < expit(0.3 + 0.7 * log_odds)


@st.composite
def draw_classification_case(draw):
    """Draw predicted probabilities and their targets."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    class_count = draw(st.sampled_from([2, 2, 3, 6]))
    row_count = draw(st.integers(12, 120))
    y = rng.permutation(np.arange(row_count) % class_count)
    distinct_count = draw(st.sampled_from([3, 500]))  # Few distinct predictions produce ties.
    distinct_probabilities = rng.dirichlet(np.ones(class_count), distinct_count)
    sample_weight = rng.uniform(0.1, 3, row_count) if draw(st.booleans()) else None
    targets = make_targets(y, class_count, sample_weight=sample_weight, positive_class_index=draw(st.integers(0, 1)))
    return distinct_probabilities[rng.integers(distinct_count, size=row_count)], targets
