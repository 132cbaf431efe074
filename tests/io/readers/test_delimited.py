import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldwise.utils.exceptions import InputError

CSV_TEXT = "año,size,city\n1,1.5,Köln\n2,2.25,São Paulo\n3,,Köln\n"
EXPECTED_ROWS = [(1, 1.5, "Köln"), (2, 2.25, "São Paulo"), (3, None, "Köln")]
VARIANTS = {
    "CRLF": CSV_TEXT.replace("\n", "\r\n"),
    "CR": CSV_TEXT.replace("\n", "\r"),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "pipes": CSV_TEXT.replace(",", "|"),
    "semicolons and decimal commas": CSV_TEXT.replace(",", ";").replace(".", ","),
    "separator hint": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "padding": CSV_TEXT.replace(",", " , "),
    "padded quotes": CSV_TEXT.replace("Köln", ' "Köln" '),
    "title": "Sales, by city\n\n" + CSV_TEXT,
    "title with other separators": "Sales; North | 2024\n" + CSV_TEXT,
    "title with commas": "Sales,North,2024\n" + CSV_TEXT.replace(",", ";"),
    "title above spaced commas": "Sales;2024\n" + CSV_TEXT.replace(",", ", "),
    "units": CSV_TEXT.replace("city\n", "city\n-,(m2),\n"),
    "padded title": "Sales,,\n,,\n" + CSV_TEXT,
    "export metadata": "Exported by,Ana,\nOn,Monday,\n\n" + CSV_TEXT,
    "group names": "When,What,\n" + CSV_TEXT,
    "empty rows": CSV_TEXT.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "empty columns": CSV_TEXT.replace("\n", ",,\n"),
    "trailing separators in data rows": CSV_TEXT.replace("ln\n", "ln,\n"),
    "footnote": CSV_TEXT + "Source: our own survey\n",
    "total": CSV_TEXT + "Total,3.75,\n",
    "repeated header": CSV_TEXT.replace("\n3", "\naño,size,city\n3"),
    "no final newline": CSV_TEXT.rstrip(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_reader_returns_same_table_for_each_file_variant(load_text, variant):
    frame = load_text(VARIANTS[variant]).frame
    assert frame.columns == ["año", "size", "city"]
    assert frame.rows() == EXPECTED_ROWS


@pytest.mark.parametrize("variant", ["title", "units", "empty rows", "footnote", "total", "repeated header"])
def test_reader_adds_note_for_skipped_lines(load_text, variant):
    assert any(note.startswith("Skipped") for note in load_text(VARIANTS[variant]).notes)


def test_reader_adds_no_notes_for_regular_file(load_text):
    assert load_text(CSV_TEXT).notes == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cell_pairs=st.lists(
        st.tuples(st.text('ab ,;"\n', max_size=6), st.none() | st.floats(-1e9, 1e9)), min_size=1, max_size=8
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "A title\n\n"]),
    skip_line=st.sampled_from([[], [999]]),  # Any skip_line selects the record-by-record parser.
)
def test_cells_round_trip_in_any_dialect(load_text, cell_pairs, separator, quoting, title, skip_line):
    expected_rows = [(row_index, f"<{text}>", number) for row_index, (text, number) in enumerate(cell_pairs)]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows([("n", "text", "x"), *expected_rows])
    table = load_text(title + buffer.getvalue(), raw_columns=["text"], decimal=".", skip_line=skip_line)
    assert table.frame.rows() == expected_rows


@pytest.mark.parametrize("malformed_line", ["5,6", "5,6,7,8", "5", '5,"six,7'])
@pytest.mark.parametrize("preceding_row_count", [2, 300])
def test_malformed_row_raises_with_line_number(load_text, malformed_line, preceding_row_count):
    with pytest.raises(InputError, match=f"data.csv, line {preceding_row_count + 2}:"):
        load_text("a,b,c\n" + "1,2,3\n" * preceding_row_count + malformed_line + "\n1,2,3\n")


def test_truncated_last_row_raises(load_text):
    with pytest.raises(InputError, match="line 3: 1 cell"):
        load_text("a,b,c\n1,2,3\n4")


def test_short_row_raises_despite_quoted_separator_in_other_row(load_text):
    with pytest.raises(InputError, match="line 3: 2 cells"):
        load_text('a,b,c\n1,"x,y",3\n4,z\n')


def test_error_line_number_counts_titles_and_multiline_cells(load_text):
    with pytest.raises(InputError, match='line 7, column "x"'):
        load_text('Title\n\nnote,x\n"two\nlines",1.5\nb,2.5\nc,oops\n')


@pytest.mark.parametrize(
    ("text", "expected_row"),
    [
        ("a\tb\n1\tx, y, z\n", (1, "x, y, z")),
        ("a,b\n1,x;y;z\n", (1, "x;y;z")),
        ("mass, kg;size, m;c\n1,5;2,5;x\n", (1.5, 2.5, "x")),
    ],
)
def test_separator_detection_ignores_other_separators_inside_cells(load_text, text, expected_row):
    assert load_text(text).frame.rows() == [expected_row]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(("last_cell", "expected_value"), [("NA", None), ("2.5", 2.5), (" 7 ", 7), ("", None)])
def test_integer_column_accepts_other_format_after_dtype_sample(load_text, line_ending, last_cell, expected_value):
    frame = load_text(line_ending.join(["a,b,c", *["1,x,2"] * 300, f"3,y,{last_cell}", ""])).frame
    assert frame.height == 301
    assert frame.row(0) == (1, "x", 2)
    assert frame.row(-1) == (3, "y", expected_value)


def test_reader_accepts_line_endings_that_change_late_in_file(load_text):
    frame = load_text("a,b\r\n" + "1,x\r\n" * 20_000 + "2,y\r3,z\n4,x\r").frame
    assert frame.tail(4).rows() == [(1, "x"), (2, "y"), (3, "z"), (4, "x")]


def test_arff_file_raises_with_format_name(load_text):
    with pytest.raises(InputError, match="ARFF"):
        load_text("% iris\n@RELATION iris\n@ATTRIBUTE x numeric\n@DATA\n1,2\n3,4\n")
