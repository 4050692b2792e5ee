"""Ordinary code works unchanged, and is never accused."""

from pathlib import Path

import pytest

from support.jails import Hooks, as_function
from support.processes import own_processes

STANDARD = {
    "tempfile": (
        """
        import tempfile
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
            open(folder + "/x", "w").close()
            return file.write(b"abc")
        """,
        3,
    ),
    "zoneinfo": (
        """
        import datetime, zoneinfo
        return datetime.datetime(2024, 7, 1, tzinfo=zoneinfo.ZoneInfo("Europe/Oslo")).tzname()
        """,
        "CEST",
    ),
    "sqlite3": (
        """
        import sqlite3
        db = sqlite3.connect("x.db")
        db.executescript("pragma journal_mode=wal; create table t (x); insert into t values (4)")
        return db.execute("select x from t").fetchone()[0]
        """,
        4,
    ),
    "to_thread": ("import asyncio; return asyncio.run(asyncio.to_thread(abs, -2))", 2),
    "process pool": (
        """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(2) as pool: return list(pool.map(abs, [-1, -2]))
        """,
        [1, 2],
    ),
    "multiprocessing": (
        """
        import multiprocessing as mp
        with mp.Pool(2) as pool, mp.Manager() as manager:
            return pool.map(abs, [-1]), manager.list([2])[0], mp.Value("i", 3).value
        """,
        [[1], 2, 3],
    ),
    "a rename between folders, of a file that is still open": (
        """
        with open("/tmp/draft", "w") as file:
            file.write("a"); file.flush(); file.write("b")
            os.replace("/tmp/draft", "final")
            file.write("c")
        return open("final").read(), os.listdir("/tmp"), sorted(os.listdir())
        """,
        ["abc", [], ["final", "tool.py"]],
    ),
    "a rename between folders, of a tree": (
        """
        import pathlib
        os.makedirs("/tmp/a/b"); os.symlink("b", "/tmp/a/link"); os.makedirs("full/x")
        try: os.rename("/tmp/a", "full")
        except OSError as error: refusal = error.strerror
        pathlib.Path("/tmp/a").rename("/mnt/data/c")
        return refusal, os.listdir("full"), os.path.isdir("/mnt/data/c/link"), os.listdir("/tmp")
        """,
        ["Directory not empty", ["x"], True, []],
    ),
    "a tree copied into the working folder": (
        """
        import shutil
        os.mkdir("/tmp/site"); open("/tmp/site/page", "w").close()
        return "page" in os.listdir(shutil.copytree("/tmp/site", ".", dirs_exist_ok=True))
        """,
        True,
    ),
    "a chosen start method": (
        """
        import multiprocessing as mp
        mp.set_start_method("fork")
        with mp.Pool(1) as pool: return pool.map(abs, [-1])
        """,
        [1],
    ),
    "a cloned file": (  # as `Path.copy` tries first
        """
        import errno, fcntl
        try: fcntl.ioctl(open("b", "w"), 0x40049409, os.open("a", os.O_CREAT))
        except OSError as error: return error.errno == errno.EOPNOTSUPP
        """,
        True,
    ),
    "the boot id": ("return open('/proc/sys/kernel/random/boot_id').read()", ""),
    "a child's status": ("return os.wait()[1] >> 8 if os.fork() else os._exit(5)", 5),
    "copy2": (
        """
        import shutil
        os.mkdir("tree"); open("tree/a", "w").close()
        os.chmod("tree/a", 0o640); os.utime("tree/a", (5, 7))
        copy = os.stat(shutil.copy2("tree/a", "/tmp/b"))
        shutil.rmtree(shutil.move(shutil.copytree("tree", "/tmp/tree"), "/mnt/data"))
        return copy.st_mode & 0o777, copy.st_mtime
        """,
        [0o640, 7],
    ),
    "archives": (
        """
        import shutil
        os.makedirs("/mnt/data/in", exist_ok=True); open("/mnt/data/in/a", "w").close()
        shutil.unpack_archive(shutil.make_archive("/tmp/a", "gztar", "/mnt/data/in"), "out")
        return os.listdir("out")
        """,
        ["a"],
    ),
    "alarms": (
        """
        import signal
        signal.signal(signal.SIGALRM, lambda *_: print("rang"))
        signal.setitimer(signal.ITIMER_REAL, 0.01); time.sleep(0.05); signal.raise_signal(14)
        """,
        None,
    ),
    "facts about the host": (
        """
        import ctypes.util, getpass, locale, mimetypes, platform, socket, ssl, uuid
        platform.platform(); ctypes.util.find_library("m"); ssl.create_default_context()
        locale.setlocale(locale.LC_ALL, ""); os.cpu_count(); time.localtime()
        return (getpass.getuser(), os.path.expanduser("~"), mimetypes.guess_type("a.png")[0],
                socket.gethostbyname("localhost"), bool(socket.getfqdn()))
        """,
        ["tool", "/home/tool", "image/png", "127.0.0.1", True],
    ),
    "a syntax error in code that is named after another machine's file": (
        """
        import ast
        try:
            ast.parse("a = 1\\nb = = 2", "/home/ci/app.py")
        except SyntaxError as error:
            return error.filename, error.lineno, error.text.strip()
        """,
        ["/home/ci/app.py", 2, "b = = 2"],
    ),
    "uuid1": ("import uuid; return uuid.uuid1().version", 1),
}

LIBRARIES = {
    "requests": (
        "import requests; return requests.Request('GET', 'http://a.invalid').method",
        "GET",
    ),
    "httpx": ("import httpx; return httpx.Client().is_closed", False),
    "numpy": ("import numpy; return float(numpy.linalg.det(numpy.eye(300)))", 1),
    "pandas": (
        """
        import pandas
        pandas.DataFrame({"k": ["a", "a"], "v": [1, 2]}).to_parquet("t.parquet")
        pandas.read_parquet("t.parquet").to_excel("t.xlsx")
        pandas.Timestamp.now("Asia/Tokyo")
        return pandas.read_excel("t.xlsx").groupby("k").v.sum().tolist()
        """,
        [3],
    ),
    "PIL": ("from PIL import Image; Image.new('L', (2, 2)).save('a.jpg')", None),
    "cryptography": (
        "from cryptography.fernet import Fernet; return len(Fernet.generate_key())",
        44,
    ),
}


@pytest.mark.parametrize("name", STANDARD)
def test_the_standard_library_works(jail, name):
    body, expected = STANDARD[name]
    assert jail.value(body) == expected


def test_path_copy_works(jail):
    body = """
        import pathlib, shutil
        copy = getattr(pathlib.Path, "copy", shutil.copy)  # Path.copy is new in Python 3.14
        return copy(pathlib.Path("a"), pathlib.Path("b")).read_text()
    """
    assert jail.value(body, files={"a": b"alpha"}) == "alpha"


def test_every_standard_module_imports_without_a_violation(jail):
    body = """
        imported = 0
        for name in sorted(sys.stdlib_module_names - {"antigravity", "this"}):
            try: imported += bool(__import__(name))
            except ImportError: pass
        return imported
    """
    assert jail.value(body) > 250


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("ahead", [True, False])
def test_popular_libraries_work(library_jail, name, ahead):
    body, expected = LIBRARIES[name]
    assert library_jail.value(body, imports=[name] if ahead else []) == expected


@pytest.mark.parametrize("imports", [["matplotlib"], []])
def test_savefig_returns_the_figure_and_no_cache(library_jail, imports):
    body = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.title('é'); plt.savefig('a.png')"
    for _ in range(2):
        hooks = Hooks()
        assert library_jail.call(body, imports=imports, hooks=hooks).warnings == []
        assert {path: data[:4] for path, data in hooks.kept.items()} == {"a.png": b"\x89PNG"}


def host_fonts():
    if not (
        fonts := [path for path in Path("/usr/share/fonts").rglob("*.ttf") if not path.is_symlink()]
    ):
        pytest.skip("this host has no fonts")
    return fonts


def test_a_host_font_is_readable_by_its_path(jail):
    font = host_fonts()[0]
    assert jail.value(f"return len(open('{font}', 'rb').read())") == font.stat().st_size


def test_matplotlib_finds_the_host_s_fonts(library_jail):
    body = (
        "from matplotlib.font_manager import fontManager as m; return [f.fname for f in m.ttflist]"
    )
    assert set(library_jail.value(body, imports=["matplotlib"])) & set(map(str, host_fonts()))


@pytest.mark.parametrize("library", ["asyncio", "multiprocessing", "matplotlib"])
def test_no_library_in_a_snapshot_has_fixed_the_start_method(library_jail, library):
    body = "import multiprocessing as mp; return mp.get_start_method(True), mp.get_start_method()"
    assert library_jail.value(body, imports=[library]) == [None, "fork"]


def test_numpy_draws_differ_on_each_call(library_jail):
    draw = "import numpy; return numpy.random.rand()"
    assert len({library_jail.value(draw, imports=["numpy"]) for _ in range(3)}) == 3


def test_a_snapshot_shares_no_writable_memory_with_its_copies(library_jail):
    library_jail.value("return 1", imports=["matplotlib"])
    in_cells = [each for each in own_processes() if "toolcell_jail.warden" in each.read("cmdline")]
    mappings = [line for each in in_cells for line in each.read("maps").splitlines()]
    assert any("matplotlib" in line for line in mappings)
    assert [line for line in mappings if line.split()[1] == "rw-s"] == []


def test_a_tool_finds_only_its_own_imports_done(library_jail):
    loaded = "return [name in sys.modules for name in ('pandas', 'requests', 'yaml', 'matplotlib')]"
    assert library_jail.value(loaded, imports=["pandas", "yaml"]) == [True, False, True, False]
    assert library_jail.value(loaded, imports=["yaml"]) == [False, False, True, False]


def test_a_plain_tool_does_not_pay_for_pydantic(jail):
    assert jail.value("return 'pydantic' in sys.modules") is False


def test_all_that_a_tool_prints_is_captured_in_order(jail):
    body = """
        print("a"); print("b", file=sys.stderr); os.write(1, b"c\\xff\\n")
        with open("/dev/stderr", "w") as log: log.write("d\\n")
        print("e", end="")
    """
    assert jail.call(body).logs == "a\nb\nc\ufffd\nd\ne"


def test_five_megabytes_go_in_and_come_out_whole(jail):
    source, text = "def tool(text: str) -> str: return text", b'"' + b"x" * 5_000_000 + b'"'
    job = jail.job(source, plan=jail.plan(source), arguments=b'{"text": %s}' % text)
    assert jail.run(job).result == text


def test_calls_side_by_side_each_have_their_own_limits(small_jail):
    job = as_function("held = b'x' * (90 << 20); time.sleep(0.3); return len(held) >> 20")
    running = [small_jail.begin(small_jail.job(job)) for _ in range(3)]
    assert [call.result().result for call in running] == [b"90"] * 3
