"""A contract from its sources: the signature that the compile found, the submission, a manifest."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from toolcell.errors import ToolcellError
from toolcell.policy import Limits
from toolcell.runners.jail.imports import warnings_of_late_imports
from toolcell.submit.authorship import untrusted_author
from toolcell.submit.compile_result import Signature, read_signature
from toolcell.submit.draft import Draft
from toolcell.submit.manifest.apply import adopt
from toolcell.submit.manifest.model import Manifest
from toolcell.submit.request import Submission
from toolcell.submit.risky_parameters import path_warnings, risky_parameters
from toolcell.tools.access import is_open_to_agents
from toolcell.tools.contract import Contract, Guards


def timeout_for(sent_ms: int | None, manifest: Manifest | None, limits: Limits) -> int:
    stated = sent_ms or (manifest.execution.timeout_ms if manifest else None)
    timeout_ms = stated or limits.timeout_ms
    if timeout_ms > limits.max_timeout_ms:
        raise ToolcellError("invalid_request", f"timeout_ms is at most {limits.max_timeout_ms}.")
    return timeout_ms


def make_contract(draft: Draft) -> None:
    """Give a compiled draft its contract, and note in its build all else that the compile found."""
    signature = read_signature(draft.outcome.result)
    draft.contract, warnings = _from_sources(draft, signature)
    if not is_open_to_agents(draft.contract, trusted=draft.trusted):
        if not draft.contract.people_only:
            warnings.append("Agents cannot call this trusted tool until you state its `mode`.")
    elif draft.jailed_because:
        warnings.append(f"This tool {draft.jailed_because}, so it runs jailed.")
    elif not (draft.trusted or untrusted_author(draft)):
        warnings.append(
            "This code is tainted or was first submitted by an agent, so it runs jailed."
        )
    if not draft.trusted:
        warnings += warnings_of_late_imports(draft.files[0].content, draft.build.imports)
    draft.build = replace(
        draft.build,
        imports=tuple(sorted({*draft.build.imports, *signature.needs})),
        warnings=(*signature.warnings, *warnings),
        plan=signature.plan,
    )


def _from_sources(draft: Draft, signature: Signature) -> tuple[Contract, list[str]]:
    """The contract, and warnings about it."""
    submission, manifest, options = draft.submission, draft.manifest, draft.options
    contract = Contract(
        description=signature.description,
        input_schema=signature.input_schema,
        output_schema=signature.output_schema,
        timeout_ms=draft.timeout_ms,
        mode=submission.mode,
        title=submission.title,
        static_params=tuple(sorted({*submission.static_params, *signature.static_params})),
        path_params=signature.path_params,
        actions={
            action: Guards(guards.mode, tuple(sorted(set(guards.static_params))))
            for action, guards in submission.actions.items()
        },
        static_result=submission.static_result and draft.trusted,
        people_only=options.people_only,
        connections=tuple(sorted(set(submission.connections))),
    )
    contract = _without_settings(contract, options.settings)
    # From both schemas, so that a manifest cannot make a URL look like any other text.
    risks = risky_parameters(contract.input_schema)
    warnings: list[str] = []
    if manifest:
        contract, warnings = adopt(manifest, contract, {submission.name, options.name})
        risks = risky_parameters(contract.input_schema) | risks
    _check_rules_name_parameters(contract, submission)

    risks = {name: what for name, what in risks.items() if name in contract.parameters}
    advice = "Prefer a narrower parameter, such as an id or a choice."
    if draft.trusted:
        risks = {name: what for name, what in risks.items() if name not in submission.fluid_params}
        advice = (
            "The tool is trusted, so it is a static slot: an agent cannot fill it freely. If it is "
            "harmless, list it in `fluid_params`; only an admin may drop a slot from a live tool."
        )
        contract = replace(contract, static_params=tuple(sorted({*contract.static_params, *risks})))
    warnings += [
        f"Parameter `{name}` seems to take {what}. {advice}" for name, what in risks.items()
    ]
    settled = {*contract.guards_for().static_params, *submission.fluid_params}
    on_host = contract.parameters.keys() - settled if draft.trusted else ()
    return contract, warnings + path_warnings(contract.input_schema, contract.path_params, on_host)


def _check_rules_name_parameters(contract: Contract, submission: Submission) -> None:
    static, function = contract.guards_for().static_params, submission.name
    if both := sorted(set(static) & set(submission.fluid_params)):
        message = f"{both[0]!r} is declared static, so it cannot be in `fluid_params`."
        raise ToolcellError("invalid_request", message)
    named = {*static, *submission.fluid_params, *(["action"] if contract.actions else [])}
    if missing := sorted(named - contract.parameters.keys()):
        raise ToolcellError(
            "invalid_request",
            f"The submission sets rules for {missing[0]!r}, which is not a parameter of "
            f"{function}. Its parameters are: {', '.join(contract.parameters) or 'none'}.",
        )


def _without_settings(contract: Contract, settings: Collection[str]) -> Contract:
    """A parameter that is named after a setting is the package's to fill, and no caller's."""
    filled = [name for name in contract.parameters if name in settings]
    if not filled:
        return contract
    schema = contract.input_schema
    own = [name for name in contract.parameters if name not in settings]
    # A static slot must hold an admin's value, so the function's default will not do.
    needed = [*schema["required"], *contract.static_params]
    return replace(
        contract,
        input_schema=_only(schema, own, schema["required"]),
        settings=_only(schema, filled, needed),
        static_params=tuple(name for name in contract.static_params if name not in filled),
        path_params=tuple(name for name in contract.path_params if name not in filled),
    )


def _only(schema: dict[str, Any], names: list[str], required: list[str]) -> dict[str, Any]:
    return schema | {
        "properties": {name: schema["properties"][name] for name in names},
        "required": [name for name in names if name in required],
    }
