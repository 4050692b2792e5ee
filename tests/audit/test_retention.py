"""Retention drops what is old, unless an open approval needs it, and the record still verifies."""

from contextlib import closing

from support.mock_api import MockApi
from support.samples import ECHO, sender, sent
from support.server import ok, refused
from toolcell.audit.retention import Retention
from toolcell.audit.writer import RecordWriter
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.database import Database
from toolcell.store.ids import now_ms
from toolcell.store.keys import Keys
from toolcell.store.liveness import Liveness


def test_retention_drops_old_data_once_no_approval_needs_it(start_server, database_url, tmp_path):
    server, outbox = start_server(database=database_url), tmp_path / "outbox"
    admin = server.user("admin")
    admin.add(ECHO)
    admin.add(sender(outbox, then="return open(body).read() if body else ''"), mode="write")

    approved = []

    def approve(reply):
        approval_id = refused(reply, "approval_required")["details"]["approval_id"]
        ok(admin.post(f"/admin/approvals/{approval_id}/approve"))
        approved.append(approval_id)

    old, file = ok(admin.call("echo", {"text": "old"})), admin.upload("a.txt", b"old")
    approve(admin.call("send", {"to": "a"}, key="done"))
    ok(admin.call("send", {"to": "a"}, key="done"))
    needed = {
        "to": ok(admin.call("echo", {"text": "b"}))["provenance"]["value_id"],
        "body": admin.upload("b.txt", b"needed")["id"],
    }
    approve(admin.call("send", refs=needed, key="open"))
    cutoff = now_ms() + 1
    admin.add(ECHO + "# later\n")
    new = ok(admin.call("echo", {"text": "new"}))

    with closing(Database(server.data, database_url)) as database:
        record = RecordWriter(database)
        blobs = BlobWriter(database, Liveness(database), record.quotas)
        retention = Retention(record, Keys(database), blobs, days=1)
        retention.drop_before(cutoff)
        assert ok(admin.call("send", refs=needed, key="open"))["result"] == "needed"
        retention.drop_before(cutoff)
    assert ok(admin.call("send", refs=needed, key="open"))["result"] == "needed"  # a young reply
    refused(admin.get(f"/values/{needed['to']}"), "not_found")
    refused(admin.get(f"/files/{needed['body']}/content"), "not_found")
    entry = ok(admin.get(f"/admin/calls/{old['call_id']}"))
    assert (entry["payload_dropped"], entry["arguments"], entry["outcome"]) == (True, None, "ok")
    refused(admin.get(f"/files/{file['id']}/content"), "not_found")
    refused(admin.call("send", {"to": "a"}, key="done"), "idempotency_conflict")
    assert len(sent(outbox)) == 2
    dropped, young = (ok(admin.get(f"/admin/approvals/{each}")) for each in approved)
    assert (dropped["arguments"], dropped["steps"][0]["arguments"]) == (None, None)
    assert young["arguments"][0]["value"] == "b"
    assert ok(admin.get(f"/values/{new['provenance']['value_id']}"))["value"] == "new"
    assert ok(admin.post("/admin/audit/verify"))["ok"]


def test_no_approval_opens_for_an_input_that_was_dropped_after_it_was_read(
    start_server, database_url
):
    server = start_server(database=database_url)
    agent, admin = server.user("agent"), server.user("admin")
    agent.add(ECHO)
    with closing(Database(server.data, database_url)) as database, MockApi() as api:
        record = RecordWriter(database)
        blobs = BlobWriter(database, Liveness(database), record.quotas)

        def drop_everything(seen):
            Retention(record, Keys(database), blobs, days=1).drop_before(now_ms() + 1)
            return 200, {}, b""

        api.routes["/v1/read"] = drop_everything
        api.connect(
            admin,
            grant={"tool": "use", "writes": True},
            writes=[{"route": "POST /w", "targets": []}],
        )
        body = "requests.get(API + '/read'); requests.post(API + '/w')"
        api.add_tool(agent, body, takes="given", mode="write")
        for make in (
            lambda: agent.upload("a", b"a")["id"],
            lambda: ok(agent.call("echo", {"text": "a"}))["provenance"]["value_id"],
        ):
            reply = agent.call("use", refs={"given": (given := make())}, key=given)
            assert given in refused(reply, "not_found")["message"]
    assert ok(admin.get("/admin/approvals"))["items"] == []
