"""A methods paragraph that can be pasted into a paper."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from foldwise.estimators.params import format_params
from foldwise.estimators.registry import BUILT_IN_TITLES
from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
from foldwise.evaluation.record import RunRecord
from foldwise.reporting.text import model_selection, validation_scheme
from foldwise.reporting.text.constraints import describe_constraints
from foldwise.reporting.text.data import describe_task
from foldwise.reporting.text.decision_threshold import describe_threshold
from foldwise.reporting.text.metrics import (
    format_p_value,
    format_range,
    get_inline_title,
    summarize_headline_metrics,
    summarize_metric,
)
from foldwise.reporting.text.model_comparison import describe_reference_comparison
from foldwise.reporting.text.permutation_test import SCHEME_PHRASES
from foldwise.stats.calibration import CALIBRATION_SLOPE, CALIBRATION_TITLES
from foldwise.utils.formatting import format_names, format_score, join_with_and, pluralize

MAX_LISTED_FEATURES = 20


def format_methods_paragraph(oof: OutOfFoldPredictions) -> str:
    """Describe the data, the training, the estimation and the results of a run."""
    record = oof.record
    sentences = list(_describe_data(oof))
    if record.is_trained:
        sentences += _describe_training(record)
    if record.scores.estimates:
        sentences += [*_describe_estimation(oof), *_describe_analyses(record), *_describe_results(oof)]
    if record.validation is not None and len(record.validation.drift):
        sentences.append(
            "Drift was measured by the population stability index, over each feature's training deciles or "
            "categories, and tested by a G-test with Bonferroni's correction."
        )
    seed = f" with seed {record.provenance.seed}" if record.is_trained else ""
    sentences.append(f"The analysis used foldwise {record.provenance.versions['foldwise']}{seed}.")
    return " ".join(sentences)


def _describe_objective(oof: OutOfFoldPredictions) -> str:
    record = oof.record
    target = f'"{record.data.target_name}" ({describe_task(record)})'
    row_total = pluralize(record.data.row_count, "row")
    if record.external_scores is not None:
        score_names = format_names(record.external_scores.column_names)
        scheme = f", in {record.scores.scheme_description}" if oof.fold_count > 1 else ""
        return f"The scores in {score_names} for {target} were evaluated on {row_total}{scheme}."
    if record.validation is not None:
        return f"A saved model of {target} was applied, with no refitting or recalibration, to {row_total}."
    feature_total = pluralize(len(record.data.feature_names), "feature")
    feature_names = format_names(record.data.feature_names, MAX_LISTED_FEATURES)
    return f"We predicted {target} from {feature_total} ({feature_names}) in {row_total}."


def _describe_data(oof: OutOfFoldPredictions) -> Iterator[str]:
    record = oof.record
    data = record.data
    yield _describe_objective(oof)
    if record.scores.estimates and data.pos_label is not None and oof.row_ids.n_unique() == data.row_count:
        positive_count = oof.row_ids.filter(oof.is_positive).n_unique()
        yield f"The positive class had {pluralize(positive_count, 'row')} ({positive_count / data.row_count:.1%})."
    if record.search is not None:
        folds = record.search.folds
        for column in (name for name in folds.columns[1:] if name.startswith("group")):
            group_count = folds.filter(folds.to_series().is_in(oof.row_ids.implode()))[column].n_unique()
            yield f"The rows that were tested came from {pluralize(group_count, 'group')}, and no group was split."
    for reason, row_count in data.exclusions.rows.items():
        yield f"We excluded {pluralize(row_count, 'row')} in which {reason}."
    if data.missing_counts:
        feature_name, missing_count = Counter(data.missing_counts).most_common(1)[0]
        yield (
            f"Values were missing in {pluralize(len(data.missing_counts), 'feature')}, "
            f'most often in "{feature_name}" ({pluralize(missing_count, "row")}).'
        )
    if oof.is_weighted:
        yield "Rows were weighted, in every score and curve."


def _describe_model(record: RunRecord, model_name: str) -> str:
    descriptions = record.require_search().algorithm_descriptions
    description = descriptions.get(model_name, f'the model "{model_name}"')
    is_ambiguous = list(descriptions.values()).count(description) > 1
    return f'{description} ("{model_name}")' if is_ambiguous else description


def _describe_training(record: RunRecord) -> Iterator[str]:
    search = record.require_search()
    yield f"The validation scheme was: {record.scores.scheme_description}."
    yield "Imputation, scaling and encoding were fitted on each split's training rows only."
    descriptions = search.algorithm_descriptions.values()
    are_built_in = all(description.startswith(tuple(BUILT_IN_TITLES)) for description in descriptions)
    if record.data.missing_counts and are_built_in:
        yield (
            "A missing number was imputed with the training mean or median and given an indicator; "
            "a missing category was a category of its own."
        )
    if len(search.candidates) > 1:
        yield from _describe_search(record)
    else:
        yield "The model was not tuned."
    yield _describe_final_model(record)
    if record.data.monotonic:
        yield f"The model is monotonic by construction: {describe_constraints(record)}."


def _describe_search(record: RunRecord) -> Iterator[str]:
    search = record.require_search()
    model_names = search.candidates.get_column("model", default=[record.scores.model_name] * len(search.candidates))
    phrases = []
    for model_name, candidate_count in sorted(Counter(model_names).items()):
        count_note = f" ({candidate_count:,} candidates)" if candidate_count > 1 else ""
        phrases.append(_describe_model(record, model_name) + count_note)
    models = "; ".join(phrases) if model_selection.is_tuned(record) else join_with_and(phrases)
    yield f"On the same {'split' if validation_scheme.is_single_split(record) else 'splits'} we tried {models}."

    for model_name, specification in search.model_specifications.items():
        yield f'The model "{model_name}" was {specification}.'

    searched_values = list(model_selection.describe_searched_values(record))
    if 0 < len(searched_values) <= model_selection.MAX_LISTED_PARAMS:
        yield f"The search covered {'; '.join(searched_values)}."
    proposed_count = search.rounds["proposed"].sum() if len(search.rounds) else 0
    if proposed_count:
        yield (
            f"Of the {len(search.rounds):,} candidates, {proposed_count:,} were proposed one at a time by a "
            "tree-structured Parzen estimator. Only a subset of the held-out rows guided the proposals and their "
            "pruning, and their gain over the other candidates was measured on the remaining rows."
        )
    pruned_count = int((search.candidates["status"] == "dropped").sum())
    if pruned_count:
        yield f"Of the candidates, {pruned_count:,} were pruned and did not run on every split."
    yield model_selection.describe_selection_rule(record)


def _describe_final_model(record: RunRecord) -> str:
    search = record.require_search()
    subject = f"The final model, fitted on all {pluralize(record.data.row_count, 'row')},"
    if search.design.is_bagged:
        subject = f"The final model, averaged over its fits to the {search.design.split_count:,} bootstrap samples,"
    components = search.final_components
    if len(components) > 1:
        phrases = [
            f"({number}) at weight {component['share']:.4g}, {component['description']}"
            for number, component in enumerate(components, 1)
        ]
        return f"{subject} was the weighted mean of {len(components)} models' predictions: {'; '.join(phrases)}."
    if components:
        return f"{subject} was {components[0]['description']}."
    # Without component descriptions, only the varied hyperparameters are known.
    if model_selection.is_blend(record):
        blend = model_selection.describe_selection(record)[0]
        return f"{subject} was {blend}, whose hyperparameters and weights are in candidates.csv."
    params = f" ({format_params(search.best_params)})" if search.best_params else ""
    return f"{subject} was {_describe_model(record, record.scores.model_name)}{params}."


def _describe_auc_method(record: RunRecord) -> str:
    subject = "AUC, the mean of each class against the rest," if len(record.data.classes) > 2 else "AUC"
    if any(finding.code == "pooled_ranking" for finding in record.findings):
        return f"{subject} was computed once on the pooled predictions."
    fold_scores = record.scores.estimates["auc"].folds
    defined_count = int(np.isfinite(fold_scores).sum())
    if defined_count < len(fold_scores):
        return f"{subject} was averaged over folds (the {defined_count} of {len(fold_scores)} with two classes)."
    return f"{subject} was averaged over folds."


def _describe_estimation(oof: OutOfFoldPredictions) -> Iterator[str]:
    record = oof.record
    if correction := validation_scheme.describe_correction_method(record):
        yield correction
    if not validation_scheme.has_test_set(record) and record.scored_row_count < record.data.row_count:
        yield f"Performance was measured on {validation_scheme.describe_scored_rows(record)}."
    if record.data.classes and oof.fold_count > 1:
        yield _describe_auc_method(record)
    if oof.positive_class_estimates:
        caveat = ", with no correction for selection bias" if record.scores.estimation_method == "corrected" else ""
        yield f'"{record.data.pos_label}" was also scored against the rest, on the pooled predictions{caveat}.'
    yield from validation_scheme.describe_interval_method(record)


def _describe_analyses(record: RunRecord) -> Iterator[str]:
    if CALIBRATION_SLOPE in record.scores.estimates:
        yield (
            "Calibration was assessed by the slope and, with the slope held at 1, the intercept of a logistic "
            "regression on the predicted log odds, by observed over expected events, all with sandwich standard "
            "errors, and by a restricted cubic spline. Net benefit was shown as a decision curve."
        )
    if record.threshold is not None:
        yield f"{describe_threshold(record)} Recall, specificity and predictive values have Wilson intervals."
    if record.analysis.segments:
        columns = format_names(segment.column for segment in record.analysis.segments)
        yield f"Each level of {columns} was scored, and tested against the other levels with Bonferroni's correction."
    if reference_column := record.analysis.reference_column:
        yield f'The scores were compared with "{reference_column}" on the same rows, by a jackknife of the difference.'
    if record.learning_curve is not None:
        yield "For a learning curve, the selected model was refitted on nested subsets of each training set."
    if test := record.permutation_test:
        repeats = pluralize(len(test.permutation_scores), "time")
        yield (
            f"For a permutation test, cross-validation and selection were repeated {repeats} with the target "
            f"{SCHEME_PHRASES[test.scheme]} (p {format_p_value(test.p_value, '= ')})."
        )


def _describe_results(oof: OutOfFoldPredictions) -> Iterator[str]:
    record = oof.record
    summaries = summarize_headline_metrics(oof)
    summaries += [summarize_metric(record, name) for name in CALIBRATION_TITLES if name in record.scores.estimates]
    results = [f"{summary.title} {summary.value} (95% interval {summary.interval})" for summary in summaries]
    yield f"Results: {'; '.join(results)}."
    if record.analysis.reference_column:
        yield describe_reference_comparison(record)

    if record.has_multiple_models:
        metric_name = record.scores.metric_name
        scores = [
            f"{_describe_model(record, model_name)}, {format_score(estimates[metric_name].value)} "
            f"(95% interval {format_range(estimates[metric_name].low, estimates[metric_name].high)})"
            for model_name, estimates in record.require_search().model_estimates.items()
        ]
        scored_rows = validation_scheme.describe_selection_rows(record)
        yield f"Each model's {get_inline_title(metric_name)}, on {scored_rows}: {'; '.join(scores)}."
    differences = [
        f"{_describe_model(record, comparison['model'])} minus {_describe_model(record, comparison['against'])}, "
        f"{format_score(comparison['difference'])} "
        f"(95% interval {format_range(comparison['low'], comparison['high'])}, "
        f"p {format_p_value(comparison['p_value'], '= ')})"
        for comparison in record.model_comparisons.rows(named=True)
    ]
    if differences:
        metric_title = get_inline_title(record.scores.metric_name)
        test_name = validation_scheme.describe_paired_test(record)
        yield f"Differences in {metric_title}, by {test_name}: {'; '.join(differences)}."
