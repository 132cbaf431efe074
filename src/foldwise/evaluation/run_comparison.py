"""Paired comparison of finished runs, from their predictions for the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial, reduce
from itertools import combinations

import numpy as np
import polars as pl

from foldwise.evaluation.model_comparison import COMPARISON_SCHEMA
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.metrics.definitions import METRICS, normalize_metric_name
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.metrics.split_statistics import SplitStatistics
from foldwise.stats.comparison import iter_paired_comparisons
from foldwise.utils.arrays import Array, Float64Array, Int32Array
from foldwise.utils.exceptions import InputError
from foldwise.utils.formatting import format_names, pluralize
from foldwise.utils.messages import Message, Param

# The first that all runs report is the default for runs that were selected by different metrics.
COMPARED_METRICS = ("log_loss", "auc", "gini", "brier", "accuracy", "rmse", "mae", "r2")
NEW_ROWS_HINT = Message(t"To compare their models on new rows, use {Param('data')}.")


@dataclass(frozen=True, eq=False)
class PairedRunScores:
    """The scores of several runs on their common rows, and the paired test of each difference."""

    metric_name: str
    row_count: int
    scores: dict[str, dict[str, float]]  # By run name, best first, and then by metric name.
    comparisons: pl.DataFrame  # The better run of each pair is its `model`.


def compare_records(
    records: Mapping[str, RunRecord], metric_name: str | None, margin: float | None, on_common_rows: bool = False
) -> PairedRunScores:
    """Compare each pair of `records` by name. Their rows must be the same, unless `on_common_rows` is set."""
    _check_scored_targets(records)
    metric_names = _list_common_metrics(list(records.values()))
    metric_name = _resolve_metric_name(metric_name, metric_names, list(records.values()))
    metrics = [METRICS[name] for name in dict.fromkeys([metric_name, *metric_names])]
    outputs, targets = _align_predictions(records, on_common_rows)

    statistics = SplitStatistics.from_predictions(outputs, targets)
    uncorrected_scores = np.column_stack([metric(statistics.overall, statistics.targets) for metric in metrics])
    scores = uncorrected_scores.copy()
    for run_index, record in enumerate(records.values()):
        if record.is_trained:  # Its estimates are corrected for the selection among its own candidates.
            scores[run_index] = [record.scores.estimates[metric.name].value for metric in metrics]
    corrections = np.nan_to_num(scores - uncorrected_scores)
    ranking = np.argsort(-metrics[0].sign * scores[:, 0], kind="stable").tolist()

    names = list(records)
    table_rows = []
    for first, second in combinations(ranking, 2):
        differences = corrections[first] - corrections[second]
        comparisons = iter_paired_comparisons(
            outputs[[first, second]],
            targets,
            metrics,
            corrections={metric.name: float(value) for metric, value in zip(metrics, differences, strict=True)},
            margins={} if margin is None else {metric_name: margin},
            is_trained=any(record.is_trained for record in records.values()),
        )
        for name, comparison in comparisons:
            table_rows.append({"model": names[first], "against": names[second], "metric": name} | asdict(comparison))
    return PairedRunScores(
        metric_name=metric_name,
        row_count=targets.row_count,
        scores={
            names[index]: {metric.name: float(score) for metric, score in zip(metrics, scores[index], strict=True)}
            for index in ranking
        },
        comparisons=pl.DataFrame(table_rows, COMPARISON_SCHEMA),
    )


def check_comparable_targets(records: Mapping[str, RunRecord]) -> None:
    """Raise an InputError unless all `records` predict a target of the same name and classes."""
    (first_name, first), *others = records.items()
    for name, record in others:
        if (record.data.target_name, record.data.classes) != (first.data.target_name, first.data.classes):
            raise InputError(
                f"The runs have different targets: {first_name} predicts {_describe_target(first)}, and {name} "
                f"predicts {_describe_target(record)}. Only runs of one target can be compared."
            )


def _describe_target(record: RunRecord) -> str:
    values = f"the classes {format_names(map(str, record.data.classes))}" if record.data.classes else "a number"
    return f'"{record.data.target_name}" ({values})'


def _check_scored_targets(records: Mapping[str, RunRecord]) -> None:
    check_comparable_targets(records)
    for name, record in records.items():
        if record.model_file is not None:
            raise InputError(t"{name} is a model file, which holds no out-of-fold predictions. {NEW_ROWS_HINT}")
        if not record.scores.estimates:
            raise InputError(
                f'{record.data.source_name} has no values of "{record.data.target_name}" on rows that are new to '
                f"{name}, so it cannot be scored."
            )


def _list_common_metrics(records: Sequence[RunRecord]) -> list[str]:
    """Return the metrics that every run reports. Accuracy is compared only if no run has its own threshold."""
    names = [name for name in COMPARED_METRICS if all(name in record.scores.estimates for record in records)]
    if any(record.threshold is not None for record in records):
        return [name for name in names if name != "accuracy"]
    return names


def _resolve_metric_name(requested_name: str | None, common_names: list[str], records: Sequence[RunRecord]) -> str:
    if requested_name is None:
        run_metric_names = {record.scores.metric_name for record in records}
        shared_name = run_metric_names.pop() if len(run_metric_names) == 1 else None
        return shared_name if shared_name in common_names else common_names[0]
    name = normalize_metric_name(requested_name)
    if name not in common_names:
        raise InputError(t"{Param('metric')} must be one of {', '.join(common_names)}, got {requested_name!r}.")
    return name


def _get_row_keys(predictions: Sequence[OutOfFoldPredictions]) -> list[Array]:
    """Return an integer for each entry that identifies its row: by ID if every run has the same ID column."""
    id_names = {oof.row_ids.name for oof in predictions}
    has_unique_ids = all(oof.row_ids.n_unique() == pl.Series(oof.row_numbers).n_unique() for oof in predictions)
    if len(id_names) > 1 or not has_unique_ids:
        return [oof.row_numbers for oof in predictions]
    keys = pl.concat([oof.row_ids.cast(pl.String).fill_null("") for oof in predictions]).rank("dense").to_numpy()
    return np.split(keys, np.cumsum([len(oof.frame) for oof in predictions])[:-1])


def _align_predictions(records: Mapping[str, RunRecord], on_common_rows: bool) -> tuple[Float64Array, HoldoutTargets]:
    """Return the [run, entry, output] predictions and their targets.

    Where runs predicted a row a different number of times, the entries of the one with fewer are used in turn.
    """
    predictions = [OutOfFoldPredictions.from_record(record, {}) for record in records.values()]
    row_keys = _get_row_keys(predictions)
    distinct_keys = [pl.Series(keys).unique().to_numpy() for keys in row_keys]  # `np.unique` is far slower.
    common_keys = np.sort(reduce(partial(np.intersect1d, assume_unique=True), distinct_keys))
    for name, row_count in zip(records, map(len, distinct_keys), strict=True):
        if not len(common_keys) or (row_count > len(common_keys) and not on_common_rows):
            raise InputError(
                t"The runs were scored on different rows: {name} has {pluralize(row_count, 'row')}, and only "
                t"{len(common_keys):,} are in every run. {NEW_ROWS_HINT}"
            )

    orders = [np.argsort(keys, kind="stable") for keys in row_keys]
    starts, stops = (
        np.array(
            [np.searchsorted(keys[order], common_keys, side) for keys, order in zip(row_keys, orders, strict=True)]
        )
        for side in ("left", "right")
    )
    entry_counts = stops - starts  # [run, row]
    max_counts = entry_counts.max(0)
    row_indices = np.repeat(np.arange(len(common_keys), dtype=np.int32), max_counts)
    occurrences = np.arange(len(row_indices)) - (max_counts.cumsum() - max_counts)[row_indices]
    entries = [
        order[run_starts[row_indices] + occurrences % counts[row_indices]]
        for order, run_starts, counts in zip(orders, starts, entry_counts, strict=True)
    ]
    _check_same_values(list(records), predictions, entries)

    split_indices = _get_common_split_indices(predictions, entries)
    by_split = np.argsort(split_indices, kind="stable")
    first = predictions[0]
    targets = HoldoutTargets(
        y_true=first.y_true[entries[0]],
        sample_weight=first.sample_weight[entries[0]],
        split_indices=split_indices,
        row_indices=row_indices,
        unit_ids=_get_coarsest_units(predictions, entries, row_indices),
        class_count=len(first.classes),
        positive_class_index=0 if first.record.data.pos_label is None else first.positive_index,
    )
    outputs = [oof.get_outputs()[indices[by_split]] for oof, indices in zip(predictions, entries, strict=True)]
    return np.array(outputs, np.float64), targets.select_entries(by_split)


def _check_same_values(names: list[str], predictions: Sequence[OutOfFoldPredictions], entries: Sequence[Array]) -> None:
    """Raise an InputError if the runs disagree on the target or the weight of a row."""
    y_true = predictions[0].y_true[entries[0]]
    weights = predictions[0].sample_weight[entries[0]]
    for name, oof, indices in zip(names, predictions, entries, strict=True):
        if not np.allclose(oof.y_true[indices], y_true, rtol=1e-6, atol=0):
            raise InputError(
                t"{names[0]} and {name} were scored on different rows, or on rows in another order without an ID: "
                t'their values of the target "{oof.record.data.target_name}" differ. {NEW_ROWS_HINT}'
            )
        if not np.allclose(oof.sample_weight[indices] / oof.sample_weight[indices].mean(), weights / weights.mean()):
            raise InputError(
                t"{names[0]} and {name} weight the rows differently. "
                t"Compare their models on new rows, with {Param('data')} and one {Param('weight')}."
            )


def _get_common_split_indices(predictions: Sequence[OutOfFoldPredictions], entries: Sequence[Array]) -> Int32Array:
    """Return each entry's split if the runs have the same splits. Otherwise the entries are pooled in one."""
    split_indices = np.zeros((len(predictions), len(entries[0])), np.int32)
    for run_splits, oof, indices in zip(split_indices, predictions, entries, strict=True):
        split_by_entry = np.zeros(len(oof.frame), np.int32)
        for split_index, fold_entries in enumerate(oof.get_fold_entries().values()):
            split_by_entry[fold_entries] = split_index
        run_splits[:] = np.unique(split_by_entry[indices], return_inverse=True)[1]
    has_same_splits = (split_indices == split_indices[0]).all()
    return np.asarray(split_indices[0] if has_same_splits else np.zeros_like(split_indices[0]))


def _get_coarsest_units(
    predictions: Sequence[OutOfFoldPredictions], entries: Sequence[Array], row_indices: Int32Array
) -> Int32Array:
    """Return the sampling units of the run that has the fewest groups, or the rows if none has groups."""
    candidates = [row_indices]
    for oof, indices in zip(predictions, entries, strict=True):
        if "unit" in oof.record.analysis.row_metadata.columns:
            candidates.append(oof.record.analysis.row_metadata["unit"].to_numpy()[indices].astype(np.int32))
    return min(candidates, key=lambda unit_ids: len(np.unique(unit_ids)))
