"""Reading a document that anyone may have written, and following the references inside it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Final
from urllib.parse import unquote

import yaml

from toolcell import jsontext

Node = dict[str, Any]

_MOST_HOPS: Final = 50  # from one reference to the next
_MOST_LOOKS: Final = 3_000_000
_WORDS: Final = {"true": True, "false": False, "null": None, "~": None, "": None}


class Document:
    """Its methods raise ValueError, and take whatever is not of the expected type for empty."""

    def __init__(self, source: str) -> None:
        self.root = mapping(_parse(source.removeprefix("\ufeff")))
        version = str(self.root.get("openapi") or self.root.get("swagger"))
        if version.partition(".")[0] not in ("2", "3"):
            raise ValueError("it has neither `openapi: 3.x` nor `swagger: 2.0` at its top")
        self.unresolved: set[str] = set()
        self._looks = 0

    def get(self, node: Any, *keys: str) -> Node:
        """The object that the keys lead to, through any references."""
        found = self._resolved(node)
        for key in keys:
            found = self._resolved(found.get(key))
        return found

    def _resolved(self, node: Any) -> Node:
        for _ in range(_MOST_HOPS):
            self._looks += 1
            if self._looks > _MOST_LOOKS:
                raise ValueError("its references expand too far")
            if not isinstance(reference := mapping(node).get("$ref"), str):
                return mapping(node)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self._at(reference) | beside if beside else self._at(reference)
        raise ValueError(f"the reference {str(reference)[:100]!r} is part of a cycle")

    def _at(self, reference: str) -> Node:
        node: Any = self.root
        with suppress(LookupError, TypeError, ValueError):
            if reference.startswith("#/"):
                for step in unquote(reference).split("/")[1:]:
                    key = step.replace("~1", "/").replace("~0", "~")
                    node = node[int(key) if isinstance(node, list) else key]
                return mapping(node)
        self.unresolved.add(reference[:100])
        return {}


def mapping(value: Any) -> Node:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any, longest: int = 2000) -> str:
    """One line, with nothing in it that a reader could not see."""
    words = value[: 2 * longest].split() if isinstance(value, str) else []
    return "".join(filter(str.isprintable, " ".join(words)))[:longest]


def _parse(source: str) -> Any:
    try:
        if source.lstrip().startswith("{"):
            return jsontext.loads(source.encode(), exact=False)
        return _from_yaml(source)
    except yaml.YAMLError as error:
        raise ValueError(f"it is neither JSON nor YAML: {text(str(error), 300)}") from error


@dataclass(slots=True)
class _Collection:
    start: Any
    count_before: int
    members: list[Any] = field(default_factory=list)


def _from_yaml(source: str) -> Any:
    """From the C parser's events: `safe_load` is several times slower, and has no bounds."""
    stack, count = [_Collection(None, 0)], 0
    anchors: dict[str, tuple[Any, int]] = {}  # each with the number of values that it stands for
    event: Any
    for event in yaml.parse(source, yaml.CSafeLoader):
        if isinstance(event, yaml.ScalarEvent):
            is_key = (
                isinstance(stack[-1].start, yaml.MappingStartEvent)
                and not len(stack[-1].members) % 2
            )
            value = event.value if is_key or event.style else _plain(event.value)
            anchor, size, count = event.anchor, 1, count + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(stack) > jsontext.scan.MAX_DEPTH:
                raise ValueError(f"it is nested deeper than {jsontext.scan.MAX_DEPTH} levels")
            stack.append(_Collection(event, count))
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            done, count = stack.pop(), count + 1
            is_list = isinstance(event, yaml.SequenceEndEvent)
            value = done.members if is_list else _merged(done.members)
            anchor, size = done.start.anchor, count - done.count_before
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"the alias {text(event.anchor, 100)!r} is unknown, or in a cycle")
            value, size = anchors[event.anchor]
            anchor, count = None, count + size
        else:
            continue
        if count > jsontext.scan.MAX_VALUES:
            raise ValueError(f"with its aliases it has over {jsontext.scan.MAX_VALUES:,} values")
        if anchor:
            anchors[anchor] = value, size
        stack[-1].members.append(value)
    return next(iter(stack[0].members), None)


def _plain(word: str) -> Any:
    if word[:1] in "-0123456789" and len(word) < 16:
        with suppress(ValueError):
            return jsontext.loads(word.encode(), exact=False)
    return _WORDS.get(word.lower(), word) if len(word) < 6 else word


def _merged(members: list[Any]) -> Node:
    pairs = zip(members[::2], members[1::2], strict=True)
    own = {key: value for key, value in pairs if isinstance(key, str)}
    if (bases := own.pop("<<", None)) is None:
        return own
    return {k: v for base in (*sequence(bases)[::-1], bases, own) for k, v in mapping(base).items()}
