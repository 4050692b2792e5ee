"""Running a job so that no secret is in anything that comes back from it."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.redaction import Redactor
from toolcell.runners.job import Hooks, Job, JobFile, Outcome, Runner

MASK: Final = "[secret]"


class Masker(Redactor):
    def __init__(self, secrets: Iterable[str]) -> None:
        super().__init__(secrets, MASK)

    async def run(self, runner: Runner, job: Job) -> Outcome:
        outcome = await runner.run(replace(job, hooks=_MaskedHooks(job.hooks, self)))
        with suppress(ValueError):  # then the call fails, and its result is not kept
            outcome.result = jsontext.dumps(self.value(jsontext.loads(outcome.result)))
        if error := outcome.error:
            message, details = self.text(error.message), self.value(error.details)
            outcome.error = ToolcellError(
                error.code, message, details, status=error.status, retryable=error.retryable
            )
        outcome.trace, outcome.logs = self.text(outcome.trace), self.text(outcome.logs)
        outcome.warnings, outcome.probes = self.value([outcome.warnings, outcome.probes])
        return outcome


class _MaskedHooks:
    def __init__(self, hooks: Hooks, masker: Masker) -> None:
        self._hooks, self._masker = hooks, masker

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        return self._hooks.read(file)

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        await self._hooks.keep(self._masker.text(path), self._masker.stream(chunks))

    def progress(self, message: str, percent: float | None) -> None:
        self._hooks.progress(self._masker.text(message), percent)

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        raise ToolcellError("grant_required", "A tool that takes a secret has no connections.")
