"""The console shows what an inner call will do, and leads from a call to those around it."""

from playwright.sync_api import expect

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
