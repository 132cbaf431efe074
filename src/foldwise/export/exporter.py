"""Export of a model to a file. The suffix selects the format, and the output is verified before it is written."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from foldwise.config.arguments import ExportArguments
from foldwise.estimators.predictor import Predictor
from foldwise.export.graph.converter import convert_predictor
from foldwise.export.verification import VerificationResult, verify_export
from foldwise.utils.atomic_write import AtomicFileWriter, expand_path
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

# These libraries are optional, so the modules that need them are imported inside the functions below.
REQUIRED_LIBRARY_BY_SUFFIX = {".onnx": "onnx", ".sql": "sqlglot"}
DEFAULT_TABLE_NAME = "data"


@dataclass(frozen=True)
class ExportResult:
    """The file that an export wrote, and the result of verifying it."""

    path: Path
    weight_count: int
    verification: VerificationResult | None  # None if no runtime for the format is installed.


def export_model(load_predictor: Callable[[], Predictor], arguments: ExportArguments) -> ExportResult:
    """Export the model that `load_predictor` returns. The arguments are validated before it is called."""
    path = expand_path(arguments.path)
    suffix = path.suffix.lower()
    if suffix not in REQUIRED_LIBRARY_BY_SUFFIX:
        raise InputError(f"The output file name must end in .onnx or .sql, got {path}.")
    library = REQUIRED_LIBRARY_BY_SUFFIX[suffix]
    if not find_spec(library):
        raise InputError(f"Writing {suffix} requires {library}. Install it with: pip install 'foldwise[export]'")
    if suffix == ".onnx":
        return _export_onnx(load_predictor, path, arguments)
    return _export_sql(load_predictor, path, arguments)


def _export_onnx(load_predictor: Callable[[], Predictor], path: Path, arguments: ExportArguments) -> ExportResult:
    from foldwise.export.onnx_model import is_exported_onnx, run_onnx, to_onnx

    if arguments.dialect is not None or arguments.table is not None:
        raise InputError(
            t"{Param('dialect')} and {Param('table')} are only for SQL. Omit them, or end the file name with .sql."
        )
    writer = AtomicFileWriter(path, is_previous_output=is_exported_onnx, force=arguments.force)
    predictor = load_predictor()
    graph = convert_predictor(predictor)
    model_bytes = to_onnx(graph)
    verification = verify_export(predictor, graph, partial(run_onnx, model_bytes, graph))
    _write_file(writer, model_bytes)
    return ExportResult(writer.path, graph.weight_count, verification)


def _export_sql(load_predictor: Callable[[], Predictor], path: Path, arguments: ExportArguments) -> ExportResult:
    from foldwise.export.sql.dialects import resolve_dialect
    from foldwise.export.sql.query_builder import is_exported_sql, to_sql
    from foldwise.export.sql.reader_verification import verify_readers
    from foldwise.export.sql.runner import run_sql

    dialect = resolve_dialect(arguments.dialect)
    table_name = DEFAULT_TABLE_NAME if arguments.table is None else arguments.table
    writer = AtomicFileWriter(path, is_previous_output=is_exported_sql, force=arguments.force)
    predictor = load_predictor()
    graph = convert_predictor(predictor)
    query = to_sql(graph, dialect, table_name)
    verify_readers(graph, dialect)
    verification = verify_export(predictor, graph, partial(run_sql, query, dialect, table_name, graph))
    _write_file(writer, query.encode())
    return ExportResult(writer.path, graph.weight_count, verification)


def _write_file(writer: AtomicFileWriter, content: bytes) -> None:
    with writer.stage_file() as temp_path:
        temp_path.write_bytes(content)
