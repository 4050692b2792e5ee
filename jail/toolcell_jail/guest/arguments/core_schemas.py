"""Rewriting a pydantic core schema, so that it converts an argument without changing its meaning.

Left alone, pydantic reads "20240301" as seconds since 1970, a long number through a float, bytes as
UTF-8, and text as whichever member of a union comes first. The rewritten schema validates Python
values. There a union prefers the member that the value already is, so text stays text.
"""

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

from pydantic import EncodedBytes
from pydantic_core import PydanticCustomError, core_schema

from toolcell_jail.guest.arguments import arrays, numbers
from toolcell_jail.guest.results.models import NOT_SCHEMAS, core_nodes

Node = dict[str, Any]

_JSON = (str, int, float, bool, list, dict)
# What each member of a union may be made from. Otherwise `bool | Decimal` would make True of "1".
_MADE_FROM: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int, float),
    "float": (int, float),
    "decimal": (str, int, float),
    **dict.fromkeys(("datetime", "date", "time", "timedelta", "complex"), (str,)),
}
_OWN_CONVERSION = ("function-before", "function-wrap")


def rewrite(schema: Any, digits: numbers.Numbers, has_union: bool) -> Any:
    return _Rewriter(digits).part(schema, by_json_type=has_union, in_model=False)


class _Rewriter:
    def __init__(self, digits: numbers.Numbers) -> None:
        self._digits = digits
        self._readers: dict[str, Callable[[Any], Any]] = {
            "bytes": _bytes,
            "date": _date,
            "datetime": _datetime,
            "timedelta": _duration,
            "decimal": self._decimal,
            "fraction": self._decimal,
            "int": _int,
        }

    def part(self, part: Any, by_json_type: bool, in_model: bool) -> Any:
        if type(part) in (list, tuple):
            return type(part)(self.part(each, by_json_type, in_model) for each in part)
        if type(part) is not dict:
            return part
        if not isinstance(part.get("type"), str):  # by name, as a model's fields are
            return {key: self.part(each, by_json_type, in_model) for key, each in part.items()}
        kind = part["type"]
        if isinstance(getattr(_function_of(part), "__self__", None), EncodedBytes):
            return part  # such as `Base64Bytes`, which decodes the text itself
        by_json_type &= kind not in _OWN_CONVERSION
        in_model = kind == "model" or (in_model and kind != "dataclass")
        node = {
            key: each
            if key in NOT_SCHEMAS or key == "serialization"
            else self.part(each, by_json_type and key != "keys_schema", in_model)
            for key, each in part.items()
        }
        reference = node.pop("ref", None)
        node = self._node(node, by_json_type, in_model)
        return {**node, "ref": reference} if reference else node

    def _node(self, node: Node, by_json_type: bool, in_model: bool) -> Node:
        kind = node["type"]
        if kind == "json-or-python":
            return dict(node["json_schema"])
        if kind == "is-instance" and (reader := arrays.reader_for(node["cls"])):
            return _before(reader, node)
        if kind == "union":
            return self._union(node)
        if kind in _OWN_CONVERSION and _kind(node) == "decimal":
            return _before(self._beyond_a_float, node)
        if kind == "dict" and node.get("keys_schema", {}).get("type") not in (None, "str", "any"):
            return dict(core_schema.no_info_wrap_validator_function(_every_key, node))
        accepted = _MADE_FROM.get(kind)
        if kind == "enum":
            accepted = tuple({type(member.value) for member in node["members"]})
            accepted += (int, float) * (int in accepted or float in accepted)
        if kind == "float" and not in_model:  # a model rounds it in a plain call too
            node = dict(core_schema.no_info_wrap_validator_function(_float, node))
        if kind in self._readers:
            node = _before(self._readers[kind], node)
        return _before(partial(_only, accepted), node) if accepted and by_json_type else node

    def _union(self, node: Node) -> Node:
        kinds = [_kind(choice) for choice in node["choices"]]
        # Of two members that fit equally well, the first wins.
        node["choices"].sort(key=lambda choice: not _is_text(choice))
        if "date" in kinds:
            node["choices"].sort(key=lambda choice: _kind(choice) == "datetime")
        return _before(self._beyond_a_float, node) if "decimal" in kinds else node

    def _decimal(self, value: Any) -> Any:
        return self._digits.text_of(value) if type(value) is float else value

    def _beyond_a_float(self, value: Any) -> Any:
        if type(value) is not float:
            return value
        exact = Decimal(self._digits.text_of(value))
        return value if exact == Decimal(repr(value)) else exact


def _function_of(node: Node) -> Any:
    return node["function"]["function"] if node["type"] == "function-after" else None


def _before(read: Callable[[Any], Any], node: Any) -> Node:
    return dict(core_schema.no_info_before_validator_function(read, node))


def _kind(choice: Any) -> str:
    node = choice[0] if isinstance(choice, tuple) else choice  # a pair has a label too
    is_wrapper = node["type"] in (*_OWN_CONVERSION, "nullable") and "schema" in node
    return _kind(node["schema"]) if is_wrapper else str(node["type"])


def _is_text(choice: Any) -> bool:
    """Whether it is `str`, or a collection of nothing else."""
    kinds = {node["type"] for node in core_nodes(choice)}
    return kinds - {"list", "tuple", "set", "frozenset", "dict", "nullable"} == {"str"}


def _only(accepted: tuple[type, ...], value: Any) -> Any:
    if type(value) in _JSON and type(value) not in accepted:
        raise PydanticCustomError("json_type", "Input is of the wrong type")
    return value


def _int(value: Any) -> Any:
    if type(value) is float:
        numbers.to_int(value)  # refuses one that may have lost digits
    return value


def _every_key(value: Any, validate: Callable[[Any], Any]) -> Any:
    converted = validate(value)
    if isinstance(value, dict) and len(converted) < len(value):
        raise ValueError("two of its keys mean the same")
    return converted


def _float(value: Any, validate: Callable[[Any], float]) -> float:
    converted = validate(value)
    return value if type(value) is int and converted != value else converted


# Each of these hands on something that pydantic must still convert, so that in a union it ranks
# below a member that takes the text as it is.


def _bytes(value: Any) -> Any:
    return bytearray(b64decode(value, validate=True)) if isinstance(value, str) else value


def _date(value: Any) -> Any:
    if isinstance(value, str) and not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        raise ValueError("write a date as 2024-03-01")
    return value


def _datetime(value: Any) -> Any:
    if not isinstance(value, str) or re.match(r"\d{4}-\d\d-\d\d", value):
        return value
    if not re.fullmatch(r"\d{8}([T ]\d{4}(\d\d([.,]\d+)?)?(Z|[+-][\d:]+)?)?", value):
        raise ValueError("write a date and time as 2024-03-01T09:30:00")
    return datetime.fromisoformat(value).isoformat()


def _duration(value: Any) -> Any:
    if isinstance(value, str) and not re.match(r"[+-]?P", value):  # such as a time of day
        raise ValueError("write a duration as P1DT2H")
    if isinstance(value, str) and re.match(r"[+-]?P[^T]*[1-9][\d.,]*[YM]", value):
        raise ValueError("months and years differ in length: write the duration in days, as P30D")
    return value
