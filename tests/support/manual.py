"""Runs the examples of a Markdown page from top to bottom, as a reader would.

Words after a block's language, which readers do not see, say what to do with it:

    sh test                 run it in bash; variables and the directory last for the page
    python test [as=ROLE]   run it with TOOLCELL_URL and TOOLCELL_TOKEN set; names last too
    http test [as=ROLE]     send it; the role is `agent` unless one is given
    LANGUAGE file=NAME      save it under that name
    LANGUAGE output         what the block before it prints or answers

A test must succeed unless its output is shown. In output, `…` stands for any text, and a JSON
object may leave out keys. In a test, an id such as `apr_…` stands for the last of its kind to be
printed. The usual addresses of the service and of the pretend help desk stand for the test's own.
"""

import io
import json
import os
import re
import subprocess
import sys
import textwrap
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from toolcell.client import DEFAULT_URL

FENCE = re.compile(r"^( *)```(\w*)([^\n]*)\n(.*?)^\1```$", re.M | re.S)


@dataclass
class Block:
    place: str
    language: str
    options: dict
    text: str
    output: str | None = None


def blocks_of(page):
    blocks, source = [], page.read_text()
    for found in FENCE.finditer(source):
        options = dict(word.partition("=")[::2] for word in found[3].split())
        line = source.count("\n", 0, found.start()) + 1
        block = Block(f"{page.name}:{line}", found[2], options, textwrap.dedent(found[4]))
        assert options.keys() <= {"test", "as", "file", "output"}, block.place
        if "output" in options:
            assert "test" in blocks[-1].options, f"{block.place} follows no test"
            blocks[-1].output = block.text
        else:
            blocks.append(block)
    return blocks


def matches(shown, real):
    if isinstance(shown, dict):
        return isinstance(real, dict) and all(
            key in real and matches(value, real[key]) for key, value in shown.items()
        )
    if isinstance(shown, list):
        return isinstance(real, list) and len(shown) == len(real) and all(map(matches, shown, real))
    if isinstance(shown, str) and isinstance(real, str):
        parts = (re.escape(" ".join(part.split())) for part in shown.split("…"))
        return bool(re.fullmatch(".*".join(parts), " ".join(real.split())))
    return shown == real


class Reader:
    """Works in `folder`, which is below the folder that holds the server's `.toolcell`."""

    def __init__(self, server, folder, addresses):
        self.server, self.folder = server, folder
        self.addresses = {DEFAULT_URL: server.url, **addresses}
        self.printed, self.names = "", {}
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("TOOLCELL_")}
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"

    def follow(self, block):
        text = block.text
        for shown, real in self.addresses.items():
            text = text.replace(shown, real)
        if name := block.options.get("file"):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        if "test" not in block.options:
            return
        text = re.sub(r"\b([a-z]+_)…", self._last_id, text)
        succeeded, output = getattr(self, f"_{block.language}")(text, block)
        self.printed += output
        if block.output is None:
            assert succeeded, f"{block.place} failed:\n{output}"
        else:
            parse = json.loads if block.language == "http" else str
            assert matches(parse(block.output), parse(output)), f"{block.place} gave:\n{output}"

    def _last_id(self, found):
        return re.findall(rf"\b{found[1]}[0-9a-f]{{20,}}", self.printed)[-1]

    def _user(self, block):
        return self.server.user(block.options.get("as", "agent"), "cli")  # as the CLI's are named

    def _sh(self, text, block):
        state = self.server.data.with_name("shell-state")
        done = subprocess.run(
            ["bash", "-aec", f"trap 'env -0 > {state}' EXIT\n{text}"],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.env = dict(each.split("=", 1) for each in state.read_text().split("\0")[:-1])
        self.folder = Path(self.env["PWD"])
        return done.returncode == 0, done.stdout

    def _python(self, text, block):
        env = {"TOOLCELL_URL": self.server.url, "TOOLCELL_TOKEN": self._user(block).token}
        with mock.patch.dict(os.environ, env), chdir(self.folder):
            with redirect_stdout(io.StringIO()) as output:
                exec(compile(text, block.place, "exec"), self.names)
            return True, output.getvalue()

    def _http(self, text, block):
        method, path, lines, body = re.match(
            r"(\w+) (\S+)\n((?:[\w-]+: .*\n)*)(?s:(.*))", text
        ).groups()
        headers = dict(line.split(": ", 1) for line in lines.splitlines())
        response = self._user(block).request(method, path, headers=headers, content=body.strip())
        return response.is_success, response.text
