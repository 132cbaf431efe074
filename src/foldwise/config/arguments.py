"""The arguments of each public function and its command, composed from option groups."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from foldwise.config import run_config
from foldwise.config.option_spec import Option
from foldwise.config.read_config import ReadOptions
from foldwise.config.run_config import (
    AnalysisConfig,
    ColumnRoles,
    EvaluationConfig,
    ExecutionConfig,
    FoldOptions,
    OutputConfig,
    PathName,
    ReportOptions,
)

DataOption = Annotated[
    Any,
    Option(
        "A file path, a database URL, a pandas, polars or Arrow table, or a 2-D array.",
        python_type="path-like or dataframe or array",
    ),
]


@dataclass(frozen=True)
class _DataArguments:
    data: DataOption


@dataclass(frozen=True)
class RunArguments(
    ReadOptions, ExecutionConfig, ReportOptions, EvaluationConfig, FoldOptions, ColumnRoles, _DataArguments
):
    """The arguments that `search` and `evaluate` have in common."""

    target: run_config.TargetOption
    _: KW_ONLY
    model: Annotated[
        Any,
        Option(
            "The model type: net, linear, tree, forest, boosting or baseline.",
            "Search",
            "NAME",
            list[str],
            python_help="Or scikit-learn estimators, alone or in a list or dict.",
            python_type="str or estimator or list or dict",
        ),
    ] = None
    folds: run_config.FoldsOption = None
    config: run_config.ConfigOption = None


@dataclass(frozen=True)
class EvaluateArguments(RunArguments, run_config.FixedModelConfig):
    """The arguments of `evaluate`."""


@dataclass(frozen=True)
class SearchArguments(RunArguments, run_config.SearchConfig, run_config.SearchSpaceConfig):
    """The arguments of `search`."""


@dataclass(frozen=True)
class ScoreArguments(ReadOptions, OutputConfig, AnalysisConfig, _DataArguments):
    """The arguments of `score`."""

    target: Annotated[str, Option("The column of true values.", "Columns", "COL")]
    score: Annotated[
        str | Sequence[str],
        Option(
            "The column of probabilities, scores or predicted values. Or one per class, ending in its label.",
            "Columns",
            "COL",
            list[str],
        ),
    ]
    _: KW_ONLY
    fold: Annotated[str | None, Option("The column of the fold in which each row was held out.", "Columns", "COL")] = (
        None
    )
    group: Annotated[
        str | None, Option("The column of groups, the sampling units of the intervals.", "Columns", "COL")
    ] = None
    positive: run_config.PositiveOption = None
    task: run_config.TaskOption = None
    weight: run_config.WeightOption = None
    command: run_config.CommandOption = None
    config: run_config.ConfigOption = None


@dataclass(frozen=True, kw_only=True)
class PredictArguments(ReadOptions, _DataArguments):
    """The arguments of `predict`."""

    id: run_config.IdOption = None
    threshold: Annotated[
        float | None, Option("The decision threshold. By default, the model's.", "Prediction", "P", float)
    ] = None
    positive: Annotated[
        Any,
        Option(
            "The class that the threshold applies to. By default, the run's.",
            "Prediction",
            "CLASS",
            python_type=run_config.LABEL_TYPE,
        ),
    ] = None
    interval: Annotated[
        float | None, Option("Add a prediction interval with this coverage.", "Prediction", "0.9", float)
    ] = None
    reasons: Annotated[
        int | None,
        Option("Add reason codes: this many features with the largest effect on each row.", "Prediction", "N", int),
    ] = None
    keep: Annotated[
        str | Sequence[str] | None,
        Option("Copy this column to the output unchanged. all: every column.", "Columns", "COL", list[str]),
    ] = None
    out: Annotated[
        PathName | None,
        Option("Write the predictions to this file or database in chunks, instead of returning them."),
    ] = None
    out_table: run_config.OutTableOption = None
    force: Annotated[
        bool,
        Option(
            "Predict even if the input checks fail, and replace an unrelated file or a table.", "Running", cli_type=bool
        ),
    ] = False
    jobs: run_config.JobsOption = None
    progress: run_config.ProgressOption = None


@dataclass(frozen=True)
class ExplainArguments(ReadOptions):
    """The arguments of `explain`."""

    rows: DataOption
    _: KW_ONLY
    hit: Annotated[
        Any,
        Option(
            "The class to explain. By default the positive class, or else each row's predicted class.",
            python_type=run_config.LABEL_TYPE,
        ),
    ] = None
    seed: run_config.SeedOption = 0
    jobs: run_config.JobsOption = None
    progress: run_config.ProgressOption = None


@dataclass(frozen=True)
class ValidateArguments(ReadOptions, OutputConfig, AnalysisConfig, _DataArguments):
    """The arguments of `validate`."""

    target: Annotated[
        Any,
        Option(
            "The target column. By default, as in the run.",
            "Columns",
            "COL",
            python_help=run_config.PER_ROW_HELP,
            python_type=run_config.COLUMN_OR_ARRAY_TYPE,
        ),
    ] = None
    _: KW_ONLY
    id: run_config.IdOption = None
    group: Annotated[
        str | None, Option("The column of groups, the sampling units. By default, as in the run.", "Columns", "COL")
    ] = None
    weight: Annotated[
        str | None, Option("The column of sample weights. By default, as in the run.", "Columns", "COL")
    ] = None
    jobs: run_config.JobsOption = None
    command: run_config.CommandOption = None
    config: run_config.ConfigOption = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions(ReadOptions):
    """The options of `compare`. Those that describe the columns apply to `data`."""

    data: Annotated[
        str | None, Option("Compare the runs' models on the new rows in this table.", "Columns", "FILE")
    ] = None
    target: Annotated[str | None, Option("The target column. By default, as in the runs.", "Columns", "COL")] = None
    group: Annotated[str | None, Option("The column of groups. By default, as in the runs.", "Columns", "COL")] = None
    weight: Annotated[str | None, Option("The column of weights. By default, as in the runs.", "Columns", "COL")] = None
    metric: Annotated[str | None, Option("The metric that ranks the runs. By default, theirs.", "Report", "NAME")] = (
        None
    )
    margin: Annotated[
        float | None, Option("The equivalence margin: smaller score differences are negligible.", "Report", "X", float)
    ] = None
    jobs: run_config.JobsOption = None


@dataclass(frozen=True)
class ReadArguments(ReadOptions):
    """The arguments of `read_table`."""

    path: Annotated[
        PathName, Option("A CSV, Parquet, Excel, SPSS, Stata, SAS, SQLite or DuckDB file, or a SQLAlchemy URL.")
    ]


@dataclass(frozen=True)
class ExportArguments:
    """The arguments of `export`."""

    path: Annotated[PathName, Option("The output file: .onnx or .sql.")]
    _: KW_ONLY
    dialect: Annotated[
        str | None,
        Option(
            "The SQL dialect: sqlite, duckdb, postgres, mysql, tsql, snowflake, bigquery or databricks.",
            "Running",
            "NAME",
        ),
    ] = None
    table: Annotated[str | None, Option("The table that the SQL query reads. By default, data.", "Running", "NAME")] = (
        None
    )
    force: Annotated[bool, Option("Overwrite a file that has different content.", "Running", cli_type=bool)] = False
