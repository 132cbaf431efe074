from contextlib import contextmanager
from urllib.parse import urlsplit

import browsers
import numpy as np
import oslex
import polars as pl
import pytest

import foldwise as fw

# Both contain HTML, which must be displayed as text.
POSITIVE_CLASS = "</script><img src=x>'Bad'"
INCOME_COLUMN = "<b>income</b>"
IDLE_SELECTOR = "body[aria-busy=false]"
DROP_FILE_SCRIPT = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.querySelector("#drop-zone").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
BACKGROUND_COLOR_SCRIPT = r"getComputedStyle(document.body).backgroundColor.match(/\d+/g).map(Number)"


@pytest.fixture(scope="module")
def browser():
    with browsers.launch_playwright_chromium() as chromium:
        yield chromium


@contextmanager
def open_page(browser, client, **page_options):
    """Open the app. On exit, assert that the console is empty and that every request went to the app."""
    page = browser.new_page(**page_options)
    errors = []

    def check_request(request):
        if urlsplit(request.url).port != client.port:
            errors.append(request.url)

    page.set_default_timeout(120_000)
    for event in ("console", "pageerror"):
        page.on(event, lambda message: errors.append(str(message)))
    page.on("request", check_request)
    page.route("**/report?*", lambda route: route.fulfill(body=""))  # A report is slow to draw.
    page.goto(client.url)
    yield page
    page.close()
    assert errors == []


def make_loans_table():
    rng = np.random.default_rng(0)
    income = rng.normal(size=150).round(3)
    risk = np.where(income + rng.normal(0, 0.5, 150) < -0.4, POSITIVE_CLASS, "Good")
    ambiguous_dates = [f"{1 + index % 12:02}/{1 + index % 7:02}/2024" for index in range(150)]
    branch = rng.integers(1, 4, 150)
    return pl.DataFrame(
        {"loan_id": range(1000, 1150), INCOME_COLUMN: income, "branch": branch, "opened": ambiguous_dates, "risk": risk}
    )


def click_and_wait(page, selector):
    """Click a link or a button, and wait until the next page's scripts have run."""
    page.click(selector)
    page.wait_for_selector(IDLE_SELECTOR)


def fill_form(page, **field_values):
    page.wait_for_selector(IDLE_SELECTOR)
    for name, value in field_values.items():
        control = page.locator(f"[id='field-{name}']")
        if page.locator("details:not([open])", has=control).count():
            page.locator("details", has=control).locator("summary").press("Enter")
        if control.evaluate("element => element.tagName") == "SELECT":
            control.select_option(value)
        else:
            control.fill(value)


def submit_form(page, **field_values):
    fill_form(page, **field_values)
    page.press("aside button", "Enter")


def download_output(page):
    with page.expect_download() as download:
        page.click("#job a[href^='/download']")
    return download.value.path()


def test_app_runs_every_step_from_upload_to_comparison(browser, client, workspace_root):
    table = make_loans_table()
    with open_page(browser, client) as page:
        assert "token" not in page.url
        page.evaluate(DROP_FILE_SCRIPT, ["march.csv", table[:120].write_csv()])
        page.wait_for_selector(f"{IDLE_SELECTOR} #error-message")
        assert "loan_id," in page.text_content("#first-rows")
        page.select_option("[aria-invalid][name=date_order]", "dmy")
        click_and_wait(page, "text=Apply the parsing options")
        page.get_by_label("Type of branch").select_option("categorical")
        page.get_by_label("Role of risk").select_option("target")
        assert INCOME_COLUMN in page.locator("#columns th").all_text_contents()

        click_and_wait(page, "nav >> text=Make folds")
        assert [page.input_value(f"#field-{name}") for name in ("id", "target")] == ["loan_id", "risk"]
        submit_form(page, k="3")
        folds = pl.read_csv(download_output(page))

        click_and_wait(page, "text=Find a model on these folds")
        assert page.text_content("#field-positive :checked") == f"Automatic: {POSITIVE_CLASS}"
        page.get_by_label("Custom grid").check()
        fill_form(page, hidden="2, 4", jobs="1", **{"backprop.learning_rate": "-1"})
        page.wait_for_selector("[name='backprop.learning_rate'][aria-invalid=true]")
        fill_form(page, **{"backprop.learning_rate": "0.1"})
        page.wait_for_selector("#plan[aria-busy=false] #candidate-count:has-text('2, on 3 splits')")
        command_line = page.text_content("#command")
        page.unroute("**/report?*")
        submit_form(page)
        report = page.frame_locator("iframe")
        report.locator("figure .trace").first.wait_for()
        assert report.locator("html").evaluate("() => origin") == "null"
        search_result = fw.load(workspace_root / "runs/march")
        assert search_result.command == command_line
        assert search_result.positive == POSITIVE_CLASS
        assert len(search_result.candidates) == 2
        assert search_result.folds["fold"].to_list() == folds["fold"].to_list()
        assert {"--date-order", "--categorical"} <= set(oslex.split(command_line))

        click_and_wait(page, "nav >> text=Score new rows")
        upload = {"name": "new.csv", "mimeType": "text/csv", "buffer": table[120:].write_csv().encode()}
        page.set_input_files("#upload", upload)
        page.wait_for_url("**data=new.csv*")
        submit_form(page, format=".csv", reasons="1", jobs="1")
        predictions = pl.read_csv(download_output(page))
        expected = search_result.predict(workspace_root / "new.csv", jobs=1)["probability_Good"].to_list()
        assert predictions["probability_Good"].to_list() == pytest.approx(expected, abs=1e-5)
        assert predictions["reason_1"].str.starts_with(INCOME_COLUMN).any()
        assert page.locator("main img").count() == 0

        click_and_wait(page, "nav >> text=Export")
        submit_form(page, format=".sql", dialect="sqlite", table="applicants")
        assert "applicants" in download_output(page).read_text()

        client.run_job("/search", {"data": "march.csv", "target": "risk", "model": "linear", "name": "linear"})
        click_and_wait(page, ".brand")
        for name in ("march", "linear"):
            page.get_by_label(f"Compare {name}", exact=True).press("Space")
        click_and_wait(page, "text=Compare the selected runs")
        assert page.locator("#paired-differences .badge.best").count() == 1
        assert page.locator("main img").count() == 0


def test_search_form_keeps_values_after_start_and_back(browser, client, workspace_root):
    make_loans_table().drop("opened").write_csv(workspace_root / "loans.csv")
    field_values = {"positive": "Good", "revenue": "100", "cost": "30", "k": "3", "hidden": "2"}
    with open_page(browser, client, color_scheme="dark", viewport={"width": 390, "height": 800}) as page:
        click_and_wait(page, "text=loans.csv")
        click_and_wait(page, "nav >> text=Find a model")
        page.get_by_label("Custom grid").check()
        fill_form(page, target="risk")
        page.wait_for_selector("#field-positive [value=Good]", state="attached")
        submit_form(page, **field_values)
        page.wait_for_selector("iframe")

        page.go_back()
        page.wait_for_selector(f"{IDLE_SELECTOR} #command-form")
        assert {name: page.input_value(f"#field-{name}") for name in field_values} == field_values
        assert max(page.evaluate(BACKGROUND_COLOR_SCRIPT)) < 64
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.check("[name=mode][value=auto]")  # The effort applies only to the built-in candidates.
        fill_form(page, effort="quick")
        click_and_wait(page, "nav >> text=Data")
        click_and_wait(page, "nav >> text=Find a model")
        assert {name: page.input_value(f"#field-{name}") for name in field_values} == field_values
        submit_form(page)
        page.wait_for_selector("iframe")
    command_line = fw.load(workspace_root / "runs/loans-2").command
    for expected in ("--positive Good", "--revenue 100", "--cost 30", "--k 3", "--effort quick"):
        assert expected in command_line
