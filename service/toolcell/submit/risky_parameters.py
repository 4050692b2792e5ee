"""Parameters that would let a caller do anything: shell commands, code, or any URL.

They are known by name, format and description, so this catches the honest cases only.
"""

import re
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any, Final

from toolcell.schema.tree import Subschema, alternatives, members_of, parameters_of, types_of

_SHELL, _CODE, _URL = "a shell command", "code", "any URL"
# Matched against the end of a name in snake case, less a plural's "s".
_NAMES: Final = {
    _SHELL: re.compile(r"(?:^|_)(?:command|cmd|cmdline|command_line|shell|bash|argv)$"),
    _CODE: re.compile(
        r"^code$|(?:^|_)(?:script|sql|sql_query|javascript|python"
        r"|(?:source|python|py|js|javascript|shell|bash|sql)_(?:code|source|snippet))$"
    ),
    _URL: re.compile(r"(?:^|_)(?:url|uri|href|endpoint|webhook)$"),
}
_DESCRIPTIONS: Final = {
    _SHELL: re.compile(r"(?i)\b(?:shell|bash) command|\bcommand to (?:run|execute)"),
    _CODE: re.compile(r"(?i)\b(?:code|script|expression|sql) to (?:run|execute|eval)"),
    _URL: re.compile(r"(?i)\burl to (?:fetch|download|open|request|call|post)"),
}
_PATH: Final = re.compile(r"(?:^|_)(?:path|filepath|dir|directory)$")
_LONGEST_HARMLESS: Final = 8  # such as a country's code
_MAX_STEPS: Final = 50_000


def risky_parameters(schema: dict[str, Any]) -> dict[str, str]:
    """What each such parameter takes, in itself or anywhere within."""
    parameters, steps = parameters_of(schema), count()
    found = {name: _risk_within(name, part, steps) for name, part in parameters.items()}
    return {name: risk for name, risk in found.items() if risk}


def _risk_within(parameter: str, root: Subschema, steps: Iterator[int]) -> str | None:
    pending, seen = [(parameter, root)], {(parameter, root)}
    for name, part in pending:
        for option in alternatives(part):
            if next(steps) > _MAX_STEPS:
                return "more shapes than can be inspected"
            if risk := _risk(name, part, option):
                return risk
            inner = option.under("items", "prefixItems")
            for each in (*((name, one) for one in inner), *option.children("properties").items()):
                next(steps)
                if each not in seen:
                    seen.add(each)
                    pending.append(each)
    return None


def _risk(name: str, part: Subschema, option: Subschema) -> str | None:
    short = option.keywords.get("maxLength", _LONGEST_HARMLESS + 1) <= _LONGEST_HARMLESS
    if "string" not in types_of(option) or members_of(option) is not None or short:
        return None
    if option.keywords.get("format") in ("uri", "iri"):
        return _URL
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-100:]).lower().removesuffix("s")
    description = part.keywords.get("description", "")[:500]
    for risk, pattern in _NAMES.items():
        if pattern.search(words) or _DESCRIPTIONS[risk].search(description):
            return risk
    return None


def path_warnings(
    schema: dict[str, Any], paths: Collection[str], on_host: Collection[str]
) -> list[str]:
    """For parameters that seem meant for a file, and will get only text.

    `on_host` are those that an agent can fill for a trusted tool.
    """
    warnings = []
    for name, part in parameters_of(schema).items():
        members = [each for option in alternatives(part) for each in option.under("items")]
        if name in paths and any("object" in types_of(each) for each in (part, *members)):
            warnings.append(
                f"Parameter `{name}` has a path inside it, which arrives as text with no file. "
                "To take files, give them a `Path` or `list[Path]` parameter of their own."
            )
        elif (
            name in on_host
            and name not in paths
            and _PATH.search(name)
            and "string" in types_of(part)
        ):
            warnings.append(
                f"Parameter `{name}` seems to take a path, so an agent could name any file on the "
                "server. Annotate it as `Path`, or make it a static slot."
            )
    return warnings
