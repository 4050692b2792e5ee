"""Driving the console, in a browser or with plain requests."""

import html
import re

import httpx
from playwright.sync_api import expect

from support.server import refused

expect.set_options(timeout=20_000)


class Console(httpx.Client):
    """A signed-in client that sends forms as a browser would, without being one."""

    def __init__(self, user):
        url = user.base_url.join("/console")
        super().__init__(base_url=url, trust_env=False, verify=False, timeout=60)
        self.signing_in = self.post("/sign-in", data={"token": user.token})

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/approvals").text)[1]

    def send_form(self, path, **fields):
        return self.post(path, data={"csrf": self.csrf} | fields)

    def crawl(self):
        """Each page that links lead to, with its response."""
        paths = ["/"]
        for path in paths:
            yield path, (response := self.get(path))
            for link in re.findall(r'<a [^>]*href="/console(/[^"#]*)', response.text):
                if (link := html.unescape(link)) not in paths and "download" not in link:
                    paths.append(link)


def ask(caller, tool, arguments=None, *, key="k", **fields):
    """Make a call that needs approval, and return the approval's id."""
    asked = caller.call(tool, arguments, key=key, **fields)
    return refused(asked, "approval_required")["details"]["approval_id"]


def ask_to_run(caller, code, *, key="k", **fields):
    asked = caller.run(code, key=key, **fields)
    return refused(asked, "approval_required")["details"]["approval_id"]


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name, exact=True).last.click()


def shows(page, text, where="main"):
    expect(page.locator(where)).to_contain_text(text)
