"""Reading a tool's function: its signature beneath any decorators, and its annotations."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic.fields import FieldInfo

from toolcell_jail.guest.arguments.arrays import as_types
from toolcell_jail.guest.loading import Tool

EMPTY: Any = inspect.Parameter.empty
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):  # or a name that only a type checker imports would raise
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    return inspect.signature(function, **options)


def declared_function(tool: Tool) -> Callable[..., Any]:
    """The tool's function, or the one inside it if a decorator hid it without `functools.wraps`."""
    pending, seen = [tool.function], set()
    while pending:
        function = pending.pop()
        if id(function) in seen or not inspect.isfunction(function):
            continue
        seen.add(id(function))
        if function.__name__ == tool.name:
            return function
        parameters = signature_of(function).parameters.values()
        if any(parameter.kind in VARIADIC for parameter in parameters):
            pending += inspect.getclosurevars(inspect.unwrap(function)).nonlocals.values()
    return tool.function


def resolve(tool: Tool, annotation: Any) -> Any:
    """An annotation as a type, with any text in it evaluated where the function was written."""
    if annotation is EMPTY:
        return Any
    scope = getattr(inspect.unwrap(declared_function(tool)), "__globals__", vars(tool.module))
    holder = types.SimpleNamespace(__annotations__={"hint": annotation})
    # Locals of its own stop typing from reusing what the same text meant in another tool.
    return typing.get_type_hints(holder, scope, {}, include_extras=True)["hint"]


def hint_of(tool: Tool, parameter: inspect.Parameter) -> Any:
    hint, default = as_types(resolve(tool, parameter.annotation)), parameter.default
    if isinstance(default, FieldInfo):
        hint, default = Annotated[hint, default], default.default
    if default is None and hint is not Any:
        return typing.Optional[hint]  # noqa: UP045 - not every hint supports `|`
    return hint


def field_of(parameter: inspect.Parameter, hint: Any) -> FieldInfo | None:
    """The pydantic `Field` that gives the parameter its default, if one does."""
    if parameter.default is not EMPTY and not isinstance(parameter.default, FieldInfo):
        return None
    fields = (note for note in metadata_of(hint) if isinstance(note, FieldInfo))
    return next((field for field in fields if not field.is_required()), None)


def parameter_of(tool: Tool, name: str) -> inspect.Parameter:
    return signature_of(declared_function(tool)).parameters[name]


def default_of(tool: Tool, name: str) -> Any:
    parameter = parameter_of(tool, name)
    field = field_of(parameter, hint_of(tool, parameter))
    return parameter.default if field is None else field.get_default(call_default_factory=True)


def is_union(hint: Any) -> bool:
    return typing.get_origin(hint) in (typing.Union, types.UnionType)


def unaliased(hint: Any) -> Any:
    """What a `type X = ...` statement or a `NewType` stands for."""
    if type(hint).__name__ == "TypeAliasType":
        return hint.__value__
    return hint.__supertype__ if isinstance(hint, typing.NewType) else hint


def members_of(hint: Any) -> list[Any]:
    """The types that a hint allows, without their `Annotated` metadata."""
    hint = unaliased(hint)
    if typing.get_origin(hint) is Annotated:
        return members_of(hint.__origin__)
    if is_union(hint):
        return [member for part in typing.get_args(hint) for member in members_of(part)]
    return [hint]


def metadata_of(hint: Any) -> list[Any]:
    """The `Annotated` metadata on a hint itself, or on a member of its union."""
    hint = unaliased(hint)
    if typing.get_origin(hint) is Annotated:
        return [*hint.__metadata__, *metadata_of(hint.__origin__)]
    if is_union(hint):
        return [note for part in typing.get_args(hint) for note in metadata_of(part)]
    return []


def walk(hint: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """Each type and all `Annotated` metadata in a hint, down through collections and fields."""
    origin, parts = typing.get_origin(hint), list(typing.get_args(hint))
    if origin is typing.Literal or id(hint) in seen:
        return
    seen[id(hint)] = hint  # held, so that no other object gets its id
    if origin is Annotated:
        yield from parts[1:]
        del parts[1:]
    elif origin is not None:
        parts.append(origin)
    elif isinstance(hint, type):
        yield hint
        parts = _field_hints(hint)
    else:
        parts = [unaliased(hint)]
    for part in parts:
        yield from walk(part, seen)


def _field_hints(kind: type) -> list[Any]:
    if fields := getattr(kind, "__pydantic_fields__", None):
        return [field.rebuild_annotation() for field in fields.values()]
    if any(hasattr(kind, mark) for mark in ("__dataclass_fields__", "__total__", "_fields")):
        return list(typing.get_type_hints(kind, include_extras=True).values())
    return []
