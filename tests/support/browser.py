"""The Chromium on the PATH, under Playwright."""

import shutil
from contextlib import contextmanager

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


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    assert program, "The console's tests need Chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)
