"""The options of a run, grouped by purpose."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, Literal

from foldwise.config.option_spec import Option
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param
from foldwise.utils.param_validation import make_integer_constraint

Effort = Literal["quick", "normal", "thorough"]
Scheme = Literal["kfold", "loo", "holdout", "bootstrap", "time"]
Task = Literal["classification", "regression"]
TrainerName = Literal["backprop", "swarm", "genetic"]
PathName = str | os.PathLike[str]
LABEL_TYPE = "str or int or bool"
PER_ROW_HELP = "Or an array with one value per row."
COLUMN_OR_ARRAY_TYPE = "str or array-like"
PERMUTATION_COUNT_CONSTRAINT = make_integer_constraint(1, 100_000)
PARAM_LITERALS = {"none": None, "true": True, "false": False}

TargetOption = Annotated[
    Any, Option("The column to predict.", "Columns", "COL", python_help=PER_ROW_HELP, python_type=COLUMN_OR_ARRAY_TYPE)
]
PositiveOption = Annotated[
    Any,
    Option(
        "The positive class, by label or code. By default 1, or the minority class.",
        "Columns",
        "CLASS",
        python_type=LABEL_TYPE,
    ),
]
TaskOption = Annotated[Task | None, Option("classification or regression. By default, inferred.", "Columns", "TASK")]
IdOption = Annotated[str | None, Option("The column that identifies each row.", "Columns", "COL")]
WeightOption = Annotated[
    Any,
    Option(
        "The column of sample weights.", "Columns", "COL", python_help=PER_ROW_HELP, python_type=COLUMN_OR_ARRAY_TYPE
    ),
]
AgainstOption = Annotated[
    str | None,
    Option("Compare with a reference model's scores in this column, which is not used as a feature.", "Report", "COL"),
]
OutTableOption = Annotated[str | None, Option("The table to create, if the output is a database.", "Running", "NAME")]
SeedOption = Annotated[int, Option("The random seed. The same seed gives the same result.", "Running", "N", int)]
JobsOption = Annotated[
    int | None, Option("The number of threads. By default, all cores. It does not affect results.", "Running", "N", int)
]
ProgressOption = Annotated[
    bool | None, Option("Whether to show a progress bar. By default, only in a terminal or a notebook.")
]
ConfigOption = Annotated[
    PathName | None,
    Option("Read options from this TOML file, such as a run's config.toml. Options given here win.", "Running", "TOML"),
]
CommandOption = Annotated[str | None, Option("The reproduction command that the report shows. By default, this call.")]


def _split_comma_separated(cli_values: list[str]) -> list[str]:
    return [token.strip() for cli_value in cli_values for token in cli_value.split(",")]


def _parse_param_grid(cli_values: list[str]) -> dict[str, list[Any]]:
    """Parse strings of the form NAME=A,B to a list of values by hyperparameter name."""
    param_grid: dict[str, list[Any]] = {}
    for cli_value in cli_values:
        name, equals_sign, value_list = cli_value.partition("=")
        if not equals_sign:
            raise InputError(
                t'{Param("param")} "{cli_value}" has no values. '
                t"Write it as in {Param('param', 'learning_rate=0.01,0.1')}."
            )
        values = [_parse_param_value(token) for token in _split_comma_separated([value_list])]
        param_grid.setdefault(name.strip(), []).extend(values)
    return param_grid


def _parse_constraints(cli_values: list[str]) -> dict[str, Any]:
    """Parse strings of the form COL=DIRECTION. A string may hold several, separated by commas."""
    constraints: dict[str, Any] = {}
    for cli_value in cli_values:
        entries = cli_value.split(",")
        # Unless every part has a direction, the commas belong to a column's name.
        for entry in entries if all("=" in entry for entry in entries) else [cli_value]:
            name, equals_sign, token = entry.rpartition("=")
            if not equals_sign:
                raise InputError(
                    t'{Param("monotonic")} "{entry}" has no direction. '
                    t"Write it as in {Param('monotonic', f'{entry}=1')}, or with -1 for decreasing."
                )
            direction = _parse_param_value(token)
            if constraints.setdefault(name.strip(), direction) != direction:
                raise InputError(t'{Param("monotonic")} gives "{name.strip()}" two directions. Omit one of them.')
    return constraints


def _parse_param_value(token: str) -> int | float | str | None:
    with suppress(ValueError):
        return int(token)
    with suppress(ValueError):
        return float(token)
    return PARAM_LITERALS.get(token.lower(), token)


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The roles of the columns that are not features."""

    target: TargetOption
    positive: PositiveOption = None
    task: TaskOption = None
    id: IdOption = None
    drop: Annotated[
        Sequence[str] | None, Option("Exclude this column from the features.", "Columns", "COL", list[str])
    ] = None
    weight: WeightOption = None
    against: AgainstOption = None


@dataclass(frozen=True, kw_only=True)
class FoldOptions:
    """How the rows are split."""

    k: Annotated[
        int | None, Option("The number of folds. By default 10, or that of an extended fold file.", "Folds", "N", int)
    ] = None
    scheme: Annotated[
        Scheme | None, Option("The resampling scheme: kfold, loo, holdout, bootstrap or time.", "Folds", "NAME")
    ] = None
    stratify: Annotated[
        bool | Sequence[str] | None,
        Option(
            "Stratify on this column as well as the target.",
            "Folds",
            "COL",
            list[str],
            python_help="False disables stratification.",
        ),
    ] = None
    group: Annotated[
        Any,
        Option(
            "Keep rows with the same value in this column in one fold. none: rows are independent.",
            "Folds",
            "COL",
            python_help=PER_ROW_HELP,
            python_type=COLUMN_OR_ARRAY_TYPE,
        ),
    ] = None
    time: Annotated[
        Any,
        Option(
            "Split by this time column, so that training rows precede test rows.",
            "Folds",
            "COL",
            python_help=PER_ROW_HELP,
            python_type=COLUMN_OR_ARRAY_TYPE,
        ),
    ] = None
    repeats: Annotated[int | None, Option("The number of repeats, or of bootstrap samples.", "Folds", "N", int)] = None
    sizes: Annotated[
        str | Sequence[float] | None,
        Option("Holdout percentages: train,test (80,20) or train,validation,test.", "Folds", "PERCENTS"),
    ] = None
    gap: Annotated[
        float | str | timedelta | None,
        Option("The time between training and test rows: 5, 12h, 7d.", "Folds", "DURATION"),
    ] = None
    extend: Annotated[
        PathName | None, Option("Keep the folds in this file or database, and add new rows.", "Folds", "FILE")
    ] = None
    folds_table: Annotated[
        str | None, Option("The table that holds the folds, if they are read from a database.", "Folds", "NAME")
    ] = None


TrainerOption = Annotated[
    TrainerName | Sequence[TrainerName] | None,
    Option(
        "The training algorithm: backprop, swarm or genetic.",
        "Search",
        "NAME",
        list[str],
        cli_parser=_split_comma_separated,
    ),
]
FoldsOption = Annotated[
    Any,
    Option(
        "Use the predefined folds in this file, database or column.",
        "Folds",
        "FILE|COL",
        python_help="Or a number of folds, a Folds or a scikit-learn splitter.",
        python_type="str or path-like or int or splitter",
    ),
]


@dataclass(frozen=True, kw_only=True)
class FixedModelConfig:
    """The hyperparameters that an evaluation sets: those of `SearchSpaceConfig`, with one value each."""

    hidden: Annotated[
        Any,
        Option(
            "The network's hidden layer sizes. 64x64 is two layers; 0 is none.",
            "Search",
            "64x64",
            list[str],
            cli_parser=_split_comma_separated,
            python_type="int or str or tuple of int",
        ),
    ] = None
    trainer: TrainerOption = None
    param: Annotated[
        Mapping[str, Any] | None,
        Option(
            "A hyperparameter's value, as in learning_rate=0.01.",
            "Search",
            "NAME=VALUE",
            list[str],
            cli_parser=_parse_param_grid,
            python_help="In Python, a dict of values by name.",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class SearchSpaceConfig:
    """The candidates of a search. `hidden`, `trainer` and `param` are shorthand for a `space`."""

    space: Annotated[
        Mapping[str, Any] | Sequence[Mapping[str, Any]] | None,
        Option("Lists or SciPy distributions by parameter, as in scikit-learn. For several models, a dict by name."),
    ] = None
    hidden: Annotated[
        Any,
        Option(
            "Hidden layer sizes to try. 64x64 is two layers; 0 is none.",
            "Search",
            "4,8,64x64",
            list[str],
            cli_parser=_split_comma_separated,
            python_type="int or str or sequence",
        ),
    ] = None
    trainer: TrainerOption = None
    param: Annotated[
        Mapping[str, Any] | None,
        Option(
            "Hyperparameter values to try, as in learning_rate=0.01,0.1.",
            "Search",
            "NAME=A,B",
            list[str],
            cli_parser=_parse_param_grid,
            python_help="In Python, a dict of lists by name.",
        ),
    ] = None
    candidates: Annotated[
        int | None, Option("Evaluate a random sample of this many candidates.", "Search", "N", int)
    ] = None
    effort: Annotated[
        Effort | None, Option("The size of the built-in search: quick, normal or thorough.", "Search", "LEVEL")
    ] = None
    budget: Annotated[
        float | None, Option("Search adaptively for about this many seconds.", "Search", "SECONDS", float)
    ] = None
    rounds: Annotated[
        int | None,
        Option(
            t"Like {Param('budget')}, but for this many candidates. Reproduces such a run exactly.", "Search", "N", int
        ),
    ] = None
    compact: Annotated[
        bool, Option("Distill the model to one small network, suitable for SQL export.", "Search", cli_type=bool)
    ] = False

    def __post_init__(self) -> None:
        if self.space is not None and self._has_shorthand_space:
            raise InputError(
                t"Specify either {Param('space')}, or {Param('hidden')}, {Param('trainer')} and {Param('param')}, "
                t"not both."
            )
        if self.compact and (self.space is not None or self.trainer or self.param or self.candidates):
            raise InputError(
                t"{Param('compact', True)} defines its own candidates. "
                t"Of the search space options, it accepts only {Param('hidden')}."
            )
        if self.budget is not None and self.rounds is not None:
            raise InputError(t"Specify either {Param('budget')} or {Param('rounds')}, not both.")
        if self.compact and (self.is_adaptive or self.effort == "thorough"):
            raise InputError(
                t"{Param('compact', True)} has fixed candidates. "
                t"Omit {Param('budget')}, {Param('rounds')} and {Param('effort', 'thorough')}."
            )

    def check_effort_applies(self) -> None:
        """Raise an InputError if `effort` is set although the user's search space replaces the built-in one."""
        if self.effort and self.is_user_defined:
            raise InputError(
                t"{Param('effort')} applies only to the built-in candidates, "
                t"so it cannot be combined with a user-defined search space."
            )

    @property
    def _has_shorthand_space(self) -> bool:
        return self.hidden is not None or self.trainer is not None or bool(self.param)

    @property
    def is_adaptive(self) -> bool:
        """Whether the user asked for later candidates to be sampled based on the scores of earlier ones."""
        return self.budget is not None or self.rounds is not None

    @property
    def is_user_defined(self) -> bool:
        """Whether the user defined the search space."""
        return self.space is not None or self._has_shorthand_space


@dataclass(frozen=True, kw_only=True)
class CostBenefitConfig:
    """The amounts that add profit, ROI and the most profitable threshold to a report."""

    revenue: Annotated[float | str | None, Option("The revenue for each true positive.", "Report", "X|COL")] = None
    cost: Annotated[float | str | None, Option("The cost for each predicted positive.", "Report", "X|COL")] = None


@dataclass(frozen=True, kw_only=True)
class ThresholdConfig(CostBenefitConfig):
    """The decision threshold: `threshold`, or else the one that maximizes profit for `revenue` and `cost`."""

    threshold: Annotated[
        float | None, Option("Predict the positive class at or above this probability.", "Prediction", "P", float)
    ] = None


@dataclass(frozen=True, kw_only=True)
class EvaluationConfig(ThresholdConfig):
    """The options of `SearchConfig` that also apply to fixed models."""

    metric: Annotated[
        str | Callable[..., float] | None,
        Option(
            "The metric for model selection. By default log_loss or rmse.",
            "Search",
            "NAME",
            python_help="Or a function or scorer.",
        ),
    ] = None
    margin: Annotated[
        float | None, Option("The equivalence margin: smaller score differences are negligible.", "Search", "X", float)
    ] = None
    monotonic: Annotated[
        Mapping[str, int] | None,
        Option(
            "Guarantee that the prediction, or the positive class's probability, never falls (1) or never rises (-1) "
            "as this numeric column rises.",
            "Search",
            "COL=1|-1",
            list[str],
            cli_parser=_parse_constraints,
            python_help="In Python, a dict of directions by column.",
        ),
    ] = None
    params: Annotated[
        Mapping[str, Any] | None,
        Option("Keyword arguments for the estimator's `fit`. Arrays with one value per row are split by fold."),
    ] = None
    seed: SeedOption = 0


@dataclass(frozen=True, kw_only=True)
class SearchConfig(EvaluationConfig):
    """The options that affect results, besides the data, folds and candidates. The run ID hashes every field."""

    select: Annotated[
        Literal["best", "one-se", "blend"] | None,
        Option(
            "The selection rule: best, one-se or blend. By default blend, or best for a user-defined space.",
            "Search",
            "RULE",
        ),
    ] = None
    prune: Annotated[
        bool | None, Option("Prune clearly inferior candidates between folds.", "Search", cli_type=bool)
    ] = None
    nested: Annotated[
        bool, Option("Nested cross-validation: repeat the search inside each fold.", "Search", cli_type=bool)
    ] = False
    bagging: Annotated[bool, Option("Average the model over bootstrap samples.", "Search", cli_type=bool)] = False
    refit: Annotated[bool, Option("Whether to fit the final model on all rows.")] = True


@dataclass(frozen=True, kw_only=True)
class AnalysisConfig(ThresholdConfig):
    """The analyses of the predictions, in addition to their metrics."""

    by: Annotated[
        str | Sequence[str] | None,
        Option("Report the metrics for each category of this column.", "Report", "COL", list[str]),
    ] = None
    against: AgainstOption = None


@dataclass(frozen=True, kw_only=True)
class ReportOptions(AnalysisConfig):
    """The contents of the report. Of these options, only the threshold affects the model or its scores."""

    importance: Annotated[
        bool | None, Option("Compute feature importance. By default, if it is fast.", "Report", cli_type=bool)
    ] = None
    training_curves: Annotated[
        bool, Option("Also plot each fold's curves on its training rows.", "Report", cli_type=bool)
    ] = False
    learning_curve: Annotated[
        bool,
        Option("Score the selected model on fewer training rows, to show if more would help.", "Report", cli_type=bool),
    ] = False
    permutations: Annotated[
        int | None, Option("Test significance by repeating the run on this many permuted targets.", "Report", "N", int)
    ] = None
    validation_curves: Annotated[
        bool | None,
        Option(
            "Record a network's held-out loss along training. By default, for a user-defined search space.",
            "Report",
            cli_type=bool,
        ),
    ] = None
    command: CommandOption = None

    def __post_init__(self) -> None:
        if self.permutations is not None:
            permutation_count = PERMUTATION_COUNT_CONSTRAINT.validate(Param("permutations"), self.permutations)
            object.__setattr__(self, "permutations", permutation_count)


@dataclass(frozen=True, kw_only=True)
class OutputConfig:
    """Where a run is written. Completed jobs are checkpointed there, so the same call resumes an interrupted run."""

    out: Annotated[
        PathName | None, Option("The run directory. By default, a command creates one under runs/.", "Running", "DIR")
    ] = None
    runs: Annotated[PathName | None, Option("Without `out`, create the run directory under this directory.")] = None


@dataclass(frozen=True, kw_only=True)
class ExecutionConfig(OutputConfig):
    """Where the jobs run. These options do not affect results."""

    jobs: JobsOption = None
    scheduler: Annotated[
        str | None, Option("Run the jobs on the Dask cluster with this scheduler.", "Running", "ADDRESS")
    ] = None
    client: Annotated[
        Any, Option("A Dask client, as an alternative to `scheduler`.", python_type="distributed.Client")
    ] = None
    progress: ProgressOption = None
