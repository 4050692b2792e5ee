"""The rule that keeps a hijacked agent from steering an effect: no label enters a static slot."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from toolcell import jsontext
from toolcell.caller import Caller
from toolcell.calls import dataset_arguments
from toolcell.calls.call import Call
from toolcell.calls.dataset_arguments import keep_out_of_slots
from toolcell.errors import ToolcellError
from toolcell.schema.tree import parameters_of, takes_only_integers
from toolcell.tools.contract import Guards
from toolcell.tools.targets import FluidTarget, SlotValues, Target, key_of, members_of
from toolcell.tools.version import Version


def check_slots(call: Call) -> Guards:
    """Fills in `call.slots`. Returns its mode, and every parameter that is a static slot in it."""
    version, contract = call.version, call.version.contract
    guards = contract.guards_for(_action(call) if contract.actions else None)
    bindings = version.bindings(call.caller)
    slots = {*guards.static_params, *version.allow_lists(call.caller), *bindings}
    if contract.path_params:
        slots.update(name for name in contract.path_params if _is_host_path(call, name))
    if call.given_datasets:
        keep_out_of_slots(call, slots)
    names = tuple(sorted(slots))
    for name in names:
        if name not in call.arguments:
            _check_default(call, name)
            continue
        if name in bindings:
            _check_bound(call, name)
        (_check_files if call.is_filled_by_files(name) else _check_value)(call, name)
    return Guards(guards.mode, names)


def may_meet_approver(version: Version, caller: Caller) -> bool:
    """Whether even a read might, for a fluid target."""
    if not (caller.ask or version.asks):
        return False
    contract = version.contract
    slots = contract.guards_for().static_params or version.allow_lists(caller)
    return bool(slots or (contract.path_params and version.runner != "jail"))


def describe_arguments(call: Call, values: dict[str, Any], guards: Guards) -> list[dict[str, Any]]:
    """Each argument as an approver sees it, with the defaults that the function will use."""
    described = []
    for name, schema in call.version.contract.parameters.items():
        if argument := call.arguments.get(name):
            value, own, origin = values[name], sorted(argument.labels), argument.origin
        elif not call.runner.traits.applies_defaults and name not in guards.static_params:
            continue  # it is not sent, and to many servers that means "leave it as it is"
        elif isinstance(schema, dict) and "default" in schema:
            value, own, origin = schema["default"], [], "default"
        else:
            continue
        static = name in guards.static_params
        described.append(
            {"name": name, "value": value, "labels": own, "origin": origin, "static": static}
        )
        if call.given_datasets and (datasets := dataset_arguments.contents_in(call, name)):
            described[-1]["datasets"] = datasets
        if call.inputs and not all(path.is_one_file for path in call.paths_in(name)):
            described[-1]["contents"] = [
                [file.digest, f"{index}/{path}" if isinstance(value, list) else path]
                for index, given in enumerate(call.paths_in(name))
                for path, file in given.files.items()
            ]
        if argument and argument.members:
            described[-1]["members"] = [
                {"origin": each.origin, "labels": sorted(each.labels)} for each in argument.members
            ]
    return described + call.settings.described()


def add_static(slots: SlotValues, values: Iterable[Any]) -> None:
    """A list may be handed down whole, or member by member."""
    for value in values:
        slots.static += [value, *value] if isinstance(value, list) else [value]


def _check_default(call: Call, name: str) -> None:
    """The function's default would apply, and that is only as trustworthy as its code."""
    default, code_labels = _default(call, name), call.version.code_labels
    if code_labels and default not in (None, []):
        why = "its default was written by unreviewed or tainted code, so pass a value"
        raise _refusal(name, f"{why}. {_advice(call, name)}", code_labels)
    if default is not ...:
        add_static(call.slots, [default])


def _check_bound(call: Call, name: str) -> None:
    """A binding leaves an agent no choice, even among static values."""
    offered = call.arguments[name].labels
    if offered or (name in call.sent.refs and call.caller.role == "agent"):
        raise _refusal(name, "it is already filled for you, so leave it out.", offered)


def _check_files(call: Call, name: str) -> None:
    """A file stands as itself. Its name proves nothing, since whoever made it chose that."""
    target = _target(call, name)
    paths = call.paths_in(name)
    files = [file for path in paths for file in path.files.values()]
    if call.arguments[name].labels:
        # Code chose a directory's name, what it holds, and under which names.
        static = target.handed_down.file_ids if all(path.is_one_file for path in paths) else ()
        fluid = [file for file in files if file.id not in static]
        names = [*(file.name for file in fluid), *(path.name for path in paths if not path.files)]
        if names and not target.may_ask(names):
            why = f"a file with labels cannot fill it. {_advice(call, name)}"
            raise _refusal(name, why, call.arguments[name].labels)
        _put_to_approver(call, name, target, names)
        files = [file for file in files if file not in fluid]
    call.slots.file_ids.update(file.id for file in files)
    call.slots.static += [file.name for file in files]


def _check_value(call: Call, name: str) -> None:
    argument, fluid = call.arguments[name], []
    value = _as_integers(call, name, argument.value)
    if argument.labels:
        target, members = _target(call, name), argument.members
        offered = [each.value for each in members if each.labels] if members else argument.value
        if fluid := target.fluid_in(offered):
            fluid = target.fluid_in(_as_integers(call, name, fluid))
        _put_to_approver(call, name, target, fluid)
    if fluid:
        asked = set(map(key_of, fluid))
        call.slots.static += [e for e in members_of(value) if key_of(e) not in asked]
    else:
        add_static(call.slots, [value])


def _as_integers(call: Call, name: str, value: Any) -> Any:
    """7.0 arrives as 7 where only an integer fits. In pandas, one gap makes floats of all ids."""
    members = value if isinstance(value, list) else [value]
    if float not in map(type, members):
        return value
    part = parameters_of(call.version.contract.input_schema)[name]
    if not takes_only_integers(part):
        return value
    whole = [int(each) if type(each) is float and abs(each) < 2**53 else each for each in members]
    return whole if isinstance(value, list) else whole[0]


def _put_to_approver(call: Call, name: str, target: Target, fluid: list[Any]) -> None:
    if not fluid:
        return
    why = f"no trusted party supplied {jsontext.dumps(fluid[0]).decode()[:200]}."
    if not target.may_ask(fluid):
        raise _refusal(name, f"{why} {_advice(call, name)}", call.arguments[name].labels)
    if call.outer and not call.outer.effects.may_write:
        why += " A read_only tool cannot wait for an approver. Call it directly, or from a run."
        raise _refusal(name, why, call.arguments[name].labels)
    private = bool(call.outer and not call.outermost.caller.oversees(call.outer.version.owner))
    call.slots.fluid += [FluidTarget(target.name, each, private) for each in fluid]
    call.effects.fluid = [each.stored() for each in call.slots.fluid]


def _is_host_path(call: Call, name: str) -> bool:
    """Outside the jail, a path that is not a reference is one on the service's own machine."""
    is_path = name in call.version.contract.path_params and not call.is_filled_by_files(name)
    return is_path and not call.runner.traits.watched


def _target(call: Call, name: str) -> Target:
    version, caller = call.version, call.caller
    handed_down = call.outer.slots if call.outer else SlotValues()
    # A session's user has no say over that machine's disk, even through another tool's slot.
    if (caller.trusted_text or caller.ask) and _is_host_path(call, name):
        caller, handed_down = replace(caller, trusted_text="", ask=False), SlotValues()
    allow, ask = version.allowed.get(name, ()), name in version.asks
    return Target(f"{version.name}.{name}", caller, allow, ask, handed_down)


def _advice(call: Call, name: str) -> str:
    if "supply static values" in call.caller.rights:
        return "Send a literal that is not marked fluid, or endorse the value for this slot."
    if _is_host_path(call, name):
        own = "If you meant a file of yours, " + (
            "there is none at that path, or the path is inside a dict. For the tool to write one, "
            "make it empty first."
            if call.outer
            else "send its id in `refs`."
        )
        return f"{own} Any other path is on the server. {_target(call, name).advice()}"
    if call.outer:
        handed = ["a value from a static slot of the outer call"] * bool(call.outer.slots.static)
        return _target(call, name).advice(*handed)
    advice = _target(call, name).advice()
    if call.version.owner == call.caller.actor and name not in call.version.allow_lists(
        call.caller
    ):
        advice += " If it is no target, submit your tool under a new name, without that slot."
    return advice + " If you were given a value's id for it, send that in `refs`."


def _action(call: Call) -> Any:
    """The action that the function will get. For a file that is a path, whatever its name."""
    if call.is_filled_by_files("action"):
        return None
    action = call.arguments.get("action")
    return action.value if action else _default(call, "action")


def _default(call: Call, name: str) -> Any:
    """A parameter's default; `...` where the schema does not say."""
    schema = call.version.contract.parameters.get(name)
    return schema.get("default", ...) if isinstance(schema, dict) else ...


def _refusal(name: str, why: str, offered: frozenset[str]) -> ToolcellError:
    message = f"{name!r} is a static slot, which says where an effect lands: {why}"
    details = {"parameter": name, "labels": sorted(offered)}
    return ToolcellError("fluid_to_static_sink", message, details)
