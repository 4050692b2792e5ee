"""Telling a GraphQL query from a mutation, which has the same method and path.

A request is taken for GraphQL by its URL, its content type or its fields. It is then a read only
if every operation in it is in plain sight and none is a mutation, whichever `operationName` picks.
"""

import re
from typing import Any, Final

from toolcell.connections.fields import OTHER_CHARSET, Fields, Reading, steps_of

_NAME: Final = re.compile(r"(?<![a-z])(graphql|gql)(?![a-z])", re.I)
_DOCUMENT: Final = (("query",), ("mutation",))
_STORED: Final = re.compile(r"(doc|document|query|operation|persisted\w*)(id|hash)")
_LINE_BREAKS: Final = re.compile("[\v\f\x85\u2028\u2029]")  # some servers end a comment at these
_MUTATION_START: Final = re.compile(r"(^|[^\w ]) *+mutation\b", re.I)

_MUTATION: Final = "it holds a GraphQL mutation"
_PERSISTED: Final = "it may name a persisted GraphQL operation, which could be a mutation"
_UNREADABLE: Final = "it is GraphQL that cannot be parsed, so it could be a mutation"


def is_endpoint(host: str, path: str, has_body: bool) -> bool:
    """Whether the URL says GraphQL. `GET /repos/graphql/spec/issues` does not."""
    named = path if has_body else path.rstrip("/").rpartition("/")[2]
    return bool(_NAME.search(named) or _NAME.fullmatch(host.partition(".")[0]))


def why_not_a_read(
    readings: list[Reading], content_type: str, body: bytes, *, at_endpoint: bool
) -> str | None:
    in_url, in_body = readings[0], _meant(readings[1:], content_type, body)
    documents = [text for each in (*readings, *in_body) for text in _documents(each.fields)]
    operations = {text: _parse(text) for text in documents if isinstance(text, str)}
    for text, kinds in operations.items():
        if "mutation" in kinds or (not kinds and _resembles_mutation(text)):
            return _MUTATION
    if not (
        at_endpoint
        or "graphql" in content_type.lower()
        or any(operations.values())
        or any(map(_has_graphql_fields, readings))
    ):
        return None

    if any(_names_stored(each.fields) for each in readings):
        return _PERSISTED
    if OTHER_CHARSET.search(content_type) or (body and not in_body):
        return _UNREADABLE
    for reading in (in_url, *in_body):
        texts = _documents(reading.fields)
        if reading.kind == "multipart" or not reading.whole:
            return _UNREADABLE
        if not all(isinstance(text, str) and operations[text] for text in texts):
            return _UNREADABLE
    carriers = in_body or ([in_url] if "operationname" in _names(in_url.fields) else [])
    return None if all(_documents(each.fields) for each in carriers) else _PERSISTED


def _meant(readings: list[Reading], content_type: str, body: bytes) -> list[Reading]:
    """How a GraphQL server would read the body: as JSON, as a form, or as a bare document."""
    as_json = [each for each in readings if each.kind == "json"]
    if as_json:
        # A form that holds JSON and no `&` has only urllib's default content type.
        return readings if content_type and b"&" in body else as_json
    text = body.decode(errors="replace")
    if "{" in text and (not readings or not content_type or _parse(text)):
        return [Reading("text", (("query", text),))]
    return readings


def _documents(fields: Fields) -> list[Any]:
    found = [value for name, value in fields if steps_of(name) in _DOCUMENT]
    return [each for value in found for each in (value if isinstance(value, list) else [value])]


def _names(fields: Fields) -> set[str]:
    return {"".join(steps_of(name)) for name, _ in fields}


def _has_graphql_fields(reading: Reading) -> bool:
    names = _names(reading.fields)
    if reading.kind == "multipart" and "operations" in names:  # an upload
        return True
    has_id = any(map(_STORED.fullmatch, names))
    return _has_hash(reading.fields) or (has_id and bool(names & {"variables", "operationname"}))


def _names_stored(fields: Fields) -> bool:
    names = _names(fields)
    return _has_hash(fields) or "id" in names or any(map(_STORED.fullmatch, names))


def _has_hash(fields: Fields) -> bool:
    """Whether `extensions` has `persistedQuery`, or has escapes that could spell it."""
    return any(
        re.search(r"persisted|\\u", f"{name}{value}", re.I)
        for name, value in fields
        if steps_of(name)[:1] == ("extensions",)
    )


def _resembles_mutation(text: str) -> bool:
    """For text that a more lenient parser might take. A search for `mutation rate` passes."""
    found = _MUTATION_START.search(text)
    return found is not None and "{" in text[found.end() :]


def _parse(text: str) -> set[str]:
    """The kinds of its operations. Empty if it is not a GraphQL request."""
    if "{" not in text or ("#" in text and _LINE_BREAKS.search(text)):
        return set()
    from graphql import GraphQLError, OperationDefinitionNode, parse  # slow, and seldom needed

    try:
        definitions = parse(text, no_location=True).definitions
    except (GraphQLError, RecursionError):
        return set()
    operations = (each for each in definitions if isinstance(each, OperationDefinitionNode))
    return {each.operation.value for each in operations}
