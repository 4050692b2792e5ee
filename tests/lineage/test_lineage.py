import hashlib
import json

import pytest
from securesystemslib.dsse import Envelope
from securesystemslib.signer import Key

from support.samples import ECHO
from support.server import ok

pytestmark = pytest.mark.each_database

FLUID_FILE = {"path": "words.txt", "content": "untrusted", "flow": "fluid"}

LAZY = "def lazy(read: bool) -> str:\n    return open('words.txt').read() if read else ''\n"


def value_id(reply):
    return ok(reply)["provenance"]["value_id"]


def test_lineage_leads_both_ways(agent, admin):
    upload = agent.upload("a.txt", b"a")["id"]
    agent.add("def cat(path: str) -> str:\n    return open(path).read()")
    echo = agent.add(ECHO)
    first = value_id(agent.call("cat", refs={"path": upload}))
    second = value_id(agent.call("echo", refs={"text": first}))

    def reached(node, direction):
        graph = ok(admin.get(f"/lineage/{node}", params={"direction": direction}))
        return {each["id"] for each in graph["nodes"]}

    assert {upload, first, echo["id"], echo["files"][0]["id"]} <= reached(second, "up")
    assert {first, second} <= reached(upload, "down")
    assert second in reached(echo["files"][0]["id"], "down")
    assert upload not in reached(echo["id"], "both")


def test_wide_lineage_is_counted_and_paged(agent):
    version = agent.add(ECHO)["id"]
    calls = {ok(agent.call("echo", {"text": "a"}))["call_id"] for _ in range(5)}
    wanted = {"direction": "down", "fan_out": 3}
    first = ok(agent.get(f"/lineage/{version}", params=wanted))
    rest = ok(agent.get(f"/lineage/{version}", params=wanted | {"after": first["next"]}))
    assert first["nodes"][0]["more"] == 2
    assert {n["id"] for n in first["nodes"] + rest["nodes"] if n["kind"] == "call"} == calls


def test_lineage_does_not_reveal_what_a_shared_value_came_from(agent, host):
    agent.add(ECHO)
    private = value_id(host.call("echo", {"text": "a"}))
    shared = value_id(host.call("echo", refs={"text": private}))
    seen = agent.get(f"/lineage/{value_id(agent.call('echo', refs={'text': shared}))}")
    assert shared in seen.text and private.removeprefix("val_") not in seen.text


def test_exported_statements_verify_with_securesystemslib(agent, admin):
    upload = agent.upload("a.txt", b"a")
    agent.add("def cat(path: str) -> str:\n    return open(path).read()")
    result = value_id(agent.call("cat", refs={"path": upload["id"]}))
    export = ok(admin.get(f"/admin/attestations/{result}"))
    key = Key.from_dict(export["public_key"].pop("keyid"), export["public_key"])
    statements = []
    for signed in export["envelopes"]:
        envelope = Envelope.from_dict(signed)
        assert envelope.verify([key], 1)
        assert envelope.payload_type == "application/vnd.in-toto+json"
        statements.append(json.loads(envelope.payload))
    assert statements[0]["subject"][0]["digest"] == {"sha256": hashlib.sha256(b'"a"').hexdigest()}
    sources = statements[1]["predicate"]["buildDefinition"]["resolvedDependencies"]
    assert upload["digest"] in {"sha256:" + each["digest"]["sha256"] for each in sources}


def test_paging_lineage_tells_nothing_of_what_others_did(agent, host):
    data = agent.add(LAZY, files=[FLUID_FILE])["files"][1]["id"]
    for _ in range(3):
        ok(host.call("lazy", {"read": True}))
    own = [ok(agent.call("lazy", {"read": True}))["call_id"] for _ in range(2)]
    page = ok(agent.get(f"/lineage/{data}", params={"direction": "down", "fan_out": 1}))
    assert (page["next"], page["nodes"][0]["more"]) == (own[0], 1)


def test_a_host_sees_its_own_sessions_in_lineage(user, host):
    mine, other = host.session(), user("host").session()
    user("agent").add(ECHO)
    shared = value_id(host.call("echo", {"text": "a"}))
    calls = [ok(each.call("echo", refs={"text": shared}))["call_id"] for each in (mine, other)]
    seen = host.get(f"/lineage/{shared}").text
    assert [call in seen for call in calls] == [True, False]
