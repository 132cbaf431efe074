"""Reading a million rows beside `polars.read_database`: `python benchmarks/databases.py [BACKEND]...`.

The backends are sqlite, duckdb, postgres and mariadb. The servers are those of the tests, on loopback.
"""

import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import duckdb
import polars as pl
import sqlalchemy as sa

import foldwise as fw
from foldwise.io.database.connection import execute_sql, open_transaction

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from database_servers import serve_mariadb, serve_postgres

ROW_COUNT = 1_000_000
QUERY = "SELECT * FROM loans"
CREATE_TABLE = (
    "CREATE TABLE loans (id BIGINT, age INTEGER, income DOUBLE PRECISION, ratio DOUBLE PRECISION, "
    "amount DECIMAL(10, 2), region VARCHAR(9), risk VARCHAR(9), opened DATE)"
)
SELECT_VALUES = (
    "SELECT n, 18 + n % 60, n % 9973 * 1.37, n % 1009 / 1009.0, n % 50000 / 100.0, "
    "CASE n % 3 WHEN 0 THEN 'north' WHEN 1 THEN 'south' ELSE 'west' END, "
    "CASE n % 7 WHEN 0 THEN 'bad' ELSE 'good' END"
)
DATE_AND_SOURCE_BY_BACKEND = {
    "sqlite": "date('2020-01-01', (n % 1500) || ' days') FROM "
    f"(WITH RECURSIVE t (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM t WHERE n < {ROW_COUNT}) SELECT n FROM t)",
    "duckdb": f"DATE '2020-01-01' + (n % 1500)::INT FROM generate_series(1, {ROW_COUNT}) t (n)",
    "postgres": f"DATE '2020-01-01' + n % 1500 FROM generate_series(1, {ROW_COUNT}) n",
    "mariadb": f"DATE '2020-01-01' + INTERVAL n % 1500 DAY FROM (SELECT seq AS n FROM seq_1_to_{ROW_COUNT}) t",
}
REPEAT_COUNT_BY_BACKEND = {"sqlite": 1, "duckdb": 5, "postgres": 1, "mariadb": 1}


@contextmanager
def create_database(backend):
    """Yield the URL of a database that has the table `loans`."""
    servers = {"postgres": serve_postgres, "mariadb": serve_mariadb}
    with tempfile.TemporaryDirectory() as directory:
        server = servers[backend]() if backend in servers else nullcontext(f"{backend}:///{directory}/loans.db")
        with server as url:
            with open_transaction(url, is_writable=True) as connection:
                execute_sql(connection, CREATE_TABLE)
                execute_sql(connection, f"INSERT INTO loans {SELECT_VALUES}, {DATE_AND_SOURCE_BY_BACKEND[backend]}")
            yield url


def read_with_polars(url):
    """Read with polars alone: through SQLAlchemy, or through DuckDB's own connection, as foldwise does."""
    if url.startswith("duckdb"):
        connection = duckdb.connect(sa.make_url(url).database, read_only=True)
    else:
        connection = sa.create_engine(url, poolclass=sa.NullPool).connect()
    with connection:
        return pl.read_database(QUERY, connection)


def read_with_foldwise(url):
    """Read and parse, as every command does."""
    return fw.read_table(url, query=QUERY)


def measure_cpu_seconds(read, url):
    """Return the CPU time of one read in this process, on all threads."""
    start = time.process_time()
    frame = read(url)
    seconds = time.process_time() - start
    assert frame.height == ROW_COUNT
    return seconds


def main():
    """Print a Markdown table of the shortest CPU times."""
    fw.read_table  # noqa: B018  # The import is lazy, and is not part of a read.
    print("| Database | `polars.read_database` | `fw.read_table` | Ratio |\n|---|---|---|---|")
    for backend in sys.argv[1:] or DATE_AND_SOURCE_BY_BACKEND:
        with create_database(backend) as url:
            polars_seconds, foldwise_seconds = (
                min(measure_cpu_seconds(read, url) for _ in range(REPEAT_COUNT_BY_BACKEND[backend]))
                for read in (read_with_polars, read_with_foldwise)
            )
        ratio = foldwise_seconds / polars_seconds
        print(f"| {backend} | {polars_seconds:.2f} s | {foldwise_seconds:.2f} s | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
