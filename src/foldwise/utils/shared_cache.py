"""A cache of values that several threads need and only one should compute."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, cast


class SharedCache:
    """Values that are computed once. A thread waits only for the keys that it requests."""

    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get_or_create[T](self, key: Hashable, factory: Callable[[], T]) -> T:
        """Return the value for `key`, and call `factory` if there is none. `factory` may request other keys."""
        with self._locks.setdefault(key, threading.Lock()):
            with suppress(KeyError):
                return cast(T, self._values[key])
            value = self._values[key] = factory()
            return value

    def clear_values(self) -> None:
        """Drop the stored values, so that they are computed again if they are requested."""
        self._values.clear()
