"""Snapshots of the summary and the report for each scheme, task and rule. Read each change before updating them."""

import html
import re
import textwrap

import numpy as np
import polars as pl
import pytest

import foldwise as fw

RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=(3, 300)).round(3)
TABLE = pl.DataFrame({"a": A, "b": B})
REGRESSION = TABLE.with_columns(y=(10 + 3 * A + B + NOISE).round(2))
BINARY = TABLE.with_columns(y=np.where(2 * A + NOISE > 0.8, "bad", "good"))
MULTICLASS = TABLE.with_columns(y=np.where(A + NOISE / 2 > 0.5, "van", np.where(B + NOISE > 0, "opel", "saab")))
LINEAR = {"model": "linear", "jobs": 1}
LINEAR_AND_TREE = {"model": ["linear", "tree"], "jobs": 1}
ALPHAS = LINEAR | {"param": {"alpha": [0.01, 1.0, 1000.0]}, "k": 5}
COST_BENEFIT = {"revenue": 100, "cost": 30}

RUNS = {
    "ten folds": lambda: fw.evaluate(BINARY, "y", **LINEAR, **COST_BENEFIT),
    "repeats in groups": lambda: fw.evaluate(REGRESSION, "y", k=3, repeats=2, group=np.arange(300) // 3, **LINEAR),
    "leave one out": lambda: fw.evaluate(BINARY[:30], "y", scheme="loo", **LINEAR_AND_TREE),
    "one split": lambda: fw.evaluate(REGRESSION, "y", sizes="80,20", **LINEAR_AND_TREE),
    "validation and test sets": lambda: fw.evaluate(BINARY, "y", sizes="60,20,20", **LINEAR_AND_TREE, **COST_BENEFIT),
    "repeated holdout": lambda: fw.evaluate(REGRESSION, "y", sizes="80,20", repeats=3, **LINEAR),
    "bagging": lambda: fw.search(REGRESSION, "y", bagging=True, repeats=4, param={"alpha": [1.0, 1e4]}, **LINEAR),
    "time series": lambda: fw.evaluate(
        REGRESSION.with_columns(day=pl.int_range(300) + 900), "y", time="day", k=4, **LINEAR
    ),
    "grid": lambda: fw.search(
        REGRESSION, "y", model="tree", param={"max_depth": [2, 4], "min_samples_leaf": [2, 5, 60]}, k=5, jobs=1
    ),
    "one standard error": lambda: fw.search(
        REGRESSION, "y", select="one-se", param={"alpha": [1000.0, 5.0, 0.01]}, k=5, **LINEAR
    ),
    "blend": lambda: fw.search(BINARY.with_columns(y=A + B**2 > 1), "y", select="blend", k=3, **LINEAR_AND_TREE),
    "nested": lambda: fw.search(REGRESSION, "y", nested=True, **ALPHAS | {"k": 3}),
    "three classes": lambda: fw.evaluate(MULTICLASS, "y", k=5, model=["linear", "tree", "baseline"], jobs=1),
    "one class of three": lambda: fw.search(MULTICLASS, "y", positive="opel", **ALPHAS),
    "a tiny target": lambda: fw.evaluate(REGRESSION.with_columns(pl.col("y") / 2000), "y", k=5, **LINEAR),
    "a leak": lambda: fw.evaluate(BINARY.with_columns(pl.col("y").alias("was bad")), "y", k=5, **LINEAR),
    "a bad score": lambda: fw.score(REGRESSION, "y", "a"),
    "points": lambda: fw.score(BINARY.with_columns(part=pl.int_range(300) % 3), "y", "a", fold="part", against="b"),
    "network grid": lambda: fw.search(BINARY, "y", hidden=[2, 6], k=3, jobs=1),
    "default search": lambda: fw.search(REGRESSION, "y", effort="quick", k=3, jobs=1),
    "new rows": lambda: fw.evaluate(BINARY[:150], "y", k=3, **LINEAR).validate(BINARY[150:]),
}


def extract_prose(page: str) -> list[str]:
    """Return the report's headings and sentences."""
    body = re.sub(
        r"<table.*?</table>|<form.*?</form>|<nav.*?</nav>|<button.*?</button>",
        "",
        page[page.index("<main>") : page.index("</main>")],
        flags=re.S,
    )
    body = re.sub(r'<div class="card">.*?</div>|<dt>Data fingerprint.*?</dl>', "", body, flags=re.S)
    blocks = re.split(r"</(?:p|h1|summary|li|dd|pre|table)>|<h[23]>", re.sub(r"</(?:dt|h2|h3)>", ": ", body))
    return [line for block in blocks if (line := " ".join(html.unescape(re.sub(r"<[^>]*>", "", block)).split()))]


@pytest.mark.parametrize("name", RUNS)
def test_summary_and_report_match_snapshot(name, snapshot, tmp_path):
    result = RUNS[name]()
    page = extract_prose(result.report(tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"Methods paragraph: {result.methods()}" in page
    text = "\n".join([re.sub(r"Time +[\d.]+ s", "Time", str(result)), "", "REPORT", *page])
    lines = text.replace(fw.__version__, "VERSION").splitlines()
    assert "\n".join(textwrap.fill(line, 140, subsequent_indent="      ") for line in lines) == snapshot
