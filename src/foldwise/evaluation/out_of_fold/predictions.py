"""Array access to the predictions table of a run record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.dataset.cost_benefit import check_cost_benefit, parse_constant_amount
from foldwise.estimators.threshold import check_threshold, find_class_index
from foldwise.evaluation.analysis.labeled_predictions import LabeledPredictions, estimate_one_vs_rest
from foldwise.evaluation.analysis.pipeline import NO_PROFITABLE_THRESHOLD_FINDING
from foldwise.evaluation.analysis.thresholding import rescore_at_threshold
from foldwise.evaluation.record import RunRecord, find_prediction_column
from foldwise.metrics.curves import Ranking
from foldwise.metrics.holdout_targets import HoldoutTargets
from foldwise.stats.estimates import Estimate
from foldwise.stats.operating_point import ThresholdOptimism, ThresholdSearch, get_total_profit
from foldwise.utils.arrays import Array, BoolArray, Float64Array
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.formatting import get_natural_sort_key
from foldwise.utils.messages import Param

MIN_MEAN_FOLD_SIZE = 5  # The curve of a smaller fold is too noisy to interpret.
ALL_ENTRIES = slice(None)
AMOUNT_NAMES = ("revenue", "cost")
# The cached properties that are the same for every positive class.
CLASS_INDEPENDENT_CACHES = ("y_true", "y_pred", "pooled_weight", "training_predictions", "by_model", "_splits")

type EntrySelector = Array | slice
type Ranker = Callable[[EntrySelector], Ranking]


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The predictions of one model. A table row has one *entry* for each split in which it was predicted."""

    record: RunRecord
    frame: pl.DataFrame
    cost_benefit: Mapping[str, float | str] = field(default_factory=dict)
    overrides: Mapping[str, float] = field(default_factory=dict)
    """The `revenue`, `cost` or `threshold` that the caller set in place of the run's."""

    @classmethod
    def from_record(cls, record: RunRecord, amounts: Mapping[str, Any]) -> Self:
        """Return the selected model's predictions. `amounts` may override the run's revenue or cost."""
        if record.predictions.is_empty():
            raise InputError("A model file holds no out-of-fold predictions. Load its run directory.")
        run_amounts = record.analysis.cost_benefit
        cost_benefit = _merge_amounts(run_amounts, amounts)
        check_cost_benefit(cost_benefit, record.data.classes)
        overrides = {name: float(amount) for name, amount in cost_benefit.items() if amount != run_amounts.get(name)}
        predictions = cls(record, record.predictions, cost_benefit, overrides)
        return predictions._recompute_profit() if overrides else predictions

    def _recompute_profit(self) -> Self:
        """Keep the run's threshold, and update the record's statements about profit for the overridden amounts."""
        operating_point = self.record.analysis.operating_point
        if operating_point is not None:
            is_predicted_positive = self.y_pred == self.positive_index
            profit = self.pooled_weight @ (self.compute_profits(self.positive_index) * is_predicted_positive)
            if operating_point.source == "profit" and not self.is_test_set:
                profit -= self.compute_threshold_optimism(self.positive_index).profit
            source = "run" if operating_point.source == "profit" else operating_point.source
            operating_point = replace(operating_point, profit=float(profit), source=source)
        findings = [finding for finding in self.record.findings if finding.code != NO_PROFITABLE_THRESHOLD_FINDING.code]
        analysis = replace(self.record.analysis, operating_point=operating_point)
        return replace(self, record=replace(self.record, analysis=analysis, findings=findings))

    @property
    def is_test_set(self) -> bool:
        """Whether these rows are reserved for testing, so that no threshold may be selected on them."""
        return self.record.validation is not None or self.record.scores.estimation_method == "final part"

    def compute_threshold_optimism(self, class_index: int) -> ThresholdOptimism:
        """Return the bias from selecting the most profitable threshold of a class on these same rows."""
        labeled = self._to_labeled_predictions(class_index)
        profits = self.compute_profits(class_index)
        return ThresholdSearch(labeled.scores, labeled.pooled_targets, profits, get_total_profit).compute_optimism()

    def apply_threshold(self, threshold: float | None) -> Self:
        """Return the predictions as they would be if the run had used `threshold`. None changes nothing."""
        if threshold is None:
            return self
        threshold = check_threshold(threshold, self.classes, self.record.data.pos_label, self.has_probabilities)
        profits = self.compute_profits(self.positive_index) if self.cost_benefit else None
        record = rescore_at_threshold(self.record, self._to_labeled_predictions(), threshold, "given", profits)
        return type(self)(record, record.predictions, self.cost_benefit, {**self.overrides, "threshold": threshold})

    def replace_record(self, record: RunRecord, cost_benefit: Mapping[str, float | str]) -> Self:
        """Return the same predictions under a record with another positive class, sharing the cached arrays."""
        predictions = replace(self, record=record, cost_benefit=cost_benefit)
        vars(predictions).update({name: vars(self)[name] for name in CLASS_INDEPENDENT_CACHES if name in vars(self)})
        return predictions

    def require_cost_benefit(self) -> Self:
        """Return `self`, or raise an InputError if there is no revenue and cost."""
        if not self.cost_benefit:
            raise InputError(
                t"Profit needs a revenue and a cost. Give both, as in {Param('revenue', 100)}, {Param('cost', 20)}."
            )
        return self

    @cached_property
    def training_predictions(self) -> Self | None:
        """Each fold model's predictions for a sample of its training rows, if the run kept them."""
        search = self.record.search
        if search is None or search.training_predictions.is_empty():
            return None
        return type(self)(self.record, search.training_predictions)

    @cached_property
    def by_model(self) -> dict[str, Self]:
        """The predictions of each model by name. Empty unless the run compared several models."""
        search = self.record.search
        if search is None or not search.model_estimates:
            return {}
        entry_count = len(search.model_predictions) // len(search.model_estimates)
        return {
            model_name: type(self)(self.record, search.model_predictions.slice(index * entry_count, entry_count))
            for index, model_name in enumerate(search.model_estimates)
        }

    # Columns

    def get_column(self, name: str) -> pl.Series | None:
        """Return a generated column of the predictions table, or None if there is none."""
        return find_prediction_column(self.frame, name)

    def _get_values(self, name: str) -> Array:
        """Return a column as an array, with class labels converted to class indices."""
        column = self.get_column(name)
        if column is None:
            source_name = self.record.data.source_name
            raise InputError(f'This needs the target values, and {source_name} has none. See the result\'s "drift".')
        if self.classes and name in ("actual", "prediction"):
            column = column.replace_strict(pl.Series(self.classes), range(len(self.classes)), return_dtype=pl.Int32)
        return column.to_numpy()

    @cached_property
    def y_true(self) -> Array:
        """The target value or class index of each entry."""
        return self._get_values("actual")

    @cached_property
    def y_pred(self) -> Array:
        """The predicted value or class index of each entry."""
        return self._get_values("prediction")

    @property
    def has_y_pred(self) -> bool:
        """Whether there are predicted values or classes. External ranking scores have none."""
        return self.get_column("prediction") is not None

    @cached_property
    def has_probabilities(self) -> bool:
        """Whether the class scores are probabilities."""
        return self.record.has_probabilities

    @property
    def is_weighted(self) -> bool:
        """Whether the rows have sample weights."""
        return self.get_column("weight") is not None

    @cached_property
    def sample_weight(self) -> Float64Array:
        """The weight of each entry within its fold."""
        return self._get_values("weight") if self.is_weighted else np.ones(len(self.frame))

    @cached_property
    def pooled_weight(self) -> Float64Array:
        """The weight of each entry over all folds, in which a row counts once however often it was predicted."""
        row_ids = self.row_ids.to_frame("id")
        if self.fold_count == 1 or self.row_ids.n_unique() == len(row_ids):
            return self.sample_weight
        entries_per_row = row_ids.select(pl.len().over("id")).to_series().to_numpy()
        return np.asarray(self.sample_weight / entries_per_row)

    @property
    def row_ids(self) -> pl.Series:
        """The ID of each entry's row, or its row number if the run had no ID column."""
        return self.frame.to_series()

    @cached_property
    def row_numbers(self) -> Array:
        """The 1-based table row of each entry."""
        return self.record.analysis.row_metadata.get_column("row", default=self.row_ids).to_numpy()

    # Classes

    @property
    def classes(self) -> tuple[Any, ...]:
        """The class labels. Empty for regression."""
        return self.record.data.classes

    @cached_property
    def class_order(self) -> list[int]:
        """The class indices in display order."""
        ordered_labels = list(self.record.data.class_order or self.classes)
        if not self.record.data.class_order and all(isinstance(label, str) for label in self.classes):
            ordered_labels.sort(key=get_natural_sort_key)
        return [self.classes.index(label) for label in ordered_labels]

    def get_class_index(self, label: Any) -> int:
        """Return the index of the class `label`, or of the positive class if `label` is None."""
        if not self.classes:
            target_name = self.record.data.target_name
            raise InputError(f'This needs a classification target, and "{target_name}" is a number. Try plot().')
        if label is None:
            label = self.record.data.pos_label
        if label is None:
            raise InputError(f"The run has no positive class. Name one, as in hit={self.classes[0]!r}.")
        return find_class_index(self.classes, label)

    @cached_property
    def positive_index(self) -> int:
        """The index of the positive class. Raises an InputError if there is none."""
        return self.get_class_index(None)

    @property
    def is_positive(self) -> BoolArray:
        """Whether each entry belongs to the positive class."""
        return np.asarray(self.y_true == self.positive_index)

    def get_scores(self, class_index: int) -> Float64Array:
        """Return each entry's probability or ranking score for one class."""
        prefix = "probability" if self.has_probabilities else "score"
        return self._get_values(f"{prefix}_{self.classes[class_index]}")

    def get_outputs(self) -> Array:
        """Return the [entry, class] scores, or the [entry, 1] predicted values."""
        if not self.classes:
            return self.y_pred[:, None]
        return np.column_stack([self.get_scores(class_index) for class_index in range(len(self.classes))])

    @cached_property
    def positive_class_estimates(self) -> dict[str, Estimate]:
        """The one-vs-rest estimates of a multiclass run's positive class. The record's are macro averages."""
        record = self.record
        if len(self.classes) < 3 or record.data.pos_label is None or not record.scores.estimates:
            return {}
        return estimate_one_vs_rest(self._to_labeled_predictions(), record.analysis.operating_point)

    def _to_labeled_predictions(self, class_index: int | None = None) -> LabeledPredictions:
        record = self.record
        row_indices = self.row_ids.rle_id().cast(pl.Int32).to_numpy()
        has_duplicate_ids = self.fold_count == 1 and row_indices[-1] + 1 < min(record.data.row_count, len(self.frame))
        if has_duplicate_ids:
            row_indices = np.arange(len(row_indices), dtype=np.int32)
        unit_ids = record.analysis.row_metadata.get_column("unit", default=pl.Series(row_indices)).to_numpy()
        targets = HoldoutTargets(  # The kernels need writable arrays, and polars returns read-only views.
            y_true=self.y_true.copy(),
            sample_weight=self.sample_weight.copy(),
            split_indices=np.zeros_like(row_indices),
            row_indices=row_indices.copy(),
            unit_ids=unit_ids.copy(),
            class_count=len(self.classes),
            positive_class_index=self.positive_index if class_index is None else class_index,
        )
        labeled = LabeledPredictions.from_outputs(
            self.get_outputs(), targets, self.has_probabilities, record.is_trained
        )
        return replace(labeled, y_pred=self.y_pred) if self.has_y_pred else labeled

    # Folds

    @cached_property
    def _splits(self) -> pl.DataFrame:
        """One row per split, in display order: its key columns, `entries`, and its `estimate_index`."""
        key_columns = {name: column for name in ("repeat", "fold") if (column := self.get_column(name)) is not None}
        entries = pl.DataFrame(key_columns).with_row_index("entries")
        splits = entries.group_by(*key_columns).agg("entries").sort(*key_columns).with_row_index("estimate_index")
        if splits["fold"].dtype.is_numeric():
            return splits
        return splits[sorted(range(len(splits)), key=lambda index: get_natural_sort_key(splits["fold"][index]))]

    @property
    def split_keys(self) -> pl.DataFrame:
        """The `fold`, and any `repeat`, of each split in display order."""
        return self._splits.drop("entries", "estimate_index")

    @property
    def fold_count(self) -> int:
        """The number of splits, over all repeats."""
        return len(self._splits)

    @property
    def has_fold_curves(self) -> bool:
        """Whether there are several folds, each large enough for a curve of its own."""
        return 1 < self.fold_count <= len(self.frame) / MIN_MEAN_FOLD_SIZE

    def get_fold_entries(self, max_folds: int | None = None) -> dict[str, Array]:
        """Return the entry indices of the first folds by name, such as "3", or "2.3" in the second repeat."""
        names = [".".join(map(str, key)) for key in self.split_keys[:max_folds].rows()]
        entry_indices = [entries.to_numpy() for entries in self._splits["entries"][:max_folds]]
        return dict(zip(names, entry_indices, strict=True))

    def get_fold_indices(self, entry_indices: Array) -> Array:
        """Return the index in display order of the split that each of these entries belongs to."""
        entries = self._splits["entries"]
        fold_indices = np.empty(len(self.frame), np.intp)
        fold_indices[entries.explode().to_numpy()] = np.repeat(np.arange(len(entries)), entries.list.len())
        return fold_indices[entry_indices]

    def has_fold_scores(self, estimate: Estimate) -> bool:
        """Return whether an estimate has a score for each fold. With a test set or nesting it can have others."""
        return len(estimate.folds) == self.fold_count

    def get_fold_scores(self, estimate: Estimate) -> Float64Array:
        """Return an estimate's fold scores in display order. It stores them sorted as text, "Fold10" before "Fold9"."""
        return np.take(np.array(estimate.folds), self._splits["estimate_index"].to_list())

    # Profit and rankings

    def get_amounts(self, name: str) -> Float64Array:
        """Return the "revenue" or the "cost" of each entry."""
        amount = self.cost_benefit[name]
        if isinstance(amount, str):
            return self.record.analysis.cost_benefit_amounts[name].to_numpy()
        return np.full(len(self.frame), amount)

    def compute_profits(self, class_index: int) -> Float64Array:
        """Return the profit of acting on each entry, if the class `class_index` earns the revenue."""
        return np.asarray((self.y_true == class_index) * self.get_amounts("revenue") - self.get_amounts("cost"))

    def make_ranker(self, class_index: int, scores: Float64Array | None = None) -> Ranker:
        """Return a function that ranks a fold's entries, or `ALL_ENTRIES`, by `scores` or else by the model's."""
        is_in_class = self.y_true == class_index
        ranking_scores = self.get_scores(class_index) if scores is None else scores
        amounts = {}
        if self.has_probabilities and scores is None:
            amounts["expected"] = ranking_scores
        if self.cost_benefit:
            amounts["revenue"] = is_in_class * self.get_amounts("revenue")
            amounts["cost"] = self.get_amounts("cost")

        def build_ranking(entries: EntrySelector) -> Ranking:
            weights = self.pooled_weight if entries is ALL_ENTRIES else self.sample_weight[entries]
            selected_amounts = {name: amount[entries] for name, amount in amounts.items()}
            return Ranking.from_scores(ranking_scores[entries], is_in_class[entries], weights, **selected_amounts)

        return build_ranking

    def get_ranking(self, class_index: int) -> Ranking:
        """Return all entries ranked by their score for one class."""
        if self.classes[class_index] == self.record.data.pos_label:
            return self.positive_ranking
        return self.make_ranker(class_index)(ALL_ENTRIES)

    @cached_property
    def positive_ranking(self) -> Ranking:
        """All entries ranked by their score for the positive class."""
        return self.make_ranker(self.positive_index)(ALL_ENTRIES)

    @property
    def positive_rate(self) -> float:
        """The weighted fraction of the rows that belong to the positive class."""
        return self.positive_ranking.positive_weight / self.positive_ranking.total_weight

    def build_fold_rankings(self, class_index: int, max_folds: int | None = None) -> dict[str, Ranking]:
        """Return the ranking of each of the first folds by name."""
        build_ranking = self.make_ranker(class_index)
        return {name: build_ranking(entries) for name, entries in self.get_fold_entries(max_folds).items()}


def _merge_amounts(run_amounts: Mapping[str, float | str], amounts: Mapping[str, Any]) -> dict[str, float | str]:
    """Return `run_amounts` updated by `amounts`, which can name no column other than the one that the run stored."""
    merged_amounts = dict(run_amounts)
    for name, amount in amounts.items():
        if name not in AMOUNT_NAMES:
            raise InputError(f'There is no option "{name}". {format_suggestion(name, AMOUNT_NAMES)}')
        if amount is None or (isinstance(amount, str) and amount == run_amounts.get(name)):
            continue
        constant_amount = parse_constant_amount(name, amount)
        if constant_amount is None:
            raise InputError(t'The run keeps no column "{amount}". Give an amount, or run again with {Param(name)}.')
        merged_amounts[name] = constant_amount
    return merged_amounts
