"""One-off code: what comes back, what is refused, and what is recorded."""

import html
import re
from contextlib import closing

import httpx
import pytest

from support.console import Console
from support.server import eventually, ok, refused


def test_one_turn_gives_the_output_the_last_value_and_the_files(agent):
    reply = ok(agent.run("print('hi')\nopen('a.txt', 'w').write('abc')\n{'n': 1 + 1}"))
    assert (reply["result"], reply["stdout"]) == ({"n": 2}, "hi\n")
    assert [(file["path"], file["size"]) for file in reply["files"]] == [("a.txt", 3)]
    assert agent.get(f"/files/{reply['files'][0]['id']}/content").text == "abc"
    empty = ok(agent.run("n = 1"))
    assert (empty["result"], empty["stdout"], empty["files"]) == (None, "", [])


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("", None),
        ("'only a string'", "only a string"),
        ("async def f(): return 3\nawait f()", 3),
        ("import asyncio\nasync def f(): return 3\nasyncio.run(f())", 3),
        ("if __name__ == '__main__': n = 4\nn", 4),
        ("import pickle\nclass A: n = 5\npickle.loads(pickle.dumps(A())).n", 5),
        ("import sys\nsys.exit(0)", None),
        ("float('inf')", "inf"),
        ("{(1, 2): len}", "{(1, 2): <built-in function len>}"),
        pytest.param("10**5000", "1" + "0" * 5000, id="a huge integer"),
        ("import collections as c\nc.namedtuple('Fit', 'slope p')(2, 0.5)", {"slope": 2, "p": 0.5}),
        ("import pandas as pd\npd.DataFrame({'a': [0.5]}).style.format('{:.0%}')", " a\n0 50%\n"),
        ("from IPython.display import display, Markdown  # a\ndisplay(1)\nMarkdown('a')", "a"),
        ("[iter('a')], float('inf'), {'k': map(str, [1])}", [[["a"]], "inf", {"k": ["1"]}]),
        ("import itertools\nitertools.count()", "count(0)"),
        ("b'\\xef\\xbb\\xbfid'", r"b'\xef\xbb\xbfid'"),
        ("```python\n1 + 1\n```", 2),
        ("\n```py\r\nn = 1\r\nn + 1\r\n```\n", 2),
        ("\ufeffn = 1\r\nn + 1\r\n", 2),
        ("    n = 1\n    if n:\n        n += 1\n    n", 2),
        ("%matplotlib inline\nif True:\n    %config x\n2", 2),
        ("n, m = 7, 5\n(n\n%m)", 2),
        ("'''\n!ls\n%time\n```\n'''.split()", ["!ls", "%time", "```"]),
    ],
)
def test_code_as_models_send_it(agent, code, result):
    assert ok(agent.post("/run", json={"code": code}))["result"] == result


def test_notebook_lines_say_what_to_change(agent):
    reply = ok(agent.run("!pip install -q pandas\n2"))
    assert reply["result"] == 2 and "# /// script" in reply["warnings"][0]
    error = refused(agent.run("n = 1\n!ls -l"), "definition_load_error")
    assert error["details"]["line"] == 2 and "os.listdir" in error["message"]


def test_a_table_reads_as_pandas_shows_it_with_all_its_columns_and_digits(agent):
    code = (
        "import pandas as pd\npd.DataFrame({f'column_{n}': [12345678.25] * 999 for n in range(25)})"
    )
    shown = ok(agent.run(code))["result"]
    assert shown.splitlines()[0].split() == [f"column_{n}" for n in range(25)]
    assert "12345678.25" in shown and shown.endswith("[999 rows x 25 columns]")
    assert len(shown.splitlines()) < 15
    assert ok(agent.run(code + ", 1"))["result"] == [shown, 1]


def test_open_figures_come_back_unless_the_code_saved_them(agent):
    code = """
        import matplotlib.pyplot as plt
        plt.plot([3, 2]); plt.savefig("shown.png"); plt.show()
        plt.figure(); plt.plot([1, 2]); plt.savefig("own.png")
        plt.figure(); plt.hist([2, 1])
    """
    reply = ok(agent.run(code))
    files = reply["files"]
    assert [file["path"] for file in files] == ["figure_1.png", "own.png", "shown.png"]
    assert reply["result"] is None
    assert agent.get(f"/files/{files[0]['id']}/content").content.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("code", "kind", "line", "printed"),
    [
        ("print('so far')\n1 / 0", "execution_failed", 2, "so far\n"),
        ("```python\nprint('so far')\nawait 1\n```", "execution_failed", 3, "so far\n"),
        ("print('so far')\ndef f(:", "definition_load_error", 2, ""),
        ("print('so far')\nwhile True: pass", "timeout", 2, "so far\n"),
    ],
)
def test_a_failure_has_its_line_and_the_output_so_far(agent, code, kind, line, printed):
    response = agent.run(code, timeout_ms=1000 if kind == "timeout" else 60_000)
    assert refused(response, kind)["details"].get("line") == line
    assert response.json()["stdout"] == printed


def test_a_name_from_an_earlier_run_is_explained_only_to_its_caller(agent, user):
    ok(agent.run("import json as js\ntotal, rows = 1, []"))
    for name in ("js", "total", "rows"):
        assert "An earlier run" in refused(agent.run(name), "execution_failed")["message"]
    assert "earlier" not in refused(agent.run("other"), "execution_failed")["message"]
    assert "earlier" not in refused(user("agent").run("rows"), "execution_failed")["message"]


def test_references_become_variables_and_bring_their_labels(agent, human):
    value = ok(human.run("[1, 2]"))["provenance"]["value_id"]
    file = human.upload("n.txt", b"4", flow="fluid")["id"]
    reply = ok(human.run("sum(v) + int(open(f).read())", refs={"v": value, "f": file}))
    assert reply["result"] == 7 and "fluid" in reply["provenance"]["labels"]
    for name in ("code", "class", "a b"):
        refused(agent.run("1", refs={name: value}), "invalid_request")


def test_it_is_jailed_whoever_sends_it_and_leaves_nothing_to_review(admin, agent, tmp_path):
    (canary := tmp_path / "canary").write_text("secret")
    assert ok(admin.run("1"))["provenance"]["labels"] == ["unreviewed_code"]
    assert ok(agent.run("1"))["provenance"]["labels"] == ["fluid", "unreviewed_code"]
    refused(admin.run(f"open({str(canary)!r}).read()"), "execution_failed")
    escape = "try: open('/usr/canary', 'w')\nexcept OSError: pass"
    for _ in range(4):  # and nothing is quarantined
        refused(admin.run(escape), "jail_violation")
    listed = ok(admin.get("/admin/violations"))["items"]
    assert [each["tool"] for each in listed] == ["(run)"] * 4
    assert ok(admin.get("/tools"))["items"] == [] == ok(admin.get("/files"))["items"]
    assert not any(value for name, value in ok(admin.get("/admin/inbox")).items() if name != "ok")
    refused(agent.call("(run)", {"code": "1"}), "not_found")


@pytest.mark.each_database
def test_the_source_is_a_file_in_lineage_that_its_author_cannot_delete(agent, user):
    call_id = ok(agent.run("6 * 7"))["call_id"]
    nodes = ok(agent.get(f"/lineage/{call_id}"))["nodes"]
    [source] = [node["id"] for node in nodes if node["kind"] == "file"]
    assert agent.get(f"/files/{source}/content").text == "6 * 7\n"
    refused(agent.delete(f"/files/{source}"), "forbidden")
    refused(user("agent").get(f"/files/{source}"), "not_found")


def test_what_an_agent_ran_stays_an_agents_when_a_person_submits_it(agent, human):
    source = "def answer() -> int:\n    'The answer.'\n    return 42\n"
    ok(agent.run(f"```python\n{source}```"))
    assert human.add(source)["authored_by"] == "agent"
    assert agent.add(source.replace("answer", "other"))["labels"] == []


def test_a_credential_is_refused_and_never_recorded(agent, admin):
    key = "ghp_" + "a1B2" * 9
    error = refused(agent.run(f"n = 1\nkey = '{key}'"), "invalid_request")
    assert error["details"]["line"] == 2 and key not in error["message"]
    assert ok(admin.get("/admin/record?kind=call"))["items"] == []


def test_bad_requests_are_refused_before_anything_runs(agent, approver):
    refused(approver.run("1"), "forbidden")
    refused(agent.run("1", timeout_ms=10**9), "invalid_request")
    refused(agent.run("1\0"), "definition_load_error")
    assert agent.run("#" * (1 << 21)).status_code == 413
    unknown = '# /// script\n# dependencies = "six"\n# ///\n1'
    assert "list of strings" in refused(agent.run(unknown), "definition_load_error")["message"]


def test_a_missing_file_names_those_that_are_there(agent):
    agent.upload("Orders 2026.csv", b"")
    error = refused(agent.run("open('orders.csv')"), "execution_failed")
    assert "the folder has Orders 2026.csv" in error["message"]


def test_the_code_imports_from_the_folder_but_its_libraries_do_not(agent):
    agent.upload("outer_helper.py", b"from inner_helper import N")
    agent.upload("inner_helper.py", b"N = 3")
    assert ok(agent.run("import outer_helper\nouter_helper.N"))["result"] == 3
    by_a_library = "import pkgutil\npkgutil.resolve_name('inner_helper')"
    assert "ModuleNotFoundError" in refused(agent.run(by_a_library), "execution_failed")["message"]


def test_a_module_of_the_folder_may_call_tools_and_an_error_names_its_line(agent):
    agent.add("def one() -> int:\n    return 1")
    agent.upload("outer_helper.py", b"from inner_helper import *")
    agent.upload("inner_helper.py", b"import tools\ndef share(n):\n    return tools.one() / n")
    ok(agent.run("import os\nos.mkdir('tools')\nopen('tools/no_package.py', 'w').close()"))
    agent.upload("broken.py", b"\ndef f(:")
    assert ok(agent.run("import outer_helper\nouter_helper.share(2)"))["result"] == 0.5
    for code, place in (
        ("import outer_helper as h\nh.share(0)", "inner_helper.py, line 3"),
        ("import broken", "broken.py, line 2"),
    ):
        assert place in refused(agent.run(code), "execution_failed")["message"]


def test_a_directory_is_a_package_unless_a_library_has_its_name(agent):
    files = {"lib/plain.py": "import tools\nN = 3", "markdown/notes.py": ""}
    write = "os.mkdir(os.path.dirname(path)); print(text, file=open(path, 'w'))"
    ok(agent.run(f"import os\nfor path, text in {files}.items(): {write}"))
    code = "import markdown\nfrom lib.plain import N\nmarkdown.markdown(f'*{N}*')"
    assert ok(agent.run(code))["result"] == "<p><em>3</em></p>"


@pytest.mark.parametrize(
    "code",
    [
        "import runpy\nrunpy.run_path('report.py')['NAME']",
        "open('new.py', 'w').write('import docx')\nimport new\nnew.docx.__name__",
        "import importlib\nimportlib.import_module('docx').__name__",
    ],
)
def test_code_that_is_reached_without_an_import_statement_gets_its_packages(agent, code):
    agent.upload("report.py", b"import docx\nNAME = docx.__name__")
    assert ok(agent.run(code))["result"] == "docx"


def test_a_word_that_is_not_an_import_brings_no_package(agent):
    code = "# a.py: a docx, or 'docx'\nimport pkgutil\npkgutil.resolve_name('doc' + 'x')"
    assert "No module named 'docx'" in refused(agent.run(code), "execution_failed")["message"]


def test_a_package_that_would_wait_for_an_admin_comes_with_those_that_would_not(agent):
    message = refused(agent.run("import no_such_package"), "execution_failed")["message"]
    assert "needs an admin" in message and "pypdf" in message


def test_a_model_gets_a_short_reply_from_noisy_code(agent):
    code = """import os, matplotlib.pyplot as plt
plt.rcParams["font.family"] = "No Such Font"
plt.title("\\U00013000\\U00013001")
os.makedirs("many"), os.makedirs("out/charts")
for n in range(300): open(f"many/{n}", "w").close()"""
    call = {"name": "toolcell", "arguments": {"action": "run", "code": code}}
    reply = ok(response := agent.post("/dispatch", json=call))
    assert len(response.text) < 4000 and reply["stdout"].count("No Such Font") == 1
    assert reply["files"][0]["path"] == "figure_1.png"
    for warning in ("no glyph", "'out/charts'", "wrote 301 files"):
        assert warning in " ".join(reply["warnings"])


def test_a_run_is_told_that_a_file_in_refs_is_a_copy(agent):
    refs = {"f": agent.upload("a.csv", b"old")["id"]}
    assert "is a copy" in ok(agent.run("open(f, 'w').write('new')", refs=refs))["warnings"][0]


def test_more_output_than_is_kept_loses_its_middle(agent):
    reply = ok(agent.run("for n in range(50_000): print(n)"))
    printed = reply["stdout"]
    assert printed.startswith("0\n1\n") and printed.endswith("\n49999\n") and reply["warnings"]
    assert len(printed) == 64 << 10 and printed.count("[...]") == 1


def test_a_failed_run_says_that_its_files_are_not_kept(agent):
    assert "is gone" in agent.run("open('a', 'w').close(); 1 / 0").json()["warnings"][0]
    assert "warnings" not in agent.run("1 / 0").json()


def test_code_that_would_spawn_a_process_is_told_to_fork(agent):
    code = "import multiprocessing\nmultiprocessing.get_context('spawn').Pool(1).map(abs, [1])"
    assert "`fork`" in refused(agent.run(code), "jail_violation")["message"]


def test_a_model_gets_the_start_and_the_end_of_much_output(agent):
    def dispatch(**action):
        return ok(agent.post("/dispatch", json={"name": "toolcell", "arguments": action}))

    reply = dispatch(action="run", code="for n in range(9000): print(n)")
    printed = reply["stdout"]
    assert printed.startswith("0\n1\n") and printed.endswith("8999\n") and len(printed) < 17_000
    assert "\n4500\n" not in printed and f"read {reply['call_id']}" in printed
    assert "\n4500\n" in dispatch(action="read", id=reply["call_id"], offset=16_000)["text"]


def test_the_console_shows_a_run_and_an_admin_can_export_it(agent, admin):
    reply = ok(agent.run("print('<b>' + 'said')\nopen('a', 'w').write('<i>code')"))
    refused(agent.run("open('/usr/canary', 'w')"), "jail_violation")
    call_id = reply["call_id"]
    with closing(Console(admin)) as console:
        page = console.get(f"/calls/{call_id}").text
        assert "&lt;i&gt;code" in page and "&lt;b&gt;said" in page and "/versions/" not in page
        starts = ["/", "/overview", "/calls", "/violations", f"/calls/{call_id}/whole?of=code"]
        pages = [console.get(path) for path in (*starts, f"/lineage/{call_id}")]
        links = {
            link for each in pages for link in re.findall(r'href="/console(/[^"]*)', each.text)
        }
        pages += [console.get(html.unescape(link)) for link in links]
        assert [str(each.url) for each in pages if each.status_code >= 400] == []
    ok(admin.get(f"/admin/attestations/{reply['files'][0]['id']}"))


def test_hanging_up_stops_a_run_that_has_a_key_but_no_write(agent, admin):
    with pytest.raises(httpx.ReadTimeout):
        agent.post(
            "/run", json={"code": "while True: pass"}, headers={"Idempotency-Key": "k"}, timeout=1
        )
    [entry] = eventually(lambda: ok(admin.get("/admin/record?kind=call"))["items"])
    assert entry["outcome"] == "cancelled"


def test_a_run_that_is_refused_before_it_starts_has_stdout_too(agent):
    action = {"action": "run", "code": "!ls"}
    streamed = agent.post("/run", json={"code": "!ls"}, headers={"Accept": "text/event-stream"})
    assert '"stdout":""' in streamed.text
    for response in (
        agent.run("!ls"),
        agent.post("/run", json={}),
        agent.post("/run", headers={"Authorization": "Bearer wrong"}),
        agent.post("/dispatch", json={"name": "toolcell", "arguments": action}),
    ):
        assert not response.is_success and response.json()["stdout"] == ""


def test_habits_from_other_sandboxes_cost_no_turn(agent):
    code = """
        import pandas as pd, pathlib
        print(pd.DataFrame({f"column_{number}": [1] for number in range(20)}))
        (cache := pathlib.Path(__file__).parent / ".cache").mkdir()
        (cache / "kept").touch(), open("/tmp/stray", "w").close()
    """
    reply = ok(agent.run(code))
    assert "column_10" in reply["stdout"] and "will not find: stray." in reply["warnings"][0]
    assert [file["path"] for file in ok(agent.get("/folder"))["items"]] == [".cache/kept"]
    error = refused(agent.run("open('/mnt/user-data/uploads/a')"), "jail_violation")
    assert "/mnt/data" in error["message"]


def test_imports_are_done_ahead_unless_a_module_of_the_folder_changes_settings(agent):
    code = "import sys\nahead = 'zoneinfo' in sys.modules\n"
    code += "import outer, zoneinfo\nahead, zoneinfo.TZPATH"
    agent.upload("outer.py", b"import inner")
    agent.upload("inner.py", b"N = 1")
    assert all(ok(agent.run(code))["result"][0] for _ in range(8))  # enough to make it hot
    agent.upload("inner.py", b"import os\nos.environ['PYTHONTZPATH'] = '/tmp/zones'")
    assert [ok(agent.run(code))["result"] for _ in range(8)] == [[False, ["/tmp/zones"]]] * 8
