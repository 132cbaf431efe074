import pytest

from foldwise.utils.messages import Message, Param
from foldwise.web.forms.message_labels import render_field_error, render_with_labels


@pytest.mark.parametrize(
    ("param", "expected"),
    [
        (Param("k"), "“Number of folds”"),
        (Param("given"), "“Predefined folds”"),
        (Param("date_order", "dmy"), "“Date order” set to “Day, month, year”"),
        (Param("drop", ["a", "b"]), "“Excluded columns” set to “a, b”"),
        (Param("compact", True), "“Compact model”"),
        (Param("prune", False), "“Prune” set to “No”"),
        (Param("stratify", False), "“No stratification”"),
        (Param("out"), "“Run name”"),
        (Param("swarm.inertia"), "“Inertia”"),
        # The app has no control for this.
        (Param("trust", "a.B"), "--trust a.B"),
    ],
)
def test_render_with_labels_spells_parameter_as_its_field(param, expected):
    assert render_with_labels(Message(param)) == expected


def test_render_with_labels_escapes_unprintable_characters():
    assert render_with_labels(Message("a\x1b\udcff")) == r"a\x1b\udcff"


def test_render_field_error_omits_subject_only_beneath_its_own_control():
    message = Message(t"{Param('k')} must be an integer >= 2, got 1.")
    assert render_field_error(message, "k") == "Must be an integer >= 2, got 1."
    assert render_field_error(message, "repeats") == "“Number of folds” must be an integer >= 2, got 1."
