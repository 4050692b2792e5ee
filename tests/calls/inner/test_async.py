"""`aio` gives what a plain inner call gives, and never holds up the code's event loop."""

import pytest

from support.samples import sender, sent
from support.scripts import ADD, NAP, children
from support.server import ok, refused

SAME = "def same(value):\n    return value"


def result(caller, code):
    return ok(caller.run(code))["result"]


def test_more_calls_than_may_be_open_each_get_their_own_answer_without_a_thread_each(agent):
    agent.add(ADD)
    code = """
        import _thread, asyncio
        calls = [tools.add.aio(n if n % 50 else "text") for n in range(400)]
        answers = await asyncio.gather(*calls, return_exceptions=True)
        [getattr(each, "code", each) for each in answers], _thread._count()
    """
    expected = [n if n % 50 else "invalid_input" for n in range(400)]
    assert result(agent, code) == [expected, 2]


@pytest.mark.parametrize(
    "value",
    [
        "'é' * 5000",
        "'\\ud800'",
        "float('nan')",
        "iter(range(3))",
        "{1: 'a', 'b': (2,)}",
        "object()",
    ],
)
def test_an_unusual_argument_is_treated_as_in_a_plain_call(agent, value):
    agent.add(SAME)
    code = """
        try:
            answer = {}({})
        except tools.ToolError as error:
            answer = str(error)
        answer
    """
    plain = result(agent, code.format("tools.same", value))
    assert result(agent, code.format("await tools.same.aio", value)) == plain


def test_files_and_datasets_pass_both_ways(agent, admin):
    agent.add("from pathlib import Path\ndef size(file: Path) -> int: return file.stat().st_size")
    agent.add("def write() -> str:\n    open('out.txt', 'w').write('abc')\n    return 'out.txt'")
    agent.add("import numpy\ndef ones() -> numpy.ndarray: return numpy.ones(3, 'int8')")
    code = "await tools.size.aio(await tools.write.aio()), str((await tools.ones.aio()).dtype)"
    reply = ok(agent.run(code))
    assert reply["result"] == [3, "int8"]
    assert [each["tool"] for each in children(admin, reply)] == ["write", "size", "ones"]


def test_threads_and_several_loops_share_the_channel(agent):
    agent.add(ADD)
    code = """
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        async def twenty(a):
            return sum(await asyncio.gather(*(tools.add.aio(a, b) for b in range(20))))

        def mixed(a):
            return asyncio.run(twenty(a)) + sum(tools.add(a, b) for b in range(20))

        list(ThreadPoolExecutor(4).map(mixed, range(8)))
    """
    assert result(agent, code) == [2 * (20 * a + sum(range(20))) for a in range(8)]


def test_a_call_that_is_cancelled_while_it_waits_its_turn_is_never_made(agent, admin):
    admin.add(NAP, mode="read_only")
    admin.add(ADD, mode="read_only")
    code = """
        import asyncio

        async def give_up():
            calls = [*(tools.nap.aio(1) for _ in range(32)), *map(tools.add.aio, range(5))]
            tasks = list(map(asyncio.create_task, calls))
            await asyncio.sleep(0.1)
            for task in tasks:
                task.cancel()

        asyncio.run(give_up())
        tools.nap(0)
    """
    assert {each["tool"] for each in children(admin, ok(agent.run(code)))} == {"nap"}


def test_the_loop_goes_on_while_the_channel_is_blocked(agent):
    agent.add("import time\ndef hold(padding: str) -> None: time.sleep(60)")
    agent.add(ADD)
    code = """
        import asyncio, threading
        for size in [1] * 32 + [900_000] * 2:
            threading.Thread(target=tools.hold, args=["x" * size]).start()
        await asyncio.sleep(0.5)
        try:
            await asyncio.wait_for(tools.add.aio(1), 0.1)
        except TimeoutError:
            print("gave up", flush=True)
        await asyncio.sleep(60)
    """
    reply = agent.run(code, timeout_ms=4000)
    refused(reply, "timeout")
    assert "gave up" in reply.json()["stdout"]


def test_calls_that_wait_their_turn_do_not_each_hold_a_copy_of_their_arguments(agent):
    agent.add("def size(text: str) -> int: return len(text)")
    code = """
        import asyncio, tracemalloc
        text = "x" * 300_000
        tracemalloc.start()
        sizes = await asyncio.gather(*(tools.size.aio(text) for _ in range(300)))
        sum(sizes), tracemalloc.get_traced_memory()[1] < 150 * len(text)
    """
    assert result(agent, code) == [300 * 300_000, True]


@pytest.mark.parametrize("large_calls_ahead", [0, 100])
def test_a_call_takes_its_arguments_as_they_were_when_it_started(agent, large_calls_ahead):
    agent.add(SAME)
    code = f"""
        import asyncio
        ahead = asyncio.gather(*map(tools.same.aio, ["x" * 300_000] * {large_calls_ahead}))
        batch, tasks = [], []
        for n in range(60):
            batch.append(n)
            tasks.append(asyncio.create_task(tools.same.aio(batch)))
            await asyncio.sleep(0)
            batch.clear()
        await ahead
        await asyncio.gather(*tasks)
    """
    assert result(agent, code) == [[n] for n in range(60)]


def test_calls_that_were_started_are_made_though_nobody_awaits_them(agent, admin):
    admin.add(NAP, mode="read_only")
    code = """
        import asyncio, threading
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, daemon=True).start()
        for _ in range(40):
            asyncio.run_coroutine_threadsafe(tools.nap.aio(0.1), loop)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
    """
    assert len(children(admin, ok(agent.run(code)))) == 40
    failed = agent.run(code.replace("0.1", "1") + "    1 / 0").json()
    assert "ZeroDivisionError" in failed["error"]["message"] and len(children(admin, failed)) <= 32
    code = "import asyncio\nasyncio.create_task(tools.nap.aio(0))\nawait asyncio.sleep(0)"
    assert [len(children(admin, ok(agent.run(code)))) for _ in range(5)] == [1] * 5


def test_a_call_works_after_one_that_had_no_memory_for_a_thread(agent):
    agent.add(ADD)
    code = """
        import asyncio, threading
        threading.stack_size(1 << 40)
        try:
            await tools.add.aio(1)
        except RuntimeError as error:
            refusal = str(error)
        threading.stack_size(0)
        refusal, await tools.add.aio(2)
    """
    assert result(agent, code) == ["can't start new thread", 2]


def test_the_rest_of_an_answer_that_was_cut_short_is_not_taken_for_another(agent, admin):
    agent.add(SAME)
    code = """
        import os
        def readv(*_):
            raise OSError("the first read failed")
        os.readv, real = readv, os.readv
        try:
            tools.same("x" * 70_000)
        except OSError:
            os.readv = real
            tools.same(1)
    """
    reply = agent.run(code)
    assert "Nothing was sent" in refused(reply, "execution_failed")["message"]
    assert len(children(admin, reply.json())) == 1


def test_a_fork_is_refused_and_takes_none_of_its_parent_s_answers(agent):
    agent.add(ADD)
    code = """
        import asyncio, os, time
        reader, writer = os.pipe()
        if not os.fork():
            try:
                asyncio.run(tools.add.aio(1))
            except OSError as error:
                os.write(writer, str(error).encode())
            time.sleep(60)
        os.read(reader, 200).decode(), sum(tools.add(1) for _ in range(20))
    """
    refusal, total = result(agent, code)
    assert "first process" in refusal and total == 20


def test_an_error_while_reading_an_answer_reaches_the_code(agent):
    agent.add(ADD)
    code = """
        import os
        def read(*_):
            raise MemoryError
        os.read = read
        await tools.add.aio(1)
    """
    refused(agent.run(code), "resource_limit")


def test_writes_are_planned_together_and_sent_once(agent, admin, tmp_path):
    admin.add(sender(tmp_path / "outbox"), mode="write")
    code = """
        import asyncio, time
        stamp = str(time.time())
        await asyncio.gather(*(tools.send.aio(to, stamp) for to in "abc"))
        stamp
    """
    asked = refused(agent.run(code, key="k"), "approval_required")
    ok(admin.post(f"/admin/approvals/{asked['details']['approval_id']}/approve"))
    stamp = ok(agent.run(code, key="k"))["result"]
    assert sorted(sent(tmp_path / "outbox")) == [f"{to}|{stamp}" for to in "abc"]
