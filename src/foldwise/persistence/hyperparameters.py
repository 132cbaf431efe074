"""Conversion of hyperparameter values, trainers included, to and from JSON types."""

from typing import Any

from foldwise.estimators.neural_network.trainers import TRAINERS, Trainer
from foldwise.estimators.params import to_cli_value


def serialize_param(param_value: Any) -> Any:
    """Convert a hyperparameter value to JSON types."""
    if isinstance(param_value, Trainer):
        if param_value.has_default_params:
            return param_value.name
        return {"trainer": param_value.name} | param_value.get_params()
    if isinstance(param_value, tuple | list):
        return [serialize_param(element) for element in param_value]
    return to_cli_value(param_value)


def deserialize_param(name: str, json_value: Any) -> Any:
    """Rebuild the value of the hyperparameter `name` from the output of `serialize_param`."""
    if name == "trainer":
        trainer_params = dict(json_value) if isinstance(json_value, dict) else {"trainer": json_value}
        trainer_type = TRAINERS[trainer_params.pop("trainer")]
        return trainer_type(**trainer_params)
    if isinstance(json_value, list):
        return tuple(deserialize_param("", element) for element in json_value)
    return json_value
