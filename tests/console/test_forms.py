"""Forms keep what was stored and what was typed."""

import re
import shlex

from support.console import Console
from support.mock_api import CLIENT, MockApi
from support.mounted import Remote
from support.packages import push
from support.samples import ECHO
from support.server import eventually, ok, refused


def as_filled(page):
    """The first value of each input, as a browser would send it."""
    return dict(reversed(re.findall(r'<input[^>]* name="([^"]+)"[^>]* value="([^"]*)"', page.text)))


def test_editing_an_oauth_connection_keeps_its_secret(admin, agent):
    with MockApi() as api:
        auth = {"type": "oauth2", "token_url": f"{api.origin}/oauth/token"}
        auth |= {"client_id": CLIENT[0], "client_secret": CLIENT[1]}
        api.connect(admin, grant={"tool": "use"}, auth=auth)
        api.add_tool(agent, "return requests.get(API + '/me').json()['customer']")
        console, here = Console(admin), "/settings/connections/helpdesk"
        form = as_filled(console.get(here)) | {"auth": "oauth2", "auth-scopes": "read"}
        form |= {"allow_private": "on", "reads": "GET /**"}
        moved = console.post(here, data=form | {"auth-token_url": "https://other.invalid/token"})
        assert "does not follow" in moved.text
        assert console.post(here, data=form).status_code == 303
        assert ok(agent.call("use"))["result"] == "Zoë"
        assert ok(admin.get("/admin/connections/helpdesk"))["oauth"]["scopes"] == ["read"]

    assert "was changed while" in console.post(here, data=form).text
    ok(admin.delete("/admin/connections/helpdesk"))
    late = console.post(here, data=form)
    assert late.status_code == 409 and as_filled(late)["auth-scopes"] == "read"
    refused(admin.get("/admin/connections/helpdesk"), "not_found")


def test_a_connection_is_typed_as_people_type_it(admin):
    console, form = Console(admin), {"name": "crm", "base_url": "https://crm.invalid"}
    assert (
        "Fill in the token."
        in console.send_form("/settings/new-connection", auth="bearer", **form).text
    )
    console.send_form("/settings/new-connection", auth="basic", **form, **{"auth-username": "key"})
    console.send_form("/settings/connections/crm/grant", kind="tool", to="agent:bot")
    assert ok(admin.get("/admin/connections/crm"))["grants"][0]["grantee"] == "agent:bot"


def test_sending_the_token_form_twice_makes_one_token(admin):
    console = Console(admin)
    form = as_filled(console.get("/settings/tokens")) | {"name": "bot", "role": "agent"}
    assert [console.post("/settings/tokens", data=form).status_code for _ in "12"] == [200, 409]
    used = {each["name"]: each["last_used_at"] for each in ok(admin.get("/admin/tokens"))["items"]}
    assert used.pop("bot") is None and all(used.values()) and len(used) == 1


def test_a_rule_has_the_type_of_its_parameter(admin, agent):
    agent.add(ECHO)
    refused(admin.put("/admin/slots/echo.text", json={"value": 12345678}), "invalid_request")
    Console(admin).send_form("/settings/slots", slot="echo.text", rule="value", values="12345678")
    assert ok(agent.call("echo"))["result"] == "12345678"


def test_a_form_moves_to_the_new_version_with_its_text(admin, agent):
    console, here = Console(admin), f"/versions/{agent.add(ECHO)['id']}/run"
    form = as_filled(console.get(here)) | {"field-" + b"text".hex(): "a long letter"}
    new = agent.add("# changed\n" + ECHO)
    page = console.post(here, data=form)
    assert "a long letter" in page.text and as_filled(page)["digest"] == new["digest"]


def test_a_package_shows_its_settings_and_schedule_as_they_are(admin, user):
    toml = """
        settings.region = {}
        tools.tick = {mode = "read_only", schedule = {every_seconds = 3600}}
    """
    ok(push(user("human", "leaver"), toml, {"tools/tick.py": "def tick() -> None:\n    1 / 0"}))
    console, here = Console(admin), "/settings/packages/shop"
    console.send_form(f"{here}/configure", **{"value-region": "eu\r\n"})
    assert ok(admin.get("/packages/shop"))["settings"][0]["value"] == "eu"
    eventually(lambda: "execution failed" in console.get(here).text)
    [token] = [each for each in ok(admin.get("/admin/tokens"))["items"] if each["name"] == "leaver"]
    ok(admin.delete(f"/admin/tokens/{token['id']}"))
    assert "revoked or expired" in console.get(here).text
    console.send_form(f"{here}/serve", answer="disable")
    assert "package disabled" in console.get("/tools").text


def test_editing_a_server_that_is_gone_does_not_mount_it(admin, tmp_path):
    command = shlex.join(Remote(tmp_path / "remote").address["command"])
    for name in ("crm", "{}"):
        here = f"/settings/mcp-servers/{name}/edit"
        assert Console(admin).send_form(here, transport="stdio", command=command).status_code == 404
    assert ok(admin.get("/admin/mcp-servers"))["items"] == []


def test_a_signed_out_form_with_a_broken_referer_leads_to_the_sign_in(agent):
    response = agent.post("/console/settings/tokens", headers={"Referer": "http://["})
    assert response.headers["location"] == "/console/sign-in"
