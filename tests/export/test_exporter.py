"""The structure of the exported files, and the errors of `export`."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import onnx
import polars as pl
import pytest
import sqlglot
from sklearn.tree import DecisionTreeRegressor

import foldwise as fw
from foldwise.export import exporter
from foldwise.export.graph import encoding
from foldwise.export.sql import query_builder
from foldwise.export.sql.dialects import KNOWN_DIALECTS
from foldwise.utils.exceptions import InputError


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.normal(size=80), "area": rng.choice(["north", "south"], 80)})
    table = table.with_columns(day=pl.Series(rng.integers(0, 999, 80)).cast(pl.Date), y=pl.col("x") > 0.2)
    network = fw.NetClassifier(hidden=(2,), activation="tanh", members=1, embedding="robust")
    return fw.evaluate(table, "y", model=network, k=2)


def list_tensor_types(value_infos):
    return [(value_info.name, onnx.helper.printable_type(value_info.type)) for value_info in value_infos]


def test_onnx_export_uses_standard_operators_and_has_metadata(result, tmp_path):
    model = onnx.load(result.export(tmp_path / "model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {"", "ai.onnx.ml"}
    expected_inputs = [("x", "DOUBLE, rowsx1"), ("area", "STRING, rowsx1"), ("day", "DOUBLE, rowsx1")]
    assert list_tensor_types(model.graph.input) == expected_inputs
    assert list_tensor_types(model.graph.output) == [("probabilities", "DOUBLE, rowsx2")]
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["classes"] == [False, True]
    assert metadata["inputs"] == {"x": "number", "area": "category", "day": "date"}


@pytest.mark.parametrize("dialect", ["tsql", "snowflake", "bigquery", "databricks"])
def test_sql_export_parses_as_one_select_in_other_dialects(result, dialect, tmp_path):
    query_text = result.export(tmp_path / "model.sql", dialect=dialect, table="risk.loans").read_text()
    assert ("N'north'" in query_text) == (dialect == "tsql")
    (query,) = sqlglot.parse(query_text, dialect)
    assert query.named_selects == ["row", "prediction", "probability_False", "probability_True"]
    table_names = [f"{table.db}.{table.name}" for table in query.find_all(sqlglot.exp.Table) if table.db]
    assert table_names == ["RISK.LOANS" if dialect == "snowflake" else "risk.loans"]


@pytest.mark.parametrize("dialect", ["postgres", "tsql"])
def test_sql_export_does_not_repeat_operands_of_least_and_greatest(result, dialect, tmp_path):
    sqlite_text = result.export(tmp_path / "sqlite.sql", dialect="sqlite").read_text()
    query_text = result.export(tmp_path / "model.sql", dialect=dialect).read_text()
    assert query_text.count("GREATEST(") == sqlite_text.count("MAX(") > 0
    assert query_text.count("EXP(") == sqlite_text.count("EXP(")


def test_sqlite_query_fails_on_table_without_feature_column(result, tmp_path):
    query = result.export(tmp_path / "model.sql", dialect="sqlite").read_text()
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE data (x, day)")
        with pytest.raises(sqlite3.OperationalError, match="area"):
            connection.execute(query)


@pytest.mark.parametrize(("file_name", "options"), [("model.onnx", {}), ("model.sql", {"dialect": "sqlite"})])
def test_export_overwrites_only_unmodified_export_without_force(result, tmp_path, file_name, options):
    path = result.export(tmp_path / file_name, **options)
    exported_bytes = result.export(path, **options).read_bytes()
    edited_bytes = b"-- user comment\n" + exported_bytes
    path.write_bytes(edited_bytes)
    with pytest.raises(InputError, match="force"):
        result.export(path, **options)
    assert path.read_bytes() == edited_bytes
    assert result.export(path, force=True, **options).read_bytes() == exported_bytes


def test_export_writes_nothing_when_verification_fails(result, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "SOFT_CLIP_COEFFICIENT", 1.0)
    with pytest.raises(InputError, match="disagrees with predict"):
        result.export(tmp_path / "model.sql", dialect="sqlite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sign", [1, -1])
def test_unbalanced_tree_exports_within_nesting_limit(tmp_path, monkeypatch, sign):
    exponents = np.tile(np.arange(12.0), 4)
    table = pl.DataFrame({"x": np.append(sign * exponents, np.nan), "y": np.append(4**exponents, 1)})
    result = fw.evaluate(table, "y", model=DecisionTreeRegressor(), k=2, group="none")
    assert result.model.estimators_[0].get_depth() >= 11
    monkeypatch.setitem(KNOWN_DIALECTS, "sqlite", replace(KNOWN_DIALECTS["sqlite"], max_case_depth=2))
    assert result.export(tmp_path / "model.sql", dialect="sqlite").exists()  # The export checks it against `predict`.


@pytest.mark.parametrize("limit_name", ["MAX_WEIGHTS", "max_columns", "max_statement_bytes"])
def test_sql_export_rejects_model_beyond_limit(result, tmp_path, monkeypatch, limit_name):
    if limit_name == "MAX_WEIGHTS":
        monkeypatch.setattr(query_builder, limit_name, 5)
    else:
        monkeypatch.setitem(KNOWN_DIALECTS, "sqlite", replace(KNOWN_DIALECTS["sqlite"], **{limit_name: 5}))
    with pytest.raises(InputError, match=r"limit.* is 5\..*compact=True"):
        result.export(tmp_path / "model.sql", dialect="sqlite")


@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("model.txt", {}, r"\.onnx or \.sql"),
        ("model.sql", {}, "^dialect is required"),
        ("model.sql", {"dialect": "postgress"}, 'Did you mean "postgres"'),
        *(
            ("model.sql", {"dialect": name}, f'supported SQL dialect, got "{name}"')
            for name in ("clickhouse", "oracle", "teradata", "drill", "dremio", "druid")
        ),
        ("model.sql", {"dialect": "sqlite", "table": "risk."}, "^table must be"),
        ("model.onnx", {"table": "loans"}, "for SQL"),
    ],
)
def test_export_rejects_invalid_arguments(result, tmp_path, file_name, options, message):
    with pytest.raises(InputError, match=message):
        result.export(tmp_path / file_name, **options)


def test_export_names_extra_to_install_when_library_is_missing(result, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"foldwise\[export\]"):
        result.export(tmp_path / "model.onnx")
