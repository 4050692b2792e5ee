"""`toolcell check`: try a tool or a package on a throw-away service, through the real pipeline."""

import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Literal

from toolcell.caller import operator
from toolcell.calls.request import CallRequest
from toolcell.enums import LauncherChoice
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.packages.folder import Push
from toolcell.policy import Policy
from toolcell.schema.examples import sample_arguments
from toolcell.service import Service, Settings, open_service
from toolcell.submit.manifest.export import MADE_UP, with_unknown_field
from toolcell.submit.request import Submission
from toolcell.tools.version import Version

# `open` is for what only a real service, a real example or an approval can settle.
CheckStatus = Literal["verified", "dry_run", "open", "failed", "needless"]

_AUTHOR = operator(name="check")
_WRONG_VALUES: tuple[Any, ...] = ({"no such field": []}, "text", [[]])


class CheckResult(View):
    check: str
    standing: CheckStatus
    note: str


class ToolReport(View):
    name: str
    runner: str
    mode: str
    findings: list[CheckResult]


class Report(View):
    ok: bool
    tools: list[ToolReport]
    warnings: list[str]


async def check(body: dict[str, Any], policy: Policy, jail: LauncherChoice) -> Report:
    """`body` is that of a submit or of a push. Raises if it would be refused."""
    sent = Submission.parse(body) if "source" in body else Push.parse(body)
    with tempfile.TemporaryDirectory(prefix="toolcell-check-") as folder:
        settings = Settings(Path(folder), policy, jail)
        async with open_service(settings, background=False) as service:
            versions, warnings = await _install(service, sent)
            tools = [await _Trial(service, version).report() for version in versions]
    failed = any(finding.standing == "failed" for tool in tools for finding in tool.findings)
    return Report(ok=not failed, tools=tools, warnings=warnings)


async def _install(service: Service, sent: Submission | Push) -> tuple[list[Version], list[str]]:
    try:
        if isinstance(sent, Submission):
            version, _ = await service.submitter.submit(_AUTHOR, sent)
            return [version], list(version.build.warnings)
        package = await service.installer.push(_AUTHOR, sent)
    except ToolcellError as error:
        error.details.pop("record_id", None)  # that record goes with the folder
        if wanted := error.details.get("dependencies"):
            error.message = (
                f"Nothing was checked: on a real service an admin must allow {', '.join(wanted)}. "
                "To check it here, give a --policy that lists it under [dependencies]."
            )
        raise
    names = [tool.name for tool in package.tools + package.actions]
    return [await service.catalog.current(_AUTHOR, name) for name in names], package.warnings


class _Trial:
    def __init__(self, service: Service, version: Version) -> None:
        self._calls = service.calls
        self._version, self._contract = version, version.contract
        self._tests = (version.contract.manifest or {}).get("tests", [])
        examples = [
            t["input"] for t in self._tests if t["kind"] == "valid" and t["name"] != MADE_UP
        ]
        self._made_up = not examples and bool(self._contract.parameters)
        self._example = examples[0] if examples else sample_arguments(self._contract.input_schema)

    async def report(self) -> ToolReport:
        return ToolReport(
            name=self._version.name,
            runner=self._version.runner,
            mode=self._contract.strictest_mode,
            findings=[
                CheckResult(check=check, standing=standing, note=note)
                async for check, standing, note in self._findings()
            ],
        )

    async def _findings(self) -> AsyncIterator[tuple[str, CheckStatus, str]]:
        for test in self._version.build.tests:
            note = test.note if test.ran else f"its input fits, but {test.note}"
            yield f"test {test.name!r}", "verified" if test.ran else "dry_run", note
        standing, note, error = await self._valid_call()
        yield "valid call", standing, note
        yield "output shape", *self._output_shape(standing, error)
        yield "invalid call", *await self._invalid_call()
        yield "unknown field", *await self._refused(with_unknown_field(self._example or {}))
        yield "approval gate", *await self._gate()

    async def _valid_call(self) -> tuple[CheckStatus, str, str | None]:
        example = self._example
        if example is None:
            return "open", "no arguments could be made up; add `Field(examples=[...])`", None
        mode = self._contract.guards_for(example.get("action")).mode
        reason = self._calls.tests.why_untestable(self._version, example)
        if mode != "read_only":
            reason = reason or f"a {mode} call runs only after an approval"
        error = await self._call(example, dry_run=reason is not None)
        if error is None:
            if reason:
                return "dry_run", f"it passes every check, but {reason}", None
            return "verified", "it ran" + (" on made-up arguments" if self._made_up else ""), None
        code = error["code"]
        if reason and code in ("grant_required", "forbidden"):
            return "open", reason, code
        if self._made_up and code in ("execution_failed", "invalid_input"):
            return "open", f"{error['message']} The arguments were made up; add a manifest.", code
        return "failed", error["message"], code

    def _output_shape(self, valid_call: CheckStatus, error: str | None) -> tuple[CheckStatus, str]:
        if error == "invalid_output":
            return "failed", "the result does not fit its schema"
        if not self._contract.output_schema.keys() - {"description"}:
            return "open", "the result has no schema; annotate it"
        tests = self._version.build.tests
        if valid_call == "verified" or any(test.ran and test.kind == "valid" for test in tests):
            return "verified", "a real result fits the schema"
        if any("mock_output" in test for test in self._tests):
            return "dry_run", "only a mock_output was checked against the schema"
        return "open", "no call has given a result"

    async def _invalid_call(self) -> tuple[CheckStatus, str]:
        example = self._example or {}
        if required := self._contract.input_schema["required"]:
            return await self._refused({k: v for k, v in example.items() if k != required[0]})
        for name in self._contract.parameters:
            for wrong in _WRONG_VALUES:
                try:
                    self._version.validator.arguments(example | {name: wrong})
                except ToolcellError:
                    return await self._refused(example | {name: wrong})
        return "needless", "no parameter is required or refuses a value"

    async def _refused(self, arguments: dict[str, Any]) -> tuple[CheckStatus, str]:
        error = await self._call(arguments, dry_run=True)
        if error and error["code"] == "invalid_input":
            return "verified", f"refused ({error['message'].partition(' Valid names')[0]})"
        if error and error["code"] == "grant_required":
            return "open", "it needs its connections"
        return "failed", error["message"] if error else "it was not refused"

    async def _gate(self) -> tuple[CheckStatus, str]:
        contract, example = self._contract, self._example
        if contract.strictest_mode == "read_only":
            return "needless", "the tool is read_only"
        if example is not None and contract.actions:
            gated = next(
                name for name, guards in contract.actions.items() if guards.mode != "read_only"
            )
            example = example | {"action": gated}
        if example is None:
            return "open", "it needs valid arguments"
        keyless, keyed = await self._call(example), await self._call(example, key=self._version.id)
        if not keyless or not keyed:
            return "failed", "the call ran without an approval"
        if (keyless["code"], keyed["code"]) == ("idempotency_key_required", "approval_required"):
            return "verified", "it needs an idempotency key, and then waits for an approver"
        return "open", f"the call did not reach the gate: {keyed['message']}"

    async def _call(
        self, arguments: dict[str, Any], *, dry_run: bool = False, key: str | None = None
    ) -> dict[str, Any] | None:
        """The error, if there is one."""
        request = CallRequest(arguments=arguments, dry_run=dry_run)
        reply = await self._calls.call(_AUTHOR, self._version.name, request, key)
        return reply.json().get("error")
