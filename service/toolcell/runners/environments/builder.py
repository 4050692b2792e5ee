"""Resolving, building and pruning environments.

Each version of a package is installed and compiled once, in a folder of its own. An environment is
a folder of hard links into those, so a second one with pandas takes little time or space.
"""

import asyncio
import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import Final, TypeVar
from weakref import WeakValueDictionary

from toolcell.errors import ToolcellError
from toolcell.policy import MB, Policy
from toolcell.runners.environments import disk_cache
from toolcell.runners.environments.disk_cache import Lease
from toolcell.runners.environments.installer import WheelInstaller
from toolcell.runners.environments.metadata import Library, read_library
from toolcell.runners.environments.requirements import GUEST_REQUIREMENT, parse_requirement
from toolcell.runners.environments.target import Platform

T = TypeVar("T")

log = logging.getLogger(__name__)

RESOLUTION_SECONDS = 7 * 86_400
INSTALLS_AT_ONCE: Final = 6  # for one build


class Environments:
    """Safe between threads and between processes. Every method that is not async blocks."""

    def __init__(
        self,
        data_dir: Path,
        platform: Platform,
        policy: Policy,
        on_ready: Callable[[Path], None] = lambda folder: None,
    ) -> None:
        """`on_ready` does whatever else a folder needs before a cell can use it."""
        self.platform = platform
        self._root = data_dir.absolute() / "environments"
        self._settings = policy.dependencies
        self._on_ready = on_ready
        self._installer = WheelInstaller(platform, self._check_may_go_on)
        self._in_use: WeakValueDictionary[tuple[str, ...], Lease] = WeakValueDictionary()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._closed = False

    async def use(self, pins: tuple[str, ...], caller: str) -> Lease:
        """The environment for a job. It is built again if it was pruned, or never made here."""
        try:
            return self._held(pins) or await self.in_turn(caller, lambda: self.build(pins))
        except ToolcellError as error:  # with any other code, the job would seem to have started
            raise ToolcellError("jail_unavailable", error.message) from error

    async def in_turn(self, caller: str, work: Callable[[], T]) -> T:
        """Do slow work in a thread, after this caller's earlier builds and nobody else's."""
        turn = self._turns.setdefault(caller, asyncio.Lock())
        await turn.acquire()
        working = asyncio.ensure_future(asyncio.to_thread(work))
        working.add_done_callback(lambda _: turn.release())  # hanging up does not buy another turn
        return await asyncio.shield(working)

    def resolve(self, requirements: Sequence[str]) -> tuple[str, ...]:
        """Exact pins for the requirements, all that they depend on, and the guest's pydantic."""
        lines = _lines([*requirements, GUEST_REQUIREMENT])
        with _storing():
            lease = Lease(self._root / self._key(lines))
            saved = lease.path.with_suffix(".pins")
            with lease.writing():
                if not saved.exists() or time.time() - saved.stat().st_mtime > RESOLUTION_SECONDS:
                    cache = Lease(self._root / "cache")
                    pins = self._installer.resolve(lines, cache.path)
                    with saved.with_suffix(".new").open("w") as draft:
                        print(pins, file=draft, flush=True)
                        os.fsync(draft.fileno())
                    os.replace(draft.name, saved)
            return tuple(line for line in saved.read_text().splitlines() if re.match(r"\w", line))

    def libraries(self, pins: Sequence[str]) -> list[Library]:
        """The metadata of these packages, which are installed in order to read it."""
        with _storing(), self._packages(pins) as packages:
            folders = [str(package.path) for package in packages]
            return [read_library(each) for each in distributions(path=folders)]

    def build(self, pins: tuple[str, ...]) -> Lease:
        """The folder that holds exactly these pins. It appears whole, and then never changes."""
        if lease := self._held(pins):
            return lease
        with _storing():
            lease = Lease(self._root / self._key(_lines(pins)))
            with lease.writing():
                if not lease.path.is_dir():
                    self._link_packages(pins, lease)
            self._on_ready(lease.path)
        self._in_use[pins] = lease
        return lease

    def prune(self) -> None:
        with _storing():
            disk_cache.prune(self._root, self._settings.disk_mb * MB, self._settings.unused_seconds)

    def close(self) -> None:
        """Stop the builds that are under way."""
        self._closed = True

    def _held(self, pins: tuple[str, ...]) -> Lease | None:
        lease = self._in_use.get(pins)
        return lease if lease and lease.path.is_dir() else None

    def _link_packages(self, pins: Sequence[str], lease: Lease) -> None:
        with self._packages(pins) as packages:
            size_mb, limit_mb = sum(each.size for each in packages) // MB, self._settings.disk_mb
            if size_mb > limit_mb:
                raise ToolcellError(
                    "definition_load_error",
                    f"The dependencies take {size_mb} MB, and the limit for all tools together is "
                    f"{limit_mb} MB (`dependencies.disk_mb` in the policy).",
                )
            self._check_may_go_on()
            with lease.draft([package.path.name for package in packages]) as draft:
                for package in packages:
                    shutil.copytree(package.path, draft, copy_function=_link, dirs_exist_ok=True)

    @contextmanager
    def _packages(self, pins: Sequence[str]) -> Iterator[list[Lease]]:
        wanted = {
            pin: Lease(self._root / f"package-{self._key(pin)}")
            for pin in _lines(pins).splitlines()
        }
        try:
            with ThreadPoolExecutor(INSTALLS_AT_ONCE) as pool:
                list(pool.map(self._install, wanted, wanted.values()))
            yield list(wanted.values())
        finally:
            self.prune()

    def _install(self, pin: str, package: Lease) -> None:
        with package.writing():
            if not package.path.is_dir():
                with package.draft() as draft:
                    self._installer.install(pin, draft)

    def _key(self, lines: str) -> str:
        return hashlib.sha256(f"{self._installer.target}\n{lines}".encode()).hexdigest()[:32]

    def _check_may_go_on(self) -> None:
        if self._closed:
            raise ToolcellError("jail_unavailable", "The service is shutting down.")
        if not disk_cache.has_room(self._root):
            raise ToolcellError(
                "jail_unavailable",
                "The service has too little free disk space to install this tool's dependencies.",
            )


def _lines(requirements: Sequence[str]) -> str:
    return "\n".join(sorted({str(parse_requirement(text)) for text in requirements}))


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except FileExistsError:  # packages that share a namespace may each bring its __init__.py
        pass
    except OSError:  # the file system has no hard links
        shutil.copy(source, destination)


@contextmanager
def _storing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.exception("An environment could not be stored")
        cause = error.strerror or "the service's log has the cause"
        message = f"The dependencies could not be stored: {cause}."
        raise ToolcellError("jail_unavailable", message) from error
