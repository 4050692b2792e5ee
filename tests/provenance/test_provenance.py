import hashlib
import os

import pytest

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
