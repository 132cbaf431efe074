"""The supported SQL dialects: the limits of each database, and its syntax for reading a column of unknown type."""

from dataclasses import dataclass
from typing import Literal

from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param

# The exponent is limited, because PostgreSQL raises an error for a number beyond the range of a DOUBLE.
NUMBER_PATTERN = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE](-[0-9]+|[+]?[0-2]?[0-9]?[0-9]))? *$"
MAX_BIGINT = 2**63 - 1


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """A target database. In its SQL fragments, `{x}` is a value of any type."""

    name: str  # As SQLGlot spells it.
    is_tested: bool  # Whether the test suite runs queries on this database.

    to_text: str  # Compares by code points, whatever the column's collation.
    to_number: str  # A DOUBLE, or NULL for NaN and for text that is not a number. Never an error.
    is_text: str
    to_iso_text: str | None = None  # For dates, with the UTC offset if the type has a zone. By default, `to_text`.
    # An optional faster path for temporal types: the seconds since 1970-01-01, or NULL for any other type, and the
    # condition that the type has a time zone.
    to_epoch_seconds: tuple[str, str] | None = None
    find: str = "INSTR({x}, {substring})"  # The 1-based index of the first occurrence, or 0.
    least: str = "LEAST"
    greatest: str = "GREATEST"
    # Whether a timestamp column is shown in the connection's time zone, with nothing to tell it from a local time.
    hides_time_zone: bool = False

    unquoted_case: Literal["lower", "upper"] | None = None  # None if identifiers are case-insensitive.
    max_identifier_length: int = 10**6
    truncates_identifiers: bool = False  # Whether a longer identifier is cut to that many bytes, without an error.
    max_columns: int  # Per SELECT.
    max_statement_bytes: int
    max_cte_count: int = 10**6
    max_case_depth: int = 24  # The limit on nested CASE expressions.
    # Whether an inner product of lists is several times faster than a sum of products, and ABS than GREATEST.
    is_vectorized: bool = False


_DIALECTS = (
    Dialect(
        name="sqlite",
        is_tested=True,
        to_text="CAST({x} AS TEXT) COLLATE BINARY",
        # The comparison converts text to a number only if all of it is one. CAST alone reads '' and 'NA' as 0.
        to_number="CASE WHEN CAST({x} AS NUMERIC) = {x} THEN CAST({x} AS REAL) END",
        is_text="TYPEOF({x}) = 'text'",
        least="MIN",
        greatest="MAX",
        max_columns=2000,
        max_statement_bytes=10**9,
        max_case_depth=16,
    ),
    Dialect(
        name="duckdb",
        is_tested=True,
        to_text="CAST({x} AS TEXT)",
        to_number="NULLIF(TRY_CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        is_text="(TYPEOF({x}) = 'VARCHAR' OR TYPEOF({x}) LIKE 'ENUM%')",
        to_epoch_seconds=(
            "CASE WHEN TYPEOF({x}) = 'TIMESTAMP WITH TIME ZONE' THEN EPOCH(TRY_CAST({x} AS TIMESTAMPTZ)) "
            "WHEN TYPEOF({x}) IN ('DATE', 'TIMESTAMP', 'TIMESTAMP_S', 'TIMESTAMP_MS', 'TIMESTAMP_NS') "
            "THEN EPOCH(TRY_CAST({x} AS TIMESTAMP)) END",
            "TYPEOF({x}) = 'TIMESTAMP WITH TIME ZONE'",
        ),
        max_columns=10_000,
        max_statement_bytes=10**9,
        is_vectorized=True,
    ),
    Dialect(
        name="postgres",
        is_tested=True,
        to_text="CAST({x} AS TEXT)",
        to_number=("CASE WHEN CAST({x} AS TEXT) ~ '" + NUMBER_PATTERN + "' THEN CAST(CAST({x} AS TEXT) AS FLOAT8) END"),
        is_text="JSON_TYPEOF(TO_JSON({x})) = 'string' AND CAST(PG_TYPEOF({x}) AS TEXT) NOT LIKE 'timestamp%'",
        to_iso_text="(TO_JSON({x}) #>> '{{}}')",  # Unlike a cast, this ignores the DateStyle setting.
        find="STRPOS({x}, {substring})",
        unquoted_case="lower",
        max_identifier_length=63,
        truncates_identifiers=True,
        max_columns=1600,
        max_statement_bytes=10**9,
    ),
    Dialect(
        name="mysql",
        is_tested=True,
        to_text="CONVERT({x} USING utf8mb4) COLLATE utf8mb4_bin",
        to_number="CASE WHEN CONVERT({x} USING utf8mb4) REGEXP '" + NUMBER_PATTERN + "' THEN CAST({x} AS DOUBLE) END",
        is_text="CHARSET({x}) <> 'binary'",
        hides_time_zone=True,
        max_identifier_length=255,  # For an alias.
        max_columns=2000,
        max_statement_bytes=16 * 2**20,  # MariaDB's default max_allowed_packet.
        max_cte_count=60,  # MariaDB nests at most 63 SELECTs.
    ),
    Dialect(
        name="tsql",
        is_tested=False,
        to_text="CAST({x} AS NVARCHAR(4000)) COLLATE Latin1_General_100_BIN2",
        # TRY_CAST reads '' as 0.
        to_number="CASE WHEN CAST({x} AS NVARCHAR(4000)) LIKE '%[0-9]%' THEN TRY_CAST({x} AS FLOAT) END",
        # SQL_VARIANT_PROPERTY rejects NVARCHAR(MAX), so this tests whether the stored bytes are those of the text.
        is_text=(
            "CAST({x} AS VARBINARY(8000)) IN (CAST(CAST({x} AS VARCHAR(4000)) AS VARBINARY(8000)), "
            "CAST(CAST({x} AS NVARCHAR(4000)) AS VARBINARY(8000)))"
        ),
        to_iso_text="CONVERT(NVARCHAR(4000), {x}, 121)",
        find="CHARINDEX({substring}, {x})",
        max_identifier_length=128,
        max_columns=4096,
        max_statement_bytes=65_536 * 4096 // 2,  # 65,536 network packets of the default size, in UTF-16.
        max_case_depth=10,
    ),
    Dialect(
        name="snowflake",
        is_tested=False,
        to_text="TO_VARCHAR({x})",
        # TO_DOUBLE takes a BOOLEAN only inside a VARIANT, which also keeps every digit of a FLOAT.
        to_number=(
            "CASE WHEN TRY_TO_DOUBLE(TO_VARCHAR({x})) <> CAST('NaN' AS DOUBLE) THEN TO_DOUBLE(TO_VARIANT({x})) END"
        ),
        is_text="TYPEOF(TO_VARIANT({x})) = 'VARCHAR'",
        find="CHARINDEX({substring}, {x})",
        unquoted_case="upper",
        max_identifier_length=255,
        max_columns=1000,
        max_statement_bytes=10**9,  # A query above 1 MB runs, but is truncated in the query history.
    ),
    Dialect(
        name="bigquery",
        is_tested=False,
        to_text="CAST({x} AS STRING)",
        # Even SAFE_CAST rejects a query that casts a BOOL column to FLOAT64, so every type is read through its text.
        to_number=(
            "CASE WHEN NOT IS_NAN(SAFE_CAST(CAST({x} AS STRING) AS FLOAT64)) "
            "THEN SAFE_CAST(CAST({x} AS STRING) AS FLOAT64) END"
        ),
        is_text="SUBSTRING(FORMAT('%T', {x}), 1, 1) IN ('\"', \"'\")",  # %T formats a value as a literal.
        find="STRPOS({x}, {substring})",
        max_identifier_length=300,
        max_columns=10_000,
        max_statement_bytes=1_000_000,
    ),
    Dialect(
        name="databricks",
        is_tested=False,
        to_text="CAST({x} AS STRING)",
        to_number="NULLIF(TRY_CAST({x} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        is_text="TYPEOF({x}) RLIKE '^(string|varchar|char)'",
        to_iso_text=(
            "CASE WHEN TYPEOF({x}) = 'timestamp' "
            "THEN DATE_FORMAT(TRY_CAST({x} AS TIMESTAMP), 'yyyy-MM-dd HH:mm:ss.SSSxxx') ELSE CAST({x} AS STRING) END"
        ),
        max_identifier_length=255,
        max_columns=10_000,
        max_statement_bytes=16 * 2**20,
    ),
)
KNOWN_DIALECTS = {dialect.name: dialect for dialect in _DIALECTS}
DIALECT_ALIASES = {
    "postgresql": "postgres",
    "sqlserver": "tsql",
    "mssql": "tsql",
    "sqlite3": "sqlite",
    "mariadb": "mysql",
}


def resolve_dialect(requested_name: str | None) -> Dialect:
    """Return the dialect with this name or alias, ignoring case and punctuation."""
    valid_names = ", ".join(KNOWN_DIALECTS)
    if requested_name is None:
        raise InputError(t"{Param('dialect')} is required for SQL. Choose from {valid_names}.")
    normalized_name = "".join(filter(str.isalnum, str(requested_name).lower()))
    name = DIALECT_ALIASES.get(normalized_name, normalized_name)
    if name not in KNOWN_DIALECTS:
        suggestion = format_suggestion(str(requested_name), list(KNOWN_DIALECTS))
        raise InputError(
            t'{Param("dialect")} must be a supported SQL dialect, got "{requested_name}". {suggestion} '
            t"For another database, export to ONNX or use predict."
        )
    return KNOWN_DIALECTS[name]
