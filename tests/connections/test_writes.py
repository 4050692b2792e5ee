"""A write request is sent once, and what is sent is what the approver saw."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.mock_api import REPLIES, MockApi, as_json
from support.server import ok, refused

POST = "requests.post(API + '/tickets/7/replies', json={'to': to, 'text': text})"
HELLO = {"text": "héllo"}


@pytest.fixture
def api(admin):
    with MockApi() as started:
        started.connect(admin, writes=[REPLIES], grant={"tool": "use", "writes": True})
        ok(admin.put("/admin/slots/use.to", json={"value": "zoe@example.com"}))
        yield started


@pytest.fixture
def install(api, agent):
    def add(body=f"return {POST}.json()", **fields):
        api.add_tool(agent, body, takes="to: str, text: str", mode="write", **fields)

    return add


@pytest.fixture
def approve(agent, approver):
    """Make the first try, approve it, and return the approval."""

    def ask_and_approve():
        approval_id = refused(call(agent), "approval_required")["details"]["approval_id"]
        return ok(approver.post(f"/admin/approvals/{approval_id}/approve"))

    return ask_and_approve


def call(caller, **fields):
    return caller.call("use", HELLO, key="k", **fields)


def test_a_write_is_not_retried_whatever_the_tool_asks(api, install, approve, agent):
    api.routes["/v1/tickets/7/replies"] = lambda seen: as_json(503, {})
    install(f"""
        retry = requests.adapters.Retry(3, status_forcelist=[503], allowed_methods=None)
        retry.raise_on_status = False
        session = requests.Session()
        session.mount(API, requests.adapters.HTTPAdapter(max_retries=retry))
        return {POST.replace("requests", "session")}.status_code
    """)
    approve()
    reply = ok(call(agent))
    assert reply["result"] == 503 and len(api.writes) == 1
    assert "failed with 503" in reply["warnings"][0]


def test_the_approved_request_is_sent_once_as_it_was_shown(api, install, approve, agent):
    install(f"requests.get(API + '/tickets/7')\nreturn {POST}.json()")
    refused(agent.call("use", HELLO), "idempotency_key_required")
    refused(call(agent), "approval_required")
    shown = approve()["outgoing"]
    assert [seen.method for seen in api.seen] == ["GET"]  # asking again did not run it again
    assert shown["targets"] == {"to": ["zoe@example.com"], "cc": []}

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: call(agent), range(4)))
    final = ok(call(agent))
    assert final["result"] == {"reply": 1}
    assert all(each.json() == final or refused(each, "in_progress") for each in replies)
    [sent] = api.writes
    assert (sent.method, api.origin + sent.target) == (shown["method"], shown["url"])
    assert sent.body.decode() == shown["body"] and sent.headers["idempotency-key"]
    added = ("authorization", "host", "accept-encoding", "content-length")
    headers = {k.lower(): v for k, v in sent.headers.items() if k.lower() not in added}
    assert headers == shown["headers"]


def test_what_was_read_before_the_first_write_is_replayed(api, install, approve, agent):
    install(f"text = requests.get(API + '/price').text\nreturn {POST}.ok")
    api.routes["/v1/price"] = lambda seen: as_json(200, 10)
    approve()
    api.routes["/v1/price"] = lambda seen: as_json(200, 9000)
    assert ok(call(agent))["provenance"]["labels"] == ["fluid", "unreviewed_code"]
    assert [seen.method for seen in api.seen] == ["GET", "POST"]
    assert json.loads(api.writes[0].body)["text"] == "10"


def test_a_request_that_differs_from_the_approved_one_asks_again(api, install, approve, agent):
    install(f"{POST}\ntext = requests.get(API + '/price').text\nreturn {POST}.ok")
    api.routes["/v1/price"] = lambda seen: as_json(200, 10)
    first = approve()
    api.routes["/v1/price"] = lambda seen: as_json(200, 9000)
    details = refused(call(agent), "approval_required")["details"]
    assert (details["replaces"], len(details["sent"])) == (first["id"], 1)
    assert len(api.writes) == 1 and "9000" in approve()["outgoing"]["body"]
    ok(call(agent))
    assert [json.loads(sent.body)["text"] for sent in api.writes] == ["héllo", "9000"]


def test_a_denied_request_is_never_sent(api, install, approve, agent, approver):
    install()
    ok(approver.post(f"/admin/approvals/{approve()['id']}/deny"))
    refused(call(agent), "approval_denied")
    assert api.seen == []


def test_a_grant_for_reads_permits_no_write(api, install, admin, agent):
    install()
    ok(admin.post("/admin/connections/helpdesk/grants", json={"tool": "use"}))
    assert "only reads" in refused(call(agent), "grant_required")["message"]
    assert api.seen == []


@pytest.mark.parametrize("recipient", ["'eve@example.com'", "text"])
def test_code_cannot_ignore_its_static_slot(api, install, agent, approver, recipient):
    install(f"to = {recipient}\n{POST}")
    assert refused(call(agent), "fluid_to_static_sink")["details"]["target"] == "to"
    assert api.seen == [] and ok(approver.get("/admin/approvals"))["items"] == []


def test_code_that_wrote_nothing_needs_no_approval(api, install, agent, approver):
    install(f"return {POST}.ok if requests.get(API + '/open').json() else 'closed'")
    api.routes["/v1/open"] = lambda seen: as_json(200, False)
    assert ok(call(agent))["result"] == "closed"
    assert ok(approver.get("/admin/approvals"))["items"] == []
    api.routes["/v1/open"] = lambda seen: as_json(200, True)
    refused(call(agent), "approval_required")
    assert api.writes == []


def test_an_upload_matches_its_approval_despite_its_random_boundary(
    api, install, approve, admin, agent
):
    grant = {"tool": "use", "writes": True}
    api.connect(admin, writes=[{"route": "POST /files", "targets": []}], grant=grant)
    install("return requests.post(API + '/files', files={'file': b'\\xff\\x00'}).ok")
    assert "body_base64" in approve()["outgoing"]
    assert ok(call(agent))["result"] is True
    [sent] = api.writes
    assert sent.body.startswith(f"--{sent.headers.get_param('boundary')}\r\n".encode())


@pytest.mark.parametrize("trouble", ["silence", "hang-up"])
def test_no_answer_after_sending_is_an_unknown_outcome(api, install, approve, agent, trouble):
    install(f"try: {POST}\nexcept Exception: return 'fine'", timeout_ms=1500)
    api.routes["/v1/tickets/7/replies"] = api.hang if trouble == "silence" else lambda seen: None
    approve()
    refused(call(agent), "outcome_unknown")
    refused(call(agent), "outcome_unknown")
    assert len(api.writes) == 1


def test_a_request_that_never_left_keeps_its_approval(api, install, approve, admin, agent):
    install()
    approve()
    grant = {"tool": "use", "writes": True}
    api.connect(admin, writes=[REPLIES], grant=grant, allow_private=False)
    refused(call(agent), "forbidden")
    api.connect(admin, writes=[REPLIES], grant=grant)
    assert ok(call(agent))["result"] == {"reply": 1}


def test_a_dry_run_contacts_nothing_and_reports_the_first_request(api, install, agent, user):
    install()
    request = ok(call(agent, dry_run=True))["dry_run"]["request"]
    assert (request["url"], request["write"]) == (f"{api.url}/tickets/7/replies", True)
    assert "zoe@example.com" in request["body"]
    assert "zoe@" not in str(ok(call(user("agent"), dry_run=True)))  # bound, and not its tool

    install(f"requests.get(API + '/tickets/7')\n{POST}")
    assert ok(call(agent, dry_run=True))["dry_run"]["request"]["method"] == "GET"
    install("return 1")
    assert ok(call(agent, dry_run=True))["dry_run"]["request"] is None
    assert api.seen == []


def test_a_dry_run_never_quarantines(api, install, agent):
    install(f"requests.get('{api.origin}/outside')")
    for _ in range(2):
        refused(call(agent, dry_run=True), "jail_violation")
    assert api.seen == []


def test_a_persons_tool_with_a_connection_runs_jailed_and_needs_a_grant(api, human):
    reply = ok(human.submit("def use(): return 1", connections=["helpdesk"], mode="write"))
    assert reply["tool"]["runner"] == "jail"
    assert "This tool uses a connection, so it runs jailed." in reply["warnings"]
    refused(human.call("use", key="k"), "grant_required")
