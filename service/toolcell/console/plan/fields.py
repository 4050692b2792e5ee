"""A step as named fields of text. Steps with equal fields differ at most in layout."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final, Literal, NamedTuple
from urllib.parse import parse_qsl, quote, quote_plus, urlencode

from toolcell.console.rendering import size_in_words
from toolcell.gate.views import StepView
from toolcell.tools.targets import members_of

_MOST_MEMBERS: Final = 40  # a larger object is one field
_DEEPEST: Final = 3
_LONGEST_PARSED: Final = 200_000
_PLAIN_NAME: Final = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_LIKE_JSON: Final = re.compile(r'\s|["\[{]|(-?[\d.]+([eE][+-]?\d+)?|true|false|null|)\Z')
_JSON_STYLES: Final[list[dict[str, Any]]] = [
    {"ensure_ascii": ensure_ascii, **layout}
    for layout in ({}, {"separators": (",", ":")}, {"indent": 2})
    for ensure_ascii in (True, False)
]

Part = Literal["target", "request", "query", "body", "argument", "file", "header", "call"]


class Name(NamedTuple):
    part: Part
    path: str

    def __str__(self) -> str:
        return self.path if self.part in ("request", "call") else f"{self.part} {self.path}".strip()


Fields = dict[Name, str]


def fields_of(step: StepView, file_numbers: dict[str, int]) -> Fields:
    """`file_numbers` numbers contents by digest, since part of a digest could be forged."""
    fields = {
        Name("target", name): _as_text(values[0] if len(values) == 1 else values)
        for name, values in (step.targets or {}).items()
    }
    outgoing = dict(step.outgoing or {})
    if "url" in outgoing:
        fields |= _of_request(outgoing)
    for argument in step.arguments or ():
        if step.tool and argument.name in (step.targets or {}):  # with its nulls and its nesting
            fields[Name("target", argument.name)] = _as_text(argument.value)
        else:
            fields |= _flattened("argument", _key(argument.name), argument.value)
        named = {
            e for e in members_of(argument.value if argument.files else None) if type(e) is str
        }
        for index, file in enumerate(argument.files):
            number = file_numbers.setdefault(file.digest, len(file_numbers) + 1)
            name = Name("file", f"{argument.name}[{index}]" if index else argument.name)
            fields[name] = f"contents no. {number}, {size_in_words(file.size)}"
            if file.path not in named and not argument.is_preview:  # as in a directory
                fields[name] += f", {_as_text(file.path)}"
    if "tool" in outgoing:
        fields[Name("call", "called by")] = " → ".join([*outgoing["called_by"], outgoing["tool"]])
        fields[Name("call", "code digest")] = outgoing["tool_digest"][7:39]
    return fields


def _of_request(outgoing: dict[str, Any]) -> Fields:
    url, mark, query = outgoing["url"].partition("?")
    in_query = _of_form("query", query)
    fields = {Name("request", outgoing["method"]): url if in_query else url + mark + query}
    fields |= in_query
    headers = outgoing["headers"]
    if "body_base64" in outgoing:
        fields[Name("body", "in base64")] = outgoing["body_base64"]
    elif body := outgoing["body"]:
        is_form = "x-www-form-urlencoded" in headers.get("content-type", "")
        fields |= (_of_form("body", body) if is_form else _of_json(body)) or {
            Name("body", "as sent"): body
        }
    # The service makes each step's key, so that says nothing.
    return fields | {Name("header", k): v for k, v in headers.items() if k != "idempotency-key"}


def _of_json(body: str) -> Fields:
    """Empty unless it reads back exactly: parsing drops a repeated key and rounds a number."""
    if len(body) <= _LONGEST_PARSED:
        with suppress(ValueError, RecursionError):
            value = json.loads(body)
            if any(json.dumps(value, **style) == body for style in _JSON_STYLES):
                return _flattened("body", "", value)
    return {}


def _of_form(part: Part, text: str) -> Fields:
    """Empty unless it reads back exactly, with each name once."""
    with suppress(ValueError):
        pairs = dict(parse_qsl(text, keep_blank_values=True, max_num_fields=_MOST_MEMBERS))
        if text in (urlencode(pairs, quote_via=quote_plus), urlencode(pairs, quote_via=quote)):
            return {Name(part, _key(name)): _as_text(value) for name, value in pairs.items()}
    return {}


def _flattened(part: Part, path: str, value: Any) -> Fields:
    members = dict(_members(path, value, _DEEPEST))
    if len(members) > _MOST_MEMBERS:
        members = {path: value}
    return {Name(part, name): _as_text(each) for name, each in members.items()}


def _members(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if depth and isinstance(value, dict) and 0 < len(value) <= _MOST_MEMBERS:
        for key, each in value.items():
            yield from _members(f"{path}.{_key(key)}" if path else _key(key), each, depth - 1)
    else:
        yield path, value


def _key(name: str) -> str:
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)


def _as_text(value: Any) -> str:
    """Text goes without quotes, unless it could then pass for another value."""
    is_plain = isinstance(value, str) and not (_LIKE_JSON.match(value) or value[-1].isspace())
    return value if is_plain else json.dumps(value, ensure_ascii=False)
