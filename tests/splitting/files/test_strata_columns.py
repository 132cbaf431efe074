from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import foldwise as fw


def make_rows(row_count=400):
    rng = np.random.default_rng(1)
    return pl.DataFrame(
        {
            "id": [f"r{index}" for index in range(row_count)],
            "y": rng.choice(["no", "yes"], row_count, p=[0.8, 0.2]),
            "region": rng.choice(["NA", "=EU", "(1, 2]"], row_count),
            "amount": rng.normal(size=row_count).astype(np.float32),
            "day": [date(1965, 1, 1) + timedelta(int(days)) for days in rng.integers(0, 9000, row_count)],
            "site": rng.integers(0, 150, row_count),
        }
    )


def extend_in_increments(path, rows, increment_size, **options):
    for increment in rows.iter_slices(increment_size):
        fw.Folds(None, extend=path, **options).plan(increment).update_extended_file()
    return pl.read_csv(path, infer_schema=False)


def compute_max_imbalance(folds, *names):
    counts = folds.pivot("fold", index=list(names), values="id", aggregate_function="len").drop(names).fill_null(0)
    return np.ptp(counts.to_numpy(), axis=1).max()


@pytest.mark.parametrize(("target", "stratify"), [("y", None), ("y", "region"), ("amount", None), (None, "day")])
@pytest.mark.parametrize("increment_size", [37, 200])
def test_increments_keep_recorded_strata_balanced(tmp_path, target, stratify, increment_size):
    rows = make_rows()
    path = tmp_path / "folds.csv"
    fw.Folds(5, id="id", stratify=stratify, group="none").plan(rows[:200], target).write(path)
    original = pl.read_csv(path, infer_schema=False)
    extended = extend_in_increments(path, rows[200:], increment_size, group="none")
    assert extended.head(200).equals(original)
    assert extended.height == 400
    strata = [f"stratum_{name}" for name in (target, stratify) if name]
    assert extended.select(strata).n_unique() == original.select(strata).n_unique()
    assert compute_max_imbalance(extended, *strata) <= 1


def test_whole_table_keeps_strata_that_are_not_specified_again(tmp_path):
    rows = make_rows()
    fw.Folds(5, id="id", stratify="region").plan(rows[:200], "y").write(tmp_path / "folds.csv")
    plan = fw.Folds(None, extend=tmp_path / "folds.csv").plan(rows, "y")
    assert "stratified on y and region" in plan.describe()
    assert compute_max_imbalance(rows.with_columns(plan.frame()["fold"]), "y", "region") <= 1


def test_single_rows_fill_holdout_and_join_their_groups(tmp_path):
    rows = make_rows(120)
    path = tmp_path / "folds.csv"
    fw.Folds(id="id", group="site", sizes=(60, 20, 20), repeats=2).plan(rows[:110], "y").write(path)
    extended = extend_in_increments(path, rows[110:], 1, sizes=(60, 20, 20))
    assert extended.height == 120
    assert extended.select("group_site", "fold", "fold_2").n_unique() == rows["site"].n_unique()


def test_file_without_strata_is_extended_by_new_rows(tmp_path):
    rows = make_rows()
    path = tmp_path / "folds.csv"
    fw.Folds(5, id="id").plan(rows[:200], "y").frame().drop("stratum_y").write_csv(path)
    fw.Folds(None, extend=path).plan(rows[200:], "y").update_extended_file()
    assert compute_max_imbalance(pl.read_csv(path).join(rows, "id"), "y") <= 2
    with pytest.raises(fw.InputError, match="does not record the groups"):
        fw.Folds(None, extend=path, group="site").plan(rows[:9])


def test_increment_reports_missing_column_and_rejects_reformatted_ids(tmp_path):
    rows = make_rows()
    fw.Folds(5, id="id").plan(rows[:200], "y").write(tmp_path / "folds.csv")
    splitter = fw.Folds(None, extend=tmp_path / "folds.csv")
    assert "missing_strata" in dict(splitter.plan(rows[200:].drop("y")).findings)
    with pytest.raises(fw.InputError, match="only in case or punctuation"):
        splitter.plan(rows.with_columns(pl.col("id").str.to_uppercase()))
    with pytest.raises(fw.InputError, match="usable rows"):
        splitter.split(rows[200:202])


def test_joined_strata_are_not_features():
    rows = make_rows()
    joined = rows.join(fw.Folds(5, id="id", group="none").plan(rows, "y").frame(), "id")
    assert "stratum_y" in fw.Folds(given="fold").plan(joined, "y").excluded_columns
