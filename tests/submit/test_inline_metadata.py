"""Reading a tool's PEP 723 blocks."""

import json

import pytest

from toolcell.errors import ToolcellError
from toolcell.submit.inline_metadata import declared_requirements


def block(*lines):
    return "".join(f"# {line}\n" for line in ("/// script", *lines, "///")) + "def tool(): ...\n"


def declaring(*requirements):
    return block(f"dependencies = {json.dumps(requirements)}")


def wanted(source, **helpers):
    sources = {"tool.py": source} | {f"{name}.py": text for name, text in helpers.items()}
    return tuple(map(str, declared_requirements(sources, "3.11.7")))


def refusal(function, *arguments):
    with pytest.raises(ToolcellError) as caught:
        function(*arguments)
    assert caught.value.code == "definition_load_error"
    return caught.value.message


def test_declarations_in_every_file_count():
    found = wanted(declaring("six==1.16.0"), helper=declaring("A_b[x]>=1"))
    assert found == ("six==1.16.0", "a-b[x]>=1")


@pytest.mark.parametrize("versions", [">=3.11", ">=3.11.4", "==3.11.*", "~=3.9", ">=3.8, <4", ""])
def test_a_python_that_the_cell_has_is_accepted(versions):
    assert wanted(block(f'requires-python = "{versions}"', 'dependencies = ["six"]')) == ("six",)


@pytest.mark.parametrize("versions", [">=3.13", ">=3.11.8", "<3.11", "!=3.11.*"])
def test_any_other_python_is_refused_with_both_versions(versions):
    message = refusal(lambda: wanted("", helper=block(f'requires-python = "{versions}"')))
    assert f'helper.py has `requires-python = "{versions}"`' in message
    assert "Python 3.11.7" in message


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \t\n"),
        lambda text: text.partition("\ndef")[0],
        lambda text: f'#!/usr/bin/env python\n"""Größe."""\n{text}',
    ],
)
def test_a_block_reads_the_same_however_it_was_saved(save):
    source = block('requires-python = ">=3.11"', "dependencies = [", '  "six",  # why', "", "]")
    assert wanted(save(source)) == ("six",)


@pytest.mark.parametrize(
    "requirement",
    [
        "six @ https://index.invalid/six.whl",
        "six@file:///six",
        "git+https://index.invalid/six",
        "./six",
        ".",
        "six.whl",
        "six-1.0.tar.gz",
        "-e six",
        "-r list",
        "--index-url=https://index.invalid",
        "six --no-binary six",
        "six\n--no-index",
        "six===${HOME}",
        "six; os_name == 'a --no-index'",
        "",
    ],
)
def test_urls_paths_and_options_are_refused(requirement):
    assert "URLs, paths and index options" in refusal(wanted, declaring(requirement))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (block("[tool.uv]", 'index-url = "https://index.invalid"'), "[tool.uv]"),
        (block('index-url = "https://index.invalid"'), "'index-url'"),
        (block('dependencies = "six"'), "list of strings"),
        ("\n\n" + block("dependencies = [six]"), "line 4"),
        (block("dependencies = " + "[" * 5000), "not valid TOML"),
        ('# /// script\n# dependencies = ["six"]\nimport six', "not closed"),
        (block("requires-python = 3.11"), "range of versions"),
        (block('requires-python = "3.11"'), "range of versions"),
        (declaring("six") * 2, "twice"),
        (declaring(*["six"] * 101), "limit is 100"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_block_is_refused_with_its_cause(source, cause):
    assert cause in refusal(wanted, source)
