"""Finding the shape (see `convert`) that converts JSON to an annotated type, where one does."""

import enum
import typing
from collections import abc
from pathlib import Path
from typing import Annotated, Any, Literal

import annotated_types
from pydantic import BaseModel, RootModel
from pydantic.fields import FieldInfo

from toolcell_jail.guest import hints
from toolcell_jail.guest.arguments.convert import COLLECTIONS, reads_json_well

Shape = dict[str, Any]

# While planning, a shape also lists the JSON types that it takes as they are, under None.
_SCALARS: dict[Any, Shape] = {
    Any: dict.fromkeys(("str", "int", "float", "list", "dict")),
    str: {"str": None},
    int: {"int": None, "float": ["int"]},
    float: {"float": None, "int": ["float"]},
    bool: {},
    type(None): {},
    Path: {"str": ["path"]},
}
_SCALARS[object] = _SCALARS[Any]
_SCALARS[None] = {}
_ACTIONS: dict[Any, str] = {
    **{kind: name for name, kind in COLLECTIONS.items()},
    **dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Iterable), "list"),
    **dict.fromkeys((dict, abc.Mapping, abc.MutableMapping), "dict"),
}
_SAID_BY_THE_SCHEMA = (
    *(annotated_types.Gt, annotated_types.Ge, annotated_types.Lt, annotated_types.Le),
    *(annotated_types.MinLen, annotated_types.MaxLen, str),
)


class _NeedsAdapter(Exception):
    pass


def shape_of(hint: Any, scope: dict[str, Any]) -> Shape | None:
    """None if only pydantic can convert to this type. `scope` is the tool's module."""
    try:
        return _shape(hint, scope)
    except (_NeedsAdapter, RecursionError):  # the latter from an alias that refers to itself
        return None


def _shape(hint: Any, scope: dict[str, Any]) -> Shape:
    return {kind: step for kind, step in _steps(hint, scope).items() if step}


def _steps(hint: Any, scope: dict[str, Any]) -> Shape:
    hint = hints.unaliased(hint)
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Annotated and all(map(_needs_no_code, parts[1:])):
        return _steps(parts[0], scope)
    if hints.is_union(hint):
        return _merge([_steps(part, scope) for part in parts])
    if origin is Literal and all(type(part) in _SCALARS for part in parts):
        return _merge([_SCALARS[type(part)] for part in parts])
    if origin in _SCALARS:
        return _SCALARS[origin]
    if origin in _ACTIONS:
        return _collection(_ACTIONS[origin], parts, scope)
    name = next((name for name, value in scope.items() if value is hint), None)
    if name and isinstance(hint, enum.EnumType):
        values = [member.value for member in hint]  # type: ignore[var-annotated]
        if all(type(value) in (str, int) for value in values):
            return {kind: ["enum", name] for value in values for kind in _SCALARS[type(value)]}
    if name and _is_plain_model(hint):
        return {"dict": ["model", name]}
    raise _NeedsAdapter


def _collection(action: str, parts: tuple[Any, ...], scope: dict[str, Any]) -> Shape:
    if action == "dict":
        if parts and parts[0] not in (str, Any):
            raise _NeedsAdapter
        inner = _shape(parts[1], scope) if parts else {}
        return {"dict": ["dict", inner] if inner else None}
    if action == "tuple" and parts and parts[-1] is not ...:
        return {"list": ["row", [_shape(part, scope) for part in parts]]}
    steps = _steps(parts[0] if parts else Any, scope)
    if action in ("set", "frozenset") and steps.keys() & {"list", "dict"}:
        raise _NeedsAdapter  # which refuses an item that cannot be hashed
    inner = {kind: step for kind, step in steps.items() if step}
    return {"list": [action, inner] if inner or action != "list" else None}


def _merge(members: list[Shape]) -> Shape:
    """The shape of a union, provided that a value's JSON type alone picks the member."""
    merged: Shape = {}
    for member in members:
        for kind, step in member.items():
            other = merged.setdefault(kind, step)
            if other == step:
                continue
            if None not in (other, step) or (other or step) not in (["int"], ["float"]):
                raise _NeedsAdapter
            merged[kind] = None  # `int | float` takes either as it comes
    return merged


def _needs_no_code(note: Any) -> bool:
    if isinstance(note, FieldInfo):
        return all(map(_needs_no_code, note.metadata))
    return isinstance(note, _SAID_BY_THE_SCHEMA)


def _is_plain_model(hint: Any) -> bool:
    return (
        isinstance(hint, type)
        and issubclass(hint, BaseModel)
        and not issubclass(hint, RootModel)
        and reads_json_well(hint)
    )
