"""Labels of folds, and sentences that name the worst fold."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from foldwise.evaluation.out_of_fold.curves import DECILES
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.metrics.curves import Ranking
from foldwise.reporting.text.metrics import format_percent
from foldwise.utils.formatting import format_score


class WorstFold(NamedTuple):
    """The fold with the worst score."""

    fold_index: int
    description: str


def format_fold_label(fold_name: str) -> str:
    """Return "Fold 3" for "3". A name that already starts with that word is unchanged."""
    return fold_name if fold_name.lower().startswith("fold") else f"Fold {fold_name}"


def find_worst_ranked_fold(oof: OutOfFoldPredictions, fold_rankings: Mapping[str, Ranking]) -> WorstFold | None:
    """Return the fold with the lowest AUC for the positive class, or None if the folds do not differ."""
    aucs = {name: auc for name, ranking in fold_rankings.items() if math.isfinite(auc := ranking.compute_auc())}
    if not aucs or math.isclose(min(aucs.values()), max(aucs.values())):
        return None
    name = min(aucs, key=aucs.__getitem__)
    gain_deficit = _describe_gain_deficit(fold_rankings[name], oof.positive_ranking)
    description = (
        f"{_name_worst(oof, name, len(fold_rankings))}, with an AUC of {format_score(aucs[name])}, against "
        f"{format_score(max(aucs.values()))} for the best. {gain_deficit}"
    )
    return WorstFold(list(fold_rankings).index(name), description.rstrip())


def _describe_gain_deficit(fold_ranking: Ranking, overall_ranking: Ranking) -> str:
    """State the decile at which a fold's gain is furthest below the overall gain, or return "" if it is never below."""
    gains = fold_ranking.compute_quantile_table(DECILES)["gain"]
    overall_gains = overall_ranking.compute_quantile_table(DECILES)["gain"]
    index = int((overall_gains - gains).argmax())
    gain, overall_gain = format_percent(gains[index]), format_percent(overall_gains[index])
    if gain == overall_gain:
        return ""
    return f"Its top {DECILES[index]:.0%} of rows hold {gain} of its positives, against {overall_gain} overall."


def find_worst_regression_fold(oof: OutOfFoldPredictions, max_folds: int) -> WorstFold | None:
    """Return the fold with the highest RMSE among the first `max_folds`, or None if the folds have no scores."""
    estimate = oof.record.scores.estimates["rmse"]
    if not oof.has_fold_curves or not oof.has_fold_scores(estimate):
        return None
    names = list(oof.get_fold_entries(max_folds))
    scores = oof.get_fold_scores(estimate)[:max_folds]
    fold_index = int(np.nan_to_num(scores).argmax())
    description = (
        f"{_name_worst(oof, names[fold_index], len(names))}, with an RMSE of {format_score(scores[fold_index])}, "
        f"against {format_score(np.nanmin(scores))} for the best."
    )
    return WorstFold(fold_index, description)


def _name_worst(oof: OutOfFoldPredictions, fold_name: str, drawn_count: int) -> str:
    scope = "" if drawn_count == oof.fold_count else f" of the first {drawn_count}"
    return f"{format_fold_label(fold_name)} is the worst fold{scope}"
