"""Rules about the code itself, which no single behaviour would show."""

import ast
import re
import subprocess
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from toolcell.errors import STATUS
from toolcell.store.tables import metadata

ROOT = Path(__file__).parents[2]


def read_modules(*folders):
    """The name and the tree of each, with its relative imports spelt out."""
    for folder in folders:
        for path in folder.rglob("*.py"):
            *package, name = path.relative_to(folder).with_suffix("").parts
            tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, ast.ImportFrom):
                    written = "." * node.level + (node.module or "")
                    node.module = resolve_name(written, ".".join(package))
            yield ".".join([*package, name]), tree


SOURCE = dict(read_modules(ROOT / "service", ROOT / "jail"))
SERVICE = {
    name.removeprefix("toolcell."): tree
    for name, tree in SOURCE.items()
    if name.startswith("toolcell.")
}

TABLES = {
    "audit": {"entries", "tallies", "tallied", "checkpoints"},
    "auth": {"tokens", "sign_ins"},
    "calls": {"background_calls"},
    "connections": {"connections", "grants"},
    "mounts": {"mcp_servers"},
    "gate": {
        "approvals",
        "approval_contents",
        "approval_inputs",
        "steps",
        "replays",
        "rules",
        "rule_uses",
    },
    "packages": {"packages", "schedules", "skill_files"},
    "provenance": {"files", "edges", "marks", "folders", "folder_files"},
    "store": {"install", "invalidations", "chunks", "loose_blobs", "usage"},
    "submit": {"dependencies", "first_authors"},
    "tools": {"tools", "versions", "reviews", "slots"},
}
BORROWED_TABLES = {
    "audit.verify": {"files"},  # it checks their contents along with the record
    "audit.writer": {"edges"},  # a call's edges commit with its entry, with no second transaction
    "tools.catalog": {"packages"},  # a listing must leave out disabled packages before it is cut
}
WORK_ON_EVERY_TABLE = ("audit.backup", "audit.retention", "audit.rotation", "store.migrations")


def uses(tree):
    """The full name of all that a module imports, anywhere in it, and of each attribute of that."""
    known, found = {}, set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                known[alias.asname or alias.name] = prefix + alias.name
                found.add(prefix + alias.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (owner := known.get(ast.unparse(node.value))):
            found.add(f"{owner}.{node.attr}")
    return found


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def calls_of(tree, *names):
    nodes = ast.walk(tree)
    return [node for node in nodes if isinstance(node, ast.Call) and name_of(node.func) in names]


def makes_labels(tree):
    """Other than by reading the `labels` column of a row."""
    reads = [
        call.func
        for call in calls_of(tree, "from_text")
        if re.fullmatch(r"\w+(\.labels|\['labels'\])", ", ".join(map(ast.unparse, call.args)))
    ]
    makers = ("Labels", "Labelled", "from_text", "_NONE")
    return bool(calls_of(tree, "Labels", "Labelled")) or any(
        (name_of(node) in ("from_text", "_NONE") and node not in reads)
        or (isinstance(node, ast.alias) and node.asname and node.name in makers)
        for node in ast.walk(tree)
    )


def loads_code(tree):
    loaders = r"_?pickle|cloudpickle|dill|shelve|marshal|runpy|builtins\.(exec|eval|__import__)"
    imported = any(re.fullmatch(rf"({loaders})(\..*)?", name) for name in uses(tree))
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    named = {node.id for node in names if isinstance(node.ctx, ast.Load)}
    return imported or bool(named & {"exec", "eval", "__import__"})


def test_only_one_module_makes_labels_or_unlabelled_values():
    assert [name for name, tree in SERVICE.items() if makes_labels(tree)] == ["provenance.labels"]


def test_the_service_has_no_way_to_run_or_unpickle_what_it_is_sent():
    assert [name for name, tree in SERVICE.items() if loads_code(tree)] == []


@pytest.mark.parametrize(
    ("check", "code"),
    [
        (makes_labels, "labels.Labels(frozenset())"),
        (makes_labels, "labels.from_text('')"),
        (makes_labels, "labels.from_text(text='')"),
        (makes_labels, "map(labels.from_text, texts)"),
        (makes_labels, "from toolcell.provenance.labels import Labels as Plain"),
        (loads_code, "from pickle import loads"),
        (loads_code, "def late():\n import marshal as m"),
        (loads_code, "import builtins; builtins.exec(source)"),
        (loads_code, "map(eval, texts)"),
    ],
)
def test_those_checks_see_what_they_forbid(check, code):
    assert check(ast.parse(code))


def test_each_table_is_queried_by_the_package_that_owns_it():
    assert sorted(table for owned in TABLES.values() for table in owned) == sorted(metadata.tables)
    strays = {}
    for name, tree in SERVICE.items():
        used = uses(tree)
        queried = {each for each in metadata.tables if f"toolcell.store.tables.{each}" in used}
        others = queried - TABLES.get(name.partition(".")[0], set())
        if others and not name.startswith(WORK_ON_EVERY_TABLE):
            strays[name] = others
    assert strays == BORROWED_TABLES


def test_no_route_or_page_decides_what_a_caller_may_do():
    routes = [name for name in SERVICE if name.startswith(("api.", "console.pages.", "mcp."))]
    assert routes and [name for name in routes if calls_of(SERVICE[name], "require")] == []


def test_no_folder_holds_more_than_twenty_modules():
    counts = Counter(name.rpartition(".")[0] for name in SOURCE if not name.endswith("__init__"))
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    modules = {name.removesuffix(".__init__"): tree for name, tree in SOURCE.items()}

    def module_of(name):
        return name if name in modules or not name else module_of(name.rpartition(".")[0])

    imports = {name: set(map(module_of, uses(tree))) - {name} for name, tree in modules.items()}
    assert "toolcell.tools.catalog" in imports["toolcell.service"]
    TopologicalSorter(imports).prepare()  # raises an error that lists the circle


def test_every_error_code_is_documented():
    page = (ROOT / "docs" / "http-api.md").read_text()
    assert [code for code in STATUS if f"`{code}`" not in page] == []


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            headings = (
                re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
            )
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            if not path.exists() or (anchor and anchor not in slugs):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def test_pages_that_code_and_settings_name_exist():
    listing = ["git", "grep", "-hoE", r"docs/[a-z-]+\.md", "--", ":!tests", ":!docs"]
    named = set(subprocess.check_output(listing, cwd=ROOT, text=True).split())
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_threat_model_cites_tests_that_exist():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "threat-model.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cited and cited <= set(re.findall(r"def (test_\w+)", sources))
