"""The hooks of jobs that prepare a snapshot. They give no answer that belongs to one call."""

from collections.abc import AsyncIterator
from typing import Any

from toolcell.errors import ToolcellError
from toolcell.runners.job import Hooks, Job, JobFile


def count_as_read(job: Job, paths: frozenset[str]) -> None:
    """Give a job the labels of these files of its tool, which a snapshot read in its place."""
    for file in job.program.files:
        if file.path in paths:
            job.hooks.read(file)


class LoadingHooks:
    """Loading may read the tool's own files."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self.paths: set[str] = set()

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        self.paths.add(file.path)
        return self._hooks.read(file)

    async def keep(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        raise ToolcellError("execution_failed", "It writes a file as it loads.")

    def progress(self, message: str, percent: float | None) -> None:
        raise ToolcellError("execution_failed", "It reports progress as it loads.")

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        raise ToolcellError("execution_failed", "It makes a request as it loads.")


class RehearsalHooks(LoadingHooks):
    """Once it has loaded, it may read only the files whose labels every call gets: `paths`."""

    def __init__(self, hooks: Hooks, read: frozenset[str], is_loading: bool) -> None:
        super().__init__(hooks)
        self.paths.update(read)
        self._is_loading = is_loading

    def read(self, file: JobFile) -> AsyncIterator[bytes]:
        if not (self._is_loading or file.path in self.paths):
            raise ToolcellError("execution_failed", "It reads a file that loading did not.")
        return super().read(file)

    def progress(self, message: str, percent: float | None) -> None: ...

    async def request(self, head: dict[str, Any], body: bytes) -> tuple[dict[str, Any], bytes]:
        """The guest says that it has loaded. If it says so late, calls only get more labels."""
        if not self._is_loading:
            return await super().request(head, body)
        self._is_loading = False
        return {}, b""
