"""Real files, checked against the manifest of the reference data."""

import csv
import re

import polars as pl
import pytest

from foldwise.io import ReadOptions, load_table, read_table
from foldwise.utils.exceptions import InputError

OPTIONS_BY_PATH = {"wild/air_quality.csv": {"missing": [-200]}, "wild/consumo_cerveja.csv": {"decimal": "."}}
# The manifest does not count empty strings, #NULL! or a date in the year 200,000 as missing.
EXTRA_MISSING_COUNTS = {
    "formats/pyreadstat/sample_missing.sav": 1,
    "formats/pyreadstat/sample_missing.csv": 15,
    "formats/pyreadstat/sample_missing_user.csv": 10,
    "formats/pyreadstat/simple_alltypes.sav": 1,
    "formats/haven/datetime.sav": 1,
    "formats/haven/hadley.sas7bdat": 1,
    "formats/foreign/testdata.sav": 14,
}
# The manifest was computed with pandas, which reads this category as a missing value.
CATEGORIES_COUNTED_AS_MISSING = {"business/ames.csv": "None"}
MALFORMED_PATH = "wild/algerian_forest_fires.csv"


def check_missing_count(table, manifest_entry):
    path = manifest_entry["path"]
    missing_count = sum(table.frame.null_count().row(0))
    if path in CATEGORIES_COUNTED_AS_MISSING:
        category = CATEGORIES_COUNTED_AS_MISSING[path]
        missing_count += sum((series == category).sum() for series in table.frame if series.dtype == pl.String)
    assert missing_count == int(manifest_entry["missing_cells"]) + EXTRA_MISSING_COUNTS.get(path, 0), path


def check_target_summary(table, manifest_entry):
    path = manifest_entry["path"]
    target_name = manifest_entry["target"]
    summary = manifest_entry["target_summary"]
    targets = table.get_column(target_name)
    mean_match = re.search(r"mean ([^;]+)", summary)
    if mean_match:
        assert targets.mean() == pytest.approx(float(mean_match[1]), rel=1e-5), path
    elif summary:
        for class_summary in summary.split("; "):
            label, expected_count = class_summary.rsplit("=", 1)
            mask = targets.is_null() if label == "missing" else targets == table.resolve_category(target_name, label)
            assert mask.sum() == int(expected_count), path


def test_load_table_matches_manifest_for_every_reference_file(reference, coerce_table):
    with (reference / "MANIFEST.tsv").open(encoding="utf-8") as file:
        manifest = list(csv.DictReader(file, delimiter="\t"))
    paths = {path.relative_to(reference).as_posix() for path in reference.glob("*/**/*.*") if path.suffix != ".md"}
    assert paths == {entry["path"] for entry in manifest}
    for entry in manifest:
        path = entry["path"]
        if path.endswith(".sas7bcat"):
            with pytest.raises(InputError, match="`catalog`"):
                read_table(reference / path)
        elif path != MALFORMED_PATH:
            options = ReadOptions(**OPTIONS_BY_PATH.get(path, {}))
            table = load_table(reference / path, options)
            assert table.frame.shape == (int(entry["rows"]), int(entry["columns"])), path
            assert coerce_table(reference / path, table.columns.values(), options).frame.equals(table.frame), path
            check_missing_count(table, entry)
            if entry["target"]:
                check_target_summary(table, entry)


def test_malformed_and_ambiguous_reference_files_raise_with_line_number(reference):
    with pytest.raises(InputError, match="line 171: 13 cells"):
        read_table(reference / MALFORMED_PATH)
    assert read_table(reference / MALFORMED_PATH, skip_line=171).shape == (243, 14)
    with pytest.raises(InputError, match=r"line 2.*25\.461 or 25461"):
        read_table(reference / "wild/consumo_cerveja.csv")


@pytest.mark.parametrize(
    "name",
    ["sample.sav", "sample.zsav", "sample.por", "sample.dta", "sample.sas7bdat", "sample.xpt", "sample_missing.sav"],
)
def test_statistical_file_matches_its_published_csv(reference, coerce_table, name):
    path = reference / "formats/pyreadstat" / name
    table = load_table(path)
    assert coerce_table(path.with_suffix(".csv"), table.columns.values()).frame.rows() == table.frame.rows()
