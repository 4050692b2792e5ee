"""Inserts that the event loop hands straight to a driver, which is quicker than SQLAlchemy."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Table
from sqlalchemy.dialects import sqlite


class Insert(NamedTuple):
    table: Table
    rows: Sequence[tuple[Any, ...]]  # with every column, in order
    unless_taken: bool = False  # a row whose key is taken is left out

    def text(self, paramstyle: str) -> str:
        return _text(self.table, self.unless_taken, paramstyle)


def is_one_row(inserts: Sequence[Insert]) -> bool:
    """If so, it needs no transaction round it."""
    return len(inserts) == 1 == len(inserts[0].rows)


@cache
def _text(table: Table, unless_taken: bool, paramstyle: str) -> str:
    """Both databases take the same SQL."""
    statement = sqlite.insert(table)
    if unless_taken:
        statement = statement.on_conflict_do_nothing()
    return str(statement.compile(dialect=sqlite.dialect(paramstyle=paramstyle)))
