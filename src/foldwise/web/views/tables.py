"""A table's page: its first rows, its columns, and the settings that belong to it."""

from contextlib import suppress

from starlette.requests import Request
from starlette.responses import Response

from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Message
from foldwise.web.commands.fields import FormValues, get_first_value, select_values
from foldwise.web.commands.specs import INSPECT_COMMAND, READ_FIELDS
from foldwise.web.forms.form import Form
from foldwise.web.rendering import build_url, render_page
from foldwise.web.table_inspection import inspect_table, read_stored_rows
from foldwise.web.table_settings import ROLE_LABELS, TYPE_LABELS, TableSettings, load_settings, save_settings
from foldwise.web.views.services import Services, parse_body, parse_query, redirect_to

COLUMNS_PER_PAGE = 100


async def show_table(services: Services, request: Request) -> Response:
    """Show a table as its settings read it. Read options in the URL take precedence."""
    query = parse_query(request)
    if not query.get("data"):
        return redirect_to("/")
    settings = _load_requested_settings(services, query)
    settings.options |= select_values(query, READ_FIELDS)
    return await _render_table(services, query, settings, {})


async def save_read_options(services: Services, request: Request) -> Response:
    """Save a table's read options. Invalid ones are saved too, so that its page shows them with their errors."""
    form_values = await parse_body(request)
    table_name = get_first_value(form_values, "data")
    settings = _load_requested_settings(services, form_values)
    settings.options |= select_values(form_values, READ_FIELDS)
    save_settings(services.workspace, table_name, settings)
    return redirect_to(build_url("/table", data=table_name))


async def edit_column(services: Services, request: Request) -> Response:
    """Set the type or the role of one column, unless the table cannot be read with it, and show the table."""
    form_values = parse_query(request) | await parse_body(request)
    table_name = get_first_value(form_values, "data")
    column_name = get_first_value(form_values, "column")
    settings = _load_requested_settings(services, form_values)
    if "type" in form_values:
        settings.set_column_type(column_name, get_first_value(form_values, "type"))
    inspection = await inspect_table(services.queries, {"data": [table_name]} | settings.read_values)
    if inspection.error:
        saved_settings = _load_requested_settings(services, form_values)
        return await _render_table(services, form_values, saved_settings, {column_name: inspection.error})
    if "role" in form_values:
        settings.options = inspection.suggest_form_values() | settings.options
        settings.set_column_role(column_name, get_first_value(form_values, "role"))
    save_settings(services.workspace, table_name, settings)
    return await _render_table(services, form_values, settings, {})


async def reset_settings(services: Services, request: Request) -> Response:
    """Discard all settings of a table."""
    table_name = get_first_value(await parse_body(request), "data")
    services.workspace.resolve_file(table_name)
    save_settings(services.workspace, table_name, TableSettings())
    return redirect_to(build_url("/table", data=table_name))


def _load_requested_settings(services: Services, form_values: FormValues) -> TableSettings:
    table_name = get_first_value(form_values, "data")
    services.workspace.resolve_file(table_name)
    return load_settings(services.workspace, table_name)


async def _render_table(
    services: Services, query: FormValues, settings: TableSettings, errors_by_column: dict[str, Message]
) -> Response:
    read_values = {"data": query["data"][:1]} | settings.read_values
    inspection = await inspect_table(services.queries, read_values)
    form = Form(INSPECT_COMMAND, read_values, services.workspace, inspection)
    form = form.with_errors(form.find_invalid_values() or form.locate_error(inspection.error))
    command_line = ""
    with suppress(InputError):  # The form shows the error.
        command_line = form.format_command_line({})
    shows_stored_rows = bool(inspection.error) or get_first_value(query, "view") == "stored"

    name_filter = get_first_value(query, "filter")
    matches = [(index, name) for index, name in enumerate(inspection.columns) if name_filter.lower() in name.lower()]
    requested_offset = get_first_value(query, "offset")
    offset = int(requested_offset) if requested_offset.isdecimal() else 0
    options = inspection.suggest_form_values() | settings.options
    return render_page(
        "table.html",
        table_name=get_first_value(query, "data"),
        form=form,
        controls=await services.make_control_builder(form),
        command_line=command_line,
        inspection=inspection,
        stored_rows=await read_stored_rows(services.queries, read_values) if shows_stored_rows else None,
        page_columns=matches[offset : offset + COLUMNS_PER_PAGE],
        page={"filter": name_filter, "offset": offset, "size": COLUMNS_PER_PAGE, "total": len(matches)},
        type_labels=TYPE_LABELS,
        role_labels=ROLE_LABELS,
        type_by_column={name: option for option in TYPE_LABELS for name in options.get(option, ())},
        role_by_column={name: role for role in reversed(ROLE_LABELS) for name in options.get(role, ())},
        errors_by_column=errors_by_column,
    )
