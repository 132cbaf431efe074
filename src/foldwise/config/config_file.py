"""The configuration file: the options of a run in TOML, under their Python names.

Besides the options, a file may have three keys, which a run writes in its own:

- `kind` is the function or command that the options are for.
- `saved_in` is the directory in which the file was written. It locates the inputs of a copy of the file.
- `omitted` describes each option that the file cannot hold, and that the caller must therefore specify.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from foldwise.utils.atomic_write import StrPath, expand_path
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import Param
from foldwise.utils.urls import is_url

KIND_KEY = "kind"
SAVED_IN_KEY = "saved_in"
OMITTED_KEY = "omitted"
INPUT_PATH_OPTIONS = ("data", "folds", "extend", "catalog")
OUTPUT_PATH_OPTIONS = ("out", "runs")
# TOML has no null, so within these options NONE_TOKEN stands for None, as on the command line.
HYPERPARAMETER_OPTIONS = ("param", "space")
NONE_TOKEN = "none"
# Specifying one option of a pair also overrides the file's value for the other.
ALTERNATIVE_OPTIONS = (("budget", "rounds"), ("folds", "k"), ("client", "scheduler"))
TOML_TYPES_BY_CLI_TYPE = {
    bool: ("true or false", (bool,)),
    int: ("an integer", (int,)),
    float: ("a number", (int, float)),
}


def merge_config_file(
    path: StrPath, kind: str, cli_types: Mapping[str, Any], specified_options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the options of the file at `path`, overridden by `specified_options`. Two dicts are merged by key.

    `cli_types` has the `Option.cli_type` of each option that the function `kind` accepts.
    """
    file_options = _read_toml(path)
    file_kind = file_options.pop(KIND_KEY, kind)
    if file_kind != kind:
        raise InputError(f'{path} is for {file_kind}, not {kind}. Run {file_kind}, or remove its "{KIND_KEY}" key.')
    saved_in = file_options.pop(SAVED_IN_KEY, None)
    omitted_options = file_options.pop(OMITTED_KEY, {})
    if not isinstance(omitted_options, dict):
        raise InputError(f'"{OMITTED_KEY}" in {path} must be a table, got {omitted_options!r}.')
    for name, description in omitted_options.items():
        if name not in specified_options and name not in file_options:
            raise InputError(
                t"{path} omits `{name}`, which was {description}. A configuration file holds no "
                t"passwords, rows or Python objects. Specify it together with {Param('config')}."
            )

    overridden_names = {name for pair in ALTERNATIVE_OPTIONS if specified_options.keys() & pair for name in pair}
    directory = expand_path(path).resolve().parent
    options = {}
    for name, value in file_options.items():
        if name not in cli_types:
            raise InputError(
                f'{path} sets "{name}", which is not an option of {kind}. {format_suggestion(name, cli_types)}'
            )
        expected, toml_types = TOML_TYPES_BY_CLI_TYPE.get(cli_types[name], ("", None))
        if toml_types and type(value) not in toml_types:
            raise InputError(f'"{name}" in {path} must be {expected}, got {value!r}.')
        if name not in overridden_names:
            options[name] = _decode_value(name, value, directory, saved_in)
    for name, value in specified_options.items():
        are_mappings = isinstance(value, Mapping) and isinstance(options.get(name), Mapping)
        options[name] = {**options[name], **value} if are_mappings else value
    return options


def format_config_file(kind: str, options: Mapping[str, Any], directory: Path) -> str:
    """Return the text of a file in `directory`. Absolute input paths become relative, with forward slashes."""
    import tomli_w

    directory = directory.resolve()
    document = {KIND_KEY: kind, **options}
    for name in INPUT_PATH_OPTIONS:
        if name in options and os.path.isabs(str(options[name])):
            with suppress(ValueError):  # On Windows, no relative path leads to another drive.
                document[name] = Path(os.path.relpath(options[name], directory)).as_posix()
                document[SAVED_IN_KEY] = directory.as_posix()
    return tomli_w.dumps(document)


def _read_toml(path: StrPath) -> dict[str, Any]:
    """Parse the file. A key may be spelled with dashes, as its flag is."""
    import tomllib

    if not isinstance(path, str | os.PathLike):
        raise InputError(t"{Param('config')} must be the path of a TOML file, got {path!r}.")
    try:
        document = tomllib.loads(expand_path(path).read_text(encoding="utf-8-sig"))  # Windows editors may add a BOM.
    except OSError as error:
        raise InputError(t"{Param('config')} must be a readable file, got {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        has_backslash = "\\" in error.doc.split("\n")[error.lineno - 1]
        remedy = " Write a path with forward slashes, or in single quotes." if has_backslash else ""
        raise InputError(f"{path} is not valid TOML: {error}.{remedy}") from None
    return {key.replace("-", "_"): value for key, value in document.items()}


def _decode_value(name: str, value: Any, directory: Path, saved_in: Any) -> Any:
    if name in HYPERPARAMETER_OPTIONS:
        return _decode_none_tokens(value)
    if name not in (*INPUT_PATH_OPTIONS, *OUTPUT_PATH_OPTIONS) or not isinstance(value, str) or is_url(value):
        return value
    if any(character < " " for character in value):  # TOML reads "data\new.csv" with a line break.
        raise InputError(t"{Param(name)} must be a path with forward slashes or in single quotes, got {value!r}.")
    path = expand_path(value.replace("\\", "/"))
    if name in OUTPUT_PATH_OPTIONS:
        return os.path.normpath(directory / path)
    candidate_paths = (os.path.normpath(Path(str(base), path)) for base in (directory, saved_in) if base)
    return next(filter(os.path.isfile, candidate_paths), value)  # `folds` may also be the name of a column.


def _decode_none_tokens(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _decode_none_tokens(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_decode_none_tokens(item) for item in value]
    return None if value == NONE_TOKEN else value
