"""The console leads an admin to what a caller has stored."""

from playwright.sync_api import expect

from support.console import follow, shows
from support.server import ok


def test_usage_leads_to_a_callers_files_and_folder(tab, admin, user, agent):
    for content in (b"old", b"newer"):
        agent.upload("<i>a.txt", content)
    user("agent").upload("other.txt", b"x")
    page = tab(admin, "/settings/usage")
    page.locator("tr", has_text=agent.name).get_by_role("link", name="Files").click()
    expect(page.locator("td code")).to_have_text(["<i>a.txt"] * 2)
    follow(page, "In its folder")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody")).to_contain_text("5 B")


def test_the_entries_of_an_upload_and_its_deletion_name_the_file(tab, admin, agent):
    file = agent.upload("pay.csv", b"name,pay\nann,90\n")
    page = tab(admin, "/calls?kind=upload&q=pay.csv")
    shows(page, "pay.csv", "tbody")
    follow(page, "upload")
    shows(page, "ann", ".file-preview")
    follow(page, "Lineage")
    assert page.url.endswith(file["id"])
    ok(agent.delete(f"/files/{file['id']}"))
    page.goto("./calls?kind=delete_file")
    follow(page, "delete_file")
    shows(page, "pay.csv", ".file-preview")
