"""The rule that keeps a hijacked agent from steering an effect: no label enters a static slot."""

from typing import Any

from toolcell import jsontext
from toolcell.calls.call import Call
from toolcell.calls.dataset_arguments import keep_out_of_slots
from toolcell.errors import ToolcellError
from toolcell.provenance.files import File
from toolcell.tools.contract import Rules

_OR_A_REFERENCE = "or a reference to a value with no labels"


def check_slots(call: Call) -> Rules:
    """Returns the call's mode, and every parameter that is a static slot in it."""
    version, contract = call.version, call.version.contract
    rules = contract.rules_for(_action(call))
    bindings = version.bindings(call.caller)
    slots = {*rules.static_params, *version.allowed, *bindings}
    if not call.runner.traits.watched:  # a path that is not a reference is one on the host
        slots.update(name for name in contract.path_params if not call.is_filled_by_files(name))
    if call.given_datasets:
        keep_out_of_slots(call, slots)
    for name in slots:
        _check_slot(call, name, bound=name in bindings)
    return Rules(rules.mode, tuple(sorted(slots)))


def describe_arguments(call: Call, values: dict[str, Any], rules: Rules) -> list[dict[str, Any]]:
    """Each argument as an approver sees it, with the defaults that the function will use."""
    described = []
    for name, schema in call.version.contract.parameters.items():
        if argument := call.arguments.get(name):
            value, own, origin = values[name], sorted(argument.labels), argument.origin
        elif isinstance(schema, dict) and "default" in schema:
            value, own, origin = schema["default"], [], "default"
        else:
            continue
        static = name in rules.static_params
        described.append(
            {"name": name, "value": value, "labels": own, "origin": origin, "static": static}
        )
        if argument and argument.members:
            described[-1]["members"] = [
                {"origin": each.origin, "labels": sorted(each.labels)} for each in argument.members
            ]
    return described + call.settings.described()


def static_values(call: Call, values: dict[str, Any], rules: Rules) -> list[Any]:
    """What stands in the call's static slots, once they are checked. A file stands as itself."""
    found = list(call.settings.values.values())
    for name in rules.static_params:
        if call.is_filled_by_files(name):
            found += _files_in(call, name)
        elif name in values:
            found.append(values[name])
        elif not call.version.code_labels and (default := _default(call, name)) is not ...:
            found.append(default)
    return found + [member for each in found if isinstance(each, list) for member in each]


def _is_handed_down(call: Call, name: str, outer: Call) -> bool:
    """Whether an inner call's argument, or each member of it, is in a slot of the outer call."""
    if call.is_filled_by_files(name):
        return all(file in outer.static_values for file in _files_in(call, name))
    value = call.arguments[name].value
    members = value if isinstance(value, list) and value else [value]
    exact = {jsontext.canonical(each) for each in outer.static_values if type(each) is not File}
    return jsontext.canonical(value) in exact or exact.issuperset(map(jsontext.canonical, members))


def _files_in(call: Call, name: str) -> list[File]:
    return [file for place, file in call.inputs.items() if place.partition("/")[0] == name]


def _action(call: Call) -> Any:
    """The action that the function will get. For a file that is a path, whatever its name."""
    if call.is_filled_by_files("action"):
        return None
    action = call.arguments.get("action")
    return action.value if action else _default(call, "action")


def _check_slot(call: Call, name: str, *, bound: bool) -> None:
    version, argument = call.version, call.arguments.get(name)
    if argument is None:
        # The function's default would apply, and that is only as trustworthy as its code.
        code_labels = version.code_labels
        if code_labels and _default(call, name) is not None:
            raise _refusal(
                name, "its default was written by unreviewed or tainted code", code_labels
            )
    elif bound and (argument.labels or (name in call.sent.refs and call.caller.role == "agent")):
        # A binding leaves an agent no choice, even among static values.
        raise _refusal(name, "it is already filled for you, so leave it out", argument.labels)
    elif not argument.labels or (call.outer and _is_handed_down(call, name, call.outer)):
        return
    elif call.is_filled_by_files(name) or not _is_allowed(
        argument.value, version.allowed.get(name, [])
    ):
        raise _refusal(
            name,
            "it takes only a bound value, an exact member of its allow-list, "
            + ("or a value in a static slot of the outer call" if call.outer else _OR_A_REFERENCE),
            argument.labels,
        )


def _default(call: Call, name: str) -> Any:
    """A parameter's default; `...` where the schema does not say."""
    schema = call.version.contract.parameters.get(name)
    return schema.get("default", ...) if isinstance(schema, dict) else ...


def _is_allowed(value: Any, members: list[Any]) -> bool:
    # Equal is not enough: Python holds that 1, 1.0 and true are.
    return any(
        member == value and jsontext.canonical(member) == jsontext.canonical(value)
        for member in members
    )


def _refusal(name: str, why: str, offered: frozenset[str]) -> ToolcellError:
    message = f"{name!r} is a static slot, which says where an effect lands: {why}."
    details = {"parameter": name, "labels": sorted(offered)}
    return ToolcellError("fluid_to_static_sink", message, details)
