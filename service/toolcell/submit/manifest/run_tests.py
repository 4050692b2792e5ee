"""Running a manifest's tests on a draft, before it can become a version."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.runners.job import Outcome
from toolcell.schema import cpu_limit
from toolcell.schema.examples import sample_arguments
from toolcell.schema.validate import Validator
from toolcell.submit.manifest.export import MADE_UP
from toolcell.submit.manifest.model import Example, Manifest
from toolcell.tools.contract import Contract
from toolcell.tools.version import Tested

Run = Callable[[bytes], Awaitable[Outcome]]


async def run_tests(
    manifest: Manifest, contract: Contract, run: Run, *, caller: str, trusted: bool, total_ms: int
) -> tuple[Tested, ...]:
    """Raises at the first test that fails. `run` calls the draft, with no connection."""
    validator = Validator(contract.input_schema, contract.output_schema)
    deadline = time.monotonic() + total_ms / 1000
    reports = []
    for test in manifest.tests:
        if time.monotonic() > deadline:
            raise ToolcellError("timeout", f"The manifest's tests took more than {total_ms} ms.")
        reports.append(await _run_test(test, contract, validator, run, caller, trusted))
    return tuple(reports)


def why_not_run(contract: Contract, arguments: dict[str, Any], *, trusted: bool) -> str | None:
    """What keeps a call from being tried out harmlessly, if anything does."""
    mode = contract.rules_for(arguments.get("action")).mode
    if trusted and mode != "read_only":
        return f"a trusted {mode} tool runs only after an approval"
    if trusted and not contract.states_mode:
        return "it is trusted and states no mode"
    if contract.connections:
        return f"it needs the connection {', '.join(contract.connections)}"
    if contract.settings and (needed := contract.settings["required"]):
        return f"it needs the setting {', '.join(needed)}"
    if files := [name for name in contract.path_params if arguments.get(name) is not None]:
        return f"it needs a file for {', '.join(files)}"
    return None


async def _run_test(
    test: Example, contract: Contract, validator: Validator, run: Run, caller: str, trusted: bool
) -> Tested:
    def report(note: str, *, ran: bool = True) -> Tested:
        return Tested(test.name[:200], test.kind, ran, note)

    if test.has_mock and (
        mismatch := await _mismatch(caller, validator, jsontext.dumps(test.mock_output))
    ):
        raise _failed(test, "its mock_output does not fit result.schema", mismatch)
    try:
        if not isinstance(test.input, dict):
            raise ToolcellError("invalid_input", "Arguments are an object.")
        arguments = await cpu_limit.inline_or_thread(caller, validator.arguments, test.input)
    except ToolcellError as error:
        if test.kind == "valid":
            raise _failed(test, "its input does not fit the parameters", error) from error
        return report("the schema refused its input")

    reason = why_not_run(contract, arguments, trusted=trusted)
    if test.name == MADE_UP and test.input == sample_arguments(contract.input_schema):
        reason = reason or "its input is not a real example"
    if reason and test.kind == "invalid":
        raise _failed(test, f"its input fits the parameters, and it cannot be run, as {reason}")
    if reason:
        return report(reason, ran=False)

    outcome = await run(jsontext.dumps(arguments))
    failure = outcome.error or await _mismatch(caller, validator, outcome.result)
    if failure and failure.code == "jail_violation":
        failure.details["test"] = test.name[:200]
        raise failure
    if test.kind == "valid":
        if failure:
            raise _failed(test, f"the call ended in {failure.code}", failure)
        return report("its result fits the schema")
    if failure and outcome.finished and failure.code in ("execution_failed", "invalid_input"):
        return report("the tool refused its input")
    raise _failed(test, "it is of the kind `invalid`, but its input was not refused", failure)


async def _mismatch(caller: str, validator: Validator, result: bytes) -> ToolcellError | None:
    try:
        await cpu_limit.inline_or_thread(caller, validator.result, result)
    except ToolcellError as error:
        return error
    return None


def _failed(test: Example, how: str, cause: ToolcellError | None = None) -> ToolcellError:
    name = test.name[:200]
    message = f"The manifest's test {name!r} failed: {how}. {cause.message if cause else ''}"
    details = {"test": name, "cause": cause and cause.to_json()}
    return ToolcellError("definition_load_error", message.strip(), details)
