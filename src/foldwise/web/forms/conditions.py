"""Which fields apply, given the values of the others. A field that does not apply is hidden, and keeps its value."""

from collections.abc import Collection

from foldwise.web.commands.fields import FormValues, get_first_value, omit_values
from foldwise.web.commands.hyperparameters import EARLY_STOPPING_FIELDS, FIELDS_BY_TRAINER, TRAINER_FIELDS

# A field applies if each of these selectors that its form has is set to one of the listed values.
type Condition = dict[str, Collection[str]]

CLASSES: Condition = {"target_type": ["classes"]}
NUMBERS: Condition = {"target_type": ["numbers"]}
NETWORK_GRID: Condition = {"mode": ["grid"], "model": ["net"]}
SQL: Condition = {"format": [".sql"]}
CONDITIONS: dict[str, Condition] = {
    **dict.fromkeys(("positive", "revenue", "cost", "threshold"), CLASSES),
    "interval": NUMBERS,
    "k": {"scheme": ["kfold", "time"]},
    "repeats": {"scheme": ["kfold", "holdout", "bootstrap"]},
    "stratify": {"scheme": ["kfold", "holdout", "bootstrap"]},
    "no_stratify": {"scheme": ["kfold", "holdout", "bootstrap"]},
    "sizes": {"scheme": ["holdout"]},
    "time": {"scheme": ["time", "holdout"]},
    "gap": {"scheme": ["time", "holdout"]},
    "extend": {"scheme": ["kfold", "holdout"]},
    "folds": {"scheme": ["predefined"]},
    "nested": {"scheme": ["kfold", "loo", "predefined"]},
    "bagging": {"scheme": ["bootstrap"]},
    "effort": {"mode": ["auto", "compact"]},
    **{name: {"mode": ["auto", "grid"]} for name in ("budget", "rounds", "model")},
    **{name: {"mode": ["grid"]} for name in ("param", "candidates")},
    "compact": {"mode": ["compact"]},
    "hidden": {"mode": ["grid", "compact"], "model": ["net"]},
    **dict.fromkeys(("trainer", "activation", "embedding", "members", *EARLY_STOPPING_FIELDS), NETWORK_GRID),
    "validation_curves": {"model": ["net"]},
    "loss": NETWORK_GRID | NUMBERS,
    "class_weight": {"mode": ["auto", "grid"], "model": ["net"]} | CLASSES,
    **{name: NETWORK_GRID | {"trainer": [trainer]} for trainer, fields in FIELDS_BY_TRAINER.items() for name in fields},
    "dialect": SQL,
    "table": SQL,
}
REQUIRED_CONDITIONS: dict[str, Condition] = {
    "time": {"scheme": ["time"]},
    "folds": {"scheme": ["predefined"]},
    "dialect": SQL,
}
# The read options that only some types of source have.
SOURCE_TYPES_BY_FIELD = {
    **dict.fromkeys(("separator", "quote"), ("text",)),
    **dict.fromkeys(("header", "skip_line", "last_line"), ("text", "workbook")),
    "encoding": ("text", "other"),
    "sheet": ("workbook",),
    "query": ("database",),
    "catalog": ("other",),
}
GRID_VALUE_NAMES = (
    *("hidden", "param", "activation", "embedding", "members", "loss"),
    *TRAINER_FIELDS,
    *EARLY_STOPPING_FIELDS,
)
SCHEME_BY_IMPLYING_FIELD = {"folds": "predefined", "sizes": "holdout", "time": "time", "bagging": "bootstrap"}
DEFAULT_VALUES = {"model": ["net"], "trainer": ["backprop"], "sizes": ["80", "20"]}


def is_satisfied(condition: Condition, selectors: FormValues) -> bool:
    """Return whether `selectors` satisfy `condition`."""
    return all(name not in selectors or set(selectors[name]) & set(values) for name, values in condition.items())


def add_implied_values(form_values: FormValues, field_names: Collection[str]) -> FormValues:
    """Return `form_values` with each empty selector set to the value that its command would infer."""
    form_values = {name: values for name, values in form_values.items() if values}
    implied_values = {name: values for name, values in DEFAULT_VALUES.items() if name in field_names}
    if "scheme" in field_names:
        schemes = (scheme for name, scheme in SCHEME_BY_IMPLYING_FIELD.items() if name in form_values)
        implied_values["scheme"] = [next(schemes, "kfold")]
    if "compact" in field_names:
        is_grid = bool(form_values.keys() & {*GRID_VALUE_NAMES, "trainer", "candidates"})
        implied_values["mode"] = ["compact" if "compact" in form_values else "grid" if is_grid else "auto"]
    form_values = implied_values | form_values
    if get_first_value(form_values, "mode") == "compact":
        form_values |= {"compact": ["yes"], "model": DEFAULT_VALUES["model"]}
    return form_values


def remove_implied_values(form_values: FormValues) -> FormValues:
    """Return `form_values` without the values that `add_implied_values` would restore."""
    implied_names = ["mode"]
    if get_first_value(form_values, "scheme") in ("kfold", "predefined"):
        implied_names.append("scheme")
    if form_values.get("model") == DEFAULT_VALUES["model"]:
        implied_names.append("model")
    # A trainer that is named gets built-in ranges for its hyperparameters, and the default trainer does not.
    if form_values.get("trainer") == DEFAULT_VALUES["trainer"] and form_values.keys() & set(GRID_VALUE_NAMES):
        implied_names.append("trainer")
    return omit_values(form_values, implied_names)
