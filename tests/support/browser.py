"""Real Chromium, which can reach loopback only, and fails a test that logs an error."""

import contextlib
import shutil

import pytest

from support.shared import needs


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = needs(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium on PATH")
    with sync_playwright() as playwright:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        with contextlib.closing(playwright.chromium.launch(executable_path=program, args=arguments)) as launched:
            yield launched


@pytest.fixture
def page(browser):
    """`page.errors` holds what the console has reported. A test that expects an error takes it out."""
    permissions = ["clipboard-read", "clipboard-write"]
    with contextlib.closing(
        browser.new_context(viewport={"width": 1280, "height": 800}, permissions=permissions)
    ) as tab:
        page = tab.new_page()
        page.errors = []
        page.set_default_timeout(30_000)
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page
        assert page.errors == []
