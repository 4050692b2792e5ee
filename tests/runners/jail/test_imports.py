"""Which lines of source keep later imports from being done ahead."""

import pytest

from support.server import ok
from toolcell.runners.jail.imports import changes_imports


@pytest.mark.parametrize(
    "line",
    [
        "os.environ['A'] = 'b'",
        "os.environ[NAMES[0]] = 'b'",
        "os.environ['A'] += ':b'",
        "del os.environ['A']",
        "env = os.environ",
        "from os import environ as env",
        "load_dotenv()",
        "site.addsitedir('vendor')",
        "sys.path.insert(0, 'vendor')",
        "from sys import argv, path",
        "sys.modules['old'] = new",
        "sys.modules[\n    'old'\n] = new",
        "sys.modules['old']  = new",
        "sys.modules['old'], other = new, 1",
        "del(sys.modules['old'])",
        "loaded = sys.modules",
        "from sys import modules",
        "settings = environ",
        "sys.modules.pop('numpy')",
        "logging.config.dictConfig(SETTINGS)",
        "fileConfig('log.ini', disable_existing_loggers=True)",
        "from logging.config import dictConfig as configure",
        "os.environ['MPLBACKEND'] = 'svg'",
        "os.environ['MPLBACKEND'] = 'Agg' if quiet else 'svg'",
        "colour = '#fff'; load_dotenv()  # why",
        "text = '''\n# title'''; load_dotenv()",
    ],
)
def test_a_change_is_seen(line):
    assert changes_imports(line.encode())


@pytest.mark.parametrize(
    "line",
    [
        "a = os.environ['A']",
        "a = os.environ.get('A')",
        "if os.environ['A'] == 'b': pass",
        "from os import environ",
        "this = sys.modules[__name__]",
        "environment = 'test'",
        "from logging.config import dictConfig",
        "dictConfig({'version': 1, 'disable_existing_loggers': False})",
        "fileConfig('log.ini', disable_existing_loggers=False)",
        "# don't call load_dotenv",
        "n = 1  # no load_dotenv",
        "os.environ['MPLBACKEND'] = 'agg'  # no window",
        'os.environ.setdefault("OMP_NUM_THREADS", "1")\r\n',
    ],
)
def test_a_read_is_no_change(line):
    assert not changes_imports(line.encode())


def test_an_author_is_told_which_line_makes_imports_slow(agent):
    source = "import os, numpy\n# a comment\nos.environ['A'] = 'b'\n%s\ndef slow() -> None: ..."
    assert ok(agent.submit(source % "import csv"))["warnings"] == []
    [warning] = ok(agent.submit(source % "import yaml"))["warnings"]
    assert warning.startswith("Line 3 ") and "import yaml anew" in warning


@pytest.mark.parametrize("where", ["main", "helper"])
def test_configuring_logging_disables_no_logger_of_a_later_import(agent, where):
    configure = "import logging.config\nlogging.config.dictConfig({'version': 1})"
    source = f"""{configure if where == "main" else "import helper"}
import asyncio, logging
def disabled():
    __import__("PIL.TiffImagePlugin")  # which only a rehearsal finds
    return [logging.getLogger(name).disabled for name in ("asyncio", "PIL.TiffImagePlugin")]
"""
    files = [{"path": "helper.py", "content": configure}] if where == "helper" else []
    agent.add(source, files=files)
    assert [ok(agent.call("disabled"))["result"] for _ in range(8)] == [[False, False]] * 8
