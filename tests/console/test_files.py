"""The console leads an admin to what a caller has stored."""

from playwright.sync_api import expect

from support.console import follow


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
