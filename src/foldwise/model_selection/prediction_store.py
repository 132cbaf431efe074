"""Storage for every candidate's out-of-fold predictions: in memory while they are small, and then on disk."""

import tempfile
import threading
import weakref
from functools import cached_property
from io import BufferedRandom
from pathlib import Path

import numpy as np

from foldwise.metrics.predictions import Predictions, as_predictions
from foldwise.utils.arrays import Array

MAX_IN_MEMORY_BYTES = 1 << 25


class PredictionStore:
    """A growable array [candidate, entry] of `record_dtype`. Entries that were never written are zero."""

    def __init__(self, entry_count: int, record_dtype: np.dtype[np.void], directory: Path | None) -> None:
        self.entry_count = entry_count
        self.record_dtype = record_dtype
        self.is_extended = record_dtype.names != ("outputs",)
        self.capacity = 0
        self._directory = directory
        # The first candidates, which stay in memory. Their range of the file is never written.
        self._in_memory_records: list[Array] = []
        self._lock = threading.Lock()

    def reserve_capacity(self, candidate_count: int) -> None:
        """Grow to hold at least `candidate_count` candidates."""
        added_count = max(0, candidate_count - self.capacity)
        self.capacity += added_count
        total_bytes = self._get_byte_offset(self.capacity, 0)
        if total_bytes <= MAX_IN_MEMORY_BYTES:
            self._in_memory_records.extend(np.zeros((added_count, self.entry_count), self.record_dtype))
        else:
            self._file.truncate(total_bytes)

    def write_predictions(self, candidate_index: int, first_entry: int, predictions: Predictions) -> None:
        """Write consecutive entries of one candidate."""
        if candidate_index < len(self._in_memory_records):
            records = self._in_memory_records[candidate_index]
            predictions.copy_to_records(records[first_entry : first_entry + len(predictions)])
            return
        records = predictions.to_records(self.record_dtype)
        with self._lock:
            self._file.seek(self._get_byte_offset(candidate_index, first_entry))
            self._file.write(records.view(np.uint8).data)

    def read_predictions(self, candidate_index: int, entry_count: int | None = None) -> Predictions:
        """Read the first `entry_count` entries of one candidate, or all of them."""
        if candidate_index < len(self._in_memory_records):
            return as_predictions(self._in_memory_records[candidate_index][:entry_count])
        records = np.empty(self.entry_count if entry_count is None else entry_count, self.record_dtype)
        with self._lock:
            self._file.seek(self._get_byte_offset(candidate_index, 0))
            self._file.readinto(records.view(np.uint8).data)
        return as_predictions(records)

    @cached_property
    def _file(self) -> BufferedRandom:
        """A temporary file. It is not memory-mapped, because touched pages would count as the process's memory."""
        file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _get_byte_offset(self, candidate_index: int, entry_index: int) -> int:
        return (int(candidate_index) * self.entry_count + int(entry_index)) * self.record_dtype.itemsize
