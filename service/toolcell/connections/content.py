"""What a request's query and body say that its method and path do not."""

import base64
import re
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from toolcell.connections import graphql, verbs
from toolcell.connections.fields import (
    OTHER_CHARSET,
    Reading,
    overlap,
    readings_of,
    spellings_of,
    steps_of,
)
from toolcell.schema import cpu_limit

_QUICK_BYTES: Final = 4096
_MOST_OPERATIONS: Final = 100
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
    write_action: bool = False  # as in `?Action=TerminateInstances`
    operations: Sequence[tuple[str, list[str]]] = ()  # each selector, with its values
    mutations: Sequence[tuple[str, list[tuple[str, str]]]] = ()
    hides_operation: str | None = None  # why a server might find another value for a selector


def examine(
    method: str,
    query: str,
    content_type: str,
    body: bytes,
    targets: list[str],
    endpoint: bool | None,
    selectors: list[str],
) -> Content:
    """`endpoint` says whether the URL names GraphQL, and is None where that does not matter.
    `selectors` are the fields that name an operation, such as `Action`.

    A large request blocks, so async code calls this through `cpu_limit.inline_or_thread`.
    """
    encoded = base64.b64encode(body).decode()
    job = (method, query, content_type, encoded, targets, endpoint, selectors)
    if len(query) + len(body) <= _QUICK_BYTES:
        return _examine(*job)
    found: list[Any] = cpu_limit.in_limited_process("request", _examine, *job)
    return Content(*found)


def _examine(
    method: str,
    query: str,
    kind: str,
    encoded: str,
    targets: list[str],
    endpoint: bool | None,
    selectors: list[str],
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
    actions = (value for name, value in readings[0].fields if name == "Action")
    content = Content(
        overrides_method=any(map(_OVERRIDE.fullmatch, names)),
        other_method=next((each for each in methods if each in _WRITE_METHODS - {method}), None),
        targets=tuple(t for t in targets if any(overlap(steps_of(t), each) for each in present)),
        not_a_query=not_a_query,
        write_action=not all(map(verbs.names_a_read, actions)),
    )
    try:
        if selectors and body and OTHER_CHARSET.search(kind):
            raise ValueError("its body is not in UTF-8")
        found = [(each, _values(each, readings, body)) for each in selectors if each != "mutation"]
        if "mutation" in selectors and not_a_query:
            from toolcell.connections.mutations import mutations_in  # slow, and seldom needed

            content = content._replace(mutations=mutations_in(readings, body))
            found.append(("mutation", [name for name, _ in content.mutations]))
    except ValueError as error:
        return content._replace(hides_operation=str(error)[:200])
    except RecursionError:
        return content._replace(hides_operation="it is nested too deeply")
    return content._replace(operations=found)


def _values(selector: str, readings: list[Reading], body: bytes) -> list[str]:
    """Every value that some server might find for the field."""
    kinds = {each.kind for each in readings[1:]}
    is_form = kinds == {"form"} and not re.search(rb'[{<"\0]', body)
    if body and not (is_form or ("json" in kinds and all(each.whole for each in readings))):
        raise ValueError("its body is neither JSON nor a form")
    wanted, values = steps_of(selector), set()
    for reading in readings:
        found = [value for name, value in reading.fields if steps_of(name)[:1] == wanted]
        if not found and reading.kind == "json" and len(readings) > 2 and kinds == {"json"}:
            raise ValueError(f"a member of its batch has no `{selector}`")
        if not all(isinstance(value, str) for value in found):
            raise ValueError(f"its `{selector}` is not text")
        values.update(found)
    if len(values) > _MOST_OPERATIONS:
        raise ValueError(f"it names more than {_MOST_OPERATIONS} operations")
    return sorted(values)
