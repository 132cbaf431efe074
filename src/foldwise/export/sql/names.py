"""The names of the user's table and columns, under each database's rules for case and length."""

import re
from collections.abc import Sequence

from sqlglot import exp

from foldwise.export.sql.dialects import Dialect
from foldwise.export.sql.primitives import (
    SOURCE_TABLE_ALIAS,
    SqlExpression,
    fold_identifier,
    make_identifier,
    make_raw_sql,
    make_string_literal,
    render_sql,
)
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import Param

TABLE_NAME_COMPONENTS = ("this", "db", "catalog")  # SQLGlot's names, from the last component to the first.
COMPONENT_PATTERN = r'"(?:[^"]|"")+"(?=\.|$)|[^.]+'


def parse_table_name(table_name: str, dialect: Dialect) -> SqlExpression:
    """Parse a name such as `loans`, `risk.loans` or `bank."Risk".loans`. As in SQL, double quotes keep the case."""
    components = re.findall(COMPONENT_PATTERN, table_name)
    if not 0 < len(components) <= len(TABLE_NAME_COMPONENTS) or ".".join(components) != table_name:
        raise InputError(t'{Param("table")} must be a name such as loans or risk.loans, got "{table_name}".')
    identifiers = []
    for component in reversed(components):
        is_quoted = re.fullmatch(r'".+"', component, re.DOTALL)
        name = component[1:-1].replace('""', '"') if is_quoted else fold_identifier(component, dialect)
        identifiers.append(make_identifier(name))
    return exp.Table(**dict(zip(TABLE_NAME_COMPONENTS, identifiers, strict=False)))


def check_column_names(names: Sequence[str], dialect: Dialect, is_output: bool = False) -> None:
    """Reject a name that is too long for the database, and names that it cannot distinguish."""
    limit = dialect.max_identifier_length
    remedy = "Shorten the class labels or the ID's name" if is_output else "Rename it"
    name_by_key: dict[str, str] = {}
    for name in names:
        if dialect.truncates_identifiers:
            key = name.encode()[:limit].decode(errors="ignore")
            difference = f"after the first {limit} bytes"
        elif len(name) > limit:
            raise InputError(
                f'The column name "{name}" is longer than the {limit} characters that {dialect.name} allows. '
                f"{remedy}, and search again."
            )
        else:
            key = name if is_output else name.lower()
            difference = "in case"
        first_name = name_by_key.setdefault(key, name)
        if first_name != name:
            raise InputError(
                f'In {dialect.name}, the column "{name}" has the same name as "{first_name}", because they differ '
                f"only {difference}. {remedy}, and search again."
            )


def build_source(table: SqlExpression, column_names: Sequence[str], dialect: Dialect) -> SqlExpression:
    """Return `table` as `SOURCE_TABLE_ALIAS`, in which each of `column_names` has exactly that name."""
    folded_names = {name: fold_identifier(name, dialect) for name in column_names}
    all_folded_names = list(folded_names.values())
    renamed_columns = {
        name: folded for name, folded in folded_names.items() if name != folded and all_folded_names.count(folded) == 1
    }
    if dialect.name != "postgres" or not renamed_columns:
        return exp.alias_(table, SOURCE_TABLE_ALIAS, table=True)
    return make_raw_sql(_resolve_postgres_names(table, column_names, renamed_columns, dialect))


def _resolve_postgres_names(
    table: SqlExpression, column_names: Sequence[str], folded_by_name: dict[str, str], dialect: Dialect
) -> str:
    """Return a FROM clause that finds a column such as "Income" whether it was created with or without quotes.

    A name resolves in the innermost scope that has it: to the table's "Income", else to its "income", else to an
    expression that raises an error. The planner reduces all of this to one scan of the table.
    """

    def quote(name: str) -> str:
        return render_sql(make_identifier(name), dialect)

    errors = []
    for name, folded in folded_by_name.items():
        message = render_sql(make_string_literal(f"column {name} does not exist"), dialect)
        errors.append(f"CAST((SELECT {message}) AS INTEGER) AS {quote(folded)}")
    aliases = ", ".join(f"{quote(folded)} AS {quote(name)}" for name, folded in folded_by_name.items())
    exact_columns = f"SELECT {', '.join(map(quote, column_names))} FROM (SELECT source.*) AS source_row"
    resolved_columns = f"SELECT exact.* FROM (SELECT {aliases}) AS folded, LATERAL ({exact_columns}) AS exact"
    rows = f"SELECT resolved.* FROM {render_sql(table, dialect)} AS source, LATERAL ({resolved_columns}) AS resolved"
    return f"(SELECT {', '.join(errors)}) AS absent, LATERAL ({rows}) AS {SOURCE_TABLE_ALIAS}"
