"""A table gives the same results in every container and file format."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import foldwise as fw
from foldwise.io import load_column, load_table

ROW_COUNT = 90


def generate_dates(rng, date_format):
    day_offsets = rng.integers(0, 900, ROW_COUNT)
    return [(date(2020, 1, 13) + timedelta(int(offset))).strftime(date_format) for offset in day_offsets]


# For each feature name, the expected kind and a generator of cells.
FEATURES = {
    "measure": ("number", lambda rng: rng.normal(50, 9, ROW_COUNT).round(2).tolist()),
    "visits": ("number", lambda rng: rng.poisson(4, ROW_COUNT).tolist()),
    "incomplete": ("number", lambda rng: ["?", *map(str, rng.normal(size=ROW_COUNT - 1).round(2))]),
    "duration": ("number", lambda rng: [f"{hours}:30:00" for hours in rng.integers(0, 90, ROW_COUNT)]),
    "town": ("category", lambda rng: rng.choice(["Köln", "köln ", "Oslo", "Köln", "?"], ROW_COUNT).tolist()),
    "zip": ("category", lambda rng: rng.choice(["02134", "10001", "00501"], ROW_COUNT).tolist()),
    "choices": ("category", lambda rng: rng.choice(["1", "2", "3", "1,2", "1,3", "1,2,3"], ROW_COUNT).tolist()),
    "iso": ("date", lambda rng: generate_dates(rng, "%Y-%m-%d")),
    "dotted": ("date", lambda rng: generate_dates(rng, "%d.%m.%Y")),
    "compact": ("date", lambda rng: list(map(int, generate_dates(rng, "%Y%m%d")))),
    "month": ("date", lambda rng: generate_dates(rng, "%Y-%m")),
    "dotted_month": ("date", lambda rng: generate_dates(rng, "%m.%Y")),
}
# The expected positive class and a generator of targets. True and 1 are the majority class, so that choosing the
# minority class as positive would fail.
TARGETS = [
    ("true", lambda score: (score > -0.7).tolist()),
    ("1", lambda score: (score > -0.7).astype(int).tolist()),
    ("bad", lambda score: np.where(score > -0.7, "good", "bad").tolist()),
    ("none", lambda score: np.array(["low", "mid", "top"])[np.digitize(score, [-0.5, 0.5])].tolist()),
    ("none", lambda score: score.round(3).tolist()),
]


def evaluate_linear_model(dataset, target="y", **options):
    return fw.evaluate(dataset, target, model="linear", k=3, jobs=1, **options)


def make_containers(frame, directory):
    """Return `frame` as files of each format and as pandas frames, keyed by a name for assertion messages."""
    frame.write_csv(directory / "t.csv")
    frame.write_csv(directory / "european.csv", separator=";", decimal_comma=True)
    frame.write_excel(directory / "t.xlsx")
    frame.write_parquet(directory / "t.parquet")
    pyreadstat.write_sav(frame.cast({pl.Boolean: pl.String}), directory / "t.sav")
    return {path.name: path for path in directory.iterdir()} | {
        "pandas": pd.DataFrame(frame.to_dict(as_series=False)),
        "read_csv": pd.read_csv(directory / "t.csv", dtype={"zip": str}),
    }


@pytest.mark.parametrize("seed", range(10))
def test_evaluate_gives_same_result_for_every_container(tmp_path, seed):
    rng = np.random.default_rng(seed)
    feature_names = ["measure", *map(str, rng.choice(list(FEATURES)[1:], 6, replace=False))]
    expected_kinds, generators = zip(*(FEATURES[name] for name in feature_names), strict=True)
    expected_positive, generate_targets = TARGETS[seed % len(TARGETS)]
    frame = pl.DataFrame({name: generate(rng) for name, generate in zip(feature_names, generators, strict=True)})
    latent_score = (frame["measure"].to_numpy() - 50) / 9 + rng.normal(0, 0.5, ROW_COUNT)
    frame = frame.with_columns(y=pl.Series(generate_targets(latent_score)))
    expected = evaluate_linear_model(frame)
    assert str(expected.positive).lower() == expected_positive
    assert expected.inputs == tuple(feature_names)

    for container_name, dataset in make_containers(frame, tmp_path).items():
        kinds = tuple(column.kind for column in load_table(dataset).columns.values())
        assert kinds[:-1] == expected_kinds, container_name
        result = evaluate_linear_model(dataset)
        assert (result.task, result.classes, result.positive) == (expected.task, expected.classes, expected.positive)
        assert result.folds.equals(expected.folds), container_name
        assert result.best_score == pytest.approx(expected.best_score, rel=1e-6), container_name
        assert result.predict(dataset).equals(result.predict(frame)), container_name


def test_load_table_raises_only_for_required_columns(write_file):
    path = write_file("n,day\n1,03/04/2024\n")
    assert load_table(path, required_columns=["n"]).frame.rows() == [(1, "03/04/2024")]
    with pytest.raises(fw.InputError, match="date_order="):
        load_table(path, required_columns=["day"])


@pytest.mark.parametrize(
    ("false_label", "true_label"), [("0", "1"), ("FALSE", "TRUE"), ("FALSCH", "WAHR"), ("faux", "vrai")]
)
def test_true_label_is_positive_class_in_any_locale(false_label, true_label):
    x = np.random.default_rng(0).normal(size=60)
    y = np.where(x > -1, true_label, false_label)
    assert evaluate_linear_model({"x": x}, y).positive == true_label


def test_categorical_codes_are_classes_in_every_container(tmp_path, write_sav):
    codes = np.repeat([1, 2, 3, 4, 5], [20, 9, 14, 8, 9])
    frame = pd.DataFrame({"x": codes + np.random.default_rng(0).normal(size=60), "y": pd.Categorical(codes)})
    frame.to_parquet(tmp_path / "t.parquet")
    sav_path = write_sav({"x": frame["x"].tolist(), "y": codes.astype(float)}, variable_measure={"y": "nominal"})
    for dataset in (frame, pa.table(frame), tmp_path / "t.parquet", sav_path):
        assert list(map(str, evaluate_linear_model(dataset).classes)) == list("12345")


def test_declared_category_order_is_preserved(write_sav):
    grades = ("low", "medium", "high")
    cells = ["high", "low", "medium"]
    tables = [
        load_column(pd.Series(pd.Categorical(cells, grades, ordered=True)), "y"),
        load_table({"y": pl.Series(cells, dtype=pl.Enum(grades))}),
        load_table(write_sav({"y": [3.0, 1.0, 2.0]}, variable_value_labels={"y": dict(enumerate(grades, 1))})),
    ]
    for table in tables:
        assert table.columns["y"].category_order == grades


@pytest.mark.parametrize(
    ("cell_template", "expected_reason"),
    [
        ("{day} févr. 20{index:02}", "write the months in English"),
        ("{day} de marzo de 20{index:02}", "write the months in English"),
        ("<{index}.5 kg", "mixed with text"),
        ("the parcel came {index} days too late", "free text"),
        ("C-{index}", "identifies rows"),
        ("000{index:02}", "identifies rows"),
    ],
)
def test_excluded_column_reports_actual_reason(cell_template, expected_reason):
    x = np.random.default_rng(0).normal(size=60)
    columns = {"x": x, "c": [cell_template.format(index=index, day=index % 28 + 1) for index in range(60)]}
    assert expected_reason in evaluate_linear_model(columns, 2 * x).left_out.columns["c"]


def test_row_index_column_of_frame_is_not_feature():
    frame = pl.DataFrame(np.random.default_rng(0).normal(size=(60, 5)), list("abcdy")).with_row_index("n")
    assert evaluate_linear_model(frame).inputs == tuple("abcd")


@pytest.mark.parametrize("name", ["^GSPC close $", "*"])
def test_column_name_that_is_polars_pattern_is_literal(tmp_path, name):
    x = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame({name: x, "y": 2 * x})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    for dataset in (frame, pl.DataFrame({name: x, "y": 2 * x}), tmp_path / "t.csv", tmp_path / "t.parquet"):
        assert evaluate_linear_model(dataset).predict(frame)["prediction"].to_list() == pytest.approx(2 * x, abs=0.2)
        assert evaluate_linear_model(dataset, name).estimate["r2"].value > 0.95


def test_confusion_matrix_uses_declared_category_order(tmp_path):
    x = np.random.default_rng(0).normal(size=90)
    grades = ["low", "medium", "high"]
    frame = pd.DataFrame({"x": x, "y": pd.cut(x, [-9, -0.5, 0.5, 9], labels=grades)})
    evaluate_linear_model(frame, out=tmp_path / "run")
    totals = fw.load(tmp_path / "run").confusion().group_by("actual", maintain_order=True).agg(pl.sum("rows"))
    assert totals.rows() == [(grade, (frame["y"] == grade).sum()) for grade in grades]


def test_categorical_codes_give_same_predictions_in_frame_and_file(tmp_path):
    x = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame({"x": x.round(2), "zone": pd.Categorical(np.arange(60) % 4), "y": x > 0})
    frame.to_csv(tmp_path / "t.csv", index=False)
    file_result = evaluate_linear_model(tmp_path / "t.csv", categorical="zone")
    assert evaluate_linear_model(frame).predictions.equals(file_result.predictions)


def test_zero_padded_time_column_orders_folds(write_file):
    lines = [f"{index // 5:02},{index % 7},{index % 7 + index % 3 / 4}\n" for index in range(60)]
    assert evaluate_linear_model(write_file("week,x,y\n" + "".join(lines)), time="week").folds["fold"].is_sorted()


def test_rename_keeps_codes_as_text_and_value_labels(tmp_path):
    (tmp_path / "t.csv").write_text("zip code,y\n01,1\n2,0\n")
    assert fw.read_table(tmp_path / "t.csv", rename={"zip code": "zip"}, categorical="zip")["zip"][0] == "01"
    labels = {"sex": {1: "F", 2: "M"}}
    pyreadstat.write_sav(pl.DataFrame({"sex": [1.0, 2.0]}), str(tmp_path / "t.sav"), variable_value_labels=labels)
    assert fw.read_table(tmp_path / "t.sav", rename={"sex": "gender"})["gender"].to_list() == ["F", "M"]
    for rename, expected in [({"y": "zip code"}, "two columns"), ({"z": "a"}, 'No column "z"'), ("y=a", "a dict")]:
        with pytest.raises(fw.InputError, match=expected):
            fw.read_table(tmp_path / "t.csv", rename=rename)
