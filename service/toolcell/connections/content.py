"""What a request's query and body say that its method and path do not."""

import base64
import re
from typing import Any, Final, NamedTuple

from toolcell.connections import graphql
from toolcell.connections.fields import overlap, readings_of, spellings_of, steps_of
from toolcell.schema import cpu_limit

_QUICK_BYTES: Final = 4096
_OVERRIDE: Final = re.compile(
    r"([ ._]+|\$http|_http|x[-_](http[-_])?)method([-_]override)?(\[.*|\0.*)?", re.I | re.S
)
_MAYBE_OVERRIDE: Final = re.compile(r"(http[-_]?)?method", re.I)
_WRITE_METHODS: Final = frozenset({"POST", "PUT", "PATCH", "DELETE"})


class Content(NamedTuple):
    unreadable: str | None = None
    overrides_method: bool = False  # as `_method=DELETE` does
    other_method: str | None = None  # from `?method=DELETE`, an override or else a filter
    targets: tuple[str, ...] = ()  # of those that were looked for, the ones that it has
    not_a_query: str | None = None  # why, if it is GraphQL, it is no read


def examine(
    method: str,
    query: str,
    content_type: str,
    body: bytes,
    targets: list[str],
    endpoint: bool | None,
) -> Content:
    """`endpoint` says whether the URL names GraphQL, and is None where that does not matter.

    A large request blocks, so async code calls this through `cpu_limit.inline_or_thread`.
    """
    job = (method, query, content_type, base64.b64encode(body).decode(), targets, endpoint)
    if len(query) + len(body) <= _QUICK_BYTES:
        return _examine(*job)
    found: list[Any] = cpu_limit.in_limited_process("request", _examine, *job)
    return Content(*found)


def _examine(
    method: str, query: str, kind: str, encoded: str, targets: list[str], endpoint: bool | None
) -> Content:
    body = base64.b64decode(encoded)
    try:
        readings = readings_of(query, kind, body)
    except (ValueError, RecursionError):
        return Content(unreadable="its body is broken multipart, or is nested too deeply")
    names = {name for reading in readings for name, _ in reading.fields}
    methods = (v.strip().upper() for k, v in readings[0].fields if _MAYBE_OVERRIDE.fullmatch(k))
    present = {steps for name in names for steps in spellings_of(name) if steps} if targets else ()
    not_a_query = None
    if endpoint is not None:
        not_a_query = graphql.why_not_a_read(readings, kind, body, at_endpoint=endpoint)
    return Content(
        overrides_method=any(map(_OVERRIDE.fullmatch, names)),
        other_method=next((each for each in methods if each in _WRITE_METHODS - {method}), None),
        targets=tuple(t for t in targets if any(overlap(steps_of(t), each) for each in present)),
        not_a_query=not_a_query,
    )
