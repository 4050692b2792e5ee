"""What people type and point at: `key=value` pairs, and files of text or JSON."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from toolcell.cli.failures import usage


def read_text(path: Path) -> str:
    """`-` is stdin."""
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise usage(
            f"{path} is not UTF-8 text (at byte {error.start}). Save it as that."
        ) from error


def read_object(path: Path) -> dict[str, Any]:
    value = parse_json(read_text(path), str(path), exact=True)
    if not isinstance(value, dict):
        raise usage(f"{path} must hold a JSON object.")
    return value


def parse_json(text: str, what: str, *, exact: bool = False) -> Any:
    """Only a call sends every digit of a number. Elsewhere, one that would lose any is refused."""
    from toolcell import jsontext

    try:
        value = jsontext.loads(text.encode())
    except ValueError as error:
        raise usage(f"{what} is not usable JSON: {error}.") from error
    try:
        return value if exact else jsontext.as_floats(value)
    except ValueError as error:
        raise usage(f"{what} has {error}. For a Decimal, give it as text.") from error


def pairs(items: Iterable[str] | None, form: str = "key=value") -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        key, equals, text = item.partition("=")
        if not key or not equals:
            raise usage(f"{item!r} must look like {form}.")
        if key in found or f"{key}:" in found or key.removesuffix(":") in found:
            raise usage(f"{key.removesuffix(':')} is given twice.")
        found[key] = text
    return found


def repeatable_pairs(items: Iterable[str] | None, form: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for item in items or ():
        for key, text in pairs([item], form).items():
            found.setdefault(key, []).append(text)
    return found


def values(items: Iterable[str] | None, schema: dict[str, Any] | None = None) -> dict[str, Any]:
    """`key:=JSON` is JSON. `key=text` is text, unless the schema takes it as something else."""
    found = {}
    for key, text in pairs(items).items():
        if key.endswith(":"):
            found[key[:-1]] = parse_json(text, f"The value of {key[:-1]}", exact=bool(schema))
        elif schema and key in schema.get("properties", {}):
            found[key] = _as_wanted(key, text, schema)
        else:
            found[key] = text
    return found


def _as_wanted(key: str, text: str, schema: dict[str, Any]) -> Any:
    from toolcell import jsontext
    from toolcell.schema.tree import kind_of, parameters_of, types_of

    types = types_of(parameters_of(schema)[key])
    if "boolean" in types and "string" not in types and text in ("True", "False"):
        return text == "True"
    try:
        value = jsontext.loads(text.encode())
    except ValueError:
        return text  # if that does not fit, the service says what would
    fits = kind_of(value) in types - {"string", "null"}
    return value if fits or "string" not in types else text
