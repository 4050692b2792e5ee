"""Telling from its code that a tool leaves nothing for `shutdown`, so its calls need not look."""

import dis
from types import CodeType

_PURE_MODULES = {
    *("__future__", "base64", "bisect", "collections", "collections.abc", "copy", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "hashlib", "heapq", "itertools"),
    *("json", "math", "operator", "pydantic", "random", "re", "statistics", "string", "textwrap"),
    *("typing", "unicodedata", "uuid"),
}
_IMPURE_NAMES = {"open", "__del__", "__import__", "__builtins__", "eval", "exec", "getattr"}


def is_pure(code: CodeType) -> bool:
    imported = {step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"}
    return (
        imported <= _PURE_MODULES
        and _IMPURE_NAMES.isdisjoint(code.co_names)
        and all(is_pure(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    )
