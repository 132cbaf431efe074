"""Alignment of pandas series with the rows of the data, by index label."""

from collections.abc import Mapping
from typing import Any

from foldwise.io.frame_types import is_pandas_dataframe, is_pandas_series
from foldwise.utils.exceptions import InputError


def align_series_to_data(data: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with each pandas object reordered to match the index of `data`.

    If `data` has no index, the first pandas object in `arguments` provides the reference index.
    """
    aligned_arguments = dict(arguments)
    pandas_arguments = {name: argument for name, argument in arguments.items() if _has_pandas_index(argument)}
    if not pandas_arguments:
        return aligned_arguments
    reference_name, reference = ("the table", data) if _has_pandas_index(data) else next(iter(pandas_arguments.items()))
    for name, series in pandas_arguments.items():
        aligned_arguments[name] = _align_series(series, name, reference.index, reference_name)
    return aligned_arguments


def _has_pandas_index(candidate: object) -> bool:
    return is_pandas_series(candidate) or is_pandas_dataframe(candidate)


def _align_series(series: Any, name: str, reference_index: Any, reference_name: str) -> Any:
    index = series.index
    if index.equals(reference_index):
        return series
    has_same_length = len(index) == len(reference_index)
    # A default index may come from reset_index(), in which case its labels match only by coincidence.
    is_ambiguous = has_same_length and (_is_default_index(index) or _is_default_index(reference_index))
    is_valid_lookup = index.is_unique and index.nlevels == reference_index.nlevels
    if not is_ambiguous and is_valid_lookup and reference_index.isin(index).all():
        return series.reindex(reference_index)
    if not has_same_length:
        raise InputError(
            f"{name} has {len(index):,} values, but {reference_name} has {len(reference_index):,} rows. "
            "Pass one value per row."
        )
    raise InputError(
        f"{name} has a different index than {reference_name}, so its values could be assigned to the wrong rows. "
        "Align them by label with .reindex(), or by position with .to_numpy()."
    )


def _is_default_index(index: Any) -> bool:
    return bool(index.tolist() == list(range(len(index))))
