"""One interface to Chromium and Firefox. Playwright cannot drive a stock Firefox, so Marionette is used for it."""

import shutil
import time
from contextlib import contextmanager

import pytest

CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
POLL_INTERVAL_SECONDS = 0.02
IS_IDLE_SCRIPT = "document.body.ariaBusy === 'false'"
# Marionette does not report page errors. An error before this script runs is detected too: its chart is not drawn.
COLLECT_ERRORS_SCRIPT = """(window.pageErrors = [], console.error = (error) => pageErrors.push(String(error)),
  onerror = console.error, onunhandledrejection = (event) => console.error(event.reason), true)"""
MARIONETTE_KEY_NAMES = {
    "ArrowLeft": "ARROW_LEFT",
    "ArrowRight": "ARROW_RIGHT",
    "ArrowUp": "ARROW_UP",
    "ArrowDown": "ARROW_DOWN",
}


class Browser:
    """The operations that are built on a subclass's `evaluate_script` and `_press_key`."""

    def wait_until_idle(self):
        """Wait until every chart is drawn."""
        while not self.evaluate_script(IS_IDLE_SCRIPT):
            time.sleep(POLL_INTERVAL_SECONDS)

    def press_keys(self, selector, *keys):
        for key in keys:
            self._press_key(selector, key)
        self.wait_until_idle()

    def download_text(self, selector):
        return self.download_bytes(selector).decode("utf-8-sig")

    def get_visible_texts(self, selector):
        return self.evaluate_script(
            f"[...document.querySelectorAll({selector!r})]"
            ".filter((element) => element.checkVisibility()).map((element) => element.textContent.trim())"
        )


class Chromium(Browser):
    def __init__(self, page):
        self.page = page
        self.errors = []
        for event in ("console", "pageerror"):
            page.on(event, lambda message: self.errors.append(str(message)))
        page.on("request", lambda request: self._check_request(request))

    def open_page(self, path, width, dark=False):
        self.page.set_viewport_size({"width": width, "height": 800})
        self.page.emulate_media(media="screen", color_scheme="dark" if dark else "light")
        self.page.goto(path.as_uri())
        self.wait_until_idle()

    def evaluate_script(self, expression):
        return self.page.evaluate(expression)

    def download_bytes(self, selector):
        with self.page.expect_download() as download:
            self.press_keys(selector, "Enter")
        return download.value.path().read_bytes()

    def get_errors(self):
        """Return the console messages, the page errors and the URLs of any subresource requests."""
        return self.errors

    def _check_request(self, request):
        if not request.is_navigation_request() and not request.url.startswith("blob:"):  # A blob is in memory.
            self.errors.append(request.url)

    def _press_key(self, selector, key):
        self.page.press(selector, key)


def _is_complete_download(path):
    """Firefox writes a download to a ".part" file, which then replaces an empty file of the final name."""
    return path.suffix != ".part" and path.stat().st_size > 0


class Firefox(Browser):
    def __init__(self, client, download_directory):
        self.client = client
        self.download_directory = download_directory

    def open_page(self, path, width, dark=False):
        self.client.set_pref("layout.css.prefers-color-scheme.content-override", 0 if dark else 1)
        self.client.set_window_rect(width=1400, height=900)
        # The window has a minimum width greater than a phone's, so the content frame is narrowed instead.
        with self.client.using_context(self.client.CONTEXT_CHROME):
            self.client.execute_script(f"gBrowser.selectedBrowser.style.maxWidth = '{width}px'")
        self.client.navigate(path.as_uri())
        self.evaluate_script(COLLECT_ERRORS_SCRIPT)
        self.wait_until_idle()

    def evaluate_script(self, expression):
        return self.client.execute_script(f"return {expression}", sandbox=None)

    def download_bytes(self, selector):
        self.press_keys(selector, "Enter")
        while not (paths := [path for path in self.download_directory.iterdir() if _is_complete_download(path)]):
            time.sleep(POLL_INTERVAL_SECONDS)
        content = paths[0].read_bytes()
        paths[0].unlink()
        return content

    def get_errors(self):
        return self.evaluate_script("pageErrors")

    def _press_key(self, selector, key):
        from marionette_driver.keys import Keys

        key_code = getattr(Keys, MARIONETTE_KEY_NAMES.get(key, key.upper()))
        self.evaluate_script(f"document.querySelector({selector!r}).focus()")
        self.client.actions.sequence("key", "keyboard").key_down(key_code).key_up(key_code).perform()


@contextmanager
def launch_playwright_chromium():
    """Yield Playwright's browser object for the system's Chromium, or skip the test."""
    executable_path = shutil.which("chromium")
    if not executable_path:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_ARGUMENTS)


@contextmanager
def launch_chromium(temp_directory):
    with launch_playwright_chromium() as browser:
        yield Chromium(browser.new_page())


@contextmanager
def launch_firefox(temp_directory):
    executable_path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable_path:
        pytest.skip("firefox is not on PATH")
    download_directory = temp_directory / "downloads"
    download_directory.mkdir()
    preferences = {
        "network.dns.disabled": True,
        "network.proxy.type": 0,
        "browser.download.folderList": 2,
        "browser.download.dir": str(download_directory),
        "browser.download.alwaysOpenPanel": False,
    }
    client = pytest.importorskip("marionette_driver.marionette").Marionette(
        bin=executable_path,
        gecko_log=str(temp_directory / "gecko.log"),
        workspace=str(temp_directory),
        headless=True,
        port=0,
        prefs=preferences,
        app_args=["--remote-allow-system-access"],
    )
    try:
        client.start_session()
        yield Firefox(client, download_directory)
    finally:
        client.cleanup()
