"""A worker's copies of the files that a job is given, and the files that the job returns."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

from toolcell.errors import ToolcellError
from toolcell.runners.job import Job, JobFile
from toolcell_jail.outputs import Outputs, OverLimit, is_link_to
from toolcell_jail.protocol import CHUNK_SIZE

Links = dict[str, str]  # from the working directory to the tool's files
Stamp = tuple[int, int, int]  # inode, size and time of the last write


class FileCopies:
    """A folder of copies, which can tell what has changed since they were saved."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths: dict[str, Stamp | None] = {}
        self._folders: dict[str, Stamp | None] = {}

    async def save(self, job: Job, files: Mapping[str, JobFile]) -> None:
        """`files` are by their path in the folder."""
        for relative, file in files.items():
            path = self.folder / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as copy:
                async for chunk in job.hooks.read(file):
                    await asyncio.to_thread(copy.write, chunk)
        for parent, _, names in os.walk(self.folder):
            self._folders[parent] = backdate(parent)
            self.paths |= {f"{parent}/{name}": backdate(f"{parent}/{name}") for name in names}

    def is_as_given(self, path: str) -> bool:
        return path in self.paths and stamp_of(path) == self.paths[path]

    @property
    def untouched(self) -> bool:
        """A quick test. If it fails, perhaps only a cache or a temporary file was made."""
        stamps = self.paths | self._folders
        return list(map(stamp_of, stamps)) == list(stamps.values())

    def has_changed(self) -> bool:
        if not all(map(self.is_as_given, self.paths)):
            return True
        added = Outputs(0, self.is_as_given, lambda _: False, str(self.folder))
        try:
            added.collect([str(self.folder)], ())
        except OverLimit:
            return True
        return bool(added.warnings)


def find_outputs(
    most: int,
    home: Path,
    work: Path | None,
    given: list[FileCopies],
    links: Links,
    inputs: Iterable[str],
) -> Outputs:
    """`links` lead from `work` to the tool's files. `inputs` are the paths in its arguments."""

    def is_as_given(path: str) -> bool:
        if path in links:
            return is_link_to(path, links[path])
        return any(files.is_as_given(path) for files in given)

    inside = f"{home.resolve()}/"
    found = Outputs(most, is_as_given, lambda path: path.startswith(inside), str(home))
    folders = (work, *(files.folder for files in given))
    try:
        found.collect((str(folder) for folder in folders if folder and folder.exists()), inputs)
    except OverLimit as error:
        message = f"The tool passed the limit of {error}."
        raise ToolcellError("resource_limit", message, {"limit": "output_files"}) from error
    return found


async def chunks_of(path: str) -> AsyncIterator[bytes]:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < CHUNK_SIZE:  # not worth a thread
            yield file.read()
            return
        while chunk := await asyncio.to_thread(file.read, CHUNK_SIZE):
            yield chunk


def backdate(path: str) -> Stamp | None:
    """File times are coarse, so a write that came at once might otherwise not show."""
    earlier = time.time() - 5
    os.utime(path, (earlier, earlier))
    return stamp_of(path)


def stamp_of(path: str) -> Stamp | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
