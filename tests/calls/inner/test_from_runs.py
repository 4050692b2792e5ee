"""A run has `tools` already, and may call all that its caller may, as an agent."""

from support.samples import sender, sent
from support.scripts import ADD, script
from support.server import ok, refused


def run(caller, code, key=None):
    return caller.post("/run", json={"code": code}, headers={"Idempotency-Key": key} if key else {})


def test_a_run_calls_shared_tools_and_its_session_s_own(agent, host):
    agent.add(ADD)
    (session := host.session()).add(script("return tools.add(n, n)", name="double", takes="n: int"))
    code = "import asyncio\nsum(await asyncio.gather(tools.double.aio(1), tools.add.aio(3)))"
    assert ok(run(session, code))["result"] == 5
    assert "not_found" in refused(run(agent, code), "execution_failed")["message"]
    assert ".aio(" in refused(run(agent, "await tools.add(1)"), "execution_failed")["message"]


def test_a_run_can_look_through_the_tools(agent, admin):
    agent.add('def double(n: int) -> int:\n    "Twice the number."\n    return 2 * n')
    agent.add(ADD)
    ok(agent.delete("/tools/add"))
    reply = ok(run(admin, "help(tools.double)\ndir(tools)"))
    assert reply["result"] == ["double"] and "fluid" in reply["provenance"]["labels"]
    assert "double(n: int) -> int" in reply["stdout"] and "Twice the number." in reply["stdout"]
    for name, advice in [("doubel", "Did you mean double?"), ("add", "`dir(tools)` lists them")]:
        assert advice in refused(run(agent, f"tools.{name}(1)"), "execution_failed")["message"]


def test_a_saved_tool_learns_nothing_of_other_tools_but_can_wrap_one(agent):
    agent.add(ADD)
    agent.add("""
        import functools, tools
        add = functools.cache(tools.add)
        def look() -> list:
            return [add(1, 2), dir(tools), tools.add.__doc__]
    """)
    assert ok(agent.call("look"))["result"] == [3, [], None]


def test_an_admin_s_run_fills_no_static_slot(admin):
    admin.add("def route(to: str) -> str:\n    return to", mode="read_only", static_params=["to"])
    refused(run(admin, "tools.route('anywhere')"), "fluid_to_static_sink")


def test_a_run_needs_a_key_and_an_approval_once_it_reaches_a_write(agent, admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    code = "try:\n    done = tools.send('zoe', 'hi')\nexcept Exception:\n    done = 'no'\ndone\n"
    refused(run(agent, code), "idempotency_key_required")
    approval_id = refused(run(agent, code, "k"), "approval_required")["details"]["approval_id"]
    shown = ok(admin.post(f"/admin/approvals/{approval_id}/approve"))["outgoing"]
    assert (shown["tool"], shown["code"]) == ("send", code)
    reply = ok(agent.post(f"/approvals/{approval_id}/resume"))
    assert reply["result"] == "sent" and ok(run(agent, code, "k")) == reply
    assert sent(tmp_path / "outbox") == ["zoe|hi"]


def test_a_file_in_the_folder_goes_to_a_tool_whose_own_file_lasts(agent):
    agent.add("""
        from pathlib import Path
        def shout(file: Path) -> str:
            Path(file.name).write_text(file.read_text().upper())
            return file.name
    """)
    agent.upload("note.txt", b"hi")
    reply = ok(run(agent, "tools.shout('note.txt')"))
    path = reply["result"]
    assert reply["stdout"] == ""
    assert ok(run(agent, f"open({path!r}).read() + open('note.txt').read()"))["result"] == "HIhi"


def test_only_the_paths_in_a_result_change_and_each_leads_to_its_file(agent):
    agent.add("""
        def save(paths: list[str]) -> dict:
            for path in paths:
                open(path, "w").write(path)
            return {"paths": paths, "sizes": {path: len(path) for path in paths}}
    """)
    code = """
        given = ["a.txt", "/tmp/a.txt", "/mnt/data/b.txt", "./c", "/home/tool/d"]
        saved, word = tools.save(given), tools.save(["acme"])
        assert [open(path).read() for path in saved["paths"]] == given
        assert list(saved["sizes"]) == ["a.txt", *saved["paths"][1:]]
        twice = tools.save(["./e", "/work/e"])
        assert list(twice["sizes"]) == ["./e", "/work/e"] and open(twice["paths"][0]).read()
        word
    """
    assert ok(agent.run(code))["result"] == {"paths": ["acme"], "sizes": {"acme": 4}}


def test_a_path_of_the_caller_s_stays_though_the_tool_wrote_a_file_of_that_name(agent):
    agent.add("def clean(source: str) -> str:\n    open('a.csv', 'w').close()\n    return source")
    assert ok(agent.run("tools.clean('/mnt/data/a.csv')"))["result"] == "/mnt/data/a.csv"


def test_a_temporary_file_comes_back_only_if_it_is_mentioned_or_asked_for(agent):
    agent.add("""
        def look(says: str) -> str:
            open("/tmp/cache.json", "w").write("{}")
            return says
    """)
    assert ok(agent.run("[tools.look('no'), await tools.look.aio('no')]"))["files"] == []
    for code in (
        "tools.look('See cache.json.')",
        "tools.look('/tmp')",
        "tools.look.with_files('')",
    ):
        [file] = ok(agent.run(code))["files"]
        assert file["path"].endswith("/cache.json")


def test_a_temporary_file_may_be_mentioned_in_a_large_dataset_or_by_chance(agent):
    agent.add("""
        import numpy as np
        def look(rows: int) -> dict:
            open("/tmp/shop.invalid", "w").close()
            return {"host": "shop.invalid"} if rows == 1 else {"rows": np.zeros(rows)}
    """)
    assert ok(agent.run("tools.look(1)"))["result"] == {"host": "shop.invalid"}
    [file] = ok(agent.run("len(tools.look(500_000))"))["files"]
    assert file["path"].endswith("/shop.invalid")


def test_code_sees_what_its_author_s_own_tools_print(agent, admin, user):
    for name, author in (("own", agent), ("other", user("agent")), ("trusted", admin)):
        author.add(
            f"def {name}(n: int):\n    print('dropped by {name}')\n    1 / n", mode="read_only"
        )
    reply = agent.run("print(1), tools.own(1), tools.other(1), tools.trusted(1), tools.own(0)")
    assert reply.json()["stdout"] == "1\ndropped by own\ndropped by own\n"


def test_a_tool_that_takes_a_file_s_name_as_text_is_told_to_take_a_path(agent):
    agent.add("def cat(name: str) -> str:\n    return open(name).read()")
    agent.upload("a.txt", b"a")
    agent.add("def save() -> None:\n    open('out/a.txt', 'w')")
    for code, advised in (
        ("tools.cat('a.txt')", True),
        ("open('b')", False),
        ("tools.save()", False),
    ):
        message = refused(agent.run(code), "execution_failed")["message"]
        assert ("a `Path` parameter" in message) is advised


def test_a_name_that_only_looks_the_same_is_spelt_out(agent):
    agent.upload("shot 1\u202fPM.png", b"")
    message = refused(run(agent, "open('shot 1 PM.png')"), "execution_failed")["message"]
    assert "'shot 1\\u202fPM.png', spelt exactly so" in message


def test_the_trace_of_a_refused_inner_call_ends_at_the_code_s_own_line(agent):
    reply = agent.run("def go():\n    tools.nothing()\ngo()").json()
    trace = ok(agent.get(f"/calls/{reply['call_id']}"))["trace"]
    assert "tools.nothing()" in trace and "not_found" in trace and "toolcell_jail" not in trace
