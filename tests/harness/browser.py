"""A real browser, for the dashboard."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests import needs

from .waiting import WAIT_SECONDS

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
]
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=WAIT_SECONDS * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = needs.program("chromium", "chromium-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """`visit(gateway, screen)` opens a page, which must log no error and ask no other origin.

    The browser logs each failed request, so `failures` names those that the test brings about.
    """
    pages, problems = [], []

    def open_page(gateway, screen=None, *, link=None, failures=(), **options):
        origin = gateway.info["admin_url"]
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(WAIT_SECONDS * 1000)

        def note_message(message):
            if message.type == "error" and not any(each in message.text for each in failures):
                problems.append(message.text)

        def note_request(request):
            if not request.url.startswith(f"{origin}/"):
                problems.append(request.url)

        page.on("console", note_message)
        page.on("request", note_request)
        page.on("pageerror", lambda failure: problems.append(failure.message))
        page.goto(link or f"{origin}/#token={gateway.admin_token}")
        if screen:
            go_to(page, screen)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def go_to(page, screen):
    page.get_by_role("navigation").get_by_role("link", name=screen).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(screen)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()
