"""What a snapshot does ahead for a library changes nothing that a tool gets from it."""

import json
from dataclasses import replace

import pytest

from support.jails import opened
from support.wheels import local_index

NOISY = {
    "noisy/__init__.py": "import warnings\nwarnings.warn('slow')",
    "noisy/part.py": "import warnings\nwarnings.warn('old', FutureWarning)\nNAME = 1",
    "inner_user.py": "import inner",
    "inner.py": "import warnings\nwarnings.warn('deep')",
}


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    """Calls a hot tool that imports a made-up library. Returns the result and the logs."""
    folder = tmp_path_factory.mktemp("libraries")

    def call(source, library):
        job = jail.job(source, imports=[library, "importlib", "inner_user", "inner"])
        job.program = replace(job.program, requirements=(f"{library}==1.0",), sample_arguments=dict)
        outcome = jail.run(job)
        assert outcome.error is None, (outcome.error, outcome.trace)
        return json.loads(outcome.result), outcome.logs

    with pytest.MonkeyPatch.context() as patch:
        publish = local_index(folder, patch)
        publish("noisy", "1.0", files=NOISY)
        with opened("bubblewrap", folder / "data", True, pool={"cells": 1}) as jail:
            yield call


WARNED = {
    "import noisy": ["slow"],
    "from noisy.part import NAME": ["slow", "old"],
    "import noisy; filterwarnings('ignore')": ["slow"],
    "filterwarnings('ignore'); from noisy import part": [],
    "filterwarnings('ignore', category=FutureWarning); import noisy.part": ["slow"],
    "filterwarnings('ignore', module='noisy$'); import noisy.part": ["old"],
    "with catch_warnings(action='ignore'): import noisy.part": [],
    "def unused(): import noisy": [],
}


@pytest.mark.parametrize("top", WARNED)
@pytest.mark.parametrize("clock", ["", "time.time()"], ids=["loaded", "not loaded"])
def test_a_tool_s_filters_apply_to_an_import_that_was_done_ahead(call, top, clock):
    source = f"""import sys, time
from warnings import catch_warnings, filterwarnings
AHEAD = "noisy" in sys.modules
{top}
{clock}
def tool(): return AHEAD
"""
    for _ in range(3):
        is_ahead, logs = call(source, "noisy")
        given = [line.split()[-1] for line in logs.splitlines() if "Warning: " in line]
        assert (is_ahead, given) == (True, WARNED[top])


def test_a_warning_is_given_by_the_first_import_that_leads_to_it(call):
    source = "def unused(): import inner_user\nimport inner\ndef tool(): ..."
    assert "UserWarning: deep" in call(source, "noisy")[1]


def test_a_search_for_plugins_opens_no_installed_file_and_finds_the_same(call):
    source = """
import os, pathlib, sys
from importlib.metadata import entry_points
def tool():
    os.makedirs("/tmp/own/new-1.dist-info")
    pathlib.Path("/tmp/own/new-1.dist-info/entry_points.txt").write_text("[console_scripts]\\nnew=a")
    sys.path.append("/tmp/own")
    opened = []
    sys.addaudithook(lambda event, given: event == "open" and opened.append(str(given[0])))
    found = entry_points(group="console_scripts")
    opened = [each for each in opened if each.endswith("entry_points.txt")]
    return found["noisy"].value, found["new"].value, opened
"""
    expected = ["noisy:main", "a", ["/tmp/own/new-1.dist-info/entry_points.txt"]]
    assert [call(source, "noisy")[0] for _ in range(3)][1:] == [expected] * 2
