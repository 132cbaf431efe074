"""The built-in metrics: each one's direction, range and formula in terms of sufficient statistics."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from foldwise.engine import metric_sums
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.sufficient_statistics import COUNTS_PER_CLASS, RANKING_COLUMNS, CustomMetricFunction
from foldwise.utils.arrays import Float64Array
from foldwise.utils.exceptions import InputError, format_suggestion

type MetricFormula = Callable[[Float64Array, HoldoutTargets], Float64Array]
type TargetType = Literal["classes", "two classes", "numbers"]

MIN_RELATIVE_VARIANCE = 1e-12  # Below this, the target is constant up to rounding, and R² is undefined.


@dataclass(frozen=True)
class Metric:
    """A metric that is computed from sufficient statistics."""

    name: str
    title: str
    formula: MetricFormula
    lower_bound: float = 0.0
    upper_bound: float = 1.0
    sign: int = 1  # 1 if higher is better, and -1 if lower is better
    target_type: TargetType = "classes"
    custom_function: CustomMetricFunction | None = None
    fingerprint: str = ""  # distinguishes custom metrics that have the same name
    is_per_split: bool = False  # whether it is defined only for whole splits, as a scorer of fitted estimators is
    is_ranking: bool = False  # whether it compares rows with each other, and is therefore averaged over folds

    def __call__(self, sums: Float64Array, targets: HoldoutTargets) -> Float64Array:
        """Compute the metric from statistics [..., sum]. The result is NaN where the metric is undefined."""
        with np.errstate(all="ignore"):
            scores = self.formula(sums, targets)
        return np.where(np.isfinite(scores), scores, np.nan)


class _ClassCounts(NamedTuple):
    """Weighted counts [..., class]."""

    true_positives: Float64Array
    predicted: Float64Array
    actual: Float64Array


def _get_class_counts(sums: Float64Array, class_count: int) -> _ClassCounts:
    offsets = (metric_sums.CLASS_COUNTS_OFFSET + index * class_count for index in range(COUNTS_PER_CLASS))
    return _ClassCounts(*(sums[..., offset : offset + class_count] for offset in offsets))


def _compute_mean(sums: Float64Array, column: int) -> Float64Array:
    return sums[..., column] / sums[..., metric_sums.WEIGHT_SUM]


def _compute_ranking_mean(sums: Float64Array, column: int) -> Float64Array:
    ranking_sums = sums[..., RANKING_COLUMNS]
    return ranking_sums[..., column] / ranking_sums[..., metric_sums.RANKING_COUNT]


def _make_mean_formula(column: int) -> MetricFormula:
    return lambda sums, _: _compute_mean(sums, column)


def _make_ranking_formula(column: int) -> MetricFormula:
    return lambda sums, _: _compute_ranking_mean(sums, column)


def _make_f_measure_formula(precision_weight: float) -> MetricFormula:
    """Return the formula of precision (`precision_weight` 1), F1 (0.5) or recall (0).

    It scores the positive class of a binary target, and the macro average of a multiclass target.
    """

    def compute_f_measure(sums: Float64Array, targets: HoldoutTargets) -> Float64Array:
        true_positives, predicted, actual = _get_class_counts(sums, targets.class_count)
        scores = np.nan_to_num(true_positives / (precision_weight * predicted + (1 - precision_weight) * actual))
        is_present = predicted + actual > 0
        if targets.class_count == 2:
            is_defined = actual > 0 if precision_weight == 0 else is_present
            return np.where(is_defined, scores, np.nan)[..., targets.positive_class_index]
        return np.asarray(scores.sum(-1) / is_present.sum(-1))

    return compute_f_measure


def _compute_accuracy(sums: Float64Array, targets: HoldoutTargets) -> Float64Array:
    counts = _get_class_counts(sums, targets.class_count)
    return np.asarray(counts.true_positives.sum(-1) / sums[..., metric_sums.WEIGHT_SUM])


def _compute_balanced_accuracy(sums: Float64Array, targets: HoldoutTargets) -> Float64Array:
    counts = _get_class_counts(sums, targets.class_count)
    return np.asarray(np.nansum(counts.true_positives / counts.actual, -1) / (counts.actual > 0).sum(-1))


def _compute_gini(sums: Float64Array, _: HoldoutTargets) -> Float64Array:
    return 2 * _compute_ranking_mean(sums, metric_sums.AUC_SUM) - 1


def _compute_mcc(sums: Float64Array, targets: HoldoutTargets) -> Float64Array:
    total_weight = sums[..., metric_sums.WEIGHT_SUM, None]
    true_positives, predicted, actual = (
        counts / total_weight for counts in _get_class_counts(sums, targets.class_count)
    )
    covariance = true_positives.sum(-1) - (predicted * actual).sum(-1)
    variance_product = (1 - (predicted**2).sum(-1)) * (1 - (actual**2).sum(-1))
    has_variance = ((predicted > 0).sum(-1) > 1) & ((actual > 0).sum(-1) > 1)
    # Multiplying by 0 preserves the NaN of an empty block.
    return np.asarray(np.where(has_variance, covariance / np.sqrt(variance_product), 0 * variance_product))


def _compute_brier(sums: Float64Array, targets: HoldoutTargets) -> Float64Array:
    divisor = 2 if targets.class_count == 2 else 1  # The binary Brier score counts only one of the two classes.
    return np.asarray(_compute_mean(sums, metric_sums.BRIER_SUM) / divisor)


def _compute_rmse(sums: Float64Array, _: HoldoutTargets) -> Float64Array:
    return np.sqrt(_compute_mean(sums, metric_sums.SQUARED_ERROR_SUM))


def _compute_r2(sums: Float64Array, _: HoldoutTargets) -> Float64Array:
    squared_sum = sums[..., metric_sums.TARGET_SQUARED_SUM]
    total_sum_of_squares = squared_sum - sums[..., metric_sums.TARGET_SUM] ** 2 / sums[..., metric_sums.WEIGHT_SUM]
    r2 = 1 - sums[..., metric_sums.SQUARED_ERROR_SUM] / total_sum_of_squares
    return np.where(total_sum_of_squares > MIN_RELATIVE_VARIANCE * squared_sum, r2, np.nan)


def _make_loss(name: str, title: str, formula: MetricFormula, target_type: TargetType) -> Metric:
    return Metric(name, title, formula, upper_bound=math.inf, sign=-1, target_type=target_type)


METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "Accuracy", _compute_accuracy),
        Metric("balanced_accuracy", "Balanced accuracy", _compute_balanced_accuracy),
        Metric("auc", "AUC", _make_ranking_formula(metric_sums.AUC_SUM), is_ranking=True),
        Metric("gini", "Gini", _compute_gini, lower_bound=-1, is_ranking=True),
        Metric(
            "average_precision",
            "Average precision",
            _make_ranking_formula(metric_sums.AVERAGE_PRECISION_SUM),
            is_ranking=True,
        ),
        _make_loss("log_loss", "Log loss", _make_mean_formula(metric_sums.LOG_LOSS_SUM), "classes"),
        _make_loss("brier", "Brier score", _compute_brier, "classes"),
        Metric("f1", "F1", _make_f_measure_formula(0.5)),
        Metric("precision", "Precision", _make_f_measure_formula(1)),
        Metric("recall", "Recall", _make_f_measure_formula(0)),
        Metric("mcc", "MCC", _compute_mcc, lower_bound=-1),
        Metric("ks", "KS", _make_ranking_formula(metric_sums.KS_SUM), target_type="two classes", is_ranking=True),
        Metric(
            "lift",
            "Top-decile lift",
            _make_ranking_formula(metric_sums.LIFT_SUM),
            upper_bound=1 / metric_sums.LIFT_TOP_FRACTION,
            target_type="two classes",
            is_ranking=True,
        ),
        _make_loss("rmse", "RMSE", _compute_rmse, "numbers"),
        _make_loss("mae", "MAE", _make_mean_formula(metric_sums.ABSOLUTE_ERROR_SUM), "numbers"),
        Metric("r2", "R²", _compute_r2, lower_bound=-math.inf, target_type="numbers"),
        _make_loss(
            "poisson_deviance", "Poisson deviance", _make_mean_formula(metric_sums.POISSON_DEVIANCE_SUM), "numbers"
        ),
        _make_loss(
            "tweedie_deviance", "Tweedie deviance", _make_mean_formula(metric_sums.TWEEDIE_DEVIANCE_SUM), "numbers"
        ),
        _make_loss("gamma_deviance", "Gamma deviance", _make_mean_formula(metric_sums.GAMMA_DEVIANCE_SUM), "numbers"),
    )
}

# These are undefined for ranking scores that are not probabilities.
PROBABILITY_METRIC_NAMES = ("log_loss", "brier")
# A deviance is reported only if it is the selection metric.
DEVIANCE_METRIC_NAMES = ("poisson_deviance", "tweedie_deviance", "gamma_deviance")

# scikit-learn's scorer names, and other common spellings.
METRIC_ALIASES = {
    "roc_auc": "auc",
    "roc_auc_ovr": "auc",
    "neg_log_loss": "log_loss",
    "neg_brier_score": "brier",
    "matthews_corrcoef": "mcc",
    "top_decile_lift": "lift",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
    **{alias: name for name in DEVIANCE_METRIC_NAMES for alias in (name.removesuffix("_deviance"), f"mean_{name}")},
}


def get_reported_metrics(class_count: int, extra_metric_name: str | None = None) -> dict[str, Metric]:
    """Return the metrics to report for a target. A deviance is included only if it is `extra_metric_name`."""
    return {
        name: metric
        for name, metric in _get_applicable_metrics(class_count).items()
        if name not in DEVIANCE_METRIC_NAMES or name == extra_metric_name
    }


def _get_applicable_metrics(class_count: int) -> dict[str, Metric]:
    target_types = {"classes"} if class_count else {"numbers"}
    if class_count == 2:
        target_types.add("two classes")
    return {name: metric for name, metric in METRICS.items() if metric.target_type in target_types}


def normalize_metric_name(name: object) -> str:
    """Return the canonical spelling of a metric's name or alias."""
    key = str(name).lower().replace("-", "_").replace(" ", "_")
    return METRIC_ALIASES.get(key, key)


def find_metric(name: str | None, class_count: int) -> Metric:
    """Return the built-in metric `name`, or raise `InputError` if it is unknown or does not apply to the target.

    The default is log loss or RMSE. They respond to every change in a prediction, so they select most stably.
    """
    applicable = _get_applicable_metrics(class_count)
    if name is None:
        return applicable["log_loss" if class_count else "rmse"]
    key = normalize_metric_name(name)
    if key in applicable:
        return applicable[key]
    if key in METRICS:
        raise InputError(
            f"The metric {name} needs a target of {METRICS[key].target_type}. Choose from {', '.join(applicable)}."
        )
    raise InputError(f'There is no metric "{name}". {format_suggestion(key, applicable, len(applicable))}')
