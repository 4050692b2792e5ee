"""Turning JSON arguments into the annotated Python types without importing anything.

A shape maps the name of a JSON value's type ("int", "list"...) to the step that converts it, such
as `{"list": ["set", {"float": ["int"]}]}` for `set[int]`. A value with no step is right as it is.
The service has already checked the arguments against the schema.
"""

import sys
from typing import Any

from toolcell_jail.guest.arguments import numbers
from toolcell_jail.guest.failures import Refusal, well_formed
from toolcell_jail.guest.results.models import core_nodes

Shape = dict[str, Any]

COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
ADAPTER_TITLE = "toolcell argument"  # marks errors whose path starts with the adapter's wrapping
# The kinds of pydantic node that `core_schemas` corrects.
_MISREAD = {
    *("bytes", "date", "datetime", "timedelta", "decimal", "fraction"),
    *("union", "is-instance", "dataclass"),
}


class ItemError(Exception):
    """An item of a collection was refused, by the exception that this one was raised from."""

    def __init__(self, key: str | int) -> None:
        self.key = key


def convert(shape: Shape, value: Any, scope: dict[str, Any]) -> Any:
    """`scope` is the tool's module, where a step finds the class that it names."""
    step = shape.get(type(value).__name__)
    if step is None:
        return value
    action = step[0]
    if action == "int":
        return numbers.to_int(value)
    if action == "float":
        return numbers.to_float(value)
    if action == "model":  # even a strict one takes 5.0 for an int, as its schema says
        text = sys.modules["pydantic_core"].to_json(value)
        return scope[step[1]].__pydantic_validator__.validate_json(text, strict=False)
    if action == "enum":
        return scope[step[1]](value)
    if action == "path":
        from pathlib import Path

        return Path(value)
    if action == "row":
        return tuple(
            _item(inner, value, index, scope) for index, inner in enumerate(step[1][: len(value)])
        )

    inner = step[1]
    items = value.values() if action == "dict" else value
    # One pass in C spares most large collections the loop.
    if inner and any(kind.__name__ in inner for kind in set(map(type, items))):
        if action == "dict":
            return {key: _item(inner, value, key, scope) for key in value}
        value = [_item(inner, value, index, scope) for index in range(len(value))]
    return value if action in ("dict", "list") else COLLECTIONS[action](value)


def models_in(step: Any) -> list[str]:
    """The names of the models that a shape, or any part of one, converts to."""
    if isinstance(step, list) and step and step[0] == "model":
        return [step[1]]
    parts = step.values() if isinstance(step, dict) else step if isinstance(step, list) else ()
    return [name for part in parts for name in models_in(part)]


def reads_json_well(model: Any) -> bool:
    """Whether a model's own validator will do, which saves building one."""
    return _MISREAD.isdisjoint(node["type"] for node in core_nodes(model.__pydantic_core_schema__))


def _item(shape: Shape, holder: Any, key: str | int, scope: dict[str, Any]) -> Any:
    try:
        return convert(shape, holder[key], scope)
    except (ValueError, OverflowError, ItemError) as error:
        raise ItemError(key) from error


def refusal(name: str, error: BaseException) -> Refusal:
    """An argument that fits the schema but not its type, such as one that a validator rejects."""
    path: list[str | int] = [name]
    while isinstance(error, ItemError) and error.__cause__ is not None:
        path.append(error.key)
        error = error.__cause__
    cause = str(error)
    if hasattr(error, "errors"):  # pydantic's own text quotes the value, which may be a bound one
        # Of a union's members, one that takes this type of value.
        first = min(error.errors(include_url=False), key=lambda e: e["type"].endswith("_type"))
        path += first["loc"][getattr(error, "title", "") == ADAPTER_TITLE :]
        path = [step for step in path if not str(step).startswith("function-")]  # a union's member
        cause = first["msg"]
    where = format_path(path)
    return Refusal("invalid_input", f"{where}: {cause}", path=where)


def format_path(path: list[str | int]) -> str:
    """A place in a value, as in `rows[2].name`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in path)
    return well_formed("".join(steps).removeprefix("."))
