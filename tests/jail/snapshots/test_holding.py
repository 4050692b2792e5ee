"""What a held process can do to its cell and to the pool, however hostile its tool."""

import json
import platform
import re

import pytest

from support.jails import PRELUDE, Hooks, opened
from support.processes import own_processes
from support.server import eventually
from toolcell.errors import ToolcellError
from toolcell.runners.jail import snapshots
from toolcell.runners.jail.cell import Cell

# A function that makes a plain fork, up to and with its syscall instruction.
FORK, RETURN = {
    "x86_64": ("bf11002001 31f6 31d2 4531d2 4531c0 b838000000 0f05", "c3"),
    "aarch64": (
        "200280d2 0024a0f2 010080d2 020080d2 030080d2 040080d2 881b80d2 010000d4",
        "c0035fd6",
    ),
}[platform.machine()]
FORKS_FROM = f"""{PRELUDE}from toolcell_jail.warden.zygote import ROOM
libc.mmap.restype = ctypes.c_void_p
fork = bytes.fromhex({FORK!r})
start = %s - len(fork)
libc.mprotect(ctypes.c_void_p(start & -os.sysconf("SC_PAGE_SIZE")), 8192, 7)
ctypes.memmove(start, fork + bytes.fromhex({RETURN!r}), len(fork) + 4)
os.fork = ctypes.CFUNCTYPE(ctypes.c_int)(start)
def tool(): return 1
"""


@pytest.fixture
def hot(tmp_path):
    before = own_processes()
    with opened("bubblewrap", tmp_path, True, pool={"cells": 1}) as jail:
        jail.statuses = lambda: [each.read("status") for each in own_processes(but=before)]
        yield jail


def result_of(jail, source, **options):
    outcome = jail.run(jail.job(source, **options))
    assert outcome.error is None, (outcome.error, outcome.trace)
    return json.loads(outcome.result)


def loaded(jail):
    return [each for each in jail.pool.preparer.snapshots._shelves if each.has_tool]


@pytest.mark.parametrize(
    ("address", "is_kept"),
    [("libc.mmap(None, 1 << 17, 3, 0x22, -1, 0) + 400", True), ("ROOM + 400", False)],
)
def test_a_snapshot_is_not_held_at_code_that_the_warden_would_overwrite(hot, address, is_kept):
    assert result_of(hot, FORKS_FROM % address, timeout_ms=5000) == 1
    assert bool(loaded(hot)) == is_kept


def test_no_restartable_sequence_can_send_a_snapshot_to_its_own_code(jail):
    body = """
        size = hasattr(libc, "__rseq_size") and ctypes.c_uint.in_dll(libc, "__rseq_size").value
        libc.syscall(334 if os.uname().machine == "x86_64" else 293, None, 0, 0, 0)
        return size, ctypes.get_errno()
    """
    assert jail.value(body) == [0, 38]  # none is registered, and none can be


def test_a_snapshot_that_cannot_be_copied_breaks_one_cell_and_no_more(hot, monkeypatch):
    source = f"""{PRELUDE}fork = os.fork
os.fork = lambda: libc.shutdown(3, 0) + fork()
def tool(): return 1
"""
    closed, close = [], Cell.close
    monkeypatch.setattr(Cell, "close", lambda cell: closed.append(cell) or close(cell))
    assert [result_of(hot, source) for _ in range(3)] == [1] * 3
    assert len(closed) == 1


def test_only_a_copy_that_is_used_once_has_huge_pages(hot):
    def with_huge_pages():
        held = (status for status in hot.statuses() if "tracing stop" in status)
        return ["THP_enabled:\t1" in status for status in held]

    result_of(hot, "def tool(): return 1")
    eventually(lambda: len(with_huge_pages()) >= 2 and sum(with_huge_pages()) <= 1)
    hot.pool.preparer._rewinds = False
    before = sum(with_huge_pages())  # the compile's next copy
    result_of(hot, "def tool(): return 1")
    eventually(lambda: sum(with_huge_pages()) == before + 1)


def test_page_tables_count_against_a_waiting_copy(hot):
    source = f"""{PRELUDE}libc.mmap.restype = ctypes.c_void_p
PAGE = os.sysconf("SC_PAGE_SIZE")
SPAN, COUNT = PAGE // 8 * PAGE, (64 << 20) // PAGE  # what one table maps, and how many to fill
start = libc.mmap(None, ctypes.c_size_t(COUNT * SPAN), 1, 0x22, -1, 0)
def tool(): return sum(ctypes.string_at(start + n * SPAN, 1)[0] for n in range(COUNT))
"""
    assert result_of(hot, source) == 0
    assert result_of(hot, "def tool(): return 1") == 1  # so that the cell has finished with it
    tables = [int(size) for each in hot.statuses() for size in re.findall(r"VmPTE:\s*(\d+)", each)]
    assert max(tables) < 4000


@pytest.mark.parametrize("large_rooms", [0, 1])
def test_only_a_few_cells_keep_large_waiting_copies(tmp_path, monkeypatch, large_rooms):
    monkeypatch.setattr(snapshots, "LARGE_ROOMS", large_rooms)
    source = "import os\ndef tool(): return len(b'x' * (8 << 20)) and os.getpid()"
    with opened("bubblewrap", tmp_path, True, pool={"cells": 1}) as jail:
        assert (result_of(jail, source) == result_of(jail, source)) == bool(large_rooms)


class WhileLoading(Hooks):
    """Acts on the cell when the tool first opens its file, which is as its snapshot is made."""

    def __init__(self, jail, act):
        super().__init__()
        self.jail, self.act = jail, act

    def read(self, file):
        if not self.reads:
            self.act(*self.jail.pool._pool._lent)
        return super().read(file)


READS_FIRST = "import os\nopen('a').close()\ndef tool(): return os.nice(0)"


def test_a_call_that_the_pool_stops_as_it_loads_does_not_run_on(hot):
    error = ToolcellError("resource_limit", "Too much.")
    hooks = WhileLoading(hot, lambda cell: cell.stop(error))
    assert hot.run(hot.job(READS_FIRST, files={"a": b"x"}, hooks=hooks)).error is error
    assert result_of(hot, READS_FIRST, files={"a": b"x"}) < 19
    assert loaded(hot)


def test_a_call_that_the_pool_slows_as_it_loads_stays_slow_and_the_next_is_not(hot):
    hooks = WhileLoading(hot, Cell.slow_down)
    waits = READS_FIRST.replace("return", "return __import__('time').sleep(0.1) or")
    assert result_of(hot, waits, files={"a": b"x"}, hooks=hooks) == 19
    assert result_of(hot, waits, files={"a": b"x"}) < 19
    assert loaded(hot)
