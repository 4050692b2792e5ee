"""Judging sockets. A cell has no network, so these rules decide only what counts as an attempt."""

import _socket as socket
import errno
import os
import re
import struct

from toolcell_jail.warden import kernel, kernel_limits
from toolcell_jail.warden.allowed_paths import IN_SCRATCH
from toolcell_jail.warden.errors import Violation
from toolcell_jail.warden.rules.base import CallState, Rule, Verdict
from toolcell_jail.warden.syscall import StoppedSyscall

INTERNET = (socket.AF_INET, socket.AF_INET6)
TYPE_MASK = 0xF
MAX_ADDRESS = 128
MESSAGE = struct.Struct("QI28xQ")  # of a struct msghdr: the address, its size, the control size
MESSAGE_STRIDE, CONTROL_HEADER, DESCRIPTOR_SIZE = 64, 16, 4
MAX_MESSAGES = 1024
PLAIN_OPTIONS = (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO, socket.SO_RCVLOWAT, socket.SO_PASSCRED)
DNS_PORT = ":53"
DNS_QUESTION = rb"(?s)\x01.\0\x01\0{5}[\0\x01]([^\0]{2,255})\0\0[\x01\x0c\x1c]\0\x01"


def _create(attempt: StoppedSyscall, call: CallState) -> Verdict:
    family, kind = attempt.integer(0), attempt.integer(1)
    if family == socket.AF_UNIX:
        call.memory.has_sockets = True
        if kind & TYPE_MASK not in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
            # A datagram socket can send to any named socket. This kind reaches only its peer.
            kernel.set_second_argument(attempt.tid, kind & ~TYPE_MASK | socket.SOCK_SEQPACKET)
        return None
    if family in INTERNET and kind & TYPE_MASK in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        protocols = (0, socket.IPPROTO_TCP, socket.IPPROTO_UDP)
        if attempt.integer(2) in protocols:
            call.kernel_objects.spend(kernel_limits.INTERNET_SOCKETS)
            return None
    if family == socket.AF_NETLINK and attempt.integer(2) == socket.NETLINK_ROUTE:
        call.probes.note("list network interfaces")  # getaddrinfo does, even for "localhost"
        return -errno.EAFNOSUPPORT
    description = f"family {family}, type {kind & TYPE_MASK}, protocol {attempt.integer(2)}"
    raise Violation("egress", "open a socket of", description)


def _address(attempt: StoppedSyscall, pointer: int, size: int, follow: bool = True) -> str:
    """A path, "@name" for an abstract socket, or "host:port"."""
    raw = attempt.read(pointer, max(0, min(size, MAX_ADDRESS))).ljust(MAX_ADDRESS, b"\0")
    (family,), (port,) = struct.unpack_from("H", raw), struct.unpack_from("!H", raw, 2)
    if family == socket.AF_INET6:
        return f"[{socket.inet_ntop(family, raw[8:24])}]:{port}"
    if family != socket.AF_UNIX:
        return f"{socket.inet_ntoa(raw[4:8])}:{port}"
    if raw[2]:
        return attempt.resolve(os.fsdecode(raw[2:].partition(b"\0")[0]), follow=follow)
    return "@" + os.fsdecode(raw[3:].rstrip(b"\0"))


def _connect(attempt: StoppedSyscall, call: CallState) -> Verdict:
    target = _address(attempt, attempt.arguments[1], attempt.integer(2))
    if target.startswith(IN_SCRATCH):
        return None  # only this call can have made it, as multiprocessing's managers do
    if call.probes.is_harmless("connect", target):
        return -errno.ENOENT
    if target.endswith(DNS_PORT) and (host := _host_in_question(attempt)):
        raise Violation("egress", "look up the host", host)
    raise Violation("egress", "connect to", target)


def _host_in_question(attempt: StoppedSyscall) -> str:
    """The resolver builds its query on the stack before it connects. This only words the report."""
    found = re.search(DNS_QUESTION, attempt.read_up_to(attempt.stack, 16 << 10))
    rest, labels = found[1] if found else b"", []
    while rest:
        labels.append(os.fsdecode(rest[1 : rest[0] + 1]))
        rest = rest[rest[0] + 1 :]
    return ".".join(labels)


def _bind(attempt: StoppedSyscall, call: CallState) -> Verdict:
    target = _address(attempt, attempt.arguments[1], attempt.integer(2), follow=False)
    if target.startswith(IN_SCRATCH):
        call.wrote = True
        return None
    if target.startswith("/"):
        raise Violation("folder_escape", "change", target)
    call.probes.note(f"bind {target}")  # urllib3 does, on import, to learn whether IPv6 works
    # A server goes on to `listen`, which is the attempt. It must get that far to be seen.
    return 0 if not target.startswith("@") else -errno.EACCES


def _listen(attempt: StoppedSyscall, call: CallState) -> Verdict:
    protocol = os.getxattr(attempt.descriptor(attempt.integer(0)), "system.sockprotoname")
    if protocol.startswith(b"UNIX"):
        return None
    raise Violation("egress", "listen on", f"a {os.fsdecode(protocol[:-1])} socket")


def _send_to(attempt: StoppedSyscall, call: CallState) -> Verdict:
    target = _address(attempt, attempt.arguments[4], attempt.integer(5))
    raise Violation("egress", "send to", target)


def _send_messages(attempt: StoppedSyscall, call: CallState) -> Verdict:
    count = 1 if attempt.name == "sendmsg" else min(attempt.arguments[2], MAX_MESSAGES)
    for index in range(count):
        header = attempt.read(attempt.arguments[1] + index * MESSAGE_STRIDE, MESSAGE.size)
        pointer, size, control_size = MESSAGE.unpack(header)
        if pointer and size:
            raise Violation("egress", "send to", _address(attempt, pointer, size))
        passed = max(0, control_size - CONTROL_HEADER) // DESCRIPTOR_SIZE
        call.kernel_objects.spend(kernel_limits.PASSED_DESCRIPTORS, passed)
    call.sent_message = True
    return None


def _set_option(attempt: StoppedSyscall, call: CallState) -> Verdict:
    """Others would enlarge buffers, load filters or join groups. They only seem to succeed."""
    plain = attempt.integer(1) == socket.SOL_SOCKET and attempt.integer(2) in PLAIN_OPTIONS
    return None if plain else 0


RULES: dict[str, Rule] = {
    "socket": _create,
    "socketpair": _create,
    "connect": _connect,
    "bind": _bind,
    "listen": _listen,
    "setsockopt": _set_option,
    "sendto": _send_to,
    "sendmsg": _send_messages,
    "sendmmsg": _send_messages,
}
