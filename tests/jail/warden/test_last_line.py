"""A timeout or a violation names the tool's line."""

import pytest

from support.jails import as_function

ENDS = {
    "a loop": ("timeout", "while True: pass  # here"),
    "a sleep": ("timeout", "time.sleep(20)  # here"),
    "C code": ("timeout", "sum(range(10**13))  # here"),
    "a file": ("jail_violation", "import pathlib\npathlib.Path('/etc/passwd').read_text()  # here"),
    "a program": ("jail_violation", "import subprocess\nsubprocess.run(['/bin/true'])  # here"),
    "a shell": ("jail_violation", "os.system('true')  # here"),
    "a thread": (
        "jail_violation",
        "import threading\ndef peek():\n    os.listdir('/')  # here\n"
        "threading.Thread(target=peek).start()\ntime.sleep(20)",
    ),
    "a child": ("jail_violation", "if not os.fork():\n    os.listdir('/')  # here\ntime.sleep(20)"),
}


@pytest.mark.parametrize("case", ENDS)
def test_the_error_has_the_line_and_the_logs_have_no_stack(jail, case):
    code, body = ENDS[case]
    body = f"print('started')\n{body}"
    outcome = jail.call(body, timeout_ms=400 if code == "timeout" else 10_000)
    line = as_function(body).partition("# here")[0].count("\n") + 1
    error = outcome.error
    assert (error.code, error.details["file"], error.details["line"]) == (code, "tool.py", line)
    assert f"tool.py, line {line}." in error.message
    assert outcome.logs == "started\n"


def test_a_tool_that_hides_its_line_is_stopped_all_the_same(jail):
    outcome = jail.call("""
        import signal
        signal.signal(signal.SIGSYS, signal.SIG_IGN)
        try: os.listdir("/")
        except OSError: os.write(2, b'  File "/tool/any text.py", line 1 in f\\n')
        return "went on"
    """)
    assert (outcome.error.code, outcome.result) == ("jail_violation", b"")
    assert outcome.error.details == {"kind": "folder_escape", "target": "/"}


def test_being_asked_for_its_line_lets_a_tool_start_no_processes(jail):
    outcome = jail.call("""
        import signal
        def answer(*_):
            for _ in range(3): os.fork()
            os.write(2, b'  File "/tool/tool.py", line 99 in f\\n')
        signal.signal(signal.SIGSYS, answer)
        try: os.listdir("/")
        finally:
            while True: pass
    """)
    assert outcome.error.details == {"kind": "folder_escape", "target": "/"}
