"""The console shows what an inner call will do, and leads from a call to those around it."""

from playwright.sync_api import expect

from support.console import ask_to_run
from support.samples import sender
from support.scripts import script
from support.server import ok, refused


def test_an_inner_write_is_approved_with_its_code_and_linked_to_its_outer_call(
    agent, admin, approver, tab, tmp_path
):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    agent.add(script("return tools.send('zoe', '<b>hi</b>')"), mode="write")
    asked = refused(agent.call("outer", key="k"), "approval_required")["details"]["approval_id"]
    page = tab(approver, f"/approvals/{asked}")
    expect(page.locator("h1")).to_contain_text("outer calls send")
    expect(page.locator(".outgoing")).to_contain_text("return tools.send('zoe', '<b>hi</b>')")
    page.get_by_role("button", name="Approve").click()
    page.wait_for_load_state()

    page = tab(admin, f"/calls/{ok(agent.call('outer', key='k'))['call_id']}")
    page.locator(".tree").get_by_role("link", name="send").click()
    expect(page.locator("h1")).to_contain_text("Call of send")
    page.get_by_role("link", name="The outer call").click()
    page.get_by_role("link", name="List all").click()
    expect(page.locator("tbody")).to_contain_text("send")


def test_the_inbox_names_the_called_tool_before_any_argument(agent, admin, tab, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    ask_to_run(agent, "tools.send('read_calendar')")
    expect(tab(admin).locator(".target-brief")).to_have_text(["send", "read_calendar"])
