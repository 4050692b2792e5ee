"""Reading through a connection, from the real jail."""

import gzip
import hashlib
import json

import pytest

from support.mock_api import REPLIES, TOKEN, MockApi, as_json
from support.server import ok, refused

READ = "return requests.get(API + '/tickets/7').json()['customer']"
# What code that goes round the libraries can put on the control stream.
FORGE = """
    carrier = sys.modules["toolcell_jail.guest.http.carrier"].CARRIER
    head = {"connection": "helpdesk", "method": "GET", "headers": {}} | head
    return carrier._channel.ask(head)[0]["status"]
"""


@pytest.fixture
def api():
    with MockApi() as started:
        yield started


@pytest.fixture
def elsewhere():
    with MockApi() as started:
        yield started


@pytest.mark.parametrize(
    ("imports", "body"),
    [
        ("requests", "return requests.get(API + '/t', params={'q': 'é 1'}).json()"),
        ("requests", "with requests.Session() as s: return s.get(URL, stream=True).json()"),
        ("urllib3", "return urllib3.request('GET', URL).json()"),
        ("httpx", "return httpx.get(URL).raise_for_status().json()"),
        ("httpx, asyncio", "return asyncio.run(httpx.AsyncClient().get(URL)).json()"),
        ("json, urllib.request", "return json.load(urllib.request.urlopen(URL))"),
        ("importlib", "return importlib.import_module('requ' + 'ests').get(URL).json()"),
        ("importlib", "return importlib.import_module('htt' + 'px').get(URL).json()"),
    ],
)
def test_ordinary_libraries_read_through_a_connection(api, admin, agent, imports, body):
    api.connect(admin)
    api.add_tool(agent, f"URL = API + '/t?q=%C3%A9+1'\n{body}", imports=imports)
    assert ok(agent.call("use"))["result"] == {"customer": "Zoë", "target": "/v1/t?q=%C3%A9+1"}
    assert [seen.headers["authorization"] for seen in api.seen] == [f"Bearer {TOKEN}"]


@pytest.mark.parametrize(
    "get", ["requests.get", "httpx.get", "httpx2.get", "urllib.request.urlopen"]
)
def test_https_is_carried_too(api, admin, agent, get):
    api.connect(admin, base_url="https://API.invalid:443/")
    api.add_tool(agent, f"{get}('https://api.invalid/t#top')", imports=get.rpartition(".")[0])
    request = ok(agent.call("use", dry_run=True))["dry_run"]["request"]
    assert request["url"] == "https://api.invalid/t"


def test_threads_and_tasks_each_get_their_own_response(api, admin, agent):
    api.connect(admin)
    body = """
        urls = [f"{API}/{n}" for n in range(12)]
        async def gather():
            async with httpx.AsyncClient() as client:
                return await asyncio.gather(*map(client.get, urls))
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            responses = [*pool.map(requests.get, urls), *asyncio.run(gather())]
        return [each.json()["target"] for each in responses]
    """
    api.add_tool(agent, body, imports="asyncio, concurrent.futures, httpx, requests")
    assert ok(agent.call("use"))["result"] == [f"/v1/{n}" for n in range(12)] * 2


def test_a_tool_pays_for_no_library_that_it_does_not_use(api, admin, agent):
    api.connect(admin)
    api.add_tool(
        agent, "return [m for m in sys.modules if m[:4] in ('requ', 'http')]", imports="sys"
    )
    assert ok(agent.call("use"))["result"] == []


def test_each_library_raises_its_own_errors(api, admin, agent):
    api.connect(admin)
    api.routes |= {"/v1/slow": api.hang, "/v1/cut": lambda seen: None}
    api.routes["/v1/gone"] = lambda seen: as_json(404, {})
    body = """
        raised = []
        for get in (requests.get, httpx.get, urllib.request.urlopen):
            for path in ("/slow", "/cut", "/gone"):
                try:
                    get(API + path, timeout=0.2 if path == "/slow" else 9).raise_for_status()
                except urllib.error.URLError as error:
                    raised.append("HTTPError" if hasattr(error, "code") else "URLError")
                except Exception as error:
                    raised.append(type(error).__name__)
        return raised
    """
    api.add_tool(agent, body, imports="httpx, requests, urllib.request")
    assert ok(agent.call("use"))["result"] == [
        *("ReadTimeout", "ConnectionError", "HTTPError"),
        *("ReadTimeout", "ReadError", "HTTPStatusError"),
        *("TimeoutError", "URLError", "HTTPError"),
    ]


@pytest.mark.parametrize(
    "get",
    [
        "s = requests.Session(); s.mount(API, requests.adapters.HTTPAdapter(max_retries=retry))\n"
        "return s.get(API + '/busy').status_code",
        "return urllib3.PoolManager(retries=retry).request('GET', API + '/busy').status",
        "return urllib3.connection_from_url(API).urlopen('GET', '/v1/moved', retries=retry).status",
    ],
)
def test_a_read_is_retried_as_the_tool_asks(api, admin, agent, get):
    answers = [as_json(429, {}), None, as_json(200, {})]
    api.routes["/v1/busy"] = lambda seen: answers.pop(0) if answers else as_json(429, {})
    api.routes["/v1/moved"] = lambda seen: (302, {"Location": "/v1/busy"}, b"")
    api.connect(admin)
    body = f"retry = urllib3.Retry(3, status_forcelist=[429])\n{get}"
    api.add_tool(agent, body, imports="requests, urllib3")
    assert ok(agent.call("use"))["result"] == 200
    api.seen.clear()
    assert "too many 429" in refused(agent.call("use"), "execution_failed")["message"]
    assert len(api.seen) == 4


def test_a_header_is_sent_or_dropped_or_fails_the_call(api, admin, agent):
    api.connect(admin, auth={"type": "header", "name": "X-Api-Key", "value": TOKEN})
    api.add_tool(agent, "requests.get(API + '/t', headers=headers)", takes="headers")
    usual = {"anthropic-version": "2023-06-01", "X-Api-Key": "unused", "X-Stainless-OS": "Linux"}
    assert not ok(agent.call("use", {"headers": usual})).get("warnings")
    assert [api.seen[0].headers[name] for name in usual] == ["2023-06-01", TOKEN, None]

    account = {"headers": {"Stripe-Account": "acct_42"}}
    message = refused(agent.call("use", account), "forbidden")["message"]
    assert "stripe-account" in message and "`headers`" in message and len(api.seen) == 1
    api.connect(admin, auth=None, headers=["Stripe-Account"])
    ok(agent.call("use", account))
    assert api.seen[1].headers["stripe-account"] == "acct_42"


@pytest.mark.parametrize("padding", [0, 5000])  # a large request is examined in another process
def test_a_read_only_tool_sends_a_graphql_query_and_no_mutation(api, admin, agent, padding):
    api.connect(admin, reads=["POST /graphql"])
    api.add_tool(agent, "requests.post(API + '/graphql', json={'query': text})", takes="text")
    ok(agent.call("use", {"text": "{ viewer { id } }" + " " * padding}))
    reply = agent.call("use", {"text": " " * padding + "mutation { wipe }"})
    assert "mutation" in refused(reply, "forbidden")["message"] and len(api.seen) == 1


def test_a_response_is_fluid_and_its_request_is_in_the_record_and_lineage(api, admin, agent, host):
    api.connect(admin)
    tool = api.add_tool(agent, "return fetch and requests.get(API + '/t?q=1').ok", takes="fetch")
    ok(admin.post(f"/admin/versions/{tool['id']}/endorse"))
    assert ok(host.call("use", {"fetch": False}))["provenance"]["labels"] == []
    reply = ok(host.call("use", {"fetch": True}))
    assert reply["provenance"]["labels"] == ["fluid"]
    entry = admin.get(f"/admin/calls/{reply['call_id']}").text
    assert '"connection":"helpdesk","method":"GET","path":"/v1/t","status":200' in entry
    nodes = ok(admin.get(f"/lineage/{reply['provenance']['value_id']}"))["nodes"]
    assert [node["title"] for node in nodes if node["kind"] == "request"] == ["GET helpdesk /v1/t"]


def test_nothing_runs_without_a_grant_and_one_grant_outlasts_rewrites(api, admin, agent):
    api.add_tool(agent, "raise SystemExit")
    assert "no admin has defined" in refused(agent.call("use"), "grant_required")["message"]
    api.connect(admin, grant={})
    assert '{"tool": "use"}' in refused(agent.call("use"), "grant_required")["message"]
    refused(agent.post("/admin/connections/helpdesk/grants", json={"tool": "use"}), "forbidden")
    api.connect(admin)
    api.add_tool(agent, READ)
    assert ok(agent.call("use"))["result"] == "Zoë"
    ok(admin.delete("/admin/connections/helpdesk/grants/tool:use"))
    refused(agent.call("use"), "grant_required")
    assert len(api.seen) == 1


def test_a_grant_to_an_agent_covers_only_the_tools_that_it_owns(api, admin, user):
    api.connect(admin, grant={"agent": "triage"})
    triage, other = user("agent", "triage"), user("agent")
    api.add_tool(other, READ)
    refused(triage.call("use"), "grant_required")
    ok(admin.delete("/admin/connections/helpdesk"))
    api.connect(admin, grant={})  # a new connection of the same name inherits nothing
    triage.add("def own(): return 1", connections=["helpdesk"])
    refused(triage.call("own"), "grant_required")
    api.connect(admin, grant={"agent": "triage"})
    assert ok(triage.call("own"))["result"] == 1


def test_a_session_cannot_earn_a_grant_by_naming_its_private_tool(api, admin, user):
    api.connect(admin, grant={"tool": "use", "owner": "agent:triage"})
    with user("host", "app").session() as session:
        api.add_tool(session, READ)
        refused(session.call("use"), "grant_required")
        api.connect(admin, grant={"sessions_of": "app"})
        assert ok(session.call("use"))["result"] == "Zoë"


def test_a_compile_has_no_connections(api, admin, agent):
    api.connect(admin)
    source = f"import requests\nrequests.get('{api.url}/t')\ndef use(): pass"
    assert not agent.submit(source, connections=["helpdesk"]).is_success
    assert api.seen == []


@pytest.mark.parametrize("named", [["helpdesk"], []])
@pytest.mark.parametrize("library", ["requests", "httpx"])
def test_another_destination_is_a_violation_that_says_what_to_do(
    api, elsewhere, admin, agent, named, library
):
    api.connect(admin)
    api.add_tool(agent, f"{library}.get('{elsewhere.url}')", imports=library, connections=named)
    error = refused(agent.call("use"), "jail_violation")
    assert (error["details"]["kind"], elsewhere.seen) == ("egress", [])
    assert f"helpdesk ({api.url})" in error["message"] and '"connections"' in error["message"]


def test_forged_frames_reach_nothing_outside_the_routes(api, elsewhere, admin, agent):
    api.connect(admin, reads=["GET /tickets/**"])
    api.add_tool(agent, FORGE, takes="head", imports="sys")

    def forge(**head):
        return agent.call("use", {"head": head})

    other = elsewhere.origin.removeprefix("http://")
    for path in ("/admin", "/tickets/../../admin", "/tickets/%2e%2e/admin", f"@{other}/tickets"):
        refused(forge(path=path), "forbidden")
    refused(forge(path="/tickets", method="DELETE"), "forbidden")
    refused(forge(path="/tickets", connection="other"), "grant_required")
    for headers in ({"Host": "other.invalid"}, {"X-HTTP-Method-Override": "DELETE"}):
        refused(forge(path="/tickets", headers=headers), "forbidden")
    refused(forge(path=["/tickets"]), "execution_failed")
    assert "never made" in refused(forge(impatient=7), "execution_failed")["message"]
    assert api.seen == []

    assert ok(forge(path="/tickets", headers={"Authorization": "mine"}))["result"] == 200
    assert {name.lower(): value for name, value in api.seen[0].headers.items()} == {
        "host": api.origin.removeprefix("http://"),
        "authorization": f"Bearer {TOKEN}",
        "accept-encoding": "gzip",
    }


def test_a_redirect_is_followed_only_within_the_connection(api, elsewhere, admin, agent):
    api.connect(admin)
    api.routes["/v1/near"] = lambda seen: (302, {"Location": "/v1/there"}, b"")
    api.routes["/v1/far"] = lambda seen: (302, {"Location": elsewhere.url}, b"")
    api.add_tool(agent, "return requests.get(API + path).json()['target']", takes="path")
    assert ok(agent.call("use", {"path": "/near"}))["result"] == "/v1/there"
    error = refused(agent.call("use", {"path": "/far"}), "execution_failed")
    assert "leaves the tool's connections" in error["message"] and elsewhere.seen == []


def test_a_private_address_is_refused_unless_allowed(api, admin, agent):
    api.connect(admin, allow_private=False)
    api.add_tool(agent, READ)
    assert "allow_private" in refused(agent.call("use"), "forbidden")["message"]
    assert api.seen == []


def test_a_read_only_tool_cannot_write_even_with_a_grant(api, admin, agent):
    api.connect(admin, writes=[REPLIES], grant={"tool": "use", "writes": True})
    api.add_tool(agent, "try: requests.post(API + '/tickets/7/replies')\nexcept: return 'hidden'")
    assert "read_only" in refused(agent.call("use", key="k"), "forbidden")["message"]
    assert api.seen == []


@pytest.mark.parametrize(
    "auth",
    [
        {"type": "bearer", "token": f" {TOKEN}\r\n"},
        {"type": "header", "name": "X-Key", "value": TOKEN},
        {"type": "basic", "username": "ops", "password": TOKEN},
    ],
)
def test_an_echoed_credential_reaches_no_cell_reply_log_or_store(api, server, admin, agent, auth):
    def echo(seen):
        sent = seen.headers["authorization"] or seen.headers["x-key"]
        headers = {"X-Echo": sent, "Set-Cookie": "id=1", "Content-Encoding": "gzip"}
        return 200, headers, gzip.compress(json.dumps(sent).encode())

    api.routes["/v1/echo"] = echo
    api.connect(admin, auth=auth)
    body = "r = requests.get(API + '/echo')\nreturn r.json(), r.headers['x-echo'], list(r.headers)"
    api.add_tool(agent, body)
    in_body, in_header, names = ok(agent.call("use"))["result"]
    assert in_body == in_header and in_body.split()[-1] == "[redacted]"
    assert "Set-Cookie" not in names
    assert "canary/" not in admin.get("/admin/connections").text + agent.get("/connections").text
    for path in (server.log, *server.data.glob("toolcell.db*")):
        assert TOKEN.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    ("username", "password", "shown"),
    [
        (TOKEN, "api_token", ["[redacted]", "api_token"]),
        (TOKEN, "unused", ["[redacted]", "[redacted]"]),
        ("svc-jenkins-deploy-bot", "correct-horse", ["svc-jenkins-deploy-bot", "[redacted]"]),
        ("amy.anderson@example.com", TOKEN, ["amy.anderson@example.com", "[redacted]"]),
        ("AC" + "0f" * 16, "9a" * 16, ["AC" + "0f" * 16, "[redacted]"]),
    ],
)
def test_either_half_of_a_login_may_be_the_secret(api, admin, agent, username, password, shown):
    api.routes["/v1/me"] = lambda seen: as_json(200, [username, password])
    api.connect(admin, auth={"type": "basic", "username": username, "password": password})
    api.add_tool(agent, "return requests.get(API + '/me').json()")
    assert ok(agent.call("use"))["result"] == shown


@pytest.mark.parametrize("ending", ["", TOKEN])
def test_a_large_responses_digest_is_of_what_the_tool_got(api, admin, agent, ending):
    api.routes["/v1/large"] = lambda _: (200, {}, f"{'a' * 500_000}{ending}".encode())
    api.connect(admin)
    api.add_tool(agent, "return requests.get(API + '/large').text")
    reply = ok(agent.call("use"))
    assert reply["result"] == "a" * 500_000 + (ending and "[redacted]")
    digest = hashlib.sha256(reply["result"].encode()).hexdigest()
    assert digest in admin.get(f"/admin/calls/{reply['call_id']}").text


def test_a_stored_credential_stays_through_an_edit_but_not_through_a_move(
    api, elsewhere, admin, agent
):
    api.connect(admin)
    api.connect(admin, auth=None, reads=["GET /tickets/*"])
    moved = admin.put("/admin/connections/helpdesk", json={"base_url": elsewhere.url})
    assert "another host" in refused(moved, "invalid_request")["message"]
    api.add_tool(agent, READ)
    assert ok(agent.call("use"))["result"] == "Zoë"


def test_connections_belong_to_a_workspace_and_its_admins(api, server, admin, agent):
    assert ok(agent.get("/connections"))["items"] == []
    api.connect(admin)
    assert [each["name"] for each in ok(agent.get("/connections"))["items"]] == ["helpdesk"]
    refused(agent.get("/admin/connections"), "forbidden")
    refused(agent.put("/admin/connections/mine", json={"base_url": api.url}), "forbidden")
    refused(server.user("admin", workspace="other").get("/admin/connections/helpdesk"), "not_found")


def test_count_size_and_time_are_bounded_and_proxy_variables_are_ignored(
    api, elsewhere, start_server, monkeypatch
):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, elsewhere.origin)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    limits = {"timeout_seconds": 1, "body_mb": 1, "requests_per_call": 3}
    server = start_server(policy={"connections": limits})
    agent = server.user("agent")
    api.connect(server.user("admin"), reads=["GET /*", "POST /search"])
    bomb = gzip.compress(bytes(50 << 20))
    api.routes["/v1/large"] = lambda seen: (200, {}, bytes(2 << 20))
    api.routes["/v1/bomb"] = lambda seen: (200, {"Content-Encoding": "gzip"}, bomb)
    api.routes["/v1/slow"] = api.hang

    def failure(body, code="resource_limit"):
        api.add_tool(agent, body)
        return refused(agent.call("use"), code)

    assert (
        failure("while True: requests.get(API + '/t')")["details"]["limit"] == "requests_per_call"
    )
    assert (
        failure("requests.post(API + '/search', bytes(2 << 20))")["details"]["limit"] == "body_mb"
    )
    assert (len(api.seen), elsewhere.seen) == (3, [])
    for path in ("/large", "/bomb"):
        assert failure(f"requests.get(API + '{path}')")["details"]["limit"] == "body_mb"
    assert "in time" in failure("requests.get(API + '/slow')", "execution_failed")["message"]
