import numpy as np
import polars as pl
import pytest

from foldwise.dataset.feature_screening import MIN_ROWS_FOR_ID_DETECTION, find_unusable_columns, has_unique_integers
from foldwise.io import load_table

ROW_COUNT = 120
RNG = np.random.default_rng(0)
MEASUREMENTS = {name: RNG.normal(size=ROW_COUNT) for name in ("a", "b", "c")}
WORDS = ["late", "parcel", "broken", "refund", "quick", "thanks", "box", "driver"]
COMMENTS = [" ".join(RNG.choice(WORDS, 6)) for _ in range(ROW_COUNT)]


def find_exclusion_codes(data, used_mask=None):
    table = load_table(data)
    used_mask = np.ones(table.row_count, bool) if used_mask is None else used_mask
    exclusions = find_unusable_columns(table, list(table.columns), used_mask)
    return {name: exclusion.code for name, exclusion in exclusions.items()}


@pytest.mark.parametrize(
    ("name", "values", "expected_code"),
    [
        ("empty", [None] * ROW_COUNT, "all_missing"),
        ("constant", [7] * ROW_COUNT, "constant"),
        ("customer_id", RNG.permutation(ROW_COUNT) * 7, "inferred_id"),
        ("ticket", [f"C-{index}" for index in range(ROW_COUNT)], "inferred_id"),
        ("mass", [f"<{index}.5 kg" for index in range(ROW_COUNT)], "unparsed"),
        ("tags", [f"[{index}, 2]" for index in range(ROW_COUNT)], "unparsed"),
        ("comment", [f"w{index} v{index} u{index}" for index in range(ROW_COUNT)], "unusable_text"),
        (
            "contact",
            [f"{WORDS[index % 8]}.{index % 90}@example.org" for index in range(ROW_COUNT)][:90] + ["a@b.org"] * 30,
            "unusable_text",
        ),
        ("contact", [f"+44 20 79{index % 7} {index:04}" for index in range(ROW_COUNT)], "inferred_id"),
        ("day", [f"lunes, {1 + index % 28} de marzo de {1900 + index}" for index in range(ROW_COUNT)], "unparsed"),
    ],
)
def test_unusable_column_gets_exclusion_code(name, values, expected_code):
    assert find_exclusion_codes(pl.DataFrame({**MEASUREMENTS, name: values})) == {name: expected_code}


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("constant_or_missing", [7, None] * (ROW_COUNT // 2)),
        ("income", RNG.permutation(ROW_COUNT) * 7),
        ("shop_id", np.arange(ROW_COUNT) % 5),
        ("comment", COMMENTS),
        ("address", COMMENTS),
        ("product_name", COMMENTS),
        ("product_id", COMMENTS),
        ("car", [f"{WORDS[index % 8]} {WORDS[index % 7]} {2000 + index % 15}" for index in range(ROW_COUNT)]),
        ("car", [f"{2000 + index % 15} {WORDS[index % 8]} {WORDS[index % 7]}" for index in range(ROW_COUNT)]),
        ("car", [f"{WORDS[index % 8]} {index % 7} {2000 + index % 15}" for index in range(ROW_COUNT)]),
        ("log", [f"2024-01-{1 + index % 28:02} {comment}" for index, comment in enumerate(COMMENTS)]),
        ("tags", [comment.replace(" ", "|") for comment in COMMENTS]),
        ("reaction", ["".join(RNG.choice(list("😀😡👍👎🎉💔"), 5)) for _ in range(ROW_COUNT)]),
        ("review", ["".join(RNG.choice(["สินค้า", "ร้าน", "ราคา", "แย่มาก", "ดี"], 6)) for _ in range(ROW_COUNT)]),
    ],
)
def test_informative_column_is_not_excluded(name, values):
    assert find_exclusion_codes(pl.DataFrame({**MEASUREMENTS, name: values})) == {}


def test_row_counter_is_excluded_only_as_first_column_of_wide_table():
    counter = {"n": np.arange(1, ROW_COUNT + 1)}
    assert find_exclusion_codes(pl.DataFrame(counter | MEASUREMENTS)) == {"n": "inferred_id"}
    assert find_exclusion_codes(pl.DataFrame(MEASUREMENTS | counter)) == {}
    assert find_exclusion_codes(pl.DataFrame(counter | MEASUREMENTS).drop("c")) == {}


@pytest.mark.parametrize("as_frame", [False, True])
def test_constant_columns_are_judged_on_used_rows(as_frame):
    X = np.column_stack([MEASUREMENTS["a"], np.ones(ROW_COUNT), np.full(ROW_COUNT, np.nan), np.ones(ROW_COUNT)])
    X[-1, 3] = 2
    data = pl.DataFrame(X) if as_frame else X
    _, constant_name, empty_name, varying_name = load_table(data).columns
    expected = {constant_name: "constant", empty_name: "all_missing"}
    assert find_exclusion_codes(data) == expected
    without_last_row = np.arange(ROW_COUNT) < ROW_COUNT - 1
    assert find_exclusion_codes(data, without_last_row) == expected | {varying_name: "constant"}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        pytest.param(range(MIN_ROWS_FOR_ID_DETECTION), True, id="unique"),
        pytest.param(range(MIN_ROWS_FOR_ID_DETECTION - 1), False, id="too few"),
        pytest.param([*range(100), 0], False, id="late duplicate"),
        pytest.param([*range(100), None], False, id="null"),
        pytest.param(np.append(np.arange(100), 0.5), False, id="late fraction"),
    ],
)
def test_has_unique_integers_checks_every_row(values, expected):
    assert has_unique_integers(pl.Series(values)) is expected
