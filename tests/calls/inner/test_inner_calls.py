"""Code calls tools, and each of those calls is checked, labelled and recorded like any other."""

import pytest

from support.plans import approve
from support.samples import ECHO
from support.scripts import ADD, catching, children, entry, script
from support.server import ok, refused

ESCAPE = "def escape(path: str):\n    open(path, 'w')"


def result(caller, arguments=None):
    return ok(caller.call("outer", arguments))["result"]


def test_an_inner_call_has_its_own_entry_and_an_edge_in_lineage(agent, admin):
    agent.add(ADD)
    assert agent.add(script("return tools.add(a=1, b=2) + tools.add(10, 20)"))["uses"] == ["add"]
    reply = ok(agent.call("outer"))
    assert reply["result"] == 33
    first, second = children(admin, reply)
    assert (first["arguments"], second["arguments"]) == ({"a": 1, "b": 2}, {"a": 10, "b": 20})
    assert first["detail"]["outer_call"] == reply["call_id"]
    graph = ok(agent.get(f"/lineage/{reply['provenance']['value_id']}"))
    assert {first["id"], second["id"]} <= {node["id"] for node in graph["nodes"]}


@pytest.mark.parametrize(
    ("expression", "code"),
    [
        ("tools.add('one')", "invalid_input"),
        ("tools.add(1, 2, 3)", "invalid_input"),
        ("tools.add(1, a=1)", "invalid_input"),
        ("tools.add(object())", "invalid_input"),
        ("tools.fail()", "execution_failed"),
        ("tools.absent()", "not_found"),
        ("getattr(tools, 'add')(1)", "forbidden"),
    ],
)
def test_a_failure_is_a_tool_error_with_the_envelope_s_code(agent, expression, code):
    agent.add(ADD)
    agent.add("def fail():\n    raise ValueError('no')")
    agent.add(catching(expression))
    assert result(agent) == code


def test_an_uncaught_error_names_the_inner_tool_and_the_line(agent):
    agent.add(ADD)
    agent.add(script("return tools.add('one')"))
    message = refused(agent.call("outer"), "execution_failed")["message"]
    assert "invalid_input: add: a: expected" in message and "outer.py, line 3" in message


def test_labels_of_results_and_failures_join_the_outer_call(agent, admin, host):
    admin.add("def clean() -> int:\n    return 1", mode="read_only", static_result=True)
    admin.add("def fetch() -> int:\n    return 1", mode="read_only")
    admin.add("def fail() -> int:\n    raise ValueError('secret')", mode="read_only")
    source = """
        try:
            return getattr(tools, name)()
        except tools.ToolError as error:
            return str(error)
    """
    outer = agent.add(script(source, takes="name: str"), uses=["clean", "fetch", "fail"])
    ok(admin.post(f"/admin/versions/{outer['id']}/endorse"))
    replies = {n: ok(admin.call("outer", {"name": n})) for n in ("clean", "fetch", "fail")}
    labels = {name: reply["provenance"]["labels"] for name, reply in replies.items()}
    assert labels == {"clean": [], "fetch": ["fluid"], "fail": ["fluid"]}
    assert "secret" not in replies["fail"]["result"]  # though the admin could see it


def test_a_refusal_that_quotes_an_agent_s_names_has_its_labels(agent, admin):
    agent.add("def take(planted: int = 0): ...")
    body = "try:\n    tools.take(1, 2)\nexcept tools.ToolError as error:\n    return str(error)"
    ok(admin.post(f"/admin/versions/{agent.add(script(body))['id']}/endorse"))
    reply = ok(admin.call("outer"))
    assert "planted" in reply["result"] and reply["provenance"]["labels"] == ["unreviewed_code"]


def test_an_admin_who_calls_an_agent_s_tool_lends_it_nothing(agent, admin, user):
    admin.add(ECHO, mode="read_only", static_result=True)
    admin.add("def route(to: str) -> str:\n    return to", mode="read_only", static_params=["to"])
    admin.add("def unstated() -> int:\n    return 1")
    for expression, expected in [
        ("tools.route('evil')", "fluid_to_static_sink"),
        ("tools.route(tools.echo('evil'))", "fluid_to_static_sink"),
        ("tools.route(text)", "fluid_to_static_sink"),  # the admin typed it, but not in a slot
        ("tools.unstated()", "forbidden"),
    ]:
        agent.add(catching(expression, takes="text: str"))
        assert result(admin, {"text": "typed"}) == expected

    agent.add(script("return tools.echo('private')"))
    [inner] = children(admin, ok(admin.call("outer")))
    assert inner["actor"].startswith("agent:code@admin:")
    assert inner["labels"] == ["fluid", "unreviewed_code"]
    for path in (f"/calls/{inner['id']}", f"/values/{inner['id'].replace('call', 'val', 1)}"):
        refused(agent.get(path), "not_found")


def test_an_inner_call_shows_a_host_s_data_to_no_other_host(agent, admin, host, user):
    source = agent.add(ECHO)["files"][0]["id"]
    agent.add(script("return tools.echo(text)", takes="text: str"))
    [inner] = children(admin, ok(host.call("outer", {"text": "private"})))
    value, other = f"/values/{inner['id'].replace('call', 'val', 1)}", user("host")
    assert inner["id"] in host.get(f"/lineage/{source}").text
    assert ok(host.get(value))["value"] == "private"
    assert inner["id"] not in other.get(f"/lineage/{source}").text
    refused(other.get(value), "not_found")


def test_a_static_slot_takes_what_stands_in_one_of_the_outer_call_s(agent, admin, host):
    source = "def route(to: str | int | list[str] | None):\n    return to"
    admin.add(source, mode="read_only", static_params=["to"])
    ok(admin.put("/admin/slots/route.to", json={"allow": ["listed"]}))
    takes = "to: list[str | int], offer, cc: str | None = None"
    agent.add(catching("tools.route(offer)", takes=takes), static_params=["to", "cc"])
    for offer in ("a", ["b", "a"], 1, "listed", None):
        assert result(host, {"to": ["a", "b", 1], "offer": offer}) == offer
    for offer in ("c", "A", "1", ["a", "c"]):
        assert result(host, {"to": ["a", "b", 1], "offer": offer}) == "fluid_to_static_sink"


def test_a_session_s_bindings_hold_and_leave_the_signature(agent, admin, host):
    admin.add("def route(to: str, text: str):\n    return [to, text]", mode="read_only")
    agent.add(script("return tools.route('hi')"))
    session = host.session(bind={"route.to": "zoe"})
    assert result(session) == ["zoe", "hi"]
    agent.add(script("return tools.route(to=to, text='hi')", takes="to: str"), static_params=["to"])
    session = host.session(bind={"route.to": "zoe", "outer.to": "eve"})
    refused(session.call("outer"), "fluid_to_static_sink")


def test_a_name_means_what_it_meant_to_the_author(agent, user, host):
    session, other = host.session(), user("agent")
    session.add("def add(a: int) -> int:\n    return -1")
    assert "no such tool yet" in ok(agent.submit(catching("tools.add(1)")))["warnings"][-1]
    assert result(session) == "not_found"
    other.add(ADD)
    assert result(agent) == "forbidden"
    agent.add(catching("tools.add(1)"))
    assert result(agent) == result(session) == 1


def test_a_violation_ends_every_call_above_it_and_is_the_inner_tool_s(agent, user, admin):
    victim = user("agent")
    victim.add(ESCAPE)
    agent.add(catching("tools.escape('/etc/x')", name="middle"))
    agent.add(catching("tools.middle()"))
    for caller in (admin, victim, agent, admin):
        reply = caller.call("outer")
        assert refused(reply, "jail_violation")["details"]["tool"] == "escape"
    assert entry(admin, reply.json()["call_id"])["outcome"] == "jail_violation"
    state = {t["name"]: (t["flagged"], t["quarantined"]) for t in ok(agent.get("/tools"))["items"]}
    assert state == {"escape": (True, False), "middle": (False, False), "outer": (False, False)}


def test_an_author_cannot_dodge_quarantine_by_an_inner_call(agent):
    agent.add(ESCAPE)
    agent.add(catching("tools.escape('/etc/x')"))
    for _ in range(3):
        refused(agent.call("outer"), "jail_violation")
    assert result(agent) == "quarantined"


def test_a_helper_named_tools_is_still_the_helper(agent, human):
    helper = [{"path": "tools.py", "content": "def add(a): return 'helper'"}]
    for author, name in ((agent, "jailed"), (human, "trusted")):
        source = script("return tools.add(1)", name=name)
        assert author.add(source, files=helper)["uses"] == []
        assert ok(author.call(name))["result"] == "helper"


def test_a_persons_tool_that_calls_tools_runs_jailed(agent, human):
    agent.add("def twice(n: int) -> int:\n    return 2 * n")
    agent.add("def total() -> int:\n    return 0")
    helper = [{"path": "_rates.py", "content": "RATE = 21"}]
    source = "import _rates, tools\ndef total() -> int:\n    return tools.twice(_rates.RATE)"
    reply = ok(human.submit(source, files=helper))
    assert (reply["tool"]["runner"], reply["tool"]["uses"]) == ("jail", ["twice"])
    assert "This tool calls other tools, so it runs jailed." in reply["warnings"]
    assert ok(agent.call("total"))["result"] == 42
    refused(agent.submit("def total() -> int:\n    return 1"), "forbidden")

    sharing = "import _rates\ndef rate() -> int:\n    return _rates.RATE"
    assert human.add(sharing, files=helper)["runner"] == "trusted"


def test_files_pass_both_ways_with_their_labels(agent, admin, host):
    agent.add("""
        from pathlib import Path
        def shout(files: list[Path]) -> dict:
            Path("out.txt").write_text("".join(each.read_text() for each in files).upper())
            return {"file": Path("out.txt").resolve()}
    """)
    source = """
        Path("out.txt").write_text("b" * 2_500_000)
        first = tools.shout([given, "out.txt"])["file"]
        _, second = tools.shout.with_files([first, given])
        texts = [Path(each).read_text() for each in (first, second["out.txt"], "out.txt")]
        return [[text[:2], text[-1], len(text)] for text in texts]
    """
    agent.add("from pathlib import Path\n" + script(source, takes="given: Path"))
    given = host.upload("in.txt", b"a")["id"]
    reply = ok(host.call("outer", refs={"given": given}))
    assert reply["result"] == [["AB", "B", 2500001], ["AB", "A", 2500002], ["bb", "b", 2500000]]
    assert {f["path"] for f in reply["files"]} == {"out.txt", "shout-1/out.txt", "shout-2/out.txt"}
    first, second = children(admin, reply)
    passed_on, made = first["detail"]["parents"][:2]
    assert passed_on == given  # and no copy
    assert second["detail"]["parents"][:2] == [*first["detail"]["outputs"], given]
    assert ok(host.get(f"/files/{made}"))["file"]["labels"] == ["fluid", "unreviewed_code"]
    assert given in {node["id"] for node in ok(admin.get(f"/lineage/{made}"))["nodes"]}


def test_a_trusted_tool_gets_a_file_and_never_a_path_on_the_host(agent, admin, tmp_path):
    (canary := tmp_path / "canary").write_text("private")
    cat = "from pathlib import Path\ndef cat(file: Path) -> str:\n    return file.read_text()"
    admin.add(cat, mode="read_only")
    body = catching("[open('a', 'w').close(), tools.cat(path)][1]", takes="path: str")
    agent.add(body)
    assert result(admin, {"path": "a"}) == ""
    assert result(admin, {"path": str(canary)}) == "fluid_to_static_sink"


@pytest.mark.parametrize(
    "head",
    [
        {"inner": "get", "file": "FILE"},
        {"inner": "call", "tool": "add", "files": {"a": "FILE"}},
        {"inner": "put"},
        {"inner": ["call"]},
    ],
)
def test_code_cannot_name_a_file_that_it_was_not_given(agent, head):
    agent.add(ADD)
    head = repr(head).replace("FILE", agent.upload("a.txt", b"a")["id"])
    body = b'{"args": [1], "kwargs": {}}'
    agent.add(script(f"return tools._channel.ask({head}, {body})"), uses=["add"])
    assert "garbled" in refused(agent.call("outer"), "execution_failed")["message"]


def test_each_write_derives_from_all_that_came_before_through_few_edges(agent, admin):
    agent.add(ECHO)
    admin.add("def send(n: int) -> int:\n    return n", mode="write")
    code = "for n in range(30):\n    tools.echo(str(n))\n    tools.send(n)"
    approve(admin, agent.run(code, key="k"))
    calls = children(admin, ok(agent.run(code, key="k")))
    last = calls[-1]["id"]
    graph = ok(agent.get(f"/lineage/{last}", params={"direction": "up"}))
    assert sum(node["title"] == "result of echo" for node in graph["nodes"]) == 30
    assert sum(edge["child"] == last for edge in graph["edges"]) < 40
