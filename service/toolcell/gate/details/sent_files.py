"""The stored files that an approval's arguments hand to a tool."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from sqlalchemy import Connection, Row

from toolcell.provenance.files import File, current_files, files_with_digests

_DIGEST: Final = re.compile(r"sha256:[0-9a-f]{64}")
_SUFFIXES: Final = {"ndarray": "npy"}
_AT_ONCE: Final = 5000  # ids in one query


def files_of(
    connection: Connection, approval: Row[Any], arguments: list[dict[str, Any]]
) -> list[list[File]]:
    """Those of each argument."""
    ids = {each for argument in arguments for each in _ids(argument)}
    by_id = {
        file.id: file for some in _batches(ids) for file in current_files(connection, "id", some)
    }
    wanted = [[*_named(argument), *_datasets(argument)] for argument in arguments]
    by_digest = defaultdict(list)
    for some in _batches({digest for each in wanted for digest, _ in each}):
        for file in files_with_digests(connection, approval.workspace, some):
            by_digest[file.digest].append(file)

    def choose(digest: str, name: str) -> File | None:
        """Another's file must have that name or id, or it would show what was never sent."""
        ranked = [
            (
                name.rpartition("/")[2] in (file.name, file.id),
                file.author.endswith(approval.actor),
                file.id,
                file,
            )
            for file in by_digest[digest]
        ]
        best = max(ranked, default=None)
        if not (best and (best[0] or best[1])):
            return None
        return replace(best[3], path=name) if "/" in name else best[3]  # in a directory

    found = (
        [*map(by_id.get, _ids(argument)), *(choose(*each) for each in digests)]
        for argument, digests in zip(arguments, wanted, strict=True)
    )
    return [[file for file in files if file] for files in found]


def _batches(keys: set[str]) -> list[list[str]]:
    listed = list(keys)
    return [listed[start : start + _AT_ONCE] for start in range(0, len(listed), _AT_ONCE)]


def _ids(argument: dict[str, Any]) -> list[str]:
    origins = [each["origin"] for each in argument.get("members") or [argument]]
    return [origin for origin in origins if origin.startswith("file_")]


def _named(argument: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """An inner call names its files by digest, since they get new ids when it resumes."""
    if "contents" in argument:
        yield from argument["contents"]
    elif argument["origin"].startswith("the code of "):
        names = value if isinstance(value := argument["value"], list) else [value]
        yield from zip(_DIGEST.findall(argument["origin"]), names, strict=False)


def _datasets(argument: dict[str, Any]) -> list[tuple[str, str]]:
    """The digest of each that passes by reference, and its file's id if that came with it."""
    return [(e["digest"], e["file_id"]) for e in argument.get("datasets", ()) if "digest" in e]


def unstored_files(argument: dict[str, Any]) -> list[dict[str, str]]:
    """Its datasets that are in no stored file, such as a short table that a run showed as text."""
    return [
        {
            "path": ".".join([*map(str, each["path"]), _SUFFIXES.get(each["kind"], "arrow")]),
            "content_base64": each["data"],
        }
        for each in argument.get("datasets", ())
        if "data" in each
    ]
