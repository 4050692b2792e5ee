"""The compile: a loaded tool's schemas, and the plan (see `calling`) that its calls follow."""

import inspect
import json
import os
import typing
from collections import abc
from contextlib import suppress
from typing import Any

from pydantic import PydanticUndefinedAnnotation, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import PydanticSerializationError, PydanticUndefined

from toolcell_jail.guest import hints
from toolcell_jail.guest.arguments.planning import shape_of
from toolcell_jail.guest.arguments.pydantic_adapters import adapter_for
from toolcell_jail.guest.calling import CONTEXT
from toolcell_jail.guest.ending.purity import is_pure
from toolcell_jail.guest.failures import NoJsonForm, Refusal, well_formed
from toolcell_jail.guest.loading import Tool
from toolcell_jail.guest.schemas import Schema, json_default, schemas_of

STATIC = "static"
_RESULT = "the result"
_YIELDING = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator, abc.AsyncIterable)


def compile_tool(tool: Tool) -> bytes:
    function = hints.declared_function(tool)
    signature = hints.signature_of(function)
    parameters = {n: p for n, p in signature.parameters.items() if not _is_context(tool, p)}
    types = {name: _parameter_type(tool, parameter) for name, parameter in parameters.items()}
    unsendable = [n for n, p in parameters.items() if _keeps_its_default(tool, p, types[n])]
    for name in unsendable:
        del parameters[name], types[name]
    input_schema = _input_schema(tool, parameters, types)
    plan = _plan(tool, signature, types)
    needs = {"pydantic": plan["adapted"] or plan["fields"], "asyncio": _is_async(function)}
    described = {
        "docstring": inspect.cleandoc(function.__doc__ or ""),
        "input_schema": input_schema,
        "output_schema": _output_schema(tool, signature.return_annotation),
        "static_params": [name for name, hint in types.items() if _is_static(hint)],
        "path_params": [name for name, hint in types.items() if _takes_path(hint)],
        "needs": [module for module, needed in needs.items() if needed],
        "warnings": _warnings(parameters, signature, unsendable),
        "plan": plan,
    }
    return well_formed(json.dumps(described, ensure_ascii=False, allow_nan=False)).encode()


def _is_context(tool: Tool, parameter: inspect.Parameter) -> bool:
    """Whether this is `ctx`, with no annotation that would make it data."""
    if parameter.name != CONTEXT or parameter.kind in hints.VARIADIC:
        return False
    try:
        members = hints.members_of(hints.resolve(tool, parameter.annotation))
    except NameError:  # such as "Context"
        return True
    return any(member is Any or getattr(member, "_is_protocol", False) for member in members)


def _parameter_type(tool: Tool, parameter: inspect.Parameter) -> Any:
    name = parameter.name
    if parameter.kind is parameter.VAR_POSITIONAL:
        raise _refuse(tool, f"*{name} has no schema. Take a list instead: `{name}: list[str]`.")
    if parameter.kind is parameter.VAR_KEYWORD:
        advice = f"Name each parameter, or take a dict: `{name}: dict[str, str]`."
        raise _refuse(tool, f"**{name} has no schema. {advice}")
    try:
        hint = hints.hint_of(tool, parameter)
    except Exception as error:
        raise _unusable(tool, f"parameter `{name}`", error) from error
    # pydantic would take either for `Any`, and the function would get plain JSON.
    for part in hints.members_of(hint):
        if inspect.ismodule(part) or (inspect.isroutine(part) and part is not any):
            kind = "module" if inspect.ismodule(part) else "function"
            cause = f"`{part.__name__}` is a {kind}. Name a class, as in `datetime.date`."
            raise _unusable(tool, f"parameter `{name}`", TypeError(cause))
    return hint


def _keeps_its_default(tool: Tool, parameter: inspect.Parameter, hint: Any) -> bool:
    """Whether it is optional and no caller could send it, as with a callback."""
    if parameter.default is hints.EMPTY or isinstance(parameter.default, FieldInfo):
        return False
    try:
        schemas_of({parameter.name: adapter_for(tool, hint)}, "validation")
    except Exception as error:  # any other is reported with the whole schema
        return isinstance(error, NoJsonForm)
    return False


def _input_schema(
    tool: Tool, parameters: dict[str, inspect.Parameter], types: dict[str, Any]
) -> Schema:
    labelled = {f"parameter `{name}`": hint for name, hint in types.items()}
    schemas, shared = _schemas(tool, labelled, "validation")
    properties = dict(zip(types, schemas.values(), strict=True))
    required = []
    for name, parameter in parameters.items():
        field = hints.field_of(parameter, types[name])
        default = field.default if field else parameter.default
        if default is hints.EMPTY or isinstance(default, FieldInfo):
            required.append(name)
        elif default is not PydanticUndefined:
            with suppress(PydanticSerializationError):
                properties[name]["default"] = json_default(default)
        for text in _text_metadata(types[name]):
            if text != STATIC:
                properties[name].setdefault("description", text)
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
        **shared,
    }


def _output_schema(tool: Tool, annotation: Any) -> Schema:
    try:
        hint = hints.resolve(tool, annotation)
    except Exception as error:
        raise _unusable(tool, _RESULT, error) from error
    while (typing.get_origin(hint) or hint) in (abc.Awaitable, abc.Coroutine):
        hint = (typing.get_args(hint) or (Any,))[-1]
    if (typing.get_origin(hint) or hint) in _YIELDING:
        hint = list[(typing.get_args(hint) or (Any,))[0]]  # type: ignore[misc]
    if hint in (typing.NoReturn, typing.Never):
        hint = None
    schemas, shared = _schemas(tool, {_RESULT: hint}, "serialization")
    return schemas[_RESULT] | shared


def _schemas(
    tool: Tool, types: dict[str, Any], mode: JsonSchemaMode
) -> tuple[dict[str, Schema], Schema]:
    adapters: dict[str, TypeAdapter[Any]] = {}
    try:
        for label, hint in types.items():
            adapters[label] = adapter_for(tool, hint)
        return schemas_of(adapters, mode)
    except Exception as error:
        if len(types) > 1:  # one at a time, to name the culprit
            for label, hint in types.items():
                _schemas(tool, {label: hint}, mode)
        raise _unusable(tool, ", ".join(types), error) from error


def _plan(tool: Tool, signature: inspect.Signature, types: dict[str, Any]) -> dict[str, Any]:
    parameters = signature.parameters
    shapes = {name: shape_of(hint, vars(tool.module)) for name, hint in types.items()}
    return {
        "helpers": tool.helpers,
        "pure": not tool.helpers and is_pure(tool.code),
        "context": CONTEXT in parameters and _is_context(tool, parameters[CONTEXT]),
        "positional": _positional(tool, signature),
        "shapes": {name: shape for name, shape in shapes.items() if shape},
        "adapted": [name for name, shape in shapes.items() if shape is None],
        "fields": [name for name in types if hints.field_of(parameters[name], types[name])],
    }


def _positional(tool: Tool, signature: inspect.Signature) -> list[str]:
    """Positional-only parameters, and all that can be if a decorator takes no keywords."""
    parameters = signature.parameters.values()
    by_position = [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]
    by_name = [p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY]
    try:
        outermost = hints.signature_of(tool.function, follow_wrapped=False)
        outermost.bind_partial(*by_position, **dict.fromkeys(by_name))
    except TypeError:
        return [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    except ValueError:  # a wrapper written in C, such as `functools.cache`
        pass
    return by_position


def _warnings(
    parameters: dict[str, inspect.Parameter], signature: inspect.Signature, unsendable: list[str]
) -> list[str]:
    warnings = [
        f"Parameter `{name}` has no annotation, so it takes any JSON value."
        for name, parameter in parameters.items()
        if parameter.annotation is hints.EMPTY
    ]
    warnings += [
        f"Parameter `{name}` has a type with no JSON form, so it always gets its default."
        for name in unsendable
    ]
    if signature.return_annotation is hints.EMPTY:
        warnings.append("The result has no annotation, so it may be any JSON value.")
    return warnings


def _text_metadata(hint: Any) -> list[str]:
    return [note for note in hints.metadata_of(hint) if isinstance(note, str)]


def _takes_path(hint: Any) -> bool:
    parts = hints.walk(hint, {})
    return any(isinstance(part, type) and issubclass(part, os.PathLike) for part in parts)


def _is_static(hint: Any) -> bool:
    """A mark anywhere inside, as in `list[Annotated[str, "static"]]`, covers the whole value."""
    return any(isinstance(part, str) and part == STATIC for part in hints.walk(hint, {}))


def _is_async(function: Any) -> bool:
    function = inspect.unwrap(function)
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _unusable(tool: Tool, what: str, error: Exception) -> Refusal:
    if isinstance(error, NoJsonForm):
        return _refuse(
            tool,
            f"The type {error} of {what} has no JSON form. Use str, int, float, bool, list, dict, "
            "a dataclass or a pydantic model; for a table `pd.DataFrame`, and for a file `Path`.",
        )
    if isinstance(error, NameError | PydanticUndefinedAnnotation):
        cause = f"{error.name} is not defined. Import or define it at the top level."
    else:
        cause = str(error).partition("\n\nFor further information")[0]
    return _refuse(tool, f"The annotation of {what} cannot be used: {cause}")


def _refuse(tool: Tool, message: str) -> Refusal:
    code = getattr(inspect.unwrap(hints.declared_function(tool)), "__code__", None)
    file, line = f"{tool.name}.py", code.co_firstlineno if code else 1
    return Refusal("definition_load_error", f"{file}, line {line}: {message}", file=file, line=line)
