import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from splitting_tables import SEEDS

from foldwise.splitting import Folds
from foldwise.utils.exceptions import InputError


def make_table(seed=0, row_count=120):
    rng = np.random.default_rng(seed)
    categorical_columns = {name: rng.choice(list("abc"), row_count) for name in ("y", "a")}
    ids = [f"{row_index:04}" for row_index in range(row_count)]
    return pl.DataFrame({"id": ids, "g": rng.integers(0, 40, row_count), **categorical_columns})


def create_fold_file(directory, table, **options):
    """Write a fold file for `table`, and return its path and its contents."""
    path = directory / "folds.csv"
    plan = Folds(id="id", **options).plan(table, "y")
    plan.write(path)
    return path, plan.frame()


def extend_fold_file(path, table, k=None, **options):
    """Extend the fold file in place, and return the assignments of the rows of `table`."""
    plan = Folds(k, extend=path, **options).plan(table, "y")
    plan.update_extended_file()
    return plan.frame()


@settings(max_examples=12)
@given(SEEDS, st.integers(2, 10), st.integers(20, 110))
def test_extension_preserves_existing_folds_and_class_balance(tmp_path_factory, seed, k, existing_count):
    table = make_table(seed)
    path, initial = create_fold_file(tmp_path_factory.mktemp("folds"), table[:existing_count], k=k, repeats=2)
    extended = extend_fold_file(path, table.reverse(), seed=seed).reverse()
    assert extended[:existing_count].equals(initial)
    for column in ("fold", "fold_2"):
        for label in "abc":
            counts_by_fold = np.bincount(extended[column].filter(table["y"] == label), minlength=k + 1)[1:]
            assert np.ptp(counts_by_fold) <= 1


@pytest.mark.parametrize(
    "options", [{"k": 4}, {"k": 4, "group": "g"}, {"k": 4, "stratify": "a"}, {"sizes": (60, 20, 20), "repeats": 2}]
)
def test_temporarily_absent_row_keeps_its_fold(tmp_path, options):
    table = make_table()
    path, initial = create_fold_file(tmp_path, table[:80], **options)
    intermediate = extend_fold_file(path, table[30:], **options)
    final = extend_fold_file(path, table, **options)
    assert final[:80].equals(initial)
    assert final[30:].equals(intermediate)


def test_new_row_joins_fold_of_its_group_when_existing_rows_are_absent(tmp_path):
    table = make_table()
    path, initial = create_fold_file(tmp_path, table[:60], k=4, group="g")
    combined = pl.concat([initial, extend_fold_file(path, table[60:])])
    assert combined.select("group_g", "fold").n_unique() == table["g"].n_unique()


@pytest.mark.parametrize(
    ("initial_options", "extension_options", "message"),
    [
        ({"k": 5}, {"k": 4}, "has 5 folds, not 4"),
        ({}, {"repeats": 2}, "repeats=1"),
        ({}, {"group": "g"}, "different folds"),
        ({}, {"id": "g"}, 'by "id", not "g"'),
        ({}, {"sizes": (80, 20)}, "not a holdout"),
        ({"group": "g"}, {"group": "a"}, 'grouped by "g"'),
        ({"sizes": (80, 20)}, {"sizes": (60, 40)}, "about 80,20"),
        ({"scheme": "bootstrap", "repeats": 2}, {}, "is neither"),
    ],
)
def test_conflicting_options_raise_and_leave_file_unchanged(tmp_path, initial_options, extension_options, message):
    path, _ = create_fold_file(tmp_path, make_table()[:100], **initial_options)
    original_bytes = path.read_bytes()
    with pytest.raises(InputError, match=message):
        extend_fold_file(path, make_table(), **extension_options)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("row,fold\n1,1\n2,2\n", "only by number"),
        ("id,fold\n1,1\n2,2\n", 'only in zeros, such as "0001" for "1"'),
        ("id,fold\n0001,1\n0001,2\n", "rows 1 and 2"),
        ("id,fold\n0001,1\n0002,two\n", '"two" in row 2'),
        ("id,fold\n0001,2\n0002,\n", "has no fold"),
        ("id,fold,remark\n0001,1,a\n0002,2,b\n", "would lose"),
        ("id,value\n0001,1\n", "not a fold file"),
    ],
)
def test_invalid_fold_file_raises(tmp_path, contents, message):
    path = tmp_path / "folds.csv"
    path.write_text(contents)
    with pytest.raises(InputError, match=message):
        extend_fold_file(path, make_table())


def test_few_matching_ids_produce_finding(tmp_path):
    path, _ = create_fold_file(tmp_path, make_table()[:60])
    plan = Folds(extend=path).plan(make_table()[55:])
    assert "Only 5 of" in dict(plan.findings)["few_matches"]


def test_update_raises_after_concurrent_extension(tmp_path):
    path, _ = create_fold_file(tmp_path, make_table()[:60])
    stale_plan = Folds(extend=path).plan(make_table()[:80])
    extend_fold_file(path, make_table())
    with pytest.raises(InputError, match="changed while"):
        stale_plan.update_extended_file()
