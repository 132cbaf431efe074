"""Diagnostic findings and their severities."""

from dataclasses import dataclass

SERIOUS = "serious"  # The scores are not valid as they stand.
CAUTION = "caution"
NOTE = "note"  # The scores remain valid.
SEVERITIES = (SERIOUS, CAUTION, NOTE)  # In descending order.

# By finding code. Any other code defaults to CAUTION.
DEFAULT_SEVERITIES = {
    "leak": SERIOUS,
    "row_leakage": SERIOUS,
    "reversed_score": SERIOUS,
    "no_better_than_baseline": SERIOUS,
    "rows_in_training": SERIOUS,
    "performance_dropped": SERIOUS,
    "broken_input": SERIOUS,
    "grouped": NOTE,
    "edge_of_range": NOTE,
    "many_categories": NOTE,
    "sparse_cells": NOTE,
    "uneven_strata": NOTE,
    "uneven_folds": NOTE,
    "diverged": NOTE,
}


@dataclass(frozen=True)
class Finding:
    """A diagnostic about the data or the model that affects how a score should be interpreted.

    Parameters
    ----------
    code : str
        A stable identifier of the check, such as "leak". Compare this, not the message.
    message : str
        What was detected.
    remedy : str, default=""
        The recommended action, if there is one.
    weight : {"serious", "caution", "note"}, optional
        The severity. The default depends on `code`.

    Examples
    --------
    >>> import foldwise as fw
    >>> fw.Finding("leak", 'The feature "refund" determines the target.').weight
    'serious'
    """

    code: str
    message: str
    remedy: str = ""
    weight: str = ""

    def __post_init__(self) -> None:
        if not self.weight:
            object.__setattr__(self, "weight", DEFAULT_SEVERITIES.get(self.code, CAUTION))
