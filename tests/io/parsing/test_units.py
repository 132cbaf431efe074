import polars as pl
import pytest

import foldwise as fw
from foldwise.io import Column
from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize(
    ("cells", "expected_numbers", "expected_unit"),
    [
        (["142 bhp", "90 bhp", "75 BHP", "bhp", "null bhp", "NA"], [142, 90, 75, None, None, None], "bhp"),
        (["1,5 kg", "2 kg", "900 g", "0"], [1.5, 2, 0.9, 0], "kg"),
        (["12,500.5 km", "1,200,000 km", "80 km"], [12_500.5, 1_200_000, 80], "km"),
        (["12 500 km", "1 200 km", "80 km"], [12_500, 1200, 80], "km"),
        (["85m²", "120m²", "47.5m²"], [85, 120, 47.5], "m2"),
        (["850 sq. ft.", "1200 sq. ft.", "990 sq ft"], [850, 1200, 990], "sq. ft."),
        (["-3.5°C", "12°C", "20 °C"], [-3.5, 12, 20], "°C"),
        (["5.1 L/100km", "7 L/100km", "6.4 L/100km"], [5.1, 7, 6.4], "L/100km"),
        (["1 Jahr", "2 Jahre", "7 Jahre"], [1, 2, 7], "Jahre"),
        (["8GB", "512GB", "1TB"], [8, 512, 1000], "GB"),
        (["2h 50m", "19h", "45m", "-1h 30m"], [10_200, 68_400, 2700, -5400], "s"),
        (["1 hr 30 mins", "2 hrs", "1 day, 2 hrs", "1h05", "PT2H1M"], [5400, 7200, 93_600, 3900, 7260], "s"),
        (["2 Std. 5 Min.", "1 Std.", "50 Min."], [7500, 3600, 3000], "s"),
        (["2時間50分", "1時間", "5分"], [10_200, 3600, 300], "s"),
        (["5'6", "6'", "5' 3\""], [5.5, 6, 5.25], "'"),
        (["$1.2M", "$850K", "$950", "$15K"], [1_200_000, 850_000, 950, 15_000], ""),
        (["1.5 m", "20 m", "3 m"], [1.5, 20, 3], "m"),
    ],
)
def test_numbers_with_units_are_converted_to_base_unit(
    load_cells, coerce_table, cells, expected_numbers, expected_unit
):
    table = load_cells(cells)
    column = table.columns["x"]
    assert (column.kind, column.units[0]) == ("number", expected_unit)
    assert table.get_column("x").to_list() == pytest.approx(expected_numbers)
    stored_column = Column.from_json(column.to_json())
    for cell, expected in zip(cells, expected_numbers, strict=True):
        assert coerce_table(pl.DataFrame({"x": [cell]}), [stored_column]).frame.item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["36 months", "60 months"],
        ["3G", "4G", "5G"],
        ["1st", "2nd", "3rd", "4th"],
        ["1 pm", "2 pm", "12 pm"],
        ["0 None"] * 50 + ["1 Mild", "2 Severe"],
        ["1 year", "2 years", "3 years", "10+ years", "< 1 year"],
        ["1 bed 1 bath", "2 bed 1 bath", "3 bed 2 bath"],
        [f"{row}{seat}" for row in range(1, 30) for seat in "ABCD"] * 3,
        [f"{number}X" for number in range(1000, 1040)],
        [f"{number:03}g" for number in range(15)],
    ],
)
def test_codes_with_suffixes_are_not_numbers(load_cells, cells):
    table = load_cells(cells)
    assert not table.columns["x"].units
    assert table.get_column("x").to_list() == cells


def test_rare_inconvertible_unit_is_missing_with_note(load_cells):
    table = load_cells([*(f"{number} kmpl" for number in range(10, 30)), "17.3 km/kg"])
    assert table.get_column("x").to_list() == [*range(10, 30), None]
    assert any('not numbers in "kmpl" were read as missing (1 in all: "17.3 km/kg")' in note for note in table.notes)


def test_new_data_is_converted_to_training_unit_or_rejected(load_cells, coerce_table):
    columns = [load_cells(["5 min", "12 min", "90 min"]).columns["x"]]
    new_data = pl.DataFrame({"x": ["2 h", "1h 5m", "1:30:00", "7", None]})
    assert coerce_table(new_data, columns).get_column("x").to_list() == pytest.approx([120, 65, 90, 7, None])
    with pytest.raises(InputError, match=r'row 2, column "x": "3 kg" is not a number in "min"'):
        coerce_table(pl.DataFrame({"x": ["1 min", "3 kg"]}), columns)


def test_options_override_unit_inference(load_cells, parse_cells):
    assert load_cells(["1 kg", "2 kg", "3 kg"], categorical="x").columns["x"].kind == "category"
    assert parse_cells(["36 months", "60 months", "unknown"], numeric="x") == [36, 60, None]


def test_saved_model_reads_units_and_fiscal_years_as_training_did(tmp_path):
    power = pl.int_range(60, 120, eager=True)
    year = 2001 + power % 11
    table = pl.select(power=pl.format("{} bhp", power), year=pl.format("{}/{}", year, year + 1), y=power + 0.5 * year)
    fw.evaluate(table, "y", model="linear", k=2, out=tmp_path / "run")
    model = fw.load(tmp_path / "run").model
    expected = model.predict(pl.DataFrame({"power": [100], "year": [2010]}))
    assert model.predict({"power": "74.57 kW", "year": "2010-11"}) == pytest.approx(expected, rel=1e-5)
