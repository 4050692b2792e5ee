"""The manual's examples work. `support/manual.py` says how a page marks those that can run."""

import ast
import json
import re
import runpy
import shlex
import sys
import threading
import tomllib
from http.server import HTTPServer
from pathlib import Path

import pytest
from typer.main import get_command

import toolcell.client
from support.manual import Reader, blocks_of
from support.server import Server
from toolcell.cli import app

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: blocks_of(page) for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCKS = [block for blocks in PAGES.values() for block in blocks]
RUNNABLE = sorted(name for name in PAGES if any("test" in each.options for each in PAGES[name]))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """As after `make run`. Pages share its default workspace, so their tools' names differ."""
    started = Server(tmp_path_factory.mktemp("manual") / ".toolcell")
    yield started
    started.stop()


@pytest.fixture(scope="module")
def addresses():
    """Starts the pretend help desk on a free port. Maps its address in the manual to that one."""
    example = runpy.run_path(ROOT / "examples" / "helpdesk_server.py")
    host, port = example["ADDRESS"]
    with HTTPServer((host, 0), example["HelpDesk"]) as helpdesk:
        threading.Thread(target=helpdesk.serve_forever, daemon=True).start()
        yield {f"{host}:{port}": f"{host}:{helpdesk.server_port}"}
        helpdesk.shutdown()


@pytest.fixture
def follow(service, addresses, request, monkeypatch):
    folder = service.data.with_name(re.sub(r"\W", "_", request.node.name)[-40:])
    folder.mkdir()
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / "examples").symlink_to(ROOT / "examples")
    monkeypatch.setitem(sys.modules, "toolcell_client", toolcell.client)  # the same code
    return Reader(service, folder, addresses).follow


@pytest.mark.parametrize("page", RUNNABLE)
def test_a_pages_examples_give_the_output_that_it_shows(page, follow):
    for block in PAGES[page]:
        follow(block)


@pytest.mark.parametrize(
    "text",
    [
        "```sh test\nfalse\necho on\n```",
        "```sh test\necho one two\n```\n```text output\none\n```",
        "```python test\nprint(1)\n```\n```text output\n2…\n```",
        "```http test\nGET /admin/inbox\n```",
        '```http test\nGET /tools/absent\n```\n```json output\n{"ok": true}\n```',
    ],
    ids=["exit", "more output", "other output", "status", "answer"],
)
def test_a_wrong_example_fails(text, follow, tmp_path):
    (tmp_path / "page.md").write_text(text)
    [block] = blocks_of(tmp_path / "page.md")
    with pytest.raises(AssertionError, match=r"page\.md:1"):
        follow(block)


def test_examples_that_cannot_run_still_parse():
    parsers = {"python": ast.parse, "json": json.loads, "toml": tomllib.loads}
    broken = []
    for block in BLOCKS:
        try:
            parsers.get(block.language, str)(block.text)
        except (SyntaxError, ValueError) as error:
            broken.append(f"{block.place}: {error}")
    assert broken == []


def unknown_words(line):
    """The subcommands and options of a `toolcell` command line that the CLI does not have."""
    command, words = get_command(app), shlex.split(line.partition(" -- ")[0], comments=True)
    words = [word for before, word in zip(["", *words], words, strict=False) if before != "--as"]
    for word in words:
        if hasattr(command, "get_command") and not word.startswith("-"):
            command = command.get_command(None, word)
            if command is None:
                return [word]
    known = {"--help", *(option for each in command.params for option in each.opts)}
    return [word for word in words if word.startswith("--") and word not in known]


def test_commands_that_cannot_run_still_name_real_options():
    assert unknown_words("--as admin slot alow") == ["alow"]
    assert unknown_words("slot allow a.b c --as admin --all") == ["--all"]
    lines = [
        (block.place, line)
        for block in BLOCKS
        if block.language == "sh" and "test" not in block.options
        for line in re.findall(r"^toolcell (.*)", block.text.replace("\\\n", ""), re.M)
    ]
    assert lines and [(place, line) for place, line in lines if unknown_words(line)] == []
