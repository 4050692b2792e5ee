"""Rules about the code itself, which no single behaviour would show."""

import ast
import re
from pathlib import Path

from toolcell.errors import STATUS

ROOT = Path(__file__).parents[2]
SERVICE = ROOT / "service" / "toolcell"


def modules_that(matches):
    return {
        str(path.relative_to(SERVICE))
        for path in SERVICE.rglob("*.py")
        if any(matches(node) for node in ast.walk(ast.parse(path.read_text())))
    }


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def calls(*names):
    return lambda node: isinstance(node, ast.Call) and name_of(node.func) in names


def test_only_one_module_makes_labels_or_unlabelled_values():
    assert modules_that(calls("Labels", "Labelled")) == {"provenance/labels.py"}
    assert modules_that(lambda node: name_of(node) == "_NONE") == {"provenance/labels.py"}


def test_the_service_has_no_way_to_run_or_unpickle_what_it_is_sent():
    def loads_code(node):
        if isinstance(node, ast.Import):
            return any(alias.name in ("pickle", "marshal", "runpy") for alias in node.names)
        return calls("exec", "eval", "__import__")(node)

    assert modules_that(loads_code) == set()


def test_every_error_code_is_documented():
    page = (ROOT / "docs" / "http-api.md").read_text()
    assert [code for code in STATUS if f"`{code}`" not in page] == []


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            headings = (
                re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
            )
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            if not path.exists() or (anchor and anchor not in slugs):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def test_the_threat_model_cites_tests_that_exist():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "threat-model.md").read_text()))
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cited and cited <= set(re.findall(r"def (test_\w+)", sources))
