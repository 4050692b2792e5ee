"""What a run has that other calls lack: its source to store, and its caller's folder."""

import re
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial
from typing import Final

from sqlalchemy import Connection

from toolcell.audit.writer import RowBeside
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.provenance import graph
from toolcell.provenance.files import File, current_files, kept_blob, recent_run_sources
from toolcell.provenance.folders import MAX_NAME_BYTES, Folder, Listed
from toolcell.provenance.labels import Labels
from toolcell.runners.job import DATASET_FILE, JobFile, Outcome
from toolcell.store import blobs
from toolcell.store.database import Database
from toolcell.store.ids import is_older
from toolcell.tools.version import Version
from toolcell_jail import layout

_ADVICE: Final[dict[object, str]] = {
    "folder_escape": f" Uploads and earlier files are in the working directory, {layout.FOLDER}.",
    "exec": (
        " Run a script with `runpy.run_path`, and tests with `unittest.main`. "
        "Common packages need no install."
    ),
}


class Run:
    def __init__(
        self,
        database: Database,
        caller: Caller,
        version: Version,
        rows: Sequence[RowBeside],
        given: dict[str, Listed],
        most_files: int,
    ) -> None:
        self.version = version
        self.rows = rows  # its source and who wrote it, which commit with its entry
        self.given = given  # the folder as the run finds it
        self._database, self._caller, self._most_files = database, caller, most_files
        self._folder = Folder.of(caller)

    def job_files(self) -> tuple[JobFile, ...]:
        return tuple(JobFile(*file) for file in self.given.values())

    def holds(self, file: JobFile) -> bool:
        return file.path in self.given and self.given[file.path].id == file.id

    async def read(self, file: JobFile, note_read: Callable[[File], None]) -> AsyncIterator[bytes]:
        """Only a file that is opened is worth the search for an admin's later marks."""
        load = partial(current_files, column="id", values=[file.id])
        [stored] = await self._database.query(load)
        note_read(stored)
        async for data in blobs.stream(self._database, kept_blob(stored)):
            yield data

    async def labels_of_names(self) -> set[Labels]:
        """A name can say anything, so listing the folder takes the labels of all that is in it."""

        def load(connection: Connection) -> set[Labels]:
            batches = graph.batches([file.id for file in self.given.values()])
            return {file.labels for ids in batches for file in current_files(connection, "id", ids)}

        return await self._database.query(load)

    def changes_folder(self, outcome: Outcome) -> bool:
        return bool(outcome.folder.written or outcome.folder.removed)

    def check_fits(self, outcome: Outcome) -> None:
        changes = outcome.folder
        held = len((self.given.keys() - changes.removed) | set(changes.written))
        if held > max(self._most_files, len(self.given)):
            message = (
                f"The folder would hold {held:,} files, and the limit is {self._most_files:,}, so "
                "it was left as it was. Remove some, put them in one archive, or write to /tmp."
            )
            details = {"quota": "folder_files", "limit": self._most_files}
            raise ToolcellError("quota_exceeded", message, details)

    def warnings_of_strays(self, outcome: Outcome, outputs: list[File]) -> list[str]:
        """A reply lists these like any others, so the next run would look for them in vain."""
        copies, others = [], []
        for path in sorted({file.path for file in outputs} - {*outcome.folder.written}):
            if outcome.output_folders.get(path, "").startswith(layout.INPUTS):
                copies.append(path[:80])
            elif not DATASET_FILE.fullmatch(path):
                others.append(path[:80])
        lasting = f"Only files in the working directory, {layout.FOLDER}, last."
        found = {
            "Returned, but later runs will not find": others,
            "A file from `refs` is a copy. Later runs will not see what was written to": copies,
        }
        return [f"{why}: {', '.join(some[:5])}. {lasting}" for why, some in found.items() if some]

    def known(self, first_pass: str | None, read: Collection[str]) -> dict[str, Listed]:
        """`given`, less the files that came while it waited for approval and that it has not read.

        `first_pass` is an id from before that wait.
        """
        return {
            path: file
            for path, file in self.given.items()
            if not first_pass or file.id in read or is_older(file.id, first_pass)
        }

    def change_folder(
        self,
        connection: Connection,
        outcome: Outcome,
        outputs: list[File],
        known: dict[str, Listed],
    ) -> list[str]:
        """In the transaction that records the run. May rename `outputs`, and returns warnings."""
        inside = set(filter(_can_be_laid_out, outcome.folder.written))
        places = [index for index, file in enumerate(outputs) if file.path in inside]
        written = [outputs[index] for index in places]
        placed = self._folder.change(connection, known, written, outcome.folder.removed)
        warnings = [
            f"{path[:80]!r} is returned, but its name is too long for the folder."
            for path in sorted(set(outcome.folder.written) - inside)
        ]
        for index, old, new in zip(places, written, placed, strict=True):
            outputs[index] = new
            if new.path != old.path:
                warnings.append(
                    f"Another run or an upload changed {old.path!r} meanwhile, "
                    f"so this run's file is kept as {new.path!r}."
                )
        return warnings[:20]

    async def explain(self, error: ToolcellError) -> None:
        """Add what the author of one-off code must know to mend it."""
        name = error.details.get("name")
        if error.code == "fluid_to_static_sink" and error.details.get("target"):
            error.message += (
                " A run has no static slots. To pass a trusted value, submit the code as a tool."
            )
        elif error.code == "jail_violation" and "multiprocessing" in error.details.get(
            "target", ""
        ):
            error.message += " Use the default start method, `fork`, without `max_tasks_per_child`."
        elif error.code == "jail_violation" and "inner_call" not in error.details:
            error.message += _ADVICE.get(error.details.get("kind"), "")
        elif isinstance(name, str) and name.isidentifier():
            await self._explain_name(error, name)

    async def _explain_name(self, error: ToolcellError, name: str) -> None:
        word = rf"\b{name[:100]}\b"
        defines = re.compile(
            rf"{word}[\w ,)]{{0,100}}+(?::[^=\n]{{0,100}}+)?=(?!=)"
            rf"|\b(?:def|class|as|for|import) [\w ,(]{{0,100}}?{word}".encode()
        )

        def was_defined(connection: Connection) -> bool:
            sources = recent_run_sources(connection, self._caller)
            return any(map(defines.search, sources))

        if await self._database.query(was_defined):
            error.message += (
                f". An earlier run defined `{name}`, but each run starts afresh and only files "
                "last. Define or import it again, and save what is slow to make in a file."
            )


def _can_be_laid_out(path: str) -> bool:
    """A name that was not UTF-8 grows when its bytes are replaced."""
    return all(len(part.encode()) <= MAX_NAME_BYTES for part in path.split("/"))
