"""The jail as a runner: a pool of cells, and the way to open one that is proven to work."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from toolcell.enums import LauncherChoice
from toolcell.errors import SetupError, ToolcellError
from toolcell.policy import Policy, read_toml, shipped
from toolcell.runners.environments.builder import Environments
from toolcell.runners.environments.disk_cache import Lease
from toolcell.runners.environments.requirements import approval_advice
from toolcell.runners.environments.target import Platform
from toolcell.runners.exchange import max_body
from toolcell.runners.fair_queue import workspace_of
from toolcell.runners.jail.cell import Cell, NeverStarted, StartFailed
from toolcell.runners.jail.launchers.base import Launcher
from toolcell.runners.jail.launchers.bubblewrap import BubblewrapLauncher
from toolcell.runners.jail.preparer import Preparer, version_key
from toolcell.runners.jail.probes import harmless_probes
from toolcell.runners.jail.selftest import self_test
from toolcell.runners.job import INNER_MODULE, Job, Outcome, Traits
from toolcell.runners.pool import Pool, Stats
from toolcell_jail import protocol

MAX_DEAD_CELLS: Final = 64  # that one job may be offered; each is closed as it is found
PLAINLY_AFTER: Final = 3
_QUICK_TO_IMPORT: Final = sys.stdlib_module_names | {INNER_MODULE}

log = logging.getLogger(__name__)


class CellKey(NamedTuple):
    """What makes cells interchangeable."""

    environment: Lease | None  # the pool keeps a cell's key, so this lasts as long as the cell
    hidden_modules: tuple[str, ...]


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
            "probes": harmless_probes(),
        }
        self._loop = asyncio.get_running_loop()
        self.preparer = Preparer(policy)
        # Of a workspace. The layer that keeps admins' decisions sets it.
        self.allowed_packages: Callable[[str], Awaitable[Collection[str]]] | None = None
        self.is_working = True  # as far as `check` knows
        self._a_start_failed = False
        self._pool: Pool[CellKey, Cell] = Pool(self._start, policy.pool.cells, policy.pool)

    async def run(self, job: Job) -> Outcome:
        outcome = await self._run(job)
        error = outcome.error
        module = error.details.get("missing_module") if error else None
        if error and isinstance(module, str) and self.allowed_packages:
            allowed = await self.allowed_packages(workspace_of(job.caller).removesuffix("/"))
            message = error.message + approval_advice(module, allowed)
            outcome.error = ToolcellError(error.code, message, error.details)
        return outcome

    async def _run(self, job: Job) -> Outcome:
        pins = job.program.requirements
        # Before the queue, so that a build holds no place in it.
        environment = await self.environments.use(pins, job.caller) if pins else None
        key = CellKey(environment, job.hidden_modules)
        for attempt in range(MAX_DEAD_CELLS):
            cell = await self._pool.acquire(key, job.caller, job.loans, job.program.key, job.kin)
            try:
                # A snapshot of the job's own may be what keeps breaking them. And in a burst, a new
                # cell's first snapshot would only hold up the jobs that have no cell yet, unless
                # it spares the cell importing a library twice.
                in_burst = self._pool.is_catching_up and not cell.shelf.by_key
                in_burst = in_burst and _QUICK_TO_IMPORT.issuperset(job.program.imports)
                return await self.preparer.run(cell, job, attempt >= PLAINLY_AFTER or in_burst)
            except NeverStarted:
                continue
            finally:
                self._pool.release(cell)
        raise ToolcellError("jail_unavailable", "Cells keep dying before they can run a call.")

    async def check(self) -> None:
        """After a cell failed to start, try a plain one: a tool's environment may be to blame."""
        if not self._a_start_failed:
            return
        self._a_start_failed = False
        try:
            cell = await self._start(CellKey(None, ()))
        except ToolcellError:
            self.is_working = False
        else:
            self.is_working = True
            await cell.close()

    def drop_snapshots(self, workspace: str, program_key: str) -> None:
        """From any thread."""
        version = version_key(workspace, program_key)
        self._loop.call_soon_threadsafe(self.preparer.drop_version, version)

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
        modules = {"hidden_modules": key.hidden_modules}
        setup = protocol.pack(protocol.SETUP, self._setup | modules)
        folder = key.environment.path if key.environment else None
        try:
            return await Cell.start(
                self.launcher, folder, setup, self._policy, self.preparer.snapshots
            )
        except (StartFailed, SetupError, OSError) as error:
            self._a_start_failed = True
            log.error("A cell did not start: %s", error)
            message = "A cell could not be started. The service's log says why."
            raise ToolcellError("jail_unavailable", message) from error


async def open_jail(
    policy: Policy, choice: LauncherChoice, data_dir: Path, hash_seed: int = 0
) -> JailRunner:
    """A pool whose cells have just been shown to block and to see, or SetupError with a remedy."""
    reasons = []
    for launcher in launchers(policy, choice, data_dir):
        launcher.hash_seed = hash_seed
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
