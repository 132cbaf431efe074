"""Loading a model file that is corrupted or newer."""

import io
import json
import pickle
import shutil

import numpy as np
import pytest
from persistence_cases import TABLE, rewrite_member, run_search

import foldwise as fw


class CreateFileOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def to_npy_bytes(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def original_directory(tmp_path_factory):
    return run_search(out=tmp_path_factory.mktemp("run")).folder


@pytest.mark.parametrize(
    ("member_name", "corrupt", "expected_message"),
    [
        ("model.json", lambda content, _: json.dumps(json.loads(content) | {"version": 4}), "version 4.*Upgrade"),
        ("model.json", lambda content, _: content[:50], "Cannot read"),
        ("0/weights.npy", lambda *_: to_npy_bytes(np.zeros((4, 5), np.float32)), "do not fit"),
        ("0/weights.npy", lambda *_: to_npy_bytes(np.zeros((4, 5))), "weights must be 2-dimensional float32"),
        ("0/ramped.npy", lambda content, _: to_npy_bytes(np.load(io.BytesIO(content)) + 99), "do not fit"),
        ("0/weights.npy", lambda _, path: to_npy_bytes(np.array([CreateFileOnUnpickle(path)])), "Cannot read"),
        ("0/weights.npy", lambda _, path: pickle.dumps(CreateFileOnUnpickle(path)), "Cannot read"),
    ],
    ids=["newer", "truncated", "wrong shape", "wrong dtype", "index out of bounds", "object array", "pickle"],
)
def test_load_raises_and_executes_no_code_for_invalid_model(
    original_directory, tmp_path, member_name, corrupt, expected_message
):
    directory = shutil.copytree(original_directory, tmp_path / "run")
    marker_path = tmp_path / "marker"
    rewrite_member(directory / "model.zip", member_name, lambda content: corrupt(content, marker_path))
    with pytest.raises(fw.InputError, match=expected_message):
        fw.load(directory).predict(TABLE)
    assert not marker_path.exists()
