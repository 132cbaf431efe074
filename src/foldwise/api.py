"""The top-level functions `search`, `evaluate`, `score`, `load` and `compare`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from foldwise.config import (
    EvaluateArguments,
    ExecutionConfig,
    ReportOptions,
    ScoreArguments,
    SearchArguments,
    SearchConfig,
    SearchSpaceConfig,
    accept_arguments,
    extract_option_group,
    to_tuple,
)
from foldwise.estimators.precompilation import select_kernels, start_compile_workers
from foldwise.estimators.registry import includes_network, normalize_models
from foldwise.evaluation.experiment_builder import build_experiment
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.reproduction_command import format_python_call
from foldwise.evaluation.search_plan import SearchPlan, build_search_plan
from foldwise.execution.thread_pool import ThreadPool
from foldwise.model_selection.experiment import Experiment
from foldwise.orchestration import execute_experiment
from foldwise.persistence import run_directory
from foldwise.result import Result
from foldwise.result.run_comparison import RunComparison
from foldwise.utils.atomic_write import AtomicFileWriter, StrPath, expand_path
from foldwise.utils.exceptions import InputError, UnsupportedFileError
from foldwise.utils.finding import SERIOUS
from foldwise.utils.formatting import pluralize
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import NON_NEGATIVE


@accept_arguments(SearchArguments)
def search(arguments: SearchArguments) -> Result:
    """Cross-validate candidate models on the same folds, refit the selected one, and estimate its performance.

    By default, the candidates are a built-in set of neural networks, and the final model is a blend of the best.
    Preprocessing is fitted within each fold. The estimates are corrected for the selection among candidates.

    Returns
    -------
    Result
        The estimates, the leaderboard, the out-of-fold predictions, the findings and the final model.

    Raises
    ------
    InputError
        If the data or the options are invalid, or if every candidate fails.

    See Also
    --------
    evaluate : Cross-validate fixed models without tuning.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = fw.search(X, y, hidden=[4, 16], k=3)
    >>> len(result.candidates)
    2
    >>> result.estimate["auc"].value > 0.95
    True
    >>> result.model.predict_proba(X).shape
    (569, 2)
    """
    _start_compilation(arguments)
    return execute_experiment(_build_search_experiment(arguments), arguments)


@accept_arguments(SearchArguments)
def search_temporary_file(arguments: SearchArguments) -> Result:
    """Run `search` on a file, and copy that to the run directory. The run's configuration file refers to the copy."""
    _start_compilation(arguments)
    input_path = Path(arguments.data)
    experiment = _build_search_experiment(arguments)
    directory = run_directory.resolve_run_directory(arguments, experiment.problem.table.source_name, experiment.run_id)
    assert directory is not None
    copy_path = directory.resolve() / input_path.name
    result = execute_experiment(experiment, replace(arguments, data=copy_path.as_posix()))
    if not copy_path.exists():
        with AtomicFileWriter(copy_path).stage_file() as temp_path:
            temp_path.write_bytes(input_path.read_bytes())
    return result


@accept_arguments(SearchArguments)
def plan_search(arguments: SearchArguments) -> SearchPlan:
    """Check the arguments of `search`, and return the size of that search without running it."""
    execution = extract_option_group(arguments, ExecutionConfig)
    report_options = extract_option_group(arguments, ReportOptions)
    return build_search_plan(_build_search_experiment(arguments), execution, report_options)


@accept_arguments(EvaluateArguments)
def evaluate(arguments: EvaluateArguments) -> Result:
    """Cross-validate one fixed model, or compare a list or dict of models on the same folds.

    The fit on all rows is deferred until the result's model is used or saved. The data must not be modified
    before then.

    Returns
    -------
    Result
        The estimates, the out-of-fold predictions and the findings. With several models, `models` has the
        estimates of each, and `comparisons` the paired tests.

    Raises
    ------
    InputError
        If the data or the options are invalid, or if every model fails.

    See Also
    --------
    search : Tune hyperparameters, and correct the estimates for the selection.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> result = fw.evaluate(X, y, model=["linear", "baseline"], k=5)
    >>> list(result.models)
    ['linear', 'baseline']
    >>> result.models["linear"]["accuracy"].value > 0.9
    True
    """
    _start_compilation(arguments)
    config = replace(extract_option_group(arguments, SearchConfig), refit=False)
    return execute_experiment(build_experiment(arguments, config, space_config=None), arguments)


@accept_arguments(ScoreArguments)
def score(arguments: ScoreArguments) -> Result:
    """Compute the metrics, curves and report for the scores of any other tool. Nothing is trained.

    Class scores are treated as probabilities if they are all between 0 and 1 and, with one column per class, sum
    to 1. Otherwise only ranking metrics, such as AUC, are reported.

    Returns
    -------
    Result
        The estimates, the predictions and the findings. It has no model.

    Raises
    ------
    InputError
        If a column is missing or unsuitable, or if no row can be scored.

    Examples
    --------
    >>> import foldwise as fw
    >>> import polars as pl
    >>> table = pl.DataFrame({"churned": [0, 0, 1, 1] * 10, "probability": [0.1, 0.4, 0.35, 0.8] * 10})
    >>> fw.score(table, "churned", "probability").estimate["auc"].value
    0.75
    """
    from foldwise.evaluation.external_scores import evaluate_external_scores
    from foldwise.evaluation.run_options import attach_options

    record = evaluate_external_scores(arguments, arguments.command or format_python_call("score", arguments))
    record = attach_options(record, arguments)
    directory = run_directory.resolve_run_directory(arguments, record.data.source_name, record.provenance.run_id)
    result = Result(record, folder=directory)
    if directory is not None:
        result.save(directory)
    return result


def load(folder: StrPath, *, trust: str | Sequence[str] = ()) -> Result:
    """Load a saved run or model. Nothing in the files is executed as code.

    Parameters
    ----------
    folder : str or path-like
        A run directory, or a `model.zip` file. A model file alone can predict and validate, but it has no
        out-of-fold predictions.
    trust : str or sequence of str, default=()
        The qualified names of the types, besides scikit-learn's own, that a third-party model may contain. If one
        is missing, the scores still load, and using the model raises an error that lists the required names.

    Returns
    -------
    Result
        The result of the saved run.

    Raises
    ------
    InputError
        If `folder` is not a run directory or a model file, or if it is corrupt.

    Examples
    --------
    >>> import tempfile
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     saved = fw.evaluate(X, y, model="linear", k=3, out=directory)
    ...     loaded = fw.load(directory)
    >>> loaded.predict(X).equals(saved.predict(X))
    True
    """
    run_path = expand_path(folder)
    record = run_directory.read_record(run_path)
    load_predictor = partial(run_directory.read_predictor, run_path.absolute(), to_tuple(trust))
    try:
        predictor = load_predictor()
    except UnsupportedFileError:  # The error is raised again when the model is used.
        return Result(record, _predictor_or_loader=load_predictor, folder=run_path)
    return Result(record, _predictor_or_loader=predictor, folder=run_path)


def _build_search_experiment(arguments: SearchArguments) -> Experiment:
    config = extract_option_group(arguments, SearchConfig)
    return build_experiment(arguments, config, extract_option_group(arguments, SearchSpaceConfig))


def _start_compilation(arguments: SearchArguments | EvaluateArguments) -> None:
    """Have other processes compile any kernels that the run lacks, while this one reads the table."""
    has_network = includes_network(normalize_models(arguments.model).values())
    start_compile_workers(select_kernels(has_network), ThreadPool(arguments.jobs))


def compare(
    *runs: StrPath | Result,
    data: Any = None,
    metric: str | None = None,
    margin: float | None = None,
    trust: str | Sequence[str] = (),
    **data_options: Any,
) -> RunComparison:
    """Compare runs by their paired differences on the same rows. Nothing is trained.

    Two runs whose separate intervals overlap can still differ significantly, because they err on the same rows.

    Parameters
    ----------
    *runs : str, path-like or Result
        Two or more runs of one target. Without `data`, they must have been scored on the same rows, though their
        features, folds and models may differ. With `data`, a `model.zip` file is enough.
    data : path-like, data frame or array, default=None
        New rows with target values, on which to compare the runs' models. A row that any of the models was trained
        on is left out.
    metric : str, default=None
        The metric that ranks the runs. By default, the one that they share, or else log loss, AUC or RMSE.
    margin : float, default=None
        The equivalence margin of `metric`: smaller differences are negligible.
    trust : str or sequence of str, default=()
        As in `load`.
    **data_options
        The options of `Result.validate` that describe `data`, such as `target`, `group`, `weight` and `sheet`.

    Returns
    -------
    RunComparison
        The best run, whether its lead is significant, and each paired difference with its 95% interval.

    Raises
    ------
    InputError
        If the runs have different targets or, without `data`, different rows.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> champion = fw.evaluate(X[::2], y[::2], model="tree", k=3)
    >>> challenger = fw.evaluate(X[::2], y[::2], model="linear", k=3)
    >>> fw.compare(champion, challenger, data=X[1::2], target=y[1::2]).best
    'run 2'
    """
    from foldwise.evaluation.run_comparison import check_comparable_targets, compare_records

    if len(runs) < 2:
        raise InputError(f"compare needs two or more runs, got {len(runs)}.")
    if data is None and data_options.keys() - {"jobs"}:
        option_name = min(data_options.keys() - {"jobs"})
        raise InputError(t"{Param(option_name)} applies only together with {Param('data')}.")
    if margin is not None:
        margin = NON_NEGATIVE.validate(Param("margin"), margin)
    paths = [_get_run_path(run, position) for position, run in enumerate(runs, 1)]
    names = [os.fspath(path) for path in paths]
    if len(set(names)) < len(names):
        raise InputError(f"{max(names, key=names.count)} is given twice. Compare different runs.")

    results = {
        name: run if isinstance(run, Result) else load(run, trust=trust) for name, run in zip(names, runs, strict=True)
    }
    records = {name: result.record for name, result in results.items()}
    check_comparable_targets(records)
    if data is not None:
        records = {name: result.validate(data, **data_options).record for name, result in results.items()}
    paired = compare_records(records, metric, margin, on_common_rows=data is not None)

    best_name = next(iter(paired.scores))
    leads = paired.comparisons.filter(model=best_name, metric=paired.metric_name)
    excludes_zero = (leads["low"] > 0) | (leads["high"] < 0)
    return RunComparison(
        best=paths[names.index(best_name)],
        significant=excludes_zero.sum() == len(runs) - 1,
        metric=paired.metric_name,
        rows=paired.row_count,
        scores=pl.DataFrame([{"run": name} | scores for name, scores in paired.scores.items()]),
        comparisons=paired.comparisons,
        notes=_list_comparison_notes(records, paired.row_count),
    )


def _get_run_path(run: StrPath | Result, position: int) -> StrPath:
    if isinstance(run, Result):
        return f"run {position}" if run.folder is None else run.folder
    if not isinstance(run, str | os.PathLike):
        raise InputError(f"Each run must be a path or a Result, got a {type(run).__name__}. Pass them one by one.")
    return run


def _list_comparison_notes(records: dict[str, RunRecord], row_count: int) -> list[str]:
    notes = []
    omitted_count = max(record.scored_row_count for record in records.values()) - row_count
    if omitted_count > 0:
        notes.append(f"Left out: {pluralize(omitted_count, 'row')} on which only some of the models were trained.")
    for name, record in records.items():
        notes += [f"{name}: {finding.message}" for finding in record.findings if finding.weight == SERIOUS]
    return notes
