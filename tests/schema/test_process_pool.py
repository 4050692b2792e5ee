import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from toolcell.errors import ToolcellError
from toolcell.schema import process_pool


def run(source):
    return process_pool.run("value", eval, source, {})


def failure(source):
    with pytest.raises(ToolcellError) as caught:
        run(source)
    return caught.value


def test_a_process_has_neither_the_memory_nor_the_environment_of_the_service(monkeypatch):
    monkeypatch.setenv("TOOLCELL_CANARY", "1")
    process_pool._stop_idle()
    assert "TOOLCELL_CANARY" not in run("list(__import__('os').environ)")
    assert "pytest" not in run("list(__import__('sys').modules)")


def test_a_process_is_used_again_and_replaced_if_it_dies_while_idle():
    first = process_pool.run("value", os.getpid)
    assert first == process_pool.run("value", os.getpid) != os.getpid()
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert process_pool.run("value", os.getpid) != first


@pytest.mark.parametrize(
    ("source", "logged"),
    [("1 / 0", "ZeroDivisionError"), ("__import__('os')._exit(3)", "status 3")],
)
def test_a_crash_is_an_internal_error_and_is_logged(source, logged, caplog):
    assert failure(source).code == "internal_error"
    assert logged in caplog.text
    assert run("1 + 1") == 2


def test_memory_is_limited():
    error = failure(f"len(bytearray({process_pool.MAX_MB + 1} << 20))")
    assert error.code == "resource_limit" and "memory" in error.message


def test_a_job_that_passes_the_time_limit_harms_no_other(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as threads:
        other = threads.submit(run, f"open({str(pipe)!r}).read()")
        with pipe.open("w") as writer:  # opens once the other job is running
            assert "longer than the limit" in failure("sum(range(10**11))").message
            writer.write("unharmed")
        assert other.result() == "unharmed"
