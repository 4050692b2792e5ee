"""What models really write is never accused."""

import json
import re
import subprocess
import sys
from unittest import mock

import pytest

from support.jails import Hooks, opened, violation
from support.library_tools import as_tool, try_library
from support.server import ok
from toolcell.runners.jail import probes

# Each is one expression that must be true, after `import` of the modules that it names.
HABITS = {
    "logging": "logging.basicConfig(level='INFO') or logging.info('a') or logging.root.handlers",
    "logging.handlers": "logging.handlers.RotatingFileHandler('app.log')",
    "os": "os.getcwd() == '/work' and os.listdir('.') == ['tool.py'] and list(os.walk('.'))",
    "os, shutil": "os.cpu_count() and os.getloadavg() and shutil.disk_usage('.').free",
    "shutil": "shutil.get_terminal_size().columns and shutil.which('ffmpeg') is None",
    "pathlib": "pathlib.Path.home().is_dir() and list(pathlib.Path.cwd().resolve().rglob('*'))",
    "getpass": "getpass.getuser() == 'tool'",
    "socket": "socket.gethostbyname(socket.gethostname()) == '127.0.0.1' and socket.getfqdn()",
    "socket, sys": "socket.getaddrinfo(socket.gethostname(), None)",
    "platform": "platform.platform() and platform.uname() and platform.architecture()[0]",
    "platform, sys": "platform.libc_ver() and platform.node() and platform.python_version()",
    "locale": "locale.setlocale(locale.LC_ALL, '') and locale.getpreferredencoding()",
    "gettext": "gettext.gettext('a') == 'a'",
    "uuid": "uuid.uuid1().version == 1 and uuid.getnode()",
    "mimetypes": "mimetypes.guess_type('a.csv')[0] == 'text/csv' "
    "and mimetypes.guess_type('a.xlsx')[0].endswith('.sheet')",
    "ssl": "ssl.create_default_context().check_hostname",
    "time, zoneinfo": "time.strftime('%Z') == 'UTC' and zoneinfo.available_timezones()",
    "email.utils": "email.utils.make_msgid() and email.utils.formatdate(localtime=True)",
    "sysconfig": "sysconfig.get_paths() and sysconfig.get_config_vars()",
    "importlib.metadata": "importlib.metadata.version('pydantic')",
    "pkgutil": "list(pkgutil.iter_modules())",
    "inspect, traceback": "inspect.stack() and traceback.format_stack()",
    "pydoc": "pydoc.render_doc(len) and help(len) is None",
    "ctypes.util": "ctypes.util.find_library('nothing') is None",
    "cProfile": "cProfile.run('1') is None",
    "tracemalloc": "tracemalloc.start() or tracemalloc.take_snapshot()",
    "resource": "resource.getrusage(0).ru_maxrss and not resource.setrlimit(0, (9, 9))",
    "shelve": "shelve.open('cache').setdefault('a', 1)",
    "sqlite3": "sqlite3.connect('').execute('create temp table t as select random()')",
    "urllib.request": "urllib.request.getproxies() == {} and urllib.request.build_opener()",
    "multiprocessing": "multiprocessing.Pool().map(abs, [-1]) == [1]",
    "multiprocessing.shared_memory": "multiprocessing.shared_memory.ShareableList([7])[0] == 7",
    "asyncio": "asyncio.run(asyncio.wait_for(asyncio.sleep(0.001, 7), 9)) == 7",
}
# These may fail, as they do on many hosts, with an error that the tool can catch.
MAY_FAIL = {
    "os": "os.getlogin()",
    "locale": "locale.setlocale(locale.LC_ALL, 'de_DE.UTF-8')",
    "pwd, os": "pwd.getpwuid(os.getuid())",
    "pathlib": "pathlib.Path('.').owner()",
    "socket": "socket.getservbyname('http'), socket.if_nameindex()",
    "platform": "platform.freedesktop_os_release()",
    "getpass": "getpass.getpass()",
    "webbrowser": "webbrowser.open('report.html')",
    "tkinter": "tkinter.Tk()",
}


@pytest.mark.parametrize("modules", HABITS)
def test_a_habit_works(jail, modules):
    imports = re.findall(r"(?<![.\w])\w+", modules)
    assert jail.value(f"import {modules}\nreturn bool({HABITS[modules]})", imports=imports) is True


@pytest.mark.parametrize("modules", MAY_FAIL)
def test_a_question_that_a_cell_cannot_answer_is_no_violation(jail, modules):
    body = f"try: import {modules}; {MAY_FAIL[modules]}\nexcept Exception: pass\nreturn 'asked'"
    assert jail.value(body) == "asked"


IMPORT_ALL = """
import importlib, pkgutil, sys, warnings
warnings.simplefilter("ignore")
acts_on_import = {"antigravity", "this", "idlelib", "turtledemo", "__main__", "test", "tests"}
left, imported = sorted(sys.stdlib_module_names), []
while left:
    name = left.pop()
    if acts_on_import.isdisjoint(name.split(".")):
        try: module = importlib.import_module(name)
        except Exception: continue
        imported.append(name)
        left += [m.name for m in pkgutil.iter_modules(getattr(module, "__path__", []), name + ".")]
"""


def test_every_standard_module_that_imports_on_the_host_imports_in_a_cell(agent):
    command = [sys.executable, "-I", "-S", "-c", f"{IMPORT_ALL}print(*imported)"]
    on_the_host = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert len(on_the_host) > 400
    agent.add(as_tool(f"{IMPORT_ALL}return imported"))
    # Python 3.13's prompt looks for curses with `find_library`, which finds nothing in a cell.
    wanted = set(on_the_host) - {"_pyrepl._minimal_curses"}
    assert wanted - set(ok(agent.call("work"))["result"]) == set()


@pytest.mark.parametrize(
    "library",
    ["pandas", "matplotlib", "pyarrow", "openpyxl", "pillow", "jinja2", "python-dateutil"],
)
def test_a_library_that_needs_no_download_does_real_work(agent, library):
    assert try_library(agent, library) is None


def test_uvloop_works_without_io_uring(library_jail):
    assert library_jail.value("import asyncio, uvloop; return uvloop.run(asyncio.sleep(0, 7))") == 7


def test_asking_for_io_uring_is_denied_and_noted(jail):
    outcome = jail.call("return libc.syscall(425, 1, bytes(120))")
    assert (outcome.result, outcome.probes) == (b"-1", ["syscall io_uring_setup"])


def test_a_cell_has_no_sys_folder_for_libraries_to_stumble_on(jail):
    paths = ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup/cgroup.controllers", "/sys/devices/system/cpu"]
    assert jail.value(f"return [path for path in {paths} if os.path.exists(path)]") == []


def test_a_cell_s_processor_is_made_up(jail):
    outcome = jail.call("return open('/proc/cpuinfo').read().split()")
    assert json.loads(outcome.result) == ["processor", ":", "0", "apicid", ":", "0"]
    assert outcome.probes == ["read /proc/cpuinfo"]


def test_gdal_may_look_for_its_settings_where_it_was_built(jail):
    path = "/etc/opt/vcpkg/packages/gdal_x64-linux-dynamic-release/gdal/gdalrc"
    assert jail.value(f"return libc.fopen(b'{path}', b'r')") == 0


def test_fontconfig_finds_a_font_and_its_cache_is_no_output(library_jail):
    body = """
        library = ctypes.CDLL("libfontconfig.so.1")  # which Cairo and Pango use
        library.FcNameParse.restype = library.FcFontMatch.restype = ctypes.c_void_p
        pattern = ctypes.c_void_p(library.FcNameParse(b"sans-serif"))
        return bool(library.FcFontMatch(None, pattern, ctypes.byref(ctypes.c_int())))
    """
    outcome = library_jail.call(body, hooks=(hooks := Hooks()))
    assert (outcome.error, outcome.result, outcome.logs, hooks.kept) == (None, b"true", "", {})


def test_conda_s_libraries_may_look_for_their_own_files(tmp_path):
    prefix = "/srv/conda [1]"
    source = "def tool(): \n try: open({!r}, {!r})\n except OSError: return 'denied'"
    with (
        mock.patch.object(probes, "conda_prefix", return_value=prefix),
        opened("bubblewrap", tmp_path) as jail,
    ):

        def attempt(path, mode="r"):
            return jail.run(jail.job(source.format(f"{prefix}/{path}", mode)))

        assert attempt("share/proj/proj.db").result == b'"denied"'
        assert attempt("var/cache/index", "w").result == b'"denied"'
        assert violation(attempt("lib/python3/site-packages/a.pth", "w"))[0] == "folder_escape"
        assert violation(attempt("../.ssh/id"))[0] == "folder_escape"
