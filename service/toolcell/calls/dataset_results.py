"""The datasets in a call's result: checking what the guest says of them, and showing previews."""

from base64 import b64encode
from itertools import pairwise

from toolcell import admission, jsontext
from toolcell.calls.call import Call
from toolcell.errors import ToolcellError
from toolcell.provenance.datasets import Dataset, place_of
from toolcell.provenance.files import File
from toolcell.schema.datasets import fits_unseen
from toolcell.schema.validate import spell


async def settle(call: Call, result: bytes, outputs: list[File]) -> bytes:
    """Sets `call.datasets`. Returns the checked result, with a preview for each stand-in."""
    sent, files = call.outcome.datasets, {file.path: file for file in outputs}
    paths = sorted([(isinstance(step, int), step) for step in each.path] for each in sent)
    if any(after[: len(before)] == before for before, after in pairwise(paths)):
        raise _garbled("one is inside another")
    datasets = []
    for each in sent:
        file = files.get(each.file)
        data = b64encode(call.copies.pop(each.file, b"")).decode() or each.data
        if not (file or data):
            raise _garbled("the file of one is missing")
        held = ("", file.id) if file else (data, "")
        datasets.append(Dataset(each.path, each.kind, *held, each.preview))
    # A run shows a short table, which needs no file, as text.
    large = [each for each in datasets if each.large and (each.file_id or not call.run)]
    for dataset in large:
        _check_annotation(call, dataset)
    if large:
        result = await admission.with_room(lambda: admission.in_thread(_show, result, large))
    call.datasets = datasets
    return result


def _check_annotation(call: Call, dataset: Dataset) -> None:
    if not fits_unseen(call.version.contract.output_schema, dataset.path, dataset.kind, "admits"):
        path, kind = spell(("result", *dataset.path)), dataset.kind
        message = (
            f"{path}: this {kind} is too large for JSON, so it cannot be checked against the "
            f"result's annotation. Annotate it as a {kind}, and it goes by reference."
        )
        call.outcome.error = ToolcellError("resource_limit", message, {"limit": "result_mb"})
        raise call.outcome.error


def _show(result: bytes, large: list[Dataset]) -> bytes:
    root = [admission.parse_stored(result)]
    for dataset in large:
        place = place_of(root, (0, *dataset.path))
        if place is None or place[0][place[1]] != dataset.stand_in:
            raise _garbled("one is not where it is said to be")
        place[0][place[1]] = dataset.shown()
    return jsontext.dumps(root[0])


def _garbled(cause: str) -> ToolcellError:
    return ToolcellError("invalid_output", f"The tool garbled the datasets of its result: {cause}.")
