"""Summaries of saved runs. They are read from the runs' records, without loading any model."""

from dataclasses import dataclass, field
from typing import Any

from foldwise.persistence.atomic_commit import IN_PROGRESS_DIRECTORY
from foldwise.persistence.run_directory import (
    CONFIG_FILENAME,
    MODEL_FILENAME,
    REPORT_FILENAME,
    read_record,
    read_result_json,
)
from foldwise.reporting.text.metrics import HEADLINE_METRICS, get_metric_title
from foldwise.reporting.text.model_selection import describe_best_candidate, describe_final_model
from foldwise.utils.exceptions import InputError
from foldwise.utils.finding import NOTE, Finding
from foldwise.utils.formatting import format_score
from foldwise.utils.messages import Message
from foldwise.web.commands.specs import RUNS_DIRECTORY
from foldwise.web.workspace import Workspace

EMPTY_CELL = "\N{EN DASH}"
# The files that are usable without the rest of the run directory.
RUN_FILE_DESCRIPTIONS = {
    REPORT_FILENAME: "The report, as a self-contained, printable file",
    "folds.csv": "Each row's fold",
    "predictions.csv": "Each row's out-of-fold prediction",
    "candidates.csv": "Every candidate, best first",
    "coefficients.csv": "The linear model's coefficients, in the features' own units",
    "network_weights.csv": "Every weight of the network",
    "drift.csv": "The drift of each feature",
    "distributions.csv": "The distribution of each feature, in training and in the new rows",
    MODEL_FILENAME: "The model, which foldwise can score with on another machine",
    CONFIG_FILENAME: "The options, with which the command line repeats the run",
}


@dataclass(frozen=True)
class RunSummary:
    """A run's name in the workspace, and either the content of its result.json or the error from reading it."""

    name: str
    metadata: dict[str, Any] = field(default_factory=dict)
    error: Message = field(default_factory=Message)
    is_unfinished: bool = False

    @property
    def title(self) -> str:
        """The name, without the directory in which the app creates runs."""
        return format_run_title(self.name)

    @property
    def has_model(self) -> bool:
        """Whether the run has a stored model."""
        return MODEL_FILENAME in self.metadata.get("files", ())

    @property
    def is_trained(self) -> bool:
        """Whether the run trained its models, rather than scored existing ones."""
        return self.metadata.get("kind") in ("search", "evaluate")

    @property
    def finding_messages(self) -> list[str]:
        """The messages of the findings that affect the scores. Notes appear only in the report."""
        findings = [Finding(**finding_fields) for finding_fields in self.metadata["findings"]]
        return [finding.message for finding in findings if finding.weight != NOTE]

    @property
    def metric_names(self) -> list[str]:
        """The headline metrics and the selection metric, where the run has an estimate for them."""
        names = dict.fromkeys([*HEADLINE_METRICS, self.metadata["metric"]])
        return [name for name in names if name in self.metadata["estimate"]]

    def format_estimate(self, metric_name: str) -> str:
        """Return a metric's estimate with its confidence interval."""
        estimate = self.metadata["estimate"].get(metric_name)
        if not estimate:
            return EMPTY_CELL
        return (
            f"{format_score(estimate['value'])} ({format_score(estimate['low'])} to {format_score(estimate['high'])})"
        )

    def format_headline(self) -> str:
        """Return the title and the estimate of the first metric."""
        if not self.metric_names:
            return "Drift only"
        metric_name = self.metric_names[0]
        return f"{get_metric_title(metric_name)} {self.format_estimate(metric_name)}"


def format_run_title(run_name: str) -> str:
    """Return a run's name, without the directory in which the app creates runs."""
    return run_name.removeprefix(f"{RUNS_DIRECTORY}/")


def has_checkpoint(workspace: Workspace, run_name: str) -> bool:
    """Return whether a run has been started, and has not finished."""
    return (workspace.resolve_path(run_name) / IN_PROGRESS_DIRECTORY).exists()


def read_run(workspace: Workspace, name: str) -> RunSummary:
    """Read the summary of a run. Raise InputError if it cannot be opened."""
    path = workspace.resolve_tree(name)
    return RunSummary(workspace.get_relative_name(path), read_result_json(path))


def read_runs(workspace: Workspace, names: list[str]) -> list[RunSummary]:
    """Read the summaries of runs. One that cannot be opened has its `error` set."""
    runs = []
    for name in names:
        try:
            runs.append(read_run(workspace, name))
        except InputError as error:
            absolute_path = str(workspace.root / name)
            segments = [
                segment.replace(absolute_path, name) if isinstance(segment, str) else segment
                for segment in error.message.segments
            ]
            runs.append(RunSummary(name, error=Message(*segments), is_unfinished=has_checkpoint(workspace, name)))
    return runs


def describe_model(workspace: Workspace, run: RunSummary) -> str:
    """Describe the model that a run selected, or return an empty string if it trained none."""
    record = read_record(workspace.resolve_tree(run.name))
    return f"{describe_final_model(record)} {describe_best_candidate(record)}".strip() if record.is_trained else ""


def build_comparison_table(workspace: Workspace, runs: list[RunSummary]) -> dict[str, list[str]]:
    """Return the rows of the comparison page: by heading, one cell for each run."""
    metric_names = list(dict.fromkeys(name for run in runs for name in run.metric_names))
    columns = [_build_comparison_column(workspace, run, metric_names) for run in runs]
    return {heading: [column[heading] for column in columns] for heading in columns[0]}


def _build_comparison_column(workspace: Workspace, run: RunSummary, metric_names: list[str]) -> dict[str, str]:
    metadata = run.metadata
    operating_point = metadata.get("at_threshold")
    has_custom_threshold = operating_point is not None and operating_point["source"] != "default"
    return {
        "Table": metadata["source"],
        "Target": metadata["target"],
        "Positive class": EMPTY_CELL if metadata["positive"] is None else str(metadata["positive"]),
        "Rows": f"{metadata['rows']:,}",
        "Features": f"{len(metadata['inputs']):,}",
        "Tested on": "New rows" if metadata["kind"] == "validate" else metadata["scheme"],
        "Selected model": describe_model(workspace, run) or EMPTY_CELL,
        **{get_metric_title(name): run.format_estimate(name) for name in metric_names},
        "Decision threshold": str(metadata["at_threshold"]["threshold"]) if has_custom_threshold else EMPTY_CELL,
        "Findings": "\n\n".join(run.finding_messages) or "None",
    }
