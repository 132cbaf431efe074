"""The time accounting of a sequential search, which must leave time for the refit and the report."""

import math
import time
from collections import defaultdict

from foldwise.model_selection.executor import JobResultStore, load_number, save_number
from foldwise.model_selection.experiment import SequentialSearchConfig
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Param

SCORING_BUDGET_FRACTION = 0.04  # Reserved for the estimates and the report.
MAX_BUDGET_OVERRUN_FACTOR = 1.2  # A started round is abandoned if the run would exceed this multiple of the budget.


class TimeBudget:
    """A limit on the seconds or the rounds of a search.

    A round that is loaded from `checkpoint` counts for the time that it originally took, so resuming with a larger
    budget adds only the difference.
    """

    def __init__(self, config: SequentialSearchConfig, checkpoint: JobResultStore | None) -> None:
        self.checkpoint = checkpoint
        self.start_time = config.start_time
        self.budget_seconds = config.budget_seconds or math.inf
        self._round_count_key = f"budget {self.budget_seconds}"
        self.max_rounds = config.max_rounds or load_number(self.checkpoint, self._round_count_key) or math.inf
        self.is_timed = math.isinf(self.max_rounds)
        self.completed_round_count = 0
        self._round_start_time = time.perf_counter()
        self._seconds_by_model: dict[str, float] = defaultdict(float)
        self._cycles_by_model: dict[str, float] = defaultdict(float)

    @property
    def elapsed_seconds(self) -> float:
        """The time since the start of the run, including the original time of loaded rounds."""
        return time.perf_counter() - self.start_time

    @property
    def progress_fraction(self) -> float:
        """The fraction of the limit that has been used."""
        if self.is_timed:
            return min(1, self.elapsed_seconds / self.budget_seconds)
        return min(1, self.completed_round_count / self.max_rounds)

    def can_start_round(self, model_name: str, cycles: float, reserved_seconds: float) -> bool:
        """Start the round's timer, and return whether half of its estimated time fits before `reserved_seconds`.

        The first round can always start.
        """
        self._round_start_time = time.perf_counter()
        if not self.is_timed or not self.completed_round_count:
            return self.completed_round_count < self.max_rounds
        spent_cycles = self._cycles_by_model[model_name]
        seconds_per_cycle = self._seconds_by_model[model_name] / spent_cycles if spent_cycles else 0
        required_seconds = self.elapsed_seconds + seconds_per_cycle * cycles / 2 + reserved_seconds
        return required_seconds < (1 - SCORING_BUDGET_FRACTION) * self.budget_seconds

    def can_finish_round(self, completed_fraction: float, reserved_seconds: float) -> bool:
        """Return whether the round can finish at its current rate. Raise `InputError` if the first round cannot."""
        remaining_seconds = (time.perf_counter() - self._round_start_time) * (1 / completed_fraction - 1)
        required_seconds = self.elapsed_seconds + remaining_seconds + reserved_seconds
        if not self.is_timed or required_seconds <= MAX_BUDGET_OVERRUN_FACTOR * self.budget_seconds:
            return True
        if self.completed_round_count:
            return False
        raise InputError(
            t"{Param('budget')} {self.budget_seconds:g} is too small: the fastest candidate needs about "
            t"{pluralize(math.ceil(required_seconds), 'second')}. Allow at least that, or use fewer folds."
        )

    def finish_round(self, model_name: str, cycles: float) -> None:
        """Record the round's duration, and its estimated `cycles`, which calibrate later estimates for the model."""
        self.completed_round_count += 1
        measured_seconds = time.perf_counter() - self._round_start_time
        key = f"round {self.completed_round_count}"
        original_seconds = load_number(self.checkpoint, key)
        if original_seconds is None:
            original_seconds = measured_seconds
            save_number(self.checkpoint, key, measured_seconds)
        self.start_time -= original_seconds - measured_seconds
        self._seconds_by_model[model_name] += original_seconds
        self._cycles_by_model[model_name] += cycles

    def save_round_count(self) -> None:
        """Save the number of completed rounds, so that resuming with the same budget stops at the same round."""
        if self.is_timed:
            save_number(self.checkpoint, self._round_count_key, self.completed_round_count)
