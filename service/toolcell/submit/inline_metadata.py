"""What a tool declares in its PEP 723 blocks: packages, and a version of Python."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from itertools import takewhile

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from toolcell.errors import ToolcellError
from toolcell.runners.environments.requirements import parse_requirement

MAX_DECLARED = 100
MAX_SPECIFIER = 200
OPENING, CLOSING = "# /// script", "# ///"


def declared_requirements(
    sources: Mapping[str, str], python_version: str | None
) -> list[Requirement]:
    """`sources` maps the path of each Python file to its text. Each must accept a given Python."""
    listed = [
        entry
        for path, text in sources.items()
        for entry in _dependencies(path, text, python_version)
    ]
    if len(listed) > MAX_DECLARED:
        raise ToolcellError(
            "definition_load_error",
            f"The tool declares {len(listed)} dependencies, and the limit is {MAX_DECLARED}.",
        )
    return [parse_requirement(entry) for entry in listed]


def block_declaring(requirements: Sequence[str]) -> str:
    return f"{OPENING}\n# dependencies = {json.dumps(requirements)}\n{CLOSING}\n"


def _dependencies(path: str, text: str, python_version: str | None) -> list[str]:
    try:
        metadata = tomllib.loads(_script_block(path, text))
    except (ValueError, RecursionError) as error:
        raise _refusal(path, f"is not valid TOML: {error}") from error
    if unknown := metadata.keys() - {"dependencies", "requires-python", "tool"}:
        raise _refusal(path, f"has the key {min(unknown)!r}; list packages under `dependencies`")
    tool = metadata.get("tool", {})
    if not isinstance(tool, dict) or "uv" in tool:
        raise _refusal(path, "may not have [tool.uv]: packages come from the service's own index")
    if python_version:
        _check_python(path, metadata.get("requires-python", ""), python_version)
    listed = metadata.get("dependencies", [])
    if not isinstance(listed, list) or not all(isinstance(entry, str) for entry in listed):
        raise _refusal(path, 'needs a list of strings, as in `dependencies = ["pandas>=2"]`')
    return listed


def _check_python(path: str, wanted: object, python_version: str) -> None:
    try:
        if not isinstance(wanted, str) or len(wanted) > MAX_SPECIFIER:
            raise InvalidSpecifier
        versions = SpecifierSet(wanted)
    except InvalidSpecifier as error:
        problem = 'needs a range of versions, as in `requires-python = ">=3.11"`'
        raise _refusal(path, problem) from error
    if not versions.contains(python_version, prereleases=True):
        raise _refusal(
            path,
            f'has `requires-python = "{versions}"`, but the tool would run on Python '
            f"{python_version}. Write it for that version, and change or remove the line",
        )


def _script_block(path: str, text: str) -> str:
    """The block's TOML, padded so that an error in it has the line number of the file."""
    if OPENING not in text:
        return ""
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))]
    if OPENING not in lines:
        return ""
    if lines.count(OPENING) > 1:
        raise _refusal(path, "appears twice; keep one")
    start = lines.index(OPENING) + 1
    comments = list(takewhile(lambda line: line.startswith("#"), lines[start:]))
    if CLOSING not in comments:
        raise _refusal(path, f"is not closed: start each line with `#`, and end with `{CLOSING}`")
    end = max(index for index, line in enumerate(comments) if line == CLOSING)
    return "\n" * start + "\n".join(line[1:].removeprefix(" ") for line in comments[:end])


def _refusal(path: str, problem: str) -> ToolcellError:
    message = f"The `{OPENING}` block in {path} {problem}."
    return ToolcellError("definition_load_error", message, {"file": path})
