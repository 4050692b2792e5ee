"""Making a manifest the contract, once it is known to agree with the code."""

from typing import Any, Final

from msgspec.structs import replace

from toolcell import jsontext
from toolcell.errors import STATUS, ToolcellError
from toolcell.schema.compare import disagreement
from toolcell.schema.tree import parameters_of, types_of
from toolcell.submit.manifest.model import Manifest
from toolcell.tools.contract import Contract, DeclaredError

# Callers act on these codes, so a tool must not be able to pose as the gate or the jail.
_RESERVED_CODES: Final = STATUS.keys() - {
    *("invalid_request", "invalid_input", "invalid_output", "execution_failed"),
    *("not_found", "forbidden", "timeout", "resource_limit", "interrupted"),
}


def adopt(manifest: Manifest, coded: Contract, names: set[str]) -> tuple[Contract, list[str]]:
    """The contract, and warnings. `names` are those by which the manifest may know the tool."""
    _check_terms(manifest, coded, names)
    parameters, result = _parameters(manifest, coded), _bare(manifest.result.of_success)
    if fault := disagreement(parameters, coded.input_schema, "parameters"):
        raise _disagrees(fault)
    if fault := disagreement(result, coded.output_schema, "result"):
        raise _disagrees(fault)
    if unstated := sorted(coded.parameters.keys() - parameters["properties"].keys()):
        raise _disagrees(f"parameters: the code has {unstated[0]!r}, and the manifest does not")
    contract = replace(
        coded,
        description=manifest.function.description,
        input_schema=parameters,
        output_schema=result,
        mode="write" if _gates_a_read(manifest) else manifest.execution.mode,
        errors={
            error.code: DeclaredError(error.retryable, error.description)
            for error in manifest.errors
            if error.code not in _RESERVED_CODES
        },
        manifest=manifest.document(),
    )
    return contract, _remarks_on(manifest)


def _check_terms(manifest: Manifest, coded: Contract, names: set[str]) -> None:
    function, execution = manifest.function, manifest.execution
    if function.name not in names:
        raise _disagrees(f"it is for {function.name!r}, not for {min(names)!r}")
    if coded.states_mode and coded.strictest_mode != execution.mode:
        raise _disagrees(f"its mode is {execution.mode}, not {coded.strictest_mode}")
    if coded.timeout_ms != execution.timeout_ms:
        raise _disagrees(f"its timeout_ms is {execution.timeout_ms}, not {coded.timeout_ms}")
    if coded.actions and _gates_a_read(manifest):
        raise _disagrees("it requires approval, but every action is read_only")


def _parameters(manifest: Manifest, coded: Contract) -> dict[str, Any]:
    """The manifest's, with the code's defaults, which an approver must see as they are."""
    schema = _bare(manifest.function.parameters)
    properties, required = dict(schema["properties"]), list(schema["required"])
    for name, part in parameters_of(coded.input_schema).items():
        if (stated := properties.get(name)) is None:
            continue
        default = part.keywords.get("default", ...)
        if stated.get("default", default) != default:
            theirs = "none" if default is ... else jsontext.dumps(default).decode()
            raise _disagrees(f"parameters.{name}: the code's default is {theirs}")
        # Strict function calling has no optional parameters: it requires each, and null is "unset".
        takes_null = "null" in types_of(part)
        if name not in coded.input_schema["required"] and not takes_null:
            properties[name] = _without_null(stated)
            if properties[name] != stated and name in required:
                required.remove(name)
        if default is not ... and name not in required:
            properties[name] = properties[name] | {"default": default}
    return schema | {"properties": properties, "required": required}


def _without_null(schema: dict[str, Any]) -> dict[str, Any]:
    narrowed = dict(schema)
    for keyword, null in (("type", "null"), ("enum", None), ("anyOf", {"type": "null"})):
        if isinstance(listed := schema.get(keyword), list):
            narrowed[keyword] = [each for each in listed if each != null] or listed
    return narrowed


def _remarks_on(manifest: Manifest) -> list[str]:
    remarks = [
        f"Only the service gives the error `{error.code}`; from the tool it is `execution_failed`."
        for error in manifest.errors
        if error.code in _RESERVED_CODES
    ]
    if _gates_a_read(manifest):
        remarks.append("The manifest requires approval, so the tool is gated as a write.")
    return remarks


def _gates_a_read(manifest: Manifest) -> bool:
    return manifest.execution.mode == "read_only" and manifest.approval.required


def _bare(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in ("$schema", "$id")}


def _disagrees(how: str) -> ToolcellError:
    return ToolcellError(
        "definition_load_error", f"The manifest disagrees with the tool: {how[:500]}."
    )
