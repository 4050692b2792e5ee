"""Which imports of a job a snapshot may do ahead of it. They come from its source alone."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Final

from cachetools import LRUCache

from toolcell.runners.jail.launchers.base import VARIABLES
from toolcell.runners.job import INNER_MODULE, Job, Program

# "a.b" stands for `import a.b`, and "a:b" for `from a import b`.
Imports = tuple[str, ...]

MAX_SCANNED: Final = 128 << 10  # bytes of source
MAX_IMPORTS: Final = 200
# Many tools have one of these in common, so it gets a snapshot of its own. The first that fits.
COMMON: Final = ("pandas", "numpy", "pydantic")
FOR_COMPILES: Final = ("pydantic", "toolcell_jail.guest.compiling")
FOR_CONNECTIONS: Final = ("toolcell_jail.guest.http.preloaded",)
FOR_REPEATS: Final = ("toolcell_jail.guest.repeatable",)
STANDARD_HTTP: Final = frozenset({"http", "urllib"})

_STATEMENT: Final = re.compile(
    r"(?:^|[;:])[ \t]{0,80}(?:from ([\w.]{1,200}) )?import (\([^()]{0,2000}|[\w., ]{1,500})",
    re.MULTILINE,
)
_NAME: Final = re.compile(r"(?:^\(?|,)\s{0,80}([\w.]{1,200})")
# After one of these, an import might find another module, or a library other settings.
_CHANGES_IMPORTS: Final = re.compile(
    r"(?:environ|sys\.modules)(?:\.(?:update|setdefault|pop|clear)| \|="
    r"|\[(?:.{0,200}\]|\n[^\]]{0,200}+\])(?: {0,80}+\+?=[^=]|, ?\w{1,80}+ = ))"
    r"|del[ (](?:(?:os\.)?environ|sys\.modules)|sys\.(?:path\.|path ?\+?=|path\[|meta_path)"
    r"|putenv|unsetenv|patch\.dict|load_dotenv|addsitedir"
    # pandas and ReportLab copy these as they load.
    r"|(?:DefaultContext|rl_config)\.\w{1,40} ?=[^=]"
    # These disable every logger that exists, and a library makes its loggers as it loads.
    r"|(?:dict|file)Config(?: ?\(| as )"
    # Under another name, any use could be a change.
    r"|= ?(?:(?:os\.)?environ|sys\.path|sys\.modules)\b(?![.\[])"
    r"|environ as |from sys import [\w, ]{0,80}\b(?:path|modules)\b"
)
# A comment, unless it could be the end of a string that code follows.
_COMMENT: Final = re.compile(r"""#[^'"#\n]*+$|^[ \t]*+#(?!.*['"]{3}).*""", re.MULTILINE)
_SETS_VARIABLE: Final = re.compile(
    r"""environ(?:\[|\.setdefault\()['"](\w{1,40})['"]"""
    r"""(?:\] ?=|,) ?['"](\w{1,40})['"]\)?[ \r]*+$""",
    re.MULTILINE,
)
_KEEPS_LOGGERS: Final = re.compile(r"""disable_existing_loggers['"]? ?[:=] ?(?:[Ff]alse|0)\b""")

_known: LRUCache[tuple[str, str], tuple[Imports, ...]] = LRUCache(4096)


def stages(job: Job) -> tuple[Imports, ...]:
    """Growing sets of imports, of which the last has all. Other jobs may share the first ones."""
    key = job.do, job.program.key
    if (found := _known.get(key)) is None:
        found = _known[key] = _stages(job)
    # A tool with a connection may never use it, unless it has something to speak HTTP with.
    may_connect = job.connections and (found[1] or STANDARD_HTTP & set(job.program.imports))
    more = (FOR_CONNECTIONS if may_connect else ()) + (FOR_REPEATS if job.repeat else ())
    return (*found, found[-1] + more) if more else found


def are_changed_by(program: Program) -> bool:
    """Whether an import might turn out otherwise once the program has begun."""
    return program.helpers_change_imports or changes_imports(program.source)


def changes_imports(source: bytes) -> bool:
    """Whether it seems to change environment variables, where modules are found, or loggers."""
    return bool(_CHANGES_IMPORTS.search(_code_in(source)))


def warnings_of_late_imports(source: bytes, packages: Sequence[str]) -> list[str]:
    """For its author, since such an import can cost each call half a second."""
    libraries = list(filter(_is_library, packages))
    if not (libraries and (change := _CHANGES_IMPORTS.search(code := _code_in(source)))):
        return []
    early = set(map(_package, _named_in(code[: change.start()], libraries)))
    if not (late := sorted(set(map(_package, _named_in(code, libraries))) - early)):
        return []
    line = code.count("\n", 0, change.start()) + 1
    return [
        f"Line {line} may change how a library loads, so calls may import {', '.join(late[:5])} "
        "anew, which is slow. If you can, remove that line or put the imports first."
    ]


def by_package(names: Imports, most: int) -> list[Imports]:
    """The imports of the `most` packages that have the most."""
    counts = Counter(map(_package, names))
    largest = dict(counts.most_common(most))
    return [tuple(n for n in names if _package(n) == each) for each in counts if each in largest]


def _stages(job: Job) -> tuple[Imports, ...]:
    program = job.program
    packages = [name for name in program.imports if name != INNER_MODULE or not program.calls_tools]
    if program.helpers_change_imports:  # any import may come after that change
        packages = []
    source = _code_in(program.source) if packages else ""
    change = _CHANGES_IMPORTS.search(source)
    named = _named_in(source[: change.start()] if change else source, packages)
    if change:
        packages = [_package(each) for each in named]
    everything = tuple(dict.fromkeys((*named, *packages)))[:MAX_IMPORTS]
    libraries = tuple(
        name for name in dict.fromkeys(map(_package, everything)) if _is_library(name)
    )
    own = FOR_COMPILES if job.do == "compile" else ()
    common = tuple(name for name in COMMON if name in (*libraries, *own))[:1]
    return common, libraries + own, everything + own


def _code_in(source: bytes) -> str:
    """Without comments, or a change that is harmless, as when a cell has that variable already."""

    def unless_the_same(setting: re.Match[str]) -> str:
        return "" if VARIABLES.get(setting[1], "").lower() == setting[2].lower() else setting[0]

    code = _COMMENT.sub("", source[:MAX_SCANNED].decode(errors="replace"))
    if _KEEPS_LOGGERS.search(code):
        code = code.replace("dictConfig", "dict_config").replace("fileConfig", "file_config")
    return _SETS_VARIABLE.sub(unless_the_same, code)


def _named_in(source: str, packages: list[str]) -> list[str]:
    """A pattern is enough, since the compile has listed the packages that are really imported."""
    found = []
    for statement in _STATEMENT.finditer(source):
        parent = statement[1]
        for name in _NAME.findall(statement[2]):
            found += [parent, f"{parent}:{name}"] if parent else [name]
    known = set(packages)
    return [each for each in found if _package(each) in known and ".." not in f"{each}."]


def _package(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def _is_library(package: str) -> bool:
    return package not in sys.stdlib_module_names
