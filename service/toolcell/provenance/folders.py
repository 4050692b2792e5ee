"""Each caller's folder: the names under which its runs find stored files.

A change is made against the files that its run was given. So if two runs write one name, the later
file gets a name of its own, and neither is lost.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace
from itertools import count
from pathlib import PurePosixPath
from typing import Final, NamedTuple, Self

from sqlalchemy import (
    Connection,
    Select,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from toolcell.caller import Caller
from toolcell.provenance import graph
from toolcell.provenance.files import File, select_files, to_file
from toolcell.store.database import Database, matching, upsert
from toolcell.store.tables import files, folder_files, folders

MAX_NAME_BYTES: Final = 255
_LOG_ENDING: Final = re.compile(r"(?<=[^/])(?:[-.]wal|-shm|-journal)\Z")  # of SQLite and DuckDB

_SAME_FOLDER: Final = (folders.c.workspace == folder_files.c.workspace) & (
    folders.c.owner == folder_files.c.owner
)
_OWN: Final = matching(folder_files.c.workspace, folder_files.c.owner)
_IN_VIEW: Final = _OWN & folder_files.c.path.is_not(None)
_IDS: Final = select(folder_files.c.path, folder_files.c.file_id).where(_IN_VIEW)
_LISTING: Final = (
    select(files.c.id, files.c.path, files.c.size, files.c.digest, files.c.created_at)
    .join_from(folder_files, files, files.c.id == folder_files.c.file_id)
    .where(_IN_VIEW)
)


class Listed(NamedTuple):
    id: str
    path: str
    size: int
    digest: str
    created_at: int


@dataclass(frozen=True, slots=True)
class Folder:
    workspace: str
    owner: str
    expires_at: int | None  # when its session does

    @classmethod
    def of(cls, caller: Caller) -> Self:
        """A token has one folder, whether a person or a model is behind it."""
        expires_at = caller.expires_at if caller.session else None
        return cls(caller.workspace, _owner(caller.actor), expires_at)

    @classmethod
    def of_actor(cls, admin: Caller, actor: str) -> Self:
        """Only for listing, since it does not know when a session ends."""
        admin.require("administer")
        return cls(admin.workspace, _owner(actor), None)

    async def listing(self, database: Database) -> dict[str, Listed]:
        """By path. Every run asks for this, so it reads no more than is laid out."""
        rows = await database.rows(_LISTING, **self._key)
        return {file.path: file for file in map(Listed._make, rows)}

    def files(self, connection: Connection) -> dict[str, File]:
        """By path, oldest first. Their labels leave out later marks."""
        query = select_files().join_from(folder_files, files, files.c.id == folder_files.c.file_id)
        rows = connection.execute(query.where(_IN_VIEW).order_by(files.c.id), self._key)
        return {row.path: to_file(row) for row in rows}

    def add_upload(self, connection: Connection, file: File, most: int) -> str | None:
        """Put it in place of any file of its name. Says why, if it cannot go there."""
        self._lock(connection)
        path = folder_files.c.path
        beneath = func.substr(path, 1, len(file.path) + 1) == f"{file.path}/"
        found = self._ids(connection, _IDS.where((path == file.path) | beneath))
        if found.keys() - {file.path}:
            return "a directory there has that name"
        held = connection.scalar(select(func.count(path)).where(_IN_VIEW), self._key) or 0
        if not found and held >= most:
            return f"that holds the limit of {most:,} files"
        if not self.expires_at:  # two uploads may share a name by chance, so the first must last
            uploads = select(files.c.id).filter_by(kind="upload", id=found.get(file.path))
            release(connection, connection.scalars(uploads).all())
        self._swap(connection, found.values(), [file])
        return None

    def change(
        self,
        connection: Connection,
        given: Mapping[str, Listed],
        written: list[File],
        removed: Collection[str],
    ) -> list[File]:
        """Apply what a run did to the files that it was `given`. Returns `written` as named now."""
        self._lock(connection)
        current = self._ids(connection)
        touched = {*removed, *(file.path for file in written)}
        contested = _contested_databases(given, current, touched)
        gone = [
            current.pop(path)
            for path in touched & given.keys()
            if current.get(path) == given[path].id and _without_log(path) not in contested
        ]
        taken = _Names([*current, *contested])
        wanted = _Names(file.path for file in written)
        aside = {path: taken.free_path(path, wanted) for path in contested}
        with_logs = {_without_log(file.path) for file in written if _LOG_ENDING.search(file.path)}

        def new_path(path: str) -> str:
            if (database := _without_log(path)) not in aside:
                return taken.free_path(path, wanted)
            name = PurePosixPath(path).name  # in a directory, a log keeps the name that it needs
            return f"{aside[database]}/{name}" if database in with_logs else aside[database]

        placed = [replace(file, path=new_path(file.path)) for file in written]
        self._swap(connection, gone, placed)
        return placed

    def set_aside(self, connection: Connection, ids: Collection[str]) -> None:
        self._lock(connection)
        rows = [self._key | {"path": None, "file_id": file_id} for file_id in ids]
        connection.execute(insert(folder_files), rows)

    @property
    def _key(self) -> dict[str, str]:
        return {"workspace": self.workspace, "owner": self.owner}

    def _ids(self, connection: Connection, query: Select[str, str] = _IDS) -> dict[str, str]:
        return {row.path: row.file_id for row in connection.execute(query, self._key)}

    def _lock(self, connection: Connection) -> None:
        """Makes replicas change one folder in turn."""
        row = self._key | {"expires_at": self.expires_at}
        upsert(connection, folders, row, expires_at=self.expires_at)

    def _swap(self, connection: Connection, gone: Collection[str], added: list[File]) -> None:
        for ids in graph.batches(gone):
            # They stay without a path, so that their contents can go once the room is needed.
            change = update(folder_files).values(path=None)
            connection.execute(change.where(folder_files.c.file_id.in_(ids)))
        if added:
            rows = [self._key | {"path": file.path, "file_id": file.id} for file in added]
            connection.execute(insert(folder_files), rows)


def _contested_databases(
    given: Mapping[str, Listed], current: Mapping[str, str], touched: Set[str]
) -> set[str]:
    """Those that a run and another both changed. One's log would ruin the other's file."""
    paths = {*current, *given, *touched}
    with_logs = paths & {_without_log(path) for path in paths if _LOG_ENDING.search(path)}
    if not with_logs:
        return set()
    before = {path: file.id for path, file in given.items()}
    changed = (path for path, _ in before.items() ^ current.items())
    return with_logs.intersection(map(_without_log, changed), map(_without_log, touched))


def _without_log(path: str) -> str:
    return _LOG_ENDING.sub("", path)


def _owner(actor: str) -> str:
    behind = actor.removeprefix("agent:").removeprefix("code@")
    return behind if ":" in behind else actor


class _Names:
    """Paths of files, with the directories that they imply."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._files = set(paths)
        self._all = self._files | {each for path in self._files for each in directories_of(path)}

    def free_path(self, path: str, wanted: "_Names") -> str:
        """The path itself, or one like `report (2).md` that is neither here nor `wanted`."""
        blocked = next((each for each in directories_of(path) if each in self._files), path)
        if blocked not in self._all:
            return path
        others = (_numbered(blocked, number) for number in count(2))
        free = next(each for each in others if each not in self._all and each not in wanted._all)
        if blocked == path:
            self._all.add(free)
        return free + path[len(blocked) :]


def directories_of(path: str) -> list[str]:
    return [path[:at] for at, mark in enumerate(path) if mark == "/"] if "/" in path else []


def _numbered(path: str, number: int) -> str:
    parts = PurePosixPath(path)
    ending = f" ({number}){parts.suffix[:20]}"
    stem = parts.stem.encode()[: MAX_NAME_BYTES - len(ending.encode())].decode(errors="ignore")
    return str(parts.with_name(stem + ending))


def replaced(connection: Connection, author: Caller, most: int) -> list[tuple[str, int]]:
    """The ids and sizes of its files that have lost their names in any folder, oldest first."""
    query = select(files.c.id, files.c.size).where(
        files.c.id == folder_files.c.file_id,
        files.c.author == author.actor,
        files.c.blob_id.is_not(None),
        folder_files.c.workspace == author.workspace,
        folder_files.c.path.is_(None),
    )
    return list(connection.execute(query.order_by(files.c.id).limit(most)).tuples())


def release(connection: Connection, ids: Collection[str]) -> None:
    """Their folder forgets these files, which then last until they are deleted."""
    connection.execute(delete(folder_files).where(folder_files.c.file_id.in_(ids)))


def used_by_others(connection: Connection, ids: Collection[str]) -> set[str]:
    """Those of these files that a caller other than their folder's owner has drawn on."""
    query = select(folder_files.c.file_id, folder_files.c.owner)
    used = set()
    for file_id, owner in connection.execute(query.where(folder_files.c.file_id.in_(ids))).all():
        children = graph.select_children(file_id).subquery()
        actors = connection.scalars(select(children.c[1]).distinct())
        if any(actor and _owner(actor) != owner for actor in actors):
            used.add(file_id)
    return used


def files_of_ended_folders(connection: Connection, cutoff: int) -> list[str]:
    """The ids of all that is or was in the folder of a session that expired before `cutoff`."""
    query = select(folder_files.c.file_id).join(folders, _SAME_FOLDER)
    return list(connection.scalars(query.where(folders.c.expires_at < cutoff)))


def forget_ended_folders(connection: Connection, cutoff: int) -> None:
    is_empty = ~exists().where(_SAME_FOLDER)
    connection.execute(delete(folders).where(folders.c.expires_at < cutoff, is_empty))
