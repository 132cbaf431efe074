"""Conversion of hyperparameter values to text, and derivation of seeds."""

import zlib
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from foldwise.utils.formatting import format_param_value

TRAINER_PREFIX = "trainer__"


@runtime_checkable
class SupportsCliValue(Protocol):
    """A hyperparameter value that formats itself, such as a trainer."""

    def to_cli_value(self) -> str:
        """Return the value as it is written on the command line."""
        ...


def derive_seed(*keys: int | str) -> int:
    """Return a 32-bit seed that depends only on `keys`."""
    return zlib.crc32(repr(keys).encode())


def to_cli_value(param_value: Any, name: str = "") -> Any:
    """Return the value of the hyperparameter `name` as it is written on the command line."""
    if isinstance(param_value, SupportsCliValue):
        return param_value.to_cli_value()
    if name == "hidden" and isinstance(param_value, tuple | list):
        return "x".join(map(str, param_value)) or "0"
    if getattr(param_value, "shape", None) == ():  # A NumPy scalar.
        param_value = param_value.item()
    if param_value is None or isinstance(param_value, str | int | float):
        return param_value
    return " ".join(repr(param_value).split())


def format_params(params: Mapping[str, Any]) -> str:
    """Format hyperparameters as comma-separated `name=value` pairs, without the trainer prefix."""
    cli_values = {name.removeprefix(TRAINER_PREFIX): to_cli_value(value, name) for name, value in params.items()}
    return ", ".join(f"{name}={format_param_value(value)}" for name, value in cli_values.items())
