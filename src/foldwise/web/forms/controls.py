"""A suitable control for each field of a form, and the sections that hold them."""

from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Literal

from foldwise.estimators.registry import MODEL_NAMES
from foldwise.io.column_names import match_names, suggest_matches
from foldwise.metrics.definitions import METRICS
from foldwise.splitting.split_config import DEFAULT_BOOTSTRAP_SAMPLE_COUNT, DEFAULT_FOLD_COUNT
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Message, MessageLike
from foldwise.web.commands.fields import FormField, JoinedField, get_first_value
from foldwise.web.commands.hyperparameters import HyperparameterField
from foldwise.web.commands.specs import OUTPUT_TABLE_PREFIXES
from foldwise.web.forms.form import Form
from foldwise.web.forms.labels import CHOICE_DESCRIPTIONS, CHOICE_LABELS, get_choice_label, get_field_label
from foldwise.web.forms.layouts import COMMON_HINTS, LAYOUTS, PANEL_TITLES, FormSection
from foldwise.web.forms.message_labels import render_field_error
from foldwise.web.workspace import WorkspaceContents

type Widget = Literal["select", "radio_group", "checkbox_group", "checkbox", "textarea", "partitions", "number", "text"]
type Choices = dict[str, str]  # Labels by value.

DEPENDENT_CONTROL_NAMES = ("positive", "metric", "repeats")  # Their choices or texts depend on other values.
MAX_MATCHED_FEATURES = 100
# By direction: the key and the label of its control.
MONOTONIC_CONTROLS = {1: ("monotonic", "Increasing in"), -1: ("monotonic-decreasing", "Decreasing in")}
# These two are by field name.
EMPTY_CHOICE_LABELS = {
    "time": "None",
    "against": "None",
    "fold": "None",
    "effort": "Default",
    "extend": "None: create a new file",
    "data": "The runs' own rows",
}
PLACEHOLDERS = {"k": str(DEFAULT_FOLD_COUNT), "repeats": "1", "seed": "0", "hidden": "4, 8, 64x64", "table": "data"}


@dataclass(frozen=True)
class FormControl:
    """Everything that a template needs to render one field."""

    key: str  # Unique in its form. Several controls may have one `name`.
    name: str
    label: str
    hint: Message
    widget: Widget
    values: list[str]
    choices: Choices = field(default_factory=dict)  # For a text widget, they are suggestions.
    descriptions: Choices = field(default_factory=dict)  # Of the choices.
    placeholder: str = ""
    error: str = ""
    is_required: bool = False
    is_hidden: bool = False


@dataclass(frozen=True)
class ControlBuilder:
    """Builds the controls of a form."""

    form: Form
    contents: WorkspaceContents

    def build_sections(self) -> list[tuple[FormSection, list[FormControl]]]:
        """Return each non-empty section with its controls: those of the layout, then the other fields by panel."""
        names = set(filter(self.form.is_shown, self.form.control_names))
        sections = []
        for section in (*LAYOUTS[self.form.command.name].sections, *self._build_panel_sections()):
            controls = [control for name in section.field_names if name in names for control in self._expand(name)]
            if controls:
                sections.append((section, controls))
        return sections

    def build_control(self, name: str) -> FormControl:
        """Return the control for one of the form's `control_names`."""
        form_field = self.form.command.fields.get(name)
        if name in CHOICE_DESCRIPTIONS:
            return self._create_control(name, "radio_group", CHOICE_LABELS[name])
        if name == "data":
            table_names = sorted(self.contents.tables, key=lambda name: name.startswith(OUTPUT_TABLE_PREFIXES))
            return self._create_control(name, "select", self._label_choices(name, table_names, has_empty_choice=True))
        if name == "format":
            control = self._create_control(name, "select", self.form.command.output_formats)
            return replace(control, label="Also write the table") if self.form.command.name == "folds" else control
        if name == "positive":
            return self._create_control(name, "select", self._list_classes())
        if form_field is None:
            return self._create_control(name, "text", {})
        control = self._create_control(name, *self._choose_widget(form_field), form_field.option.help)
        if isinstance(form_field, HyperparameterField) and name not in PLACEHOLDERS:
            default_label = get_choice_label(name, form_field.default)
            hint = f"{control.hint} By default, {default_label}." if form_field.choices else control.hint
            return replace(control, placeholder=default_label, hint=Message(hint))
        if name == "repeats" and get_first_value(self.form.values, "scheme") == "bootstrap":
            return replace(control, label="Bootstrap samples", placeholder=str(DEFAULT_BOOTSTRAP_SAMPLE_COUNT))
        return control

    def _expand(self, name: str) -> list[FormControl]:
        """Return the controls of a field. Renaming has one for each missing feature, and constraints have two."""
        if name == "rename" and self.form.missing_features:
            return self._build_matching_controls()
        if name == "monotonic":
            return [self._build_monotonic_control(direction) for direction in MONOTONIC_CONTROLS]
        return [self.build_control(name)]

    def _build_panel_sections(self) -> list[FormSection]:
        """Return a collapsed section for each help panel, with the fields that the layout does not list."""
        command = self.form.command
        listed_names = {name for section in LAYOUTS[command.name].sections for name in section.field_names}
        names_by_panel: dict[str, list[str]] = {panel: [] for panel in PANEL_TITLES}
        for name, form_field in command.fields.items():
            if name not in listed_names:
                names_by_panel.setdefault(str(form_field.option.panel), []).append(name)
        return [
            FormSection(PANEL_TITLES.get(panel, panel), tuple(names), is_collapsed=True)
            for panel, names in names_by_panel.items()
        ]

    def _build_matching_controls(self) -> list[FormControl]:
        form = self.form
        assert form.run is not None
        used_names = set(match_names(form.run.metadata["inputs"], form.inspection.columns).values())
        unused_names = [name for name in form.inspection.columns if name not in used_names]
        suggestions = suggest_matches(form.missing_features, unused_names)
        controls = []
        for index, feature_name in enumerate(form.missing_features[:MAX_MATCHED_FEATURES]):
            key = f"rename-{index}"
            suggestion = suggestions.get(feature_name)
            source_names = sorted(unused_names, key=lambda name: name != suggestion)
            control = FormControl(
                key=key,
                name="rename",
                label=feature_name,
                hint=Message(f'Did you mean "{suggestion}"?' if suggestion else "No column has a similar name."),
                widget="select",
                values=form.values.get("rename", []),
                choices={"": "Choose…"} | {f"{name}={feature_name}": name for name in source_names},
                error=self._render_error(key),
                is_required=True,
            )
            controls.append(control)
        return controls

    def _build_monotonic_control(self, direction: int) -> FormControl:
        key, label = MONOTONIC_CONTROLS[direction]
        suffix = f"={direction}"
        values = [value for value in self.form.values.get("monotonic", ()) if value.endswith(suffix)]
        numeric_names = [name for name, column in self.form.inspection.columns.items() if column["kind"] == "number"]
        column_names = [*numeric_names, *(value.removesuffix(suffix) for value in values)]
        return FormControl(
            key=key,
            name="monotonic",
            label=label,
            hint=Message(),
            widget="checkbox_group",
            values=values,
            choices={f"{name}{suffix}": name for name in column_names},
            error=self._render_error(key),
        )

    def _create_control(self, name: str, widget: Widget, choices: Choices, hint: MessageLike = "") -> FormControl:
        values = self.form.values.get(name, [])
        if widget in ("select", "checkbox_group"):
            choices = choices | {value: value for value in values if value not in choices}
        if widget == "textarea":
            hint = t"{hint} One on each line."
        return FormControl(
            key=name,
            name=name,
            label=get_field_label(name),
            hint=Message((COMMON_HINTS | LAYOUTS[self.form.command.name].hints).get(name, hint)),
            widget=widget,
            values=values,
            choices=choices,
            descriptions=CHOICE_DESCRIPTIONS.get(name, {}),
            placeholder=PLACEHOLDERS.get(name, ""),
            error=self._render_error(name),
            is_required=self.form.is_required(name),
            is_hidden=not self.form.is_applicable(name),
        )

    def _render_error(self, key: str) -> str:
        return render_field_error(self.form.errors[key], key) if key in self.form.errors else ""

    def _list_classes(self) -> Choices:
        if self.form.run is not None:
            default_class = self.form.run.metadata["positive"]
            choices = {str(label): str(label) for label in self.form.run.metadata["classes"]}
        else:
            target_name = get_first_value(self.form.values, "target")
            default_class = self.form.inspection.infer_positive_class(target_name)
            class_counts = self.form.inspection.get_class_counts(target_name)
            choices = {label: f"{label} ({pluralize(count, 'row')})" for label, count in class_counts.items()}
        return {"": "Automatic" if default_class is None else f"Automatic: {default_class}"} | choices

    def _choose_widget(self, form_field: FormField) -> tuple[Widget, Choices]:
        name = form_field.name
        if form_field.value_type is bool:
            choices = {"": "Automatic", "yes": "Yes", "no": "No"}
            return ("select", choices) if form_field.is_negatable else ("checkbox", {})
        if isinstance(form_field, JoinedField):
            return "partitions", {}
        values = self._list_values(form_field)
        if values and "X" in form_field.metavars:  # The value is either a number or a column.
            return "text", {value: value for value in values}
        if values and (form_field.is_repeatable or isinstance(form_field, HyperparameterField)):
            return "checkbox_group", self._label_choices(name, values, has_empty_choice=False)
        if values or form_field.metavars == ["FILE"]:
            return "select", self._label_choices(name, values, has_empty_choice=True)
        if form_field.is_repeatable:
            return "textarea", {}
        return ("number" if form_field.value_type in (int, float) else "text"), {}

    def _label_choices(self, name: str, values: list[str], has_empty_choice: bool) -> Choices:
        choices = {value: get_choice_label(name, value) for value in values}
        if not has_empty_choice:
            return choices
        if self.form.is_required(name) or name in ("folds", "dialect"):
            return {"": "Choose…"} | choices
        if name in ("target", "id", "weight") and not self.form.command.uses_run:
            return {"": "None"} | choices
        return {"": EMPTY_CHOICE_LABELS.get(name, "Automatic")} | choices

    def _list_values(self, form_field: FormField) -> list[str]:
        values = list(form_field.choices or self._list_registered_values(form_field.name))
        if "FILE" in form_field.metavars:
            values += self._list_files(form_field)
        if "COL" in form_field.metavars and self.form.inspection.columns:
            values += [*CHOICE_LABELS.get(form_field.name, ()), *self.form.inspection.columns]
        return values

    def _list_files(self, form_field: FormField) -> list[str]:
        if form_field.name == "catalog":
            return self.contents.catalogs
        other_tables = [name for name in self.contents.tables if name not in self.form.values.get("data", ())]
        return sorted(other_tables, key=lambda name: "fold" not in name.lower())

    def _list_registered_values(self, name: str) -> list[str]:
        """Return the valid values of an option whose type does not list them."""
        if name == "trainer":
            return list(CHOICE_LABELS[name])
        if name == "model":
            return list(MODEL_NAMES)
        if name == "metric":
            target_types = self.form.target_types
            return [key for key, metric in METRICS.items() if metric.target_type.split()[-1] in target_types]
        if name == "dialect" and find_spec("sqlglot"):
            from foldwise.export.sql.dialects import KNOWN_DIALECTS

            return list(KNOWN_DIALECTS)
        return []
