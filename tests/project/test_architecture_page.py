"""The architecture page stays true as the tree changes."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "architecture.md").read_text()


def test_it_lists_every_package_in_the_order_of_the_layers():
    [contract, *_] = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"][
        "contracts"
    ]
    rows = re.findall(r"^\| (`.+?`) \|", PAGE.partition("## Packages")[2], re.M)
    assert [" | ".join(re.findall(r"\w+", row)) for row in rows] == contract["layers"]


def test_every_module_that_it_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert (
        named and [name for name in named if not (ROOT / "service/toolcell" / name).exists()] == []
    )


def test_every_package_has_a_folder_of_tests():
    packages = [path.parent.name for path in ROOT.glob("service/toolcell/*/__init__.py")]
    assert packages and [name for name in packages if not any(ROOT.glob(f"tests/{name}/*"))] == []
