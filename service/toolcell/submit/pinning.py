"""Which packages a tool gets: those that it names, and the allowed ones that they can use."""

import logging
import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from toolcell.errors import ToolcellError
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.metadata import Installed, optional_packages
from toolcell.runners.environments.requirements import GUEST_MODULES, names_of, package_of

log = logging.getLogger(__name__)

GUEST_PACKAGES: Final = frozenset(map(canonicalize_name, GUEST_MODULES))
INDEX_DOWN_SECONDS: Final = 300


@dataclass(frozen=True)
class Permitted:
    """What the policy and a workspace's admins have said about packages."""

    listed: frozenset[str]  # by the policy or an admin; some of the policy's may be denied
    denied: frozenset[str]

    @property
    def allowed(self) -> frozenset[str]:
        return self.listed - self.denied


def packages_used(
    pins: Sequence[str], imports: Iterable[str], installed: Installed, permitted: Permitted
) -> set[str]:
    """All that a version can be known to use: its pins, and what it takes from the service."""
    pinned = names_of(pins) - GUEST_PACKAGES  # those are there whether the tool uses them or not
    others = [module for module in imports if package_of(module) not in pinned]
    return pinned | installed.used_by(others, permitted.listed)


class Pinner:
    """Chooses packages for the tools of one runner. Its methods block."""

    def __init__(self, environments: Environments, installed: Installed) -> None:
        self.environments = environments
        self._installed = installed
        self._index_down_until = 0.0

    def needs_nothing(self, imports: Collection[str], permitted: Permitted) -> bool:
        """Whether the service's own packages give these imports all that an environment would."""
        return not self.missing(imports) and self._serves_as_well(imports, permitted)

    def missing(self, imports: Iterable[str]) -> set[str]:
        """A guess at the package of each import that the service's own packages lack."""
        return {package_of(m) for m in _third_party(imports) if not self._installed.provides(m)}

    def unapproved(self, names: set[str], permitted: Permitted) -> list[str]:
        """Those that are not allowed, and do not come with a package that is."""
        if others := names - permitted.allowed:
            others -= self._dependencies_of(permitted.allowed)
        return sorted(others)

    def pin(
        self, declared: Sequence[Requirement], imports: Collection[str], permitted: Permitted
    ) -> tuple[str, ...]:
        """Exact pins, with their environment built. None if it would add nothing."""
        named = {requirement.name for requirement in declared}
        missing = self.missing(imports) - named
        missing.difference_update(self.unapproved(missing, permitted))
        if not declared and not missing and self._serves_as_well(imports, permitted):
            return ()
        inferred = permitted.allowed.intersection(map(package_of, _third_party(imports))) - named
        try:
            return self._build([*map(str, declared), *inferred, *missing], permitted)
        except ToolcellError as error:
            if declared or missing or error.code != "jail_unavailable":
                raise
            # Only optional packages were wanted, and a service with no index must keep working.
            log.warning("A tool goes without its libraries' optional packages: %s", error.message)
            return ()

    def _serves_as_well(self, imports: Collection[str], permitted: Permitted) -> bool:
        if self._installed.lacks_optional(imports, permitted.allowed):
            return False
        return permitted.denied.isdisjoint(self._installed.used_by(imports, permitted.listed))

    def _build(self, wanted: list[str], permitted: Permitted) -> tuple[str, ...]:
        def resolve(requirements: list[str]) -> tuple[str, ...]:
            pins = self.environments.resolve(requirements)
            refuse_denied(names_of(pins) - GUEST_PACKAGES, permitted)
            return pins

        required = resolve(wanted)
        libraries = self.environments.libraries(required)
        optional = optional_packages(libraries, self.environments.platform, permitted.allowed)

        def resolve_with(names: list[str]) -> tuple[str, ...]:
            # Beside the pins, so that an optional package never moves a required one.
            return resolve([*required, *names]) if names else required

        pins = resolve_with(_those_that_work(sorted(optional - names_of(required)), resolve_with))
        self.environments.build(pins)
        return pins

    def _dependencies_of(self, names: Collection[str]) -> set[str]:
        """All that these packages depend on. Only their metadata is fetched."""
        if not names or time.monotonic() < self._index_down_until:
            return set()
        try:
            return names_of(self.environments.resolve(list(names)))
        except ToolcellError as error:
            if error.code == "jail_unavailable":  # a mistyped import must not wait for it each time
                self._index_down_until = time.monotonic() + INDEX_DOWN_SECONDS
            if len(names) == 1:
                return set()
        ordered, half = sorted(names), len(names) // 2  # some conflict, or have no wheel
        return self._dependencies_of(ordered[:half]) | self._dependencies_of(ordered[half:])


def refuse_denied(names: set[str], permitted: Permitted) -> None:
    if denied := sorted(names & permitted.denied):
        raise ToolcellError(
            "approval_denied",
            f"An admin denied the dependency {', '.join(denied)}, which this tool uses, directly "
            "or through another library. Submit a version that does without it.",
            {"dependencies": denied},
        )


def _third_party(imports: Iterable[str]) -> set[str]:
    return set(imports) - sys.stdlib_module_names


def _those_that_work(names: list[str], attempt: Callable[[list[str]], object]) -> list[str]:
    """All of the names if the attempt takes them together, or else as many as it takes in turn."""

    def works(chosen: list[str]) -> bool:
        try:
            attempt(chosen)
        except ToolcellError as error:
            if error.code == "jail_unavailable":
                raise
            return False
        return True

    if works(names):
        return names
    kept: list[str] = []
    for name in names:
        if works([*kept, name]):
            kept.append(name)
    return kept
