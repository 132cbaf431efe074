"""The reasons for which a column is not used as a feature.

Logic compares `Exclusion.code`. `Exclusion.reason` is what `LeftOut.columns` exposes and what a run stores.
"""

from dataclasses import dataclass
from typing import Literal

type ExclusionCode = Literal[
    "dropped",
    "reference_scores",
    "sample_weight",
    "target",
    "folds",
    "id",
    "inferred_id",
    "all_missing",
    "constant",
    "unparsed",
    "high_cardinality",
    "unusable_text",
    "unexportable_text",
    "passthrough_only",
]


@dataclass(frozen=True)
class Exclusion:
    """Why a column is not a feature, as a code and as a clause for display."""

    code: ExclusionCode
    reason: str


DROPPED = Exclusion("dropped", "you dropped it")
REFERENCE_SCORES = Exclusion("reference_scores", "it holds the scores to compare with")
TARGET = Exclusion("target", "it is the target")
FOLDS = Exclusion("folds", "it sets the folds")
ID = Exclusion("id", "it is the ID")
INFERRED_ID = Exclusion("inferred_id", "it identifies rows")
ALL_MISSING = Exclusion("all_missing", "it is empty")
CONSTANT = Exclusion("constant", "it has one value")
UNUSABLE_TEXT = Exclusion("unusable_text", "it is free text in which too few words recur")
UNEXPORTABLE_TEXT = Exclusion("unexportable_text", "it is text, and a compact model must be fit for export")
SPECIFIED_WEIGHT = Exclusion("sample_weight", "it holds the weights")
DECLARED_WEIGHT = Exclusion("sample_weight", "the file declares it as the weight")
