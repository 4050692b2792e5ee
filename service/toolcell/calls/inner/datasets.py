"""Datasets on their way to and from an inner call, which pass as they do through `refs`."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolcell.calls.call import Call, GivenDataset, GivenPath
from toolcell.calls.inner.arguments import name_meant
from toolcell.errors import ToolcellError
from toolcell.provenance.datasets import Dataset, Path, place_of
from toolcell.runners.frames import BadFrame
from toolcell.runners.job import SentDataset
from toolcell.schema.datasets import fits_unseen, may_be_a_dataset, takes_only_lists
from toolcell_jail import layout, protocol


def other_form(inner: Call, sent: Sequence[SentDataset]) -> dict[str, Any] | None:
    """The response that asks for the datasets again, if a parameter cannot take one as it came.

    One that wants rows needs a large dataset's JSON. One that wants a list needs a Series' values.
    """
    schema = inner.version.contract.input_schema
    as_lists, lacks_json = [], False
    for each in sent:
        if each.kind == "Series" and takes_only_lists(schema, _path(inner, each)):
            as_lists.append(each.path)
        elif each.preview is not None:
            lacks_json |= not fits_unseen(schema, _path(inner, each), each.kind, "takes")
    return (
        {"send_again": {"json": lacks_json, "lists": as_lists}} if as_lists or lacks_json else None
    )


def paths_of(sent: Sequence[SentDataset]) -> list[str]:
    return [f"{layout.SPILL}/{each.file}" for each in sent if each.file]


def give(
    inner: Call, given: dict[str, Any], sent: Sequence[SentDataset], files: Mapping[str, GivenPath]
) -> None:
    for each in sent:
        path, spilled = _path(inner, each), files.get(f"{layout.SPILL}/{each.file}")
        file = spilled.files[spilled.name] if spilled and spilled.is_one_file else None
        # With only a preview and no file, an approver could not see all of it.
        if not (place_of(given, path) and (file or (each.data and each.preview is None))):
            raise BadFrame("a dataset is not where it is said to be")
        if file:
            inner.draw_on(file.id, file.labels)
        dataset = Dataset(path, each.kind, "" if file else each.data, preview=each.preview)
        inner.given_datasets[path] = GivenDataset(dataset, file)
    # Code that gets a dataset has no use for its JSON, which is slow to make.
    if may_be_a_dataset(inner.version.contract.output_schema):
        inner.max_json = protocol.MAX_INNER_JSON


def returned(inner: Call) -> list[dict[str, Any]]:
    """For the outer code. A small one stays JSON where the annotation promises that."""
    schema = inner.version.contract.output_schema
    return [
        each.for_guest() | ({"file_id": each.file_id} if each.file_id else {})
        for each in inner.datasets
        if each.large or fits_unseen(schema, each.path, each.kind, "gives")
    ]


def _path(inner: Call, sent: SentDataset) -> Path:
    match sent.path:
        case ("kwargs", str(name), *rest):
            return (name_meant(inner, name), *rest)
        case ("args", int(position), *rest):
            names = list(inner.version.input_schema_for(inner.caller)["properties"])
            if 0 <= position < len(names):
                return (names[position], *rest)
    raise ToolcellError("invalid_input", "A dataset is in none of the arguments.")
