"""One-off code as models really send it, made plain Python with the same line numbers."""

import re
import textwrap
from typing import Final

from toolcell.errors import ToolcellError
from toolcell.submit.source import SKIPPED, clean_source

FILE: Final = "run.py"

_FENCE: Final = re.compile(r"(```+|~~~+)[\w ]{0,20}")
_NOTEBOOK_LINE: Final = re.compile(
    SKIPPED + r"| (?<!\\\n) ^ [ \t]*+ (?P<line> (?: ![^=\n] | %%?[a-z] ) [^\n]*+"
    r"| from\ IPython\.display\ import (?: ,?\ (?:display|HTML|Markdown) )++ [ \t]*+ (?=\#|$) )"
    r"| (?P<opens> [(\[{] ) | (?P<closes> [)\]}] )",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_MAY_HAVE_ONE: Final = re.compile(r"^[ \t]*+(?:[!%]|from IPython)", re.MULTILINE)
_NEEDLESS: Final = re.compile(r"%(matplotlib|config|load_ext|autoreload|%time|%capture)\b")
_INSTALLS: Final = re.compile(r"[!%] ?(?:python3? -m |uv )?(?:pip3?|conda) install\b(.*)")


def clean_code(text: str) -> tuple[str, list[str]]:
    """The source, and warnings about lines that were left out."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    text = _without_fence(text)
    if text.lstrip("\n").startswith((" ", "\t")):
        text = textwrap.dedent(text)
    warnings: list[str] = []
    if _MAY_HAVE_ONE.search(text):
        text = _without_notebook_lines(text, warnings)
    return clean_source(text, FILE), warnings


def _without_fence(text: str) -> str:
    first, _, rest = text.strip().partition("\n")
    if not (fence := _FENCE.fullmatch(first)):
        return text
    blank_lines = text.count("\n", 0, text.index(first)) + 1
    return "\n" * blank_lines + rest.removesuffix(fence[1]).rstrip()


def _without_notebook_lines(text: str, warnings: list[str]) -> str:
    kept, end, depth = [], 0, 0
    for match in _NOTEBOOK_LINE.finditer(text):
        depth += bool(match["opens"]) - bool(match["closes"])
        if not (line := match["line"]):
            continue
        if depth > 0:  # `%` as an operator, on a line that continues another
            depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
            continue
        is_indented = match.start("line") > match.start()  # so it may be all of a block
        instead = "pass" if is_indented else ""
        if line.startswith("from"):  # `display` is there already
            instead = "".join(f"{n} = str; " for n in ("HTML", "Markdown") if n in line) + "pass"
        elif _INSTALLS.match(line):
            warnings[:] = [
                "A `pip install` line was skipped: common packages need only an import. "
                'Declare any other at the top:\n# /// script\n# dependencies = ["NAME"]\n# ///'
            ]
        elif not _NEEDLESS.match(line):
            raise _not_python(line, text.count("\n", 0, match.start("line")) + 1)
        kept += [text[end : match.start("line")], instead]
        end = match.end()
    return "".join(kept) + text[end:]


def _not_python(line: str, number: int) -> ToolcellError:
    message = (
        f"{FILE}, line {number}: {line[:60]!r} is for a notebook or a shell, and there is none. "
        "Write it in Python, such as `os.listdir()` for `!ls`, or `runpy.run_path` for a script."
    )
    return ToolcellError("definition_load_error", message, {"file": FILE, "line": number})
