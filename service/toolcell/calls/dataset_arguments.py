"""The datasets in a call's arguments. A large one is checked by its kind, and never by its rows."""

from collections.abc import Collection
from typing import Any, Final

from sqlalchemy import Connection

from toolcell.calls.call import Call, GivenDataset
from toolcell.errors import ToolcellError
from toolcell.provenance import labels
from toolcell.provenance.datasets import Dataset, Path, place_of
from toolcell.provenance.files import find_file, kept_blob
from toolcell.provenance.labels import Labelled
from toolcell.schema.datasets import fits_unseen, takes_text
from toolcell.schema.validate import spell

_MOST: Final = 1000
_MOST_MB: Final = 128  # of those that are not in files


def attach(
    connection: Connection, call: Call, at: Path, found: Labelled, datasets: list[Dataset]
) -> Labelled:
    """Note the datasets of a value that goes to `at`. It takes the labels of their files too."""
    own = found.labels
    for dataset in datasets:
        file = find_file(connection, call.caller, dataset.file_id) if dataset.file_id else None
        if file:
            kept_blob(file)
            own = labels.join(own, file.labels)
        if place_of([found.value], (0, *dataset.path)):
            call.given_datasets[*at, *dataset.path] = GivenDataset(dataset.within(*at), file)
    given = call.given_datasets.values()
    if len(given) > _MOST or sum(each.dataset.size for each in given) > _MOST_MB << 20:
        message = f"`refs` holds more than {_MOST:,} datasets, or {_MOST_MB} MB of small ones."
        raise ToolcellError("invalid_request", message, status=413)
    return labels.referenced(found.value, own, found.origin)


def put_stand_ins(call: Call, values: dict[str, Any]) -> None:
    """The schema is shown an empty one for each large dataset, once it is known to ask no more."""
    schema = call.version.contract.input_schema
    for dataset in (each.dataset for each in _large(call)):
        if not (call.run or fits_unseen(schema, dataset.path, dataset.kind, "takes")):
            # A run shows a short table as text, which is for a `str` alone.
            if _is_text(values, dataset.path) and takes_text(schema, dataset.path):
                del call.given_datasets[dataset.path]
                continue
            path, kind = spell(dataset.path), dataset.kind
            message = (
                f"{path}: this {kind} is kept by reference, with no JSON. Only a parameter that is "
                f"annotated as a {kind}, with no constraint, can take it. Or name it in a run's "
                "`refs`, and call the tool from there."
            )
            raise ToolcellError("invalid_input", message, {"path": path})
        _put(values, dataset.path, dataset.stand_in)


def put_previews(call: Call, values: dict[str, Any]) -> None:
    """For the record and an approver. The guest holds each dataset to its preview."""
    for given in _large(call):
        shown = given.dataset.shown()
        if given.file:
            shown |= {"size": given.file.size, "digest": given.file.digest}
        _put(values, given.dataset.path, shown)


def contents_in(call: Call, name: str) -> list[dict[str, Any]]:
    """For an approver: the file or the data of each large dataset in an argument.

    The previews in its value cannot be trusted to name them, since any caller can write one.
    """
    return [
        {"path": list(dataset.path), "digest": file.digest, "file_id": dataset.file_id}
        if file
        else {"path": list(dataset.path), "kind": dataset.kind, "data": dataset.data}
        for dataset, file in _large(call)
        if dataset.path[0] == name
    ]


def keep_out_of_slots(call: Call, slots: Collection[str]) -> None:
    """A static slot gets exactly the JSON that was checked."""
    for path, given in list(call.given_datasets.items()):
        if (name := str(path[0])) in slots:
            if given.dataset.large:
                message = f"{name!r} is a static slot, which takes no dataset by reference."
                details = {"parameter": name, "labels": sorted(call.arguments[name].labels)}
                raise ToolcellError("fluid_to_static_sink", message, details)
            del call.given_datasets[path]


def _large(call: Call) -> list[GivenDataset]:
    return [each for each in call.given_datasets.values() if each.dataset.large]


def _is_text(values: dict[str, Any], path: Path) -> bool:
    place = place_of(values, path)
    return place is not None and isinstance(place[0][place[1]], str)


def _put(values: dict[str, Any], path: Path, value: Any) -> None:
    if (place := place_of(values, path)) is None:
        raise ToolcellError("invalid_input", f"{spell(path)}: one dataset is inside another.")
    place[0][place[1]] = value
