import polars as pl
import pytest

from foldwise.io import load_table


def test_variants_in_case_and_whitespace_merge_into_most_frequent_spelling(load_cells, parse_cells):
    cells = ["not fire", "not fire ", "Not  Fire", "fire", "?"]
    assert parse_cells(cells) == ["not fire"] * 3 + ["fire", None]
    assert load_cells(cells).notes[0].parameters == ("keep_case",)
    assert parse_cells(cells, keep_case=True)[2] == "Not Fire"


def test_trailing_period_and_full_width_letters_add_no_category(load_cells):
    full_width_no = "\N{FULLWIDTH LATIN SMALL LETTER N}\N{FULLWIDTH LATIN SMALL LETTER O}"
    assert load_cells([">50K", ">50K.", "no", "no", full_width_no]).columns["x"].categories == (">50K", "no")


def test_unique_strings_are_text_unless_declared_categorical(load_cells):
    cells = [f"name {first_letter}{second_letter}" for first_letter in "abcdef" for second_letter in "uvwxyz"]
    assert load_cells(cells).columns["x"].kind == "text"
    assert load_cells(cells * 3).columns["x"].kind == "category"
    assert load_cells(cells, categorical="x").columns["x"].kind == "category"


@pytest.mark.parametrize(("frequent_count", "expected_kind"), [(10, "category"), (3, "category"), (1, "text")])
def test_long_tailed_column_is_categorical_with_several_frequent_values(frequent_count, expected_kind):
    merchants = [f"shop {index % frequent_count}" if index < 200 else f"stall {index}" for index in range(1000)]
    assert load_table(pl.DataFrame({"merchant": merchants})).columns["merchant"].kind == expected_kind
