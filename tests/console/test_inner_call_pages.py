"""The console shows what an inner call will do, and leads from a call to those around it."""

import pytest
from playwright.sync_api import expect

from support.console import Console, ask_to_run, follow, shows
from support.dataset_tools import COUNT
from support.samples import sender
from support.scripts import ADD, script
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


def test_an_approval_shows_its_helpers_its_run_and_a_later_mark(
    agent, admin, approver, tab, tmp_path
):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    source = "TO = '<b>zoe</b>'\n" + "\n" * 500 + "LAST = 1"
    helper, data = agent.upload("who.py", source.encode()), agent.upload("body.txt", b"secret")
    asked = ask_to_run(agent, "import who\nopen('body.txt').read()\ntools.send(who.TO)")
    page = tab(approver, f"/approvals/{asked}")
    shows(page, "TO = '<b>zoe</b>'", ".helpers")
    ok(admin.post(f"/admin/taint/{data['id']}", json={"reason": "From a ticket."}))
    shows(page, "marked as untrusted")
    follow(page, "Read all of it")
    shows(page, "LAST = 1")
    console, download = Console(approver), f"/approvals/{asked}/download?file="
    assert console.get(download + helper["id"]).text == source
    assert console.get(download + data["id"]).status_code == 404

    ok(agent.delete(f"/files/{helper['id']}"))
    page = tab(admin, f"/approvals/{asked}")
    shows(page, "have been deleted", ".helpers")
    follow(page, "See the run")
    shows(page, "From a ticket.")


@pytest.mark.parametrize("writes", [1, 2])
def test_a_preview_of_a_dataset_is_not_passed_off_as_the_whole(agent, admin, writes):
    admin.add(COUNT, mode="write")
    code = "import pandas as pd\n" + "tools.count(pd.DataFrame({'n': range(ROWS)}))\n" * writes
    large, small = (
        Console(admin).get(f"/approvals/{ask_to_run(agent, code.replace('ROWS', rows), key=rows)}")
        for rows in ("100_000", "3")
    )
    for notice in ("The tool gets every row.", "Your answer covers the whole."):
        assert notice in large.text and notice not in small.text


def test_a_runs_code_has_the_line_numbers_of_its_traceback(agent, admin, tab):
    failed = agent.run("```python\nx = '<b>'\n1 / 0\n```").json()
    line = tab(admin, f"/calls/{failed['call_id']}").locator(".listing tr", has_text="1 / 0")
    expect(line.locator("th")).to_have_text(str(failed["error"]["details"]["line"]))


def test_inner_calls_are_marked_and_a_tool_leads_to_those_it_uses(agent, admin, tab):
    agent.add(ADD)
    outer = agent.add(script("return tools.add(1)"))
    ok(agent.call("outer"))
    page = tab(admin, "/calls")
    expect(page.locator("tbody td:first-child")).to_have_text(["add inner", "outer"])
    page.goto(f"./versions/{outer['id']}")
    follow(page, "add")
    follow(page, "add")
    shows(page, "def add(")
