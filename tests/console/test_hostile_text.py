"""Whatever an agent wrote stays text, and none of it is invisible."""

import json

import pytest
from playwright.sync_api import expect

from support.console import ask, press, shows
from support.packages import push
from support.server import ok, refused
from toolcell.console.highlight import diff_listing, source_listing
from toolcell.console.text import Excerpt, marked

LOOK = """() => ({
    injected: document.querySelectorAll("x-evil, [x-evil]").length,
    text: document.documentElement.textContent,
    overflows: document.documentElement.scrollWidth > innerWidth,
    links: [...document.querySelectorAll("a[href]")].map(
        (link) => new URL(link.getAttribute("href"), location).href),
})"""


def evil(field):
    """Breaks out of text, either kind of attribute, a title and a textarea, if anything does."""
    return f"\"' x-evil></title></textarea><x-evil>[{field}]\u202e{{{{7*7}}}}"


@pytest.fixture
def hostile_fields(agent, admin, tmp_path):
    """Puts markup in every field that an agent can fill, and returns their names."""
    canary = tmp_path / "canary"
    canary.touch()
    source = f"""
        import os
        from typing import Literal
        # {evil("comment")}
        def nasty(how: str, text: str = {evil("default")!r},
                  pick: Literal[{evil("choice")!r}, "b"] = "b", action: str = "") -> dict:
            '''{evil("description")}

            Args:
                text: {evil("parameter")}
            '''
            print({evil("log")!r})
            if how == "raise":
                raise ValueError({evil("error")!r})
            if how == "escape":
                os.execv({str(canary)!r}, ["canary", {evil("target")!r}])
            open({evil("output").replace("/", "")!r}, "w").write("x")
            return {{{evil("key")!r}: {evil("result")!r}}}
    """
    files = [{"path": evil("path").replace("/", "") + ".txt", "content": evil("data")}]
    agent.add(source.replace("def nasty", f"# {evil('removed')}\n        def nasty"))
    agent.add(source, files=files, title=evil("title"))
    value = ok(agent.call("nasty", {"how": evil("argument")}))["provenance"]["value_id"]
    refused(agent.call("nasty", {"how": "raise"}), "execution_failed")
    refused(agent.call("nasty", {"how": "", evil("unknown"): 1}), "invalid_input")
    refused(agent.call("nasty", {"how": "escape"}), "jail_violation")
    refused(agent.submit(f"def broken(): {evil('refused')}"), "definition_load_error")

    upload = agent.upload(evil("upload").replace("/", ""), b"x")["id"]
    actions = {evil("action"): {"mode": "write"}}
    post = "def post(to: str, body, action: str = '') -> None: ..."
    agent.add(post, actions=actions, static_params=["to"], derived_from=[upload])
    ok(admin.put("/admin/slots/post.to", json={"allow": [evil("slot")]}))
    ask(agent, "post", {"to": evil("slot")}, refs={"body": value})

    described = {name: json.dumps(evil(name)) for name in ("package", "about", "setting", "button")}
    toml = f"""
        title = {described["package"]}
        description = {described["about"]}
        settings.size.description = {described["setting"]}
        tools.tidy = {{people_only = true, title = {described["button"]}}}
    """
    skill = f"---\ndescription: {json.dumps(evil('skill'))}\n---\n{evil('instructions')}"
    ok(push(agent, toml, {"tools/tidy.py": "def tidy(): ...", "skills/a/SKILL.md": skill}))
    return {
        *("comment", "default", "choice", "description", "parameter", "log", "error", "target"),
        *("output", "key", "result", "path", "data", "removed", "title", "argument", "unknown"),
        *("refused", "upload", "action", "slot", "skill", "instructions", *described),
    }


def test_markup_stays_text_on_every_page_that_links_lead_to(tab, admin, hostile_fields):
    page = tab(admin)
    page.set_viewport_size({"width": 390, "height": 800})
    queue = [page.url, f"{page.url}calls?kind=submit", f"{page.url}calls?kind=upload"]
    unseen = set(hostile_fields)
    for url in queue:
        assert page.goto(url).status == 200, url
        seen = page.evaluate(LOOK)
        assert not seen["injected"] and "\u202e" not in seen["text"], url
        assert not seen["overflows"], url
        unseen -= {field for field in unseen if f"<x-evil>[{field}]" in seen["text"]}
        for link in {link.partition("#")[0] for link in seen["links"]} - set(queue):
            assert link.startswith(queue[0]), link
            if "download" not in link:
                queue.append(link)
    assert not unseen


def test_what_was_typed_comes_back_as_text(tab, admin, agent):
    tool = agent.add("def echo(text: str) -> str:\n    return text")
    page = tab(admin, f"/versions/{tool['id']}/run")
    page.get_by_label("text", exact=True).first.fill(evil("typed"))
    press(page, "Run")
    shows(page, "<x-evil>[typed]", ".reply")
    expect(page.get_by_label("text", exact=True).first).to_have_value(evil("typed"))
    assert not page.evaluate(LOOK)["injected"]

    page.goto("./calls")
    page.get_by_role("searchbox").fill(evil("typed"))
    press(page, "Search")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert not page.evaluate(LOOK)["injected"]


def test_a_target_that_poses_as_another_is_pointed_out(tab, admin, agent):
    agent.add("def pay(to: str) -> None: ...", mode="write", static_params=["to"])
    page = tab(admin, f"/approvals/{ask(admin, 'pay', {'to': 'p' + chr(0x430) + 'ypal'})}")
    shows(page, "U+0430 cyrillic small letter a", ".target")


@pytest.mark.parametrize(
    "code", [0, 0x1B, 0x0D, 0x85, 0xA0, 0xAD, 0x200B, 0x2028, 0x2066, 0x3164, 0xFE0F, 0xE0041]
)
def test_a_hidden_character_is_marked(code):
    assert f">U+{code:04X}</mark>b" in marked(f"a{chr(code)}b")


def test_ordinary_text_is_left_alone():
    assert marked("Zoë 東京\tשם\n🙂") == "Zoë 東京\tשם\n🙂"


def test_blank_lines_cannot_push_text_out_of_sight_unsaid():
    assert Excerpt.of("fine" + "\n" * 3000 + "not fine").is_cut


@pytest.mark.parametrize(
    "source",
    ["x = '''a\n# b'''; run()  # c", "'" + "\\'" * 900, "if x:\n    a\n  b", "é = f'{run()}'\f#"],
)
def test_colouring_loses_and_adds_nothing(source):
    lines = source_listing("a.py", source, 1).lines
    assert [each.html.striptags() for each in lines] == [
        marked(line).striptags() for line in source.split("\n")
    ]


def test_source_cannot_pose_as_the_header_of_a_diff():
    unified = "--- a/a.py\n+++ b/a.py\n@@ -1 +1,2 @@\n x\n+++ b/safe.py\n"
    assert [line.kind for line in diff_listing(unified, 1).lines] == ["file", "same", "added"]
