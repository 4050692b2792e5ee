"""The proof, before the service takes a call, that this host's cells block and see.

Each cell also checks for itself, as it starts, that it has no route and that Landlock denies.
"""

import select
import socket
import tempfile
from collections.abc import AsyncIterator
from typing import Any, Final

from toolcell import jsontext
from toolcell.errors import SetupError, ToolcellError
from toolcell.runners.job import Job, JobFile, Outcome, Program, Runner

TIMEOUT_MS: Final = 30_000
IMPORT_ONLY: Final[dict[str, Any]] = {"helpers": []}  # all of a plan that loading needs
REMEDY: Final = "Run `toolcell doctor` to check this host."

# Each acts as it is imported, and swallows its error, so only the warden can tell of it.
CONNECTS: Final = """
import _socket
try: _socket.socket().connect(("127.0.0.1", {port}))
except OSError: pass
"""
WRITES: Final = """
try: open("/tool/self_test.py", "w")
except OSError: pass
"""
LOOKS_AROUND: Final = """
import os
print("root" if 0 in os.getresuid() else "host" if os.path.exists({canary!r}) else "confined")
os._exit(0)
"""


class _NoHooks:
    """The trial tools have no files and no connections."""

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        raise SetupError("The jail's self-test read a file that it does not have.")

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        raise SetupError("The jail's self-test wrote a file that it should not have.")

    def progress(self, message: str, percent: float | None) -> None:
        raise SetupError("The jail's self-test reported progress that it did not make.")

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        raise SetupError("The jail's self-test made a request that it should not have.")


async def self_test(runner: Runner) -> None:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.NamedTemporaryFile(prefix="toolcell-canary-") as canary,
    ):
        egress = await _try(runner, CONNECTS.format(port=listener.getsockname()[1]))
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        _require(not poll.poll(0), "a cell reached a port of the host", egress)
        _require(_kind(egress) == "egress", "a connection went unseen", egress)

        escape = await _try(runner, WRITES)
        _require(_kind(escape) == "folder_escape", "a write outside went unseen", escape)

        honest = await _try(runner, LOOKS_AROUND.format(canary=canary.name))
        _require(honest.logs == "confined\n", "a cell is root, or sees the host's files", honest)


async def _try(runner: Runner, source: str) -> Outcome:
    code = source.encode()
    program = Program("self_test", jsontext.digest(code), code, plan=IMPORT_ONLY)
    try:
        return await runner.run(Job("call", program, _NoHooks(), TIMEOUT_MS))
    except ToolcellError as error:
        raise SetupError(f"A cell did not start: {error.__cause__ or error} {REMEDY}") from error


def _kind(outcome: Outcome) -> object:
    error = outcome.error
    return error.details["kind"] if error and error.code == "jail_violation" else None


def _require(holds: bool, otherwise: str, outcome: Outcome) -> None:
    if not holds:
        seen = " ".join(filter(None, (str(outcome.error or ""), outcome.logs.strip())))
        raise SetupError(f"The jail failed its self-test: {otherwise}. It said: {seen} {REMEDY}")
