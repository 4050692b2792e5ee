"""pydantic adapters, for schemas and for the arguments that no shape can convert."""

import base64
import sys
import warnings
from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic._internal import _generate_schema
from pydantic_core import SchemaValidator, core_schema, to_json

from toolcell_jail.guest import hints
from toolcell_jail.guest.arguments.convert import ADAPTER_TITLE
from toolcell_jail.guest.loading import Tool
from toolcell_jail.guest.results.models import core_nodes, node_kind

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


def holds_bytes(schema: Any) -> bool:
    return any(node_kind(node) == "bytes" for node in core_nodes(schema))


def converter(tool: Tool, name: str) -> Callable[[Any], Any]:
    adapter = adapter_for(tool, hints.hint_of(tool, hints.parameter_of(tool, name)))
    validator = adapter.validator
    if holds_bytes(adapter.core_schema):
        validator = _reading_base64(adapter.core_schema)
    return lambda value: validator.validate_json(to_json([value]))[0]


def _reading_base64(schema: Any) -> SchemaValidator:
    """pydantic reads bytes as UTF-8, by a setting that each model has for itself."""
    schema = _copy(schema)
    for node in [node for node in core_nodes(schema) if node_kind(node) == "bytes"]:
        decoding = core_schema.no_info_before_validator_function(_from_base64, node.copy())
        node.clear()
        node.update(decoding)
    return SchemaValidator(schema, {"title": ADAPTER_TITLE}, _use_prebuilt=False)


def _from_base64(value: Any) -> Any:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _copy(part: Any) -> Any:
    if type(part) is dict:
        return {key: _copy(inner) for key, inner in part.items()}
    return type(part)(map(_copy, part)) if type(part) in (list, tuple) else part
