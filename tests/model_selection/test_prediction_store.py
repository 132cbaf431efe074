"""The storage of out-of-fold predictions in memory and on disk."""

import tracemalloc

import numpy as np
import pytest
from crash_injection import run_small_search
from numpy.testing import assert_array_equal

import foldwise as fw
from foldwise.metrics.predictions import Predictions, make_record_dtype
from foldwise.model_selection import prediction_store
from foldwise.model_selection.prediction_store import PredictionStore

ENTRY_COUNT = 10
CANDIDATE_COUNT = 3


def make_predictions(seed, class_count, is_extended):
    rng = np.random.default_rng(seed)
    outputs = rng.random((ENTRY_COUNT, class_count or 1), np.float32)
    if not is_extended:
        return Predictions(outputs)
    return Predictions(outputs, scorer_values=rng.random(ENTRY_COUNT)).to_extended(class_count)


@pytest.mark.parametrize("in_memory_count", [0, 1, CANDIDATE_COUNT], ids=["disk", "both", "memory"])
@pytest.mark.parametrize("class_count", [0, 3])
@pytest.mark.parametrize("is_extended", [False, True])
def test_growing_store_round_trips_unordered_writes(monkeypatch, tmp_path, in_memory_count, class_count, is_extended):
    record_dtype = make_record_dtype(class_count, is_extended)
    monkeypatch.setattr(prediction_store, "MAX_IN_MEMORY_BYTES", in_memory_count * ENTRY_COUNT * record_dtype.itemsize)
    store = PredictionStore(ENTRY_COUNT, record_dtype, tmp_path)
    candidates = [make_predictions(seed, class_count, is_extended) for seed in range(CANDIDATE_COUNT)]
    for index, predictions in enumerate(candidates):
        store.reserve_capacity(index + 1)
        store.write_predictions(index, 6, predictions[6:])
        store.write_predictions(index, 0, predictions[:6])
    for index, predictions in enumerate(candidates):
        for name, expected in predictions.get_fields().items():
            assert_array_equal(getattr(store.read_predictions(index), name), expected)
            assert_array_equal(getattr(store.read_predictions(index, 4), name), expected[:4])


@pytest.mark.parametrize("max_bytes", [0, 1 << 20], ids=["disk", "memory"])
def test_unwritten_entries_are_zero(monkeypatch, tmp_path, max_bytes):
    monkeypatch.setattr(prediction_store, "MAX_IN_MEMORY_BYTES", max_bytes)
    store = PredictionStore(4, make_record_dtype(0, is_extended=False), tmp_path)
    store.reserve_capacity(2)
    store.write_predictions(0, 1, Predictions(np.array([[7.0]])))
    assert store.read_predictions(0).outputs.ravel().tolist() == [0, 7, 0, 0]
    assert not store.read_predictions(1).outputs.any()


@pytest.mark.parametrize(
    "options", [{"folds": 10}, {"nested": True}, {"effort": None, "hidden": [2, 3], "folds": None, "bagging": True}]
)
def test_search_gives_same_result_with_predictions_on_disk(monkeypatch, options):
    in_memory = run_small_search(**options)
    monkeypatch.setattr("foldwise.model_selection.prediction_store.MAX_IN_MEMORY_BYTES", 0)
    on_disk = run_small_search(**options)
    assert on_disk.estimate == in_memory.estimate
    assert on_disk.candidates.equals(in_memory.candidates)


def test_peak_memory_does_not_grow_with_predictions_on_disk(monkeypatch):
    monkeypatch.setattr("foldwise.model_selection.prediction_store.MAX_IN_MEMORY_BYTES", 0)
    row_count = 10_000
    class_count = 10
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 2))
    y = rng.integers(class_count, size=row_count).astype(str)

    def measure_peak_bytes(candidate_count):
        param_grid = {"epochs": [1], "members": [1], "learning_rate": np.linspace(0.01, 0.02, candidate_count)}
        tracemalloc.start()
        try:
            fw.search(X, y, hidden=[2], param=param_grid, folds=5, prune=True, jobs=1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(2)  # Excludes one-time allocations from the comparison.
    bytes_per_candidate = row_count * class_count * np.dtype(np.float32).itemsize
    assert measure_peak_bytes(96) - measure_peak_bytes(32) < 0.25 * (96 - 32) * bytes_per_candidate
