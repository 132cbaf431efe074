"""An experiment: the problem, candidates and metrics that together determine every result of a run."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import polars as pl

from foldwise.config import SearchConfig
from foldwise.dataset.problem import Problem
from foldwise.estimators.base import Learner, Params
from foldwise.estimators.fingerprint import compute_value_fingerprint
from foldwise.estimators.params import derive_seed, format_params
from foldwise.metrics.definitions import Metric
from foldwise.model_selection.constraints import check_constraints_not_searched
from foldwise.model_selection.search_space import is_distribution
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.versions import compute_source_digest, get_versions

PRESERVED_CACHED_PROPERTIES = ("run_id", "data_fingerprint", "folds", "has_extended_outputs")
PARTITION_SCHEMES = ("kfold", "loo")  # The schemes that hold out every row exactly once in each repeat.
MIN_NESTED_FOLD_COUNT = 3
FINGERPRINT_DRAW_COUNT = 8


@dataclass(frozen=True)
class Candidate:
    """One hyperparameter configuration of one model."""

    model_name: str
    params: Params  # only those that the search sets
    learner: Learner
    index: int  # in the experiment's candidates

    @cached_property
    def seed_key(self) -> int:
        """The candidate's contribution to its seeds. It depends on its hyperparameters, and not on its index."""
        return derive_seed(self.learner.compute_fingerprint())

    @property
    def label(self) -> str:
        """The searched parameters as text, or the model's name if there are none."""
        return format_params(self.params) or self.model_name

    def estimate_cycles(self, problem: Problem) -> float:
        """Estimate the CPU cycles of fitting this candidate alone on one split."""
        _, cycles = self.learner.cost_model.estimate_batch_cost(problem.dataset, problem.plan.row_count, 1)
        return cycles


class ModelSearchSpace(NamedTuple):
    """A space from which candidates of one model may be proposed."""

    model_name: str
    learner: Learner
    space: Params  # a list or a distribution for each parameter


@dataclass(frozen=True)
class SequentialSearchConfig:
    """The configuration of a search with one candidate in each round: the initial candidates, and then proposals.

    The limits decide only where the search stops. They are not part of the run ID, so a longer run resumes a shorter.
    """

    search_spaces: Sequence[ModelSearchSpace]
    initial_candidate_count: int
    max_rounds: int | None
    budget_seconds: float | None
    start_time: float  # from `time.perf_counter`


@dataclass(frozen=True)
class Experiment:
    """Everything that determines the results of a search or an evaluation."""

    kind: str  # "search" or "evaluate"
    problem: Problem
    candidates: Sequence[Candidate]
    config: SearchConfig  # with every default resolved
    metric: Metric  # used for selection
    metrics: dict[str, Metric]  # reported
    has_user_space: bool = False  # whether the user chose the candidates
    sequential_search: SequentialSearchConfig | None = None

    def replace_candidates(self, candidates: Sequence[Candidate]) -> Experiment:
        """Return a copy with other candidates and the same run ID."""
        experiment = replace(self, candidates=candidates)
        vars(experiment).update({name: getattr(self, name) for name in PRESERVED_CACHED_PROPERTIES})
        return experiment

    def validate_config(self) -> None:
        """Raise `InputError` for options that conflict with each other or with the data."""
        plan = self.problem.plan
        config = self.config
        for candidate in self.candidates:
            candidate.learner.check_dataset(self.problem.dataset)
        if config.monotonic:
            search_spaces = self.sequential_search.search_spaces if self.sequential_search else ()
            check_constraints_not_searched(candidate.params for candidate in self.candidates)
            check_constraints_not_searched(search_space.space for search_space in search_spaces)
        if config.bagging and plan.scheme != "bootstrap":
            raise InputError(
                t"{Param('bagging')} averages the fits of {Param('scheme', 'bootstrap')}. Use that scheme, or omit it."
            )
        if config.select == "blend" and self.problem.target.classes and not self.has_probabilities:
            raise InputError(
                t"{Param('select', 'blend')} averages probabilities, and one of the models predicts none. "
                t"Use {Param('select', 'best')}."
            )
        if self.metric.is_per_split and (config.select == "blend" or config.bagging):
            raise InputError(
                t"A scorer is called on one fitted estimator, so it cannot score a blend. "
                t"Use {Param('select', 'best')}."
            )
        if config.nested and self.sequential_search and self.sequential_search.budget_seconds:
            raise InputError(
                t"{Param('nested')} repeats the whole search in each fold, "
                t"so use {Param('rounds')} in place of {Param('budget')}."
            )
        has_enough_folds = len(plan) >= MIN_NESTED_FOLD_COUNT * plan.repeat_count
        if config.nested and not (plan.scheme in PARTITION_SCHEMES and has_enough_folds):
            raise InputError(
                t"{Param('nested')} needs three or more folds that hold out every row once. "
                t"Use {Param('scheme', 'kfold')}."
            )

    @cached_property
    def has_extended_outputs(self) -> bool:
        """Whether any candidate fills the optional fields of `Predictions`."""
        return any(candidate.learner.traits.has_extended_outputs for candidate in self.candidates)

    @property
    def has_probabilities(self) -> bool:
        """Whether every candidate predicts class probabilities."""
        return "log_loss" in self.metrics

    @cached_property
    def data_fingerprint(self) -> str:
        """A digest of the data."""
        return self.problem.compute_fingerprint()

    @cached_property
    def folds(self) -> pl.DataFrame:
        """The fold assignment of each row."""
        return self.problem.plan.frame()

    @cached_property
    def run_id(self) -> str:
        """A digest of the data, the folds, the candidates and every field of the configuration."""
        plan = self.problem.plan
        target = self.problem.target
        config = {
            field.name: compute_value_fingerprint(getattr(self.config, field.name)) for field in fields(self.config)
        }
        config["metric"] = f"{self.metric.name} {self.metric.fingerprint}"
        models = [(candidate.model_name, candidate.learner.compute_fingerprint()) for candidate in self.candidates]
        if self.sequential_search:
            models += [
                (search_space.model_name, _compute_space_fingerprint(search_space.space))
                for search_space in self.sequential_search.search_spaces
            ]
        user_code = [fingerprint for _, fingerprint in self._code_fingerprints if fingerprint]
        run_spec = (self.kind, sorted(config.items()), models, self.has_user_space, user_code)
        data = (target.values.name, target.pos_label, self.data_fingerprint, plan.describe(), self.folds.write_csv())
        digest = hashlib.sha256(repr((get_versions()["foldwise"], run_spec, data)).encode())
        if plan.scheme not in PARTITION_SCHEMES:  # The fold assignment alone does not determine the training rows.
            for split_index in range(len(plan)):
                digest.update(plan.get_split(split_index).train.tobytes())
        return digest.hexdigest()

    @cached_property
    def software_digest(self) -> str:
        """A digest of the code that the jobs run."""
        software = (get_versions(), compute_source_digest(), self._code_fingerprints)
        return hashlib.sha256(repr(software).encode()).hexdigest()

    @cached_property
    def _code_fingerprints(self) -> list[tuple[str, str]]:
        return sorted({entry for candidate in self.candidates for entry in candidate.learner.get_code_fingerprints()})


def _compute_space_fingerprint(space: Params) -> str:
    """Return a fingerprint in which each distribution is represented by a few seeded draws."""
    described_space = dict(space)
    for name, domain in space.items():
        if is_distribution(domain):
            described_space[name] = [domain.rvs(random_state=seed) for seed in range(FINGERPRINT_DRAW_COUNT)]
    return compute_value_fingerprint(described_space)
