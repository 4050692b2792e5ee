"""JSON Schemas for annotations: pydantic's, closed, and true to what `results` writes."""

import sys
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import PydanticSerializationError

from toolcell_jail.guest.arguments import arrays
from toolcell_jail.guest.failures import NoJsonForm, Refusal
from toolcell_jail.guest.results.encoding import Encoder

Schema = dict[str, Any]

_MAX_DEFAULT = 2000  # bytes of JSON; a longer default would cost a model more than it tells it
_PNG = {"type": "string", "description": "The name of a PNG among the files of the reply."}
_RESULT_TYPES: dict[tuple[str, str], Schema] = {
    ("pandas", "DataFrame"): {"type": "array", "items": {"type": "object"}},
    ("pyarrow", "Table"): {"type": "array", "items": {"type": "object"}},
    ("polars", "DataFrame"): {"type": "array", "items": {"type": "object"}},
    ("polars", "Series"): {"type": "array"},
    ("pandas", "Series"): {"type": "object"},
    ("pandas", "Index"): {"type": "array"},
    ("pandas", "Timestamp"): {"type": "string", "format": "date-time"},
    ("pandas", "Timedelta"): {"type": "string", "format": "duration"},
    ("pandas", "Period"): {"type": "string"},
    ("numpy", "ndarray"): {"type": "array"},
    ("numpy", "bool_"): {"type": "boolean"},
    ("numpy", "integer"): {"type": "integer"},
    ("numpy", "number"): {"type": "number"},
    ("matplotlib.artist", "Artist"): _PNG,
    ("seaborn.axisgrid", "_BaseGrid"): _PNG,
    ("PIL.Image", "Image"): _PNG,
    ("builtins", "range"): {"type": "array", "items": {"type": "integer"}},
    ("builtins", "bytearray"): {"type": "string", "contentEncoding": "base64"},
}


def schemas_of(
    adapters: Mapping[str, TypeAdapter[Any]], mode: JsonSchemaMode
) -> tuple[dict[str, Schema], Schema]:
    """A schema for each adapter from `adapter_for`, and the `$defs` that they share."""
    inputs = [(name, mode, adapter) for name, adapter in adapters.items()]
    schemas, shared = TypeAdapter.json_schemas(inputs, schema_generator=_Generator)
    return {name: schemas[name, mode]["prefixItems"][0] for name in adapters}, shared


def json_default(value: Any) -> Any:
    """A default as the schema shows it. Raises PydanticSerializationError if it cannot."""
    encoder = Encoder(_MAX_DEFAULT)
    try:
        if hasattr(value, "__next__"):
            raise encoder.refuse("showing it would use it up")
        plain = encoder.plain(value)
        encoder.encode(plain)
    except Refusal as error:
        raise PydanticSerializationError(str(error)) from error
    if encoder.warnings:
        raise PydanticSerializationError(encoder.warnings[0])
    return plain


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default", "skipped-discriminator"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        return json_default(dft)

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def model_schema(self, schema: Any) -> Schema:
        return self._closed(super().model_schema(schema), schema)

    def dataclass_schema(self, schema: Any) -> Schema:
        return self._closed(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._closed(super().typed_dict_schema(schema), schema)

    def _closed(self, described: Schema, schema: Any) -> Schema:
        # A result may be of a subclass, which has more fields.
        extended = self.mode == "serialization" and schema.get("cls", bool).__subclasses__()
        if "properties" in described and not extended:
            described.setdefault("additionalProperties", False)
        return described

    def bytes_schema(self, schema: Any) -> Schema:
        return {"type": "string", "contentEncoding": "base64"}

    def decimal_schema(self, schema: Any) -> Schema:
        """A result says that its text is a number, or code would multiply the text."""
        described = super().decimal_schema(schema)
        return described | {"format": "decimal"} if self.mode == "serialization" else described

    def dict_schema(self, schema: Any) -> Schema:
        described = super().dict_schema(schema)
        if schema.get("keys_schema", {}).get("type") == "int":
            described["propertyNames"] = {"pattern": "^-?[0-9]+$"}
        elif "propertyNames" in described and not _has_text_keys(schema["keys_schema"]):
            del described["propertyNames"]  # JSON keys are text, so they could never fit
        if "patternProperties" in described:
            described["additionalProperties"] = False
        return described

    def is_instance_schema(self, schema: Any) -> Schema:
        if self.mode == "serialization":
            for (module, name), described in _RESULT_TYPES.items():
                if issubclass(schema["cls"], getattr(sys.modules.get(module), name, ())):
                    return dict(described)
        elif taken := arrays.schema_for(schema["cls"]):
            return taken
        raise NoJsonForm(schema["cls"].__name__)

    def union_schema(self, schema: Any) -> Schema:
        """A caller can send the `str` of `str | Callable`."""
        sendable = [
            c for c in schema["choices"] if not isinstance(c, dict) or c["type"] != "callable"
        ]
        return super().union_schema(schema | {"choices": sendable or schema["choices"]})

    def is_subclass_schema(self, schema: Any) -> Schema:
        raise NoJsonForm("type")

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        raise NoJsonForm(schema["type"].capitalize())


def _has_text_keys(keys: Any) -> bool:
    options = keys.get("expected") or [member.value for member in keys.get("members", ())]
    return all(isinstance(option, str) for option in options)
