"""The containers for predictions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from foldwise.metrics.predictions import (
    LazyPredictions,
    Predictions,
    as_predictions,
    average_predictions,
    make_record_dtype,
)

OUTPUTS = np.array([[0.75, 0.25], [0.5, 0.5], [0.25, 0.75]], np.float32)
EXTENDED = Predictions(
    OUTPUTS, ranking_scores=-OUTPUTS, predicted_classes=np.array([1, 1, 0]), scorer_values=np.array([7.0, 8, 9])
)


def test_indexing_applies_to_every_field():
    subset = EXTENDED[None][:, [2, 0]]
    assert_array_equal(subset.outputs, [OUTPUTS[[2, 0]]])
    assert_array_equal(subset.ranking_scores, [-OUTPUTS[[2, 0]]])
    assert_array_equal(subset.predicted_classes, [[0, 1]])
    assert_array_equal(subset.scorer_values, [[9, 7]])


def test_to_extended_derives_absent_fields_from_outputs():
    extended = Predictions(OUTPUTS).to_extended(2)
    assert_array_equal(extended.ranking_scores, OUTPUTS)
    assert_array_equal(extended.predicted_classes, [0, 0, 1])
    assert np.isnan(extended.scorer_values).all()


def test_records_round_trip_without_copying_on_read():
    records = EXTENDED.to_records(make_record_dtype(2, is_extended=True))
    restored = as_predictions(records)
    for name, expected in EXTENDED.get_fields().items():
        assert_array_equal(getattr(restored, name), expected)
        assert np.shares_memory(getattr(restored, name), records)


@pytest.mark.parametrize(
    ("class_count", "is_extended", "expected_bytes"), [(3, False, 12), (0, False, 8), (3, True, 64), (0, True, 16)]
)
def test_record_dtype_has_no_padding(class_count, is_extended, expected_bytes):
    assert make_record_dtype(class_count, is_extended).itemsize == expected_bytes


def test_average_of_several_models_has_only_outputs():
    average = average_predictions({0: EXTENDED, 4: EXTENDED[::-1]}, {0: 0.75, 4: 0.25})
    assert list(average.get_fields()) == ["outputs"]
    assert_array_equal(average.outputs[:, 1], [0.375, 0.5, 0.625])


def test_average_of_one_model_retains_its_optional_fields():
    assert average_predictions({3: EXTENDED}, {3: 1.0}) is EXTENDED


def test_lazy_predictions_load_only_the_requested_slice():
    loaded_indices = []

    def load_predictions(index):
        loaded_indices.append(index)
        return EXTENDED

    assert LazyPredictions(5, load_predictions)[3:9].predicted_classes.shape == (2, 3)
    assert loaded_indices == [3, 4]
