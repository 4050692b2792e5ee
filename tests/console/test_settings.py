"""The settings pages, in Chromium."""

from playwright.sync_api import expect

from support.console import ask, follow, press, shows
from support.mock_api import CLIENT, MockApi
from support.packages import push
from support.samples import ECHO
from support.server import User, ok, refused


def fill(page, fields):
    for label, value in fields.items():
        page.get_by_label(label).first.fill(value)


def test_a_token_is_shown_once_and_can_be_revoked(tab, admin):
    page = tab(admin, "/settings/tokens")
    warning = page.get_by_text("as strong as a shell")
    page.locator("[name=role]").select_option("human")
    expect(warning).to_be_visible()
    page.locator("[name=role]").select_option("agent")
    expect(warning).to_be_hidden()
    page.locator("[name=name]").fill("newcomer")
    press(page, "Create token")
    with User(admin.base_url, page.locator(".secret").inner_text()) as newcomer:
        ok(newcomer.get("/tools"))
        follow(page, "Tokens")
        assert newcomer.token not in page.content()
        page.on("dialog", lambda dialog: dialog.accept())
        page.locator("li", has_text="newcomer").get_by_role("button").click()
        shows(page, "The token is revoked")
        refused(newcomer.get("/tools"), "unauthorized")


def test_an_allow_list_survives_being_edited(tab, admin, agent):
    agent.add("def echo(text): ...")
    odd = ["42", 42, " padded ", "", "a\nb", "zero\u200bwidth", '"quoted"', None, {"a": [1]}, "Zoë"]
    ok(admin.put("/admin/slots/echo.text", json={"allow": odd}))
    page = tab(admin, "/settings/slots")
    follow(page, "Edit")
    values = page.locator("[name=values]")
    values.fill(values.input_value() + "\nann@example.com\n")
    press(page, "Save slot")
    [slot] = ok(admin.get("/admin/slots"))["items"]
    assert slot["rule"] == {"allow": [*odd, "ann@example.com"]}
    refused(agent.call("echo", {"text": "bob@example.com"}), "fluid_to_static_sink")


def test_a_dependency_is_answered_from_the_inbox(tab, admin, agent):
    source = '# /// script\n# dependencies = ["left-pad"]\n# ///\n' + ECHO
    refused(agent.submit(source), "approval_required")
    page = tab(admin)
    shows(page, "left-pad")
    press(page, "Deny")
    refused(agent.submit(source), "approval_denied")


def test_denying_a_package_shows_the_tools_that_it_stops(tab, admin, agent):
    agent.add("import idna\n" + ECHO)
    page = tab(admin, "/settings/dependencies")
    fill(page, {"Package": "idna"})
    press(page, "Deny and stop its tools")
    shows(page, "Stopped: echo")


def test_a_package_is_configured_run_and_disabled(tab, admin, human, agent):
    toml = """
        settings.size = {type = "integer"}
        settings.key = {secret = true}
        tools.measure = {mode = "read_only", people_only = true}
        tools.echo = {mode = "read_only"}
    """
    measure = "def measure(size: int, key: str) -> int:\n    return size + len(key)\n"
    ok(push(human, toml, {"tools/measure.py": measure, "tools/echo.py": ECHO}))
    page = tab(admin, "/settings/packages")
    follow(page, "shop")
    fill(page, {"size": "100", "key": "hunter2-hunter2"})
    press(page, "Save settings")
    assert "hunter2" not in page.content()
    fill(page, {"size": "200"})
    press(page, "Save settings")  # which keeps the secret
    follow(page, "Run…")
    press(page, "Run")
    shows(page, "215", ".reply")

    page.goto("./settings/packages/shop")
    press(page, "Disable")
    refused(agent.call("shop_echo", {"text": "a"}), "not_found")


def test_a_connection_is_defined_logged_in_to_and_granted(tab, admin, agent):
    with MockApi() as api:
        page = tab(admin, "/settings/connections")
        follow(page, "New connection")
        page.get_by_label("Allow a private").check()
        page.locator("[name=auth]").select_option("oauth2")
        definition = {
            "Name": "helpdesk",
            "Base URL": api.url,
            "Token URL": f"{api.origin}/oauth/token",
            "Authorization URL": f"{api.origin}/oauth/authorize",
            "Client id": CLIENT[0],
            "Client secret": CLIENT[1],
        }
        fill(page, definition)
        press(page, "Save connection")
        assert CLIENT[1] not in page.content()
        press(page, "Log in")
        follow(page, "Continue to the provider")
        shows(page, "helpdesk is logged in.")

        fill(page, {"Description": "Tickets."})
        press(page, "Save connection")  # which keeps the login
        api.add_tool(agent, "return requests.get(API + '/me').json()['customer']")
        refused(agent.call("use"), "grant_required")
        fill(page, {"Named": "use"})
        press(page, "Grant")
        assert ok(agent.call("use"))["result"] == "Zoë"
        press(page, "Revoke")
        refused(agent.call("use"), "grant_required")


def test_the_approver_sees_the_request_that_is_then_sent(tab, admin, approver, agent):
    with MockApi() as api:
        writes = [{"route": "POST /notes", "targets": []}]
        api.connect(admin, grant={"tool": "use", "writes": True}, writes=writes)
        api.add_tool(agent, "requests.post(API + '/notes', data='<b>hi</b>')", mode="write")
        page = tab(approver, f"/approvals/{ask(agent, 'use')}")
        for part in ("POST", f"{api.url}/notes", "<b>hi</b>"):
            shows(page, part, ".outgoing")
        press(page, "Approve")
        ok(agent.call("use", key="k"))
        assert [each.body for each in api.writes] == [b"<b>hi</b>"]
