"""Whether a schema can do without seeing a large dataset, which the service cannot check."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, Literal

from toolcell.schema.tree import Schema, Subschema, TooIntricate, stated_types, types_of

_SECONDS: Final = 0.05
_WORDS: Final = {"title", "description", "default", "examples", "deprecated", "$defs", "$comment"}
_UNIONS: Final = {"$ref", "anyOf", "oneOf", "discriminator"}
# What a schema may say of a dataset's holder without saying anything of the dataset.
_OF_A_HOLDER: Final = {
    *("type", "properties", "additionalProperties", "required", "propertyNames"),
    *("minProperties", "maxProperties", "items", "prefixItems", "minItems", "maxItems"),
}
_ARRAY: Final[dict[str, Any]] = {"type": "array"}
_OBJECT: Final = {"type": "object"}
_LIST: Final[dict[str, Any]] = _ARRAY | {"items": {}}
_DICT: Final = _OBJECT | {"additionalProperties": True}
_ROWS: Final = _ARRAY | {"items": _OBJECT}

# "takes": a parameter is annotated with the kind. "gives": a result is, or may be anything.
# "admits": the same, or a result is a plain `list` or `dict` that the kind's JSON would fit.
Test = Literal["takes", "gives", "admits"]
_TABLE_FORMS: Final = {
    "takes": [_ROWS],
    "gives": [_ROWS, {}],
    "admits": [_ROWS, {}, _LIST, _ARRAY | {"items": _DICT}],
}
_FORMS: Final[dict[str, Any]] = {
    "Series": {"takes": [_OBJECT], "gives": [_OBJECT, {}], "admits": [_OBJECT, {}, _DICT]},
    "ndarray": {"takes": [_LIST], "gives": [_ARRAY, {}], "admits": [_ARRAY, {}, _LIST]},
}


def fits_unseen(document: dict[str, Any], path: Sequence[str | int], kind: str, test: Test) -> bool:
    """Whether the schema asks for a dataset of this kind at the path, and says no more of it."""
    forms = _FORMS.get(kind, _TABLE_FORMS)[test]
    return _holds_at(document, path, lambda option: _said(option) in forms)


def may_be_a_dataset(result: dict[str, Any]) -> bool:
    """Whether a result of this schema reaches code as a dataset, if the tool returns one."""
    kinds = ("DataFrame", "Series", "ndarray")  # other tables have the schema of the first
    return result.get("type") in (None, "array", "object") and any(
        fits_unseen(result, (), kind, "gives") for kind in kinds
    )


def takes_text(document: dict[str, Any], path: Sequence[str | int]) -> bool:
    """Whether the schema names text as a type at the path, and does not merely take anything."""
    return _holds_at(document, path, lambda option: "string" in (stated_types(option) or ()))


def takes_only_lists(document: dict[str, Any], path: Sequence[str | int]) -> bool:
    """Whether the schema takes an array at the path, and no object."""
    return _holds_at(document, path, lambda option: "array" in stated_types(option)) and (
        not _holds_at(document, path, lambda option: "object" in types_of(option))
    )


def _holds_at(
    document: dict[str, Any], path: Sequence[str | int], test: Callable[[Subschema], bool]
) -> bool:
    try:
        parts = {Schema(document).start(_SECONDS)}
        for step in path:
            holders = {option for part in parts for option in _options(part)}
            if any(each.keywords.keys() - _WORDS - _OF_A_HOLDER for each in holders):
                return False
            parts = {child for each in holders if (child := _child(each, step))}
        return bool(parts) and all(any(map(test, _options(part))) for part in parts)
    except (TooIntricate, RecursionError):
        return False


def is_table(part: Subschema) -> bool:
    return _said(part) == _ROWS


def _said(part: Subschema) -> dict[str, Any]:
    return {key: held for key, held in part.keywords.items() if key not in _WORDS}


def _options(part: Subschema) -> Iterator[Subschema]:
    """The members of a union that says nothing else."""
    said = _said(part).keys()
    if said <= _UNIONS and len(said - {"discriminator"}) == 1:
        for member in part.under("$ref", "anyOf", "oneOf"):
            yield from _options(member)
    else:
        yield part


def _child(holder: Subschema, step: str | int) -> Subschema | None:
    """None if this member of a union can hold nothing there."""
    kind, named, others = ("object", "properties", "additionalProperties")
    if isinstance(step, int):
        kind, named, others = ("array", "prefixItems", "items")
    if kind not in (stated_types(holder) or [kind]):
        return None
    if step in holder.children(named):
        return holder.children(named)[step]
    return None if holder.keywords.get(others) is False else holder.child(others)
