import shutil

import pytest
from playwright.sync_api import sync_playwright

# The first has no windows of its own to draw, and so needs much less processor time.
PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser"]

# Without these, Chromium calls home in the background.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


# For one module at a time: while Playwright runs, it holds this thread's event loop.
@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, PROGRAMS)), None)
    assert chromium, "The console's tests need Chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def tab(browser):
    """Sign a user in, in a browser of their own. Any script error or policy breach fails."""
    contexts, complaints = [], []

    def note(message):
        if "Content Security Policy" in message.text:
            complaints.append(message.text)

    def sign_in(user, path="/"):
        console = f"{str(user.base_url).rstrip('/')}/console/"
        contexts.append(browser.new_context(base_url=console, ignore_https_errors=True))
        page = contexts[-1].new_page()
        page.set_default_timeout(20_000)
        page.on("pageerror", complaints.append)
        page.on("console", note)
        page.goto(f".{path}")
        page.get_by_label("Admin or approver token").fill(user.token)
        page.get_by_role("button", name="Sign in").click()
        page.wait_for_load_state()
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert not complaints
