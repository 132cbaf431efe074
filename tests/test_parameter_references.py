"""The core refers to options only through `Param`, so that each front end can spell them in its own syntax."""

import ast
import re
from pathlib import Path

import pytest
from typer.main import get_command

import foldwise
from foldwise.cli.main import app
from foldwise.utils.messages import FLAG_NAMES, PYTHON_ONLY_PARAMETERS, Param

PACKAGE_DIRECTORY = Path(foldwise.__file__).parent
FLAG_SPELLING_PATHS = ("cli/", "web/", "utils/messages.py")
CLI_PARAMETERS = [parameter for command in get_command(app).commands.values() for parameter in command.params]
FLAGS = {
    name
    for parameter in CLI_PARAMETERS
    for name in (*parameter.opts, *parameter.secondary_opts)
    if name.startswith("--")
}


@pytest.fixture(scope="module")
def syntax_trees():
    """Return the syntax tree of every module, by its path in the package."""
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
        for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))
    }


def is_call_to(node, *function_names):
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in function_names


def iter_flag_literals(tree):
    """Yield the string literals, other than docstrings, that contain a flag or precede an interpolated flag name."""
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr | ast.TemplateStr):
            literals = [value for value in node.values[:-1] if isinstance(value, ast.Constant)]
            yield from (literal for literal in literals if literal.value.endswith(("--", "--no-")))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
            # A CSS variable, as in var(--name), is not a flag.
            matches = re.findall(r"(?<![\w-])(?<!var\()--[a-z][a-z-]*", node.value)
            if FLAGS.intersection(matches):
                yield node


def iter_discarded_references(tree):
    """Yield the expressions that lose their parameter references by being operands of an f-string or of `+`."""
    for node in ast.walk(tree):
        operands = []
        if isinstance(node, ast.FormattedValue):
            operands = [node.value]
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            operands = [node.left, node.right]
        yield from (operand for operand in operands if is_call_to(operand, "Param", "Message", "join_messages"))


def iter_unknown_parameters(tree):
    """Yield the calls of `Param` whose literal name is not an option."""
    for node in ast.walk(tree):
        if is_call_to(node, "Param") and isinstance(node.args[0], ast.Constant):
            name = node.args[0].value
            is_known = name in PYTHON_ONLY_PARAMETERS or Param(name).to_flag() in FLAGS
            if not is_known or not name.isidentifier():
                yield node


def format_violations(syntax_trees, iter_violations):
    return [
        f"{path}:{node.lineno}: {ast.unparse(node)}"
        for path, tree in syntax_trees.items()
        for node in iter_violations(tree)
    ]


def test_core_contains_no_flag_literals(syntax_trees):
    core_trees = {path: tree for path, tree in syntax_trees.items() if not path.startswith(FLAG_SPELLING_PATHS)}
    assert format_violations(core_trees, iter_flag_literals) == []


def test_no_expression_discards_parameter_references(syntax_trees):
    assert format_violations(syntax_trees, iter_discarded_references) == []


def test_every_param_names_an_option(syntax_trees):
    assert format_violations(syntax_trees, iter_unknown_parameters) == []


def test_flag_exceptions_agree_with_command_line():
    assert {Param(name).to_flag() for name in FLAG_NAMES} <= FLAGS
    assert not {f"--{name}" for name in (*FLAG_NAMES, *PYTHON_ONLY_PARAMETERS)} & FLAGS


@pytest.mark.parametrize(
    ("iter_violations", "source"),
    [
        (iter_flag_literals, "x = 'Use --date-order dmy.'"),
        (iter_flag_literals, "x = f'Omit --{name}.'"),
        (iter_discarded_references, "x = f'Use {Param(name)}.'"),
        (iter_discarded_references, "x = 'Failed. ' + Message(text)"),
        (iter_unknown_parameters, "Param('n_splits')"),
        (iter_unknown_parameters, "Param('date-order')"),
    ],
)
def test_scanner_detects_violation(iter_violations, source):
    assert len(list(iter_violations(ast.parse(source)))) == 1
