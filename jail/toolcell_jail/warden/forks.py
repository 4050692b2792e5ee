"""The warden's side of the zygote. It keeps one fork ready, so that no call waits for `fork`."""

import _socket
import contextlib
import os
import select
import struct
import sys
from collections.abc import Callable
from typing import Any

from toolcell_jail.protocol import SETUP, Channel, pack
from toolcell_jail.warden import allowed_paths, kernel, zygote

_WARM_UP = pack(SETUP, {})


class Fork:
    """A process that waits for its job, and the warden's ends of its descriptors."""

    def __init__(self, channel: int, logs: int) -> None:
        self.channel = channel
        self.logs = logs
        self.pid = 0

    def start(self) -> None:
        """Called once its job is on the way. A fork of the zygote is running already."""

    def close(self) -> None:
        os.close(self.channel)
        os.close(self.logs)


def start_zygote(setup: dict[str, Any], first: Callable[[], None]) -> tuple[int, _socket.socket]:
    """Its pid, and the way to it. It calls `first` before it does anything else."""
    control, theirs = _socket.socketpair()
    if not (pid := os.fork()):
        try:
            first()
            zygote.main(theirs.detach(), setup)
        except BaseException as error:
            print(f"The zygote failed: {type(error).__name__}: {error}", file=sys.stderr)
        finally:
            os._exit(1)
    theirs.close()
    return pid, control


class Forks:
    def __init__(self, zygote_pid: int, control: _socket.socket) -> None:
        self.spare: Fork | None = None
        self.zygote, self.control = zygote_pid, control
        try:
            self.modules = Channel(self.control.fileno()).receive()[1]  # those that it has loaded
        except (EOFError, ConnectionError):
            raise SystemExit("The zygote did not start.") from None
        self.request_fork()

    def request_fork(self) -> None:
        """Ask for the next fork if none waits, without waiting for it."""
        if self.spare is None:
            channel, logs, theirs = descriptors()
            self.spare = Fork(channel, logs)
            pass_descriptors(self.control.fileno(), theirs)
            for fd in theirs:
                os.close(fd)

    def warm_spare(self) -> None:
        """Have a new waiting fork use an idle moment to get ready."""
        assert self.spare
        with contextlib.suppress(ConnectionError):  # `are_alive` will tell
            os.write(self.spare.channel, _WARM_UP)

    def cell_pids(self) -> set[int]:
        """The warden, the zygote and its waiting fork."""
        assert self.spare
        self.spare.pid = self.spare.pid or self._receive_pid()
        return {1, self.zygote, self.spare.pid}

    def are_alive(self) -> bool:
        """Their sockets are readable only once the zygote or its waiting fork has died."""
        assert self.spare
        sockets = [self.control.fileno(), self.spare.channel]
        return 0 not in self.cell_pids() and not select.select(sockets, [], [], 0)[0]

    def take(self) -> Fork:
        """The waiting fork, traced from now on. Every process of the last call must be gone."""
        fork, self.spare = self.spare, None
        assert fork
        kernel.seize(fork.pid)
        return fork

    def _receive_pid(self) -> int:
        try:
            return int.from_bytes(self.control.recv(zygote.PID.size), sys.byteorder)
        except ConnectionError:
            return 0


def descriptors() -> tuple[int, int, tuple[int, int, int]]:
    """The warden's ends of a new channel and log pipe, then a fork's stdin, logs and channel."""
    ours, theirs = _socket.socketpair()
    logs, log_writer = os.pipe()
    os.fchmod(logs, 0)  # or the running call might open the next one's logs through /proc
    os.set_blocking(logs, False)
    ours.setblocking(False)
    stdin = os.open(allowed_paths.NULL, os.O_RDONLY)
    return ours.detach(), logs, (stdin, log_writer, theirs.detach())


def pass_descriptors(over: int, fds: tuple[int, ...]) -> None:
    sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, over)
    try:
        passed = struct.pack(f"{len(fds)}i", *fds)
        sender.sendmsg([b"f"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, passed)])
    finally:
        sender.detach()
