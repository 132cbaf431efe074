"""The tuning folds of a sequential search."""

import numpy as np
import pytest
from search_builders import make_constant_experiment, make_empty_state

from foldwise.model_selection.search_state import TuningFolds


@pytest.mark.parametrize(
    ("options", "split_count"),
    [({"k": 10}, 4), ({"k": 5, "repeats": 3}, 2), ({"sizes": (50, 50)}, 1)],
    ids=["k-fold", "repeated", "holdout"],
)
def test_tuning_folds_cover_two_fifths_of_entries_and_share_no_row_with_the_rest(options, split_count):
    state = make_empty_state(make_constant_experiment([0.0], **options))
    tuning_folds = TuningFolds(state)
    row_indices = state.fit_results.targets.row_indices
    assert tuning_folds.split_count == split_count
    assert tuning_folds.entry_mask.mean() == pytest.approx(0.4)
    assert not np.isin(row_indices[~tuning_folds.entry_mask], row_indices[tuning_folds.entry_mask]).any()
