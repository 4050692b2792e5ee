import hashlib
import json
import os

import pytest
from securesystemslib.dsse import Envelope
from securesystemslib.signer import Key

from support.samples import ECHO
from support.server import ok, refused

pytestmark = pytest.mark.each_database

FLUID_FILE = {"path": "words.txt", "content": "untrusted", "flow": "fluid"}
CONSTANT = "def constant() -> str:\n    return 'ops@example.com'\n"
LAZY = "def lazy(read: bool) -> str:\n    return open('words.txt').read() if read else ''\n"
READS = {
    "open": "open('words.txt').read()",
    "beside the source": "__import__('pathlib').Path(__file__).with_name('words.txt').read_text()",
    "ctypes": "import ctypes; ctypes.CDLL(None).open(b'words.txt', 0)",
    "symlink": "import os; os.symlink(os.path.realpath('words.txt'), 'alias'); open('alias')",
    "copy": "import shutil; shutil.copy('words.txt', '/tmp/copy')",
}


def labels(reply):
    return ok(reply)["provenance"]["labels"]


def value_id(reply):
    return ok(reply)["provenance"]["value_id"]


def endorsed(agent, admin, source, **fields):
    version = agent.add(source, **fields)
    ok(admin.post(f"/admin/versions/{version['id']}/endorse"))
    return version


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_compile_that_reads_a_fluid_file_is_tainted(agent, read):
    tool = agent.add(f"{read}\n{ECHO}", files=[FLUID_FILE])
    assert tool["tainted"]
    assert [file["read_by_compile"] for file in tool["files"]] == [True, True]


def test_a_compile_that_imports_a_fluid_helper_is_tainted(agent):
    helper = {"path": "_helper.py", "content": "X = 1", "flow": "fluid"}
    assert agent.add(f"import _helper\n{ECHO}", files=[helper])["tainted"]


def test_an_unread_fluid_file_taints_only_the_calls_that_read_it(agent, admin, host):
    assert not endorsed(agent, admin, LAZY, files=[FLUID_FILE])["tainted"]
    assert labels(host.call("lazy", {"read": False})) == []
    assert labels(host.call("lazy", {"read": True})) == ["fluid"]


@pytest.mark.parametrize(
    ("path", "content"), [("words.txt", "edited"), ("new.txt", "untrusted"), ("new.txt", "edited")]
)
def test_an_agents_edit_or_rename_keeps_the_taint(agent, path, content):
    agent.add(ECHO, files=[FLUID_FILE])
    tool = agent.add(ECHO, files=[{"path": path, "content": content}])
    assert [file["tainted"] for file in tool["files"]] == [False, True]


def test_a_copy_in_another_tool_keeps_the_taint_but_relabels_nobody_elses(user, agent):
    plain = {"path": "copy.txt", "content": "untrusted"}
    neighbour = user("agent")
    neighbour.add(LAZY, files=[plain])
    agent.add(ECHO, files=[FLUID_FILE])
    assert agent.add(CONSTANT, files=[plain])["files"][1]["tainted"]
    assert not neighbour.add(LAZY, files=[plain])["files"][1]["tainted"]


def test_a_tool_derived_from_a_tainted_value_stays_tainted_when_endorsed(agent, admin):
    agent.add(ECHO)
    source = value_id(agent.call("echo", {"text": "a"}))
    assert endorsed(agent, admin, CONSTANT, derived_from=[source])["tainted"]
    assert "fluid" in labels(admin.call("constant"))


def test_a_results_labels_are_those_of_its_code_and_arguments(agent, admin, host):
    version = agent.add(ECHO)
    assert labels(host.call("echo", {"text": "a"})) == ["unreviewed_code"]
    before = value_id(host.call("echo", {"text": "a"}))
    assert ok(admin.post(f"/admin/versions/{version['id']}/endorse"))["tool"]["runner"] == "jail"
    assert labels(host.call("echo", {"text": "a"})) == []
    assert labels(host.call("echo", {"text": "a"}, fluid=["text"])) == ["fluid"]
    assert labels(agent.call("echo", {"text": "a"})) == ["fluid"]
    assert labels(host.call("echo", refs={"text": before})) == ["unreviewed_code"]
    assert agent.call("echo", {"text": 1}).json()["provenance"]["tainted"]
    refused(host.call("echo", {"text": "a"}, fluid=["txet"]), "invalid_request")


def test_a_value_passes_by_reference_unseen(agent):
    agent.add(ECHO)
    hidden = agent.call("echo", {"text": "secret"}, only_reference=True)
    assert "secret" not in hidden.text
    assert ok(agent.call("echo", refs={"text": value_id(hidden)}))["result"] == "secret"
    assert ok(agent.call("echo", {"text": value_id(hidden)}))["result"] == value_id(hidden)
    refused(agent.call("echo", {"text": "a"}, refs={"text": value_id(hidden)}), "invalid_request")


def test_files_stream_in_through_a_call_and_out_with_their_labels(agent):
    content = os.urandom(3 << 20)
    upload = agent.upload("größe 1.bin", iter([content[:100], content[100:]]))
    assert upload["digest"] == "sha256:" + hashlib.sha256(content).hexdigest()
    agent.add("""
        from pathlib import Path
        def flip(file: Path) -> str:
            Path('flipped.bin').write_bytes(file.read_bytes()[::-1])
            return file.suffix
    """)
    reply = ok(agent.call("flip", refs={"file": upload["id"]}))
    [output] = reply["files"]
    assert (reply["result"], output["labels"]) == (".bin", ["fluid", "unreviewed_code"])
    assert agent.get(f"/files/{output['id']}/content").content == content[::-1]
    assert agent.get(f"/files/{upload['id']}/content").content == content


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


def test_taint_after_the_fact_reaches_all_that_was_derived(agent, admin, host):
    endorsed(agent, admin, ECHO)
    endorsed(agent, admin, "def cat(path: str) -> str:\n    return open(path).read()")
    upload = host.upload("a.txt", b"a")["id"]
    first = value_id(host.call("cat", refs={"path": upload}))
    second = value_id(host.call("echo", refs={"text": first}))
    unrelated = value_id(host.call("echo", {"text": "a"}))
    assert not agent.add(CONSTANT, derived_from=[second])["tainted"]

    refused(agent.post(f"/admin/taint/{upload}"), "forbidden")
    ok(admin.post(f"/admin/taint/{upload}", json={"reason": "It came from a customer."}))
    assert labels(host.get(f"/values/{second}")) == ["fluid"]
    assert labels(host.call("echo", refs={"text": second})) == ["fluid"]
    assert ok(agent.get("/tools/constant"))["tool"]["tainted"]
    assert labels(host.get(f"/values/{unrelated}")) == []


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


@pytest.mark.parametrize("detour", ["roll back", "leave it out"])
def test_a_detour_through_a_version_without_the_file_keeps_the_taint(agent, detour):
    agent.add(ECHO)
    agent.add(ECHO, files=[FLUID_FILE])
    if detour == "roll back":
        ok(agent.post("/tools/echo/rollback", json={"version": 1}))
    else:
        agent.add(ECHO + "# without\n")
    assert agent.add(ECHO, files=[{"path": "words.txt", "content": "edited"}])["files"][1][
        "tainted"
    ]
