"""Pairwise comparison of the models of one run, on the same folds."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from itertools import combinations

import numpy as np
import polars as pl

from foldwise.metrics.predictions import stack_predictions
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.model_selection.cross_validation import CVResults
from foldwise.model_selection.paired_samples import PairedSamples
from foldwise.model_selection.selection import Selection
from foldwise.stats.comparison import Comparison, compute_corrected_t_test, compute_default_margin
from foldwise.stats.estimates import Estimate

COMPARISON_SCHEMA = {
    "model": pl.String,
    "against": pl.String,
    "metric": pl.String,
    **{field.name: pl.Float64 for field in fields(Comparison)},
}


def compare_models(
    cv_results: CVResults, selections: Mapping[str, Selection], estimates: Mapping[str, Mapping[str, Estimate]]
) -> pl.DataFrame:
    """Return a corrected paired t-test for each pair of models and each metric.

    `selections` and `estimates` are keyed by model name. The differences are those of `estimates`, so each model is
    corrected for its own tuning.
    """
    if len(selections) < 2:
        return pl.DataFrame(schema=COMPARISON_SCHEMA)
    experiment = cv_results.experiment
    model_names = list(selections)
    predictions = stack_predictions(
        [selection.compute_oof_predictions(cv_results) for selection in selections.values()]
    )
    statistics = SplitStatistics.from_predictions(predictions, cv_results.targets, experiment.metric.custom_function)
    paired_samples = PairedSamples(statistics, experiment.problem.plan)

    table_rows = []
    for metric_name, metric in experiment.metrics.items():
        sample_scores = paired_samples.compute_scores(metric)
        uncorrected_scores = metric(statistics.overall, statistics.targets)
        corrected_scores = np.array([estimates[model_name][metric_name].value for model_name in model_names])
        corrections = np.nan_to_num(corrected_scores - uncorrected_scores)
        for first_index, second_index in combinations(range(len(model_names)), 2):
            margin = experiment.config.margin
            if margin is None or metric is not experiment.metric:
                margin = compute_default_margin(metric, uncorrected_scores[[first_index, second_index]])
            comparison = compute_corrected_t_test(
                sample_scores[first_index] - sample_scores[second_index],
                paired_samples.test_train_ratio,
                sign=metric.sign,
                margin=margin,
                correction=float(corrections[first_index] - corrections[second_index]),
            )
            if comparison:
                labels = {
                    "model": model_names[first_index],
                    "against": model_names[second_index],
                    "metric": metric_name,
                }
                table_rows.append(labels | asdict(comparison))
    return pl.DataFrame(table_rows, COMPARISON_SCHEMA)
