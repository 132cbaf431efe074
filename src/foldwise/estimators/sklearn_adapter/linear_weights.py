"""The weights of scikit-learn's linear models, traced back through the scalers of a pipeline."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
)

from foldwise.estimators.layer_weights import LayerWeights, OutputActivation
from foldwise.estimators.sklearn_adapter.learner import FittedEstimator
from foldwise.preprocessing.features import Schema
from foldwise.preprocessing.input_scaling import InputScaling
from foldwise.utils.exceptions import InputError

LINEAR_REGRESSOR_MODULES = ("sklearn.linear_model.", "sklearn.svm.")


def extract_linear_weights(model: FittedEstimator, schema: Schema) -> LayerWeights:
    """Return the weights of a linear estimator or of a pipeline that ends in one. Raise an InputError for any other."""
    estimator = model.learner.estimator
    transformers = []
    while isinstance(estimator, Pipeline):
        *leading_steps, (_, estimator) = estimator.steps
        transformers += [transformer for _, transformer in leading_steps]
    if not _is_linear(estimator):
        raise InputError(f"it is {model.learner.description.title}, which is not linear")

    if model.encoder:
        inputs = InputScaling.from_encoder(model.encoder, schema)
    else:
        inputs = InputScaling.create_identity(schema.used_columns)
    for transformer in transformers:
        inputs = _apply_transformer(transformer, inputs)
    coefs = np.atleast_2d(np.asarray(estimator.coef_, np.float64)).T
    return LayerWeights(
        inputs=inputs,
        coefs=[coefs[None]],
        intercepts=[np.zeros((1, coefs.shape[1])) + estimator.intercept_],
        output_activation=_get_output_activation(estimator),
        trend_coefs=np.zeros(len(coefs)),
    )


def _is_linear(estimator: Any) -> bool:
    if is_classifier(estimator):
        return isinstance(estimator, LinearClassifierMixin)
    is_from_linear_module = any(cls.__module__.startswith(LINEAR_REGRESSOR_MODULES) for cls in type(estimator).__mro__)
    return is_from_linear_module and isinstance(getattr(estimator, "coef_", None), np.ndarray)


def _get_output_activation(estimator: Any) -> OutputActivation:
    """Return "logistic" if the output is the log-odds of a binary target, which is what an odds ratio requires."""
    has_log_loss = hasattr(estimator, "predict_proba") and getattr(estimator, "loss", "log_loss") == "log_loss"
    return "logistic" if has_log_loss and len(estimator.classes_) == 2 else "identity"


def _apply_transformer(transformer: Any, inputs: InputScaling) -> InputScaling:
    """Return the outputs of a fitted transformer. Raise an InputError if they lose the units of `inputs`."""
    match transformer:
        case None | "passthrough" | FunctionTransformer(func=None):
            return inputs
        case Pipeline():
            for _, step in transformer.steps:
                inputs = _apply_transformer(step, inputs)
            return inputs
        case ColumnTransformer(transformer_weights=None):
            indices_by_name = transformer._transformer_to_input_indices
            outputs = [
                _apply_transformer(step, inputs.select_inputs(indices_by_name[name]))
                for name, step, _ in transformer.transformers_
                if step != "drop" and indices_by_name[name]
            ]
            return InputScaling.concatenate(outputs)
        case StandardScaler():
            centers = transformer.mean_ if transformer.with_mean else 0
            return inputs.apply_scaler(centers, 1 / transformer.scale_ if transformer.with_std else 1)
        case RobustScaler():
            centers = transformer.center_ if transformer.with_centering else 0
            return inputs.apply_scaler(centers, 1 / transformer.scale_ if transformer.with_scaling else 1)
        case MinMaxScaler():
            return inputs.apply_scaler(-transformer.min_ / transformer.scale_, transformer.scale_)
        case MaxAbsScaler():
            return inputs.apply_scaler(0, 1 / transformer.scale_)
        case SimpleImputer() | KNNImputer() | SelectorMixin() | OneHotEncoder() | OrdinalEncoder():
            return _match_outputs_by_name(transformer, inputs)
    raise InputError(f"its {type(transformer).__name__} step does not preserve the units of the features")


def _match_outputs_by_name(transformer: Any, inputs: InputScaling) -> InputScaling:
    """Return the outputs of a transformer that passes some inputs through, and adds indicators under new names."""
    input_names = list(getattr(transformer, "feature_names_in_", inputs.names))
    output_names = transformer.get_feature_names_out(input_names).tolist()
    available = InputScaling.concatenate([InputScaling.create_identity(output_names), inputs])
    index_by_name = {name: index for index, name in enumerate(output_names + input_names)}  # An input takes precedence.
    return available.select_inputs([index_by_name[name] for name in output_names])
