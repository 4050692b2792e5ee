"""Who may see and do what, and forms that come from elsewhere."""

import httpx
import pytest

from support.console import Console, ask, shows
from support.samples import ECHO
from support.server import ok
from toolcell.console import site

WRITE = "def wipe() -> None: ..."
OPEN_TO_APPROVERS = {
    *("/", "/pending", "/approvals", "/approvals/{subject}", "/approvals/{subject}/whole"),
    *("/approvals/{subject}/answer", "/sign-out", "/{anything:path}"),
    *("/approvals/{subject}/progress", "/approvals/{subject}/download"),
}
ENDPOINTS = [each for module in site.MODULES for each in module.pages.endpoints if each.right]


def state(admin, approval):
    return ok(admin.get(f"/admin/approvals/{approval}"))


@pytest.mark.parametrize("role", ["agent", "host", "human"])
def test_only_admins_and_approvers_can_sign_in(user, role):
    console = Console(user(role))
    assert console.signing_in.status_code == 403
    assert not console.cookies


def test_the_cookie_is_out_of_reach_and_is_not_the_token(admin):
    console = Console(admin)
    cookie = console.signing_in.headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and admin.token not in cookie
    assert httpx.get(admin.base_url.join("/tools"), cookies=console.cookies).status_code == 401

    behind_tls = {"origin": "https://toolcell.invalid", "sec-fetch-site": "same-origin"}
    again = console.post("/sign-in", data={"token": admin.token}, headers=behind_tls)
    assert "Secure" in again.headers["set-cookie"]


def test_every_page_and_form_needs_a_sign_in(admin):
    with httpx.Client(base_url=admin.base_url, headers=admin.headers) as stranger:
        for each in ENDPOINTS:
            response = stranger.request(each.method, "/console" + each.path.replace("{", ""))
            assert response.headers["location"].startswith("/console/sign-in"), each.path


def test_every_form_needs_the_token_of_its_own_sign_in(admin):
    console, other = Console(admin), Console(admin).csrf
    for each in (each for each in ENDPOINTS if each.method == "POST"):
        for fields in ({}, {"csrf": other}, {"csrf": "é"}):
            response = console.post(each.path.format(subject="x"), data=fields)
            assert "did not come from this sign-in" in response.text, each.path


@pytest.mark.parametrize(
    "headers", [{"sec-fetch-site": "same-site"}, {"origin": "http://other.invalid"}]
)
def test_another_site_cannot_sign_a_browser_in(admin, headers):
    response = Console(admin).post("/sign-in", data={"token": admin.token}, headers=headers)
    assert response.status_code == 403 and "set-cookie" not in response.headers


def test_an_approver_reaches_nothing_but_approvals(approver, agent):
    tool = agent.add(WRITE, mode="write")
    approval, console = ask(agent, "wipe"), Console(approver)
    fields = {"csrf": console.csrf, "answer": "allow", "name": "a", "role": "admin"}
    fields |= {"slot": "a.b", "rule": "allow", "base_url": "https://a.invalid"}
    fields |= {"kind": "tool", "to": "wipe"}
    answers = {"settle": "happened", "serve": "enable"}
    for each in (each for each in ENDPOINTS if each.path not in OPEN_TO_APPROVERS):
        subject = approval if "approvals" in each.path else tool["id"]
        answer = answers.get(each.path.rpartition("/")[2], "allow")
        response = console.request(
            each.method, each.path.format(subject=subject), data=fields | {"answer": answer}
        )
        assert response.status_code in (403, 404), each.path
        assert "def wipe" not in response.text
    assert "/console/versions" not in console.get(f"/approvals/{approval}").text


def test_another_workspace_sees_nothing(server, agent):
    tool = agent.add(WRITE, mode="write")
    approval, outsider = ask(agent, "wipe"), Console(server.user("admin", workspace="elsewhere"))
    for path in (f"/approvals/{approval}", f"/versions/{tool['id']}", f"/lineage/{tool['id']}"):
        assert outsider.get(path).status_code == 404
    assert all("wipe" not in outsider.get(path).text for path in ("/", "/tools", "/calls"))


@pytest.mark.parametrize("digest", ["", "sha256:" + "0" * 64])
def test_a_decision_must_name_the_digest_on_the_screen(admin, agent, digest):
    tool = agent.add(WRITE, mode="write")
    approval, console = ask(agent, "wipe"), Console(admin)
    answered = console.send_form(f"/approvals/{approval}/answer", answer="approve", digest=digest)
    decided = console.send_form(f"/versions/{tool['id']}/decide", decision="endorse", digest=digest)
    assert (answered.status_code, decided.status_code) == (422, 409)
    assert state(admin, approval)["state"] == "pending"
    assert not ok(admin.get("/tools/wipe"))["tool"]["endorsed"]


def test_a_sign_in_holds_on_every_replica_until_it_is_signed_out(server, start_server, admin):
    console, replica = Console(admin), start_server(data=server.data)
    with httpx.Client(base_url=replica.url, cookies=dict(console.cookies)) as copy:
        assert copy.get("/console/tools").status_code == 200
        console.send_form("/sign-out")
        assert copy.get("/console/tools").status_code == 303


def test_revoking_the_token_ends_an_open_inbox(tab, admin, user):
    page = tab(user("approver", "leaver"))
    shows(page, "Nothing is waiting")
    [token] = [each for each in ok(admin.get("/admin/tokens"))["items"] if each["name"] == "leaver"]
    ok(admin.delete(f"/admin/tokens/{token['id']}"))
    shows(page, "Admin or approver token")


def test_a_page_cannot_be_framed_or_run_inline_script(browser, admin):
    page = browser.new_page()
    page.goto(str(admin.base_url.join("/healthz")))  # the same origin, and with no policy
    framed = page.evaluate("""() => new Promise((resolve) => {
        const frame = Object.assign(document.createElement("iframe"), {src: "/console/sign-in"});
        frame.onload = () => resolve(frame.contentDocument?.title ?? null);
        document.body.append(frame);
    })""")
    assert framed is None
    page.goto(str(admin.base_url.join("/console/sign-in")))
    page.evaluate("""() => document.body.append(
        Object.assign(document.createElement("script"), {text: "window.ran = true"}))""")
    assert not page.evaluate("window.ran")
    page.close()


@pytest.mark.parametrize("wanted", ["//other.invalid", "https://other.invalid", "/../docs"])
def test_signing_in_never_leads_out_of_the_console(admin, wanted):
    response = Console(admin).post("/sign-in", params={"next": wanted}, data={"token": admin.token})
    assert response.url.join(response.headers["location"]).path.startswith("/console/")


@pytest.mark.parametrize(
    "query", ["part=-1", "part=99999", "file=7", "file=x", "against=%00", "after=%ff", "of=%00"]
)
def test_a_bad_query_is_never_a_fault(admin, agent, query):
    console, version = Console(admin), f"/versions/{agent.add(ECHO)['id']}"
    for path in (version, f"{version}/changes", f"{version}/whole", "/calls", "/tools"):
        assert console.get(f"{path}?{query}").status_code in (200, 404, 422)


def test_the_console_is_not_in_the_api_document(admin):
    assert not [path for path in ok(admin.get("/openapi.json"))["paths"] if "console" in path]


def test_a_new_connection_cannot_overwrite_one(admin):
    ok(admin.put("/admin/connections/crm", json={"base_url": "https://first.invalid"}))
    form = {"name": "crm", "base_url": "https://second.invalid", "auth": "none"}
    assert (
        "already a connection" in Console(admin).send_form("/settings/new-connection", **form).text
    )
    assert "first.invalid" in ok(admin.get("/admin/connections/crm"))["base_url"]
