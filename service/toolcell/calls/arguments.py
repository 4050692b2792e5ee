"""Gathering a call's arguments from literals, references and bindings, each with its labels."""

import posixpath
import re
from functools import partial
from operator import attrgetter

from sqlalchemy import Connection

from toolcell import admission, jsontext
from toolcell.calls import dataset_arguments
from toolcell.calls.call import Call, GivenPath
from toolcell.errors import ToolcellError
from toolcell.policy import MB
from toolcell.provenance import labels
from toolcell.provenance.files import kept_blob
from toolcell.provenance.folders import Folder
from toolcell.provenance.labels import Labelled
from toolcell.provenance.values import find_with_datasets
from toolcell.schema.datasets import fits_unseen
from toolcell.schema.tree import parameters_of, types_of
from toolcell.store.database import Database
from toolcell.tools.catalog import find_input
from toolcell_jail import layout

_FILE_ID = re.compile(r"file_[0-9a-f]{34}")
_VALUE_ID = re.compile(r"val_[0-9a-f]{34}")
_MAX_LIST_MB = 16
_LABELS = attrgetter("labels")


async def resolve(call: Call, database: Database) -> None:
    caller, sent = call.caller, call.sent
    for name, value in sent.arguments.items():
        call.arguments[name] = labels.literal(caller, value, marked_fluid=name in sent.fluid)
    for name in call.version.contract.path_params:
        _check_no_file_id(name, sent.arguments.get(name))
    if sent.refs:
        _check_references(call)
        await admission.with_room(lambda: database.query(partial(_follow_references, call=call)))
    for name in sent.fluid:
        if name not in call.arguments:  # misspelt, it would let an untrusted value pass as static
            raise ToolcellError("invalid_request", f"`fluid` names {name!r}, which was not sent.")

    for name, (value, by) in call.version.bindings(caller).items():
        # A null is what strict function calling sends for a parameter that it leaves alone.
        if name not in call.arguments or call.arguments[name].value is None:
            call.arguments[name] = labels.bound(value, by)
    call.labels = labels.join(call.labels, *map(_LABELS, call.arguments.values()))


def validate(call: Call) -> dict[str, object]:
    """Check the arguments against the contract, and return them as the tool will get them."""
    values = {name: argument.value for name, argument in call.arguments.items()}
    if call.given_datasets:
        dataset_arguments.put_stand_ins(call, values)
    hidden = call.version.bindings(call.caller)
    dumps = jsontext.dumps_large if admission.is_large() else jsontext.dumps
    given, text = values, dumps(values)
    try:
        values = call.version.validator.arguments(given, hidden, call.sent.refs, text)
    except ToolcellError as error:
        error.message += _advice_on_ids(call)
        raise
    if values is not given:  # a slot's check must see what the tool will get
        call.arguments = {
            name: call.arguments[name]
            if value == given[name]
            else labels.mended(call.arguments[name], value)
            for name, value in values.items()
        }
    if call.given_datasets:
        dataset_arguments.put_previews(call, values)
    call.entry.arguments = text if values is given and not call.given_datasets else dumps(values)
    return values


def _advice_on_ids(call: Call) -> str:
    """For arguments that do not fit, since the schema's own words would not name these slips."""
    for name, argument in call.arguments.items():
        if isinstance(argument.value, str) and _VALUE_ID.fullmatch(argument.value):
            how = "the run's `refs`, and pass its variable" if call.outer else "`refs`"
            return f" {name[:100]!r} has a value's id. To pass that value, send the id in {how}."
    schema = call.version.contract.input_schema
    for name in call.sent.refs:
        if call.is_filled_by_files(name) and fits_unseen(schema, [name], "DataFrame", "takes"):
            return (
                f" {name!r} takes a table, not a file. Send a result's `value_id` in `refs`, "
                "or read the file in a run and call the tool from there."
            )
    return ""


async def warn_of_unseen_paths(call: Call, database: Database) -> None:
    """A jailed tool finds nothing at a path of its caller's folder, and may take that for empty."""
    given = ((name, call.sent.arguments.get(name)) for name in call.version.contract.path_params)
    if not (texts := {name: text for name, text in given if isinstance(text, str)}):
        return
    in_folder = await Folder.of(call.caller).listing(database)
    for name, text in texts.items():
        start = f"{posixpath.normpath(posixpath.join(layout.FOLDER, text))}/"
        if any(f"{layout.FOLDER}/{path}/".startswith(start) for path in in_folder):
            warning = (
                f"{name} names something in your folder, which a saved tool does not see. If it "
                "was to be read, send a file's id in `refs`, or call the tool from a run."
            )
            call.warnings[warning] = None


def _check_references(call: Call) -> None:
    parameters = call.version.contract.parameters
    for name in call.sent.refs:
        if name not in parameters:
            shown = call.version.input_schema_for(call.caller)["properties"]
            message = f"`refs` names {name[:100]!r}. The parameters are: {', '.join(shown)}."
            raise ToolcellError("invalid_input", message)
        if call.sent.arguments.get(name) is not None:
            raise ToolcellError("invalid_request", f"{name!r} is in both `arguments` and `refs`.")


def _check_no_file_id(name: str, value: object) -> None:
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, str) and _FILE_ID.fullmatch(each):
            message = f"{name}: {each} is a file's id. Send it in `refs`, and not in `arguments`."
            raise ToolcellError("invalid_input", message, {"path": name})


def _follow_references(connection: Connection, call: Call) -> None:
    for name, ids in call.sent.refs.items():
        if isinstance(ids, str) and not (_is_file(ids) and _takes_only_lists(call, name)):
            call.arguments[name] = _follow(connection, call, name, name, ids)
            continue
        members = _follow_list(connection, call, name, [ids] if isinstance(ids, str) else ids)
        marked = name in call.sent.fluid
        call.arguments[name] = labels.listed(call.caller, members, marked_fluid=marked)


def _follow_list(connection: Connection, call: Call, name: str, ids: list[str]) -> list[Labelled]:
    if len(set(map(_is_file, ids))) > 1:
        # Or a value could pass for the path of a file that the runner has put there.
        raise ToolcellError("invalid_request", f"`refs` mixes files and values for {name!r}.")
    members, size = [], 0
    for index, node_id in enumerate(ids):
        members.append(_follow(connection, call, name, f"{name}/{index}", node_id))
        size += len(jsontext.dumps(members[-1].value))
        if size > _MAX_LIST_MB * MB:
            message = f"The values for {name!r} in `refs` pass the limit of {_MAX_LIST_MB} MB."
            raise ToolcellError("invalid_request", message, status=413)
    return members


def _follow(connection: Connection, call: Call, name: str, place: str, node_id: str) -> Labelled:
    if _is_file(node_id):
        file = find_input(connection, call.caller, node_id)
        call.inputs[place] = GivenPath.of(file)
        kept_blob(file)
        # The runner replaces this name with the path where it puts the file.
        found = labels.referenced(file.path, file.labels, file.id)
    else:
        slot = f"{call.version.name}.{name}"
        found, datasets = find_with_datasets(connection, call.caller, node_id, slot)
        if datasets:
            at = (name,) if place == name else (name, int(place.rpartition("/")[2]))
            found = dataset_arguments.attach(connection, call, at, found, datasets)
    if name in call.sent.fluid:
        found = labels.referenced(found.value, labels.join(found.labels, labels.FLUID), node_id)
    call.draw_on(node_id, found.labels)
    return found


def _is_file(node_id: str) -> bool:
    return node_id.startswith("file_")


def _takes_only_lists(call: Call, name: str) -> bool:
    parameter = parameters_of(call.version.contract.input_schema)[name]
    return types_of(parameter) - {"null"} == {"array"}
