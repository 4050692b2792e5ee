"""What an approver is shown besides the action."""

import pytest

from support.console import ask, ask_to_run
from support.samples import ECHO, sender
from support.server import ok, refused


def shown(user, approval_id):
    return ok(user.get(f"/admin/approvals/{approval_id}"))


def test_an_inner_writes_file_is_the_askers_and_not_anothers_with_the_same_bytes(
    user, agent, human, approver
):
    source = "from pathlib import Path\ndef mail(attachment: Path) -> int: return 1"
    human.add(source, mode="write")
    code = "from pathlib import Path\nPath('pay.csv').write_text('a,b')\n"
    code += "tools.mail(attachment=Path('pay.csv'))"
    asked = agent.post("/run", json={"code": code}, headers={"Idempotency-Key": "k"})
    approval_id = refused(asked, "approval_required")["details"]["approval_id"]
    user("agent").upload("logo.png", b"a,b")
    [argument] = ok(approver.get(f"/admin/approvals/{approval_id}"))["arguments"]
    assert [file["path"] for file in argument["files"]] == ["pay.csv"]


@pytest.mark.each_database
def test_each_approval_names_the_call_that_planned_it(agent, human, approver, tmp_path):
    human.add(sender(tmp_path / "outbox"), mode="write")
    code = "tools.send(tools.send('a'))"
    asked = [agent.run(code, key="first"), agent.run(code, key="other")]
    asked.append(agent.call("send", {"to": "a"}, key="direct"))
    first = ask_to_run(agent, code, key="first")  # a repeat, which plans nothing
    ok(approver.post(f"/admin/approvals/{first}/approve"))
    asked.append(agent.run(code, key="first"))
    for each in asked:
        approval = shown(approver, refused(each, "approval_required")["details"]["approval_id"])
        assert approval["planned_by"] == each.json()["call_id"]


@pytest.mark.each_database
def test_helpers_are_the_python_files_that_the_run_opened_as_they_were(
    agent, human, approver, tmp_path
):
    human.add(sender(tmp_path / "outbox"), mode="write")
    given = {"first.py": b"from second import TO", "second.py": b"TO = open('to.txt').read()"}
    given |= {"large.py": b"#" * (2 << 20), "gone.py": b"pass", "unused.py": b"", "to.txt": b"zoe"}
    ids = {name: agent.upload(name, content)["id"] for name, content in given.items()}
    approval_id = ask_to_run(agent, "import first, large\nimport gone\ntools.send(first.TO)")
    agent.upload("first.py", b"TO = 'someone else'")
    ok(agent.delete(f"/files/{ids['gone.py']}"))
    helpers = shown(approver, approval_id)["helpers"]
    assert {each["file"]["path"]: each["source"] for each in helpers} == {
        "first.py": "from second import TO",
        "second.py": "TO = open('to.txt').read()",
        "large.py": None,
        "gone.py": None,
    }


def test_an_open_approval_warns_once_anything_behind_it_is_marked(agent, admin, approver, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    admin.add(ECHO, mode="read_only")
    origin = ok(agent.call("echo", {"text": "zoe"}))["provenance"]["value_id"]
    refs = {"to": ok(agent.call("echo", refs={"text": origin}))["provenance"]["value_id"]}
    asked = [ask_to_run(agent, "tools.send(to)", refs=refs), ask(agent, "send", key="b", refs=refs)]
    asked.append(ask_to_run(agent, "tools.send('zoe')", key="unrelated"))
    ok(admin.post(f"/admin/taint/{origin}", json={"reason": "From a phishing mail."}))
    [warning], same, none = (shown(approver, each)["warnings"] for each in asked)
    assert "marked as untrusted" in warning and origin not in warning
    assert (same, none) == ([warning], [])
