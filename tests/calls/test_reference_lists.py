"""A list of ids in `refs`: each member keeps its own labels, lineage and origin."""

from contextlib import closing

import pytest

from support import authors
from support.cli import Shell
from support.console import Console, ask
from support.samples import ECHO
from support.server import ok, refused
from toolcell.client import Client

author = authors.author

JOIN = """
from pathlib import Path
def join(files: list[Path]) -> list:
    return [[file.name, file.read_text()] for file in files]
"""
NOTIFY = "def notify(to: list[str]) -> list:\n    return to\n"


def uploads(user, *contents, **options):
    return [user.upload("a.txt", content.encode(), **options)["id"] for content in contents]


def test_files_arrive_in_order_even_with_one_name(author):
    author.add(JOIN)
    one, two = uploads(author, "1", "2")
    reply = ok(author.call("join", refs={"files": [two, one, two]}))
    assert reply["result"] == [["a.txt", "2"], ["a.txt", "1"], ["a.txt", "2"]]
    assert ok(author.call("join", refs={"files": one}))["result"] == [["a.txt", "1"]]


def test_every_member_is_in_the_labels_and_the_lineage(agent, admin):
    agent.add(JOIN)
    ids = uploads(admin, "1") + uploads(admin, "2", flow="fluid")
    assert "fluid" not in ok(admin.call("join", refs={"files": ids[:1]}))["provenance"]["labels"]
    reply = ok(admin.call("join", refs={"files": ids}))
    assert "fluid" in reply["provenance"]["labels"]
    assert ok(admin.get(f"/calls/{reply['call_id']}"))["detail"]["refs"] == {"files": ids}
    lineage = admin.get(f"/lineage/{reply['provenance']['value_id']}").text
    assert all(each in lineage for each in ids)


def test_a_static_slot_takes_a_list_only_if_it_would_take_each_member(agent, admin):
    agent.add(ECHO)
    agent.add(NOTIFY, static_params=["to"])
    fluid = ok(agent.call("echo", {"text": "a"}))["provenance"]["value_id"]

    def endorsed(slot):
        reply = ok(admin.post(f"/values/{fluid}/endorse", json={"slot": slot}))
        return reply["provenance"]["value_id"]

    static = endorsed("notify.to")
    assert ok(admin.call("notify", refs={"to": [static, static]}))["result"] == ["a", "a"]
    for ids in ([static, fluid], [endorsed("other.to"), static]):
        refused(admin.call("notify", refs={"to": ids}), "fluid_to_static_sink")
    refused(admin.call("notify", refs={"to": [static]}, fluid=["to"]), "fluid_to_static_sink")
    assert ok(agent.call("notify", refs={"to": []}))["result"] == []  # it names no target

    ok(admin.put("/admin/slots/notify.to", json={"allow": [["a.txt"]]}))
    refused(agent.call("notify", refs={"to": uploads(agent, "")}), "fluid_to_static_sink")


def test_a_value_cannot_pass_for_a_file_of_a_trusted_tool(human, agent):
    human.add(JOIN, mode="read_only")
    agent.add(ECHO)
    path = ok(agent.call("echo", {"text": "/nonexistent"}))["provenance"]["value_id"]
    refused(agent.call("join", refs={"files": [path]}), "fluid_to_static_sink")
    refused(agent.call("join", refs={"files": [*uploads(agent, ""), path]}), "invalid_request")


def test_each_member_must_be_the_callers_and_there_is_a_limit(agent, user):
    agent.add(JOIN)
    ids = uploads(agent, "mine") + uploads(user("agent"), "theirs")
    refused(agent.call("join", refs={"files": ids}), "not_found")
    error = refused(agent.call("join", refs={"files": ids[:1] * 1001}), "invalid_request")
    assert "1,000" in error["message"]


def test_a_short_list_cannot_stand_for_unbounded_data(agent):
    agent.add("def big() -> str: return 'x' * 1_000_000")
    agent.add(NOTIFY)
    value = ok(agent.call("big", only_reference=True))["provenance"]["value_id"]
    error = refused(agent.call("notify", refs={"to": [value] * 1000}), "invalid_request")
    assert "16 MB" in error["message"]


def test_the_approver_sees_where_each_member_came_from(human, approver, server, tmp_path):
    human.add(JOIN, mode="write")
    ids = uploads(human, "1") + uploads(human, "2", flow="fluid")
    approval = ask(human, "join", refs={"files": ids})
    [argument] = ok(approver.get(f"/admin/approvals/{approval}"))["arguments"]
    assert (argument["value"], argument["labels"]) == (["a.txt", "a.txt"], ["fluid"])
    assert argument["members"] == [
        {"origin": ids[0], "labels": []},
        {"origin": ids[1], "labels": ["fluid"]},
    ]
    with closing(Console(approver)) as console:
        page = console.get(f"/approvals/{approval}").text
    assert all(each in page for each in ids)
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=approver.token)
    assert f"files[1]: {ids[1]}, fluid" in shell.out("approvals", approval, "--as", "approver")
    ok(approver.post(f"/admin/approvals/{approval}/approve"))
    assert ok(human.post(f"/approvals/{approval}/resume"))["result"][1] == ["a.txt", "2"]


def test_every_front_end_takes_a_list(agent, server, tmp_path):
    agent.add(JOIN)
    expected = [["a.txt", "1"], ["b.txt", "2"]]
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=agent.token)
    options = [f"--file=files={shell.write(*each)}" for each in expected]
    assert shell.json("call", "join", *options)["result"] == expected
    with Client(server.url, agent.token) as client:
        files = [client.upload(tmp_path / name) for name, _ in expected]
        assert client.call("join", refs={"files": files}).result == expected
    arguments = {"action": "call", "name": "join", "refs": {"files": [each.id for each in files]}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    message["params"] = {"name": "toolcell", "arguments": arguments}
    accepted = {"Accept": "application/json, text/event-stream"}
    assert (
        '"result":[["a.txt","1"],["b.txt","2"]]'
        in agent.post("/mcp", json=message, headers=accepted).text
    )


@pytest.mark.parametrize(
    ("hint", "code"),
    [("Path", "invalid_input"), ("list[Path]", "invalid_input"), ("str", "execution_failed")],
)
def test_a_files_id_in_arguments_points_to_refs(agent, hint, code):
    agent.add(f"from pathlib import Path\ndef cat(file: {hint}): return open(file).read()")
    ids = uploads(agent, "")
    reply = agent.call("cat", {"file": ids if "list" in hint else ids[0]})
    assert "in `refs`" in refused(reply, code)["message"]
