"""The settings that a package gives one call. No secret among them is in what comes back."""

from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from msgspec.structs import replace

from toolcell import admission, jsontext
from toolcell.errors import ToolcellError
from toolcell.redaction import Redactor
from toolcell.runners.job import Hooks, Job, JobFile, Outcome, Runner

MASK: Final = "[secret]"


@dataclass(frozen=True, slots=True)
class CallSettings:
    values: dict[str, Any]
    secret: Collection[str] = ()  # the names of those that are

    def described(self) -> list[dict[str, Any]]:
        """As an approver sees arguments."""
        common = {"labels": [], "origin": "setting", "static": True}
        return [
            {"name": name, "value": MASK if name in self.secret else value, **common}
            for name, value in self.values.items()
        ]

    def run(self, runner: Runner, job: Job) -> Awaitable[Outcome]:
        if self.values:
            given = jsontext.loads_stored(job.arguments)
            job = replace(job, arguments=jsontext.dumps(given | self.values))
        return self._run_masked(runner, job) if self.secret else runner.run(job)

    async def _run_masked(self, runner: Runner, job: Job) -> Outcome:
        masker = Redactor([self.values[name] for name in self.secret], MASK)
        outcome = await runner.run(replace(job, hooks=_MaskedHooks(job.hooks, masker)))
        await admission.in_thread(_mask, outcome, masker)
        return outcome


NO_SETTINGS: Final = CallSettings({})


def _mask(outcome: Outcome, masker: Redactor) -> None:
    with suppress(ValueError):  # then the call fails, and its result is not kept
        outcome.result = jsontext.dumps(masker.value(jsontext.loads(outcome.result)))
    if error := outcome.error:
        message, details = masker.text(error.message), masker.value(error.details)
        outcome.error = ToolcellError(
            error.code, message, details, status=error.status, retryable=error.retryable
        )
    outcome.trace, outcome.logs = masker.text(outcome.trace), masker.text(outcome.logs)
    outcome.warnings, outcome.probes = masker.value([outcome.warnings, outcome.probes])


class _MaskedHooks:
    def __init__(self, hooks: Hooks, masker: Redactor) -> None:
        self._hooks, self._masker = hooks, masker

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        return self._hooks.read(file)

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        await self._hooks.keep(self._masker.text(path), self._masker.stream(chunks))

    def progress(self, message: str, percent: float | None) -> None:
        self._hooks.progress(self._masker.text(message), percent)

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        raise ToolcellError("grant_required", "A tool that takes a secret makes no requests.")
