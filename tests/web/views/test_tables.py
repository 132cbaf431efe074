CODED_TABLE_TEXT = "size,grade\n" + "".join(f"{index}.5,{10 + 10 * (index % 3)}\n" for index in range(30))


def test_table_page_shows_rows_missing_fraction_and_distributions(client, workspace_root):
    (workspace_root / "t.csv").write_text("size,town\n1.5,Lyon\n,Lyon\n3.5,Bonn\n4.5,Bonn\n")
    response = client.send_request("/table", data="t.csv")
    assert "1 1.5 Lyon 2 missing Lyon" in response.visible_text
    assert "25.0% missing" in response.visible_text
    assert response.text.count('aria-label="The distribution of') == 2


def test_table_page_shows_stored_lines_of_unreadable_file(client, workspace_root):
    (workspace_root / "t.csv").write_text("day,y\n03/04/2024,1\n05/06/2024,0\n")
    response = client.send_request("/table", data="t.csv")
    assert "1 day,y 2 03/04/2024,1" in response.visible_text
    assert response.field_errors.keys() == {"date_order"}


def test_invalid_skip_line_is_reported_at_its_field_and_keeps_form(client, workspace_root):
    (workspace_root / "t.csv").write_text(CODED_TABLE_TEXT)
    client.send_request("/table", {"data": "t.csv", "skip_line:lines": "22, 35", "missing:lines": "-200"})
    response = client.send_request("/table", data="t.csv")
    assert response.field_errors == {"skip_line": 'Must be an integer, one on each line, got "22, 35".'}
    assert ">22, 35</textarea>" in response.text
    assert ">-200</textarea>" in response.text


def test_coded_target_marked_as_category_offers_its_classes_after_restart(serve_app, workspace_root):
    (workspace_root / "t.csv").write_text(CODED_TABLE_TEXT)
    with serve_app() as client:
        client.send_request("/table/column", {"column": "grade", "type": "categorical"}, data="t.csv")
        client.send_request("/table/column", {"column": "grade", "role": "target"}, data="t.csv")
    with serve_app() as client:
        response = client.send_request("/search", data="t.csv")
        assert response.get_options("positive") == ["Automatic", "10 (10 rows)", "20 (10 rows)", "30 (10 rows)"]
        assert "--target grade --categorical grade" in response.visible_text

        client.send_request("/table/reset", {"data": "t.csv"})
        assert "--categorical" not in client.send_request("/search", data="t.csv").visible_text


def test_type_that_cannot_be_parsed_is_reported_and_not_saved(client, workspace_root):
    (workspace_root / "t.csv").write_text("town,y\nLyon,1\nBonn,0\n")
    response = client.send_request("/table/column", {"column": "town", "type": "date"}, data="t.csv")
    assert "is not a date" in response.visible_text
    assert "--date" not in client.send_request("/table", data="t.csv").visible_text


def test_table_page_spells_parameters_of_notes_as_labels(client, workspace_root):
    (workspace_root / "t.csv").write_text("region,y\n" + "NA,1\nEU,0\nUS,1\n" * 5)
    notes_html = client.send_request("/table", data="t.csv").text.split('<ul class="notice">')[1].split("</ul>")[0]
    assert "“Missing-value codes”" in notes_html
    assert "--" not in notes_html


def test_table_page_shows_role_of_text_and_excluded_columns(client, workspace_root):
    rows = [f"item{index % 5} was color{index % 7} again,1,{index % 2}\n" for index in range(40)]
    (workspace_root / "t.csv").write_text("notes,site,y\n" + "".join(rows))
    page = client.send_request("/table", data="t.csv").text
    assert "A feature, through its words." in page
    assert "Not a feature: it has one value." in page
