import pytest

from toolcell.submit.docstrings import read_docstring

STYLES = {
    "google": "Add.\n\nArgs:\n    a (int): The first\n        one.\n    b: The second.",
    "google, cramped": "Add.\nArgs:\n  a: The first one.\n  b: The second.\nReturns:\n  The sum.",
    "google, spaced": "Add.\n\nParameters:\n\n    a: The first one.\n\n    b: The second.",
    "numpy": "Add.\n\nParameters\n----------\na : int\n    The first one.\nb\n    The second.",
    "sphinx": "Add.\n\n:param int a: The first\n    one.\n:param b: The second.\n:param c: Gone.",
    "bullets": "Add.\n\nArgs:\n- a: The first one.\n- `b` (int) - The second.",
}


@pytest.mark.parametrize("text", STYLES.values(), ids=STYLES)
def test_descriptions_are_found_in_each_style(text):
    found = read_docstring(text, ["a", "b"])
    assert found.tool.startswith("Add.")
    assert found.parameters == {"a": "The first one.", "b": "The second."}


def test_prose_after_the_parameters_stays_in_the_description():
    text = "Do.\n\nArgs:\n    a: One.\n\nActions:\n    list: Show all.\n\nReturns:\n    The sum."
    found = read_docstring(text, ["a"])
    assert (found.tool, found.result) == ("Do.\n\nActions:\nlist: Show all.", "The sum.")


@pytest.mark.parametrize("text", ["", "Args:\n", ":param", "Args:\n    a (" + "(" * 7000 + "): x"])
def test_a_broken_docstring_describes_nothing(text):
    assert read_docstring(text, ["b"]).parameters == {}
