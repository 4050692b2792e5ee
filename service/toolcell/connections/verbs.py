"""What the name of an operation says about it, as in `chat.delete` or `DescribeInstances`."""

import re
from typing import Final


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


READS: Final = _set("""
    count describe download estimate fetch find get list lookup preview query read retrieve scan
    search validate
""")
DESTROYS: Final = _set("""
    ban cancel clear deactivate delete destroy drop erase expire kick kill purge refund remove reset
    revoke terminate truncate uninstall void wipe
""")
WRITES: Final = DESTROYS | _set("""
    accept activate add append approve archive assign attach close complete confirm create detach
    disable edit enable execute insert invite join leave logout mark merge modify move pay post
    publish put reject rename reopen replace restart restore rotate run save send set start stop
    submit subscribe unarchive unsubscribe update upload upsert write
""")


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name[:500])]


def names_a_write(name: str) -> bool:
    """Whether a path segment starts with a write's verb, after any `family.` or `resource:`."""
    words = words_of(re.split("[.:]", name.removesuffix(".json"))[-1])
    return bool(words) and words[0] in WRITES


def names_a_read(action: str) -> bool:
    words = [word for word in words_of(action) if word != "batch"]
    return bool(words) and words[0] in READS
