"""The `RunComparison` that `compare` returns."""

import os
from dataclasses import dataclass
from typing import Any

import polars as pl

from foldwise.persistence.serialization import to_json_value
from foldwise.utils.atomic_write import StrPath


@dataclass(frozen=True, eq=False, repr=False)
class RunComparison:
    """A paired comparison of runs on the same rows. Printing it gives a summary.

    Attributes
    ----------
    best : str or path-like
        The run with the best `metric`, by its path as given. A `Result` without a directory is named "run 1",
        "run 2" and so on, by its position.
    significant : bool
        Whether the 95% interval of its difference from every other run excludes zero.
    metric : str
        The metric that ranks the runs.
    rows : int
        The number of rows on which they were compared.
    scores : polars.DataFrame
        One row for each `run`, best first, with a column for each metric.
    comparisons : polars.DataFrame
        One row for each pair of runs and each metric, with the columns of `Result.comparisons`. In each pair,
        `model` is the run with the better `metric`.
    notes : list of str
        The rows that were left out, and the serious findings of each run.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> comparison = fw.compare(*(fw.evaluate(X, y, model=name, k=3) for name in ("baseline", "linear")))
    >>> comparison.best, comparison.significant
    ('run 2', True)
    """

    best: StrPath
    significant: bool
    metric: str
    rows: int
    scores: pl.DataFrame
    comparisons: pl.DataFrame
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON types, as `foldwise compare` prints them.

        Returns
        -------
        dict
            The attributes by name, with each frame as a list of rows.
        """
        summary = {
            "best": os.fspath(self.best),
            "significant": self.significant,
            "metric": self.metric,
            "rows": self.rows,
            "scores": self.scores.to_dicts(),
            "comparisons": self.comparisons.to_dicts(),
            "notes": self.notes,
        }
        return dict(to_json_value(summary))

    def __repr__(self) -> str:
        from foldwise.reporting.run_comparison import format_run_comparison

        return format_run_comparison(
            self.scores, self.comparisons, self.metric, self.rows, self.significant, self.notes
        )
