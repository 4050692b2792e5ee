import pytest

from support.browser import chromium


# For one module at a time: while Playwright runs, it holds this thread's event loop.
@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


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
