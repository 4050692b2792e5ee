"""The zygote's own process: it warms up, confines itself, then forks on request.

It is forked before the first job arrives, and never holds a tool's source, arguments or results.
"""

import _socket
import contextlib
import ctypes
import gc
import io
import os
import resource
import select
import site
import struct
import sys
from _signal import SIG_DFL, SIG_IGN, SIGCHLD  # type: ignore[import-not-found]  # with no enums
from _signal import signal as set_handler
from os import closerange, dup2, setpgid  # in a fork, each first `os.name` would copy three pages
from typing import Any, NoReturn

from toolcell_jail import guest, hidden_modules, layout, protocol, renaming, start_method
from toolcell_jail.guest import cpu_time, library_defaults, postponed, preparing, warmup
from toolcell_jail.protocol import Channel
from toolcell_jail.warden import allowed_paths, heap, kernel, last_line, marks, seccomp

PID = struct.Struct("i")
DESCRIPTORS = struct.Struct("3i")  # stdin, the log pipe, the channel
CHANNEL_FD = 3
MAX_DESCRIPTORS = 1024
# Where the warden puts the arguments of the syscalls that it has a copy make. It is made before
# the zygote is forked, so it has the same address in every process of the cell.
ROOM_SIZE = 16 << 10
_ROOM = ctypes.create_string_buffer(ROOM_SIZE)
ROOM = ctypes.addressof(_ROOM)


def main(control_fd: int, setup: dict[str, Any]) -> NoReturn:
    dup2(control_fd, CHANNEL_FD)
    dup2(2, 1)
    closerange(CHANNEL_FD + 1, MAX_DESCRIPTORS)
    kernel.set_traceable(True)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # short of memory, the kernel should end a tool and not the service
    allowed_paths.enforce()
    hidden_modules.hide(setup["hidden_modules"])
    _warm_up()
    _limit(setup["limits"])
    _close_descriptors()
    set_handler(SIGCHLD, SIG_IGN)  # the warden collects exit statuses
    control = _socket.socket(fileno=CHANNEL_FD)
    seccomp.install(setup["syscalls"])
    gc.freeze()  # or a fork's first collection would write to every object
    heap.prepare_for_forks(with_room=False)
    _serve(control)


def _warm_up() -> None:
    if os.path.isdir(layout.LIBRARIES):
        sys.path += [f"{layout.LIBRARIES}/{name}" for name in sorted(os.listdir(layout.LIBRARIES))]
    else:
        sys.path += filter(os.path.isdir, site.getsitepackages())
    if os.path.isdir(layout.ENVIRONMENT):
        sys.path.insert(0, layout.ENVIRONMENT)
    site.setquit()
    site.sethelper()
    sys.argv[:] = ["tool"]
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(line_buffering=True, errors="backslashreplace")
    last_line.prepare()
    renaming.allow_across_mounts()
    library_defaults.install()
    guest.warm_zygote()
    if sys.version_info >= (3, 14):
        start_method.default_to_fork()
    sys.stdout.flush()
    gc.collect()


def _limit(limits: dict[str, int]) -> None:
    # Well below the warden's, which must pass descriptors whatever a tool has in flight.
    descriptors = min(MAX_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 3)
    for which, most in (
        (resource.RLIMIT_FSIZE, limits["scratch_mb"] + 1 << 20),
        (resource.RLIMIT_NOFILE, descriptors),
        (resource.RLIMIT_STACK, 8 << 20),  # a hard limit, since RLIMIT_DATA leaves the stack out
        (resource.RLIMIT_NICE, 0),
        (resource.RLIMIT_CORE, 1),  # at 0, the kernel would still run the host's core collector
    ):
        hard = resource.getrlimit(which)[1]
        allowed = most if hard == resource.RLIM_INFINITY else min(most, hard)
        resource.setrlimit(which, (allowed, allowed))


def _close_descriptors() -> None:
    """Forks would share any descriptor that stayed open, with its offset and flags."""
    null = os.open(allowed_paths.NULL, os.O_RDWR)
    for fd in range(CHANNEL_FD):
        dup2(null, fd)
    closerange(CHANNEL_FD + 1, MAX_DESCRIPTORS)


def _serve(control: _socket.socket) -> NoReturn:
    room = _socket.CMSG_LEN(DESCRIPTORS.size)
    channel = Channel(CHANNEL_FD)
    channel.send(protocol.READY, dict(preparing.loaded_modules(without=set())))
    while True:
        select.select([control], [], [])  # in `recvmsg`, it would also wake as its pid is read
        _, [(_, _, passed)], _, _ = control.recvmsg(1, room)
        stdin, logs, frames = DESCRIPTORS.unpack(passed)
        pid = os.fork()
        if not pid:
            _run_call(stdin, logs, frames, channel)
        control.send(PID.pack(pid))
        closerange(CHANNEL_FD + 1, MAX_DESCRIPTORS)


def _run_call(stdin: int, logs: int, frames: int, channel: Channel) -> NoReturn:
    status = 1
    try:
        dup2(stdin, 0)
        dup2(logs, 1)
        dup2(logs, 2)
        dup2(frames, CHANNEL_FD)  # which also closes the way to the zygote
        closerange(CHANNEL_FD + 1, MAX_DESCRIPTORS)
        setpgid(0, 0)
        set_handler(SIGCHLD, SIG_DFL)
        _do_job(channel)
        status = 0
    except BaseException as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
    finally:
        os._exit(status)


def _do_job(channel: Channel) -> None:
    kind, head, body = channel.receive()
    if kind == protocol.SETUP:
        warmup.warm_fork()
        _, head, body = channel.receive()
    may_be_rewound = False
    while "snapshot" in head:
        may_be_rewound = head["snapshot"] != "libraries"
        if not preparing.prepare(head, body, channel, marks.watched):
            return
        if may_be_rewound:
            cpu_time.restart_in_copies()
        heap.prepare_for_forks(with_room=may_be_rewound)
        marks.make(marks.READY)
        os.fork()  # The warden holds this process here for good. Only its copies go on.
        preparing.reseed()
        _, head, body = channel.receive()
    postponed.run()
    guest.run(head, body, channel)
    if may_be_rewound:
        marks.make(marks.DONE)


# Python takes its stack of frames from the kernel in pieces of 16 KB, unless a frame needs more.
# This one leaves room for a call's frames, since asking the kernel would spoil a copy.
_serve.__code__ = _serve.__code__.replace(co_stacksize=17_000)
