import pytest

from foldwise.io import load_column, load_table
from foldwise.utils.exceptions import InputError


@pytest.mark.parametrize(
    ("targets", "label", "expected_value"), [([0.0, 1.0], "1", 1.0), ([True, False], "1", True), (["007", "7"], 7, "7")]
)
def test_resolve_category_returns_value_in_type_of_column(targets, label, expected_value):
    value = load_column(targets, "y").resolve_category("y", label)
    assert (type(value), value) == (type(expected_value), expected_value)


@pytest.mark.parametrize("label_or_code", ["Bad", " bad", "0", 0, 0.0, "0.0"])
def test_resolve_category_accepts_label_or_code(loans_path, label_or_code):
    assert load_table(loans_path).resolve_category("rating", label_or_code) == "Bad"


@pytest.mark.parametrize("label_or_code", [9, "Excellent"])
def test_resolve_category_lists_choices_for_absent_category(loans_path, label_or_code):
    with pytest.raises(InputError, match='"Bad", "Good"'):
        load_table(loans_path).resolve_category("rating", label_or_code)


def test_resolve_column_name_ignores_whitespace_and_unicode_form():
    table = load_table({"Valoración ": [1]})
    assert table.resolve_column_name("Valoracio\N{COMBINING ACUTE ACCENT}n") == "Valoración "


def test_resolve_column_name_suggests_similar_name():
    with pytest.raises(InputError, match="Did you mean"):
        load_table({"Valoración ": [1]}).resolve_column_name("valoracion")
