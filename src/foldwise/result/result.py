"""The `Result` class, which combines a run's record with its model.

scikit-learn, `reporting`, `export` and the validation pipeline are slow to import, so the methods import them.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import polars as pl

from foldwise.config import ExplainArguments, PredictArguments, ValidateArguments, accept_method_arguments, to_tuple
from foldwise.config.arguments import ExportArguments
from foldwise.estimators.predictor import Predictor, emit_warnings
from foldwise.evaluation.explanation import PendingExplanation, add_weights, build_effects_frame
from foldwise.evaluation.finalize_model import finalize_predictor
from foldwise.evaluation.prediction_frames import predict_chunks
from foldwise.evaluation.record import RunRecord
from foldwise.evaluation.reproduction_command import format_python_call
from foldwise.inspection.attributions import iter_attribution_chunks
from foldwise.inspection.weights import build_coefficients_table
from foldwise.persistence import run_directory
from foldwise.persistence.batch_prediction import require_predictor, write_predictions
from foldwise.persistence.lock import RunIdentity, lock_run_directory
from foldwise.persistence.serialization import to_json_value
from foldwise.result.attributes import RecordAttributesMixin
from foldwise.result.curves import CostBenefitKwargs, CurvesMixin
from foldwise.utils.atomic_write import StrPath, expand_path
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

if TYPE_CHECKING:
    from foldwise.estimators.ensemble import ChosenClassifier, ChosenRegressor
    from foldwise.estimators.neural_network.estimators import NetClassifier, NetRegressor

FINAL_MODEL_CHART_PREFIXES = ("effect", "coefficients", "network", "monotonic")


@dataclass(frozen=True, eq=False, repr=False)
class Result(RecordAttributesMixin, CurvesMixin):
    """The scores, the predictions and the model of a run. Printing it gives a summary.

    `search`, `evaluate`, `score`, `load` and `Result.validate` return one. It is read-only and can be pickled.
    The main attributes are listed here, and each attribute has its own docstring.

    Attributes
    ----------
    estimate : dict of str to Estimate
        The expected score on new rows, by metric name, corrected for selection bias.
    best_params : dict
        The hyperparameters of the selected candidate.
    candidates : polars.DataFrame
        The leaderboard.
    predictions : polars.DataFrame
        The out-of-fold predictions, from which all curves are computed.
    findings : list of Finding
        The diagnostics that bear on the scores.
    folder : pathlib.Path or None
        The directory to which the run was written, or from which it was loaded.

    Examples
    --------
    >>> import foldwise as fw
    >>> from sklearn.datasets import load_breast_cancer
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> result = fw.evaluate(X, y, model="linear")
    >>> result.estimate["auc"].value > 0.98
    True
    """

    record: RunRecord
    _: KW_ONLY
    folder: Path | None = None
    _predictor_or_loader: Predictor | Callable[[], Predictor | None] | None = None
    _pending_explanation: PendingExplanation | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "record", self.record.render_messages())

    @cached_property
    def model(self) -> NetClassifier | NetRegressor | ChosenClassifier | ChosenRegressor:
        """The selected model, fitted on all rows, as a scikit-learn estimator.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.model.predict_proba(X).shape
        (569, 2)
        """
        from foldwise.estimators.ensemble import to_estimator

        return to_estimator(require_predictor(self._predictor))

    @accept_method_arguments(PredictArguments)
    def predict(self, arguments: PredictArguments) -> pl.DataFrame | None:
        """Predict new rows.

        Data in which an important feature is clearly corrupted is rejected, unless `force` is set. Other anomalies
        are reported as warnings.

        Returns
        -------
        polars.DataFrame or None
            For each row of `data`, its ID or number, the `prediction`, and the probability of each class.
            None if they are written to `out`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.predict(X).columns
        ['row', 'prediction', 'probability_0', 'probability_1']
        """
        source = self._with_explanations if arguments.reasons else self
        if arguments.out is not None:
            emit_warnings(write_predictions(lambda: source._predictor, arguments, self.folder).notes)
            return None
        if arguments.out_table is not None:
            raise InputError(t"{Param('out_table')} needs a database as {Param('out')}.")
        notes: list[str] = []
        chunks = predict_chunks(require_predictor(source._predictor), arguments, notes)
        predictions = pl.concat(chunks, how="vertical_relaxed")
        emit_warnings(notes)
        return predictions

    @accept_method_arguments(ExplainArguments)
    def explain(self, arguments: ExplainArguments) -> pl.DataFrame:
        """Compute Shapley values for new rows.

        Returns
        -------
        polars.DataFrame
            For each row, the `base` value and the contribution of each feature. They sum to the prediction, or to
            the probability of the class `hit`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> "base" in result.explain(X[:2]).columns
        True
        """
        predictor = require_predictor(self._with_explanations._predictor)
        notes: list[str] = []
        attributions = pl.concat(iter_attribution_chunks(predictor, arguments, notes))
        emit_warnings(notes)
        return attributions

    def effects(self, inputs: str | Sequence[str] = (), *, hit: Any = None) -> pl.DataFrame:
        """Return the accumulated local effects of the features, strongest first.

        Parameters
        ----------
        inputs : str or sequence of str, default=()
            The names of the features. By default, all whose effect was measured.
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.

        Returns
        -------
        polars.DataFrame
            For each `input` and `value`, the `effect` on the prediction. `value` is numeric if all of the features
            are, and text otherwise. Without a positive class or `hit`, there is one row for each `class`.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.effects(result.inputs[0]).columns
        ['input', 'value', 'effect']
        """
        return build_effects_frame(self._with_explanations.record, to_tuple(inputs), hit)

    def coefficients(self, *, hit: Any = None, intercept: bool = False) -> pl.DataFrame:
        """Return the coefficients of a linear model, in the features' own units.

        The model is `"linear"`, a linear estimator of scikit-learn, a pipeline that scales, imputes, encodes or
        selects columns for one, or a network without a hidden layer or an embedding.

        Parameters
        ----------
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        intercept : bool, default=False
            Whether to add a last row, "(intercept)".

        Returns
        -------
        polars.DataFrame
            The `coefficient` of each `feature`, and its `odds_ratio` for a logistic model of two classes. Without a
            positive class or `hit`, there is one row for each `class`.

        Raises
        ------
        InputError
            If the model is not linear.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.coefficients().columns
        ['feature', 'coefficient', 'odds_ratio']
        """
        table = build_coefficients_table(require_predictor(self._predictor), hit)
        feature_rows = table if intercept else table.drop_nulls("scaled_coefficient")
        return feature_rows.drop("scaled_coefficient")

    @accept_method_arguments(ValidateArguments)
    def validate(self, arguments: ValidateArguments) -> Self:
        """Score the model on new rows, compare the scores with this run's, and measure drift. Nothing is trained.

        Returns
        -------
        Result
            The scores on the new rows, with `status`, `verdict`, `development`, `drift` and `distributions`. Rows that
            trained the model are left out. If the new rows have no target, it has only the drift.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X[::2], y[::2], model="linear")
        >>> result.validate(X[1::2], y[1::2]).estimate["auc"].value > 0.95
        True
        """
        from foldwise.evaluation.out_of_fold.curves import compute_summary_curves
        from foldwise.evaluation.run_options import attach_options
        from foldwise.evaluation.validation.pipeline import validate_model

        command = arguments.command or format_python_call("validate", arguments, "result")
        record = validate_model(self.record, require_predictor(self._predictor), arguments, command)
        record = attach_options(record, arguments)
        if record.scores.estimates and len(self.predictions):
            curves = compute_summary_curves(self._get_oof_results())
            record = replace(record, validation=replace(record.require_validation(), development_curves=curves))
        directory = run_directory.resolve_run_directory(arguments, record.data.source_name, record.provenance.run_id)
        validation_result = type(self)(record, folder=directory)
        if directory is not None:
            validation_result.save(directory)
        return validation_result

    @accept_method_arguments(ExportArguments)
    def export(self, arguments: ExportArguments) -> Path:
        """Write the model, including its preprocessing, as an ONNX graph or as one SQL query.

        Returns
        -------
        pathlib.Path
            The path of the file.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.export("model.sql", dialect="sqlite").name
        'model.sql'
        """
        from foldwise.export.exporter import export_model

        return export_model(lambda: require_predictor(self._predictor), arguments).path

    def plot(
        self, kind: str | None = None, hit: Any = None, *, cumulative: bool = True, **amounts: Unpack[CostBenefitKwargs]
    ) -> Any:
        """Return one of the report's charts.

        Parameters
        ----------
        kind : str, default=None
            The name of the chart, such as "roc" or "importance". By default, gains for classification, and
            predicted against actual for regression.
        hit : class label, default=None
            The class to treat as positive. By default, the run's positive class.
        cumulative : bool, default=True
            Whether each bin includes all bins with higher scores.
        **amounts : float or str
            `revenue` for each positive row acted on and `cost` for each row acted on, instead of the run's.

        Returns
        -------
        plotly.graph_objects.Figure
            The chart.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> type(result.plot("roc")).__name__
        'Figure'
        """
        from foldwise.reporting.plots.registry import build_notebook_figure

        source = self._with_explanations if str(kind).startswith(FINAL_MODEL_CHART_PREFIXES) else self
        return build_notebook_figure(source._get_oof_results(**amounts), kind, hit, cumulative)

    def report(
        self,
        path: StrPath | None = None,
        *,
        force: bool = False,
        threshold: float | None = None,
        **amounts: Unpack[CostBenefitKwargs],
    ) -> Path:
        """Write the report as one HTML file that works offline.

        Parameters
        ----------
        path : path-like, default=None
            The file to write. By default, `report.html` in the run directory, or else in the working directory.
        force : bool, default=False
            Whether to overwrite a file that is not a report, or a report that has been edited.
        threshold : float, default=None
            A decision threshold to show instead of the run's. It does not change the model.
        **amounts : float or str
            `revenue` for each positive row acted on and `cost` for each row acted on, instead of the run's.

        Returns
        -------
        pathlib.Path
            The path of the file.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.report().name
        'report.html'
        """
        from foldwise.reporting.html_report import write_report

        default_path = (self.folder or Path()) / run_directory.REPORT_FILENAME
        report_path = default_path if path is None else expand_path(path)
        source = self
        with suppress(InputError):  # If the deferred fit fails, the report has no effects.
            source = self._with_explanations
        write_report(source._get_oof_results(**amounts).apply_threshold(threshold), report_path, force)
        return report_path

    def methods(self) -> str:
        """Return the report's description of the methods, for use in a paper.

        Returns
        -------
        str
            One paragraph.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> "logistic regression" in result.methods()
        True
        """
        from foldwise.reporting.methods import format_methods_paragraph

        return format_methods_paragraph(self._get_oof_results())

    def save(self, folder: StrPath) -> None:
        """Write the run directory, which `load` can open.

        Parameters
        ----------
        folder : path-like
            A directory that is new, is empty, or holds this same run. Any other raises InputError.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.save("run")
        >>> fw.load("run").run_id == result.run_id
        True
        """
        directory = expand_path(folder)
        with lock_run_directory(directory, RunIdentity(self.data_fingerprint, self.run_id)):
            write_result(self._with_explanations, directory)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as `--json` prints it.

        Returns
        -------
        dict
            Everything except the model and the long tables, with the values behind the main charts, as JSON types.

        Examples
        --------
        >>> import foldwise as fw
        >>> from sklearn.datasets import load_breast_cancer
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> result = fw.evaluate(X, y, model="linear")
        >>> result.to_dict()["rows"]
        569
        """
        from foldwise.reporting.json_summary import build_json_summary

        chart_values = build_json_summary(self._default_oof_results) if len(self.predictions) else {}
        return {**run_directory.serialize_record(self.record), **to_json_value(chart_values)}

    @cached_property
    def _predictor(self) -> Predictor | None:
        """The model with the run's threshold or residuals. A deferred model is fitted or loaded on first use."""
        predictor = self._predictor_or_loader() if callable(self._predictor_or_loader) else self._predictor_or_loader
        return None if predictor is None else finalize_predictor(predictor, self.record)

    @cached_property
    def _with_explanations(self) -> Self:
        """This result with its effects and its model's background computed, and with no training rows retained."""
        if self._pending_explanation is None:
            return self
        predictor = self._pending_explanation.attach_background(require_predictor(self._predictor))
        record = self._pending_explanation.add_effects(add_weights(self.record, predictor), predictor)
        return replace(self, record=record, _predictor_or_loader=predictor, _pending_explanation=None)

    def __repr__(self) -> str:
        from foldwise.reporting.summary import format_summary

        return format_summary(self.record, self._default_oof_results if len(self.predictions) else None)

    def _repr_html_(self) -> str | None:
        from foldwise.reporting.html_report import render_notebook_summary

        if not self.estimate or self.predictions.is_empty():
            return None
        return render_notebook_summary(self._get_oof_results())

    def __getstate__(self) -> dict[str, Any]:
        """Resolve the deferred work, so that a pickle holds neither training rows nor a thread pool."""
        resolved_result = self._with_explanations
        omitted_caches = ("_default_oof_results", "_with_explanations")
        state = {name: value for name, value in vars(resolved_result).items() if name not in omitted_caches}
        return state | {"_predictor_or_loader": resolved_result._predictor}


def write_result(result: Result, directory: Path) -> None:
    """Write `result` to a run directory. The caller must hold `lock_run_directory`."""
    from foldwise.reporting.html_report import is_unmodified_report, render_report

    report_html = render_report(result._get_oof_results())
    run_directory.write_run(result.record, result._predictor, report_html, directory, is_unmodified_report)
