"""Storing other libraries' estimators as skops files, which contain data and no code.

skops, and with it scikit-learn, is imported inside the functions, because most models need neither.
"""

import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from foldwise.estimators.sklearn_adapter.bounds_check import check_array_bounds
from foldwise.persistence.migrations import fill_missing_fields
from foldwise.utils.exceptions import SerializationError, UnsupportedFileError
from foldwise.utils.messages import Param

type SchemaNode = dict[str, Any]

SCHEMA_FILENAME = "schema.json"
# The built-in tree models need these types, which hold only data.
TRUSTED_TREE_TYPES = {"sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"}


def serialize_estimator(estimator: Any) -> bytes:
    """Return `estimator` as a skops file. Raise SerializationError if it could not be loaded again."""
    import skops.io

    try:
        content = skops.io.dumps(estimator)
        skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    except Exception as error:
        raise SerializationError(f"{type(error).__name__}: {error}") from error
    return _rewrite_schema(content, _to_stored_names) if _contains_foldwise_types(content) else content


def deserialize_estimator(content: bytes, trusted_types: Sequence[str]) -> Any:
    """Load a skops file. Raise UnsupportedFileError if it needs a type that is neither known nor in `trusted_types`."""
    import skops.io

    allowed_types = {*TRUSTED_TREE_TYPES, *trusted_types}
    foldwise_types: list[type] = []
    if _contains_foldwise_types(content):
        from foldwise.persistence.schema.skops import STORED_TYPES

        content = _rewrite_schema(content, _to_current_names)
        foldwise_types = [stored_type.python_type for stored_type in STORED_TYPES.values()]
        allowed_types.update(map(_get_import_path, foldwise_types))

    required_types = skops.io.get_untrusted_types(data=content)
    untrusted_types = sorted(set(required_types) - allowed_types)
    if untrusted_types:
        raise UnsupportedFileError(
            t"The model is built from types that could run code: {', '.join(untrusted_types)}. "
            t"If you trust them and the file, pass {Param('trust', tuple(untrusted_types))}."
        )
    try:
        estimator = skops.io.loads(content, trusted=required_types)
    except ImportError as error:
        raise UnsupportedFileError(f"The model needs {error.name}, which is not installed. Install it.") from None
    if foldwise_types:
        fill_missing_fields(estimator, foldwise_types)
    check_array_bounds(estimator)
    return estimator


def _get_import_path(python_type: type) -> str:
    return f"{python_type.__module__}.{python_type.__name__}"


def _get_node_path(node: SchemaNode) -> str:
    return f"{node.get('__module__')}.{node.get('__class__')}"


def _to_stored_names(node: SchemaNode) -> SchemaNode:
    from foldwise.persistence.schema.skops import STORED_TYPES

    node_path = _get_node_path(node)
    if not node_path.startswith("foldwise."):
        return node
    for stored_path, (python_type, attribute_by_key) in STORED_TYPES.items():
        if node_path == _get_import_path(python_type):
            key_by_attribute = attribute_by_key and {attribute: key for key, attribute in attribute_by_key.items()}
            return _rename_node(node, stored_path, key_by_attribute)
    return node


def _to_current_names(node: SchemaNode) -> SchemaNode:
    from foldwise.persistence.schema.skops import STORED_TYPES

    stored_type = STORED_TYPES.get(_get_node_path(node))
    if stored_type is None:
        return node
    return _rename_node(node, _get_import_path(stored_type.python_type), stored_type.attribute_by_key)


def _rename_node(node: SchemaNode, type_path: str, new_names: Mapping[str, str] | None) -> SchemaNode:
    """Set the type of an object's node. With `new_names`, rename those entries of its state and drop the others."""
    module_name, _, class_name = type_path.rpartition(".")
    node["__module__"] = module_name
    node["__class__"] = class_name
    state_node = node.get("content")
    if new_names is not None and isinstance(state_node, dict) and isinstance(state_node.get("content"), dict):
        state = state_node["content"]
        key_types = state_node["key_types"]["content"]  # One entry for each key, in the same order.
        state_node["content"] = {new_names[name]: value for name, value in state.items() if name in new_names}
        state_node["key_types"]["content"] = [
            key_type for name, key_type in zip(state, key_types, strict=True) if name in new_names
        ]
    return node


def _contains_foldwise_types(content: bytes) -> bool:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"foldwise" in archive.read(SCHEMA_FILENAME)


def _rewrite_schema(content: bytes, transform_node: Callable[[SchemaNode], SchemaNode]) -> bytes:
    """Return the skops file with `transform_node` applied to each node of its schema."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as destination:
        for name in source.namelist():
            member = source.read(name)
            if name == SCHEMA_FILENAME:
                member = json.dumps(json.loads(member, object_hook=transform_node)).encode()
            destination.writestr(name, member)
    return output.getvalue()
