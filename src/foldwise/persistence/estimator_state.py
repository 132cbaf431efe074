"""Storing the built-in scikit-learn models as JSON and plain arrays.

skops could store them too, but it imports all of scikit-learn, and with it PyTorch and Dask where they are installed.
"""

import io
import json
from pkgutil import resolve_name
from typing import Any

import numpy as np

from foldwise.estimators.sklearn_adapter.bounds_check import check_array_bounds
from foldwise.estimators.sklearn_adapter.built_in import BUILT_IN_MODELS
from foldwise.utils.arrays import Array

STATE_KEY = "state"  # The array of the `.npz` file that holds the JSON text.
# The only types that loading instantiates: import paths by class name.
STORED_TYPES = {
    "Tree": "sklearn.tree._tree:Tree",
    "TreePredictor": "sklearn.ensemble._hist_gradient_boosting.predictor:TreePredictor",
    "_BinMapper": "sklearn.ensemble._hist_gradient_boosting.binning:_BinMapper",
    "LabelEncoder": "sklearn.preprocessing:LabelEncoder",
} | {
    model.class_name: f"sklearn.{model.module_name}:{model.class_name}"
    for pair in BUILT_IN_MODELS.values()
    for model in pair
}
LOSS_ATTRIBUTE = "_loss"  # Gradient boosting's loss is a compiled object, which its hyperparameters determine.


class UnsupportedStateError(ValueError):
    """An estimator holds a value, such as a function among its hyperparameters, that has no plain form."""


def serialize_state(estimator: Any) -> bytes:
    """Return `estimator` as an `.npz` file, or raise UnsupportedStateError."""
    arrays: list[Array] = []
    state_json = json.dumps(_encode_value(estimator, arrays))
    content = io.BytesIO()
    named_arrays = {str(index): array for index, array in enumerate(arrays)}
    named_arrays[STATE_KEY] = np.frombuffer(state_json.encode(), np.uint8)
    np.savez(content, allow_pickle=False, **named_arrays)
    return content.getvalue()


def deserialize_state(content: bytes) -> Any:
    """Rebuild an estimator from the result of `serialize_state`. Raise ValueError if its arrays are damaged."""
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        estimator = json.loads(arrays[STATE_KEY].tobytes(), object_hook=lambda node: _decode_node(node, arrays))
    check_array_bounds(estimator)
    return estimator


def _encode_value(value: Any, arrays: list[Array]) -> Any:
    """Return the JSON form of `value`, and append its arrays to `arrays`. Every JSON object has a `kind`."""
    match value:
        case np.ndarray() if value.dtype == object:
            return {"kind": "objects", "items": _encode_value(value.tolist(), arrays)}
        case np.ndarray() | np.generic():
            arrays.append(np.asarray(value))
            return {"kind": "array", "index": len(arrays) - 1}
        case None | int() | float() | str():
            return value
        case list():
            return [_encode_value(item, arrays) for item in value]
        case tuple():
            return {"kind": "tuple", "items": _encode_value(list(value), arrays)}
        case dict():
            return {"kind": "dict", "items": _encode_value([list(item) for item in value.items()], arrays)}
        case np.random.Generator():
            return {"kind": "generator", "state": _encode_value(value.bit_generator.state, arrays)}
    return _encode_object(value, arrays)


def _encode_object(instance: Any, arrays: list[Array]) -> dict[str, Any]:
    class_name = type(instance).__name__
    if class_name not in STORED_TYPES or type(instance) is not resolve_name(STORED_TYPES[class_name]):
        raise UnsupportedStateError(f"An instance of {class_name} cannot be stored as plain arrays.")
    arguments = instance.__reduce__()[1] if class_name == "Tree" else ()
    state = {name: None if name == LOSS_ATTRIBUTE else value for name, value in instance.__getstate__().items()}
    return {"kind": class_name, "arguments": _encode_value(arguments, arrays), "state": _encode_value(state, arrays)}


def _decode_node(node: dict[str, Any], arrays: Any) -> Any:
    """Return the value of a JSON object whose children are already decoded."""
    match node["kind"]:
        case "objects":
            return np.array(node["items"], object)
        case "array":
            array = arrays[str(node["index"])]
            return array if array.ndim else array[()]
        case "tuple":
            return tuple(node["items"])
        case "dict":
            return dict(node["items"])
        case "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = node["state"]
            return generator
    return _decode_object(node["kind"], node["arguments"], node["state"])


def _decode_object(class_name: str, arguments: tuple[Any, ...], state: dict[str, Any]) -> Any:
    if class_name not in STORED_TYPES:
        raise ValueError(f"it holds the unknown type {class_name}")
    instance_type = resolve_name(STORED_TYPES[class_name])
    instance = instance_type.__new__(instance_type, *arguments)
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
    else:
        vars(instance).update(state)
    if LOSS_ATTRIBUTE in state:
        setattr(instance, LOSS_ATTRIBUTE, instance._get_loss(sample_weight=None))
    return instance
