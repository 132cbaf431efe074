"""Graph nodes for scikit-learn's decision trees, forests and histogram gradient boosting."""

from typing import Any

import numpy as np

from foldwise.export.graph.nodes import Dense, Node, Softmax, Tree, TreeEnsemble, apply_op
from foldwise.utils.arrays import Array, Float64Array

DECISION_TREE_CLASS_NAMES = {
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreeClassifier",
    "ExtraTreeRegressor",
}
FOREST_CLASS_NAMES = {"RandomForestClassifier", "RandomForestRegressor", "ExtraTreesClassifier", "ExtraTreesRegressor"}
BOOSTING_CLASS_NAMES = {"HistGradientBoostingClassifier", "HistGradientBoostingRegressor"}
# Replaces the infinite threshold of a split that only separates missing values from the rest.
MAX_SPLIT_THRESHOLD = 1e300


def get_sklearn_class_name(estimator: Any) -> str | None:
    """Return the class name of `estimator`, or None if scikit-learn does not define that class."""
    estimator_class = type(estimator)
    return estimator_class.__name__ if estimator_class.__module__.startswith("sklearn.") else None


def is_supported_tree_model(estimator: Any) -> bool:
    """Return whether `convert_tree_model` supports `estimator`. Splits on sets of categories are unsupported."""
    supported_names = DECISION_TREE_CLASS_NAMES | FOREST_CLASS_NAMES | BOOSTING_CLASS_NAMES
    if get_sklearn_class_name(estimator) not in supported_names:
        return False
    return not np.any(getattr(estimator, "is_categorical_", None))


def convert_tree_model(estimator: Any, x: Node, is_float32: bool) -> tuple[Node, int]:
    """Return a node with the probabilities of `estimator.classes_` or the regression prediction, and its weight count.

    `is_float32` says whether the estimator receives `x` rounded to float32. Trees and forests always round it.
    """
    if type(estimator).__name__ in BOOSTING_CLASS_NAMES:
        return _convert_boosting(estimator, x, is_float32)
    is_classifier = hasattr(estimator, "classes_")
    members = getattr(estimator, "estimators_", [estimator])
    ensemble = TreeEnsemble(x, tuple(_convert_decision_tree(member.tree_, is_classifier) for member in members))
    return apply_op("mul", ensemble, 1 / len(members)), ensemble.weight_count


def _convert_boosting(estimator: Any, x: Node, is_float32: bool) -> tuple[Node, int]:
    baseline = np.ravel(estimator._baseline_prediction).astype(np.float64)
    trees = tuple(
        _convert_boosted_tree(tree_predictor.nodes, output_index, len(baseline), is_float32)
        for iteration_predictors in estimator._predictors
        for output_index, tree_predictor in enumerate(iteration_predictors)
    )
    ensemble = TreeEnsemble(x, trees)
    output: Node = apply_op("add", ensemble, baseline)
    if hasattr(estimator, "classes_"):
        if len(baseline) == 1:  # A binary classifier has one output: the log odds of the second class.
            output = Dense(output, weights=np.array([[0.0, 1.0]]), biases=np.zeros(2))
        output = Softmax(output)
    elif estimator.loss in ("poisson", "gamma"):
        output = apply_op("exp", output)
    return output, ensemble.weight_count


def _convert_decision_tree(sklearn_tree: Any, is_classifier: bool) -> Tree:
    node_values = sklearn_tree.value[:, 0].astype(np.float64)
    if is_classifier:
        node_values = node_values / node_values.sum(axis=1, keepdims=True)
    return Tree(
        children_left=sklearn_tree.children_left,
        children_right=sklearn_tree.children_right,
        feature_indices=sklearn_tree.feature,
        thresholds=_adjust_thresholds_for_float32(sklearn_tree.threshold),
        missing_goes_left=sklearn_tree.missing_go_to_left.astype(bool),
        values=node_values,
    )


def _convert_boosted_tree(node_records: Array, output_index: int, output_count: int, is_float32: bool) -> Tree:
    node_values = np.zeros((len(node_records), output_count))
    node_values[:, output_index] = node_records["value"]
    if is_float32:
        thresholds = _adjust_thresholds_for_float32(node_records["num_threshold"])
    else:
        thresholds = np.minimum(node_records["num_threshold"], MAX_SPLIT_THRESHOLD)
    is_leaf = node_records["is_leaf"]
    return Tree(
        children_left=np.where(is_leaf, -1, node_records["left"].astype(np.intp)),
        children_right=np.where(is_leaf, -1, node_records["right"].astype(np.intp)),
        feature_indices=node_records["feature_idx"],
        thresholds=thresholds,
        missing_goes_left=node_records["missing_go_to_left"].astype(bool),
        values=node_values,
    )


def _adjust_thresholds_for_float32(thresholds: Float64Array) -> Float64Array:
    """Return, for each threshold, the largest float64 whose float32 rounding does not exceed the threshold."""
    nearest = thresholds.astype(np.float32)
    rounded_down = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
    midpoints = (rounded_down.astype(np.float64) + np.nextafter(rounded_down, np.inf)) / 2
    midpoint_rounds_down = midpoints.astype(np.float32) == rounded_down
    adjusted = np.where(midpoint_rounds_down, midpoints, np.nextafter(midpoints, -np.inf))
    return np.minimum(adjusted, MAX_SPLIT_THRESHOLD)
