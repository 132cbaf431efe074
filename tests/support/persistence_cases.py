"""A small table, a search on it, and helpers to inspect and corrupt stored files."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import polars as pl

import foldwise as fw

RELEASED_DIRECTORY = Path(__file__).parents[1] / "persistence" / "released"
RNG = np.random.default_rng(0)
# The labels are a spreadsheet formula and non-ASCII text, which both need care when they are stored.
TABLE = pl.DataFrame(
    {
        "key": [f"{row_index:05}" for row_index in range(300)],
        "size": pl.Series(RNG.normal(size=300)).scatter([3, 9], None),
        "shop": RNG.integers(40, size=300).astype(str),
        "amount": RNG.normal(size=300),
    }
).with_columns(y=pl.when(pl.col("size") > 0).then(pl.lit("=up")).otherwise(pl.lit("dówn")))
NUMERIC_TABLE = TABLE.select("amount", "y")


def run_search(**options):
    """Search one small network on `TABLE`. `options` override the defaults."""
    default_options = {"target": "y", "id": "key", "hidden": [3], "folds": 3}
    return fw.search(TABLE, **default_options | options)


def read_members(archive_source):
    """Return the content of each member of a zip archive, which is given as a path or as bytes."""
    source = io.BytesIO(archive_source) if isinstance(archive_source, bytes) else archive_source
    with zipfile.ZipFile(source) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite_member(archive_path, member_name, transform):
    """Replace one member of a zip archive with `transform(content)`."""
    members = read_members(archive_path)
    members[member_name] = transform(members[member_name])
    with zipfile.ZipFile(archive_path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def collect_skops_names(skops_content):
    """Return the stored attribute names of each foldwise type in a skops file, by its stored path."""
    names_by_path = {}

    def visit_node(node):
        if str(node.get("__module__")).startswith("foldwise"):
            names_by_path[f"{node['__module__']}.{node['__class__']}"] = set(node["content"]["content"])
        return node

    json.loads(read_members(skops_content)["schema.json"], object_hook=visit_node)
    return names_by_path
