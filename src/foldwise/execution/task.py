"""Calls that a thread pool can run ahead of the code that needs their results."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial


class Task[Result]:
    """A call that runs once. Its exception is raised only when its result is requested.

    Tasks that run concurrently therefore report errors in the same order as sequential calls would.
    """

    def __init__[**P](self, function: Callable[P, Result], *args: P.args, **kwargs: P.kwargs) -> None:
        self._call = partial(function, *args, **kwargs)
        self._future: Future[Result] = Future()

    def run(self) -> None:
        """Make the call, unless it has been made."""
        if self._future.done():
            return
        try:
            self._future.set_result(self._call())
        except Exception as error:
            self._future.set_exception(error)

    def get_result(self) -> Result:
        """Return the result of the call, or raise its exception."""
        self.run()
        return self._future.result()
