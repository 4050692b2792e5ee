"""A tool's schemas, written as the Python signature that a reader knows."""

from typing import Any


def signature(tool: dict[str, Any]) -> str:
    from toolcell.schema.explain import annotation
    from toolcell.schema.tree import Schema, parameters_of

    parameters = []
    for name, part in parameters_of(tool["input_schema"]).items():
        default = repr(part.keywords["default"]) if "default" in part.keywords else "..."
        optional = "" if name in tool["input_schema"].get("required", ()) else f" = {default}"
        parameters.append(f"{name}: {annotation(part)}{optional}")
    returns = annotation(Schema(tool["output_schema"]).start())
    return f"{tool['name']}({', '.join(parameters)}) -> {returns}"


def parameter_notes(tool: dict[str, Any]) -> dict[str, object]:
    from toolcell.schema.tree import parameters_of

    parameters = parameters_of(tool["input_schema"])
    return {name: part.keywords.get("description") for name, part in parameters.items()}
