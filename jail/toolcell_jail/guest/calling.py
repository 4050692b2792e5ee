"""Calling a loaded tool, as its plan says.

A plan has "helpers", "context" (whether the function takes `ctx`), "positional" (the parameters to
pass by position), "shapes" (see `convert`), "adapted" (the parameters that pydantic converts) and
"fields" (those whose default is a pydantic `Field`). It may have "pure" (see `purity`).
"""

import os
import sys
from collections.abc import Callable
from typing import Any

from toolcell_jail import protocol
from toolcell_jail.guest.arguments import convert
from toolcell_jail.guest.channel import JobChannel
from toolcell_jail.guest.datasets import receiving
from toolcell_jail.guest.failures import well_formed
from toolcell_jail.guest.loading import Tool
from toolcell_jail.guest.results import encoding

CONTEXT = "ctx"
_PLAIN = frozenset({str, int, float, bool, list, dict, type(None)})  # a failed `hasattr` is slow


class Context:
    """What a tool receives as `ctx`."""

    def __init__(self, channel: JobChannel) -> None:
        self._channel = channel

    def progress(self, message: str, percent: float | None = None) -> None:
        """Tell the caller how the call is going. `percent` runs from 0 to 100."""
        if percent is not None:
            percent = min(100.0, max(0.0, float(percent)))
        text = well_formed(str(message)[:1000])
        self._channel.send(protocol.PROGRESS, {"message": text, "percent": percent})


def call(
    tool: Tool, head: dict[str, Any], text: bytes, channel: JobChannel
) -> tuple[bytes, dict[str, Any]]:
    """The result as JSON, and the head that goes with it."""
    plan = head["plan"]
    # Only pydantic makes the types that hold more digits than a float.
    if plan["adapted"] or ("pydantic" in sys.modules and convert.models_in(plan["shapes"])):
        arguments = tool.numbers.parse(text.decode())
        plan = _with_careful_models(tool, plan)
    else:
        arguments = protocol.parse(text.decode())[0]
    datasets = receiving.in_job(head, arguments) if head.get("datasets") else None
    if head.get("inputs"):
        put_paths(arguments, head["inputs"])
    if datasets:
        with receiving.offered(datasets, arguments, plan["adapted"]):
            _convert(tool, plan, arguments)
    else:
        _convert(tool, plan, arguments)
    if plan["context"]:
        arguments[CONTEXT] = Context(channel)
    positional = _take_positional(tool, plan["positional"], arguments) if plan["positional"] else ()

    value = tool.function(*positional, **arguments)
    spill = head.get("spill")
    for_code = bool(spill and spill[1] == protocol.MAX_INNER_JSON)
    encoder = encoding.Encoder(head["max_result"], spill, for_code=for_code)
    kind = type(value)
    if kind not in _PLAIN and (hasattr(kind, "__await__") or hasattr(kind, "__aiter__")):
        import asyncio

        value = asyncio.run(_await_result(value, encoder))
    return encoder.encode(value), encoder.head


def prepare(tool: Tool, plan: dict[str, Any]) -> None:
    """Build the validators that its calls would otherwise each build."""
    if "pydantic" in sys.modules and convert.models_in(plan["shapes"]):
        plan = _with_careful_models(tool, plan)
    for name in plan["adapted"]:
        _adapter(tool, name)


def put_paths(arguments: dict[str, Any], paths: dict[str, str]) -> None:
    for place, path in paths.items():
        if path.endswith("/"):  # an empty directory
            os.makedirs(path := path[:-1])
        name, _, index = place.partition("/")
        if index:
            arguments[name][int(index)] = path
        else:
            arguments[name] = path


def _with_careful_models(tool: Tool, plan: dict[str, Any]) -> dict[str, Any]:
    """The plan, with an adapter wherever a model's own validator could change a value.

    A plan is stored for good, so the one that an earlier release made is checked here as well.
    """
    shapes, scope = {}, tool.module.__dict__
    for name, shape in plan["shapes"].items():
        models = [scope[model] for model in convert.models_in(shape)]
        if not (models and tool.numbers.has_huge) and all(map(convert.reads_json_well, models)):
            shapes[name] = shape
    adapted = [*plan["adapted"], *(name for name in plan["shapes"] if name not in shapes)]
    return {**plan, "shapes": shapes, "adapted": adapted}


def _convert(tool: Tool, plan: dict[str, Any], arguments: dict[str, Any]) -> None:
    name = ""
    try:
        for name, shape in plan["shapes"].items():
            if name in arguments:
                arguments[name] = convert.convert(shape, arguments[name], tool.module.__dict__)
        for name in plan["adapted"]:
            if name in arguments:
                arguments[name] = _adapter(tool, name)(arguments[name])
    except (ValueError, OverflowError, convert.ItemError) as error:
        raise convert.refusal(name, error) from error
    for name in plan["fields"]:
        if name not in arguments:
            arguments[name] = _default(tool, name)


def _adapter(tool: Tool, name: str) -> Callable[[Any], Any]:
    if name not in tool.adapters:
        from toolcell_jail.guest.arguments.pydantic_adapters import converter

        tool.adapters[name] = converter(tool, name)
    return tool.adapters[name]


def _default(tool: Tool, name: str) -> Any:
    from toolcell_jail.guest.hints import default_of

    return default_of(tool, name)


def _take_positional(tool: Tool, names: list[str], arguments: dict[str, Any]) -> list[Any]:
    count = max((index + 1 for index, name in enumerate(names) if name in arguments), default=0)
    return [arguments.pop(n) if n in arguments else _default(tool, n) for n in names[:count]]


async def _await_result(value: Any, encoder: encoding.Encoder) -> Any:
    while hasattr(type(value), "__await__"):
        value = await value
    if not hasattr(type(value), "__aiter__"):
        return value
    collector = encoding.Collector(encoder)
    async for item in value:
        collector.add(item)
    return collector.items
