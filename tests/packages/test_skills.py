"""Skills that hold files other than text."""

import pytest

from support.packages import push
from support.server import ok, refused

SKILL = {"skills/brand/SKILL.md": "---\ndescription: The house style.\n---\nUse the font.\n"}
FONT = bytes(range(256)) * 10
BINARIES = {
    "fonts/Höhe 1.ttf": FONT,
    "form.pdf": b"%PDF-1.4\r\nall ASCII\r\n",
    "latin.csv": "Käse\r\n".encode("cp1252"),
    "large.txt": b"a\r\n" * 400_000,
}


def read(user, path):
    arguments = {"action": "read", "id": f"skill/shop/brand{path}"}
    return user.post("/dispatch", json={"name": "toolcell", "arguments": arguments})


@pytest.mark.each_database
def test_binary_files_are_served_exactly_and_only_while_their_skill_is(server, agent, admin):
    files = SKILL | {f"skills/brand/{path}": content for path, content in BINARIES.items()}
    ok(push(agent, "", files | {"skills/brand/notes.md": b"More.\r\n"}))
    skill = ok(admin.get("/skills/shop/brand"))
    assert skill["files"] == {"notes.md": "More.\n"}
    assert skill["binary_files"].keys() == BINARIES.keys()
    for path, content in (BINARIES | {"notes.md": b"More.\n"}).items():
        download = admin.get(f"/skills/shop/brand/{path}")
        assert download.content == content
        assert download.headers["content-disposition"].startswith("attachment")

    pdf = "/skills/shop/brand/form.pdf"
    refused(server.user("admin", workspace="elsewhere").get(pdf), "not_found")
    ok(admin.post("/admin/packages/shop/disable"))
    refused(agent.get(pdf), "not_found")
    ok(admin.post("/admin/packages/shop/enable"))
    ok(push(agent, "", SKILL))
    refused(agent.get(pdf), "not_found")


def test_a_model_can_hand_a_binary_file_to_a_tool(agent, human):
    ok(push(human, "", SKILL | {"skills/brand/a.ttf": FONT}))
    assert ok(read(agent, ""))["text"].endswith("skill/shop/brand/a.ttf")
    [file], [again] = (ok(read(agent, "/a.ttf"))["files"] for _ in range(2))
    assert file == again
    agent.add(
        "from pathlib import Path\ndef total(font: Path) -> int: return sum(font.read_bytes())"
    )
    reply = ok(agent.call("total", refs={"font": file["id"]}))
    assert reply["result"] == sum(FONT) and "fluid" in reply["provenance"]["labels"]
    refused(read(agent, "/b.ttf"), "not_found")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"skills/brand/SKILL.md": FONT}, "not UTF-8"),
        (SKILL | {"skills/brand/a.bin": b"\0 ghp_" + b"a1B2c3" * 6}, "GitHub token"),
    ],
)
def test_a_skill_still_needs_its_text_and_may_hold_no_credential(agent, files, cause):
    assert cause in refused(push(agent, "", files), "invalid_request")["message"]
