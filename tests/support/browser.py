"""Real Chromium, which can reach loopback only, and fails a test that logs an error."""

import contextlib
import shutil
from urllib.parse import urlsplit

import pytest

from support.project import OWNER_TOKENS
from support.shared import needs


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    program = needs(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium on PATH")
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with contextlib.closing(playwright.chromium.launch(executable_path=program, args=arguments)) as launched:
            yield launched


@pytest.fixture
def page(browser):
    """`page.errors` holds what the console has reported. A test that expects an error takes it out.

    `page.goto` signs in as the owner of a project's gateway, as the printed link does. `page.visit` does not.
    """
    permissions = ["clipboard-read", "clipboard-write"]
    with contextlib.closing(
        browser.new_context(viewport={"width": 1280, "height": 800}, permissions=permissions)
    ) as tab:
        page = tab.new_page()
        page.errors, page.visit = [], page.goto
        page.goto = lambda url, **options: page.visit(_with_token(url), **options)
        page.set_default_timeout(30_000)
        page.on("console", lambda message: _is_error(message) and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert page.errors == [], page.errors


def forgive(page, *causes):
    """Take out the console's errors that name one of these causes."""
    page.errors[:] = [each for each in page.errors if not any(cause in each for cause in causes)]


def _is_error(message):
    """Every page asks what is running, and goes on asking after its test has stopped the server."""
    is_poll = message.location["url"].endswith("/api/running") and "net::" in message.text
    return message.type == "error" and not is_poll


def _with_token(url):
    parts = urlsplit(url)
    token = OWNER_TOKENS.get(f"{parts.scheme}://{parts.netloc}")
    return parts._replace(query=f"{parts.query}&token={token}".lstrip("&")).geturl() if token else url
