"""The commands that use a saved run: `predict`, `validate`, `export` and `report`."""

from pathlib import Path
from typing import Annotated, Any

import foldwise as fw
from foldwise.cli.options import (
    ConfigurableDataArgument,
    DataArgument,
    ForceOption,
    JsonOption,
    QuietOption,
    RunArgument,
    add_options,
)
from foldwise.cli.output import configure_logging, logger, print_output
from foldwise.cli.train_commands import prepare_cli_run, print_result
from foldwise.config import Option, PredictArguments, ThresholdConfig, ValidateArguments
from foldwise.config.arguments import ExportArguments
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.formatting import format_names, pluralize

PredictOutputOption = Annotated[
    str, Option("The output file (.csv, .xlsx, .parquet or .sav), or a database.", "Running", "FILE|URL")
]
ExportOutputOption = Annotated[Path, Option("The output file: .onnx or .sql.", "Running", "FILE", Path)]
ReportOutputOption = Annotated[
    Path | None, Option("The output file. By default, the run's report.html.", "Running", "FILE", Path)
]
TrustOption = Annotated[str, Option("Additional types to allow when loading the model.", "Running", "TYPES")]


@add_options(PredictArguments)
def predict_rows(
    run: RunArgument,
    data: DataArgument,
    out: PredictOutputOption,
    trust: TrustOption = "",
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Predict with a run's model: one output row for each input row, in the same order."""
    from foldwise.io.database.location import format_location
    from foldwise.persistence.batch_prediction import write_predictions
    from foldwise.persistence.run_directory import read_predictor

    configure_logging(quiet)
    arguments = PredictArguments(data, out=out, **options, progress=not quiet)
    run_path = expand_path(run)
    summary = write_predictions(lambda: read_predictor(run_path, trust.split(",")), arguments, run_path)
    for note in summary.notes:
        logger.warning(note)
    text = f"Scored {pluralize(summary.row_count, 'row')} into {summary.destination}."
    if summary.pos_label is not None:
        text += f' The positive class is "{summary.pos_label}".'
    if summary.amount_columns:
        text += f" Each row that has {format_names(summary.amount_columns)} is decided by its expected profit."
    elif summary.threshold is not None:
        text += f" The decision threshold is {summary.threshold}."
    json_value = {
        "rows": summary.row_count,
        "positive": summary.pos_label,
        "notes": summary.notes,
        "threshold": summary.threshold,
        "out": format_location(summary.destination),
    }
    if arguments.out_table:
        json_value["out_table"] = arguments.out_table
    print_output(text, json_value, json)


@add_options(ValidateArguments)
def validate_model(
    run: RunArgument,
    data: ConfigurableDataArgument = None,
    trust: TrustOption = "",
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Test a run's model on new rows for performance degradation and drift, without training."""
    result = fw.load(run, trust=trust.split(","))
    print_result(result.validate(**options, **prepare_cli_run(quiet, data)), json)


@add_options(ExportArguments)
def export_run(
    run: RunArgument,
    out: ExportOutputOption,
    trust: TrustOption = "",
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Export a run's model, including its preprocessing, as an ONNX graph or one SQL query."""
    from foldwise.export.exporter import export_model
    from foldwise.persistence.batch_prediction import require_predictor
    from foldwise.persistence.run_directory import read_predictor

    configure_logging(quiet)
    arguments = ExportArguments(out, **options)
    summary = export_model(lambda: require_predictor(read_predictor(expand_path(run), trust.split(","))), arguments)
    text = f"Wrote {out}, with {pluralize(summary.weight_count, 'weight')}."
    verification = summary.verification
    if verification:
        text += (
            f" In {verification.runtime}, on {verification.rows} synthetic rows,"
            f" it is within {verification.difference:.1e} of predict."
        )
    else:
        logger.warning("The file was not verified against predict, because onnxruntime is not installed.")
    print_output(text, {"out": str(out), "weights": summary.weight_count, "check": verification}, json)


@add_options(ThresholdConfig)
def write_report(
    run: RunArgument,
    out: ReportOutputOption = None,
    force: ForceOption = False,
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Regenerate a run's report, without training."""
    from foldwise.persistence.run_directory import read_record
    from foldwise.persistence.serialization import to_json_value
    from foldwise.result import Result

    configure_logging(quiet)
    run_directory = expand_path(run)
    result = Result(read_record(run_directory), folder=run_directory)
    report_path = result.report(out, force=force, **options)
    operating_point = result.operating_point(**options) if json else None
    payload = {"out": str(report_path), "at_threshold": to_json_value(operating_point)}
    print_output(f"Wrote {report_path}", payload, json)
