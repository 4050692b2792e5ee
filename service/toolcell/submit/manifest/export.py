"""A version's contract as a portable manifest."""

from typing import Any, Final

from toolcell.errors import ToolcellError
from toolcell.schema.examples import sample_arguments
from toolcell.submit.manifest.model import SHORTEST_DESCRIPTION
from toolcell.tools.version import Version

MADE_UP: Final = "arguments made up from the schema"

_ERRORS: Final = {
    "invalid_input": "The arguments do not fit the schema.",
    "execution_failed": "The tool raised an exception.",
    "timeout": "The call took longer than timeout_ms.",
}


def export_manifest(version: Version) -> dict[str, Any]:
    """The manifest that it was submitted with, or else one made from its signature."""
    contract = version.contract
    if contract.manifest:
        named = contract.manifest["function"] | {"name": version.name}
        return contract.manifest | {"function": named}

    arguments = sample_arguments(contract.input_schema)
    if arguments is None:
        raise ToolcellError(
            "invalid_request",
            f"A manifest needs a valid test, and no arguments could be made up for {version.name}. "
            "Give its constrained parameters `Field(examples=[...])`.",
        )
    description, mode = contract.description, contract.strictest_mode
    if len(description) < SHORTEST_DESCRIPTION:
        description = f"The tool {version.name}. {description}".strip()
    gated = mode != "read_only"
    return {
        "kind": "function",
        "schema_version": "1.0",
        "function": {
            "name": version.name,
            "description": description,
            "strict": True,
            "parameters": contract.input_schema,
        },
        "execution": {
            "mode": mode,
            "external_side_effects": gated,
            "idempotent": not gated,
            "timeout_ms": contract.timeout_ms,
        },
        "approval": {"required": gated},
        "idempotency": {"required": gated},
        "result": {"schema": contract.output_schema},
        "errors": [
            {"code": code, "retryable": False, "description": text}
            for code, text in _ERRORS.items()
        ],
        "tests": [
            {"name": MADE_UP, "kind": "valid", "input": arguments},
            {"name": "an unknown field", "kind": "invalid", "input": with_unknown_field(arguments)},
        ],
    }


def with_unknown_field(arguments: dict[str, Any]) -> dict[str, Any]:
    return arguments | {"no such field": True}  # no parameter's name holds a space
