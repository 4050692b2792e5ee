"""Mixed calls to a server from several threads, with every answer checked."""

import json
import random
import secrets
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from support import load_steps
from support.cli import Shell
from support.load_steps import COMMON, RARE, STEPS, TRANSPORTS, Interrupted
from support.mock_api import MockApi, as_json
from support.mounted import Remote
from support.plans import NOTES
from support.samples import sender, sent
from support.server import eventually, ok

POLICY = {"quarantine": {"folder_escape": 1_000_000}}
RUNNERS = ("jail", "trusted")


class Connection:
    """A lean HTTP client, since it shares the cores with the server."""

    def __init__(self, port):
        self.port, self.socket = port, None

    def send(self, token, target, body=b"", key=None):
        head = f"{target} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n"
        head += f"Idempotency-Key: {key}\r\n" if key else ""
        try:
            if self.socket is None:
                self.socket = socket.create_connection(("127.0.0.1", self.port), timeout=120)
                self.replies = self.socket.makefile("rb")
            self.socket.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            size = None
            while (line := self.replies.readline()).strip():
                if line.startswith(b"content-length:"):
                    size = int(line[15:])
            if size is None or len(reply := self.replies.read(size)) < size:
                raise ConnectionResetError
        except ConnectionError as error:
            self.close()
            raise Interrupted("no reply") from error
        return reply

    def close(self):
        if self.socket:
            self.replies.close()
            self.socket.close()
        self.socket = None


class Load:
    """Runs inside a `with` block. An unexpected failure fails it, unless it is `tolerated`."""

    def __init__(self, server, folder, *, tolerated=(), threads=4, rare=1):
        self.server, self.folder, self.outbox = server, folder, folder / "outbox"
        self.admin, self.agent = server.user("admin"), server.user("agent", "loader")
        self.acknowledged, self.written, self.files, self.notes = {}, set(), {}, {}
        self.completed, self.interrupted = Counter(), Counter()  # by the step's name
        self.interruptions, self.tolerated = Counter(), {*tolerated}  # by the outcome
        self.rewinds, self.last_in_cell, self.lock = 0, {}, threading.Lock()
        self.steps = STEPS | {step: STEPS[step] * rare for step in RARE}
        self._stop, self._threads = threading.Event(), threads
        with ExitStack() as started:
            self._add_tools()
            self._start_mocks(started)
            self.close = started.pop_all().close

    def _add_tools(self):
        for name, source in load_steps.TOOLS.items():
            fields = {"mode": "read_only", "timeout_ms": 200 if name == "stall" else 60_000}
            self.agent.add(source.replace("NAME", f"{name}_jail"), **fields)
            self.admin.add(source.replace("NAME", f"{name}_trusted"), **fields)
        self.agent.add(load_steps.DEFACE)
        self.agent.add(load_steps.REMEMBER)
        self.admin.add(sender(self.outbox, then="return to"), mode="write")

    def _start_mocks(self, started):
        self.api, self.remotes = started.enter_context(MockApi()), {}
        self.api.routes["/v1/notes"] = self._take_note
        self.api.connect(self.admin, writes=[NOTES], grant={"agent": "loader", "writes": True})
        for name in TRANSPORTS:
            remote = self.remotes[name] = Remote(self.folder / name, name)
            started.callback(remote.stop)
            remote.mount(self.admin, name)

    def _take_note(self, request):
        note = json.loads(request.body)
        self.notes.setdefault(note["id"], []).append(note)
        return as_json(201, {"saved": f"saved {note['id']}"})

    def __enter__(self):
        self._stop.clear()
        self._pool = ThreadPoolExecutor(self._threads)
        self._running = [self._pool.submit(self._keep_calling) for _ in range(self._threads)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for each in self._running:
            each.result()

    @property
    def is_stopping(self):
        """Inside the block, that means that a caller has failed."""
        return self._stop.is_set()

    def wait_until(self, check, seconds=90):
        eventually(lambda: check() or self.is_stopping, seconds)
        assert not self.is_stopping, "a caller failed"

    def wait_for(self, calls, seconds=90):
        """Until this many more calls have been answered."""
        target = len(self.acknowledged) + calls
        self.wait_until(lambda: len(self.acknowledged) >= target, seconds)

    def take_each_step(self):
        """Once, whatever the dice say, and the hot one until it has been rewound."""
        caller, rewinds = _Caller(self), self.rewinds
        with closing(caller.connection):
            for step in COMMON | RARE:
                caller.take(step)
            eventually(lambda: caller.take(load_steps.hot) or self.rewinds > rewinds, 90)

    def effects(self):
        """How often each write has arrived, at the outbox, the API or a mounted server."""
        arrived = Counter(line.partition("|")[0] for line in sent(self.outbox))
        arrived.update({name: len(notes) for name, notes in self.notes.items()})
        for remote in self.remotes.values():
            calls = (each["params"] for each in remote.seen("tools/call"))
            arrived.update(each["arguments"]["value"] for each in calls if each["name"] == "send")
        return arrived

    def check_nothing_is_lost_or_repeated(self):
        effects = self.effects()
        assert set(effects.values()) == {1} and self.written <= effects.keys()
        unrecorded, after = dict(self.acknowledged), ""
        while after is not None:
            page = ok(self.admin.get("/admin/calls", params={"after": after, "limit": 1000}))
            for call in page["items"]:
                assert unrecorded.pop(call["id"], call["outcome"]) == call["outcome"]
            after = page["next"]
        assert not unrecorded
        for file_id, text in self.files.items():
            assert self.admin.get(f"/files/{file_id}/content").text == text

    def verify_record(self):
        print(Shell(self.folder).out("audit", "verify", *self.server.options))

    def summary(self):
        return (
            f"{len(self.acknowledged):,} calls, {len(self.written):,} approved writes, "
            f"{self.completed['plan']:,} plans, {len(self.files):,} files, "
            f"{self.rewinds:,} rewinds seen; interrupted: {dict(self.interruptions)}"
        )

    def _keep_calling(self):
        caller = _Caller(self)
        try:
            while not self._stop.is_set():
                caller.take(*random.choices([*self.steps], [*self.steps.values()]))
        finally:
            self._stop.set()
            caller.connection.close()


class _Caller:
    def __init__(self, load):
        self.load, self.connection = load, Connection(load.server.port)

    def take(self, step):
        self.step = step.__name__
        with suppress(Interrupted):
            step(self, random.choice(RUNNERS), secrets.token_hex(8))
            self.load.completed[self.step] += 1

    def send(self, target, body=b"", *, expect=("ok",), user=None, key=None):
        load = self.load
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        try:
            reply = json.loads(self.connection.send((user or load.agent).token, target, body, key))
            outcome = reply["error"]["code"] if "error" in reply else "ok"
        except Interrupted:
            reply, outcome = {}, "no reply"
        if reply.get("call_id"):
            load.acknowledged[reply["call_id"]] = outcome
        if outcome in expect:
            return reply
        assert outcome in load.tolerated, (target, body, outcome, reply)
        load.interruptions[outcome] += 1
        load.interrupted[self.step] += 1
        load._stop.wait(0.02)
        raise Interrupted(outcome, reply.get("call_id"))

    def call(self, tool, arguments, refs=None, **options):
        body = {"arguments": arguments, "refs": refs or {}}
        return self.send(f"POST /tools/{tool}/call", body, **options)
