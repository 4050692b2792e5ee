"""Which packages a tool wants: those that it declares (PEP 723), and those that it imports."""

import re
import sys
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import takewhile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolcell.errors import ToolcellError
from toolcell.policy import read_toml, shipped
from toolcell.runners.jail.environments import parse_requirement

_MODULES = read_toml(shipped("policies/modules.toml"))
DATA_PACKAGES: frozenset[str] = frozenset(_MODULES["data"])
PACKAGE_OF_MODULE: Mapping[str, str] = _MODULES["packages"]
MAX_DECLARED = 100
OPENING, CLOSING = "# /// script", "# ///"


def wanted_requirements(
    sources: Mapping[str, str],
    imports: Collection[str],
    provides: Callable[[str], bool],
    allowed: Collection[str],
) -> tuple[str, ...]:
    """The requirements of a tool's environment, or none if a plain cell serves it as well.

    `sources` maps the path of each Python file to its text, and `imports` are the top-level
    modules that those files name.
    """
    declared = _declared(sources)
    allowed_names = _normalized(allowed)
    own_modules = {path.partition("/")[0].removesuffix(".py") for path in sources}
    inferable = {
        module: package
        for module in set(imports) - own_modules - sys.stdlib_module_names
        if (package := PACKAGE_OF_MODULE.get(module, canonicalize_name(module))) in allowed_names
    }
    if not declared and all(map(provides, inferable)):
        return ()

    declared_names = {requirement.name for requirement in declared}
    inferred = set(inferable.values()) - declared_names
    if inferred & DATA_PACKAGES:
        inferred |= (DATA_PACKAGES & allowed_names) - declared_names
    return tuple(sorted({*inferred, *map(str, declared)}))


def unapproved(requirements: Iterable[str], allowed: Collection[str]) -> list[str]:
    """The normalized names of the wanted packages that must wait for an admin."""
    return sorted({parse_requirement(text).name for text in requirements} - _normalized(allowed))


def _normalized(names: Iterable[str]) -> set[str]:
    return {canonicalize_name(name) for name in names}


def _declared(sources: Mapping[str, str]) -> list[Requirement]:
    listed = [entry for path, text in sources.items() for entry in _dependencies(path, text)]
    if len(listed) > MAX_DECLARED:
        raise ToolcellError(
            "definition_load_error",
            f"The tool declares {len(listed)} dependencies, and the limit is {MAX_DECLARED}.",
        )
    return [parse_requirement(entry) for entry in listed]


def _dependencies(path: str, text: str) -> list[str]:
    try:
        metadata = tomllib.loads(_script_block(path, text))
    except (ValueError, RecursionError) as error:
        raise _refusal(path, f"is not valid TOML: {error}") from error
    if unknown := metadata.keys() - {"dependencies", "requires-python", "tool"}:
        raise _refusal(path, f"has the key {min(unknown)!r}; list packages under `dependencies`")
    tool = metadata.get("tool", {})
    if not isinstance(tool, dict) or "uv" in tool:
        raise _refusal(path, "may not have [tool.uv]: packages come from the service's own index")
    listed = metadata.get("dependencies", [])
    if not isinstance(listed, list) or not all(isinstance(entry, str) for entry in listed):
        raise _refusal(path, 'needs a list of strings, as in `dependencies = ["pandas>=2"]`')
    return listed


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
