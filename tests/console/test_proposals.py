from pathlib import Path

from playwright.sync_api import expect

from support.console import press, shows
from support.server import ok

DOCUMENT = Path(__file__).parents[1] / "support" / "helpdesk_openapi.yaml"


def test_an_admin_narrows_and_confirms_a_proposed_connection(tab, admin):
    page = tab(admin, "/settings/connections")
    page.get_by_label("OpenAPI document").set_input_files(DOCUMENT)
    expect(page.locator("[name=proposal]")).not_to_have_value("")
    press(page, "Propose routes")
    shows(page, "11 of 11 kept: 3 read, 6 write, 2 destructive")

    page.get_by_role("button", name="Leave out all shown").click()
    page.get_by_label("Filter the routes").fill("tickets")
    page.get_by_role("button", name="Keep all shown").click()
    page.get_by_label("Kind of POST /tickets/search").select_option("write")
    page.get_by_label("Targets of POST /tickets/{ticket}/replies").fill("to, cc?")
    page.get_by_label("Name", exact=True).fill("desk")
    press(page, "Confirm connection")
    shows(page, "Fill in the value.")
    shows(page, "7 of 11 kept: 2 read, 4 write, 1 destructive")
    assert ok(admin.get("/admin/connections"))["items"] == []

    page.get_by_label("Its value").fill("canary-key")
    press(page, "Confirm connection")
    press(page, "Save connection")
    saved = ok(admin.get("/admin/connections/desk"))
    assert (saved["auth"], saved["reads"]) == ("query", ["GET /tickets", "GET /tickets/{ticket}"])
    writes = {write["route"]: write for write in saved["writes"]}
    assert writes["POST /tickets/{ticket}/replies"]["targets"] == ["to", "cc?"]
    assert writes["DELETE /tickets/{ticket}"]["destructive"] and "POST /tickets/search" in writes
    assert saved["summaries"]["GET /tickets/{ticket}"] == "Get a ticket"
