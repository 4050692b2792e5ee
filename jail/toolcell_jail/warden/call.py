"""One call, from sending its job to the fork until the cell is clean again."""

import os
import select
import time
from collections.abc import Sequence
from typing import Any, cast

from toolcell_jail import layout, outputs, protocol
from toolcell_jail.activity import Activity
from toolcell_jail.protocol import Head
from toolcell_jail.warden import errors, last_line, scratch
from toolcell_jail.warden.cell_state import CellState
from toolcell_jail.warden.errors import CallAborted, Violation
from toolcell_jail.warden.forks import Fork
from toolcell_jail.warden.given_files import GivenFiles
from toolcell_jail.warden.memory import Allowance, Memory
from toolcell_jail.warden.probes import Probes
from toolcell_jail.warden.processes import Processes
from toolcell_jail.warden.relay import Relay
from toolcell_jail.warden.rules import dispatch
from toolcell_jail.warden.rules.base import CallState

MEASURE_EVERY = 0.02  # seconds
MEASURE_EVERY_ASLEEP = 0.06
MEMORY_STEP = 4 << 20  # a smaller change is not reported
LOWEST_PRIORITY = 19


class CallMonitor:
    """Watches one call, and kills its processes. `snapshots/` has two kinds that keep one."""

    def __init__(self, cell: CellState, fork: Fork, allowance: Allowance) -> None:
        self._cell = cell
        self._fork = fork
        self._processes = Processes(fork.pid, cell.limits["processes"], cell.events, cell.held)
        self._files = GivenFiles(cell.to_service)
        self._state = CallState(
            self._processes, self._files, Memory(allowance), Probes(cell.probes)
        )
        self._relay = Relay(fork, cell.to_service.fd, cell.limits)
        self._poll = select.poll()
        for fd in (cell.from_service.fd, cell.events, fork.logs, fork.channel):
            self._poll.register(fd, select.POLLIN)
        self._channel_open, self._listening_for = True, select.POLLIN
        self._activity, self._memory, self._asleep = Activity(), 0, False
        self._folder: Head | None = None  # what a run did to its folder
        self._inputs: Sequence[str] = ()

    def run(self, start: dict[str, Any], job: bytes) -> bool:
        """Run the job and reply. Returns whether the cell may serve another."""
        abort: CallAborted | None = None
        self._relay.is_of_a_run = start["folder"] is not None
        self._inputs = start.get("inputs", ())
        self._lay_out(start)
        self._relay.send(job)
        self._fork.start()
        self._cell.forks.request_fork()
        try:
            self._watch(start["timeout_ms"])
        except CallAborted as error:
            abort = error
        abort = self._stop(abort)
        retire = isinstance(abort, Violation) or self._state.sent_message
        self._reply(abort, start["keep"], retire)
        if not retire:
            self._clean_up()
        self._cell.broken |= self._processes.lost_held  # whose pid might be given to another
        return not retire

    def _lay_out(self, start: dict[str, Any]) -> None:
        self._files.make_placeholders(start["files"], start["folder"] or [])
        if start["folder"] is not None:
            self._folder = {}
        os.fchmod(self._fork.logs, 0o600)  # so that /dev/stdout can be opened

    def _is_over(self) -> bool:
        return bool(self._relay.final)

    def _on_attempt(self, tid: int) -> None:
        dispatch.apply(tid, dispatch.judge(tid, self._state), self._state)

    def _on_last_attempt(self, tid: int) -> None:
        dispatch.judge(tid, self._state)

    def _report(self) -> Head:
        return {}

    def _watch(self, timeout_ms: int) -> None:
        now = time.monotonic()
        deadline, next_measure = now + timeout_ms / 1000, now + MEASURE_EVERY
        while not self._is_over():
            if now >= deadline:
                raise errors.timed_out(timeout_ms)
            if now >= next_measure:
                self._measure()
                pause = MEASURE_EVERY_ASLEEP if self._asleep else MEASURE_EVERY
                next_measure = time.monotonic() + pause
            self._handle_events(min(deadline, next_measure) - now)
            now = time.monotonic()

    def _handle_events(self, seconds: float) -> None:
        """Wait for something to happen, and deal with it."""
        relay, processes, fork = self._relay, self._processes, self._fork
        self._listen_to_guest()
        ready = dict(self._poll.poll(0 if processes.backlog else seconds * 1000))
        if self._cell.events in ready or processes.backlog:
            for tid in processes.attempts():
                self._on_attempt(tid)
        if self._cell.from_service.fd in ready:
            self._read_from_service()
        if fork.logs in ready and relay.read_logs() is False:
            self._poll.unregister(fork.logs)
        if relay.outbox:
            relay.send()
        if self._service_is_busy():
            return
        exit_code = processes.exit_code
        more = relay.read_channel() if fork.channel in ready or exit_code is not None else None
        self._channel_open &= more is not False
        relay.pass_on()
        if exit_code is not None and not (more or self._is_over() or relay.open_requests):
            raise errors.died(exit_code)

    def _service_is_busy(self) -> bool:
        # The guest's frames wait meanwhile: a blocked write would keep the warden from timing out.
        return self._relay.holds_back or bool(self._files.arriving)

    def _listen_to_guest(self) -> None:
        wanted = select.POLLOUT if self._relay.outbox else 0
        if self._channel_open and not self._service_is_busy():
            wanted |= select.POLLIN
        if wanted != self._listening_for:
            self._listening_for = wanted
            if wanted:
                self._poll.register(self._fork.channel, wanted)
            else:
                self._poll.unregister(self._fork.channel)

    def _read_from_service(self) -> None:
        kind, frame = self._cell.from_service.receive_packed()
        if kind == protocol.CHUNK:
            head, chunk = protocol.unpack(frame)
            self._files.receive(chunk, str(head.get("digest")))
        elif kind == protocol.RESPONSE:
            self._relay.respond(frame)
        elif kind == protocol.DROP:
            self._cell.to_drop += cast(list[int], protocol.unpack(frame)[0]["snapshots"])
        elif kind == protocol.SLOW_DOWN:
            self._processes.lower_priority(self._processes.living, LOWEST_PRIORITY)
        else:
            raise CallAborted("cancelled", "The service stopped the call.")

    def _measure(self) -> None:
        self._processes.count_zombies()
        self._processes.limit_cpu_share()
        given = self._files.space()
        used = given + self._state.memory.check(self._processes.living)
        if self._state.wrote:
            used += scratch.check(self._cell.limits["scratch_mb"], given)
        used = max(used - used % MEMORY_STEP, 0)
        asleep = self._activity.is_asleep(self._processes.living)
        if (used, asleep) != (self._memory, self._asleep):
            self._memory, self._asleep = used, asleep
            self._cell.to_service.send(protocol.USAGE, {"memory": used, "asleep": asleep})
        if self._relay.is_of_a_run and not self._service_is_busy():
            self._relay.report_last_line()

    def _judge_last_attempts(self, abort: CallAborted | None) -> CallAborted | None:
        """An attempt that was waiting to be seen still counts."""
        try:
            for tid in self._processes.last_attempts():
                self._on_last_attempt(tid)
        except CallAborted as late:
            return abort if isinstance(abort, Violation) else late
        return abort

    def _stop(self, abort: CallAborted | None) -> CallAborted | None:
        """Kill the call's processes."""
        abort = self._judge_last_attempts(abort)
        if abort and (abort.thread or abort.error["code"] == "timeout"):
            self._relay.read_logs()
            threads = [abort.thread or self._fork.pid, self._fork.pid]
            abort.add_place(last_line.find(threads, self._fork.logs, self._files.placed))
            abort = self._judge_last_attempts(abort)
        self._kill(abort)
        while self._relay.read_logs():
            pass
        return abort

    def _kill(self, abort: CallAborted | None) -> None:
        self._processes.kill()
        # A lone process that was sent SIGKILL can do no more, so the reply need not wait for it.
        if abort or self._state.wrote or len(self._processes.started) > 1:
            self._processes.kill_and_wait(self._cell.own_pids())

    def _reply(self, abort: CallAborted | None, keep: bool, retire: bool) -> None:
        relay = self._relay
        warnings: list[str] = []
        try:
            if self._state.wrote and not abort:
                scratch.check(self._cell.limits["scratch_mb"], self._files.space())
                if keep and relay.final[0] == protocol.RESULT:
                    warnings = self._send_outputs()
        except CallAborted as late:
            abort = late
        if self._folder is not None and self._files.folder_listed:
            self._folder["listed"] = True
        if self._folder is not None and self._state.wrote:
            self._folder["wrote"] = True
        report: Head = {
            "folder": self._folder,
            "error": abort and abort.error,
            "probes": self._state.probes.notes,
            "warnings": warnings,
            "removed": self._state.wrote and self._files.removed_from(layout.INPUTS),
            "logs_cut": relay.logs_cut,
            "retire": retire,
            **self._report(),
        }
        frames = bytearray() if abort else relay.final
        frames += protocol.pack(protocol.END, {k: v for k, v in report.items() if v}, relay.logs)
        protocol.write_all(self._cell.to_service.fd, frames)

    def _send_outputs(self) -> list[str]:
        """Returns warnings about what is not sent."""
        service, limits = self._cell.to_service, self._cell.limits
        found = outputs.Outputs(limits["output_files"], self._files.is_as_given, self._files.is_own)
        folders = scratch.in_use()
        try:
            if self._folder is not None:  # first, so that its files keep their names
                found.collect([layout.FOLDER], ())
                self._folder.update(written=len(found.paths))
                self._folder.update(removed=self._files.removed_from(layout.FOLDER))
                folders = [each for each in folders if each != layout.FOLDER]
            found.collect(folders, self._inputs)
        except outputs.OverLimit as error:
            raise errors.over_limit("output_files", str(error)) from error
        scratch.check_outputs(limits["scratch_mb"], found.paths.values())
        for name, path in found.paths.items():
            folder = path.removesuffix(f"/{name}") if path.endswith(f"/{name}") else layout.WORK
            service.send(protocol.OUTPUT, {"path": name, "folder": folder})
            with open(path, "rb", buffering=0) as file:
                while chunk := file.read(protocol.CHUNK_SIZE):
                    service.send(protocol.CHUNK, {}, chunk)
            service.send(protocol.CHUNK, {})
        return found.warnings

    def _clean_up(self) -> None:
        self._processes.kill_and_wait(self._cell.own_pids())
        self._fork.close()
        self._remove_files()

    def _remove_files(self) -> None:
        self._files.close()
        if self._state.wrote or self._files.has_folders:
            for folder in scratch.in_use():
                scratch.wipe(folder)
        else:
            for path in (*self._files.placed, *self._files.links):
                os.unlink(path)
