"""What a package says that it needs, read from its metadata. None of its code is imported."""

import functools
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib.metadata import Distribution, distributions
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from toolcell.runners.environments.requirements import DEVELOPER_EXTRAS, UNLISTED_OPTIONAL
from toolcell.runners.environments.target import Platform


class Library(NamedTuple):
    """An installed package."""

    name: str
    version: str
    requires: tuple[Requirement, ...]
    extras: tuple[str, ...]

    def needs(self, platform: Platform, extras: Iterable[str] = ()) -> list[Requirement]:
        """What it depends on there, when it is installed with these extras."""
        settings = [platform.markers() | {"extra": extra} for extra in ("", *extras)]
        return [r for r in self.requires if not r.marker or any(map(r.marker.evaluate, settings))]

    def optional(self, platform: Platform) -> set[str]:
        """The packages that it uses if they are there, as pandas uses tabulate."""
        for_users = [extra for extra in self.extras if not DEVELOPER_EXTRAS.search(extra)]
        names = {requirement.name for requirement in self.needs(platform, for_users)}
        return names.union(UNLISTED_OPTIONAL.get(self.name, ())) - {self.name}


def read_library(distribution: Distribution) -> Library:
    facts = distribution.metadata
    return Library(
        canonicalize_name(facts["Name"]),
        facts["Version"],
        tuple(_parsed(facts.get_all("Requires-Dist") or ())),
        tuple(facts.get_all("Provides-Extra") or ()),
    )


def optional_packages(
    libraries: Iterable[Library], platform: Platform, allowed: Collection[str]
) -> set[str]:
    """The allowed packages that the allowed ones among these libraries use if they are there."""
    # Not those of every library: fonttools, which comes with matplotlib, would add sympy.
    own = [library.optional(platform) for library in libraries if library.name in allowed]
    return {name for names in own for name in names if name in allowed}


class Installed:
    """The packages beside the service that a plain cell or worker can import."""

    def __init__(self, platform: Platform, provides: Callable[[str], bool]) -> None:
        self.provides = provides  # whether it can import a third-party module
        self.platform = platform

    def used_by(self, imports: Iterable[str], allowed: Collection[str]) -> set[str]:
        """The packages that these imports can be known to reach, optional ones included."""
        required = self._imported(imports)
        optional = optional_packages(required.values(), self.platform, allowed)
        return {*required, *self._closure(optional)}

    def lacks_optional(self, imports: Iterable[str], allowed: Collection[str]) -> bool:
        optional = optional_packages(self._imported(imports).values(), self.platform, allowed)
        return not all(map(self.library, optional))

    def modules_only_of(self, names: Collection[str]) -> tuple[str, ...]:
        """Their top-level modules, but for a namespace that they share with other packages."""
        theirs, others = set[str](), set(sys.stdlib_module_names)
        for name, (_, modules) in _beside_service().items():
            (theirs if name in names else others).update(modules)
        return tuple(sorted(filter(self.provides, theirs - others)))

    def library(self, name: str) -> Library | None:
        distribution, modules = _beside_service().get(name, (None, ()))
        return _read_once(distribution) if any(map(self.provides, modules)) else None

    def meets(self, requirement: Requirement) -> bool:
        if requirement.marker and not requirement.marker.evaluate(self.platform.markers()):
            return True
        library = self.library(requirement.name)
        return (
            library is not None
            and requirement.specifier.contains(library.version, prereleases=True)
            and all(self.library(r.name) for r in library.needs(self.platform, requirement.extras))
        )

    def _imported(self, imports: Iterable[str]) -> dict[str, Library]:
        provided = set(filter(self.provides, set(imports) - sys.stdlib_module_names))
        owners = _beside_service().items() if provided else ()
        return self._closure([name for name, (_, modules) in owners if modules & provided])

    def _closure(self, names: Collection[str]) -> dict[str, Library]:
        """These packages and all that they depend on."""
        found: dict[str, Library] = {}
        waiting = list(names)
        while waiting:
            if (name := waiting.pop()) not in found and (library := self.library(name)):
                found[name] = library
                waiting += [requirement.name for requirement in library.needs(self.platform)]
        return found


_read_once = functools.cache(read_library)


@functools.cache
def _beside_service() -> dict[str, tuple[Distribution, set[str]]]:
    """Each package by its name, with its top-level modules."""
    found: dict[str, tuple[Distribution, set[str]]] = {}
    for distribution in distributions():
        # `Distribution.files` tells the same, but takes seconds for a large install.
        listing = distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or ""
        tops = {line.partition("/")[0].partition(".")[0] for line in listing.splitlines()}
        for name in distribution.metadata.get_all("Name") or ():  # a broken install has none
            modules = set(filter(str.isidentifier, tops)) - {"__pycache__"}
            found.setdefault(canonicalize_name(name), (distribution, modules))
    return found


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:  # old wheels have some, and uv mends those that it needs
            continue
        requirement.name = canonicalize_name(requirement.name)
        yield requirement
