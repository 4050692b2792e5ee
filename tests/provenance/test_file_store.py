"""Deleting files, serving only intact ones, and leaving no contents that belong to no file."""

import socket
import sqlite3
from contextlib import closing

import pytest

from support.cli import Shell
from support.samples import sender
from support.server import eventually, ok, refused
from toolcell.audit.verify import ELSEWHERE
from toolcell.client import Client
from toolcell.policy import MB

COPY = "def copy(path: str) -> None:\n    open('copy.bin', 'wb').write(open(path, 'rb').read())"


def sql(server, statement, *values):
    with closing(sqlite3.connect(server.data / "toolcell.db", timeout=30)) as other, other:
        return other.execute(statement, values).fetchall()


@pytest.mark.each_database
def test_a_deleted_file_keeps_its_row_and_lineage(agent, admin):
    agent.add(COPY)
    file = agent.upload("a.bin", bytes(6 * MB))
    [output] = ok(agent.call("copy", refs={"path": file["id"]}))["files"]
    assert [each["id"] for each in ok(agent.get("/files"))["items"]] == [file["id"], output["id"]]
    for _ in range(2):
        assert ok(agent.delete(f"/files/{file['id']}"))["file"] == file | {"deleted": True}
    assert "deleted" in refused(agent.get(f"/files/{file['id']}/content"), "not_found")["message"]
    refused(agent.call("copy", refs={"path": file["id"]}), "not_found")
    assert [each["id"] for each in ok(agent.get("/files"))["items"]] == [output["id"]]
    assert agent.get(f"/files/{output['id']}/content").content == bytes(6 * MB)
    assert file["id"] in {node["id"] for node in ok(agent.get(f"/lineage/{output['id']}"))["nodes"]}


def test_who_may_delete_a_file(user, agent, host, admin):
    shared, session = host.upload("a", b"a"), host.session()
    own, private = session.upload("b", b"b"), agent.upload("c", b"")
    refused(agent.delete(f"/files/{shared['id']}"), "forbidden")
    refused(user("host").delete(f"/files/{own['id']}"), "not_found")
    refused(host.delete(f"/files/{private['id']}"), "forbidden")
    assert [each["id"] for each in ok(host.get("/files"))["items"]] == [shared["id"], own["id"]]
    ok(host.delete(f"/files/{own['id']}"))
    ok(admin.delete(f"/files/{private['id']}"))
    nodes = ok(agent.get(f"/lineage/{agent.add(COPY)['id']}?direction=up"))["nodes"]
    [source] = [node["id"] for node in nodes if node["kind"] == "file"]
    assert "Retire" in refused(admin.delete(f"/files/{source}"), "forbidden")["message"]


@pytest.mark.each_database
def test_a_file_that_an_open_approval_needs_cannot_be_deleted(admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    path = f"/files/{(file_id := admin.upload('a', b'a')['id'])}"
    asked = admin.call("send", {"to": "a"}, refs={"body": file_id}, key="k")
    approval_id = refused(asked, "approval_required")["details"]["approval_id"]
    assert refused(admin.delete(path), "forbidden")["details"] == {"approval_id": approval_id}
    ok(admin.post(f"/admin/approvals/{approval_id}/deny"))
    ok(admin.delete(path))


def test_the_client_and_the_command_line_list_and_delete_files(server, agent, tmp_path):
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=agent.token)
    file = agent.upload("a.txt", b"abc")
    assert file["id"] in shell.out("files")
    with Client(server.url, agent.token) as client:
        assert [each.id for each in client.files()] == [file["id"]]
    assert "Deleted a.txt (3 bytes)" in shell.out("delete", file["id"])
    assert ok(agent.get(f"/files/{file['id']}"))["file"]["deleted"]


def test_damaged_contents_are_never_served_and_verify_names_them(start_server):
    admin = (server := start_server()).user("admin")
    admin.add(COPY, authored_by="agent")
    files = [admin.upload("a.bin", b"a" * size) for size in (100, 3 * MB)]
    damage = "UPDATE chunks SET data = CAST(zeroblob(16) || substr(data, 17) AS BLOB)"
    sql(server, f"{damage} WHERE number = 0 AND blob_id LIKE 'blob%'")
    elsewhere = ok(server.user("admin", workspace="other").post("/admin/audit/verify"))
    assert (elsewhere["ok"], elsewhere["entries"]) == (False, 1)  # the making of its token
    assert elsewhere["problems"] == [ELSEWHERE]
    problems = ok(admin.post("/admin/audit/verify"))["problems"]
    for file, problem in zip(files, problems, strict=True):
        assert file["id"] in problem
        page = {"name": "toolcell", "arguments": {"action": "read", "id": file["id"]}}
        for reply in (
            admin.get(f"/files/{file['id']}/content"),
            admin.call("copy", refs={"path": file["id"]}),
            admin.post("/dispatch", json=page),
        ):
            assert "damaged" in refused(reply, "internal_error")["message"]
        ok(admin.delete(f"/files/{file['id']}"))
    assert ok(admin.post("/admin/audit/verify"))["ok"]


def test_an_upload_or_output_that_fails_is_cut_off_or_crashes_leaves_nothing(start_server):
    agent = (server := start_server()).user("agent")

    def stored():
        [(chunks,)] = sql(server, "SELECT count(*) FROM chunks WHERE blob_id LIKE 'blob%'")
        counted = sql(server, "SELECT * FROM usage WHERE quota = 'files_mb' AND amount <> 0")
        return chunks or counted or sql(server, "SELECT * FROM loose_blobs")

    def begin_upload():
        connection = socket.create_connection(("127.0.0.1", server.port))
        head = f"POST /files?name=a HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {agent.token}\r\n"
        connection.sendall(f"{head}Content-Length: {9 * MB}\r\n\r\n".encode() + bytes(7 * MB))
        eventually(stored)
        return connection

    agent.add("def lie() -> int:\n    open('a', 'wb').write(bytes(3 << 20))\n    return 'a'")
    refused(agent.call("lie"), "invalid_output")
    assert not stored()
    begin_upload().close()
    eventually(lambda: not stored())
    with begin_upload():
        server.kill()
    server.start()
    eventually(lambda: not stored())


@pytest.mark.each_database
def test_only_an_admin_lists_the_files_or_the_folder_of_another(
    server, user, admin, agent, tmp_path
):
    old, new = (agent.upload("a.txt", content)["id"] for content in (b"old", b"new"))
    admin.upload("own.txt", b"")
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=admin.token)
    command = ("files", "--actor", actor := f"agent:{agent.name}", "--as", "admin")
    assert [each["id"] for each in shell.json(*command)["items"]] == [old, new]
    [row] = shell.out(*command, "--folder").splitlines()[1:]
    assert new in row and actor in row
    for other in map(user, ("agent", "host", "human")):
        assert ok(other.get("/files", params={"actor": actor}))["items"] == []
        refused(other.get("/folder", params={"actor": actor}), "forbidden")
    outsider = server.user("admin", workspace="elsewhere")
    for path in ("/files", "/folder"):
        assert ok(outsider.get(path, params={"actor": actor}))["items"] == []
