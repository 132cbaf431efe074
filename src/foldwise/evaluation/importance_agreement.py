"""The features whose permutation importance and accumulated local effect disagree."""

import math
from collections.abc import Mapping
from typing import Literal

import polars as pl

# "unconfirmed": the model responds to the feature, but gains little from it on held-out rows.
# "interaction": the model gains from the feature, but its average effect is small.
type Disagreement = Literal["unconfirmed", "interaction"]

# Both measures are taken relative to the largest. A loss grows with the square of an effect, so importance is compared
# through its square root.
MIN_RELATIVE_SIZE = 0.2  # A feature that is minor on both measures is no contradiction.
MIN_SIZE_RATIO = 2


def find_disagreements(importance: pl.DataFrame, strength_by_feature: Mapping[str, float]) -> dict[str, Disagreement]:
    """Compare `importance` with each feature's root mean square effect, and return the features that disagree."""
    max_strength = max(strength_by_feature.values(), default=0)
    if importance.is_empty() or not max_strength:
        return {}
    max_importance = importance["importance"][0]

    def to_relative_size(score_decrease: float) -> float:
        return math.sqrt(score_decrease / max_importance) if score_decrease > 0 and max_importance > 0 else 0

    disagreements: dict[str, Disagreement] = {}
    for feature_name, mean, low in importance.select("input", "importance", "low").rows():
        if feature_name not in strength_by_feature:
            continue
        effect_size = strength_by_feature[feature_name] / max_strength
        importance_size = to_relative_size(mean)
        if effect_size >= MIN_RELATIVE_SIZE and (low <= 0 or effect_size > MIN_SIZE_RATIO * importance_size):
            disagreements[feature_name] = "unconfirmed"
        elif low > 0 and importance_size >= max(MIN_RELATIVE_SIZE, MIN_SIZE_RATIO * effect_size):
            disagreements[feature_name] = "interaction"
    return disagreements
