"""The format of a checkpoint: a SQLite database with one header and a row for each finished job."""

from typing import Any

from msgspec import Struct, field

from foldwise.persistence.serialization import DocumentFormat

CHECKPOINT_FORMAT = DocumentFormat("foldwise journal", version=1)
# The columns of a job are its `JobMetadata`, four consecutive .npy arrays, and a zip archive of its fitted models.
CREATE_TABLES_SQL = """
    CREATE TABLE IF NOT EXISTS run (header BLOB);
    CREATE TABLE IF NOT EXISTS jobs (key TEXT PRIMARY KEY, checksum INTEGER, facts BLOB, arrays BLOB, networks BLOB);
"""


class CheckpointHeader(Struct, frozen=True, kw_only=True):
    """The run to which the jobs belong."""

    data_fingerprint: str = field(name="data", default="")
    run_id: str = field(name="settings", default="")
    software_fingerprint: str = field(name="software", default="")
    command: str = field(name="command", default="")


class JobMetadata(Struct, array_like=True):
    """The JSON part of a job's result, stored as a list in this order."""

    errors: list[str | None]
    elapsed_seconds: float
    components: list[dict[str, Any]]
