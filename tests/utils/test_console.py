from foldwise.utils.console import format_table


def test_format_table_aligns_columns_by_display_width():
    table = format_table(["Name", "Rows", "Note"], [["日本語", "1", "a"], ["b", "1,200", ""]], right_aligned=[1])
    assert table.splitlines() == ["Name     Rows  Note", "日本語      1  a", "b       1,200"]


def test_format_table_does_not_interpret_markup_or_control_characters():
    table = format_table(["[bold]a"], [["[/x] :smile:"], ["b\x1b[2J\nc"]])
    assert table.splitlines() == ["[bold]a", "[/x] :smile:", r"b\x1b[2J c"]


def test_format_table_ignores_terminal_width_and_color_settings(monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "dumb")
    long_cell = "word " * 100 + "end"
    assert format_table(["a", "b"], [["x", long_cell]]).splitlines() == ["a  b", f"x  {long_cell}"]
