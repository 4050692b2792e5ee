"""What an approver types is never taken for the keys that answer."""

from playwright.sync_api import expect

from support.console import ask, shows
from support.server import ok

SEND = "def send(text: str) -> str: return text"


def test_a_change_while_a_reason_is_typed_does_not_turn_its_a_into_approve(tab, approver, agent):
    agent.add(SEND, mode="write")
    path = f"/approvals/{ask(agent, 'send', {'text': 'hi'})}"
    page = tab(approver, path)
    page.keyboard.press("r")
    page.keyboard.type("Not ")
    agent.add(SEND + " * 2", mode="write")  # the open page has a warning to show now
    for _ in range(2):  # the first may have left before the change; then a reload would be over
        page.wait_for_event("requestfinished", lambda request: request.url.endswith("/progress"))
    page.wait_for_timeout(300)
    page.keyboard.type("a chance")
    expect(page.get_by_label("Reason")).to_have_value("Not a chance")
    assert ok(agent.get(path))["state"] == "pending"

    page.keyboard.press("Escape")
    shows(page, "The tool's code has been replaced.")
    expect(page.get_by_label("Reason")).to_have_value("Not a chance")
