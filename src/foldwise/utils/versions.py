"""The versions of the software that can affect a run's results."""

import hashlib
import platform
import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path


def get_versions() -> dict[str, str]:
    """Return the versions of foldwise, its numerical dependencies and Python, by name."""
    return {"foldwise": sys.modules["foldwise"].__version__} | _get_dependency_versions()


@cache
def _get_dependency_versions() -> dict[str, str]:
    package_versions = {name: version(name) for name in ("numba", "numpy", "polars", "scikit-learn")}
    return package_versions | {"python": platform.python_version()}


@cache
def compute_source_digest() -> str:
    """Return a hash of the package's source, which distinguishes git installations with the same version number."""
    package_directory = Path(__file__).parents[1]
    sources = sorted(path.read_text(encoding="utf-8") for path in package_directory.rglob("*.py"))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:8]
