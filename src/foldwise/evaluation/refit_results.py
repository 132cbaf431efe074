"""The results of the analyses that fit models again. A run's record holds them, so this module imports no fit code."""

from dataclasses import dataclass, field
from typing import Literal

type LearningTrend = Literal["improving", "flat", "inconclusive", "no_skill"]


@dataclass(frozen=True)
class LearningCurvePoint:
    """The score at one training size, with its 95% interval."""

    train_size: int  # The mean number of training rows in a split.
    score: float
    low: float
    high: float


@dataclass(frozen=True)
class ScoreChange:
    """The last point's score minus that of the point before it, with the 95% interval of the paired difference."""

    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class LearningCurve:
    """The points in ascending order of size, and what the last two show."""

    points: list[LearningCurvePoint]
    trend: LearningTrend
    last_change: ScoreChange | None  # None if there is only one point, or too few scores to test.


@dataclass(frozen=True)
class PermutationTest:
    """The result of repeating a search, with its selection, on permuted targets.

    Attributes
    ----------
    p_value : float
        The fraction of the scores that are at least as good as `score`, which itself counts as one of them.
    score : float
        The selection score on the true targets. Like each of `permutation_scores`, it is not corrected for selection.
    permutation_scores : tuple of float
        The selection score of each permutation. It is NaN if every candidate failed, and then counts as being as good.
    scheme : {"rows", "between_groups", "within_groups", "time_shift"}
        How the targets were permuted.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> result = fw.search(*load_iris(return_X_y=True), hidden=[2, 4], k=3, permutations=9)
    >>> result.permutation_test.p_value
    0.1
    """

    p_value: float
    score: float
    permutation_scores: tuple[float, ...] = field(repr=False)
    scheme: str
