"""The `Result` that `search`, `evaluate`, `score`, `load` and `Result.validate` return."""

from foldwise.result.result import Result, write_result

__all__ = ["Result", "write_result"]
