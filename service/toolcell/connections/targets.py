"""Finding the targets of a write request, so that code cannot ignore its static slots.

Servers differ in how they read a request: some merge the query with the body, ignore case, or take
`to[]` for `to`. So every field that any of them might take for a target is checked.
"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.connections.fields import Steps, overlap, spellings_of, steps_of
from toolcell.connections.request import CheckedRequest
from toolcell.connections.routes import MUTATION, parse_route
from toolcell.errors import ToolcellError
from toolcell.tools.targets import FluidTarget, SlotValues, Target, key_of

_UTF8: Final = r"(; ?charset=utf-8)?"
_JSON: Final = re.compile(r"application/(([\w.-]+\+)?json|x-amz-json-1\.[01])" + _UTF8, re.I)
_FORM: Final = re.compile(r"application/x-www-form-urlencoded" + _UTF8, re.I)
_MULTIPART: Final = re.compile(r"multipart/form-data; ?boundary=([\w-]{1,70})", re.I | re.A)
_PART_HEADERS: Final = rb"(?:\r\ncontent-(?:type|length): [\w./+-]+(?:; ?charset=utf-8)?){0,2}"
_PART: Final = re.compile(
    rb'%b\r\ncontent-disposition: form-data; name="([\w.\[\] -]{1,200})"'
    rb'(?:; filename="(?![^"]*name\*?=)[^"\\\r\n]*")?%b\r\n\r\n' % (_PART_HEADERS, _PART_HEADERS),
    re.I,
)
# No quotes, braces or semicolons, so that a form cannot also be read as JSON or split elsewhere.
_PLAIN_FORM: Final = re.compile(rb"[\w.~%+*=&,:/@!$'()\[\]-]*")
_OBJECT: Final = re.compile(rb"[\s\0\xbb\xbf\xef\xfe\xff]*\{")  # JSON, in any encoding
_MOST_FIELDS: Final = 10_000
_NAMELESS: Final = ""  # the step for a key that is a number or a mark, and may act as an index


class _Field(NamedTuple):
    steps: Steps
    value: Any
    is_text: bool  # from a path, query or form, where 7 and "7" are spelt alike


def check_targets(
    request: CheckedRequest, caller: Caller, slots: SlotValues
) -> tuple[dict[str, list[Any]], list[FluidTarget]]:
    """The values of the request's targets, and those among them that must be endorsed."""
    found: dict[str, list[Any]] = {}
    fluid: dict[tuple[str, Hashable], FluidTarget] = {}
    for write, path_fields in request.writes:
        if not write.targets:
            continue
        wanted = [steps_of(target) for target in write.targets]
        try:
            fields = [*_texts(path_fields), *_form(request.url.query)]
            beyond_path = set(wanted) - {steps_of(name) for name, _ in path_fields}
            is_mutation = MUTATION in parse_route(write.route).conditions
            if not (is_mutation or _is_upload(request, beyond_path)):
                fields += _body(request, wanted)
        except ValueError as error:
            raise _refusal(request, "", f"its targets cannot be checked, since {error}") from error
        for spelt in write.targets:
            name = spelt.removesuffix("?")
            own = _fields_of(request, name, fields)
            if not own and not spelt.endswith("?"):
                raise _refusal(request, name, f"it lacks the target {name!r}")
            earlier = found.get(name, [])  # of another mutation, or another route that matches
            known = set(map(key_of, earlier))
            found[name] = earlier + [each.value for each in own if key_of(each.value) not in known]
            slot = f"{request.connection}:{name}"
            target = Target(slot, caller, write.allow.get(name, ()), write.ask, slots)
            for value in _fluid_among(request, name, target, own):
                fluid[name, key_of(value)] = FluidTarget(slot, value)
    return found, list(fluid.values())


def _fields_of(request: CheckedRequest, name: str, fields: list[_Field]) -> list[_Field]:
    wanted, own = steps_of(name), []
    for field in fields:
        named = tuple(filter(None, field.steps))
        if not overlap(named, wanted) or (field.value is None and named <= wanted):
            continue
        if named != wanted or field.steps[-1] == _NAMELESS:
            raise _refusal(request, name, f"its target {name!r} is not a plain value or a list")
        own.append(field)
    return own


def _fluid_among(
    request: CheckedRequest, name: str, target: Target, own: list[_Field]
) -> list[Any]:
    fluid = target.fluid_in([each.value for each in own if each.is_text], as_text=True)
    fluid += target.fluid_in([each.value for each in own if not each.is_text])
    if not fluid or target.may_ask(fluid):
        return fluid
    if "supply static values" in target.caller.rights:
        advice = "Pass it to a tool, in a parameter that is in the tool's `static_params`."
    else:  # declaring a slot would not help an agent, which could not fill it either
        handed = ["a value from one of this call's static slots"] * bool(target.handed_down.static)
        advice = target.advice(*handed)
    why = f"no trusted party supplied the value of its target {name!r}. {advice}"
    raise _refusal(request, name, why.removesuffix("."))


def _texts(pairs: Iterable[tuple[str, str]]) -> Iterator[_Field]:
    for name, value in pairs:
        for steps in sorted(spellings_of(name)):
            yield _Field(steps or (name,), value, True)


def _form(text: bytes) -> Iterator[_Field]:
    if not _PLAIN_FORM.fullmatch(text):
        raise ValueError("its query or form has characters that should be percent-encoded")
    pairs = parse_qsl(
        text.decode(), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
    )
    return _texts(pairs)


def _is_upload(request: CheckedRequest, beyond_path: set[Steps]) -> bool:
    """Whether it PUTs a file at the place that its path names, so that its body steers nothing."""
    kind = request.headers.get("content-type", "")
    has_fields = re.search("json|form|multipart|xml", kind, re.I) or _OBJECT.match(request.body)
    return not beyond_path and (request.s3 or (request.method == "PUT" and not has_fields))


def _body(request: CheckedRequest, wanted: list[Steps]) -> Iterable[_Field]:
    body, kind = request.body, request.headers.get("content-type", "")
    if not body:
        return ()
    if _FORM.fullmatch(kind):
        return _form(body)
    if multipart := _MULTIPART.fullmatch(kind):
        return _texts(_parts(body, multipart[1].encode(), wanted))
    if not _JSON.fullmatch(kind):
        raise ValueError("its body is neither JSON nor a form, in UTF-8")
    jsontext.loads(body)  # strict, and bounded in depth, but blind to repeated keys
    document = json.loads(body.decode(), object_pairs_hook=_without_repeats)
    fields = list(islice(_leaves((), document, wanted), _MOST_FIELDS + 1))
    if len(fields) > _MOST_FIELDS:
        raise ValueError(f"its body has more than {_MOST_FIELDS} fields in and beside its targets")
    return fields


def _parts(body: bytes, boundary: bytes, wanted: list[Steps]) -> Iterator[tuple[str, str]]:
    """Only as libraries write a multipart form, since parsers differ over all else."""
    first, *parts = (b"\r\n" + body).split(b"\r\n--" + boundary, _MOST_FIELDS)
    is_closed = parts and parts.pop() in (b"--", b"--\r\n")
    if first or not is_closed or body.count(boundary) != len(parts) + 1:
        raise ValueError("its multipart body is broken, or has too many parts")
    for part in parts:
        if not (head := _PART.match(part)):
            raise ValueError("a part of its body has an unusual name or header")
        name = head[1].decode()
        matters = any(overlap(each, target) for each in spellings_of(name) for target in wanted)
        yield name, part[head.end() :].decode() if matters else ""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("its body repeats a key")
    return members


def _leaves(steps: Steps, value: Any, wanted: list[Steps]) -> Iterator[_Field]:
    if not any(overlap(tuple(filter(None, steps)), target) for target in wanted):
        yield _Field(steps, None, False)  # no target lies this way
    elif isinstance(value, dict) and value:
        for key, member in value.items():
            yield from _leaves(steps + (steps_of(key) or (_NAMELESS,)), member, wanted)
    elif isinstance(value, list) and value:
        for member in value:
            yield from _leaves(steps, member, wanted)
    else:
        yield _Field(steps, None if value in ([], {}) else value, False)


def _refusal(request: CheckedRequest, target: str, why: str) -> ToolcellError:
    message = f"The request to {request.route} was not sent: {why}."
    details = {"connection": request.connection, "target": target or None}
    return ToolcellError("fluid_to_static_sink", message, details)
