"""joblib's tasks share with their caller what they would share outside a cell, and no more."""

from support.server import ok, refused

START = """
import numpy as np
from joblib import Parallel, delayed, parallel_config

def grow(items):
    items.append(0)
    return len(items)

def lengths(**options):
    items = []
    return [*Parallel(**options)(delayed(grow)(items) for _ in range(2)), len(items)]

def fill(array, at):
    try:
        array[at] = 1
    except ValueError:
        return "read-only"

def filled(array, **options):
    return [*Parallel(2, **options)([delayed(fill)(array, 0)]), int(array.sum())]
"""
COPIED, SHARED = [1, 1, 0], [1, 2, 2]
# Each answer is what the same code gives with joblib's real workers.
CASES = {
    "lengths(n_jobs=2)": COPIED,
    "lengths(n_jobs=2, backend='multiprocessing')": COPIED,
    "lengths(n_jobs=2, return_as='generator')": COPIED,
    "with parallel_config('loky', n_jobs=2): found = lengths()\nfound": COPIED,
    "lengths()": SHARED,
    "lengths(n_jobs=1)": SHARED,
    "lengths(n_jobs=2, prefer='threads')": SHARED,
    "lengths(n_jobs=2, require='sharedmem')": SHARED,
    "Parallel(2)([delayed(lengths)(n_jobs=2)])": [SHARED],
    "seen = []\nParallel(2)([delayed(lambda: grow(seen))()]), seen": [[1], []],
    "filled(np.zeros(9))": [None, 0],
    "filled(np.zeros(1 << 18))": ["read-only", 0],
    "filled(np.zeros(1 << 18), max_nbytes=None)": [None, 0],
    "filled(np.memmap('/tmp/out', mode='w+', shape=9)[3:])": [None, 1],
    "class Box: ...\ntype(Parallel(2)([delayed(lambda box: box)(Box())])[0]) is Box": True,
}


def test_tasks_in_a_run_get_copies_where_workers_would(agent):
    found = {code: ok(agent.run(f"{START}\n{code}"))["result"] for code in CASES}
    assert found == CASES


def test_tasks_in_a_tool_get_copies(agent):
    source = """
        import joblib
        def grow(items):
            items.append(0)
            return len(items)
        def spread() -> list[int]:
            items = []
            with joblib.Parallel(n_jobs=2) as parallel:
                return [*parallel([joblib.delayed(grow)(items)] * 2), len(items)]
    """
    agent.add(source)
    assert ok(agent.call("spread"))["result"] == COPIED


def test_a_task_can_call_a_tool(agent):
    agent.add("def double(n: int) -> int: return 2 * n")
    tasks = "[delayed(tools.double)(n=1), delayed(lambda: tools.double(n=2))()]"
    assert ok(agent.run(f"{START}\nParallel(2)({tasks})"))["result"] == [2, 4]


def test_tasks_draw_different_numbers(agent):
    code = """
from random import random
rng = np.random.default_rng(0)
draws = Parallel(2)(delayed(lambda: (rng.random(), random()))() for _ in range(50))
[len(set(each)) for each in zip(*draws)]
"""
    assert ok(agent.run(START + code))["result"] == [50, 50]


def test_a_queue_is_refused_since_each_copy_would_give_the_same_item(agent):
    code = "import queue\njobs = queue.Queue()\njobs.put(1)\nParallel(2)([delayed(jobs.get)()] * 2)"
    assert "cannot pickle" in refused(agent.run(START + code), "execution_failed")["message"]


def test_with_the_forking_backend_a_task_may_use_globals_that_do_not_pickle(agent):
    code = """
import multiprocessing
total = multiprocessing.Value("i", 0)
def count(n):
    with total.get_lock():
        total.value += n
Parallel(2, backend="multiprocessing")(delayed(count)(n) for n in range(4))
total.value
"""
    assert ok(agent.run(START + code))["result"] == 6
