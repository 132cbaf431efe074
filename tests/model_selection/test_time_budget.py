"""The time accounting of a sequential search, with a simulated clock."""

from types import SimpleNamespace

import pytest

from foldwise.model_selection import time_budget
from foldwise.model_selection.experiment import SequentialSearchConfig
from foldwise.model_selection.time_budget import TimeBudget
from foldwise.utils.exceptions import InputError

CYCLES = 1000


class InMemoryCheckpoint:
    def __init__(self):
        results = {}
        self.get_result = results.get
        self.save_result = results.__setitem__


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(time_budget, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    return clock


def make_budget(clock, budget_seconds=None, max_rounds=None, checkpoint=None):
    config = SequentialSearchConfig([], 0, max_rounds, budget_seconds, start_time=clock.seconds)
    return TimeBudget(config, checkpoint)


def run_round(budget, clock, seconds):
    assert budget.can_start_round("net", CYCLES, reserved_seconds=0)
    clock.seconds += seconds
    budget.finish_round("net", CYCLES)


def test_round_limit_ignores_elapsed_time(clock):
    budget = make_budget(clock, max_rounds=2)
    run_round(budget, clock, 1e6)
    assert budget.progress_fraction == 0.5
    run_round(budget, clock, 1e6)
    assert not budget.can_start_round("net", CYCLES, reserved_seconds=0)


@pytest.mark.parametrize(
    ("model_name", "cycles", "reserved_seconds", "expected"),
    [
        ("net", CYCLES, 0, True),
        ("net", 3 * CYCLES, 0, False),
        ("net", CYCLES, 37, False),
        ("tree", 3 * CYCLES, 0, True),
    ],
)
def test_round_starts_if_half_its_estimate_and_the_reserve_fit(clock, model_name, cycles, reserved_seconds, expected):
    budget = make_budget(clock, budget_seconds=100)
    run_round(budget, clock, 40)
    assert budget.can_start_round(model_name, cycles, reserved_seconds) is expected


@pytest.mark.parametrize(("partial_seconds", "expected"), [(27, True), (28, False)])
def test_round_is_abandoned_if_it_would_exceed_overrun_limit(clock, partial_seconds, expected):
    budget = make_budget(clock, budget_seconds=100)
    run_round(budget, clock, 10)
    budget.can_start_round("net", CYCLES, reserved_seconds=0)
    clock.seconds += partial_seconds
    assert budget.can_finish_round(0.25, reserved_seconds=0) is expected


def test_first_round_that_cannot_finish_raises_with_required_time(clock):
    budget = make_budget(clock, budget_seconds=10)
    budget.can_start_round("net", CYCLES, reserved_seconds=0)
    clock.seconds += 8
    with pytest.raises(InputError, match="needs about 19 seconds") as error:
        budget.can_finish_round(0.5, reserved_seconds=3)
    assert error.value.parameters == ("budget",)


def test_resumed_round_counts_for_its_original_duration(clock):
    checkpoint = InMemoryCheckpoint()
    run_round(make_budget(clock, budget_seconds=50, checkpoint=checkpoint), clock, 30)
    resumed_budget = make_budget(clock, budget_seconds=100, checkpoint=checkpoint)
    run_round(resumed_budget, clock, 1)
    assert resumed_budget.elapsed_seconds == 30


def test_resumed_search_with_same_budget_stops_at_same_round(clock):
    checkpoint = InMemoryCheckpoint()
    budget = make_budget(clock, budget_seconds=50, checkpoint=checkpoint)
    run_round(budget, clock, 1)
    budget.save_round_count()
    assert make_budget(clock, budget_seconds=50, checkpoint=checkpoint).max_rounds == 1
    assert make_budget(clock, budget_seconds=60, checkpoint=checkpoint).is_timed
