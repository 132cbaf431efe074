from types import SimpleNamespace

import numpy as np
import pytest
from crash_injection import X, Y

import foldwise as fw


def test_search_exceeding_memory_limit_raises_with_sizes_before_writing(tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.utils.resource_limits._iter_cgroup_memory_limits", lambda: [3 << 30])
    expected_message = r"needs about 7\.\d GB of memory, and there is [0-3]\.\d GB.*smaller networks"
    with pytest.raises(fw.InputError, match=expected_message):
        fw.search(X, Y, hidden=["10000x10000"], param={"members": [1]}, jobs=2, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_predictions_exceeding_free_disk_space_raise_with_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**8))
    param_grid = {"learning_rate": np.linspace(0.01, 0.02, 2000)}
    with pytest.raises(fw.InputError, match=r"0\.4 GB on disk.*0\.1 GB free.*`candidates`"):
        fw.search(np.tile(X, (100, 1)), np.tile(Y, 100), param=param_grid, out=tmp_path / "run")
