"""Checking a JSON Schema that came from a tool or a manifest, before any value is held to it."""

from typing import Any, Final

import jsonschema_rs

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.schema import cost, cpu_limit
from toolcell.schema.tree import WITH_SUBSCHEMAS, Schema, Subschema, is_plain

MAX_BYTES: Final = 256 << 10
MAX_SUBSCHEMAS: Final = 4000
MAX_PATTERNS: Final = 100

META: Final = jsonschema_rs.Draft202012Validator(
    {"$ref": "https://json-schema.org/draft/2020-12/schema"}, offline=True
)
UNSUPPORTED: Final = frozenset(
    {"$id", "$dynamicRef", "$dynamicAnchor", "$recursiveRef", "$vocabulary", "$schema"}
    | {"unevaluatedProperties", "unevaluatedItems", "dependencies", "additionalItems"}
)


def check_schema(schema: Any) -> None:
    """Refuse a schema that is not valid, or that could make a validator hang, crash or fetch."""
    text = jsontext.dumps(schema)
    if len(text) > MAX_BYTES:
        raise _refusal(f"it is larger than the limit of {MAX_BYTES >> 10} KB")
    if is_plain(text):
        _check_or_refuse(text.decode())
    else:
        cpu_limit.in_limited_process("schema", _check_or_refuse, text.decode())


def _check_or_refuse(text: str) -> None:
    try:
        _check(text.encode())
    except jsonschema_rs.ValidationError as error:
        raise _refusal(error.message[:300] + _hint(error)) from error
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise _refusal(str(error)[:300]) from error


def _refusal(cause: str) -> ToolcellError:
    return ToolcellError("definition_load_error", f"The schema cannot be used: {cause}.")


def _hint(error: jsonschema_rs.ValidationError) -> str:
    if "regex" not in error.message:
        return ""
    return ". A pattern must be small and run in linear time: no look-around or back-reference"


def _check(text: bytes) -> None:
    schema = Schema(jsontext.loads(text))
    META.validate(schema.document)
    parts = _all_parts(schema.start())
    for part in parts:
        if unsupported := UNSUPPORTED.intersection(part.keywords):
            raise ValueError(f"the keyword {min(unsupported)} is not supported")
    patterns = sum(("pattern" in p.keywords) + len(p.children("patternProperties")) for p in parts)
    if patterns > MAX_PATTERNS:
        raise ValueError(f"it has more than the limit of {MAX_PATTERNS} patterns")
    known = set(parts)
    for part in parts:
        if not known.issuperset(part.under("$ref")):
            raise ValueError(f"$ref {part.keywords['$ref'][:100]!r} does not point at a schema")
    cost.check_branches(parts)
    cost.weight_of(parts[0])
    schema.checker(schema.document)


def _all_parts(root: Subschema) -> list[Subschema]:
    parts = [root]
    for part in parts:
        parts += part.under(*WITH_SUBSCHEMAS)
        if len(parts) > MAX_SUBSCHEMAS:
            raise ValueError(f"it has more than the limit of {MAX_SUBSCHEMAS} subschemas")
    return parts
