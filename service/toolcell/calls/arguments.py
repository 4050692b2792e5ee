"""Gathering a call's arguments from literals, references and bindings, each with its labels."""

from functools import partial

from sqlalchemy import Connection

from toolcell import admission, jsontext
from toolcell.calls.call import Call
from toolcell.errors import ToolcellError
from toolcell.provenance import labels
from toolcell.provenance.files import kept_blob
from toolcell.provenance.values import find_value
from toolcell.store.database import Database
from toolcell.tools.catalog import find_input


async def resolve(call: Call, database: Database) -> None:
    caller, sent = call.caller, call.sent
    for name, value in sent.arguments.items():
        call.arguments[name] = labels.literal(caller, value, marked_fluid=name in sent.fluid)
    if sent.refs:
        _check_references(call)
        await admission.with_room(lambda: database.query(partial(_follow_references, call=call)))
    if stray := [name for name in sent.fluid if name not in call.arguments]:
        # A misspelt name here would let an untrusted value pass as static.
        raise ToolcellError("invalid_request", f"`fluid` names {stray[0]!r}, which was not sent.")

    for name, (value, by) in call.version.bindings(caller).items():
        # A null is what strict function calling sends for a parameter that it leaves alone.
        if name not in call.arguments or call.arguments[name].value is None:
            call.arguments[name] = labels.bound(value, by)
    if call.arguments:
        call.labels = labels.join(call.labels, *(each.labels for each in call.arguments.values()))


def validate(call: Call) -> dict[str, object]:
    """Check the arguments against the contract, and return them as the tool will get them."""
    values = call.version.validator.arguments(
        {name: argument.value for name, argument in call.arguments.items()},
        hidden=call.version.bindings(call.caller),
        opaque=call.sent.refs,
    )
    call.arguments = {name: call.arguments[name] for name in values}
    call.entry.arguments = jsontext.dumps(values)
    return values


def _check_references(call: Call) -> None:
    parameters = call.version.contract.parameters
    for name in call.sent.refs:
        if name not in parameters:
            shown = call.version.input_schema_for(call.caller)["properties"]
            message = f"`refs` names {name[:100]!r}. The parameters are: {', '.join(shown)}."
            raise ToolcellError("invalid_input", message)
        if call.sent.arguments.get(name) is not None:
            raise ToolcellError("invalid_request", f"{name!r} is in both `arguments` and `refs`.")


def _follow_references(connection: Connection, call: Call) -> None:
    for name, node_id in call.sent.refs.items():
        if node_id.startswith("file_"):
            file = call.inputs[name] = find_input(connection, call.caller, node_id)
            kept_blob(file)
            # The runner replaces this name with the path where it puts the file.
            found = labels.referenced(file.path, file.labels, file.id)
        else:
            found = find_value(connection, call.caller, node_id, f"{call.version.name}.{name}")
        if name in call.sent.fluid:
            found = labels.referenced(found.value, labels.join(found.labels, labels.FLUID), node_id)
        call.arguments[name] = found
        call.draw_on(node_id, found.labels)
