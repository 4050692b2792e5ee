"""The rule that keeps code from ignoring its static slot: a write's targets must equal one.

Servers differ in how they read a request: some merge the query with the body, ignore case, or take
`to[]` for `to`. So every field that any of them might take for a target is held to the rule.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Final, NamedTuple
from urllib.parse import parse_qsl

from toolcell import jsontext
from toolcell.connections.fields import Steps, overlap, spellings_of, steps_of
from toolcell.connections.request import CheckedRequest
from toolcell.errors import ToolcellError

_UTF8: Final = r"(; ?charset=utf-8)?"
_JSON: Final = re.compile(r"application/([\w.-]+\+)?json" + _UTF8, re.I)
_FORM: Final = re.compile(r"application/x-www-form-urlencoded" + _UTF8, re.I)
# No quotes, braces or semicolons, so that a form cannot also be read as JSON or split elsewhere.
_PLAIN_FORM: Final = re.compile(rb"[\w.~%+*=&,:/@!$'()\[\]-]*")
_MOST_FIELDS: Final = 10_000
_NAMELESS: Final = ""  # the step for a key that is a number or a mark, and may act as an index


class _Field(NamedTuple):
    steps: Steps
    value: Any
    is_text: bool  # from a path, query or form, where 7 and "7" are spelt alike


def check_targets(request: CheckedRequest, slots: Iterable[Any]) -> dict[str, list[Any]]:
    """The values of the request's targets, each of which is static or on the target's list."""
    static = [each for slot in slots for each in (slot if isinstance(slot, list) else [slot])]
    found: dict[str, list[Any]] = {}
    for write, path_fields in request.writes:
        if not write.targets:
            continue
        wanted = [steps_of(target) for target in write.targets]
        try:
            fields = [*_texts(path_fields), *_form(request.url.query), *_body(request, wanted)]
        except ValueError as error:
            raise _refusal(request, "", f"its targets cannot be checked, since {error}") from error
        for target in write.targets:
            name = target.removesuffix("?")
            permitted = [*static, *write.allow.get(name, ())]
            found[name] = _values_of(request, name, fields, permitted)
            if not found[name] and not target.endswith("?"):
                raise _refusal(request, name, f"it lacks the target {name!r}")
    return found


def _values_of(
    request: CheckedRequest, name: str, fields: list[_Field], permitted: list[Any]
) -> list[Any]:
    wanted, values = steps_of(name), []
    exact = {jsontext.canonical(each) for each in permitted}
    spelt = {str(each) for each in permitted if type(each) in (str, int)}
    for steps, value, is_text in fields:
        named = tuple(filter(None, steps))
        if not overlap(named, wanted) or (value is None and named <= wanted):
            continue
        if named != wanted or steps[-1] == _NAMELESS:
            raise _refusal(request, name, f"its target {name!r} is not a plain value or a list")
        if not (value in spelt if is_text else jsontext.canonical(value) in exact):
            why = (
                f"its target {name!r} equals no static slot of this call and no allow-list member. "
                "Take the value from a parameter that is in `static_params`"
            )
            raise _refusal(request, name, why)
        values.append(value)
    return values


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


def _body(request: CheckedRequest, wanted: list[Steps]) -> Iterable[_Field]:
    body, kind = request.body, request.headers.get("content-type", "")
    if not body:
        return ()
    if _FORM.fullmatch(kind):
        return _form(body)
    if not _JSON.fullmatch(kind):
        raise ValueError("its body is neither JSON nor a form, in UTF-8")
    jsontext.loads(body)  # strict, and bounded in depth, but blind to repeated keys
    document = json.loads(body.decode(), object_pairs_hook=_without_repeats)
    fields = list(islice(_leaves((), document, wanted), _MOST_FIELDS + 1))
    if len(fields) > _MOST_FIELDS:
        raise ValueError(f"its body has more than {_MOST_FIELDS} fields in and beside its targets")
    return fields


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
