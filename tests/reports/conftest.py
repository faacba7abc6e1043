import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from reports.html.page import to_html


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or playwright.chromium.executable_path
        if not Path(path).exists():
            pytest.skip("no browser: install chromium, or run `playwright install chromium`")
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Open a document or some HTML. A console message, an error or a request fails the test."""

    @contextmanager
    def watched(content, **options):
        path = tmp_path / "report.html"
        path.write_text(content if isinstance(content, str) else to_html(content), "utf-8")
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(120_000)  # a busy machine is no failure
        troubles = []
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("request", lambda r: r.url.startswith(path.as_uri()) or troubles.append(r.url))
        page.goto(path.as_uri())
        yield page
        page.close()
        assert troubles == []

    with ExitStack() as stack:
        yield lambda content, **options: stack.enter_context(watched(content, **options))
