"""Option declarations: dataclass fields annotated with an `Option`, and the functions that take them as keywords."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import cache
from inspect import Parameter, signature
from typing import Any, Concatenate, Literal, get_args, get_origin

from foldwise.config.config_file import merge_config_file
from foldwise.config.docstrings import format_parameter_entry, insert_parameters_section
from foldwise.utils.exceptions import InputError, format_suggestion
from foldwise.utils.messages import MessageLike, Param, render_message

SKLEARN_TO_OPTION_NAMES = {
    "cv": "folds",
    "estimator": "model",
    "groups": "group",
    "n_iter": "candidates",
    "n_jobs": "jobs",
    "param_distributions": "space",
    "param_grid": "space",
    "random_state": "seed",
    "sample_weight": "weight",
    "scoring": "metric",
    "verbose": "progress",
}
MAX_SUGGESTED_OPTIONS = 20


@dataclass(frozen=True)
class Option:
    """The documentation of an option, and how the command line parses it."""

    help: MessageLike
    panel: str | None = None  # The section of the command's help. With None, the option has no flag.
    metavar: str | None = None
    cli_type: Any = str  # str, int, float, bool or Path. A list of one of these makes the flag repeatable.
    cli_parser: Callable[[Any], Any] | None = None  # Converts the flag's value to the Python argument.
    python_help: str = ""  # Appended to `help` in docstrings.
    python_type: str = ""  # The type in docstrings, where the annotation does not express it.


def get_option(annotation: Any) -> Option | None:
    """Return the `Option` in an `Annotated` type, if there is one."""
    return next(
        (metadata for metadata in getattr(annotation, "__metadata__", ()) if isinstance(metadata, Option)), None
    )


def get_choices(annotation: Any) -> tuple[Any, ...]:
    """Return the values of an `Annotated[Literal[...] | None, ...]` option, or an empty tuple for any other type."""
    union_members = get_args(getattr(annotation, "__origin__", None))
    if len(union_members) == 2 and get_origin(union_members[0]) is Literal:
        return get_args(union_members[0])
    return ()


def check_choice(name: str, value: object, annotation: Any) -> None:
    """Raise InputError if the option's `annotation` lists choices, and `value` is neither one of them nor None."""
    choices = get_choices(annotation)
    if choices and value is not None and value not in choices:
        *leading_choices, last_choice = (choice if choice[0].isalpha() else f'"{choice}"' for choice in choices)
        raise InputError(t"{Param(name)} must be {', '.join(leading_choices)} or {last_choice}, got {value!r}.")


def to_tuple(value: Any) -> tuple[Any, ...]:
    """Convert None, a single value or an iterable to a tuple. A string is a single value."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)


def extract_option_group[Group](arguments: Any, group: type[Group]) -> Group:
    """Return an instance of the dataclass `group`, with the values of the fields that `arguments` also has."""
    names = [field.name for field in fields(group)]  # type: ignore[arg-type]
    return group(**{name: getattr(arguments, name) for name in names if hasattr(arguments, name)})


def get_specified_options(arguments: Any, group: type) -> dict[str, Any]:
    """Return the options of `group` that are not None in `arguments`. Every option of `group` must default to None."""
    options = {name: getattr(arguments, name) for name in _get_parameters(group)}
    return {name: value for name, value in options.items() if value is not None}


def accept_arguments[**P, A, R](arguments_class: Callable[P, A]) -> Callable[[Callable[[A], R]], Callable[P, R]]:
    """Return a decorator that gives a function of one `arguments_class` instance the signature of that dataclass.

    The decorator generates the Parameters section of the NumPy-style docstring, and inserts it before the
    function's own sections, such as Returns and Examples.
    """

    def decorate(function: Callable[[A], R]) -> Callable[P, R]:
        def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
            return function(_build_arguments(arguments_class, args, kwargs))

        return _update_wrapper(call_function, function, arguments_class)

    return decorate


def accept_method_arguments[**P, S, A, R](
    arguments_class: Callable[P, A],
) -> Callable[[Callable[[S, A], R]], Callable[Concatenate[S, P], R]]:
    """Return a decorator like that of `accept_arguments`, for a method."""

    def decorate(method: Callable[[S, A], R]) -> Callable[Concatenate[S, P], R]:
        def call_method(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
            return method(self, _build_arguments(arguments_class, args, kwargs))

        return _update_wrapper(call_method, method, arguments_class)

    return decorate


@cache
def _get_parameters(group: Any) -> dict[str, Parameter]:
    """Return a dataclass's constructor parameters, with the `Annotated` types of its fields."""
    annotations = {field.name: field.type for field in fields(group)}
    parameters = signature(group).parameters
    return {name: parameter.replace(annotation=annotations[name]) for name, parameter in parameters.items()}


def _build_arguments(arguments_class: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Instantiate `arguments_class`, with the options of any `config` file. An unknown keyword raises InputError."""
    parameters = _get_parameters(arguments_class)
    if "config" in parameters:
        kwargs = _apply_config_file(arguments_class, args, kwargs)
        args = ()
    for name, value in kwargs.items():
        if name not in parameters:
            equivalent_name = SKLEARN_TO_OPTION_NAMES.get(name, name)
            if equivalent_name in parameters:
                raise InputError(f'There is no option "{name}". In foldwise it is called {equivalent_name}=.')
            suggestion = format_suggestion(name, parameters, MAX_SUGGESTED_OPTIONS)
            raise InputError(f'There is no option "{name}". {suggestion}')
        check_choice(name, value, parameters[name].annotation)
    for name, parameter in list(parameters.items())[len(args) :]:
        if parameter.default is parameter.empty and name not in kwargs:
            subject = "The data" if name == "data" else Param(name)  # On the command line, it has no flag.
            raise InputError(t"{subject} is required.")
    return arguments_class(*args, **kwargs)


def _apply_config_file(arguments_class: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return all arguments by name, with `config` replaced by the options of its file."""
    positional_options = signature(arguments_class).bind_partial(*args).arguments
    options = dict(**positional_options, **kwargs)  # This raises TypeError if an argument is passed twice.
    path = options.pop("config", None)
    if path is None:
        return options
    annotations = {name: parameter.annotation for name, parameter in _get_parameters(arguments_class).items()}
    del annotations["config"]
    cli_types = {
        name: option.cli_type for name, annotation in annotations.items() if (option := get_option(annotation))
    }
    kind = arguments_class.__name__.removesuffix("Arguments").lower()
    return merge_config_file(path, kind, cli_types, options)


def _update_wrapper[F: Callable[..., Any]](wrapper: F, function: Callable[..., Any], arguments_class: Any) -> F:
    """Give `wrapper` the name and docstring of `function`, with its last parameter expanded to the class's fields."""
    function_signature = signature(function)
    parameters = list(function_signature.parameters.values())[:-1]
    docstring_entries = []
    for parameter in _get_parameters(arguments_class).values():
        option = get_option(parameter.annotation)
        if option is not None:
            parameter = parameter.replace(annotation=parameter.annotation.__origin__)
            description = f"{render_message(option.help, 'python')} {option.python_help}"
            docstring_entries.append(format_parameter_entry(parameter, description, option.python_type))
        parameters.append(parameter)
    for attribute in ("__module__", "__name__", "__qualname__"):
        setattr(wrapper, attribute, getattr(function, attribute))
    wrapper.__doc__ = insert_parameters_section(function.__doc__ or "", docstring_entries)
    wrapper.__dict__["__signature__"] = function_signature.replace(parameters=parameters)
    return wrapper
