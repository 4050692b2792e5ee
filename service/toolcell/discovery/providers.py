"""Definitions in the shape of each model provider's `tools` parameter."""

from collections.abc import Iterable
from typing import Any

from toolcell.discovery.definitions import Definition
from toolcell.enums import ExportFormat
from toolcell.models import Success
from toolcell.schema import dialects


class Export(Success):
    format: ExportFormat
    tools: list[dict[str, Any]]
    """Pass this to the provider as it is."""
    warnings: list[str]
    """Each tool that is left out, or is not strict, and why."""


def export(definitions: Iterable[Definition], to: ExportFormat) -> Export:
    entries: list[dict[str, Any]] = []
    warnings: list[str] = []
    for definition in definitions:
        named = {"name": definition.name, "description": definition.description}
        schema = definition.input_schema
        if to == "neutral":
            entries.append(definition.model_dump())
        elif to == "openai":
            entries.append({"type": "function"} | named | _openai(definition, warnings))
        elif to == "openai_chat":
            entries.append({"type": "function", "function": named | _openai(definition, warnings)})
        elif not definition.is_portable:
            warnings.append(
                f"{definition.name} is left out: this provider takes only parameter names of up to "
                "64 ASCII letters, digits and underscores. The management tool can still call it."
            )
        elif to == "anthropic":
            entries.append(named | {"input_schema": dialects.plain(schema)})
        else:
            entries.append(named | {"parametersJsonSchema": dialects.for_gemini(schema)})
    if to == "gemini" and entries:
        entries = [{"functionDeclarations": entries}]
    return Export(format=to, tools=entries, warnings=warnings)


def _openai(definition: Definition, warnings: list[str]) -> dict[str, Any]:
    try:
        return {"parameters": dialects.for_openai_strict(definition.input_schema), "strict": True}
    except dialects.NotStrict as reason:
        warnings.append(f"{definition.name} is not strict: {reason}.")
    return {"parameters": dialects.plain(definition.input_schema), "strict": False}
