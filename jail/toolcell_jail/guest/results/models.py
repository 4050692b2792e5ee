"""pydantic models, as the dicts that stand for them."""

from collections.abc import Callable, Iterator
from typing import Any

from toolcell_jail.guest.failures import NoJsonForm


def dump(model: Any, modes: dict[type, str], fallback: Callable[[Any], Any]) -> Any:
    """`modes` remembers which of pydantic's modes each class needs."""
    mode = modes.get(type(model))
    if mode is None:
        # pydantic's JSON mode writes bytes as UTF-8 and hides NaN, so it is used only for a model
        # that has serializers of its own, which may run in that mode alone.
        nodes = core_nodes(type(model).__pydantic_core_schema__, dumped=True)
        kinds = set(map(_node_kind, nodes))
        mode = "json" if "custom" in kinds and "bytes" not in kinds else "python"
        modes[type(model)] = mode
    try:
        return type(model).__pydantic_serializer__.to_python(
            model,
            mode=mode,
            by_alias=True,
            warnings=False,
            fallback=fallback if mode == "json" else None,
        )
    except (TypeError, ValueError) as error:
        raise NoJsonForm(f"the {type(model).__name__} cannot be serialized: {error}") from error


def _node_kind(node: dict[str, Any]) -> Any:
    custom = isinstance(node.get("serialization"), dict) and "function" in node["serialization"]
    return "custom" if custom else node["type"]


def core_nodes(schema: Any, dumped: bool = False) -> Iterator[dict[str, Any]]:
    """The nodes of a pydantic core schema. With `dumped`, none beneath a custom serializer."""
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema
            if dumped and _node_kind(schema) == "custom":
                return
            schema = {key: part for key, part in schema.items() if key not in NOT_SCHEMAS}
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            if isinstance(part, dict | list | tuple):
                yield from core_nodes(part, dumped)


NOT_SCHEMAS = frozenset({"metadata", "default", "config"})
