"""A summary of a run's resampling scheme, from which its report describes the method."""

from dataclasses import dataclass
from typing import Self

from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.paired_samples import PairedSamples


@dataclass(frozen=True)
class ResamplingDesign:
    """How a run split its rows. The defaults describe a run that trained nothing."""

    scheme: str = ""
    """One of "kfold", "loo", "holdout", "bootstrap", "time" and "custom"."""
    split_count: int = 0
    repeat_count: int = 1
    test_row_count: int = 0
    """The number of distinct rows on which the estimates are based."""
    validation_row_count: int = 0
    """The number of distinct rows on which candidates were compared. They are the test rows, unless a separate test
    set was held out."""
    is_time_ordered: bool = False
    """Whether every model was trained on rows that precede its test rows."""
    is_bagged: bool = False
    block_count: int | None = None
    """The number of row blocks over which model comparisons are paired: 0 if they use the folds, None if unknown."""

    @classmethod
    def from_cv_results(cls, cv_results: CVResults, test_targets: HoldoutTargets) -> Self:
        """Summarize a search whose estimates are based on `test_targets`."""
        plan = cv_results.experiment.problem.plan
        paired_samples = PairedSamples(cv_results.statistics, plan)
        return cls(
            scheme=plan.scheme,
            split_count=len(plan),
            repeat_count=plan.repeat_count,
            test_row_count=test_targets.row_count,
            validation_row_count=cv_results.targets.row_count,
            is_time_ordered=plan.is_temporal,
            is_bagged=cv_results.experiment.config.bagging,
            block_count=0 if paired_samples.is_paired_by_fold else paired_samples.sample_statistics.shape[1],
        )
