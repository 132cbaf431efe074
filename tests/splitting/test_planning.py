"""Properties that hold for every resampling scheme."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from sklearn.model_selection import LeaveOneOut
from splitting_tables import SEEDS, list_splits, make_grouped_table

from foldwise.io import load_table
from foldwise.splitting import Folds, build_fold_plan
from foldwise.utils.exceptions import InputError
from foldwise.utils.messages import render_message

SCHEME_OPTIONS = [
    {"k": 3, "repeats": 2},
    {"k": 3, "stratify": ["a", "x"]},
    {"k": 3, "stratify": False},
    {"scheme": "loo"},
    {"sizes": (70, 30)},
    {"sizes": (60, 20, 20), "repeats": 3},
    {"scheme": "bootstrap", "repeats": 4},
    {"k": 3, "time": "t", "gap": 1},
    {"sizes": (60, 20, 20), "time": "t", "gap": 1},
]


@pytest.mark.parametrize("options", SCHEME_OPTIONS, ids=str)
class TestEveryScheme:
    @settings(max_examples=4)
    @given(seed=SEEDS)
    def test_groups_are_disjoint_between_partitions(self, options, seed):
        table = make_grouped_table(seed)
        plan = Folds(**options, group="g", seed=seed).plan(table, "y")
        for split in plan:
            index_sets = [split.train, split.test]
            if plan.final_test_indices is not None:
                index_sets.append(plan.final_test_indices)
            group_sets = [set(table["g"].gather(indices)) for indices in index_sets]
            assert all(group_sets)
            assert sum(map(len, group_sets)) == len(set.union(*group_sets))
            assert all(indices.dtype == np.int32 and (np.diff(indices) >= 0).all() for indices in index_sets)

    @pytest.mark.parametrize("key_options", [{}, {"id": "id"}, {"group": "g"}], ids=str)
    def test_assignment_is_invariant_to_row_order(self, options, key_options):
        table = make_grouped_table()
        permutation = np.random.default_rng(1).permutation(len(table))
        folds = Folds(**options, **key_options)
        expected = folds.plan(table, "y").frame()[permutation]
        actual = folds.plan(table[permutation], "y").frame()
        assert actual[:, 1:].equals(expected[:, 1:])

    @pytest.mark.parametrize("key_options", [{}, {"id": "id", "group": "g"}], ids=str)
    def test_fold_file_round_trip_preserves_splits(self, options, key_options, tmp_path):
        table = make_grouped_table().with_columns(y=pl.when(pl.col("x") < 0.9).then("y"))
        plan = Folds(**options, **key_options).plan(table, "y")
        plan.write(tmp_path / "folds.csv")
        loaded_plan = Folds(given=tmp_path / "folds.csv").plan(table, "y")
        assert list_splits(loaded_plan) == list_splits(plan)
        assert loaded_plan.repeat_count == plan.repeat_count
        assert loaded_plan.excluded_columns == plan.excluded_columns
        assert np.array_equal(loaded_plan.final_test_indices, plan.final_test_indices)

    def test_get_n_splits_matches_plan_length(self, options):
        table = make_grouped_table()
        assert Folds(**options).get_n_splits(table) == len(Folds(**options).plan(table))


@pytest.mark.parametrize(
    ("folds", "expected"),
    [
        (Folds(4), "343221433131411244324122"),
        (Folds(4, id="id"), "422341424134213133241312"),
        (Folds(4, group="g"), "441122112211334433332244"),
        (Folds(4, stratify=["x", "g"]), "134221314132434221312434"),
        (Folds(4, seed=1), "223131411333324241124424"),
        (Folds(scheme="bootstrap"), "031101212101003212110100"),
        (Folds(sizes="50,25,25"), "313221133131111211321122"),
    ],
    ids=str,
)
def test_assignment_matches_pinned_values(folds, expected):
    indices = np.arange(24)
    table = pl.DataFrame({"id": [f"r{index}" for index in indices], "x": indices / 4, "y": indices % 3 == 0})
    table = table.with_columns(g=indices // 2, day=pl.date(2020, 1, pl.int_range(1, 25)))
    assert "".join(map(str, folds.plan(table, "y").frame()[:, 1])) == expected


def test_assignment_of_identical_rows_is_invariant_to_row_order():
    def list_rows_with_folds(table):
        return sorted(table.hstack(Folds(4).plan(table, "y").frame()[:, 1:]).rows())

    table = pl.DataFrame({"x": np.arange(60) % 4, "y": np.arange(60) % 3})
    assert list_rows_with_folds(table.sample(fraction=1, shuffle=True, seed=0)) == list_rows_with_folds(table)


def test_assignment_is_invariant_to_class_names_and_container_type():
    X = np.random.default_rng(0).random((50, 3), np.float32)
    y = np.arange(50) % 2
    frame = pl.DataFrame(X.astype(float)).insert_column(0, pl.Series("y", np.array(["z", "a"])[y]))
    assert list_splits(Folds(5).plan(X, y)) == list_splits(Folds(5).plan(frame, "y"))


@pytest.mark.parametrize("group", [None, "g"])
def test_repeats_have_distinct_test_sets(group):
    plan = Folds(3, repeats=3, group=group).plan(make_grouped_table(), "y")
    assert len({tuple(split.test) for split in plan}) == 9


@pytest.mark.parametrize("folds", [Folds(scheme="loo"), LeaveOneOut(), 2000])
def test_leave_one_out_uses_subquadratic_memory(folds):
    row_count = 2000
    table = load_table(np.arange(float(row_count))[:, None])
    tracemalloc.start()
    plan = build_fold_plan(folds, table)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (plan.scheme, len(plan)) == ("loo", row_count)
    assert peak_bytes < row_count**2


def test_planning_does_not_convert_matrix_to_frame():
    table = load_table(np.random.default_rng(0).random((50, 3)))
    Folds(5).plan(table, np.arange(50) % 2)
    assert "frame" not in vars(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 91}, "91 folds from 90 rows.*k=90 or fewer"),
        ({"k": 3, "group": "a"}, "3 folds from 2 groups"),
        ({"sizes": "99.9,0.1"}, "test partition"),
        ({"id": "g"}, "IDs must be unique"),
        ({"group": [None, *"a" * 89]}, "missing in row 1 "),
        ({"group": [1, 2]}, "2 group values"),
    ],
)
def test_options_that_do_not_fit_the_table_raise(options, message):
    with pytest.raises(InputError, match=message) as exc_info:
        Folds(**options).plan(make_grouped_table(), "y")
    assert "--" not in str(exc_info.value)


def test_too_few_groups_error_renders_every_flag():
    table = pl.DataFrame({"patient_id": np.arange(40) % 4, "x": np.arange(40) / 3})
    with pytest.raises(InputError) as exc_info:
        Folds(5, group="patient_id").plan(table)
    assert render_message(exc_info.value.message, "cli").endswith("Use --k 4 or fewer, or --scheme loo.")
