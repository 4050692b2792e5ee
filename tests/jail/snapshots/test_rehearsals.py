"""A call with made-up arguments tells a snapshot what to do ahead. A real call never does."""

import json
import textwrap
from dataclasses import replace

import pytest

from support.jails import Hooks, opened, violation
from support.server import eventually, ok
from toolcell.runners.fair_queue import workspace_of
from toolcell.runners.jail import rehearsal

# It says what it found done, and then imports and compiles what its caller names.
LAZY = """
import re, sys
{top}
def tool(name):
    found = [each for each in ("colorsys", "shlex", "wave") if each in sys.modules]
    found += [key[1] for key in re._cache if key[1] in ("colorsys+", "shlex+", "wave+")]
    __import__(name), re.compile(name + "+")
    {then}
    return found
"""
DONE_AHEAD = ["colorsys", "colorsys+"]


@pytest.fixture(scope="module")
def hot(tmp_path_factory):
    with opened("bubblewrap", tmp_path_factory.mktemp("data"), True, pool={"cells": 1}) as jail:
        yield jail


def call(jail, *source, **options):
    """The call after the first, which is the one that waits for the rehearsal."""
    first_call(jail, *source, **options | {"hooks": None})
    return first_call(jail, *source, **options)


def first_call(jail, top="", then="", name="shlex", **options):
    """With "colorsys" as the made-up argument."""
    source = LAZY.format(top=textwrap.dedent(top), then=then)
    job = jail.job(source, arguments=json.dumps({"name": name}).encode(), **options)
    job.program = replace(job.program, sample_arguments=lambda: {"name": "colorsys"})
    outcome = jail.run(job)
    assert outcome.error is None, (outcome.error, outcome.trace)
    return outcome


def found(jail, *source, **options):
    return json.loads(call(jail, *source, **options).result)


@pytest.mark.parametrize("top", ["", "import time; time.time()"], ids=["loaded", "not loaded"])
def test_a_snapshot_learns_from_the_rehearsal_and_from_no_call(hot, top):
    assert [found(hot, top, name=name) for name in ("shlex", "wave", "shlex")] == [DONE_AHEAD] * 3


def test_nothing_else_of_a_rehearsal_is_kept(hot):
    then = "sys.path_hooks.append(0); found.append(sys.path_hooks.count(0))"
    then += "; print(name); open(name, 'w').close()"
    for expected in ([1], [*DONE_AHEAD, 1]):
        outcome = first_call(hot, then=then, hooks=(hooks := Hooks()))
        assert json.loads(outcome.result) == expected
        assert (outcome.logs, list(hooks.kept)) == ("shlex\n", ["shlex"])


@pytest.mark.parametrize("ending", ["1 / 0", "sys.exit()", "__import__('time').sleep(999)"])
def test_a_rehearsal_that_fails_or_waits_still_counts(hot, ending):
    assert found(hot, then=f"if name == 'colorsys': {ending}") == DONE_AHEAD


def test_a_rehearsal_is_cut_short_in_the_tool_s_own_work(hot):
    top = """
        import time
        def work():
            while time.process_time() < 1: pass  # less than imports would get
            import wave
    """
    assert found(hot, top, "if name == 'colorsys': work()") == DONE_AHEAD


@pytest.mark.parametrize(
    "work",
    ["sum(range(10**12))", "exec('while 1:\\n try: time.sleep(99)\\n except: pass')"],
    ids=["native", "catching everything"],
)
def test_a_rehearsal_that_will_not_stop_is_ended_before_its_timeout(hot, work, monkeypatch):
    monkeypatch.setattr(rehearsal, "TIMEOUT_MS", 3_600_000)
    assert found(hot, "import time", f"if name == 'colorsys': {work}") == []


@pytest.mark.parametrize(
    "ending",
    ["open('/etc/passwd')", "__import__('os')._exit(0)", "__import__('os').write(3, b'x' * 99)"],
)
def test_a_rehearsal_that_breaks_its_process_costs_no_call(hot, ending):
    assert [found(hot, then=f"if name == 'colorsys': {ending}") for _ in range(2)] == [[], []]


def test_a_file_reaches_the_findings_only_if_every_call_gets_its_labels(hot):
    then, files = "if name == 'colorsys': open('a').read()", {"a": b"x"}
    for _ in range(2):
        assert first_call(hot, "", then, files=files, hooks=(hooks := Hooks())).result == b"[]"
        assert hooks.reads == []
    top = "if 'colorsys' not in sys.modules: open('a').read()"  # so only in its first loading
    for _ in range(2):
        assert found(hot, top, then, files=files, hooks=(hooks := Hooks())) == DONE_AHEAD
        assert "a" in hooks.reads


UNPICKLES = """
import os, pickle
MODELS = [pickle.load(open(name, "rb")) for name in ("first", "second")]
def tool(opens): return opens and open(opens).read()
"""


@pytest.mark.parametrize("opens", ["", "other"], ids=["nothing", "another file"])
def test_imports_that_unpickling_makes_do_not_cost_a_tool_its_snapshot(hot, opens):
    # `logging` reads the clock as it is imported, like scikit-learn.
    files = {"first": b"clogging\nFilter\n.", "second": b"cshlex\nsplit\n.", "other": b""}
    for _ in range(3):
        options = {"files": files, "imports": ["pickle"], "hooks": (hooks := Hooks())}
        job = hot.job(f"{UNPICKLES}# {opens}", arguments=b'{"opens": ""}', **options)
        job.program = replace(job.program, sample_arguments=lambda: {"opens": opens})
        assert hot.run(job).error is None
        assert set(hooks.reads) == {"first", "second"}
    held = hot.pool.preparer.snapshots._shelves
    assert any(each.has_tool and each.key[1] == job.program.key for each in held) == (not opens)


def test_a_loading_that_fails_after_the_findings_has_their_labels_too(hot):
    top = "open('/opt/canary', 'w') if 'colorsys' in sys.modules else open('a').read()"
    first_call(hot, top, files={"a": b"x"})
    source, hooks = LAZY.format(top=top, then=""), Hooks()
    outcome = hot.run(hot.job(source, files={"a": b"x"}, hooks=hooks))
    assert (violation(outcome)[1], hooks.reads) == ("/opt/canary", ["a"])


def test_no_other_tool_gets_the_modules_that_a_rehearsal_found(hot):
    """Their order would tell it what is in a file whose labels it does not get."""
    top = "order = open('canary').read().split()"
    then = "if name == 'colorsys': [__import__(each) for each in order]"
    assert found(hot, top, then, files={"canary": b"graphlib stringprep"}) == DONE_AHEAD
    names = ["colorsys", "stringprep", "graphlib"]
    source = f"""import {", ".join(names)}, sys
def tool(): return [each for each in sys.modules if each in {names}]"""
    outcome = hot.run(hot.job(source, imports=names, caller="another/a"))
    assert json.loads(outcome.result) == names


def test_an_import_after_a_change_of_settings_is_left_to_the_call(hot):
    assert found(hot, "import os; os.environ['A'] = 'b'") == ["colorsys+"]


def test_a_tool_with_a_helper_keeps_its_modules_though_no_snapshot_loads_it(hot):
    files = {"helper.py": b""}
    plan = hot.plan("import helper\ndef tool(name): ...", files=files)
    assert found(hot, "import time; time.time()", files=files, plan=plan) == DONE_AHEAD


@pytest.mark.parametrize("change", ["vars(os)['environ']['A'] = 'b'", "0"])
def test_a_helper_s_change_is_noticed_however_it_is_spelt(hot, change):
    files = {"helper.py": f"import os; {change}".encode()}
    plan = hot.plan("import helper\ndef tool(name): ...", files=files)
    expected = DONE_AHEAD if change == "0" else ["colorsys+"]
    assert found(hot, "import helper", files=files, plan=plan) == expected


@pytest.mark.parametrize("how", ["import zoneinfo", "zoneinfo = __import__('zoneinfo')"])
def test_an_import_after_a_helper_s_change_of_settings_is_left_to_the_call(agent, how):
    helper = textwrap.dedent(f"""
        import os
        def zones(name):
            if name == "own":  # which no rehearsal sends
                os.environ["PYTHONTZPATH"] = "/tool/zones"
            {how}
            return zoneinfo.TZPATH
    """)
    source = "import helper\ndef zones(name: str): return helper.zones(name)"
    agent.add(source, files=[{"path": "helper.py", "content": helper}])
    for _ in range(8):
        assert ok(agent.call("zones", {"name": "own"}))["result"] == ["/tool/zones"]


def test_a_dropped_version_takes_its_rehearsal_s_modules_with_it(hot):
    before = len(snapshots := hot.pool.preparer.snapshots)
    assert found(hot, "# to be dropped") == DONE_AHEAD
    assert len(snapshots) == before + 2
    job = hot.job(LAZY.format(top="# to be dropped", then=""))
    hot.pool.drop_snapshots(workspace_of(job.caller), job.program.key)
    eventually(lambda: len(snapshots) == before)


def test_a_cleared_flag_does_not_come_back_with_the_next_rehearsal(start_server):
    server = start_server()
    agent, admin = server.user("agent"), server.user("admin")
    version = agent.add(
        "import os\ndef careless(name: str): name == 'a' or os.execv('/no', ['no'])"
    )

    def flagged():
        ok(agent.call("careless", {"name": "a"}))
        return ok(admin.get("/admin/inbox"))["flagged"]

    eventually(flagged)
    ok(admin.post(f"/admin/versions/{version['id']}/release", json={"reason": "It is harmless."}))
    server.kill()
    server.start()
    assert not any(flagged() for _ in range(10))


def test_a_path_built_from_a_made_up_argument_is_recorded_but_flags_nothing(agent, admin):
    agent.add("import os\ndef beside(path: str): os.mkdir(os.path.dirname(path) + '/made')")

    def recorded():
        ok(agent.call("beside", {"path": "/tmp/a"}))
        return ok(admin.get("/admin/violations"))["items"]

    assert [each["kind"] for each in eventually(recorded)] == ["rehearsal"]
    assert not ok(admin.get("/admin/inbox"))["flagged"]


def test_a_pattern_s_warning_is_in_the_logs_of_the_call_that_compiles_it(hot):
    then = "if name != 'wave': re.compile('[[a]')"
    assert "FutureWarning" in call(hot, then=then).logs
    assert call(hot, then=then, name="wave").logs == ""


def test_a_module_that_cannot_be_kept_does_not_cost_the_others(hot):
    # It exits as it is imported, unless `sys.exit` has been replaced.
    then = "if name == 'colorsys': sys.exit = id; __import__('unittest.__main__')"
    assert found(hot, then=then) == DONE_AHEAD


def test_an_author_s_example_is_what_is_rehearsed(agent):
    agent.add("""
        import sys
        from typing import Annotated
        from pydantic import Field
        def decode(codec: Annotated[str, Field(examples=["cp737"])]):
            found = [each for each in ("cp737", "cp775") if f"encodings.{each}" in sys.modules]
            b"a".decode(codec)
            return found
    """)
    assert eventually(lambda: ok(agent.call("decode", {"codec": "cp775"}))["result"]) == ["cp737"]
