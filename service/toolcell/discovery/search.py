"""Ranked search over tools: BM25 on stemmed words, in an index that each process keeps in memory.

The index only ranks. Whether a tool may be shown is asked of the database in every search.
"""

import re
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import islice
from typing import Any, Final, TypeVar

import msgspec
from sqlalchemy import Connection, Row

from toolcell.caller import Caller
from toolcell.errors import ToolcellError
from toolcell.models import View
from toolcell.schema.signature import signature
from toolcell.store.database import Database
from toolcell.tools import listing
from toolcell.tools.access import is_open_to_agents
from toolcell.tools.catalog import version_by_id
from toolcell.tools.contract import Contract, Mode
from toolcell.tools.version import live_tools, slot_settings

T = TypeVar("T")

LONGEST_QUERY: Final = 1000
_INDEXED_CHARACTERS: Final = 2000  # of each field
_SHOWN_CHARACTERS: Final = 300
_WORD = re.compile(r"[^\W_]+")
_FILLER = re.compile(r"an?|and|by|for|from|i[nst]?|me|my|o[fnr]|that|the|this|to|tools?|with")
_RANKED = """
    SELECT name FROM words WHERE words MATCH ?
    ORDER BY name = ? DESC, bm25(words, 6, 4, 2, 1), name
"""


class Match(View):
    name: str
    signature: str
    """In Python, as code calls it."""
    title: str
    description: str
    """Cut where it is long."""
    mode: Mode


class Search:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._index_of = lru_cache(maxsize=256)(_Index)

    def find(self, caller: Caller, query: str, limit: int = 10) -> list[Match]:
        """The tools that this caller can call, best first; by name for a query with no words."""
        caller.require("call tools")
        if len(query) > LONGEST_QUERY:
            message = f"A query is at most {LONGEST_QUERY} characters."
            raise ToolcellError("invalid_request", message)
        with self._database.read() as connection:
            if expression := _expression(query):
                index = self._index_of(caller.workspace)
                names = index.rank(connection, caller.session, expression, query.strip())
            else:
                names = listing.visible_names(connection, caller)
            found: list[Match] = []
            for batch in _batches(list(dict.fromkeys(names)), 2 * limit):
                found += islice(_offered(connection, caller, batch), limit - len(found))
                if len(found) >= limit:
                    break
            return found


def rank(descriptions: Mapping[str, str], query: str) -> list[str]:
    """The same ranking for a few things that are not tools, given by name."""
    if not (descriptions and (expression := _expression(query))):
        return list(descriptions)
    with closing(_empty_index()) as words:
        words.executemany("INSERT INTO words VALUES (?, '', ?, '')", descriptions.items())
        return [name for (name,) in words.execute(_RANKED, (expression, query))]


def best(items: Sequence[T], text_of: Callable[[T], str], query: str, limit: int) -> list[T]:
    """And for things that have no name of their own, such as the routes of connections."""
    ranked = rank({f"#{at}": text_of(item) for at, item in enumerate(items)}, query)
    return [items[int(name[1:])] for name in ranked[:limit]]


def _empty_index() -> sqlite3.Connection:
    words = sqlite3.connect(":memory:", check_same_thread=False)
    words.execute(
        "CREATE VIRTUAL TABLE words USING "
        "fts5(name, title, description, parameters, tokenize='porter unicode61')"
    )
    return words


def _expression(query: str) -> str:
    """Any of the query's words or their continuations, quoted so that none acts as an operator."""
    words = list(dict.fromkeys(_WORD.findall(query.lower())))
    telling = [word for word in words if not _FILLER.fullmatch(word)] or words
    return " OR ".join(f'"{word}"' + "*" * (len(word) > 2) for word in telling[:32])


class _Index:
    """The tools that a workspace shares."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._lock = threading.Lock()
        self._words = _empty_index()
        self._stamp: tuple[Any, ...] = ()
        self._updated_at: dict[str, int] = {}
        self._row_ids: dict[str, int] = {}

    def rank(self, connection: Connection, session: str, expression: str, exact: str) -> list[str]:
        with self._lock:
            try:
                self._catch_up(connection)
                if session:  # its tools are in the index for this one search
                    self._add(live_tools(connection, self._workspace, session))
                return [name for (name,) in self._words.execute(_RANKED, (expression, exact))]
            finally:
                self._words.rollback()

    def _catch_up(self, connection: Connection) -> None:
        """Index again only what has changed."""
        if (stamp := listing.shared_stamp(connection, self._workspace)) == self._stamp:
            return
        now = listing.update_times(connection, self._workspace)
        changed = list({name for name, _ in now.items() ^ self._updated_at.items()})
        row_ids = dict(self._row_ids)
        stale = [(row_ids.pop(name),) for name in changed if name in row_ids]
        self._words.executemany("DELETE FROM words WHERE rowid = ?", stale)
        for batch in _batches(changed, 500):
            row_ids |= self._add(live_tools(connection, self._workspace, name=batch))
        self._words.commit()
        self._stamp, self._updated_at, self._row_ids = stamp, now, row_ids

    def _add(self, versions: Mapping[str, Row[Any]]) -> dict[str, int]:
        row_ids = {}
        for name, row in versions.items():
            texts = [name, *_texts(msgspec.convert(row.contract, Contract))]
            added = self._words.execute("INSERT INTO words VALUES (?, ?, ?, ?)", texts)
            row_ids[name] = added.lastrowid or 0
        return row_ids


def _texts(contract: Contract) -> list[str]:
    parameters = " ".join(
        f"{name} {schema.get('description', '') if isinstance(schema, dict) else ''}"
        for name, schema in contract.parameters.items()
    )
    fields = (contract.title, contract.description, parameters)
    return [text[:_INDEXED_CHARACTERS] for text in fields]


def _offered(connection: Connection, caller: Caller, names: Sequence[str]) -> Iterable[Match]:
    rows = listing.served(connection, caller, names)
    for row in filter(None, map(rows.get, names)):
        contract = msgspec.convert(row.contract, Contract)
        is_open = is_open_to_agents(contract, trusted=row.authored_by == "human")
        if row.quarantine_reason is None and (is_open or caller.role != "agent"):
            yield Match(
                name=row.name,
                signature=_signature(connection, caller, row, contract),
                title=contract.title,
                description=contract.description[:_SHOWN_CHARACTERS],
                mode=contract.strictest_mode,
            )


def _signature(connection: Connection, caller: Caller, row: Row[Any], contract: Contract) -> str:
    """Only a tool that is mounted, or may have a bound slot or an allow-list, is worth loading."""
    in_session = any(slot.startswith(f"{row.name}.") for slot in (*caller.bind, *caller.allow))
    if (
        in_session
        or row.build.get("server")
        or slot_settings(connection, caller.workspace, row.name)
    ):
        return version_by_id(connection, caller.workspace, row.id).signature_for(caller)
    return signature(row.name, contract.input_schema, contract.output_schema, contract.path_params)


def _batches(names: list[str], size: int) -> Iterator[list[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))
