"""Mounting a server, choosing its tools and accepting a change, in a browser."""

import json
import shlex

from playwright.sync_api import expect

from support.console import Console, follow, press, shows
from support.mounted import TEXT, Remote, tool, unmount_all
from support.server import ok, refused


def test_a_server_is_mounted_and_its_change_is_accepted(tab, admin, agent, tmp_path):
    remote = Remote(tmp_path / "remote")
    page = tab(admin, "/settings/mcp-servers")
    follow(page, "Mount a server")
    page.get_by_label("Name").first.fill("crm")
    page.get_by_label("Transport").select_option("stdio")
    page.get_by_label("Command").fill(shlex.join(remote.address["command"]))
    page.get_by_label("Environment").fill("API_KEY=made-up-key")
    press(page, "Mount")
    send = page.get_by_role("group", name="crm_send")
    expect(page.get_by_label("Mode of crm_look")).to_have_value("read_only")
    expect(send.get_by_label("to", exact=True)).to_be_checked()
    refused(agent.call("crm_look"), "not_found")
    page.get_by_label("Offer crm_look").check()
    page.get_by_label("Offer crm_send").check()
    page.get_by_label("Mode of crm_send").select_option("write")
    press(page, "Save tools")
    shown = ok(agent.get("/tools/crm_send"))["tool"]
    assert (shown["mode"], shown["static_params"]) == ("write", ["to"])
    refused(agent.call("crm_other"), "not_found")

    renamed = {"properties": {"recipient": TEXT}}
    remote.lists(tool("look"), tool("send", "<b>Bold</b> \u202e", inputSchema=renamed))
    press(page, "Refresh")
    shows(page, "<b>Bold</b>")
    shows(page, "The static slot to is gone")
    page.goto("./")
    page.get_by_role("link", name="crm_send").click()
    follow(page, "Review it on the server's page")
    change = page.locator("form", has_text="<b>Bold</b>")
    expect(change.get_by_label("recipient")).to_be_checked()
    with page.expect_navigation():
        change.get_by_role("button", name="Accept and offer").click()
    assert ok(agent.get("/tools/crm_send"))["tool"]["static_params"] == ["recipient"]

    # What changes while the page is open is not accepted with it.
    remote.lists(tool("look", "Again."))
    ok(admin.post("/admin/mcp-servers/crm/refresh"))
    press(page, "Accept and offer")
    shows(page, "no longer the one that you read")
    refused(agent.call("crm_look"), "quarantined")

    follow(page, "Edit")
    assert "made-up-key" not in page.content()
    press(page, "Save server")
    assert ok(admin.get("/admin/mcp-servers/crm"))["env"] == ["API_KEY"]
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Unmount")
    shows(page, "No MCP servers")


def test_a_pasted_file_is_imported_and_not_shown_again(admin, tmp_path):
    program, *arguments = Remote(tmp_path / "remote").address["command"]
    entry = {"command": program, "args": arguments, "env": {"A": "${A}", "KEY": "made-up-key"}}
    text = json.dumps({"mcpServers": {"crm": entry, "other": {"command": "${B}"}}})
    page = Console(admin).send_form("/settings/import-mcp-servers", text=text, variables="A=1").text
    assert "3 tools to choose from" in page and "needs a value" in page and "made-up" not in page
    unmount_all(admin)
