"""The parts of the service, put together. Every front end works through one `Service`."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from toolcell.admission import Admission, metering
from toolcell.audit.call_stats import CallStats
from toolcell.audit.reader import Entries
from toolcell.audit.retention import Retention
from toolcell.audit.verify import Audit
from toolcell.audit.writer import RecordWriter
from toolcell.auth.sign_ins import SignIns
from toolcell.auth.tokens import Tokens
from toolcell.calls.background import BackgroundCalls
from toolcell.calls.background_rows import BackgroundRows
from toolcell.calls.pipeline import CallPipeline
from toolcell.calls.running import TICK_SECONDS, RunningCalls
from toolcell.connections.for_rules import base_url_for_rule
from toolcell.connections.registry import Connections
from toolcell.discovery.definitions import Definitions
from toolcell.discovery.search import Search
from toolcell.enums import LauncherChoice
from toolcell.errors import ToolcellError
from toolcell.gate.approvals import Approvals
from toolcell.gate.gate import Gate, expire_approvals
from toolcell.gate.rules import Rules
from toolcell.gate.webhook import Webhook
from toolcell.lineage.trace import Lineage
from toolcell.mounts.registry import Mounts
from toolcell.packages.installer import Installer
from toolcell.packages.registry import Packages
from toolcell.packages.scheduler import Scheduler
from toolcell.packages.settings import PackageSettings
from toolcell.packages.skills import Skills
from toolcell.policy import Policy
from toolcell.provenance.file_store import Files
from toolcell.provenance.values import Values
from toolcell.runners.jail.runner import JailRunner, open_jail
from toolcell.runners.long_jobs import limit_long_jobs
from toolcell.runners.trusted.base import TrustedRunner
from toolcell.runners.trusted.process_runner import ProcessRunner
from toolcell.runners.trusted.thread_runner import ThreadRunner
from toolcell.standby import Standby
from toolcell.store.blob_writer import BlobWriter
from toolcell.store.database import Database
from toolcell.store.keys import Keys
from toolcell.store.liveness import Liveness
from toolcell.submit.dependency_approval import DependencyApprovals
from toolcell.submit.pipeline import SubmitPipeline
from toolcell.submit.run_drafts import RunDrafts
from toolcell.telemetry import Metrics
from toolcell.tools.catalog import Catalog
from toolcell.tools.review import Review
from toolcell.tools.slots import Slots
from toolcell.tools.version import version_column

log = logging.getLogger("toolcell")

Chore = Callable[[], Awaitable[object]]


@dataclass(frozen=True, slots=True)
class Settings:
    data_dir: Path
    policy: Policy
    jail: LauncherChoice = "auto"
    database_url: str | None = None


class Service:
    def __init__(
        self,
        policy: Policy,
        database: Database,
        keys: Keys,
        jail: JailRunner,
        trusted: TrustedRunner,
    ) -> None:
        self.policy = policy
        self.admission = Admission(policy.pool)
        self.database = database
        self.jail = jail
        self.keys = keys
        self.liveness = Liveness(database)
        self.record = record = RecordWriter(database, policy)
        self.blob_writer = BlobWriter(database, self.liveness, record.quotas)
        self.entries = Entries(database, version_column)
        self.tokens = Tokens(record, policy)
        self.sign_ins = SignIns(record, self.tokens, policy.sign_on)
        self.call_stats = CallStats(database)
        self.files = Files(record, policy, self.blob_writer)
        self.values = Values(record)
        self.catalog = Catalog(record)
        self.search = Search(database)
        self.definitions = Definitions(database, self.catalog)
        self.slots = Slots(record)
        self.review = Review(record, jail.drop_snapshots)
        self.dependencies = DependencyApprovals(record, policy, jail, trusted.environments)
        self.gate = Gate(record, policy, self.liveness, self.keys)
        self.tokens.on_sessions_ended.append(expire_approvals)
        self.rules = Rules(record, base_url_for_rule)
        self.approvals = Approvals(record, self.gate)
        self.packages = Packages(record, self.keys)
        self.skills = Skills(database, self.files)
        self.connections = Connections(record, self.keys, policy)
        self.mounts = Mounts(record, self.keys, policy, self.connections)
        runners = limit_long_jobs(jail, trusted, policy.pool) | {"mounted": self.mounts.runner}
        self._background_rows = BackgroundRows(record, self.gate, self.liveness)
        running = RunningCalls(record, policy, self.tokens, self.catalog, self._background_rows)
        self.standby = Standby(database, keys, self.liveness, running)
        self.background = BackgroundCalls(record, running)
        self.calls = CallPipeline(
            record,
            policy,
            self.blob_writer,
            self.catalog,
            self.gate,
            self.approvals,
            running,
            runners,
            self.connections,
            self.files,
            PackageSettings(database, self.keys).for_version,
            self.dependencies.check,
            RunDrafts(database, policy, self.dependencies, self.connections, self.catalog).prepare,
        )
        self.submitter = SubmitPipeline(
            record, policy, self.dependencies, runners, self.calls, self.catalog
        )
        self.installer = Installer(record, self.keys, self.submitter)
        self.scheduler = Scheduler(database, policy, self.tokens, self.calls, self.admission)
        self.lineage = Lineage(database)
        self.audit = Audit(database, self.keys)
        self.retention = Retention(
            record, self.keys, self.blob_writer, policy.record.retention_days
        )
        self.webhook = Webhook(database, self.keys, policy.approvals.webhook_url)
        self.metrics = Metrics(lambda: jail.stats()._asdict())
        record.observers.append(self.metrics.observe)

    def chores(self) -> list[tuple[float, Chore]]:
        """Background work, each with the seconds between its runs."""
        return [
            (1, _in_thread(self.database.fold_log)),
            (1, _in_thread(self.record.quotas.sync)),
            (5, _in_thread(self.gate.sweep)),
            (5, _in_thread(self.gate.drop_abandoned_logs)),
            (2, _in_thread(self.blob_writer.sweep)),
            (TICK_SECONDS, self.calls.running.tick),
            (1, _in_thread(self._background_rows.sweep)),
            (0.5, self.scheduler.run),
            (1, self.mounts.links.tend),
            (2, self.jail.check),
            (0.5, self.webhook.deliver_due),
            (self.policy.record.checkpoint_seconds, _in_thread(self.audit.checkpoint)),
            (15, _in_thread(self.call_stats.catch_up)),
            (30, _in_thread(self.tokens.save_last_use)),
            (600, _in_thread(self.retention.run)),
            (600, _in_thread(self.files.drop_ended_folders)),
            (600, _in_thread(self.jail.prune)),
        ]


@asynccontextmanager
async def open_service(settings: Settings, *, background: bool = True) -> AsyncIterator[Service]:
    """Raises SetupError, with the remedy, unless the database opens and the jail proves itself."""
    policy, data_dir = settings.policy, settings.data_dir.resolve()
    async with AsyncExitStack() as stack:
        metering.install(asyncio.get_running_loop())
        database = Database(data_dir, settings.database_url)
        stack.callback(database.close)
        database.check_keeps_sessions()
        keys = Keys(database)
        jail = await open_jail(policy, settings.jail, data_dir, keys.ring.hash_seed)
        stack.push_async_callback(jail.close)
        trusted: TrustedRunner = (
            ThreadRunner(policy)
            if policy.trusted.in_process
            else ProcessRunner(policy, data_dir, database.files)
        )
        stack.push_async_callback(trusted.close)
        service = Service(policy, database, keys, jail, trusted)
        stack.push_async_callback(service.connections.transport.close)
        stack.push_async_callback(service.mounts.runner.close)
        stack.callback(service.liveness.withdraw)
        await service.standby.watch()
        await _try(_in_thread(service.record.quotas.sync))
        stack.push_async_callback(_last_writes, service)
        stack.push_async_callback(service.calls.running.drain)
        if background:
            stack.callback(asyncio.create_task(_repeat(1, service.standby.watch)).cancel)
            for seconds, chore in service.chores():
                repeating = _repeat(seconds, chore, paused=lambda: database.is_fenced)
                stack.callback(asyncio.create_task(repeating).cancel)
        yield service


async def _last_writes(service: Service) -> None:
    if service.database.standby_reason:
        return
    try:
        await asyncio.to_thread(service.audit.checkpoint)
    except ToolcellError as error:
        log.warning("The last checkpoint was not made: %s", error.message)
    await _try(_in_thread(service.record.quotas.sync))


def _in_thread(work: Callable[[], object]) -> Chore:
    return lambda: asyncio.to_thread(work)


async def _repeat(seconds: float, chore: Chore, paused: Callable[[], bool] = lambda: False) -> None:
    while True:
        await asyncio.sleep(seconds)
        if not paused():
            await _try(chore)


async def _try(chore: Chore) -> None:
    try:
        await chore()
    except ToolcellError as error:
        log.warning("Background work was put off: %s", error.message)
    except Exception:
        log.exception("Background work failed, and will be tried again.")
