"""The commands that the app can run, and the paths of their outputs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from foldwise.config import (
    FoldOptions,
    Option,
    PredictArguments,
    ReadOptions,
    ScoreArguments,
    SearchArguments,
    ValidateArguments,
)
from foldwise.config.arguments import CompareOptions, ExportArguments
from foldwise.utils.exceptions import InputError
from foldwise.web.commands.fields import FormField, FormValues, build_form_fields, get_first_value
from foldwise.web.commands.hyperparameters import EARLY_STOPPING_FIELDS, NETWORK_FIELDS, TRAINER_FIELDS
from foldwise.web.workspace import Workspace, sanitize_name

FOLDS_DIRECTORY = "folds"
RUNS_DIRECTORY = "runs"
SCORES_DIRECTORY = "scores"
EXPORTS_DIRECTORY = "exports"
OUTPUT_TABLE_PREFIXES = (f"{FOLDS_DIRECTORY}/", f"{SCORES_DIRECTORY}/")
NO_STRATIFY_FIELD = FormField("no_stratify", Option("Balance only the sizes of the folds.", "Folds", cli_type=bool))


class OutputName(NamedTuple):
    """The preferred path of an output. If it exists, a number is inserted between the two fields."""

    stem: str
    extension: str = ""


type OutputNames = dict[str, OutputName]  # By flag.


@dataclass(frozen=True)
class CommandSpec:
    """A command, and how to build its arguments from a submitted form."""

    name: str
    title: str
    positional_arguments: tuple[str, ...]  # "run" and "data", in the command's order.
    fields: dict[str, FormField]
    get_output_names: Callable[[FormValues], OutputNames] = lambda _: {}
    output_formats: dict[str, str] = field(default_factory=dict)  # Labels by extension. The first is the default.

    def allocate_output_paths(
        self, form_values: FormValues, workspace: Workspace, reserved_paths: Collection[str]
    ) -> dict[str, str]:
        """Return an unused path for each output of the command, by flag."""
        output_format = get_first_value(form_values, "format")
        if self.output_formats and output_format not in self.output_formats:
            raise InputError(f'There is no format "{output_format}". Choose from {", ".join(self.output_formats)}.')
        return {
            flag: workspace.find_unused_name(output_name.stem, output_name.extension, reserved_paths)
            for flag, output_name in self.get_output_names(form_values).items()
        }

    def build_argv(self, form_values: FormValues, output_paths: dict[str, str], workspace: Workspace) -> list[str]:
        """Return the arguments that follow `foldwise`, checking that every path is inside the workspace."""
        argv = [self.name]
        for argument in self.positional_arguments:
            if not form_values.get(argument):
                raise InputError("Choose a run." if argument == "run" else "Choose a table.")
            resolve_name = workspace.resolve_tree if argument == "run" else workspace.resolve_file
            argv += [workspace.to_cli_argument(resolve_name(name)) for name in form_values[argument]]
        # A form refers to columns by their names in the file, and a command by their new names.
        new_names = dict(renaming.rpartition("=")[::2] for renaming in form_values.get("rename", ()))
        for form_field in self.fields.values():
            values = form_values.get(form_field.name, [])
            if "COL" in form_field.metavars:
                values = [new_names.get(value, value) for value in values]
            argv += form_field.iter_cli_arguments(values, workspace)
        for flag, output_path in output_paths.items():
            argv += [flag, workspace.to_cli_argument(workspace.resolve_tree(output_path))]
        return argv

    @property
    def uses_run(self) -> bool:
        """Whether the command applies the model of an existing run."""
        return "run" in self.positional_arguments


def _get_table_stem(form_values: FormValues) -> str:
    return sanitize_name(PurePosixPath(get_first_value(form_values, "data").removesuffix(".gz")).stem)


def _get_run_name(form_values: FormValues) -> str:
    return sanitize_name(PurePosixPath(get_first_value(form_values, "run")).name)


def _get_run_outputs(form_values: FormValues, default_name: str) -> OutputNames:
    run_name = sanitize_name(get_first_value(form_values, "name") or default_name)
    return {"--out": OutputName(f"{RUNS_DIRECTORY}/{run_name}")}


def _get_search_outputs(form_values: FormValues) -> OutputNames:
    return _get_run_outputs(form_values, _get_table_stem(form_values))


def _get_score_outputs(form_values: FormValues) -> OutputNames:
    return _get_run_outputs(form_values, f"{_get_table_stem(form_values)}-{get_first_value(form_values, 'score')}")


def _get_validate_outputs(form_values: FormValues) -> OutputNames:
    return _get_run_outputs(form_values, f"{_get_run_name(form_values)}-on-{_get_table_stem(form_values)}")


def _get_folds_outputs(form_values: FormValues) -> OutputNames:
    stem = f"{FOLDS_DIRECTORY}/{_get_table_stem(form_values)}"
    output_names = {}
    if not form_values.get("extend"):
        output_names["--out"] = OutputName(f"{stem}-folds", ".csv")
    output_format = get_first_value(form_values, "format")
    if output_format.startswith("."):
        output_names["--table"] = OutputName(f"{stem}-with-folds", output_format)
    return output_names


def _get_predict_outputs(form_values: FormValues) -> OutputNames:
    stem = f"{SCORES_DIRECTORY}/{_get_table_stem(form_values)}-scored"
    return {"--out": OutputName(stem, get_first_value(form_values, "format"))}


def _get_export_outputs(form_values: FormValues) -> OutputNames:
    stem = f"{EXPORTS_DIRECTORY}/{_get_run_name(form_values)}"
    return {"--out": OutputName(stem, get_first_value(form_values, "format"))}


def _omit_renaming(form_fields: dict[str, FormField]) -> dict[str, FormField]:
    """Return the fields of a form that has no model to match a table's columns to."""
    return {name: form_field for name, form_field in form_fields.items() if name != "rename"}


def _build_folds_fields() -> dict[str, FormField]:
    optional_target = build_form_fields(ValidateArguments, names=["target"])
    search_fields = build_form_fields(SearchArguments, names=["task", "id", "folds", "seed"])
    fold_fields = build_form_fields(FoldOptions) | {"no_stratify": NO_STRATIFY_FIELD}
    return optional_target | search_fields | fold_fields | READ_FIELDS


def _build_search_fields() -> dict[str, FormField]:
    """Return the fields in the order of the command: the target, the other column options, and then the rest."""
    form_fields = sorted(
        _omit_renaming(build_form_fields(SearchArguments)).values(),
        key=lambda form_field: (form_field.name != "target", form_field.option.panel != "Columns"),
    )
    fields_by_name = {form_field.name: form_field for form_field in [*form_fields, NO_STRATIFY_FIELD]}
    return fields_by_name | NETWORK_FIELDS | TRAINER_FIELDS | EARLY_STOPPING_FIELDS


READ_FIELDS = _omit_renaming(build_form_fields(ReadOptions))
INSPECT_COMMAND = CommandSpec(name="inspect", title="Data", positional_arguments=("data",), fields=READ_FIELDS)
COMPARE_COMMAND = CommandSpec(
    name="compare",
    title="Compare runs",
    positional_arguments=("run",),
    fields=_omit_renaming(build_form_fields(CompareOptions)),
)
# The commands that run as jobs, by name.
JOB_COMMANDS = {
    "search": CommandSpec(
        name="search",
        title="Find a model",
        positional_arguments=("data",),
        fields=_build_search_fields(),
        get_output_names=_get_search_outputs,
    ),
    "folds": CommandSpec(
        name="folds",
        title="Make folds",
        positional_arguments=("data",),
        fields=_build_folds_fields(),
        get_output_names=_get_folds_outputs,
        output_formats={"none": "No", ".sav": "As SPSS (.sav)", ".csv": "As CSV", ".parquet": "As Parquet"},
    ),
    "score": CommandSpec(
        name="score",
        title="Evaluate scores",
        positional_arguments=("data",),
        fields=_omit_renaming(build_form_fields(ScoreArguments)),
        get_output_names=_get_score_outputs,
    ),
    "predict": CommandSpec(
        name="predict",
        title="Score new rows",
        positional_arguments=("run", "data"),
        fields=build_form_fields(PredictArguments),
        get_output_names=_get_predict_outputs,
        output_formats={".xlsx": "Excel workbook", ".csv": "CSV", ".sav": "SPSS (.sav)", ".parquet": "Parquet"},
    ),
    "validate": CommandSpec(
        name="validate",
        title="Validate",
        positional_arguments=("run", "data"),
        fields=build_form_fields(ValidateArguments),
        get_output_names=_get_validate_outputs,
    ),
    "export": CommandSpec(
        name="export",
        title="Export",
        positional_arguments=("run",),
        fields=build_form_fields(ExportArguments, names=["dialect", "table"]),
        get_output_names=_get_export_outputs,
        output_formats={".onnx": "ONNX, for a service or a program", ".sql": "SQL, for a database"},
    ),
}
