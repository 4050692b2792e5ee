import pytest

from toolcell.errors import ToolcellError
from toolcell.submit.source import check_path, clean_source, imported_modules


def test_imports_are_found_in_code_but_not_in_prose():
    source = '''
"""Do it.
import prose
from here import there
"""
import a.b as c, d  # import comment
from e.f import (g,
    h)
from . import own
def tool():
    x = 1; import i
    if x: import j, \\
        k
    return "import text"
'''
    assert imported_modules(source) == {"a", "d", "e", "i", "j", "k"}


@pytest.mark.parametrize(
    "piece", ['"', '\\"', "' \\", ";  ", "from a ", " ", "import a,", ":from a"]
)
def test_hostile_text_is_scanned_to_its_end(piece):
    assert "last" in imported_modules(piece * 300_000 + "\n\nimport last")


def test_a_fence_inside_a_string_is_ordinary_source():
    source = 'def tool():\n    """\n    ```\n    tool()\n    ```\n    """\n'
    assert clean_source(source, "tool.py") == source


def test_nul_is_refused_with_its_line():
    with pytest.raises(ToolcellError, match=r"tool\.py, line 2: .* NUL"):
        clean_source("a\n\0", "tool.py")


def test_a_path_is_made_normal():
    assert check_path("./data//größe.txt") == "data/größe.txt"


@pytest.mark.parametrize(
    "path",
    ["", ".", "/a", "../a", "a/../b", "a\\b", "C:/a", "a/", "a\n", "\ud800", "a" * 256, "x.pyc"],
)
def test_an_unfit_path_is_refused(path):
    with pytest.raises(ToolcellError) as caught:
        check_path(path)
    assert caught.value.code == "invalid_request"
