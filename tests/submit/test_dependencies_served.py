"""Tools with dependencies from the real package index, through HTTP, under both launchers."""

import pytest

from support.server import Server, ok, refused

SPREADSHEET = """
import pandas as pd

def round_trip(values: list[int]) -> list[int]:
    frame = pd.DataFrame({"n": values})
    frame.to_excel("a.xlsx", index=False)
    frame.to_parquet("a.parquet")
    frame.plot().figure.savefig("a.png")
    copies = pd.read_excel("a.xlsx"), pd.read_excel("a.xlsx", engine="calamine")
    return [int(copy["n"].sum()) for copy in (*copies, pd.read_parquet("a.parquet"))]
"""


@pytest.fixture(scope="module", params=["bubblewrap", "docker"])
def server(request, tmp_path_factory):
    if request.param == "docker":
        request.getfixturevalue("docker_engine")
    started = Server(tmp_path_factory.mktemp("dependencies") / "data", jail=request.param)
    yield started
    started.stop()


def declaring(requirement, source):
    return f'# /// script\n# dependencies = ["{requirement}"]\n# ///\n{source}'


def test_each_tool_gets_the_version_that_it_declared(agent):
    versions = {"older": "1.15.0", "newer": "1.16.0"}
    for name, version in versions.items():
        source = f"import six\ndef {name}() -> str: return six.__version__"
        assert f"six=={version}" in agent.add(declaring(f"six=={version}", source))["requirements"]
    assert {name: ok(agent.call(name))["result"] for name in versions} == versions


def test_an_allowed_import_needs_no_declaration_and_works_beside_pydantic(agent):
    agent.add("""
        import humanize, pydantic
        class Disk(pydantic.BaseModel):
            size: int
        def describe(disk: Disk) -> str: return humanize.naturalsize(disk.size)
    """)
    assert ok(agent.call("describe", {"disk": {"size": 2000}}))["result"] == "2.0 kB"


def test_importing_pandas_is_enough_for_spreadsheets_parquet_and_charts(agent):
    # Declaring anything makes an environment, even where a plain cell has pandas.
    agent.add(declaring("six", SPREADSHEET))
    assert ok(agent.call("round_trip", {"values": [1, 2, 4]}))["result"] == [7, 7, 7]


def test_a_tool_cannot_change_its_environment(agent):
    source = "import six\ndef spoil() -> None: open(six.__file__, 'a').write('spoiled = 1')"
    agent.add(declaring("six==1.16.0", source))
    assert refused(agent.call("spoil"), "jail_violation")["details"]["kind"] == "folder_escape"
    source = "import six\ndef look() -> bool: return 'spoiled' in open(six.__file__).read()"
    agent.add(declaring("six==1.16.0", source))
    assert ok(agent.call("look"))["result"] is False


def test_any_other_package_waits_for_an_admin(agent, admin):
    source = "import inflection\ndef plural(word: str) -> str: return inflection.pluralize(word)"
    assert "# /// script" in refused(agent.submit(source), "definition_load_error")["message"]
    error = refused(agent.submit(declaring("Inflection", source)), "approval_required")
    assert error["details"]["dependencies"] == ["inflection"]
    ok(admin.post("/admin/dependencies/inflection/allow"))
    agent.add(declaring("Inflection", source))
    assert ok(agent.call("plural", {"word": "mouse"}))["result"] == "mice"


def test_a_version_that_does_not_exist_registers_nothing(agent):
    reply = agent.submit(declaring("six==0.0.0.1", "def absent() -> None: ..."))
    assert "six==0.0.0.1" in refused(reply, "definition_load_error")["message"]
    refused(agent.get("/tools/absent"), "not_found")
