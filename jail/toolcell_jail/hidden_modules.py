"""Hiding the packages that an admin has denied, in cells and workers."""

import sys
from importlib.machinery import PathFinder
from typing import Any


def hide(modules: list[str]) -> None:
    """Make these look as if they were not installed, so that libraries do without them."""

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
            return None if name in modules else super().find_spec(name, path, target)

    if modules:
        sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
