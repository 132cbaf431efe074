"""The single declaration of every option, from which the command line, the Python API and the run ID are derived.

This package imports no slow libraries, so that the command line's help starts quickly.
"""

from foldwise.config.arguments import (
    EvaluateArguments,
    ExplainArguments,
    PredictArguments,
    ReadArguments,
    RunArguments,
    ScoreArguments,
    SearchArguments,
    ValidateArguments,
)
from foldwise.config.option_spec import (
    Option,
    accept_arguments,
    accept_method_arguments,
    extract_option_group,
    get_specified_options,
    to_tuple,
)
from foldwise.config.read_config import ReadOptions
from foldwise.config.run_config import (
    AnalysisConfig,
    ColumnRoles,
    CostBenefitConfig,
    Effort,
    ExecutionConfig,
    FoldOptions,
    OutputConfig,
    ReportOptions,
    SearchConfig,
    SearchSpaceConfig,
    ThresholdConfig,
)

__all__ = [
    "AnalysisConfig",
    "ColumnRoles",
    "CostBenefitConfig",
    "Effort",
    "EvaluateArguments",
    "ExecutionConfig",
    "ExplainArguments",
    "FoldOptions",
    "Option",
    "OutputConfig",
    "PredictArguments",
    "ReadArguments",
    "ReadOptions",
    "ReportOptions",
    "RunArguments",
    "ScoreArguments",
    "SearchArguments",
    "SearchConfig",
    "SearchSpaceConfig",
    "ThresholdConfig",
    "ValidateArguments",
    "accept_arguments",
    "accept_method_arguments",
    "extract_option_group",
    "get_specified_options",
    "to_tuple",
]
