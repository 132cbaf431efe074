"""Distillation (Bucilua et al., 2006), which provides the candidates of a compact search.

Each candidate is a small student network, trained on synthetic rows that an ensemble of teachers has labeled. The
teachers are trained on the same split as the student.
"""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np

from foldwise.estimators.base import (
    DIVERGED,
    BatchResult,
    FitTask,
    FittedModel,
    Learner,
    LearnerTraits,
    ModelDescription,
    Params,
    ProgressCallback,
    SplitData,
    stack_curves,
)
from foldwise.estimators.cost_model import BatchCost, CostModel, ResourceEstimate
from foldwise.estimators.dataset import Dataset
from foldwise.estimators.neural_network.config import NetworkConfig, is_adaptive
from foldwise.estimators.neural_network.cost_model import NetworkCostModel
from foldwise.estimators.neural_network.description import NETWORK_TITLE, describe_architecture
from foldwise.estimators.neural_network.learner import NetworkLearner
from foldwise.estimators.neural_network.portfolio import (
    build_portfolio,
    select_losses,
    select_portfolio_configs,
)
from foldwise.estimators.neural_network.portfolio_configs import PortfolioConfig
from foldwise.estimators.neural_network.trainers.backprop import compute_epoch_fraction
from foldwise.estimators.neural_network.training import FittedNetwork, train_networks
from foldwise.estimators.neural_network.training_set import TrainingSet
from foldwise.estimators.neural_network.transfer_set import build_transfer_set
from foldwise.estimators.params import derive_seed, format_params
from foldwise.utils.arrays import Float64Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

DISTILLED_TITLE = f"{NETWORK_TITLE}, distilled within each training set from an average of larger ones"

# Ensemble weights fitted to out-of-fold predictions would leak other folds' targets into a student. Each teacher
# ensemble is therefore an unweighted mean of some built-in candidates, and cross-validation selects among the students.
# Strong weight decay suits noisy tables but can fail on clean ones with many classes, so only one ensemble has it.
MIN_STRONG_DECAY = 0.4
TEACHER_FILTERS: dict[str, Callable[[PortfolioConfig], bool]] = {
    "smooth": lambda config: not config.hidden or config.weight_decay >= MIN_STRONG_DECAY,
    "varied": lambda config: bool(config.hidden) and config.weight_decay < MIN_STRONG_DECAY,
    "ramps": lambda config: config.embedding == "piecewise" and config.weight_decay < MIN_STRONG_DECAY,
}
MAX_FINAL_TEACHER_MEMBERS = 3
STUDENT_PARAMS = {
    "embedding": "piecewise",
    "members": 1,
    "trainer__learning_rate": 0.02,
    "trainer__weight_decay": 0.003,
    "trainer__sparsity": 1,
    "trainer__batch_size": 128,
}
STUDENT_UNITS = 32
MIN_STUDENT_UNITS = 4
MAX_FIRST_LAYER_WEIGHTS = 24_000  # On a wide table, the first layer gets fewer units to stay within this limit.
STUDENT_EPOCHS = 8
MIN_EPOCHS = 2
EPOCH_ROW_DIVISOR = 20  # A student's epochs start to decrease at this multiple of an ordinary network's row count.
SYNTHETIC_ROWS_PER_ROW = 40
MAX_SYNTHETIC_ROWS = 40_000
MAX_SYNTHETIC_CELLS = 1 << 24
# The final fit gets more synthetic rows and more epochs than a fold.
FINAL_ROW_MULTIPLIER = 4
FINAL_EPOCHS = 12


@dataclass(frozen=True)
class DistilledLearner(Learner):
    """A student network trained on the mean prediction of its teachers. Only the student is kept."""

    student: NetworkConfig
    teachers: tuple[NetworkConfig, ...]

    @property
    def traits(self) -> LearnerTraits:
        """The traits of a distilled network. Its CPU time is reported under back-propagation."""
        return LearnerTraits(algorithm="backprop", has_loss_curves=True, monotonic=self.student.monotonic)

    @property
    def cost_model(self) -> CostModel:
        """The costs of the teachers and the student together."""
        return DistillationCostModel(self.student, self.teachers)

    @property
    def description(self) -> ModelDescription:
        """The text that reports use for the student."""
        return DistillationDescription(DISTILLED_TITLE, self.student, len(self.teachers))

    def compute_fingerprint(self) -> str:
        """Return the fingerprints of the student and the teachers."""
        return repr([config.compute_fingerprint() for config in (self.student, *self.teachers)])

    def check_dataset(self, dataset: Dataset) -> None:
        """Raise an InputError if a teacher is invalid for `dataset`."""
        for teacher in self.teachers:
            teacher.check_dataset(dataset)

    def make_fit_task(self, batch: Sequence[Self], seeds: Sequence[int], split: SplitData) -> FitTask:
        """Return a callable that trains each distinct teacher of `batch` once, and then the students."""
        return partial(_fit_students, batch, seeds, split)


@dataclass(frozen=True)
class DistillationCostModel(CostModel):
    """The costs of training a student and its teachers."""

    student: NetworkConfig
    teachers: tuple[NetworkConfig, ...]

    @property
    def batch_key(self) -> Hashable:
        """A constant, so that one job fits all students of a split and trains their common teachers once."""
        return DistillationCostModel

    def estimate_batch_cost(self, dataset: Dataset, row_count: int, pending_count: int = 1) -> BatchCost:
        """Return a batch of all pending students, and its cost."""
        student = _set_epochs(self.student, row_count, is_final=False)
        synthetic_row_count = _count_synthetic_rows(dataset, row_count, is_final=False)
        student_cycles = NetworkCostModel(student).estimate_batch_cost(dataset, synthetic_row_count).cycles
        teacher_cycles = sum(
            NetworkCostModel(teacher).estimate_batch_cost(dataset, row_count).cycles for teacher in self.teachers
        )
        return BatchCost(pending_count, pending_count * (teacher_cycles + student_cycles))

    def estimate_resources(self, dataset: Dataset) -> ResourceEstimate:
        """Return the student's estimates, with the memory of the largest network."""
        estimates = [NetworkCostModel(config).estimate_resources(dataset) for config in (self.student, *self.teachers)]
        return estimates[0]._replace(fit_bytes=max(estimate.fit_bytes for estimate in estimates))


@dataclass(frozen=True)
class DistillationDescription(ModelDescription):
    """The text that reports use for a distilled network."""

    student: NetworkConfig
    teacher_count: int

    def format_specification(self, row_count: int) -> str:
        """Describe the student's architecture and hyperparameters, and the data that it is trained on."""
        trainer_params = _set_epochs(self.student, row_count, is_final=True).trainer.resolve_params(row_count)
        return (
            f"{self.title}, with {describe_architecture(self.student)}, trained by back-propagation "
            f"({format_params(trainer_params)}) on the mean prediction of {self.teacher_count} built-in candidates "
            "for the real rows and for synthetic ones"
        )


def build_distilled_candidates(
    learners: Mapping[str, Learner], hidden_layers: Sequence[Any], effort: str, dataset: Dataset, metric: str
) -> list[tuple[Params, DistilledLearner]]:
    """Return the displayed hyperparameters and the learner for each student architecture and teacher ensemble."""
    base_learner, *other_learners = learners.values()
    if other_learners or not isinstance(base_learner, NetworkLearner) or not is_adaptive(base_learner.config.trainer):
        raise InputError(
            t"{Param('compact')} distills the default networks. Omit {Param('model')} or {Param('compact')}."
        )
    teacher_ensembles = _build_teacher_ensembles(base_learner, effort, dataset, metric)
    candidates: list[tuple[Params, DistilledLearner]] = []
    for hidden in hidden_layers or [_choose_student_layers(dataset)]:
        student = NetworkConfig.from_params(
            STUDENT_PARAMS | {"hidden": hidden, "monotonic": base_learner.config.monotonic}
        )
        for ensemble_name, teachers in teacher_ensembles.items():
            displayed_params = {"hidden": student.hidden, "distilled_from": f"{ensemble_name} blend"}
            candidates.append((displayed_params, DistilledLearner(student, teachers)))
    return candidates


def _build_teacher_ensembles(
    base_learner: NetworkLearner, effort: str, dataset: Dataset, metric: str
) -> dict[str, tuple[NetworkConfig, ...]]:
    losses = select_losses(dataset, metric)
    candidates = base_learner.build_candidates("", build_portfolio(dataset.row_count, effort, losses), dataset)
    teachers = [learner.config for _, learner in candidates]
    portfolio = list(zip(select_portfolio_configs(dataset.row_count, effort, losses), teachers, strict=True))
    return {
        name: tuple(teacher for portfolio_config, teacher in portfolio if is_included(portfolio_config))
        for name, is_included in TEACHER_FILTERS.items()
    }


def _choose_student_layers(dataset: Dataset) -> tuple[int, int]:
    input_count = NetworkCostModel(NetworkConfig.from_params({})).estimate_architecture(dataset).input_count
    first_layer_units = min(STUDENT_UNITS, MAX_FIRST_LAYER_WEIGHTS // input_count)
    return max(MIN_STUDENT_UNITS, first_layer_units), STUDENT_UNITS


def _set_epochs(student: NetworkConfig, row_count: int, is_final: bool) -> NetworkConfig:
    """Return `student` with the number of epochs for `row_count` real training rows."""
    base_epochs = FINAL_EPOCHS if is_final else STUDENT_EPOCHS
    epochs = max(MIN_EPOCHS, round(base_epochs * compute_epoch_fraction(1 + row_count // EPOCH_ROW_DIVISOR)))
    return replace(student, trainer=student.trainer.copy_validated(epochs=epochs))


def _count_synthetic_rows(dataset: Dataset, row_count: int, is_final: bool) -> int:
    if is_final:
        target_count = FINAL_ROW_MULTIPLIER * MAX_SYNTHETIC_ROWS
    else:
        target_count = min(SYNTHETIC_ROWS_PER_ROW * row_count, MAX_SYNTHETIC_ROWS)
    max_count = MAX_SYNTHETIC_CELLS // max(1, dataset.features.estimated_encoded_width)
    return max(row_count, min(target_count, max_count))


def _train_teacher(
    teacher: NetworkConfig, training_set: TrainingSet, split: SplitData, progress_callback: ProgressCallback
) -> FittedNetwork | None:
    """Return the trained teacher, or None if it diverged."""
    seed = derive_seed(split.seed, teacher.compute_fingerprint())
    if split.is_final:
        teacher = replace(
            teacher, members=teacher.members * min(teacher.final_member_multiplier, MAX_FINAL_TEACHER_MEMBERS)
        )
    batch = train_networks(
        [teacher], training_set, [seed], replace(split, records_validation_curves=False), progress_callback
    )
    return None if batch.diverged_mask[0] else batch.get_network(0)


def _fit_students(
    learners: Sequence[DistilledLearner], seeds: Sequence[int], split: SplitData, progress_callback: ProgressCallback
) -> BatchResult:
    start_time = time.perf_counter()
    features = split.dataset.features
    row_count = len(split.train_indices)
    synthetic_row_count = _count_synthetic_rows(split.dataset, row_count, split.is_final)
    predicted_indices = np.append(split.test_indices, split.train_sample_indices)
    training_set = TrainingSet(split.dataset, split.train_indices, split.timeline, learners[0].student.monotonic)
    teacher_configs = {teacher.compute_fingerprint(): teacher for learner in learners for teacher in learner.teachers}

    def report_progress(fraction: float) -> None:
        progress_callback(fraction / (len(teacher_configs) + len(learners)))

    @cache
    def get_teacher(fingerprint: str) -> FittedNetwork | None:
        return _train_teacher(teacher_configs[fingerprint], training_set, split, report_progress)

    students, outputs, errors = [], [], []
    validation_losses: list[Float64Array] = []
    for learner, seed in zip(learners, seeds, strict=True):
        trained_teachers = [get_teacher(teacher.compute_fingerprint()) for teacher in learner.teachers]
        teachers: list[FittedModel] = [teacher for teacher in trained_teachers if teacher is not None]
        transfer_set = training_set
        if teachers:
            transfer_set = build_transfer_set(training_set, teachers, synthetic_row_count, split.seed)
        student = _set_epochs(learner.student, row_count, split.is_final)
        batch = train_networks([student], transfer_set, [seed], split, report_progress)
        encoded_features = batch.encoder.transform(features, predicted_indices)
        student_outputs = batch.predict_outputs(features, predicted_indices, encoded_features)[0]
        has_diverged = not teachers or batch.diverged_mask[0] or not np.isfinite(student_outputs).all()
        students.append(batch.get_network(0))
        outputs.append(student_outputs)
        validation_losses += batch.validation_losses
        errors.append(DIVERGED if has_diverged else None)

    test_outputs, train_outputs = np.split(np.array(outputs), [len(split.test_indices)], axis=1)
    return BatchResult(
        errors=errors,
        test_outputs=test_outputs,
        train_outputs=train_outputs,
        losses=np.array([student.losses for student in students]),
        validation_losses=stack_curves(validation_losses),
        elapsed_seconds=time.perf_counter() - start_time,
        fitted_models=students if split.keep_models else [],
    )
