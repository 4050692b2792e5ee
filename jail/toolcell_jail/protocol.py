"""The frames that pass between the service, the warden and the guest.

A frame is a fixed prefix (kind, head size, body size), a small JSON object and raw bytes.
Large data rides in the body, so the warden relays it without parsing it.
"""

import json
import os
import struct
from _json import make_encoder as _encoder
from io import BytesIO

PREFIX = struct.Struct("!BII")
MAX_HEAD = 1 << 20

# To the guest.
#
# JOB head: "do" ("compile" or "call"), "name", "folder" (where the tool's files are), "code_size",
# "cached" (the code is bytecode, not source), "plan" (what the compile noted for later calls),
# "inputs" (parameter, or "parameter/index" in a list -> path of a referenced file), "connections"
# (name -> base URL), "max_result", "tools" (whether `import tools` is for inner calls),
# "datasets" (those in the arguments), "max_memory" (for reading them), "spill" (see `Encoder`).
# A job that makes a snapshot has "snapshot": "libraries" (import its "modules"), "tool" (load it),
# or "room" (only make room, perhaps "for_run"). A copy that has loaded its tool is sent no code.
# JOB body: the code, then the arguments as a JSON object.
JOB = 1
RESPONSE = 2  # answers a REQUEST, in any order; its head repeats the "id"

# From the guest, and so untrusted.
BYTECODE = 16  # first, before any tool code runs, when the job's code was source
PROGRESS = 17  # head: "message", "percent"
REQUEST = 18  # head: "id", and what `guest/http/` or `guest/inner/` asks for
# A worker adds "last" to the head of its answer if it can do no more jobs.
RESULT = 19  # head: "warnings", "datasets", "loading_ms"; body: the result or signature, as JSON
FAILURE = 20  # head: "code", "message", "details", "trace"

# Between the service and the warden, which relays no frame of these kinds from the guest.
SETUP = 32  # to the warden, once; head: "limits", "syscalls", "probes", "hidden_modules"
# With no head, SETUP also has a waiting fork warm up, before its JOB.
READY = 33  # answers SETUP; head: "modules" (those of the zygote -> whether each is a package)
# START head: "timeout_ms", "files" (path -> size), "keep" (whether to return what the tool
# writes), "folder" (only for a run: when each file of its folder was written, in ms and in the
# order of "files"). END's "folder" then has "listed", "wrote" (anywhere, even if it failed),
# "written" (how many of the first outputs) and "removed" (places in that order). START's "inputs"
# are the paths in the arguments, and END's own "removed" is among their files.
# For snapshots, which the service numbers: "from" (the one to copy; else the zygote forks), "owner"
# (the copy may be rewound, for calls with the same owner), "room" (bytes for all the copies that
# wait), "keep_as" (keep the process as one) and "libraries" (it only imports). If it was kept,
# END's "snapshot" is its size.
START = 34  # to the warden; body: a whole JOB frame
STOP = 35  # to the warden: end the running job
FETCH = 36  # from the warden; head: "path" of a file that the tool opened; CHUNKs answer it
OUTPUT = 37  # from the warden; head: "path" of a new file, relative to "folder"; CHUNKs follow it
CHUNK = 38  # part of a file; an empty one ends it, and after a FETCH has its "digest"
END = 39  # from the warden; head: "error", "probes", "warnings", "logs_cut", "retire"; body: logs
DECLINED = 40  # from the warden, in place of END: the cell is broken, and the job never started
DROP = 41  # to the warden, at any time; head: "snapshots"
USAGE = 42  # from the warden, when it changes during a call; head: "memory" (bytes), "asleep"
SLOW_DOWN = 43  # to the warden: give the running job the lowest priority

CHUNK_SIZE = 1 << 20
_SMALL = 64 << 10  # bytes, which cost less to copy than another syscall
# Keys and values, where an array or object counts as three. Each takes about 100 bytes once parsed.
MAX_JSON_VALUES = 4_000_000
MAX_COPIES = 48 << 20  # bytes of one result's typed copies, which its entry keeps
# The library and class of each kind of dataset.
DATASET_CLASSES = {
    "DataFrame": ("pandas", "DataFrame"),
    "Series": ("pandas", "Series"),
    "ndarray": ("numpy", "ndarray"),
    "pyarrow.Table": ("pyarrow", "Table"),
    "polars.DataFrame": ("polars", "DataFrame"),
}
MAX_DATASETS = 200  # in one value; see `guest/datasets`
MAX_INNER_JSON = 256 << 10  # for code, a dataset with more JSON than this goes by reference
MAX_INLINE_DATASETS = 128 << 10  # bytes of one value's that ride in a head; others go as files
MAX_PASSED_FILES = 1000  # to one inner call
MAX_CLOCK_READINGS = 16_000  # of one job that later passes repeat; a head must hold them all
MAX_OPEN_REQUESTS = 32  # of one job; the warden holds back further ones

# For JSON that the service wrote. `json.loads` also runs a regular expression, and in a fresh fork
# each page that is touched must be copied.
parse = json.JSONDecoder().raw_decode
_refuse = json.JSONEncoder().default

Head = dict[str, object]
Frame = tuple[int, Head, bytes]


def to_json(value: object, loosely: bool = False) -> str:
    """Compact JSON. For a small value, `json.dumps` takes three times as long.

    `loosely`, it also takes NaN and lone surrogates, and leaves it to the reader to refuse them.
    """
    escape = json.encoder.encode_basestring_ascii if loosely else json.encoder.encode_basestring
    return "".join(_encoder({}, _refuse, escape, None, ":", ",", False, False, loosely)(value, 0))


def pack(kind: int, head: Head, body: bytes = b"") -> bytes:
    return _prefix_and_head(kind, head, len(body)) + body


def _prefix_and_head(kind: int, head: Head, body_size: int) -> bytes:
    encoded = to_json(head, loosely=True).encode() if head else b""
    return PREFIX.pack(kind, len(encoded), body_size) + encoded


def unpack(frame: bytes) -> tuple[Head, bytes]:
    """The head and body of a whole frame."""
    end = PREFIX.size + PREFIX.unpack_from(frame)[1]
    return parse(frame[PREFIX.size : end].decode() or "{}")[0], frame[end:]


class Channel:
    """Frames over a blocking descriptor, to and from a peer that is trusted."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._cut_short_by: BaseException | None = None

    def send(self, kind: int, head: Head, body: bytes = b"") -> None:
        if self._cut_short_by and kind == REQUEST:
            message = "Nothing was sent, since an earlier error cut a response short."
            raise OSError(message) from self._cut_short_by
        if len(body) <= _SMALL:
            write_all(self.fd, pack(kind, head, body))
        else:  # without a copy
            write_all(self.fd, _prefix_and_head(kind, head, len(body)))
            write_all(self.fd, body)

    def receive(self) -> Frame:
        """The next frame. Raises EOFError once the peer is gone."""
        if self._cut_short_by:  # the rest of that frame would be taken for a new one
            raise self._cut_short_by
        kind, head_size, body_size = PREFIX.unpack(self._read(PREFIX.size))
        try:
            if body_size > _SMALL:
                text, body = self._read(head_size), self._read(body_size)
            else:
                rest = self._read(head_size + body_size)
                text, body = rest[:head_size], rest[head_size:]
        except BaseException as error:
            self._cut_short_by = error
            raise
        return kind, parse(text.decode())[0] if text else {}, body

    def receive_packed(self) -> tuple[int, bytes]:
        """The next frame's kind, and the whole frame as it came, to pass on."""
        prefix = self._read(PREFIX.size)
        kind, head_size, body_size = PREFIX.unpack(prefix)
        return kind, self._read(head_size + body_size, prefix)

    def _read(self, size: int, start: bytes = b"") -> bytes:
        """`start`, and then this many bytes."""
        if size > _SMALL:
            return self._read_in_place(size, start)
        while size:
            part = os.read(self.fd, size)
            if not part:
                raise EOFError("the channel is closed")
            start += part
            size -= len(part)
        return start

    def _read_in_place(self, size: int, start: bytes) -> bytes:
        """A copy would cost more than the read, since each new page of memory is a fault."""
        whole = BytesIO(bytes(len(start) + size))  # neither this nor `getvalue` copies them
        at = whole.write(start)
        with whole.getbuffer() as view:
            while at < len(view):
                if not (count := os.readv(self.fd, [view[at:]])):
                    raise EOFError("the channel is closed")
                at += count
        return whole.getvalue()


def write_all(fd: int, data: bytes | bytearray) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])
