"""A real jail for plain test functions: a JailRunner whose event loop runs in a thread."""

import asyncio
import json
import textwrap
import threading
from contextlib import contextmanager

from msgspec.structs import replace

from toolcell import jsontext
from toolcell.policy import make_policy
from toolcell.runners.jail.runner import open_jail
from toolcell.runners.job import Job, JobFile, Program

# Every tool below gets these lines, so that it can make a raw syscall in one.
PRELUDE = "import ctypes, os, sys, time\nlibc = ctypes.CDLL(None, use_errno=True)\n"
# Ends a tool in a hot jail, so that it can be called beforehand and do nothing.
IDLE = "def tool(idle=False, *, work=tool): return None if idle else work()\n"


class Hooks:
    def __init__(self, contents=None):
        self.contents = contents or {}  # by file id: bytes, or a function that yields them
        self.reads, self.kept, self.progress_seen = [], {}, []

    def read(self, file):
        self.reads.append(file.id)
        return self._chunks(self.contents[file.id])

    async def _chunks(self, content):
        for chunk in content() if callable(content) else [content]:
            yield chunk

    async def keep(self, path, chunks):
        self.kept[path] = b"".join([chunk async for chunk in chunks])

    def progress(self, message, percent):
        self.progress_seen.append(message)

    async def request(self, head, body):
        return head, body.upper()


def job_file(path, content):
    """Its id is its path."""
    return JobFile(path, path, len(content), jsontext.digest(content))


def as_function(body):
    return f"{PRELUDE}def tool():\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"


def at_import(body):
    return f"{PRELUDE}{textwrap.dedent(body)}\ndef tool(): return 'done'\n"


class Jail:
    """In a hot one, every tool has a snapshot, and `call` finds its process rewound twice."""

    def __init__(self, loop, pool, hot=False):
        self.loop, self.pool, self.hot = loop, pool, hot
        if hot:
            pool.preparer.hot = 0
        self._plan = None
        self._plan = self.plan("def tool(): ...")

    def plan(self, source, **options):
        outcome = self.run(self.job(source, do="compile", **options))
        assert outcome.error is None, outcome
        return json.loads(outcome.result)["plan"]

    def job(self, source, *, do="call", files=None, imports=(), hooks=None, plan=None, **options):
        """A job for a source whose `tool()` takes nothing and returns any JSON."""
        hooks, plan = hooks or Hooks(), plan or self._plan
        hooks.contents |= files or {}
        listed = tuple(job_file(path, data) for path, data in (files or {}).items())
        key = jsontext.digest(repr((source, listed, imports, plan)).encode())
        program = Program("tool", key, source.encode(), listed, tuple(imports), plan=plan)
        return Job(do, program, hooks, **{"timeout_ms": 60_000} | options)

    def begin(self, job):
        return asyncio.run_coroutine_threadsafe(self.pool.run(job), self.loop)

    def run(self, job):
        return self.begin(job).result()

    def call(self, body, **options):
        if not self.hot:
            return self.run(self.job(as_function(body), **options))
        job = self.job(as_function(body) + IDLE, **options)
        for _ in range(2):
            idle = replace(job, arguments=b'{"idle": true}', inputs={}, timeout_ms=60_000)
            assert self.run(idle).result == b"null"
        return self.run(job)

    def value(self, body, **options):
        outcome = self.call(body, **options)
        assert outcome.error is None, (outcome.error.to_json(), outcome.trace, outcome.logs)
        return json.loads(outcome.result)


@contextmanager
def opened(launcher, data_dir, hot=False, **policy):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def wait(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        pool = wait(open_jail(make_policy(**policy), launcher, data_dir))
        try:
            yield Jail(loop, pool, hot)
        finally:
            wait(pool.close())
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def violation(outcome):
    """The kind and target of a violation, after checking that the result was thrown away."""
    assert outcome.error and outcome.error.code == "jail_violation", outcome
    assert outcome.result == b""
    return outcome.error.details["kind"], outcome.error.details["target"]
