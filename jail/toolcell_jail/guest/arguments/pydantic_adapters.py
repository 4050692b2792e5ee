"""pydantic adapters, for schemas and for the arguments that no shape can convert."""

import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic._internal import _generate_schema
from pydantic_core import SchemaValidator

from toolcell_jail.guest import hints
from toolcell_jail.guest.arguments import core_schemas
from toolcell_jail.guest.arguments.convert import ADAPTER_TITLE
from toolcell_jail.guest.loading import Tool
from toolcell_jail.guest.results.models import core_nodes

if sys.version_info < (3, 12):
    # pydantic refuses 3.11's own TypedDict only because it cannot inherit a pydantic config.
    vars(_generate_schema)["_SUPPORTS_TYPEDDICT"] = True

_CONFIG = ConfigDict(arbitrary_types_allowed=True, title=ADAPTER_TITLE)


def adapter_for(tool: Tool, hint: Any) -> TypeAdapter[Any]:
    """An adapter for a tuple of one `hint`: pydantic takes no config for a bare model."""
    with warnings.catch_warnings(action="ignore"):
        adapter: TypeAdapter[Any] = TypeAdapter(tuple[hint], config=_CONFIG)
        adapter.rebuild(_types_namespace=vars(tool.module))
    return adapter


def converter(tool: Tool, name: str) -> Callable[[Any], Any]:
    schema = adapter_for(tool, hints.hint_of(tool, hints.parameter_of(tool, name))).core_schema
    validator = _validator(tool, schema)
    # A model with an `__init__` of its own is validated from there, by its class's validator.
    classes = {node["cls"] for node in core_nodes(schema) if node.get("custom_init")}
    stand_ins = {each: _validator(tool, each.__pydantic_core_schema__) for each in classes}

    def convert(value: Any) -> Any:
        with ExitStack() as undo:
            for each, stand_in in stand_ins.items():
                undo.callback(setattr, each, "__pydantic_validator__", each.__pydantic_validator__)
                each.__pydantic_validator__ = stand_in
            # The service has checked the JSON types, and a strict model must take a date as text.
            return validator.validate_python([value], strict=False)[0]

    return convert


def _validator(tool: Tool, schema: Any) -> SchemaValidator:
    has_union = any(node["type"] == "union" for node in core_nodes(schema))
    schema = core_schemas.rewrite(schema, tool.numbers, has_union)
    return SchemaValidator(schema, {"title": ADAPTER_TITLE}, _use_prebuilt=False)
