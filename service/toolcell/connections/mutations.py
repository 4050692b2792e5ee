"""The mutations in a GraphQL request, each with the arguments that the server will give it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from graphql import (
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    InlineFragmentNode,
    OperationDefinitionNode,
    SelectionSetNode,
    Undefined,
    Visitor,
    parse,
    value_from_ast_untyped,
    visit,
)

from toolcell import jsontext
from toolcell.connections.fields import Reading

Mutation = tuple[str, list[tuple[str, str]]]  # as in ("close", [("input.id", "7")])

_MOST_MUTATIONS: Final = 100
_MOST_ARGUMENTS: Final = 1000
_KEYS: Final = ("query", "variables", "operationName")


def mutations_in(readings: list[Reading], body: bytes) -> list[Mutation]:
    """Of every operation, whichever `operationName` picks. Raises ValueError if one may hide."""
    in_url, *in_body = readings
    if in_url.fields or not in_body or any(each.kind != "json" for each in in_body):
        raise ValueError("a mutation must be sent as JSON, with no query in the URL")
    if any(_repeats(each.fields) for each in in_body):
        raise ValueError("its body repeats a key")
    sent = jsontext.loads(body)
    found: list[Mutation] = []
    for request in sent if isinstance(sent, list) else [sent]:
        if not isinstance(request, dict) or not isinstance(text := request.get("query"), str):
            raise ValueError("it has no `query`")
        variables = request.get("variables") or {}
        if not isinstance(variables, dict) or any(request[k] for k in request if k not in _KEYS):
            raise ValueError("it must have only `query`, `operationName` and an object `variables`")
        found += islice(_mutations(text, variables), _MOST_MUTATIONS + 1)
        if len(found) > _MOST_MUTATIONS:
            raise ValueError(f"it has more than {_MOST_MUTATIONS} mutations")
    if not found:
        raise ValueError("it is neither a plain query nor a mutation")
    return found


def _mutations(text: str, variables: dict[str, Any]) -> Iterator[Mutation]:
    if "#" in text and len(text.splitlines()) != len(text.encode().splitlines()):
        raise ValueError("servers differ on where its comments end")
    try:
        document = parse(text, no_location=True)
    except GraphQLError as error:
        raise ValueError("its GraphQL cannot be parsed") from error
    visit(document, _NoRepeats())
    definitions = document.definitions
    fragments = {d.name.value: d for d in definitions if isinstance(d, FragmentDefinitionNode)}
    for each in definitions:
        if isinstance(each, OperationDefinitionNode) and each.operation.value == "mutation":
            defaults = {
                variable.variable.name.value: value_from_ast_untyped(variable.default_value)
                for variable in each.variable_definitions or ()
                if variable.default_value
            }
            for field in _fields(each.selection_set, dict(fragments)):
                given = {
                    argument.name.value: value_from_ast_untyped(
                        argument.value, defaults | variables
                    )
                    for argument in field.arguments or ()
                }
                arguments = list(islice(_flattened("", given), _MOST_ARGUMENTS + 1))
                if len(arguments) > _MOST_ARGUMENTS:
                    raise ValueError(f"a mutation has more than {_MOST_ARGUMENTS} values")
                yield field.name.value, arguments


def _fields(
    selections: SelectionSetNode, unused: dict[str, FragmentDefinitionNode]
) -> Iterator[FieldNode]:
    for each in selections.selections:
        if isinstance(each, FieldNode) and each.name.value != "__typename":
            yield each
        elif isinstance(each, InlineFragmentNode):
            yield from _fields(each.selection_set, unused)
        elif isinstance(each, FragmentSpreadNode):
            if (fragment := unused.pop(each.name.value, None)) is None:
                raise ValueError("it spreads a fragment that is missing, or spreads one twice")
            yield from _fields(fragment.selection_set, unused)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flattened(f"{name}.{key}" if name else key, member)
    elif isinstance(value, list):
        for member in value:
            yield from _flattened(name, member)
    elif value is not None and value is not Undefined:
        yield name, str(value).lower() if isinstance(value, bool) else str(value)


def _repeats(value: Any) -> bool:
    if isinstance(value, tuple):
        return len(dict(value)) < len(value) or any(_repeats(member) for _, member in value)
    return isinstance(value, list) and any(map(_repeats, value))


class _NoRepeats(Visitor):
    """Of two with one name, a lenient server might take either."""

    def enter(self, node: Any, *_: Any) -> None:
        fragments = (d for d in getattr(node, "definitions", ()) if d.kind == "fragment_definition")
        variables = (each.variable for each in getattr(node, "variable_definitions", None) or ())
        named = getattr(node, "arguments", None) or getattr(node, "fields", None) or ()
        names = [each.name.value for each in (*fragments, *variables, *named)]
        if len(set(names)) < len(names):
            raise ValueError("its GraphQL repeats a name")
