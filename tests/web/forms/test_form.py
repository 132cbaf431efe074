import oslex
import pytest

from foldwise.utils.messages import Message, Param
from foldwise.web.commands.specs import JOB_COMMANDS
from foldwise.web.forms.form import Form
from foldwise.web.workspace import Workspace


@pytest.fixture
def make_search_form(workspace_root):
    (workspace_root / "t.csv").touch()

    def make_form(values):
        form_values = {name: text.split("|") for name, text in (values | {"data": "t.csv", "target": "y"}).items()}
        return Form(JOB_COMMANDS["search"], form_values, Workspace(workspace_root))

    return make_form


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({}, ""),
        ({"scheme": "kfold", "k": "3", "sizes": "70|30"}, "--k 3"),
        ({"scheme": "loo", "k": "3"}, "--scheme loo"),
        ({"scheme": "holdout", "k": "3", "sizes": "60|20|20"}, "--scheme holdout --sizes 60,20,20"),
        ({"scheme": "bootstrap", "repeats": "50"}, "--scheme bootstrap --repeats 50"),
        ({"scheme": "time", "time": "day", "k": "4"}, "--k 4 --scheme time --time day"),
        ({"mode": "auto", "effort": "quick", "hidden": "2"}, "--effort quick"),
        ({"mode": "grid", "effort": "quick", "hidden": "2, 4x4"}, "--hidden 2,4x4"),
        ({"mode": "compact", "hidden": "4", "budget": "60"}, "--hidden 4 --compact"),
        (
            {"mode": "grid", "trainer": "swarm", "swarm.inertia": "0.5, 0.7", "backprop.momentum": "0.9"},
            "--trainer swarm --param swarm.inertia=0.5,0.7",
        ),
        ({"mode": "grid", "early_stopping": "true|false"}, "--param early_stopping=true,false"),
        ({"learning_curve": "yes", "permutations": "99"}, "--learning-curve --permutations 99"),
    ],
)
def test_command_has_only_values_that_apply(make_search_form, values, expected):
    assert oslex.split(make_search_form(values).format_command_line({}))[5:] == expected.split()


def test_locate_error_marks_first_referenced_field_and_ignores_flags_in_user_text(make_search_form):
    error = Message(t'The column "--seed" has too few values for {Param("k")}. Use {Param("stratify")}.')
    assert make_search_form({}).locate_error(error) == {"k": error}
