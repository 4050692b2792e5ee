"""Uploading, downloading, listing and deleting files."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator, Callable, MutableMapping
from dataclasses import replace
from itertools import accumulate
from typing import Final, NamedTuple

from cachetools import TTLCache
from sqlalchemy import Connection, func, select

from toolcell import admission
from toolcell.audit.retention import drop_contents, needed_by_approvals
from toolcell.audit.writer import Entry, RecordWriter
from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import Page, page_of
from toolcell.policy import MB, Policy
from toolcell.provenance import folders, graph, labels
from toolcell.provenance.files import (
    File,
    FileView,
    add_file,
    current_files,
    find_file,
    kept_blob,
    new_file,
)
from toolcell.provenance.folders import Folder
from toolcell.store import blobs
from toolcell.store.blob_writer import Batch, BlobWriter
from toolcell.store.ids import DAY_MS, now_ms
from toolcell.store.tables import files

_DROPPED_AT_ONCE: Final = 500


class Uploaded(NamedTuple):
    file: File
    warnings: list[str]


class Files:
    def __init__(self, record: RecordWriter, policy: Policy, blob_writer: BlobWriter) -> None:
        self._record = record
        self._database = record.database
        self._limit_mb = policy.limits.file_mb
        self._most_in_folder = policy.quotas.folder_files
        self._folder_days = policy.sessions.folder_days
        self._blob_writer = blob_writer
        blob_writer.reclaim = self._drop_replaced
        # So that paging through a large file does not read all of it for each page.
        self._intact: MutableMapping[str, bool] = TTLCache(maxsize=1000, ttl=600)

    async def upload(
        self,
        caller: Caller,
        name: str,
        stream: AsyncIterator[bytes],
        *,
        marked_fluid: bool = False,
        stated_size: int = 0,
        made_from: Callable[[], tuple[list[str], labels.Labels]] | None = None,
        folder: Folder | None = None,
    ) -> Uploaded:
        """`made_from` is for running code: the nodes and labels that it has drawn on by then."""
        caller.require("call tools")
        admission.count_against_rate()
        if not is_a_file_name(name):
            message = (
                "`name` must be a file name of up to 255 bytes, with no folder. "
                "A run can move the file into one, or unpack an archive."
            )
            raise ToolcellError("invalid_request", message)
        self._check_size(stated_size)
        self._record.quotas.admit(caller)
        batch = self._blob_writer.batch(caller)
        if stated_size > blobs.CHUNK_SIZE:  # only to refuse early: each chunk is checked too
            await asyncio.to_thread(batch.make_room, stated_size)
        try:
            blob = await batch.put(self._bounded(stream))
            own = labels.supplied_by(caller, marked_fluid=marked_fluid)
            parents, inherited = made_from() if made_from else ([], own)
            file = new_file(caller, "upload", name, blob, labels.join(own, inherited))
            warnings = await asyncio.to_thread(self._register, file, batch, parents, folder)
        except BaseException:
            await batch.discard()
            raise
        return Uploaded(file, warnings)

    def in_folder(self, caller: Caller, folder: Folder) -> list[File]:
        """By path."""
        caller.require("call tools")
        with self._database.read() as connection:
            marks, found = graph.Marks(connection, caller.workspace), folder.files(connection)
            by_path = (found[path] for path in sorted(found))
            return [replace(each, labels=marks.apply(each.id, each.labels)) for each in by_path]

    def drop_ended_folders(self) -> None:
        """A session's folder goes some days after it, with the contents of all that it has held."""
        cutoff = now_ms() - self._folder_days * DAY_MS
        with self._database.read() as connection:
            ended = folders.files_of_ended_folders(connection, cutoff)
        for ids in graph.batches(ended):
            self._drop_unneeded(ids)
        with self._database.write() as connection:
            folders.forget_ended_folders(connection, cutoff)

    def set_aside(self, caller: Caller, ids: list[str]) -> None:
        """Let these go once the caller needs the room, as if a run had replaced them."""
        with self._database.write() as connection:
            Folder.of(caller).set_aside(connection, ids)

    def _drop_replaced(self, caller: Caller, size: int) -> bool:
        """Give up about `size` bytes of the caller's oldest files that have no name in a folder."""
        with self._database.read() as connection:
            replaced = folders.replaced(connection, caller, _DROPPED_AT_ONCE)
        totals = list(accumulate(file_size for _, file_size in replaced))
        ids, enough = [file_id for file_id, _ in replaced], bisect_left(totals, size) + 1
        for some in (ids[:enough], ids[enough:]):
            if some and self._drop_unneeded(some):
                self._blob_writer.sweep()
                return True
        return False

    def _drop_unneeded(self, ids: list[str]) -> bool:
        """One that another caller has used only leaves the folder. False if approvals need all."""
        with self._database.read() as connection:
            shared = folders.used_by_others(connection, ids)
        with self._database.write() as connection:
            unneeded = set(ids) - needed_by_approvals(connection, ids).keys()
            folders.release(connection, shared)
            drop_contents(connection, self._blob_writer, unneeded - shared)
        return bool(unneeded)

    def find(self, caller: Caller, file_id: str) -> File:
        with self._database.read() as connection:
            return find_file(connection, caller, file_id)

    def page(
        self, caller: Caller, after: str = "", limit: int = 100, actor: str = ""
    ) -> Page[FileView]:
        """The uploads and outputs that this caller could delete, oldest first."""
        caller.require("call tools")
        query = select(files.c.id).filter_by(workspace=caller.workspace, version_id=None)
        query = query.where(files.c.blob_id.is_not(None), files.c.kind != "run", files.c.id > after)
        if actor:
            query = query.where(files.c.author == actor)
        if caller.role == "agent":
            query = query.where(files.c.author == caller.actor)
        elif caller.role != "admin":  # not by LIKE, which ignores case in SQLite
            ending = func.substr(files.c.author, func.length(files.c.author) - len(caller.actor))
            own = files.c.author.in_((caller.actor, f"agent:{caller.actor}"))
            query = query.where(own | (ending == f"@{caller.actor}"))
        with self._database.read() as connection:
            ids = connection.scalars(query.order_by(files.c.id).limit(limit + 1)).all()
            found = sorted(current_files(connection, "id", ids), key=lambda file: file.id)
        return page_of([file.view() for file in found], limit)

    async def check(self, file: File) -> None:
        """Raises unless the contents are there and match their digest."""
        blob = kept_blob(file)

        def read_through() -> None:
            with self._database.read() as connection:
                if not blobs.is_intact(connection, blob):
                    kept_blob(*current_files(connection, "id", [file.id]))  # deleted meanwhile?
                    raise blobs.damaged(blob)

        if blob.id not in self._intact:
            # One large file at a time, or a caller could hold every connection to the database.
            off_loop = admission.in_thread if blob.size > blobs.CHUNK_SIZE else asyncio.to_thread
            await off_loop(read_through)
            self._intact[blob.id] = True

    async def contents(self, file: File, offset: int = 0) -> AsyncIterator[bytes]:
        await self.check(file)
        try:
            async for data in blobs.stream(self._database, kept_blob(file), offset):
                yield data
        except ToolcellError:
            self._intact.pop(kept_blob(file).id, None)
            raise

    def delete(self, caller: Caller, file_id: str) -> File:
        """Drop a file's contents. Its row, its labels and its lineage stay."""
        with self._record.transaction() as transaction:
            connection = transaction.connection
            file = find_file(connection, caller, file_id)
            _check_may_delete(connection, caller, file)
            if drop_contents(connection, self._blob_writer, [file.id]):
                transaction.add(Entry("delete_file", caller.workspace, caller.actor, _detail(file)))
        if file.blob_id:
            self._blob_writer.discard(file.blob_id)
        return self.find(caller, file_id)

    def _register(
        self, file: File, batch: Batch, parents: list[str], folder: Folder | None
    ) -> list[str]:
        entry = Entry("upload", file.workspace, file.author, _detail(file))
        entry.labels = labels.to_text(file.labels)

        def commit() -> str | None:
            with self._record.transaction(bulk=min(file.size, blobs.CHUNK_SIZE)) as transaction:
                connection = transaction.connection
                # The folder before the quota, as a run locks them, or replicas would deadlock.
                why = folder.add_upload(connection, file, self._most_in_folder) if folder else None
                batch.keep(connection, checked=True)
                add_file(connection, file, parents)
                transaction.add(entry)
            return why

        why = batch.with_room(commit)
        return (
            [f"The file is stored, but runs will not find it in the folder: {why}."] if why else []
        )

    async def _bounded(self, stream: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for data in stream:
            size += len(data)
            self._check_size(size)
            yield data

    def _check_size(self, size: int) -> None:
        if size > self._limit_mb * MB:
            message = f"The file is larger than the limit of {self._limit_mb} MB."
            raise ToolcellError("invalid_request", message, status=413)


def _detail(file: File) -> dict[str, str | int]:
    return {"file": file.id, "path": file.path, "digest": file.digest, "size": file.size}


def _check_may_delete(connection: Connection, caller: Caller, file: File) -> None:
    own = file.author in (caller.actor, f"agent:{caller.actor}")
    if not (own or file.author.endswith(f"@{caller.actor}") or caller.role == "admin"):
        message = "Only a file's author, the host of that session, or an admin may delete it."
        raise ToolcellError("forbidden", message)
    if file.version_id:
        message = "This file is part of a tool's version, which never changes. Retire the tool."
        raise ToolcellError("forbidden", message)
    if file.kind == "run":
        raise ToolcellError("forbidden", "A run's source is part of the record, and stays with it.")
    if approval_id := needed_by_approvals(connection, [file.id]).get(file.id):
        raise ToolcellError(
            "forbidden",
            f"The open approval {approval_id} needs this file. "
            "Delete it once that call has run, been denied or expired.",
            {"approval_id": approval_id},
            status=409,
        )


def is_a_file_name(name: str) -> bool:
    is_special = name in ("", ".", "..") or not set(name).isdisjoint("/\\\0\r\n")
    return not is_special and len(name.encode()) <= 255
