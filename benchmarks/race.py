"""Timing contenders in turns, so that a change in the machine's mood falls on all alike."""

import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROUNDS = 8
TURN_SECONDS = 0.5


class Timing(NamedTuple):
    median_ms: float
    p99_ms: float
    per_second: float


def race(commands: Mapping[str, Sequence[object]], at_once: int = 1) -> dict[str, Timing]:
    """`commands` are arguments for `contenders.py`. Each runs in `at_once` processes."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    elapsed = dict.fromkeys(commands, 0.0)
    with ExitStack() as stack:
        teams = {
            name: [stack.enter_context(_start(command)) for _ in range(at_once)]
            for name, command in commands.items()
        }
        for team in teams.values():
            _turn(team, 2.5)  # to warm up
        for _ in range(ROUNDS):
            for name, team in teams.items():
                started = time.perf_counter()
                seconds[name] += _turn(team, TURN_SECONDS)
                elapsed[name] += time.perf_counter() - started
    return {name: timing(seconds[name], elapsed[name]) for name in commands}


def timing(seconds: list[float], elapsed: float) -> Timing:
    p99 = sorted(seconds)[len(seconds) * 99 // 100]
    return Timing(statistics.median(seconds) * 1000, p99 * 1000, len(seconds) / elapsed)


@contextmanager
def bare_echo(script: str = "echo.py") -> Iterator[int]:
    """The port of that server, which runs in a folder of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener, TemporaryDirectory() as folder:
        command = [sys.executable, str(HERE / script), str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=folder) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.terminate()


def _start(command: Sequence[object]) -> subprocess.Popen[str]:
    arguments = [sys.executable, str(HERE / "contenders.py"), *map(str, command)]
    return subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _turn(team: list[subprocess.Popen[str]], seconds: float) -> list[float]:
    for process in team:
        print(seconds, file=process.stdin, flush=True)
    return [each for process in team for each in json.loads(process.stdout.readline())]
