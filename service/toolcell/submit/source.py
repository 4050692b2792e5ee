"""What the service needs to know about a tool's files. It only ever scans them as text."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Final

from toolcell.errors import ToolcellError

MAX_PATH_BYTES: Final = 1024
MAX_PATH_DEPTH: Final = 16
MAX_NAME_BYTES: Final = 255

# Comments and strings match first, so that nothing inside them counts. Every repeat is possessive
# and an unclosed string matches too, so no character is scanned twice.
SKIPPED: Final = r"""
      \#[^\n]*+
    | "{3} (?: [^"\\]++ | \\. | "(?!"") )*+ (?:"{3})?
    | '{3} (?: [^'\\]++ | \\. | '(?!'') )*+ (?:'{3})?
    | " (?: [^"\\\n]++ | \\. )*+ "?
    | ' (?: [^'\\\n]++ | \\. )*+ '?
"""
_SCANNER: Final = re.compile(
    SKIPPED
    + r"""
    | ^ [ \t]*+ (?P<fence> ``` | ~~~ (?= \w*+ $ ) )
    | ^ (?: async [ \t]++ )? def [ \t]++ (?P<public> [^\W_] \w*+ )
    | (?: ^ | [;:] ) [ \t]*+ (?:
          from [ \t]++ (?P<origin> [^\W\d] \w*+ ) [\w.]*+ (?: [ \t] | \\\n )++ import \b
        | import [ \t]++ (?P<names> (?: [\w.,\ \t]++ | \\\n )++ )
      )
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
_NOT_TEXT: Final = re.compile("[\0\ud800-\udfff]")


def clean_source(text: str, filename: str) -> str:
    """Python source with no BOM, LF line ends and a final newline, however it was saved."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if odd := _NOT_TEXT.search(text):
        what = "a NUL character" if odd[0] == "\0" else "a lone surrogate"
        raise _refuse(text, odd.start(), filename, f"the source holds {what}. Send UTF-8 text.")
    if "```" in text or "~~~" in text:
        for match in _SCANNER.finditer(text):
            if fence := match["fence"]:
                cause = f"the source is inside a Markdown code fence ({fence}). Send only the code."
                raise _refuse(text, match.start(), filename, cause)
    return text.rstrip("\n") + "\n"


def check_path(path: str) -> str:
    """The normal form of a file's path within a tool's folder."""
    parts = [part for part in path[:2048].split("/") if part not in ("", ".")]
    if cause := _path_fault(path, parts):
        raise ToolcellError("invalid_request", f"The path {path[:200]!r} {cause}.")
    return "/".join(parts)


def top_level_module(path: str) -> str:
    """The name by which a file, or the directory that it is in, is imported."""
    return path.partition("/")[0].removesuffix(".py")


def outside_imports(sources: Mapping[str, str]) -> set[str]:
    """The top-level modules that a tool's files import, apart from those files themselves."""
    own_modules = set(map(top_level_module, sources))
    return {module for text in sources.values() for module in imported_modules(text)} - own_modules


def imported_modules(text: str) -> set[str]:
    """The top-level modules that the source's import statements name, wherever they stand."""
    modules = set()
    for match in _SCANNER.finditer(text):
        if match["origin"]:
            modules.add(match["origin"])
        elif match["names"]:
            for clause in match["names"].replace("\\\n", " ").split(","):
                modules.update(clause.replace(".", " ").split()[:1])
    return {module for module in modules if module.isidentifier()}


def without_text(text: str) -> str:
    """The source without its comments and strings, but for f-strings, which can hold code."""

    def blank(match: re.Match[str]) -> str:
        prefix = text[max(match.start() - 2, 0) : match.start()].lower()
        formatted = prefix.endswith(("f", "fr")) and match[0][0] != "#"
        return " " if match[0][0] in "#\"'" and not formatted else match[0]

    return _SCANNER.sub(blank, text)


def public_functions(text: str) -> list[str]:
    """The top-level ones whose names start with no underscore."""
    return [match["public"] for match in _SCANNER.finditer(text) if match["public"]]


def _path_fault(path: str, parts: list[str]) -> str | None:
    too_long = f"is longer than the limit of {MAX_PATH_BYTES} bytes, or {MAX_NAME_BYTES} a name"
    if len(path) > MAX_PATH_BYTES:
        return too_long
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in path):
        return "holds a control character"
    if path.startswith("/") or ".." in parts or re.match("[A-Za-z]:/", path):
        return "leaves the tool's folder. Give a relative path with no `..`"
    if "\\" in path:
        return "holds a backslash. Separate folders with `/`"
    if not parts or path.endswith("/"):
        return "names no file"
    if len(path.encode()) > MAX_PATH_BYTES or max(len(p.encode()) for p in parts) > MAX_NAME_BYTES:
        return too_long
    if len(parts) > MAX_PATH_DEPTH:
        return f"is deeper than the limit of {MAX_PATH_DEPTH} levels"
    if "__pycache__" in parts or path.endswith((".pyc", ".pyo")):
        return "is compiled Python, which nobody could review. Send the source"
    return None


def _refuse(text: str, offset: int, filename: str, cause: str) -> ToolcellError:
    line = text.count("\n", 0, offset) + 1
    message = f"{filename}, line {line}: {cause}"
    return ToolcellError("definition_load_error", message, {"file": filename, "line": line})
