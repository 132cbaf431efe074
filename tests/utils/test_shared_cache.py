import threading

import pytest

from foldwise.execution.thread_pool import ThreadPool
from foldwise.utils.shared_cache import SharedCache


def test_threads_compute_different_keys_concurrently_and_each_key_once():
    cache = SharedCache()
    barrier = threading.Barrier(2, timeout=30)
    computed_keys = []

    def get_value(key):
        def compute_value():
            barrier.wait()
            computed_keys.append(key)
            return key.upper()

        return cache.get_or_create(key, compute_value)

    assert ThreadPool(4).map_items(get_value, "aabb") == list("AABB")
    assert sorted(computed_keys) == ["a", "b"]


def test_value_is_computed_again_after_an_error_or_after_clearing():
    cache = SharedCache()
    with pytest.raises(ZeroDivisionError):
        cache.get_or_create("key", lambda: 1 / 0)
    assert cache.get_or_create("key", lambda: 1) == 1
    assert cache.get_or_create("key", lambda: 2) == 1
    cache.clear_values()
    assert cache.get_or_create("key", lambda: 3) == 3
