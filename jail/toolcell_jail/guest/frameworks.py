"""Finding the function inside the object that an agent framework's `@tool` makes of it.

Each framework keeps it somewhere else (an attribute, a closure, a class made for the purpose), so
this follows the object's references and knows none of them by name.
"""

import gc
from types import FunctionType, ModuleType
from typing import Any

from toolcell_jail.guest.importing import plain_names

_MAX_DEPTH = 12


def undecorated(made: Any, name: str, package: str) -> Any:
    """The function called `name` that the tool's own files define, or else `made` itself."""
    is_described = hasattr(made, "description") or hasattr(made, "metadata")
    if isinstance(made, type) or (callable(made) and not is_described):
        return made  # an ordinary decorator, such as a cache, which must stay in the way
    level = [made, vars(type(made)).copy()]
    seen: dict[int, Any] = {}  # each is held, so that no other object gets its id
    for _ in range(_MAX_DEPTH):
        beneath = []
        for each in level:
            if id(each) in seen or isinstance(each, type | ModuleType):
                continue
            seen[id(each)] = each
            if _is_own(each, name, package):
                return each
            is_function = isinstance(each, FunctionType)  # whose globals lead everywhere
            beneath += [each.__closure__, vars(each)] if is_function else gc.get_referents(each)
        level = beneath
    return made


def _is_own(candidate: Any, name: str, package: str) -> bool:
    """With the author's other decorators on it, but not with a signature that a framework set."""
    if not callable(candidate) or "__signature__" in getattr(candidate, "__dict__", ()):
        return False
    top = str(getattr(candidate, "__module__", "")).partition(".")[0]
    is_routine = type(candidate).__module__ in ("builtins", "functools")
    return (
        is_routine
        and not isinstance(candidate, staticmethod)
        and getattr(candidate, "__name__", None) == name
        and plain_names.get(top, top) == package
    )
