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
    # As in a user's browser. Playwright relaxes it, and a live page frames its own file.
    "security.fileuri.strict_origin_policy": True,
    # Each spare process costs a second of processor time.
    "dom.ipc.processPrelaunch.enabled": False,
}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    name = request.param
    if not (path := shutil.which(name) or shutil.which(f"{name}-esr")):
        pytest.skip(f"{name} is not installed")
    # This channel drives an ordinary Firefox, and not Playwright's patched one.
    firefox = {"channel": "moz-firefox", "firefox_user_prefs": FIREFOX_PREFERENCES}
    with sync_playwright() as playwright:
        options = firefox if name == "firefox" else {}
        browser = getattr(playwright, name).launch(executable_path=path, **options)
        yield browser
        browser.close()


@contextmanager
def tab(browser, **options):
    """A page. Firefox's is used again, since a new one costs it a second; it only takes a size."""
    if browser.browser_type.name == "chromium":
        with browser.new_page(offline=True, **options) as page:
            yield page
        return
    context = next(iter(browser.contexts), None) or browser.new_context(offline=True)
    page = next(iter(context.pages), None) or context.new_page()
    page.set_viewport_size(options.get("viewport", {"width": 1280, "height": 720}))
    yield page


@pytest.fixture
def visit(request, browser, tmp_path):
    """Open a document or some HTML. A console message, an error or a request fails the test."""
    if browser.browser_type.name != "chromium" and request.node.get_closest_marker("chromium_only"):
        pytest.skip("Playwright can emulate this only in Chromium")

    @contextmanager
    def watched(content, **options):
        path = tmp_path / "report.html"
        path.write_text(content if isinstance(content, str) else to_html(content), "utf-8")
        troubles, own = [], (path.as_uri(), "data:")
        listeners = {
            "console": lambda message: troubles.append(message.text),
            "pageerror": lambda error: troubles.append(error.stack),
            "request": lambda sent: sent.url.startswith(own) or troubles.append(sent.url),
        }
        with tab(browser, **options) as page:
            page.set_default_timeout(120_000)  # a busy machine is no failure
            for event, listener in listeners.items():
                page.on(event, listener)
            page.goto(path.as_uri())
            yield page
            for event, listener in listeners.items():
                page.remove_listener(event, listener)
        assert troubles == []

    with ExitStack() as stack:
        yield lambda content, **options: stack.enter_context(watched(content, **options))
