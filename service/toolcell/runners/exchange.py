"""One job's exchange with the guest: the JOB frame out, and the guest's untrusted frames back."""

from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from typing import Annotated, Any, Final, TypeVar

import msgspec

from toolcell import jsontext
from toolcell.errors import ToolcellError
from toolcell.policy import KB, MB, Policy
from toolcell.runners.environments.requirements import missing_module_advice
from toolcell.runners.frames import BadFrame, pack
from toolcell.runners.job import Job, Outcome, SentDatasets
from toolcell_jail import protocol

GUEST_CODES: Final = frozenset(
    {
        "definition_load_error",
        "execution_failed",
        "invalid_input",
        "invalid_output",
        "resource_limit",
    }
)
MAX_TEXT: Final = 4 * KB
MAX_TRACE: Final = 32 * KB
MAX_DETAILS: Final = 32 * KB
MAX_WARNINGS: Final = 50

# Compiled tools. They are only passed back to cells, and never loaded out here. The key has the
# requirements too, since those may have run before the compiler did.
BytecodeCache = MutableMapping[tuple[str, tuple[str, ...]], bytes]
HeadT = TypeVar("HeadT", bound=msgspec.Struct)


class _Progress(msgspec.Struct):
    message: str = ""
    percent: float | None = None


class _Result(msgspec.Struct):
    warnings: list[str] = []
    datasets: SentDatasets = ()
    loading_ms: Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)] = 0


_PLAIN_RESULT: Final = _Result()


class _Failure(msgspec.Struct):
    code: str
    message: str
    details: dict[str, Any] | None = None
    trace: str = ""


def max_body(policy: Policy) -> int:
    """The largest body that a guest has reason to send."""
    limits = policy.limits
    return max(limits.result_mb * MB, policy.connections.body_mb * MB, 16 * limits.source_kb * KB)


def timed_out(job: Job) -> ToolcellError:
    message = f"The tool passed its time limit of {job.timeout_ms} ms."
    return ToolcellError("timeout", message, {"limit": "timeout_ms"})


def garbled(error: BadFrame) -> ToolcellError:
    return ToolcellError("execution_failed", f"The tool garbled the guest's channel: {error}.")


class Exchange:
    """Send `job_frame(...)`, then pass each frame to `accept` until `outcome` is set."""

    def __init__(self, job: Job, policy: Policy, cache: BytecodeCache) -> None:
        self._job = job
        self._limits = policy.limits
        self._cache = cache
        self._key = job.program.key, job.program.requirements
        self._bytecode_due = False
        self.outcome: Outcome | None = None

    def job_frame(
        self,
        folder: str,
        inputs: Mapping[str, str],
        spill: str,
        more: Mapping[str, Any] | None = None,
        has_tool: bool = False,
    ) -> bytes:
        """The paths are as the guest sees them. It writes the files of datasets in `spill`.

        `more` is added to the head. A guest that `has_tool` is sent no code.
        """
        job, program = self._job, self._job.program
        # A compile always starts from source, so that it gives the same warnings every time.
        bytecode = self._cache.get(self._key) if job.do == "call" and not has_tool else None
        self._bytecode_due = bytecode is None and not has_tool
        code = b"" if has_tool else bytecode or program.source
        max_result = self._limits.result_mb * MB
        head = {
            "do": job.do,
            "name": program.name,
            "folder": folder,
            "code_size": len(code),
            "plan": program.plan,
            "max_result": max_result,
            **(more or {}),
        }
        # The rest is left out where it is empty, since the guest pays for each field.
        if bytecode is not None:
            head["cached"] = True
        if job.max_json:
            head["spill"] = spill, min(job.max_json, max_result)
        if inputs or job.datasets or job.connections or job.repeat or program.calls_tools:
            head.update(
                inputs=dict(inputs),
                datasets=job.datasets,
                connections=dict(job.connections),
                repeat=job.repeat,
                tools=program.calls_tools,
                max_memory=self._limits.memory_mb * MB,
            )
        return pack(protocol.JOB, head, code, job.arguments)

    async def accept(self, kind: int, head: dict[str, Any], body: bytes) -> bytes:
        """Act on a guest's frame, and return the packed frame that answers it, if any.

        Raises BadFrame, or the ToolcellError with which a hook ended the job.
        """
        # Only the very first frame is sure to have been written before any tool code ran.
        bytecode_due, self._bytecode_due = self._bytecode_due, False
        if kind == protocol.RESULT:
            self.outcome = self._result(_checked(head, _Result) if head else _PLAIN_RESULT, body)
        elif kind == protocol.FAILURE:
            self.outcome = self._failure(_checked(head, _Failure))
        elif kind == protocol.BYTECODE and bytecode_due and body:
            with suppress(ValueError):  # larger than the whole cache
                self._cache[self._key] = body
        elif kind == protocol.PROGRESS:
            progress = _checked(head, _Progress)
            self._job.hooks.progress(progress.message[:MAX_TEXT], progress.percent)
        elif kind == protocol.REQUEST:
            echoed = {"id": head.pop("id")} if type(head.get("id")) is int else {}
            head, body = await self._job.hooks.request(head, body)
            return pack(protocol.RESPONSE, head | echoed, body)
        else:
            raise BadFrame(f"a frame of kind {kind} came out of turn")
        return b""

    def _result(self, head: _Result, body: bytes) -> Outcome:
        if len(body) > self._limits.result_mb * MB:
            message = f"The result is larger than the limit of {self._limits.result_mb} MB."
            return Outcome(error=ToolcellError("resource_limit", message, {"limit": "result_mb"}))
        if head is _PLAIN_RESULT:
            return Outcome(body)
        warnings = [text[:MAX_TEXT] for text in head.warnings[:MAX_WARNINGS]]
        return Outcome(body, warnings=warnings, datasets=head.datasets, loading_ms=head.loading_ms)

    def _failure(self, head: _Failure) -> Outcome:
        if head.code not in GUEST_CODES:
            raise BadFrame("a failure carries a code that is not the tool's to give")
        details = head.details if len(jsontext.dumps(head.details)) <= MAX_DETAILS else None
        message = head.message[:MAX_TEXT]
        limit = (details or {}).get("limit")
        if head.code == "resource_limit" and limit in ("memory_mb", "scratch_mb"):
            message = f"{message.rstrip('.')}. The limit is {getattr(self._limits, limit)} MB."
        if isinstance(module := (details or {}).get("missing_module"), str):
            message += missing_module_advice(module)
        error = ToolcellError(head.code, message, details)
        return Outcome(error=error, trace=head.trace[-MAX_TRACE:])


def _checked(head: dict[str, Any], shape: type[HeadT]) -> HeadT:
    try:
        return msgspec.convert(head, shape)
    except msgspec.ValidationError as error:
        raise BadFrame(f"a frame's head is malformed: {error}") from error
