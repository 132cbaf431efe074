"""An export reads the raw values of a column as `predict` does, or is rejected with the column's name."""

import os
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pyreadstat
import pytest

import foldwise as fw
from foldwise.export.sql import reader_verification
from foldwise.utils.exceptions import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROW_COUNT = 90
RNG = np.random.default_rng(0)
AMOUNTS = (RNG.normal(size=ROW_COUNT) * 10.0 ** RNG.integers(1, 7, ROW_COUNT)).round(2).tolist()
TIMES = [datetime(1965, 1, 1) + timedelta(minutes=minutes) for minutes in RNG.integers(0, 3e7, ROW_COUNT).tolist()]
RECENT_TIMES = pl.Series([datetime(2021, 1, 1) + timedelta(hours=199 * index) for index in range(ROW_COUNT)])
SWAPPED_SEPARATORS = str.maketrans(",.", ".,")


def repeat_cells(*cells):
    return [cells[index % len(cells)] for index in range(ROW_COUNT)]


def format_times(pattern):
    if os.name == "nt":  # Its flag for no padding differs.
        pattern = pattern.replace("%-", "%#")
    return [*(time.strftime(pattern) for time in TIMES[2:]), "", "n/a"]


TEXT_COLUMNS = {
    "markers": [*map(str, AMOUNTS[7:]), "", " ", "NA", "#DIV/0!", ".a", "#####", "\N{EM DASH}"],
    "decimal_comma": [f"{amount:,.2f}".translate(SWAPPED_SEPARATORS) for amount in AMOUNTS],
    "currency": [f"${amount:,.2f}" if amount > 0 else f"(${-amount:,.2f})" for amount in AMOUNTS],
    "unit": [f"{abs(amount):.0f} kg" for amount in AMOUNTS],
    "percent": [f"{abs(amount) % 30:.1f}%" for amount in AMOUNTS],
    "spellings": repeat_cells(
        "Acme Ltd",
        "Acme Ltd",
        "ACME  Ltd.",
        "-",
        "Köln",
        "KÖLN",
        "\N{FULLWIDTH LATIN CAPITAL LETTER B}olt",
        "Bolt",
        "Koln",
    ),
    "signs": repeat_cells("+", "-", "?"),
    "iso": format_times("%Y-%m-%dT%H:%M:%S.250"),
    "day_first": format_times("%d.%m.%Y"),
    "month_first": format_times("%-m/%-d/%Y %-I:%M %p"),
    "short_year": format_times("%d-%b-%y"),
    "long_names": format_times("%A, %B %-d, %Y"),
    "compact": format_times("%Y%m%d"),
    "months": format_times("%Y-%m"),
    "quarters": [f"{time.year}Q{1 + time.month // 4}" for time in TIMES],
    "offsets": [
        f"{time:%Y-%m-%d %H:%M}{offset}"
        for time, offset in zip(TIMES, repeat_cells("Z", "-03:30", "+0100"), strict=True)
    ],
}


def fit_linear(table, **options):
    target = pl.Series("y", np.random.default_rng(1).normal(size=len(table)))
    return fw.evaluate(table.with_columns(target), "y", model="linear", k=2, group="none", importance=False, **options)


def export_query(result, engine, tmp_path, **options):
    return result.export(tmp_path / "model.sql", dialect=engine.name, **options).read_text(encoding="utf-8")


def assert_same_predictions(actual, expected):
    assert expected["prediction"].n_unique() > 1
    np.testing.assert_allclose(actual["prediction"], expected["prediction"], atol=1e-5 * expected["prediction"].std())


@cache
def fit_text_columns():
    table = pl.DataFrame(TEXT_COLUMNS)
    result = fit_linear(table)
    schema = result._predictor.schema
    assert schema.feature_names == tuple(TEXT_COLUMNS)
    assert list(schema.categories) == ["spellings", "signs"]
    return result, table


def test_sql_reads_training_formats_as_text_and_as_native_types(engine, tmp_path):
    result, table = fit_text_columns()
    result.save(tmp_path / "run")
    query = export_query(fw.load(tmp_path / "run"), engine, tmp_path)
    expected = result.predict(table)
    assert_same_predictions(engine.run_query(query, table, utc_offset_hours=11), expected)

    (parsed,) = result._predictor.schema.read_chunks(table)
    typed_table = table.with_columns(parsed.frame.drop("offsets", "percent"))
    assert_same_predictions(engine.run_query(query, typed_table, utc_offset_hours=-8), expected)


def test_export_reads_merged_spellings_and_missing_markers(assert_export_matches):
    table = pl.DataFrame({name: TEXT_COLUMNS[name] for name in ("spellings", "signs")})
    assert_export_matches(fit_linear(table), table)


def test_sql_reads_category_codes_and_compact_dates_in_numeric_types(engine, tmp_path):
    days = [int(time.strftime("%Y%m%d")) for time in TIMES]
    table = pl.DataFrame(
        {"tariff": repeat_cells(1, 2, 30, -9), "branch": repeat_cells("007", "012", "100"), "day": days}
    )
    result = fit_linear(table, categorical="tariff", missing=-9)
    query = export_query(result, engine, tmp_path)
    for sql_type in ("DECIMAL(12, 2)", "FLOAT8", "INTEGER"):
        actual = engine.run_query(query, table.cast(pl.Int64), sql_types=dict.fromkeys(table.columns, sql_type))
        assert_same_predictions(actual, result.predict(table))


def test_sql_reads_boolean_column_as_words_of_training(engine, tmp_path):
    table = pl.DataFrame({"is_owner": repeat_cells("Yes", "No", "No", None)})
    result = fit_linear(table)
    actual = engine.run_query(export_query(result, engine, tmp_path), table.select(pl.all() == "Yes"))
    assert_same_predictions(actual, result.predict(table))


def test_sql_gives_no_prediction_for_unreadable_cell(engine, tmp_path):
    table = pl.DataFrame({"x": AMOUNTS, "day": TIMES, "rate": TEXT_COLUMNS["percent"]})
    readable_row = {"x": "1.5", "day": "2024-02-29", "rate": "0.2%"}
    unreadable_cells = [("x", "12 kg"), ("x", "1,5"), ("x", "1e999"), ("rate", "0.2")]
    unreadable_cells += [("day", cell) for cell in ("2023-02-29", "03/04/2024", "2024-01-01 25:00", "soon")]
    rows = pl.DataFrame([readable_row, *(readable_row | {name: cell} for name, cell in unreadable_cells)])
    predictions = engine.run_query(export_query(fit_linear(table), engine, tmp_path), rows)["prediction"]
    assert predictions.is_null().to_list() == [False] + [True] * len(unreadable_cells)


@pytest.mark.parametrize("time_zone", [None, "Asia/Kolkata", "America/New_York"])
def test_sql_does_not_depend_on_connection_time_zone(engine, time_zone, tmp_path):
    instants = RECENT_TIMES.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone or "UTC").alias("created")
    local_times = instants.dt.replace_time_zone(None)
    result = fit_linear((instants if time_zone else local_times).to_frame())
    if engine.name == "mysql" and time_zone == "America/New_York":
        with pytest.raises(InputError, match=r'"created".*UTC offset varies'):
            export_query(result, engine, tmp_path)
        return
    query = export_query(result, engine, tmp_path)
    for table in (instants.to_frame(), local_times.to_frame()):
        for utc_offset_hours in (-8, 11):
            actual = engine.run_query(query, table, utc_offset_hours=utc_offset_hours)
            assert_same_predictions(actual, result.predict(table))


@pytest.mark.parametrize("predict_exported", ["onnx", "sqlite"], indirect=True)
@pytest.mark.parametrize("time_zone", ["Europe/Berlin", "Etc/GMT+3"])
def test_export_matches_predict_for_local_calendar_features(predict_exported, time_zone):
    midnights = pl.datetime_range(datetime(2021, 1, 1), datetime(2022, 1, 1), "1d", time_zone=time_zone, eager=True)
    times = pl.concat([midnights, midnights - timedelta(milliseconds=1)]).alias("created")
    table = pl.DataFrame({"created": times, "y": 10.0 * (times.dt.weekday() == 1) + times.dt.day() / 10})
    network = fw.NetRegressor(hidden=(2,), embedding="robust", members=1)
    result = fw.evaluate(table, "y", model=network, k=2, group="none", importance=False)
    assert len(result._predictor.components[0].encoder.calendar_indicators)
    assert_same_predictions(predict_exported(result, table), result.predict(table))


@pytest.mark.parametrize("predict_exported", ["onnx"], indirect=True)
def test_onnx_takes_percentages_without_their_sign(predict_exported):
    table = pl.DataFrame({"rate": TEXT_COLUMNS["percent"]})
    result = fit_linear(table)
    numbers = table.select(pl.all().str.strip_suffix("%"))
    assert_same_predictions(predict_exported(result, numbers), result.predict(table))


@pytest.mark.parametrize(
    "cells",
    [
        [*map(str, AMOUNTS[1:]), "12-"],
        [*map(str, AMOUNTS[1:]), "\N{FULLWIDTH DIGIT ONE}\N{FULLWIDTH DIGIT TWO}"],
        [f"{index}:{index % 60:02}:30" for index in range(ROW_COUNT)],
        [f"{index % 9}h {index % 59}m" for index in range(ROW_COUNT)],
    ],
)
def test_sql_export_rejects_format_that_it_cannot_read(cells, tmp_path):
    result = fit_linear(pl.DataFrame({"x": AMOUNTS[::-1], "elapsed": cells}))
    with pytest.raises(InputError, match=r'^The feature "elapsed" cannot be exported.*drop='):
        result.export(tmp_path / "model.sql", dialect="postgres")
    assert not list(tmp_path.iterdir())


def test_sql_export_rejects_column_with_incomplete_record(tmp_path, monkeypatch):
    monkeypatch.setattr(reader_verification, "MAX_FORMAT_EXAMPLES", 3)
    with pytest.raises(InputError, match=r'"markers".*more than 3 formats'):
        fit_text_columns()[0].export(tmp_path / "model.sql", dialect="sqlite")


def test_export_rejects_value_label_that_is_another_code(tmp_path):
    table = pl.DataFrame({"children": repeat_cells(1.0, 2.0, 3.0), "y": AMOUNTS})
    path = tmp_path / "survey.sav"
    pyreadstat.write_sav(table, path, variable_value_labels={"children": {1: "0", 2: "1", 3: "more"}})
    result = fw.evaluate(path, "y", model="linear", k=2, group="none", importance=False)
    with pytest.raises(InputError, match=r'"children".*both a value label and the code'):
        result.export(tmp_path / "model.onnx")


@pytest.mark.parametrize("quote_names", [True, False])
def test_sql_finds_columns_created_with_or_without_quotes(engine, quote_names, tmp_path):
    table = pl.DataFrame({"Ref": range(ROW_COUNT), "Income": AMOUNTS, "AREA": repeat_cells("a", "b"), "day": TIMES})
    result = fit_linear(table, id="Ref")
    query = export_query(result, engine, tmp_path, table='"Loans"' if quote_names else "Loans")
    actual = engine.run_query(query, table, "Loans", quote_names=quote_names)
    assert actual["Ref"].to_list() == table["Ref"].to_list()
    assert_same_predictions(actual, result.predict(table))
    with pytest.raises(Exception, match="Income"):
        engine.run_query(query, table.drop("Income"), "Loans", quote_names=quote_names)


@pytest.mark.parametrize(("dialect", "length"), [("postgres", 32), ("tsql", 128)])
@pytest.mark.parametrize("is_class_label", [True, False])
def test_sql_export_rejects_names_beyond_identifier_limit(dialect, length, is_class_label, tmp_path):
    names = [f"{'é' * length}{suffix}" for suffix in "ab"]
    table = pl.DataFrame({"x": AMOUNTS, "z": AMOUNTS[::-1], "y": repeat_cells(*(names if is_class_label else "ab"))})
    if not is_class_label:
        table = table.rename(dict(zip("xz", names, strict=True)))
    result = fw.evaluate(table, "y", model="linear", k=2, group="none", importance=False)
    with pytest.raises(InputError, match=names[0]):
        result.export(tmp_path / "model.sql", dialect=dialect)
