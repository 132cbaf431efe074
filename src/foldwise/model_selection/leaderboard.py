"""The provisional ranking of the candidates of a running search."""

import math

import numpy as np

from foldwise.estimators.params import to_cli_value
from foldwise.model_selection.cross_validation import PRUNED_STATUS
from foldwise.model_selection.search_state import CandidateScorer, SearchState
from foldwise.utils.events import LeaderboardEntry, LeaderboardEvent
from foldwise.utils.formatting import format_param_value

MAX_ENTRY_COUNT = 20


class Leaderboard:
    """Rank the candidates of a search on the splits that they have all completed. It does not affect the search."""

    def __init__(self, state: SearchState) -> None:
        self.state = state
        self._scorer: CandidateScorer | None = None  # It caches the scores on `_scored_split_count` splits.
        self._scored_split_count = 0

    def rank_candidates(self) -> LeaderboardEvent | None:
        """Return the best candidates so far, or None if none has completed a split."""
        state = self.state
        fit_results = state.fit_results
        split_counts = np.logical_and.accumulate(fit_results.scored_mask, axis=1).sum(1)
        started_counts = split_counts[fit_results.active_mask & (split_counts > 0)]
        if not len(started_counts):
            return None
        # A grid's candidates advance together. In a sequential search, a new one is ranked once it has caught up.
        split_count = int(started_counts.max() if state.experiment.sequential_search else started_counts.min())
        scorer = self._get_scorer(split_count)
        indices = np.flatnonzero(fit_results.active_mask & (split_counts >= split_count)).tolist()
        indices.sort(key=scorer.score_candidate, reverse=True)
        statuses = [status for _, status in fit_results.errors.values()]
        return LeaderboardEvent(
            metric_title=scorer.metric.title,
            entries=[self._build_entry(index, scorer) for index in indices[:MAX_ENTRY_COUNT]],
            scored_split_count=split_count,
            split_count=len(state.splits),
            candidate_count=len(state.candidates),
            pruned_count=statuses.count(PRUNED_STATUS),
            failed_count=len(statuses) - statuses.count(PRUNED_STATUS),
        )

    def _get_scorer(self, split_count: int) -> CandidateScorer:
        if self._scorer is None or split_count != self._scored_split_count:
            self._scorer = CandidateScorer(self.state, slice(self.state.fit_results.split_offsets[split_count]))
            self._scored_split_count = split_count
        return self._scorer

    def _build_entry(self, index: int, scorer: CandidateScorer) -> LeaderboardEntry:
        candidate = self.state.candidates[index]
        signed_score = float(scorer.score_candidate(index))
        score = scorer.metric.sign * signed_score if math.isfinite(signed_score) else None
        params = {name: format_param_value(to_cli_value(value, name)) for name, value in candidate.params.items()}
        return LeaderboardEntry(index + 1, candidate.model_name, params, score)
