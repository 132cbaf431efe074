"""What a search would do, and about how long it would take. Nothing is trained."""

from dataclasses import dataclass
from typing import Any

from foldwise.config import ExecutionConfig, ReportOptions
from foldwise.evaluation.analysis.request import AnalysisRequest
from foldwise.evaluation.pipeline import estimate_total_cycles
from foldwise.execution.thread_pool import ThreadPool, resolve_thread_count
from foldwise.model_selection.executor import Executor
from foldwise.model_selection.experiment import Experiment
from foldwise.model_selection.resource_checks import check_resources
from foldwise.utils.formatting import format_duration, pluralize
from foldwise.utils.messages import Message

CYCLES_PER_SECOND = 2e9  # The cost models' cycles that one core completes. See docs/benchmarks.md.
OVERHEAD_SECONDS = 3  # The imports, the estimates and the report.


@dataclass(frozen=True)
class SearchPlan:
    """The size of a search. The field names are keys of the JSON output."""

    rows: int
    features: int
    classes: list[Any]  # Empty for regression.
    positive: Any
    scheme: str
    splits: int
    candidates: int | None  # None if a time budget decides it.
    seconds: float

    def describe(self) -> Message:
        """Return the plan as text."""
        task = f"Classification into {len(self.classes):,} classes" if self.classes else "Regression"
        candidates = "As many candidates as fit" if self.candidates is None else pluralize(self.candidates, "candidate")
        return Message(
            t"{task}, from {pluralize(self.features, 'feature')} and {pluralize(self.rows, 'row')}: {self.scheme}.\n"
            t"{candidates} on {pluralize(self.splits, 'split')}, in about {format_duration(self.seconds)}."
        )


def build_search_plan(experiment: Experiment, execution: ExecutionConfig, report_options: ReportOptions) -> SearchPlan:
    """Return the plan of `experiment`, or raise the InputError that would end it before its first fit."""
    problem = experiment.problem
    thread_pool = ThreadPool(execution.jobs)
    AnalysisRequest.from_config(report_options, problem.table, problem.target, experiment.has_probabilities)
    check_resources(experiment, Executor(thread_pool))

    core_count = min(thread_pool.thread_count, resolve_thread_count(None))
    fit_seconds = estimate_total_cycles(experiment) / (CYCLES_PER_SECOND * core_count)
    sequential_search = experiment.sequential_search
    candidate_count = sequential_search.max_rounds if sequential_search else len(experiment.candidates)
    if candidate_count is not None:  # A proposed candidate is assumed to cost as much as an initial one.
        fit_seconds *= candidate_count / len(experiment.candidates)
    budget_seconds = sequential_search.budget_seconds if sequential_search else None
    # A learning curve fits only the selected model, on fewer rows in total than one cross-validation. It is omitted.
    permutation_seconds = (report_options.permutations or 0) * (budget_seconds or fit_seconds)
    return SearchPlan(
        rows=problem.plan.row_count,
        features=len(problem.schema.used_columns),
        classes=list(problem.target.classes),
        positive=problem.target.pos_label,
        scheme=problem.plan.describe(),
        splits=len(problem.plan),
        candidates=candidate_count,
        seconds=round((budget_seconds or OVERHEAD_SECONDS + fit_seconds) + permutation_seconds, 1),
    )
