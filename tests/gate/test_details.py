"""What an approver is shown besides the action."""

from support.server import ok, refused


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
