import httpx
import pytest

from support.samples import ECHO
from support.server import User, eventually, ok, refused

pytestmark = pytest.mark.each_database


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer tc_wrong", "Basic abc"])
def test_a_request_without_a_good_token_is_unauthorized(server, header):
    reply = httpx.get(f"{server.url}/tools", headers={"Authorization": header} if header else {})
    refused(reply, "unauthorized")
    assert reply.headers["www-authenticate"] == "Bearer"


def test_every_route_but_health_needs_a_token_and_admin_routes_refuse_agents(server, agent):
    paths = httpx.get(f"{server.url}/openapi.json").json()["paths"]
    routes = [(m, p.replace("{", "").replace("}", "")) for p in paths for m in paths[p]]
    with User(server.url, "none") as nobody:
        open_routes = [p for m, p in routes if nobody.request(m, p).status_code != 401]
    assert open_routes == ["/healthz", "/readyz"]
    for method, path in routes:
        if path.startswith("/admin"):
            assert agent.request(method, path).status_code in (403, 422), path


def test_a_revoked_token_and_its_sessions_stop_at_once(server, admin):
    issued = ok(admin.post("/admin/tokens", json={"role": "host", "name": "app"}))
    host = User(server.url, issued["token"])
    session = host.session()
    ok(session.get("/tools"))
    ok(admin.delete(f"/admin/tokens/{issued['id']}"))
    refused(host.get("/tools"), "unauthorized")
    refused(session.get("/tools"), "unauthorized")
    assert issued["token"] not in admin.get("/admin/tokens").text


def test_making_a_human_token_says_how_strong_it_is(admin):
    issued = ok(admin.post("/admin/tokens", json={"role": "human", "name": "dev"}))
    assert "shell" in issued["warnings"][0]


def test_a_session_expires(host):
    session = host.session(expires_in_seconds=1)
    eventually(lambda: session.get("/tools").status_code == 401)


def test_roles_have_only_their_rights(host, approver, agent, human):
    refused(host.submit(ECHO), "forbidden")
    refused(approver.submit(ECHO), "forbidden")
    agent.add(ECHO)
    refused(approver.call("echo", {"text": "a"}), "forbidden")
    for caller in (agent, human, approver, host.session()):
        refused(caller.post("/sessions", json={}), "forbidden")


def test_a_session_does_not_outlast_its_hosts_token(server, admin):
    new = {"role": "host", "name": "app", "expires_in_seconds": 60}
    issued = ok(admin.post("/admin/tokens", json=new))
    with User(server.url, issued["token"]) as host:
        session = ok(host.post("/sessions", json={"expires_in_seconds": 600}))
    assert session["expires_at"] == issued["expires_at"]
