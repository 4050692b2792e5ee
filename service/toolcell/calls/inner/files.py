"""The files that pass between a call's code and its inner calls. Each has a row, like any other."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Final

import msgspec

from toolcell import admission, jsontext
from toolcell.calls.call import Call, GivenPath, Message
from toolcell.errors import ToolcellError
from toolcell.provenance.file_store import Files, is_a_file_name
from toolcell.provenance.files import File, current_files
from toolcell.provenance.folders import directories_of
from toolcell.runners.frames import BadFrame
from toolcell.runners.job import DATASET_FILE
from toolcell.store.database import Database
from toolcell_jail import layout
from toolcell_jail.protocol import CHUNK_SIZE, MAX_PASSED_FILES

_MOST_NAME_BYTES: Final = 256 << 10  # of one call's files, which a frame's head must hold
_LONGEST_PATH: Final = 800  # bytes, which leaves room for the folder that it is put in


class PutByDigest(msgspec.Struct, tag_field="inner", tag="offer"):
    name: str
    digest: str


class Put(msgspec.Struct, tag_field="inner", tag="put"):
    pass


class Get(msgspec.Struct, tag_field="inner", tag="get"):
    file: str


class PassedFiles:
    """Code can name only files that it has already read, stored here, or got from an inner call.

    They pass one at a time, so a call keeps only a few chunks in memory between its requests.
    """

    def __init__(self, database: Database, files: Files, outer: Call, most: int) -> None:
        self._database = database
        self._files, self._outer, self._most = files, outer, most
        self._caller = outer.caller.as_code()
        self._known: dict[str, File] = {}
        self._made: list[File] = []  # by the code or by its inner calls
        self._offers = 0
        self._upload: tuple[asyncio.Queue[bytes], asyncio.Task[File]] | None = None
        self._download: tuple[str, AsyncIterator[bytes]] | None = None
        self._busy = False

    async def answer(self, wanted: PutByDigest | Put | Get, body: bytes) -> Message:
        if self._busy or len(body) > CHUNK_SIZE:
            raise BadFrame("a file's chunk is too large, or came out of turn")
        self._busy = True
        try:
            if isinstance(wanted, PutByDigest):
                return await self._offer(wanted)
            return await (self._put(body) if isinstance(wanted, Put) else self._get(wanted.file))
        finally:
            self._busy = False

    def by_path(self, sent: Mapping[str, Mapping[str, str]]) -> dict[str, GivenPath]:
        """`sent` is the "files" of an inner call's head."""
        if sum(map(len, sent.values())) > MAX_PASSED_FILES:
            raise BadFrame("it passes more files than the limit")
        return {path: self._given(ids)._replace(sent_as=path) for path, ids in sent.items() if ids}

    def _given(self, ids: Mapping[str, str]) -> GivenPath:
        if (first := next(iter(ids))).endswith("/"):  # an empty directory
            _check_path(name := first.partition("/")[0])
            return GivenPath(name, {})
        # Each under its own name, by which an approver is shown it.
        files = {
            "".join(path.rpartition("/")[:2]) + file.name: file
            for path, file in zip(ids, map(self._find, ids.values()), strict=True)
        }
        for path in files if len(files) > 1 or "/" in next(iter(files)) else ():
            _check_path(path)
            if not files.keys().isdisjoint(directories_of(path)):
                raise BadFrame("it passes a file inside another")
        return GivenPath(next(iter(files)).partition("/")[0], files)

    def add_outputs(self, outputs: list[File]) -> dict[str, str]:
        """Let the code fetch these. Returns their ids by name."""
        self._made += outputs
        ids = {file.path: file.id for file in outputs}
        if sum(len(ascii(name)) + 50 for name in ids) > _MOST_NAME_BYTES:
            message = "The tool wrote too many files for an inner call. Have it write an archive."
            raise ToolcellError("resource_limit", message, {"limit": "output_files"})
        self._known.update((file.id, file) for file in outputs)
        return ids

    async def add_replayed(self, ids: list[str]) -> None:
        """Let the code fetch files that an inner call wrote in an earlier pass."""
        if ids:
            found = await self._database.query(partial(current_files, column="id", values=ids))
            self._known.update((file.id, file) for file in found)

    async def close(self) -> None:
        """Files that only passed through would fill the quota, and no reply names them."""
        await self._drop_upload()
        effects = self._outer.outermost.effects
        if effects.claimed or effects.planning:  # they show what a write is given, or are replayed
            return
        datasets = {file.id for file in self._made if DATASET_FILE.fullmatch(file.name)}
        for file_id in datasets:
            with suppress(ToolcellError):
                await asyncio.to_thread(self._files.delete, self._caller, file_id)
        if others := [file.id for file in self._made if file.id not in datasets]:
            with suppress(ToolcellError):
                await asyncio.to_thread(self._files.set_aside, self._caller, others)

    async def _drop_upload(self) -> None:
        """If the code left one unfinished."""
        if self._upload:
            task, self._upload = self._upload[1], None
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def _offer(self, offer: PutByDigest) -> Message:
        outer = self._outer
        # An unread file is no candidate: whether it matches would tell what it holds.
        for file in (*self._known.values(), *outer.files_read.values()):
            named_at_random = all(map(DATASET_FILE.fullmatch, (file.name, offer.name)))
            if file.digest == offer.digest and (file.name == offer.name or named_at_random):
                self._known[file.id] = file
                return {"file": file.id}, b""
        _check_path(offer.name)
        self._offers += 1
        if self._offers > self._most:
            message = "The code passed too many files to inner calls. Put them in one archive."
            raise ToolcellError("resource_limit", message, {"limit": "output_files"})
        await self._drop_upload()
        chunks: asyncio.Queue[bytes] = asyncio.Queue(1)
        task = asyncio.create_task(self._store(offer.name, chunks))
        admission.keep_until_done(task)
        self._upload = chunks, task
        return {}, b""

    async def _store(self, name: str, chunks: asyncio.Queue[bytes]) -> File:
        async def stream() -> AsyncIterator[bytes]:
            while chunk := await chunks.get():
                yield chunk

        made_from = self._outer.drawn_on
        stored = await self._files.upload(self._caller, name, stream(), made_from=made_from)
        self._made.append(stored.file)
        return stored.file

    async def _put(self, chunk: bytes) -> Message:
        if self._upload is None:
            raise BadFrame("a chunk belongs to no file")
        chunks, task = self._upload
        putting = asyncio.create_task(chunks.put(chunk))
        try:
            await asyncio.wait([putting, task] if chunk else [task], return_when="FIRST_COMPLETED")
        finally:
            putting.cancel()
        if not task.done():
            return {}, b""
        self._upload = None
        file = task.result()
        self._known[file.id] = file
        return {"file": file.id}, b""

    async def _get(self, file_id: str) -> Message:
        if self._download is None or self._download[0] != file_id:
            self._download = file_id, self._files.contents(self._find(file_id))
        await admission.hold(3 * CHUNK_SIZE)
        if not (chunk := await anext(self._download[1], b"")):
            self._download = None
        return {}, chunk

    def _find(self, file_id: str) -> File:
        if file_id not in self._known:
            raise BadFrame("it names a file that the call was not given")
        return self._known[file_id]


def _check_path(path: str) -> None:
    if len(path.encode()) > _LONGEST_PATH or not all(map(is_a_file_name, path.split("/"))):
        message = f"A tool cannot be given the path {path[:200]!r}. Rename it."
        raise ToolcellError("invalid_input", message)


def about_inputs(inner: Call, outer: Call) -> dict[str, Any]:
    """For a response's head, so that the code can find its own paths in what the tool did."""
    places, outcome = defaultdict(list), inner.outcome
    for place, given in inner.inputs.items():
        if given.sent_as:
            places[given.sent_as].append(f"{layout.INPUTS}/{place}")
    head: dict[str, Any] = {
        "inputs": dict(places),
        "gives_paths": b'"format":"path"' in jsontext.dumps(inner.version.contract.output_schema),
        "removed": [f"{layout.INPUTS}/{path}" for path in outcome.removed_inputs],
        # Or one agent could change the modules that another's code goes on to import.
        "writes_back": inner.version.trusted or inner.version.author == outer.version.author,
    }
    if outcome.root and outcome.root.encode() in (inner.entry.result or b""):
        head["root"] = outcome.root
    return {name: value for name, value in head.items() if value}
