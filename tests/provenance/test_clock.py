"""What came first is never judged by the wall clock, which steps back and differs by replica."""

import sys

import pytest

from support.samples import ECHO
from support.server import Server, ok, refused

# The service, with a clock that runs backwards.
BACKWARDS = """
import time, types, toolcell.cli, toolcell.store.ids as ids
start = time.time_ns()
ids.time = types.SimpleNamespace(time_ns=lambda: 2 * start - time.time_ns())
toolcell.cli.main()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = tmp_path_factory.mktemp("backwards") / "data"
    started = Server(data, program=[sys.executable, "-c", BACKWARDS])
    yield started
    started.stop()


def test_an_endorsement_answers_earlier_marks_and_no_later_one(agent, host, admin):
    agent.add(ECHO)
    agent.add("def mail(to: str) -> str:\n    return to", static_params=["to"])
    source = ok(host.call("echo", {"text": "a"}))["provenance"]["value_id"]
    for _ in range(2):
        endorsed = ok(host.post(f"/values/{source}/endorse", json={"slot": "mail.to"}))
        refs = {"to": endorsed["provenance"]["value_id"]}
        ok(agent.call("mail", refs=refs))
        ok(admin.post(f"/admin/taint/{source}"))
        refused(agent.call("mail", refs=refs), "fluid_to_static_sink")


def test_a_file_inherits_from_its_latest_version(agent):
    def tainted(name, content, **file):
        source = f"def {name}() -> str:\n    return open('/dev/null').read()"
        files = [{"path": "data.txt", "content": content, **file}] if content else []
        version = agent.add(source, files=files)
        return [each["tainted"] for each in version["files"] if each["path"] == "data.txt"]

    assert tainted("one", "clean") == [False]
    assert tainted("one", "fetched", flow="fluid") == [True]
    tainted("one", None)
    assert tainted("one", "edited") == [True]
