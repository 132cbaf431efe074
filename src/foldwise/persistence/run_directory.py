"""Writing and reading a run directory: a record, its model, its report, and CSV copies of its main tables."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from foldwise.config import OutputConfig
from foldwise.config.config_file import format_config_file
from foldwise.estimators.predictor import Predictor
from foldwise.evaluation.record import RunRecord
from foldwise.io.writers.dispatch import to_parquet_bytes, write_table
from foldwise.persistence.atomic_commit import IN_PROGRESS_DIRECTORY, resolve_committed_path, stage_files
from foldwise.persistence.migrations import migrate_predictor, migrate_profile, migrate_record, migrate_run_document
from foldwise.persistence.model_file import read_model, read_model_document, write_model
from foldwise.persistence.record_decoder import decode_model_record, decode_run_record
from foldwise.persistence.record_encoder import encode_model_run_summary, encode_run_document, encode_run_tables
from foldwise.persistence.schema.run import RUN_FORMAT, RunDocument, RunManifest, RunTables
from foldwise.persistence.serialization import (
    CHECKSUM_MISMATCH_MESSAGE,
    compute_sha256,
    to_json_value,
    translate_read_errors,
)
from foldwise.utils.atomic_write import expand_path
from foldwise.utils.exceptions import InputError, SerializationError
from foldwise.utils.messages import Param

RESULT_FILENAME = "result.json"
MODEL_FILENAME = "model.zip"
REPORT_FILENAME = "report.html"
CONFIG_FILENAME = "config.toml"
TABLES_DIRECTORY = "tables"
# The tables that are also written as CSV files, for other tools.
CSV_EXPORT_FIELDS = ("folds", "predictions", "candidates", "coefficients", "network_weights")
VALIDATION_CSV_EXPORT_FIELDS = ("drift", "distributions")
RUN_ID_PREFIX_LENGTH = 8

logger = logging.getLogger("foldwise")


def resolve_run_directory(output_config: OutputConfig, source_name: str, run_id: str) -> Path | None:
    """Return the directory to which a run is written, or None if it is not written."""
    if output_config.out is not None:
        return expand_path(output_config.out)
    if output_config.runs is None:
        return None
    source_stem = Path(source_name).stem.replace(" ", "-")
    return expand_path(output_config.runs) / f"{source_stem}-{run_id[:RUN_ID_PREFIX_LENGTH]}"


def serialize_record(record: RunRecord) -> dict[str, Any]:
    """Return all of a record except its tables, as JSON types."""
    return dict(to_json_value(encode_run_document(record)))


def write_run(
    record: RunRecord,
    predictor: Predictor | None,
    report_html: bytes,
    directory: Path,
    is_unmodified_report: Callable[[Path], bool],
) -> None:
    """Write all files of a run atomically. The caller must hold `lock_run_directory`.

    A CSV file, a configuration file or a report that the user has edited is not replaced.
    """
    previous_digests = read_manifest(directory).files if has_result_file(directory) else {}
    tables = msgspec.structs.asdict(encode_run_tables(record))
    csv_table_names = CSV_EXPORT_FIELDS if record.validation is None else VALIDATION_CSV_EXPORT_FIELDS
    parquet_tables = {_get_table_path(name): table for name, table in tables.items()}
    csv_tables = {f"{name}.csv": tables[name] for name in csv_table_names if tables[name].width}

    with stage_files(directory) as staging_directory:
        (staging_directory / TABLES_DIRECTORY).mkdir()
        for filename, table in parquet_tables.items():
            (staging_directory / filename).write_bytes(to_parquet_bytes(table))
        for filename, table in csv_tables.items():
            write_table(table, staging_directory / filename)
        (staging_directory / REPORT_FILENAME).write_bytes(report_html)
        editable_filenames = list(csv_tables)
        if record.provenance.options:
            config_text = format_config_file(record.kind, record.provenance.options, directory)
            (staging_directory / CONFIG_FILENAME).write_bytes(config_text.encode())
            editable_filenames.append(CONFIG_FILENAME)
        filenames = [*parquet_tables, *editable_filenames]
        if predictor is not None and _try_write_model(predictor, record, staging_directory / MODEL_FILENAME):
            filenames.append(MODEL_FILENAME)
        digests = {filename: compute_sha256((staging_directory / filename).read_bytes()) for filename in filenames}
        manifest = RunManifest(run_id=record.provenance.run_id, files=digests)
        document = serialize_record(record) | to_json_value(manifest)
        (staging_directory / RESULT_FILENAME).write_bytes(RUN_FORMAT.serialize(document))

        def is_unmodified(path: Path) -> bool:
            if path.name == REPORT_FILENAME:
                return is_unmodified_report(path)
            return compute_sha256(path.read_bytes()) in (previous_digests.get(path.name), digests[path.name])

        for filename in (*editable_filenames, REPORT_FILENAME):
            existing_path = directory / filename
            if existing_path.is_file() and not is_unmodified(existing_path):
                (staging_directory / filename).unlink()
                logger.warning("%s has been edited, and is kept. Remove it to get a new one.", existing_path)


def has_result_file(directory: Path) -> bool:
    """Return whether `directory` holds a finished run."""
    return resolve_committed_path(directory, RESULT_FILENAME).is_file()


def read_result_json(directory: Path) -> dict[str, Any]:
    """Return the verified body of `result.json`, which has the keys of `RunDocument` and `RunManifest`."""
    if not has_result_file(directory):
        raise _make_missing_run_error(directory)
    path = resolve_committed_path(directory, RESULT_FILENAME)
    with translate_read_errors(path):
        return RUN_FORMAT.parse(path.read_bytes(), path)


def read_manifest(directory: Path) -> RunManifest:
    """Return the ID of the run in `directory`, and the digests of its files."""
    body = read_result_json(directory)
    with translate_read_errors(directory / RESULT_FILENAME):
        return msgspec.convert(body, RunManifest)


def read_predictor(run_path: Path, trust: Sequence[str] = ()) -> Predictor | None:
    """Load the model from a run directory or a model file. Return None if the run has no model."""
    if _is_model_file(run_path):
        return _read_model_file(run_path, trust)
    manifest = read_manifest(run_path)
    if MODEL_FILENAME not in manifest.files:
        return None
    # The model is parsed before its digest is checked, because a parse error is more specific.
    predictor = _read_model_file(resolve_committed_path(run_path, MODEL_FILENAME), trust)
    _read_verified_bytes(run_path, MODEL_FILENAME, manifest)
    return migrate_predictor(predictor, lambda: read_record(run_path))


def read_record(run_path: Path) -> RunRecord:
    """Load the record of a run directory, or the partial record that a model file holds."""
    if _is_model_file(run_path):
        return _read_model_record(run_path)
    body = read_result_json(run_path)
    with translate_read_errors(run_path / RESULT_FILENAME):
        document = migrate_run_document(msgspec.convert(body, RunDocument), stored_keys=body)
        manifest = msgspec.convert(body, RunManifest)
    tables = {
        name: pl.read_parquet(_read_verified_bytes(run_path, _get_table_path(name), manifest))
        for name in RunTables.__struct_fields__
        if _get_table_path(name) in manifest.files
    }
    with translate_read_errors(run_path / RESULT_FILENAME):
        return migrate_record(decode_run_record(document, RunTables(**tables)))


def _read_model_file(path: Path, trust: Sequence[str]) -> Predictor:
    return migrate_profile(read_model(path, trust), lambda: read_model_document(path).about.rows)


def _get_table_path(table_name: str) -> str:
    return f"{TABLES_DIRECTORY}/{table_name}.parquet"


def _is_model_file(path: Path) -> bool:
    return path.is_file() and path.suffix == Path(MODEL_FILENAME).suffix


def _try_write_model(predictor: Predictor, record: RunRecord, path: Path) -> bool:
    """Write the model file and return True, or log a warning and return False if the model is not serializable."""
    try:
        write_model(predictor, path, encode_model_run_summary(record))
    except SerializationError as error:
        path.unlink()
        logger.warning(
            "The run is saved without its model, which cannot be stored safely (%s). To keep it, use named "
            "functions instead of lambdas, or pickle result.model.",
            error,
        )
        return False
    return True


def _make_missing_run_error(directory: Path) -> InputError:
    if (directory / IN_PROGRESS_DIRECTORY).exists():
        return InputError(f"{directory} holds an unfinished run. Run its command again to finish it.")
    if directory.is_dir():
        cause = f"has no {RESULT_FILENAME}"
    elif directory.exists():
        cause = "is not a directory"
    else:
        cause = "does not exist"
    return InputError(t"{directory} {cause}. Pass the directory that a search wrote with {Param('out')}.")


def _read_verified_bytes(directory: Path, filename: str, manifest: RunManifest) -> bytes:
    path = resolve_committed_path(directory, filename)
    with translate_read_errors(path):
        content = path.read_bytes()
        if compute_sha256(content) != manifest.files[filename]:
            raise ValueError(CHECKSUM_MISMATCH_MESSAGE)
    return content


def _read_model_record(path: Path) -> RunRecord:
    document = read_model_document(path)
    with translate_read_errors(path):
        return decode_model_record(document, run_id=compute_sha256(path.read_bytes()))
