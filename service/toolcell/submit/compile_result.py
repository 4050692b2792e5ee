"""What a compile says about a tool. It comes from the tool's process, so all is checked."""

from typing import Annotated, Any, Final

import msgspec

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.schema.check import check_schema
from toolcell.submit.docstrings import read_docstring

MAX_BYTES: Final = 768 << 10
MAX_PLAN_BYTES: Final = 128 << 10
_INPUT_KEYWORDS: Final = {"type", "properties", "required", "additionalProperties", "$defs"}

_Lines = Annotated[
    tuple[Annotated[str, msgspec.Meta(max_length=500)], ...], msgspec.Meta(max_length=500)
]


class Signature(msgspec.Struct, forbid_unknown_fields=True):
    description: str = msgspec.field(name="docstring")
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]
    static_params: _Lines
    path_params: _Lines
    needs: _Lines  # modules that the plan will import
    warnings: _Lines
    plan: Any  # opaque out here; only the guest reads it


def read_signature(raw: bytes) -> Signature:
    compiled = _parse(raw)
    check_schema(compiled.input_schema)
    check_schema(compiled.output_schema)
    properties = _parameters(compiled)

    described = read_docstring(compiled.description, properties)
    for name, description in described.parameters.items():
        properties[name].setdefault("description", description)
    if described.result:
        compiled.output_schema.setdefault("description", described.result)
    compiled.description = described.tool
    return compiled


def _parse(raw: bytes) -> Signature:
    if len(raw) > MAX_BYTES:
        raise _refusal(f"with its docstring it is larger than the limit of {MAX_BYTES >> 10} KB")
    try:
        compiled = msgspec.convert(jsontext.loads(raw, exact=False), Signature)
    except (ValueError, msgspec.ValidationError) as error:
        raise _refusal(str(error)[:300]) from error
    if len(jsontext.dumps(compiled.plan)) > MAX_PLAN_BYTES:
        raise _refusal("its types are too intricate")
    return compiled


def _parameters(compiled: Signature) -> dict[str, dict[str, Any]]:
    schema = compiled.input_schema
    properties: dict[str, dict[str, Any]] = schema.get("properties", {})
    if (
        schema.keys() | {"$defs"} != _INPUT_KEYWORDS
        or schema["type"] != "object"
        or schema["additionalProperties"] is not False
        or not all(name.isidentifier() and isinstance(p, dict) for name, p in properties.items())
    ):
        raise _refusal("its parameters are not a closed object")
    named = {*schema["required"], *compiled.static_params, *compiled.path_params}
    if not named <= properties.keys():
        raise _refusal("it names a parameter that it does not have")
    return properties


def _refusal(cause: str) -> ToolcellError:
    return ToolcellError("definition_load_error", f"The signature cannot be used: {cause}.")
