"""Running a manifest's tests on a draft, before it can become a version."""

import time

from msgspec.structs import replace

from toolcell import admission, jsontext
from toolcell.calls.pipeline import CallPipeline
from toolcell.errors import ToolcellError
from toolcell.schema import cpu_limit
from toolcell.schema.examples import sample_arguments
from toolcell.submit.draft import Draft
from toolcell.submit.manifest.export import MADE_UP
from toolcell.submit.manifest.model import Example, Manifest
from toolcell.tools.version import Tested, Version


async def run_tests(draft: Draft, manifest: Manifest, calls: CallPipeline, total_ms: int) -> None:
    """Note each test in the draft's build, or raise at the first that fails."""
    version, deadline = draft.as_version(), time.monotonic() + total_ms / 1000
    tests = []
    for test in manifest.tests:
        if time.monotonic() > deadline:
            raise ToolcellError("timeout", f"The manifest's tests took more than {total_ms} ms.")
        ran, note = await _run_test(test, draft, version, calls)
        tests.append(Tested(test.name[:200], test.kind, ran, note))
    warnings = [
        f"The test {test.name!r} was only checked against the schema, not run: {test.note}."
        for test in tests
        if not test.ran
    ]
    build = draft.build
    draft.build = replace(build, tests=tuple(tests), warnings=(*build.warnings, *warnings))
    draft.entry.detail["tests"] = {"ran": sum(test.ran for test in tests), "of": len(tests)}


async def _run_test(
    test: Example, draft: Draft, version: Version, calls: CallPipeline
) -> tuple[bool, str]:
    if test.has_mock:
        mock = jsontext.dumps(test.mock_output)
        try:
            await cpu_limit.inline_or_thread(version.validator.result, mock)
        except ToolcellError as error:
            raise _failed(test, "its mock_output does not fit result.schema", error) from error
    try:
        if not isinstance(test.input, dict):
            raise ToolcellError("invalid_input", "Arguments are an object.")
        call = await calls.tests.prepare(draft.caller, version, test.input)
    except ToolcellError as error:
        if test.kind == "valid":
            raise _failed(test, "its input does not fit the parameters", error) from error
        return True, "the schema refused its input"

    reason = calls.tests.why_untestable(version, test.input)
    if test.name == MADE_UP and not reason:
        made_up = await admission.in_thread(sample_arguments, version.contract.input_schema)
        reason = "its input is not a real example" if test.input == made_up else None
    if reason and test.kind == "invalid":
        raise _failed(test, f"its input fits the parameters, and it cannot be run, as {reason}")
    if reason:
        return False, reason

    draft.outcome = outcome = await calls.tests.run(call, draft)
    failure = outcome.error
    if failure and failure.code == "jail_violation":
        failure.details["test"] = test.name[:200]
        raise failure
    if test.kind == "valid":
        if failure:
            raise _failed(test, f"the call ended in {failure.code}", failure)
        return True, "its result fits the schema"
    if failure and outcome.finished and failure.code in ("execution_failed", "invalid_input"):
        return True, "the tool refused its input"
    raise _failed(test, "it is of the kind `invalid`, but its input was not refused", failure)


def _failed(test: Example, how: str, cause: ToolcellError | None = None) -> ToolcellError:
    name = test.name[:200]
    message = f"The manifest's test {name!r} failed: {how}. {cause.message if cause else ''}"
    details = {"test": name, "cause": cause and cause.to_json()}
    return ToolcellError("definition_load_error", message.strip(), details)
