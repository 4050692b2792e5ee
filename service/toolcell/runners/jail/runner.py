"""The jail as a runner: a pool of cells, and the way to open one that is proven to work."""

import asyncio
import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final, NamedTuple

import msgspec
from cachetools import LRUCache

from toolcell.enums import LauncherChoice
from toolcell.errors import SetupError, ToolcellError
from toolcell.policy import MB, Policy, read_toml, shipped
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.disk_cache import Lease
from toolcell.runners.environments.target import Platform
from toolcell.runners.exchange import BytecodeCache, max_body
from toolcell.runners.jail.cell import Cell, NeverStarted, StartFailed
from toolcell.runners.jail.launchers.base import Launcher
from toolcell.runners.jail.launchers.bubblewrap import BubblewrapLauncher
from toolcell.runners.jail.selftest import self_test
from toolcell.runners.job import Job, Outcome, Traits
from toolcell.runners.pool import CORES, Pool, Stats
from toolcell_jail import protocol

MAX_DEAD_CELLS: Final = 64  # that one job may be offered; each is closed as it is found

log = logging.getLogger(__name__)


class CellKey(NamedTuple):
    """What makes cells interchangeable."""

    preload: tuple[str, ...]
    environment: Lease | None  # the pool keeps a cell's key, so this lasts as long as the cell
    hidden_modules: tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def preloads_for(imports: tuple[str, ...]) -> tuple[str, ...]:
    """The modules that a zygote loads for a tool, always in the order of the policy's lists."""
    policy = _preload_policy()
    lists, chosen = policy["lists"], set()
    for name, entry in reversed(lists.items()):  # a list extends only an earlier one
        if name in chosen or not set(imports).isdisjoint(entry["when"]):
            chosen |= {name, entry.get("extends")}
    return (
        *policy["always"],
        *(m for name in lists if name in chosen for m in lists[name]["modules"]),
    )


@functools.cache
def _preload_policy() -> dict[str, Any]:
    return read_toml(shipped("policies/preloads.toml"))


class JailRunner:
    traits = Traits(watched=True, acts_at_once=False, hides_errors=False)

    def __init__(
        self, policy: Policy, launcher: Launcher, platform: Platform, data_dir: Path
    ) -> None:
        self.launcher = launcher
        self.platform = platform
        self._policy = policy
        self.environments = Environments(data_dir, platform, policy, self._install)
        self._setup = {
            "limits": msgspec.to_builtins(policy.limits) | {"max_body": max_body(policy)},
            "syscalls": read_toml(shipped("policies/syscalls.toml")),
            "probes": read_toml(shipped("policies/probes.toml"))["probe"],
        }
        self._bytecode: BytecodeCache = LRUCache(64 * MB, len)
        self._pool: Pool[CellKey, Cell] = Pool(self._start, policy.pool.cells, policy.pool)

    async def run(self, job: Job) -> Outcome:
        imports = job.program.imports + (("pydantic",) if job.do == "compile" else ())
        pins = job.program.requirements
        # Before the queue, so that a build holds no place in it.
        environment = await self.environments.use(pins, job.caller) if pins else None
        key = CellKey(preloads_for(imports), environment, job.hidden_modules)
        for _ in range(MAX_DEAD_CELLS):
            cell = await self._pool.acquire(key, job.caller, job.loans, job.program.key)
            # A waiting fork warms up only where that pays: with a library, and on a free core.
            warm_fork = key.preload != preloads_for(()) and 2 * self._pool.stats().busy <= CORES
            try:
                return await cell.run(job, self._bytecode, warm_fork)
            except NeverStarted:
                continue
            finally:
                self._pool.release(cell)
        raise ToolcellError("jail_unavailable", "Cells keep dying before they can run a call.")

    def stats(self) -> Stats:
        return self._pool.stats()

    async def close(self) -> None:
        self.environments.close()
        await self._pool.close()

    def prune(self) -> None:
        """Free the disk of unused environments, the workers' too, and of their images. Blocks."""
        self.environments.prune()
        try:
            self.launcher.prune()
        except SetupError as error:
            log.warning("Unused images were not removed: %s", error)

    def _install(self, environment: Path) -> None:
        try:
            self.launcher.install(environment)
        except SetupError as error:
            log.error("An environment was not installed: %s", error)
            message = "The dependencies could not be installed. The service's log says why."
            raise ToolcellError("jail_unavailable", message) from error

    async def _start(self, key: CellKey) -> Cell:
        modules = {"preload": key.preload, "hidden_modules": key.hidden_modules}
        setup = protocol.pack(protocol.SETUP, self._setup | modules)
        folder = key.environment.path if key.environment else None
        try:
            return await Cell.start(self.launcher, folder, setup, self._policy)
        except (StartFailed, SetupError, OSError) as error:
            log.error("A cell did not start: %s", error)
            message = "A cell could not be started. The service's log says why."
            raise ToolcellError("jail_unavailable", message) from error


async def open_jail(policy: Policy, choice: LauncherChoice, data_dir: Path) -> JailRunner:
    """A pool whose cells have just been shown to block and to see, or SetupError with a remedy."""
    reasons = []
    for launcher in launchers(policy, choice, data_dir):
        try:
            return await open_with(launcher, policy, data_dir)
        except SetupError as error:
            reasons.append(f"{launcher.name}: {error}")
    raise SetupError("\n".join(("There is no working jail on this host.", *reasons)))


def launchers(policy: Policy, choice: LauncherChoice, data_dir: Path) -> Iterator[Launcher]:
    if choice != "docker":
        yield BubblewrapLauncher(policy, data_dir)
    if choice != "bubblewrap":
        from toolcell.runners.jail.launchers import docker  # its SDK is slow to import

        yield docker.DockerLauncher(policy)


async def open_with(launcher: Launcher, policy: Policy, data_dir: Path) -> JailRunner:
    platform = await asyncio.to_thread(launcher.prepare)
    runner = JailRunner(policy, launcher, platform, data_dir)
    try:
        await self_test(runner)
    except BaseException:
        await runner.close()
        raise
    return runner
