"""Definitions, answers and errors in MCP's types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

import mcp_types as types

from mcp import MCPError
from toolcell import jsontext
from toolcell.discovery.definitions import Definition
from toolcell.errors import ToolcellError
from toolcell.management_tool.definition import management_definition
from toolcell.management_tool.replies import ModelReply
from toolcell.schema import dialects

PROVENANCE_KEY: Final = "toolcell/provenance"


def listed_tool(definition: Definition) -> types.Tool:
    # Older clients reject a whole listing over one output schema that is not an object, so each
    # describes the envelope. `result` is optional: an oversized one gives way to `preview`.
    result = dialects.nested(definition.output_schema, "#/properties/result")
    properties = {"ok": {"type": "boolean"}, "result": result, "preview": {"type": "string"}}
    return _tool(definition, {"type": "object", "properties": properties})


def _tool(definition: Definition, output_schema: dict[str, Any]) -> types.Tool:
    return types.Tool(
        name=definition.name,
        title=definition.title,
        description=definition.description,
        input_schema=dialects.plain(definition.input_schema),
        output_schema=output_schema,
        annotations=types.ToolAnnotations(
            title=definition.title,
            read_only_hint=definition.mode == "read_only",
            destructive_hint=definition.mode == "destructive",
            idempotent_hint=definition.mode == "read_only",
            open_world_hint=definition.open_world,
        ),
    )


_management = management_definition()
MANAGEMENT: Final = _tool(_management, _management.output_schema)


def tool_result(answer: ModelReply, attached: list[types.ContentBlock]) -> types.CallToolResult:
    body = answer.body
    return types.CallToolResult(
        content=[types.TextContent(text=jsontext.dumps(body).decode()), *attached],
        structured_content=body,
        is_error=answer.is_error,
        _meta={PROVENANCE_KEY: body["provenance"]} if "provenance" in body else None,
    )


@contextmanager
def protocol_errors() -> Iterator[None]:
    """For the methods that have no failed result of their own."""
    try:
        yield
    except ToolcellError as error:
        code = types.INTERNAL_ERROR if error.retryable else types.INVALID_PARAMS
        raise MCPError(code, error.message, error.to_json()) from error
