"""The text summary of a comparison of runs."""

import textwrap
from collections.abc import Sequence

import polars as pl

from foldwise.reporting.tables import build_comparison_table
from foldwise.reporting.text.metrics import get_inline_title, get_metric_title
from foldwise.reporting.text.model_comparison import describe_comparison
from foldwise.utils.console import format_table
from foldwise.utils.formatting import escape_control_characters, format_score, pluralize


def format_run_comparison(
    scores: pl.DataFrame,
    comparisons: pl.DataFrame,
    metric_name: str,
    row_count: int,
    is_significant: bool,
    notes: Sequence[str],
) -> str:
    """Return the verdict on the best run, each run's scores, and each paired difference."""
    best_name = scores["run"][0]
    significance = "is significant" if is_significant else "may be due to chance"
    headlines = [f'"{best_name}" has the best {get_inline_title(metric_name)}, and its lead {significance}.']
    best_comparisons = comparisons.filter(model=best_name, metric=metric_name)
    if len(best_comparisons):
        closest = best_comparisons.sort("p_value").row(-1, named=True)
        headlines.append(describe_comparison(closest, "It", f'"{closest["against"]}"'))

    score_rows = [(name, *map(format_score, run_scores)) for name, *run_scores in scores.rows()]
    score_table = format_table(("", *map(get_metric_title, scores.columns[1:])), score_rows)
    differences = build_comparison_table(
        comparisons, "", lambda row: f"{row['model']} - {row['against']}: {get_metric_title(row['metric'])}"
    )
    paragraphs = [
        "\n".join(headlines),
        f"Scores on the same {pluralize(row_count, 'row')}\n{textwrap.indent(score_table, '  ')}",
        f"Paired differences\n{textwrap.indent(format_table(differences.header, differences.cell_rows), '  ')}",
    ]
    if notes:
        paragraphs.append("\n".join(["Notes", *(f"  - {note}" for note in notes)]))
    return escape_control_characters("\n\n".join(paragraphs))
