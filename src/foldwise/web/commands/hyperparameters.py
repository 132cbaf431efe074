"""A form field for each hyperparameter of a network and of its trainers, derived from their declarations."""

import inspect
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, override

from foldwise.config import Option, SearchSpaceConfig
from foldwise.estimators.neural_network.config import DEFAULT_PARAMS, PARAM_CONSTRAINTS
from foldwise.estimators.neural_network.trainers import TRAINERS
from foldwise.estimators.neural_network.trainers.base import EARLY_STOPPING_CONSTRAINTS
from foldwise.estimators.params import to_cli_value
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import ParamConstraint
from foldwise.web.commands.fields import FormField, build_form_fields, format_flag
from foldwise.web.workspace import Workspace

NETWORK_PARAM_HINTS = {
    "hidden": "Separate alternatives with commas. 64x64 is two layers, and 0 is none.",
    "activation": "",
    "embedding": "How numeric features are encoded.",
    "members": "The number of networks that are averaged.",
    "loss": "",
    "class_weight": "Balanced weights give each class the same total weight.",
}
# All trainers have these, so one field sets them for all.
EARLY_STOPPING_HINTS = {
    "early_stopping": "Select both to compare them.",
    "validation_fraction": "The fraction of the training rows that is held out.",
    "n_iter_no_change": "Training stops after this many epochs or iterations without a new lowest loss.",
}
# The other values of `class_weight` cannot be written on a command line.
OFFERED_CHOICES = {"class_weight": ("balanced",), "early_stopping": ("true", "false")}
PARAM_OPTION = build_form_fields(SearchSpaceConfig)["param"].option
# The names and the indented description of an entry in a NumPy-style docstring.
DOCSTRING_ENTRY_PATTERN = re.compile(r"^([\w, ]+) : .*\n((?: {4}.*\n)+)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class HyperparameterField(FormField):
    """The values of a hyperparameter to search. A trainer's is named as in `swarm.inertia`."""

    constraint: ParamConstraint
    default: str

    @override
    def iter_cli_arguments(self, values: Sequence[str], workspace: Workspace) -> Iterator[str]:
        """Yield one flag for all the comma-separated `values`."""
        tokens = dict.fromkeys(filter(None, (token.strip() for value in values for token in value.split(","))))
        if not tokens:
            return
        value_list = ",".join(tokens)
        assignment = f"{self.name}={value_list}"
        assert PARAM_OPTION.cli_parser is not None
        for value in PARAM_OPTION.cli_parser([assignment])[self.name]:
            self.constraint.validate(Param(self.name), value)
        yield from format_flag("hidden", value_list) if self.name == "hidden" else format_flag("param", assignment)


def _build_field(name: str, constraint: ParamConstraint, default: Any, hint: str) -> HyperparameterField:
    return HyperparameterField(
        name=name,
        option=Option(hint, "Search"),
        choices=tuple(str(choice).lower() for choice in OFFERED_CHOICES.get(name, constraint.choices)),
        constraint=constraint,
        default=str(to_cli_value(default, name)).lower(),
    )


def _build_trainer_fields(trainer_name: str) -> dict[str, FormField]:
    trainer = TRAINERS[trainer_name]()
    hints = {
        name: " ".join(description.replace("`", "").replace("_", " ").split())
        for names, description in DOCSTRING_ENTRY_PATTERN.findall(f"{inspect.getdoc(trainer)}\n")
        for name in names.split(", ")
    }
    form_fields = [
        _build_field(f"{trainer_name}.{name}", trainer.constraints[name], default, hints.get(name, ""))
        for name, default in trainer.get_params().items()
        if name not in EARLY_STOPPING_CONSTRAINTS
    ]
    return {form_field.name: form_field for form_field in form_fields}


def _build_early_stopping_field(name: str) -> FormField:
    defaults = dict.fromkeys(str(trainer_type().get_params()[name]) for trainer_type in TRAINERS.values())
    return _build_field(name, EARLY_STOPPING_CONSTRAINTS[name], " or ".join(defaults), EARLY_STOPPING_HINTS[name])


NETWORK_FIELDS: dict[str, FormField] = {
    name: _build_field(name, PARAM_CONSTRAINTS[name], DEFAULT_PARAMS[name], hint)
    for name, hint in NETWORK_PARAM_HINTS.items()
}
EARLY_STOPPING_FIELDS = {name: _build_early_stopping_field(name) for name in EARLY_STOPPING_CONSTRAINTS}
FIELDS_BY_TRAINER = {trainer_name: _build_trainer_fields(trainer_name) for trainer_name in TRAINERS}
TRAINER_FIELDS = {name: field for fields in FIELDS_BY_TRAINER.values() for name, field in fields.items()}
