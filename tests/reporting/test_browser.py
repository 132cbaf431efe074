import csv
import io
import struct
import zlib
from xml.etree import ElementTree

import browsers
import numpy as np
import pytest

import foldwise as fw

GAINS_TRACES_SCRIPT = "document.querySelector('[data-chart=gains] .plot').data"
# Each element that reaches past the page, scrolls sideways, or lies outside its chart.
CLIPPED_ELEMENTS_SCRIPT = """[...document
  .querySelectorAll("main :is(.scroll, pre, p, dd, li, h1, h2, h3, select, .plot text)")]
  .filter((element) => {
    const box = element.getBoundingClientRect();
    const frame = (element.closest(".plot") ?? document.body).getBoundingClientRect();
    const scrolls = element instanceof HTMLElement && element.scrollWidth > element.clientWidth + 1;
    return box.width && (scrolls || box.left < frame.left - 1 || box.right > frame.right + 1);
  }).map((element) => element.textContent.trim().slice(0, 40))"""

COUNT_UNDRAWN_CHARTS_IN_PRINT_SCRIPT = """(dispatchEvent(new Event("beforeprint")),
  document.querySelectorAll("figure:not(:has(.trace, .hm))").length)"""


@pytest.fixture(scope="module", params=[browsers.launch_chromium, browsers.launch_firefox], ids=["chromium", "firefox"])
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("browser")) as driver:
        yield driver


@pytest.fixture(scope="module")
def report_page(browser, run):
    """The page is slow to open, so the tests share it. Each restores the class and the mode."""
    browser.open_page(run.folder / "report.html", 1300)
    browser.press_keys("#expand-all", "Enter")
    return browser


@pytest.fixture(scope="module")
def comparison_report(loans, tmp_path_factory):
    names = {"net": "net", "a linear model with a long name that tells its whole story": "linear"}
    result = fw.evaluate(loans, "amount", id="id", model=names, folds=3, training_curves=True, jobs=1)
    return result.report(tmp_path_factory.mktemp("comparison") / "page.html")


def assert_fully_rendered(browser):
    """Assert that every chart is drawn, nothing is clipped, and the browser logged no error."""
    assert len(browser.get_visible_texts("figure:has(.trace, .hm)")) == len(browser.get_visible_texts("figure")) > 3
    assert browser.evaluate_script(CLIPPED_ELEMENTS_SCRIPT) == []
    assert browser.get_errors() == []


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_report_renders_all_charts_and_escapes_labels(report_page, run):
    assert_fully_rendered(report_page)
    assert "<b>signal</b>" in report_page.get_visible_texts("[data-chart=importance] .ytick")
    assert report_page.get_visible_texts("#positive-class-name") == [run.positive]


def test_keyboard_changes_controls_and_updates_charts(report_page, run):
    report_page.press_keys("#training-rows", "Space")
    report_page.press_keys("#fold", "ArrowDown", "ArrowDown")
    folds = [line for line in report_page.evaluate_script(GAINS_TRACES_SCRIPT) if line["name"].startswith("Fold")]
    assert [(line["name"], line["opacity"] == 1) for line in folds] == [(f"Fold {n}", n == "2") for n in "12345"]
    report_page.press_keys("[name=mode]:checked", "ArrowRight")
    report_page.press_keys("#positive-class", "End")
    assert report_page.evaluate_script(GAINS_TRACES_SCRIPT)[-1]["y"] == pytest.approx(
        run.gains("=хорошо", cumulative=False)["gain"].to_list(), abs=1e-3
    )
    assert report_page.get_visible_texts("[data-chart=profit]") == []
    assert report_page.get_visible_texts("#profit .takeaway") == ["No revenue was given for this class."]
    report_page.press_keys("#positive-class", "Home")
    report_page.press_keys("[name=mode]:checked", "ArrowLeft")


def test_worst_fold_button_selects_fold_in_tables(report_page):
    fold_number = report_page.get_visible_texts(".worst-fold")[0].split()[1]
    report_page.press_keys(".worst-fold button", "Enter")
    assert report_page.get_visible_texts("#deciles h3") == [f"Decile table: Fold {fold_number}"]
    assert report_page.get_visible_texts("#deciles tr:last-child td:nth-child(3)") == ["60.0"]
    assert report_page.get_visible_texts("#folds .selected-fold td:first-child") == [fold_number] * 2
    report_page.press_keys("#fold", "Home")
    assert report_page.get_visible_texts("#deciles tr:last-child td:nth-child(3)") == ["300"]


def test_slider_starts_at_model_threshold_and_updates_matrix_rates_and_profit(report_page, run, loans):
    def assert_shows_threshold(threshold):
        assert float(report_page.get_visible_texts("#threshold-label")[0]) == threshold
        cells = report_page.evaluate_script(
            "document.querySelector('[data-chart=threshold_confusion] .plot').data[0].text"
        )
        assert [float(cell) for row in cells for cell in row] == run.confusion(threshold)["rows"].to_list()
        selected_rows = loans.filter(run.predictions[f"probability_{run.positive}"] >= threshold)
        true_positives = selected_rows.filter(y=run.positive)
        values = report_page.get_visible_texts("#slider td:nth-child(2)")
        assert values[1] == f"{len(true_positives) / len(loans.filter(y=run.positive)):.1%}"
        assert float(values[-1].replace(",", "")) == pytest.approx(
            true_positives["amount"].sum() - 30 * len(selected_rows), abs=0.51
        )

    def assert_shows_model_decisions():
        assert report_page.get_visible_texts("#threshold-label") == ["cost over revenue, for each row"]
        profit_text = report_page.get_visible_texts("#slider td:nth-child(2)")[-1]
        assert float(profit_text.replace(",", "")) == pytest.approx(run.at_threshold.profit, abs=0.51)
        assert (
            "times the revenue exceeds the cost"
            in report_page.get_visible_texts("[data-chart=threshold_confusion] p")[0]
        )

    assert_shows_model_decisions()
    report_page.press_keys("#threshold", "ArrowRight", "ArrowRight", "ArrowRight")
    moved = float(report_page.get_visible_texts("#threshold-label")[0])
    assert f"scores of {moved:g} or more" in report_page.get_visible_texts("[data-chart=threshold_confusion] p")[0]
    assert_shows_threshold(moved)
    report_page.evaluate_script("(threshold.value = 0.9, threshold.dispatchEvent(new Event('input')))")
    report_page.wait_until_idle()
    assert_shows_threshold(0.9)
    report_page.press_keys("#threshold-reset", "Enter")
    assert_shows_model_decisions()


def test_csv_downloads_hold_values_and_escape_formulas(report_page, run):
    assert len(report_page.get_visible_texts(".csv-button")) == len(report_page.get_visible_texts("table")) + len(
        report_page.get_visible_texts("figure")
    )
    lift = [
        row
        for row in parse_csv(report_page.download_text("[data-chart=lift] .csv-button"))
        if row["Series"] == "Overall"
    ]
    plotted_lift = [float(row["Lift"]) for row in lift]
    assert plotted_lift == pytest.approx(run.lift(tiles=100)["lift"].to_list(), abs=1e-3)
    matrix = parse_csv(report_page.download_text("[data-chart=threshold_confusion] .csv-button"))
    assert [float(row["Rows"]) for row in matrix] == run.confusion()["rows"].to_list()
    assert {row["Actual"] for row in matrix} == {run.positive, "'=хорошо"}
    errors = parse_csv(report_page.download_text(".largest-errors .csv-button"))
    assert [int(row["Row"]) for row in errors] == run.largest_errors()["row"].to_list()


def test_chart_downloads_as_svg_with_title_and_as_png_at_300_dpi(report_page, run):
    assert len(report_page.get_visible_texts(".svg-button + .png-button")) == len(
        report_page.get_visible_texts("figure")
    )
    svg = ElementTree.fromstring(report_page.download_bytes("[data-chart=lift] .svg-button"))
    texts = {"".join(element.itertext()) for element in svg.findall(".//{*}text")}
    assert {f'Lift: positive class "{run.positive}"', "Overall", "Fold 5"} <= texts

    png = report_page.download_bytes("[data-chart=lift] .png-button")
    assert struct.unpack_from(">I", png, png.index(b"IHDR") + 4) == (7 * 300,)
    start = png.index(b"pHYs")
    pixels_per_meter = round(300 / 0.0254)
    checksum = zlib.crc32(png[start : start + 13])
    assert struct.unpack_from(">IIBI", png, start + 4) == (pixels_per_meter, pixels_per_meter, 1, checksum)
    assert report_page.get_errors() == []


def test_keyboard_reads_chart_points_and_toggles_lines(report_page, run):
    report_page.press_keys("[data-chart=importance] .plot", "ArrowRight", "ArrowRight")
    assert f"Item: {run.importance['input'][1]}" in report_page.get_visible_texts("[data-chart=importance] .readout")[0]
    report_page.press_keys("[data-chart=gains] .plot", "Enter")
    assert report_page.evaluate_script(GAINS_TRACES_SCRIPT)[-1]["visible"] == "legendonly"
    assert report_page.get_errors() == []


def test_contents_link_opens_its_section_and_printing_opens_all(browser, comparison_report):
    def get_open_sections():
        return browser.get_visible_texts("details[open] h2")

    browser.open_page(comparison_report, 1300)
    assert browser.get_visible_texts("nav a") == ["Overview", *browser.get_visible_texts("summary h2")]
    assert get_open_sections() == ["Model selection"]
    browser.press_keys("nav a[href='#folds']", "Enter")
    assert get_open_sections() == ["Model selection", "Folds"]

    # A browser prints as soon as the event's listeners return, so every chart must be drawn by then.
    assert browser.evaluate_script(COUNT_UNDRAWN_CHARTS_IN_PRINT_SCRIPT) == 0
    assert get_open_sections() == browser.get_visible_texts("summary h2")
    browser.evaluate_script("dispatchEvent(new Event('afterprint'))")
    assert get_open_sections() == ["Model selection", "Folds"]


def test_page_is_ready_to_print_at_its_load_event(browser, comparison_report, tmp_path):
    listener = b"<script>onload = () => (window.drawnAtLoad = document.querySelectorAll('.main-svg').length)</script>"
    page = tmp_path / "page.html"
    page.write_bytes(comparison_report.read_bytes().replace(b"</head>", listener + b"</head>", 1))
    browser.open_page(page, 1300)
    assert browser.evaluate_script("drawnAtLoad") > 0


def test_comparison_report_fits_narrow_viewport_in_dark_mode(browser, comparison_report):
    def get_lightness(selector, style):
        color = browser.evaluate_script(f"getComputedStyle(document.querySelector({selector!r})).{style}")
        return np.mean([float(channel) for channel in color.removeprefix("rgb(").removesuffix(")").split(",")])

    browser.open_page(comparison_report, 390, dark=True)
    assert browser.evaluate_script("innerWidth") == 390
    browser.press_keys("#expand-all", "Enter")
    assert_fully_rendered(browser)
    assert browser.get_visible_texts("[data-chart=comparisons]")
    assert get_lightness("figure", "backgroundColor") < 50 < 150 < get_lightness(".plot .xtitle", "fill")
    if isinstance(browser, browsers.Chromium):  # Firefox cannot emulate print media for a script.
        browser.page.emulate_media(media="print")
        browser.page.set_viewport_size({"width": 688, "height": 800})  # A4 without its margins
        browser.wait_until_idle()
        assert browser.evaluate_script(CLIPPED_ELEMENTS_SCRIPT) == []
        assert get_lightness(".plot .xtitle", "fill") < 50
