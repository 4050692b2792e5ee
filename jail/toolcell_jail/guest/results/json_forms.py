"""The JSON form of each type that is not JSON already."""

from __future__ import annotations

import sys
from binascii import b2a_base64
from collections.abc import Iterator, Mapping, MappingView, Sequence, Set
from enum import Enum

from toolcell_jail.guest.results.dataframes import simplify

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from toolcell_jail.guest.results.encoding import Writer


def form_of(value: Any, writer: Writer) -> Any:
    kind = type(value)
    if hasattr(kind, "__pydantic_serializer__"):
        return writer.plain(_dump_model(value, writer))
    if isinstance(value, Enum):
        return writer.plain(value.value)
    if kind.__module__.startswith(("pandas", "numpy")) or _is_a(value, "pandas", "DataFrame"):
        simpler = simplify(value, writer)
        if simpler is not value:
            return writer.plain(simpler)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return writer.plain(int(value) if isinstance(value, int) else float(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return b2a_base64(bytes(value), newline=False).decode()
    if hasattr(kind, "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return writer.mapping((field.name, getattr(value, field.name)) for field in fields)
    if isinstance(value, Mapping):
        return writer.mapping(value.items())
    if isinstance(value, Set) and not isinstance(value, MappingView):
        return _in_order(writer.plain(list(value)))
    if isinstance(value, Iterator | Sequence | MappingView) and not _is_a(value, "io", "IOBase"):
        return writer.collect(value)  # type: ignore[arg-type]
    return _text_form(value, writer)


def _text_form(value: Any, writer: Writer) -> Any:
    if _is_a(value, "datetime", "date", "time"):
        return value.isoformat()
    if _is_a(value, "datetime", "timedelta"):
        return _duration(value)
    if _is_a(value, "decimal", "Decimal"):
        return str(value) if value.is_finite() else writer.plain(float(value))
    if isinstance(value, complex):
        return str(value).strip("()")
    if _is_a(value, "re", "Pattern"):
        return writer.plain(value.pattern)
    if (
        _is_a(value, "pathlib", "PurePath")
        or _is_a(value, "uuid", "UUID")
        or _is_a(value, "fractions", "Fraction")
        or _is_a(value, "zoneinfo", "ZoneInfo")
        or type(value).__module__ in ("ipaddress", "pydantic.networks", "pydantic.types")
    ):
        return str(value)
    raise writer.refuse(
        f"a value of type {type(value).__name__} has no JSON form. "
        "Return a dict, a dataclass or a pydantic model instead."
    )


def _duration(span: Any) -> str:
    sign, span = "-" * (span.days < 0), abs(span)
    seconds = f"{span.seconds}.{span.microseconds:06}".rstrip("0").rstrip(".")
    return f"{sign}P{span.days}DT{seconds}S" if span.days else f"{sign}PT{seconds}S"


def _in_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return items


def _dump_model(model: Any, writer: Writer) -> Any:
    mode = writer.modes.get(type(model))
    if mode is None:
        # pydantic's JSON mode writes bytes as UTF-8 and hides NaN, so it is used only for a model
        # that has serializers of its own, which may run in that mode alone.
        kinds = {node_kind(node) for node in core_nodes(type(model).__pydantic_core_schema__)}
        mode = "json" if "custom" in kinds and "bytes" not in kinds else "python"
        writer.modes[type(model)] = mode
    try:
        return type(model).__pydantic_serializer__.to_python(
            model,
            mode=mode,
            by_alias=True,
            warnings=False,
            fallback=writer.plain if mode == "json" else None,
        )
    except (TypeError, ValueError) as error:
        raise writer.refuse(f"the {type(model).__name__} cannot be serialized: {error}") from error


def node_kind(node: dict[str, Any]) -> Any:
    custom = isinstance(node.get("serialization"), dict) and "function" in node["serialization"]
    return "custom" if custom else node["type"]


def core_nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """The nodes of a pydantic core schema, but not those beneath one with its own serializer."""
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema
            if node_kind(schema) == "custom":
                return
            schema = {key: part for key, part in schema.items() if key not in _NOT_SCHEMAS}
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            if isinstance(part, dict | list | tuple):
                yield from core_nodes(part)


_NOT_SCHEMAS = frozenset({"metadata", "default", "config"})


def _is_a(value: Any, module: str, *names: str) -> bool:
    """`isinstance` with no import: if nobody has loaded the module, the value is not from it."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, n, ()) for n in names))
