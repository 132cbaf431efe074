"""Validation of a loaded estimator's index arrays, which compiled code follows without bounds checks."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from foldwise.utils.arrays import Array, BoolArray

LEAF_MARKER = -1  # The child index of a leaf in scikit-learn's `Tree`.
CATEGORY_BITSET_WORDS = 8  # Histogram gradient boosting stores 256 categories in 32-bit words.


def check_array_bounds(root: Any, feature_count: float = np.inf, visited_ids: set[int] | None = None) -> None:
    """Raise ValueError if a tree, a support vector machine or a foldwise network inside `root` is damaged.

    `feature_count` is the width of the rows that the enclosing estimator passes on without validation.
    """
    visited_ids = set() if visited_ids is None else visited_ids
    if id(root) in visited_ids:
        return
    visited_ids.add(id(root))
    type_name = type(root).__name__
    attributes = getattr(root, "__dict__", {})
    validator = VALIDATORS_BY_TYPE_NAME.get(type_name)
    if (validator and not validator(root, feature_count)) or ("_dual_coef_" in attributes and not _is_valid_svm(root)):
        raise ValueError(f"a {type_name} inside it is damaged")
    child_feature_count = np.inf if type_name == "Pipeline" else _get_child_feature_count(attributes, feature_count)
    for child in iter_child_objects(root):
        check_array_bounds(child, child_feature_count, visited_ids)


def _get_child_feature_count(attributes: Mapping[str, Any], feature_count: float) -> float:
    """Return the width of the rows that an object with these attributes passes to its children unchecked."""
    if "n_features_in_" not in attributes:
        return feature_count
    # An ensemble validates the rows once, and passes them to its trees unchecked. A stacking model transforms them.
    if "final_estimator_" in attributes or not {"tree_", "estimators_", "_predictors"} & attributes.keys():
        return np.inf
    declared_count: float = attributes["n_features_in_"]
    return min(feature_count, declared_count) if "tree_" in attributes else declared_count


def iter_child_objects(parent: Any) -> Iterator[Any]:
    """Yield the items or the attribute values of `parent`. Classes and functions have none."""
    if isinstance(parent, np.ndarray):
        if parent.dtype == object:
            yield from parent.flat
    elif isinstance(parent, list | tuple):
        yield from parent
    elif isinstance(parent, type) or (callable(parent) and not hasattr(parent, "get_params")):
        return
    elif isinstance(parent, Mapping):
        yield from parent.values()
    else:
        yield from getattr(parent, "__dict__", {}).values()


def _has_valid_splits(
    is_split: BoolArray, left_children: Array, right_children: Array, feature_indices: Array, feature_count: float
) -> bool:
    """Return whether every split node tests an existing feature and points to existing later nodes."""
    node_count = len(is_split)
    split_indices = np.flatnonzero(is_split)
    has_valid_children = all(
        ((split_indices < children[split_indices]) & (children[split_indices] < node_count)).all()
        for children in (left_children, right_children)
    )
    tested_features = feature_indices[split_indices]
    has_valid_features = ((tested_features >= 0) & (tested_features < feature_count)).all()
    return bool(node_count and has_valid_children and has_valid_features)


def _is_valid_tree(tree: Any, feature_count: float) -> bool:
    if not 0 < tree.node_count <= tree.capacity:
        return False
    is_split = (tree.children_left != LEAF_MARKER) | (tree.children_right != LEAF_MARKER)
    feature_count = min(feature_count, tree.n_features)
    return _has_valid_splits(is_split, tree.children_left, tree.children_right, tree.feature, feature_count)


def _is_valid_boosted_tree(tree: Any, feature_count: float) -> bool:
    nodes = tree.nodes
    bitsets = tree.raw_left_cat_bitsets
    is_split = nodes["is_leaf"] == 0
    bitset_indices = nodes["bitset_idx"][is_split & (nodes["is_categorical"] != 0)]
    has_valid_bitsets = (
        (bitset_indices < len(bitsets)).all()
        and bitsets.shape[1:] == (CATEGORY_BITSET_WORDS,)
        and bitsets.shape == tree.binned_left_cat_bitsets.shape
    )
    if not has_valid_bitsets:
        return False
    return _has_valid_splits(is_split, nodes["left"], nodes["right"], nodes["feature_idx"], feature_count)


def _is_valid_svm(svm: Any) -> bool:
    class_count = len(svm._n_support)
    expected_shape = (max(1, class_count - 1), len(svm.support_))
    class_pair_count = max(1, class_count * (class_count - 1) // 2)
    return bool(svm._dual_coef_.shape == expected_shape and len(svm._intercept_) == class_pair_count)


def _is_valid_predictor(predictor: Any, feature_count: float) -> bool:
    return all(model.is_compatible_with(predictor.schema, len(predictor.classes)) for model in predictor.components)


VALIDATORS_BY_TYPE_NAME = {
    "Tree": _is_valid_tree,
    "TreePredictor": _is_valid_boosted_tree,
    "Predictor": _is_valid_predictor,
}
