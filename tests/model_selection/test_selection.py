"""The selection of the final model from cross-validated candidates."""

import pytest
from search_builders import search_constants

from foldwise.model_selection.selection import compute_selection_correction, select_candidates
from foldwise.utils.exceptions import InputError


def test_best_rule_selects_lowest_loss_among_completed_candidates():
    selection = select_candidates(search_constants([2.0, None, 0.0, -1.0], k=5))
    assert selection.ensemble_weights == {2: 1.0}
    assert selection.eligible_mask.tolist() == [True, False, True, True]


def test_one_standard_error_rule_selects_earliest_adequate_candidate_of_unknown_size():
    constants = [3.0, 0.15, 0.0]
    assert select_candidates(search_constants(constants, k=5)).best_index == 2
    assert select_candidates(search_constants(constants, k=5, select="one-se")).best_index == 1


def test_blend_combines_candidates_with_opposite_biases():
    cv = search_constants([1.0, -1.0, 30.0], k=5, select="blend")
    selection = select_candidates(cv)
    assert selection.ensemble_weights == pytest.approx({0: 0.5, 1: 0.5}, abs=0.1)
    assert selection.compute_oof_predictions(cv).outputs == pytest.approx(0, abs=0.2)


def test_selection_reports_first_error_if_every_candidate_fails():
    with pytest.raises(InputError, match=r"Every candidate failed.*In fold 1, constant=a failed"):
        select_candidates(search_constants(["a", "b"], k=3))


def test_bias_correction_is_absent_for_single_candidate():
    cv = search_constants([0.0], k=5)
    assert compute_selection_correction(cv, select_candidates(cv)) is None


def test_bias_correction_is_zero_for_clear_winner():
    cv = search_constants([0.0, 9.0], k=5)
    correction = compute_selection_correction(cv, select_candidates(cv))
    assert correction.compute_optimism(cv.experiment.metric, cv.targets) == pytest.approx(0, abs=1e-12)


def test_bias_correction_raises_loss_for_near_ties():
    cv = search_constants([index / 100 for index in range(-15, 16)], k=10)
    correction = compute_selection_correction(cv, select_candidates(cv))
    assert correction.compute_optimism(cv.experiment.metric, cv.targets) < -1e-4
