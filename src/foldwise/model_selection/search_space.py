"""Search spaces in scikit-learn's format: a dict of lists or distributions, or a list of such dicts."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import make_integer_constraint

type ParamSpace = Mapping[str, Any]
# A subspace's index, then one item for each of its parameters: an index into its list, or a draw from its distribution.
type _EncodedPoint = tuple[Any, ...]

MAX_CANDIDATES = 100_000
DEFAULT_SAMPLE_COUNT = 10  # The points drawn from a space that has a distribution, as in `RandomizedSearchCV`.
MAX_INDEXABLE_GRID_SIZE = np.iinfo("long").max  # `ParameterSampler` indexes a grid with a C long.


def is_distribution(domain: Any) -> bool:
    """Return whether a parameter's `domain` is a distribution, and not a list of values."""
    return hasattr(domain, "rvs")


def expand_search_space(space: ParamSpace | Sequence[ParamSpace], limit: int | None, seed: int) -> list[dict[str, Any]]:
    """Return the full grid, or `limit` random points of `space`.

    Grid points are distinct, and are ordered as the parameters were given, with the last one varying fastest.
    """
    subspaces = normalize_search_space(space)
    if limit is not None:
        limit = make_integer_constraint(1, MAX_CANDIDATES).validate(Param("candidates"), limit)
    if any(is_distribution(domain) for subspace in subspaces for domain in subspace.values()):
        points = _iter_random_points(subspaces, limit or DEFAULT_SAMPLE_COUNT, seed)
        return [_decode_point(subspaces, point) for point in points]

    grid_size = sum(math.prod(map(len, subspace.values())) for subspace in subspaces)
    if limit is None and grid_size > MAX_CANDIDATES:
        raise InputError(
            t"The grid has {grid_size:,} candidates, and the limit is {MAX_CANDIDATES:,}. "
            t"Give fewer values, or sample the grid with {Param('candidates')}."
        )
    if limit is not None and limit < grid_size:
        return [_decode_point(subspaces, point) for point in _sample_grid(subspaces, grid_size, limit, seed)]
    # `ParameterGrid` would sort the parameters by name, and the default search otherwise avoids the slow import of
    # scikit-learn.
    return [
        dict(zip(subspace, combination, strict=True))
        for subspace in subspaces
        for combination in itertools.product(*subspace.values())
    ]


def normalize_search_space(space: ParamSpace | Sequence[ParamSpace]) -> list[dict[str, Any]]:
    """Validate `space`, and return it as a list of dicts whose values are lists or distributions."""
    subspaces = space if isinstance(space, list | tuple) else [space]
    if not subspaces:
        raise InputError(
            t"{Param('space')} must be a dict of parameter values or a list of such dicts, got an empty list."
        )
    return [_validate_subspace(subspace) for subspace in subspaces]


def _validate_subspace(subspace: Any) -> dict[str, Any]:
    if not isinstance(subspace, Mapping):
        raise InputError(
            t'{Param("space")} must map parameters to their values, as in {{"hidden": [(4,), (8,)]}}, got {subspace!r}.'
        )
    return {str(name): _validate_domain(name, domain) for name, domain in subspace.items()}


def _validate_domain(name: str, domain: Any) -> Any:
    if is_distribution(domain):
        return domain
    if isinstance(domain, str | Mapping | set) or not isinstance(domain, Iterable):
        raise InputError(f'The values of "{name}" must be a list or a distribution. Try [{domain!r}].')
    choices = list(domain)
    if not choices:
        raise InputError(f'The list of values for "{name}" is empty. Give at least one.')
    return choices


def _sample_grid(subspaces: Sequence[ParamSpace], grid_size: int, sample_count: int, seed: int) -> list[_EncodedPoint]:
    """Return `sample_count` distinct points in grid order."""
    if grid_size <= MAX_INDEXABLE_GRID_SIZE:
        return sorted(_iter_random_points(subspaces, sample_count, seed))
    # Draw each parameter's index independently, and skip duplicates.
    index_spaces = [
        {name: scipy.stats.randint(0, len(choices)) for name, choices in subspace.items()} for subspace in subspaces
    ]
    draws = _iter_random_points(index_spaces, sys.maxsize, seed)
    points: set[_EncodedPoint] = set()
    while len(points) < sample_count:
        points.add(next(draws))
    return sorted(points)


def _iter_random_points(subspaces: Sequence[ParamSpace], sample_count: int, seed: int) -> Iterator[_EncodedPoint]:
    """Yield draws from `ParameterSampler`, which are distinct if no parameter has a distribution.

    The sampler sorts parameters by key, so they are keyed by position.
    """
    from sklearn.model_selection import ParameterSampler

    encoded_spaces = []
    for subspace_index, subspace in enumerate(subspaces):
        domains = [domain if is_distribution(domain) else range(len(domain)) for domain in subspace.values()]
        encoded_spaces.append(dict(enumerate([[subspace_index], *domains])))
    for draw in ParameterSampler(encoded_spaces, sample_count, random_state=seed):
        yield tuple(draw[position] for position in range(len(draw)))


def _decode_point(subspaces: Sequence[ParamSpace], point: _EncodedPoint) -> dict[str, Any]:
    subspace_index, *draws = point
    return {
        name: draw if is_distribution(domain) else domain[draw]
        for (name, domain), draw in zip(subspaces[subspace_index].items(), draws, strict=True)
    }
