import sys
import traceback

import duckdb
import polars as pl
import pytest
import sqlalchemy as sa
from databases import SERVER_BACKENDS, on_backends
from polars.testing import assert_frame_equal

import foldwise as fw
from foldwise.io import ReadOptions, iter_coerced_chunks, load_table
from foldwise.io.database import reading

TYPED_CSV = """n,price,ratio,paid,day,seen,zoned,clock,zip,amount,city,void
1,19.99,0.1,true,1969-07-20,2024-03-01 10:30:00.250,2024-03-01 23:30:00+00:00,10:30:00,01234,7,Köln,
2,,0.7,false,2024-02-29,2024-03-02 00:00:00,2024-07-01 01:00:00+00:00,23:59:59,00501,,köln,
3,0.07,,,,,,,,12,,
4,1200.10,2.5,true,2024-12-31,2024-03-03 23:59:59,2024-12-31 13:00:00+00:00,00:00:01,90210,3,Köln,
"""


def create_typed_table(database):
    zoned_type = {"mariadb": "TIMESTAMP NULL", "sqlite": "TEXT"}.get(database.backend, "TIMESTAMPTZ")
    naive_type = "DATETIME(3)" if database.backend == "mariadb" else "TIMESTAMP"
    rows = []
    for line in TYPED_CSV.splitlines()[1:]:
        cells = line.replace("+00:00", "" if database.backend == "mariadb" else "+00:00").split(",")
        rows.append(", ".join(cell if cell in ("true", "false") else f"'{cell}'" if cell else "NULL" for cell in cells))
    database.execute(
        *(["SET time_zone = '+00:00'"] if database.backend == "mariadb" else []),
        "CREATE TABLE typed (n SMALLINT, price DECIMAL(10, 2), ratio REAL, paid BOOLEAN, day DATE, "
        f"seen {naive_type}, zoned {zoned_type}, clock TIME, zip VARCHAR(9), amount VARCHAR(9), city TEXT, void INT)",
        f"INSERT INTO typed VALUES ({'), ('.join(rows)})",
    )


@pytest.mark.parametrize("query", ["typed", "-- All rows\nSELECT * FROM typed WHERE 'a:b%' LIKE 'a:%' ORDER BY n;"])
def test_typed_table_equals_its_csv(database, tmp_path, query):
    create_typed_table(database)
    (tmp_path / "typed.csv").write_text(TYPED_CSV, encoding="utf-8")
    assert_frame_equal(
        fw.read_table(database.location, query=query), fw.read_table(tmp_path / "typed.csv"), check_exact=True
    )


def test_evaluate_equals_that_of_csv_and_stores_no_password(database, tmp_path):
    frame = pl.DataFrame({"x": [index * 0.37 % 5 for index in range(60)], "y": ["a", "b", "b"] * 20})
    database.create_table("loans", frame)
    frame.write_csv(tmp_path / "loans.csv")
    expected = fw.evaluate(tmp_path / "loans.csv", "y", model="baseline", k=3)
    out = tmp_path / "run" if database.backend == "postgres" else None
    actual = fw.evaluate(database.location, "y", query="loans", model="baseline", k=3, out=out)
    assert_frame_equal(actual.predictions, expected.predictions)
    if out:
        for path in filter(lambda path: path.is_file(), out.rglob("*")):
            assert database.password.encode() not in path.read_bytes(), path


def test_chunks_cover_all_rows_with_their_offsets(database):
    database.create_table("t", pl.DataFrame({"x": [None] * 30 + list(range(70)), "key": range(100)}))
    options = ReadOptions(query="t")
    full_table = load_table(database.location, options)
    chunks = list(iter_coerced_chunks(database.location, [full_table.columns["x"]], options, ["key"], 40))
    assert len(chunks) > 2
    assert [int(chunk.frame["key"][0]) for chunk in chunks] == [chunk.row_offset for chunk in chunks]
    assert [value for chunk in chunks for value in chunk.frame["x"]] == full_table.frame["x"].to_list()


def test_unusual_table_names_and_duplicate_columns(database):
    database.create_table("Odd.name 5%; DROP", pl.DataFrame({"a": [1], "b": [2]}))
    assert fw.read_table(database.location, query="Odd.name 5%; DROP").rows() == [(1, 2)]
    assert fw.read_table(database.location, query="odd.NAME 5%; drop").rows() == [(1, 2)]
    assert fw.read_table(database.location, query="SELECT 1 AS a, 2 AS a").columns == ["a", "a_2"]


@on_backends("duckdb", "postgres", "mariadb")
def test_schema_qualified_name(database):
    database.create_table("t", pl.DataFrame({"a": [1], "b": [2]}))
    [(schema,)] = database.execute("SELECT database()" if database.backend == "mariadb" else "SELECT current_schema()")
    assert fw.read_table(database.location, query=f'{schema}."t"').height == 1


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (None, 'with `query`. Its tables are "loans"'),
        ("loan", 'no table "loan".*Did you mean "loans"'),
        ("SELECT absent FROM loans", "Cannot read from .*absent"),
        ("SELECT * FROM loans WHERE a > 5", "no rows"),
        ("DELETE FROM loans", "no table"),
        ("SELECT 1; DELETE FROM loans", "Cannot read|one SELECT"),
        ("WITH gone AS (DELETE FROM loans RETURNING a) SELECT * FROM gone", "Cannot read|one SELECT"),
    ],
)
def test_invalid_query_is_rejected_and_changes_nothing(database, query, message):
    database.create_table("loans", pl.DataFrame({"a": [1], "b": [2]}))
    with pytest.raises(fw.InputError, match=message):
        fw.read_table(database.location, query=query)
    assert database.execute("SELECT * FROM loans") == [(1, 2)]


@on_backends("sqlite")
def test_sqlite_column_of_mixed_types_across_batches(database, monkeypatch):
    monkeypatch.setattr(reading, "BATCH_CELL_COUNT", 1)
    database.execute("CREATE TABLE t (x)", "INSERT INTO t VALUES (NULL), (NULL), (1), (2), (2.5), ('')")
    assert fw.read_table(f"sqlite:///{database.location}", query="t")["x"].to_list() == [None, None, 1, 2, 2.5, None]


@on_backends("duckdb")
def test_duckdb_file_that_the_caller_has_open(database):
    with duckdb.connect(database.location) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 AS a, INTERVAL 2 MINUTE AS b, [1, 2] AS c")
        assert fw.read_table(database.location, query="t").rows() == [(1, 120, "[1, 2]")]


@on_backends("postgres")
def test_postgres_types_that_polars_rejects(database):
    query = (
        "SELECT x::numeric, 12345678901234567890123::numeric AS key, '{\"a\": 1}'::json AS document, "
        "'00000000-0000-0000-0000-000000000001'::uuid FROM (VALUES ('NaN'), ('1e40'), ('0.5')) AS t (x)"
    )
    frame = load_table(database.location, ReadOptions(query=query), raw_columns=["key"]).frame
    assert frame["x"].to_list() == [None, 1e40, 0.5]
    assert frame.row(0)[1:] == ("12345678901234567890123", '{"a": 1}', "00000000-0000-0000-0000-000000000001")


@on_backends(*SERVER_BACKENDS)
@pytest.mark.parametrize("password", ["wr0ng", "wr0ng@pa55/w:rd"])
def test_failed_login_has_no_password_in_traceback(database, password):
    url = database.location.replace(database.password, password)
    with pytest.raises(
        fw.InputError, match=r"Cannot connect to .*tester:\*\*\*@127.*(denied|authentication)"
    ) as error_info:
        fw.read_table(url, query="t")
    text = "".join(traceback.format_exception(error_info.value))
    assert "wr0ng" not in text
    assert "pa55" not in text


@on_backends("postgres")
def test_lost_connection_is_an_error_and_not_a_short_table(database):
    query = (
        "SELECT n, CASE WHEN n = 70000 THEN pg_terminate_backend(pg_backend_pid()) END FROM generate_series(1, 90000) n"
    )
    with pytest.raises(fw.InputError, match="connection was lost"):
        fw.read_table(database.location, query=query)


@on_backends("postgres")
def test_missing_driver_names_its_package(database, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    url = sa.make_url(database.location).set(drivername="postgresql+psycopg2").render_as_string(hide_password=False)
    with pytest.raises(fw.InputError, match="pip install psycopg2-binary"):
        fw.read_table(url, query="t")


def test_missing_file_is_not_created_and_query_needs_a_database(tmp_path):
    with pytest.raises(fw.InputError, match="There is no file"):
        fw.read_table(f"sqlite:///{tmp_path}/absent.db", query="t")
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.csv").write_text("a,b\n1,2\n")
    with pytest.raises(fw.InputError, match="not a SQLite or DuckDB database"):
        fw.read_table(tmp_path / "a.csv", query="t")
