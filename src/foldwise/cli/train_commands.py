"""The commands that create a run: `search`, `evaluate`, `score` and `demo`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import oslex

import foldwise as fw
from foldwise.cli.options import (
    ConfigurableDataArgument,
    JsonOption,
    NoStratifyOption,
    QuietOption,
    add_options,
    apply_no_stratify,
    format_command_line,
)
from foldwise.cli.output import configure_logging, print_output
from foldwise.config import EvaluateArguments, ExecutionConfig, Option, ScoreArguments, SearchArguments
from foldwise.config.run_config import SeedOption
from foldwise.utils.messages import join_messages

DEMO_FILENAME = "breast_cancer.csv"
DryRunOption = Annotated[
    bool, Option("Check the options, and estimate the size and time of the search.", "Running", cli_type=bool)
]


@add_options(SearchArguments)
def run_search(
    data: ConfigurableDataArgument = None,
    no_stratify: NoStratifyOption = False,
    dry_run: DryRunOption = False,
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Tune a network by cross-validation, refit it on all rows, and estimate its performance."""
    apply_no_stratify(options, no_stratify)
    if dry_run:
        from foldwise.api import plan_search

        plan = plan_search(**options, **prepare_cli_run(quiet, data))
        print_output(plan.describe(), plan, json)
        return
    result = fw.search(progress=not quiet, **options, **prepare_cli_run(quiet, data))
    print_result(result, json)


@add_options(EvaluateArguments)
def evaluate_models(
    data: ConfigurableDataArgument = None,
    no_stratify: NoStratifyOption = False,
    json: JsonOption = False,
    quiet: QuietOption = False,
    **options: Any,
) -> None:
    """Cross-validate fixed models on the same folds, and compare them."""
    apply_no_stratify(options, no_stratify)
    result = fw.evaluate(progress=not quiet, **options, **prepare_cli_run(quiet, data))
    print_result(result, json)


@add_options(ScoreArguments)
def evaluate_scores(
    data: ConfigurableDataArgument = None, json: JsonOption = False, quiet: QuietOption = False, **options: Any
) -> None:
    """Compute the metrics and the report for scores from any other tool."""
    result = fw.score(**options, **prepare_cli_run(quiet, data))
    print_result(result, json)


@add_options(ExecutionConfig)
def run_demo(seed: SeedOption = 0, json: JsonOption = False, quiet: QuietOption = False, **options: Any) -> None:
    """Run a default search on scikit-learn's breast cancer dataset."""
    from foldwise.api import search_temporary_file
    from foldwise.cli.demo_table import TARGET_NAME, read_demo_table

    options |= prepare_cli_run(quiet) | {"seed": seed, "progress": not quiet}
    with tempfile.TemporaryDirectory() as temp_directory:
        input_path = Path(temp_directory) / DEMO_FILENAME
        read_demo_table().write_csv(input_path)
        result = search_temporary_file(input_path, TARGET_NAME, positive="malignant", importance=True, **options)
    assert result.folder is not None
    copy_path = result.folder / DEMO_FILENAME
    command = oslex.join(["foldwise", "predict", result.folder.as_posix(), copy_path.as_posix(), "--out", "scored.csv"])
    print_result(result, json, [f"Score rows with: {command}"])


def prepare_cli_run(quiet: bool, data: str | None = None) -> dict[str, Any]:
    """Configure logging, and return the keywords that a command passes in addition to the user's options."""
    configure_logging(quiet)
    keywords = {"runs": "runs", "command": format_command_line()}
    return keywords if data is None else keywords | {"data": data}


def print_result(result: fw.Result, as_json: bool, footer_lines: Sequence[str] = ()) -> None:
    """Print a saved run's summary and the paths of its directory and report."""
    from foldwise.evaluation.out_of_fold.predictions import OutOfFoldPredictions
    from foldwise.evaluation.out_of_fold.profit import estimate_profit
    from foldwise.persistence.run_directory import REPORT_FILENAME
    from foldwise.reporting.text.decision_threshold import describe_estimated_profit

    assert result.folder is not None
    report_path = result.folder / REPORT_FILENAME
    payload = result.to_dict() | {"out": str(result.folder), "report": str(report_path)}
    lines = [str(result), "", f"Saved in {result.folder}", f"Report: {report_path}", *footer_lines]
    if payload["cutoff"]:
        oof = OutOfFoldPredictions.from_record(result.record, {})
        lines.append(describe_estimated_profit(result.record, estimate_profit(oof, oof.positive_index)))
    print_output(join_messages("\n", lines), payload, as_json)
