import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import sync_playwright

from reports.html.page import to_html

# Playwright's own profile turns off updates and telemetry. These stop the remaining lookups.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "browser.region.update.enabled": False,
    "dom.push.connection.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    # Each spare process costs a second of processor time.
    "dom.ipc.processPrelaunch.enabled": False,
}


@pytest.fixture(scope="module")
def launch():
    """Return the browser with this name, which is started when a test first needs it."""
    started = {}

    def browser(name):
        path = shutil.which(name) or shutil.which(f"{name}-esr")
        if not path:
            pytest.skip(f"{name} is not installed")
        if name not in started:
            # This channel drives an ordinary Firefox, and not Playwright's patched one.
            firefox = {"channel": "moz-firefox", "firefox_user_prefs": FIREFOX_PREFERENCES}
            options = firefox if name == "firefox" else {}
            started[name] = getattr(playwright, name).launch(executable_path=path, **options)
        return started[name]

    with sync_playwright() as playwright:
        yield browser
        for each in started.values():
            each.close()


@pytest.fixture(params=["chromium", "firefox"])
def visit(request, launch, tmp_path):
    """Open a document or some HTML. A console message, an error or a request fails the test."""
    if request.param != "chromium" and request.node.get_closest_marker("chromium_only"):
        pytest.skip("Playwright can emulate this only in Chromium")
    browser = launch(request.param)

    @contextmanager
    def watched(content, **options):
        path = tmp_path / "report.html"
        path.write_text(content if isinstance(content, str) else to_html(content), "utf-8")
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(120_000)  # a busy machine is no failure
        troubles = []
        own = (path.as_uri(), "data:")
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("request", lambda r: r.url.startswith(own) or troubles.append(r.url))
        page.goto(path.as_uri())
        yield page
        page.close()
        assert troubles == []

    with ExitStack() as stack:
        yield lambda content, **options: stack.enter_context(watched(content, **options))
