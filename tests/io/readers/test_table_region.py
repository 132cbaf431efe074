import pytest

from foldwise.utils.exceptions import InputError


def test_line_options_select_header_and_rows(load_text):
    table = load_text("x,y\na,b\nkg,cm\n1,2\nbroken\n3,4\n5,6\n", header=2, skip_line=[3, 5], last_line=6)
    assert table.frame.to_dicts() == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]


def test_numeric_header_adds_note_and_header_zero_reads_it_as_data(load_text):
    text = "1.5,2\n3,4\n"
    assert "header=0" in load_text(text).notes[0]
    assert load_text(text, header=0).frame.to_dict(as_series=False) == {"x0": [1.5, 3], "x1": [2, 4]}


def test_single_name_above_decimal_commas_raises_as_ambiguous(load_text):
    text = "x\n1,5\n2,5\n"
    with pytest.raises(InputError, match="line 1 or 2"):
        load_text(text)
    assert load_text(text, separator=";").get_column("x").to_list() == [1.5, 2.5]


def test_single_column_with_commas_raises_as_ambiguous(load_text):
    text = "name\nSmith, J\nLee, K\n"
    with pytest.raises(InputError, match="one column, add separator='tab'"):
        load_text(text)
    assert load_text(text, header=1, separator="tab").get_column("name").to_list() == ["Smith, J", "Lee, K"]


@pytest.mark.parametrize("sparse_line", ["Mary Ann Lee,", ",", "Total,"])
def test_last_line_option_keeps_rows_that_resemble_footnotes(load_text, sparse_line):
    table = load_text(f"name,x\nTom,1\nAnn,2\n{sparse_line}\nEve,\n", last_line=5)
    assert table.get_column("name")[-1] == "Eve"


def test_last_row_with_missing_cells_is_data(load_text):
    assert load_text("name,x\nTom,1\nMary Ann Lee,\n").row_count == 2


def test_empty_line_in_single_column_is_missing_value(load_text):
    assert load_text("x\n1\n\n2\n\n").get_column("x").to_list() == [1, None, 2]


def test_empty_and_duplicate_names_become_unique(load_text):
    table = load_text(",a,a,a_2,A,b \n0,1,2,3,4,5\n")
    assert table.frame.to_dicts() == [{"column_1": 0, "a": 1, "a_3": 2, "a_2": 3, "A": 4, "b": 5}]
    assert table.resolve_column_name("b ") == "b"


@pytest.mark.parametrize(
    "header",
    [
        ",Before,,After,,\nid,sys,dia,sys,dia,y",
        "id,Before,,After,,y\n,sys,dia,sys,dia,",
        "Trial 7\n\nid,Before,Before,After,After,y\n,sys,dia,sys,dia,",
    ],
)
def test_two_level_header_is_merged(load_text, header):
    frame = load_text(f"{header}\nP1,1,2,3,4,5\nP2,6,7,8,9,0\n").frame
    assert frame.columns == ["id", "Before sys", "Before dia", "After sys", "After dia", "y"]
    assert frame.rows() == [("P1", 1, 2, 3, 4, 5), ("P2", 6, 7, 8, 9, 0)]


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("ID,Which?,,Easy?\n,Bus,Train,Response", ["ID", "Bus", "Train", "Easy?"]),
        ("ID,A?,B?,Easy?\n,Response,Response,Open-Ended Response", ["ID", "A?", "B?", "Easy?"]),
        ("ID,Q1,Q2,Q3\nWho,A?,B?,Easy?\n" + ",".join(['"{""ImportId"":""q""}"'] * 4), ["ID", "Q1", "Q2", "Q3"]),
    ],
)
def test_extra_header_lines_of_survey_export_are_not_data(load_text, header, expected_names):
    frame = load_text(f"{header}\n11,Bus,,3\n12,,Train,5\n").frame
    assert frame.columns == expected_names
    assert frame.rows() == [(11, "Bus", None, 3), (12, None, "Train", 5)]


def test_unrecognized_second_header_raises_with_skip_line_hint(load_text):
    text = "Q1,Q2\nHow easy?,Again?\n" + "1,yes\n5,no\n" * 15
    with pytest.raises(InputError, match=r"line 2.*`skip_line`"):
        load_text(text)
    assert load_text(text, skip_line=2).row_count == 30


@pytest.mark.parametrize("separator", ["\t", " ", ",", ";"])
def test_r_row_names_become_column(load_text, separator):
    frame = load_text('"x"|"y"\n"1"|0.5|"p q"\n"7"|1.5|"n"\n'.replace("|", separator)).frame
    assert frame.to_dict(as_series=False) == {"row_names": [1, 7], "x": [0.5, 1.5], "y": ["p q", "n"]}


def test_unquoted_header_with_one_name_too_few_raises(load_text):
    with pytest.raises(InputError, match="row names"):
        load_text("x\ty\n1\t0.5\tp\n7\t1.5\tn\n")
