"""What the source imports is what its distributions declare."""

import ast
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
STANDARD = {*sys.stdlib_module_names, "annotationlib"}  # the last is new in Python 3.14


def project(folder):
    return tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def modules_of(requirements):
    """By file, since several distributions can share a namespace such as `opentelemetry`."""
    declared = {canonicalize_name(Requirement(each).name) for each in requirements}
    return {
        ".".join([*file.parts[:-1], file.name.partition(".")[0]]).removesuffix(".__init__")
        for distribution in distributions()
        if canonicalize_name(distribution.name) in declared
        for file in distribution.files
    }


@pytest.mark.parametrize(
    ("source", "home", "extras", "own"),
    [
        ("service", ".", [], {"toolcell", "toolcell_jail"}),
        ("jail", ".", ["data"], {"toolcell_jail"}),  # it adapts libraries that a tool has loaded
        ("service/toolcell/client", "clients/python", [], set()),
    ],
)
def test_every_imported_library_is_declared(source, home, extras, own):
    declared = project(home)
    optional = [each for extra in extras for each in declared["optional-dependencies"][extra]]
    outside = {name for name in imports(source) if name.split(".")[0] not in STANDARD | own}
    assert outside and outside - modules_of(declared["dependencies"] + optional) == set()


def test_the_client_has_the_services_version_and_fits_beside_it():
    client, service = project("clients/python"), project(".")
    assert client["version"] == service["version"]
    assert set(client["dependencies"]) <= set(service["dependencies"])
