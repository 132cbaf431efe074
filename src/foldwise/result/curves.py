"""The methods of `Result` that compute curves and tables from its out-of-fold predictions.

`evaluation.out_of_fold` is imported inside the methods, so that predicting with a loaded run does not import it.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import polars as pl

from foldwise.evaluation.record import RunRecord
from foldwise.metrics.curves import Cutoff
from foldwise.stats.operating_point import OperatingPoint

if TYPE_CHECKING:
    from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions


class CostBenefitKwargs(TypedDict, total=False):
    """Amounts that replace those of the run."""

    revenue: float | str | None
    cost: float | str | None


class CurvesMixin:
    """The gains, profit, ROC, calibration and error tables of a run."""

    record: RunRecord

    def gains(
        self,
        hit: Any = None,
        *,
        tiles: int = 10,
        cumulative: bool = True,
        by_fold: bool = False,
        **amounts: Unpack[CostBenefitKwargs],
    ) -> pl.DataFrame:
        """Return the gains table. `lift` and `response` return the same table.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        tiles : int, default=10
            The number of equally sized bins of the ranked rows.
        cumulative : bool, default=True
            Whether each bin includes all bins with higher scores.
        by_fold : bool, default=False
            Whether to compute the table for each fold instead of for the pooled predictions.
        **amounts : float or str
            `revenue` for each positive row acted on and `cost` for each row acted on, instead of the run's.

        Returns
        -------
        polars.DataFrame
            One row for each bin, highest scores first, with `share`, `gain`, `lift`, `response`, `rows`, `hits` and
            `threshold`. With a revenue and a cost, also `profit` and `roi`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.gains(tiles=4)["share"].to_list()
        [0.25, 0.5, 0.75, 1.0]
        """
        from foldwise.evaluation.out_of_fold.curves import compute_gains_table

        return compute_gains_table(self._get_oof_results(**amounts), hit, tiles, cumulative, by_fold)

    lift = response = gains

    def profit(
        self,
        hit: Any = None,
        *,
        tiles: int = 10,
        cumulative: bool = True,
        by_fold: bool = False,
        **amounts: Unpack[CostBenefitKwargs],
    ) -> pl.DataFrame:
        """Return the gains table with profit, which requires a revenue and a cost. `roi` returns the same table.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        tiles : int, default=10
            The number of equally sized bins of the ranked rows.
        cumulative : bool, default=True
            Whether each bin includes all bins with higher scores.
        by_fold : bool, default=False
            Whether to compute the table for each fold instead of for the pooled predictions.
        **amounts : float or str
            `revenue` for each positive row acted on and `cost` for each row acted on, instead of the run's.

        Returns
        -------
        polars.DataFrame
            The columns of `gains`, with `profit` and `roi`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> round(result.profit(hit=1, revenue=10, cost=1)["profit"][-1])
        3001
        """
        from foldwise.evaluation.out_of_fold.curves import compute_gains_table

        oof = self._get_oof_results(**amounts).require_cost_benefit()
        return compute_gains_table(oof, hit, tiles, cumulative, by_fold)

    roi = profit

    def cutoff(self, hit: Any = None, **amounts: Unpack[CostBenefitKwargs]) -> Cutoff:
        """Return the decision threshold that maximizes profit. `predict` can apply it.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        **amounts : float or str
            `revenue` for each positive row acted on and `cost` for each row acted on, instead of the run's.

        Returns
        -------
        Cutoff
            The `threshold`, its `profit`, and the `share` of rows acted on. `threshold` is None if none is profitable.
            `profit` is corrected for the selection of the threshold, and a test set never selects it. If the run
            decides each row by its expected profit, this describes that rule, and `threshold` is its fallback.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.cutoff(revenue=10, cost=1).profit > 0
        True
        """
        from foldwise.evaluation.out_of_fold.profit import estimate_profit

        oof = self._get_oof_results(**amounts).require_cost_benefit()
        return estimate_profit(oof, oof.get_class_index(hit)).cutoff

    def roc(self, hit: Any = None, *, by_fold: bool = False) -> pl.DataFrame:
        """Return the ROC curve.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        by_fold : bool, default=False
            Whether to compute the table for each fold instead of for the pooled predictions.

        Returns
        -------
        polars.DataFrame
            `false_positive_rate` and `true_positive_rate` at every distinct score.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.roc()["true_positive_rate"][-1]
        1.0
        """
        from foldwise.evaluation.out_of_fold.curves import compute_threshold_curve

        return compute_threshold_curve(self._get_oof_results(), hit, by_fold).drop("precision")

    def precision_recall(self, hit: Any = None, *, by_fold: bool = False) -> pl.DataFrame:
        """Return the precision-recall curve.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        by_fold : bool, default=False
            Whether to compute the table for each fold instead of for the pooled predictions.

        Returns
        -------
        polars.DataFrame
            `recall` and `precision` at every distinct score.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.precision_recall()["recall"][-1]
        1.0
        """
        from foldwise.evaluation.out_of_fold.curves import compute_threshold_curve

        curve = compute_threshold_curve(self._get_oof_results(), hit, by_fold).drop_nulls("precision")
        return curve.drop("false_positive_rate").rename({"true_positive_rate": "recall"})

    def calibration(self, hit: Any = None, *, tiles: int = 10, by_fold: bool = False) -> pl.DataFrame:
        """Return the calibration curve.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        tiles : int, default=10
            The number of equally sized bins of the ranked rows.
        by_fold : bool, default=False
            Whether to compute the table for each fold instead of for the pooled predictions.

        Returns
        -------
        polars.DataFrame
            For each bin, the mean `predicted` probability and the `observed` positive rate.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.calibration(tiles=5).select("predicted", "observed").shape
        (5, 2)
        """
        from foldwise.evaluation.out_of_fold.curves import compute_calibration_table

        return compute_calibration_table(self._get_oof_results(), hit, tiles, by_fold)

    def confusion(self, threshold: float | None = None) -> pl.DataFrame:
        """Return the confusion matrix in long format.

        Parameters
        ----------
        threshold : float, default=None
            The decision threshold. By default, the run's.

        Returns
        -------
        polars.DataFrame
            The weighted number of `rows` for each pair of an `actual` class and a `prediction`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.confusion(threshold=0.3)["rows"].sum()
        569.0
        """
        from foldwise.evaluation.out_of_fold.errors import compute_confusion_table

        return compute_confusion_table(self._get_oof_results().apply_threshold(threshold))

    def operating_point(
        self, threshold: float | None = None, **amounts: Unpack[CostBenefitKwargs]
    ) -> OperatingPoint | None:
        """Return the sensitivity, the specificity and the predictive values at a decision threshold.

        Parameters
        ----------
        threshold : float, default=None
            The decision threshold. By default, the run's.
        **amounts : float or str
            `revenue` for each positive row acted on and `cost` for each row acted on, instead of the run's.

        Returns
        -------
        OperatingPoint or None
            `sensitivity`, `specificity`, `ppv` and `npv`, each with a 95% interval. None if no threshold applies.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.operating_point(0.3).sensitivity.value > 0.9
        True
        """
        if threshold is None and not amounts:
            return self.record.analysis.operating_point
        return self._get_oof_results(**amounts).apply_threshold(threshold).record.analysis.operating_point

    def largest_errors(self, count: int = 10) -> pl.DataFrame:
        """Return the out-of-fold predictions with the largest errors.

        Parameters
        ----------
        count : int, default=10
            The maximum number of predictions to return.

        Returns
        -------
        polars.DataFrame
            The predictions, each with its ID and its 1-based `row` number in the table.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> len(result.largest_errors(3))
        3
        """
        from foldwise.evaluation.out_of_fold.errors import list_largest_errors

        return list_largest_errors(self._get_oof_results(), count)

    def bands(self) -> pl.DataFrame:
        """Return the positive rate in each band of scores.

        Returns
        -------
        polars.DataFrame
            For each band from `low` up to `high`, its `rows`, its positive rows as `hits`, and its `hit_rate`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> round(result.bands()["rows"].sum())
        569
        """
        from foldwise.evaluation.out_of_fold.curves import compute_score_bands

        return compute_score_bands(self._get_oof_results())

    def decision_curve(self) -> pl.DataFrame:
        """Return the decision curve.

        Returns
        -------
        polars.DataFrame
            At each `threshold`, the net benefit of acting on the `model`'s predictions and of treating `all` rows.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.decision_curve().columns
        ['threshold', 'model', 'all']
        """
        from foldwise.evaluation.out_of_fold.curves import compute_decision_curve

        return compute_decision_curve(self._get_oof_results())

    @cached_property
    def _default_oof_results(self) -> OutOfFoldPredictions:
        """Cached, so that the report and `to_dict` share one ranking of the rows."""
        from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions

        return OutOfFoldPredictions.from_record(self.record, {})

    def _get_oof_results(self, **amounts: Unpack[CostBenefitKwargs]) -> OutOfFoldPredictions:
        from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions

        return OutOfFoldPredictions.from_record(self.record, dict(amounts)) if amounts else self._default_oof_results
