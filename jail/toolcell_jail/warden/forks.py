"""The warden's side of the zygote. It keeps one fork ready, so that no call waits for `fork`."""

import _socket
import os
import sys
from typing import Any

from toolcell_jail.warden import allowed_paths, kernel, zygote


class Fork:
    """A process that waits for its job, and the warden's ends of its descriptors."""

    def __init__(self, channel: int, logs: int) -> None:
        self.channel = channel
        self.logs = logs
        self.pid = 0

    def close(self) -> None:
        os.close(self.channel)
        os.close(self.logs)


class Forks:
    def __init__(self, setup: dict[str, Any]) -> None:
        self.control, theirs = _socket.socketpair()
        self._zygote = os.fork()
        if not self._zygote:
            try:
                zygote.main(theirs.detach(), setup)
            except BaseException as error:
                print(f"The zygote failed: {type(error).__name__}: {error}", file=sys.stderr)
            finally:
                os._exit(1)
        theirs.close()
        if not self._receive_pid():
            raise SystemExit("The zygote did not start.")
        self.request_fork(warm_fork=False)

    def request_fork(self, warm_fork: bool) -> None:
        """Ask for the next fork, without waiting for it."""
        ours, theirs = _socket.socketpair()
        logs, log_writer = os.pipe()
        stdin = os.open(allowed_paths.NULL, os.O_RDONLY)
        os.fchmod(logs, 0)  # or the running call might open the next one's logs through /proc
        os.set_blocking(logs, False)
        ours.setblocking(False)
        self._spare = Fork(ours.detach(), logs)
        passed = zygote.DESCRIPTORS.pack(stdin, log_writer, theirs.fileno())
        order = zygote.WARM_UP if warm_fork else zygote.JUST_WAIT
        self.control.sendmsg([order], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, passed)])
        theirs.close()
        os.close(stdin)
        os.close(log_writer)

    def cell_pids(self) -> set[int]:
        """The processes that belong to the cell and not to a call."""
        self._spare.pid = self._spare.pid or self._receive_pid()
        return {1, self._zygote, self._spare.pid}

    def take(self) -> Fork:
        """The waiting fork, traced from now on. Every process of the last call must be gone."""
        if 0 in self.cell_pids():
            raise SystemExit("The zygote died.")
        kernel.seize(self._spare.pid)
        os.fchmod(self._spare.logs, 0o600)  # so that /dev/stdout can be opened
        return self._spare

    def _receive_pid(self) -> int:
        try:
            return int.from_bytes(self.control.recv(zygote.PID.size), sys.byteorder)
        except ConnectionError:
            return 0
