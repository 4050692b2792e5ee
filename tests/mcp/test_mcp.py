"""MCP through the official Python client, in the current revision and in an older one."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp import MCPError
from support.mcp_client import bad, connect, good, listed, manage, waiting
from support.server import ok

pytestmark = pytest.mark.anyio

ADD = 'def add(a: int, b: int = 1) -> int:\n    """Sum two integers."""\n    return a + b\n'
SEND = "def send(text: str) -> str:\n    return text.upper()\n"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["auto", "legacy"])
async def client(agent, request):
    async with connect(agent, request.param) as connected:
        yield connected


async def test_a_model_uploads_runs_lists_and_reads_with_no_tool(client):
    good(await manage(client, "upload", name="n.txt", content="1 2"))
    code = "import matplotlib.pyplot as p\np.plot(open('n.txt').read().split())\nprint('drawn')"
    drawn = await manage(client, "run", code=code)
    assert good(drawn)["stdout"] == "drawn\n" and drawn.content[1].mime_type == "image/png"
    folder = good(await manage(client, "list"))["folder"]
    assert [file["path"] for file in folder] == ["n.txt", "figure_1.png"]
    assert good(await manage(client, "read", id="n.txt"))["text"] == "1 2"
    bad(await manage(client, "read", id="other.txt"), "not_found")
    [management] = (await listed(client)).values()
    assert "os.remove" in management.description
    good(await manage(client, "run", code="import os\nos.remove('n.txt')"))
    assert [file["path"] for file in good(await manage(client, "list"))["folder"]] == [
        "figure_1.png"
    ]


async def test_an_agent_submits_finds_and_calls_a_tool(client):
    assert list(await listed(client)) == ["toolcell"]
    good(await manage(client, "submit", name="add", source=ADD))
    assert good(await manage(client, "search", query="summing"))["tools"][0]["name"] == "add"
    described = good(await manage(client, "describe", name="add"))["tool"]
    assert described["input_schema"]["required"] == ["a"]

    direct = await client.call_tool("add", {"a": 2**70, "b": 3})
    assert good(direct)["result"] == 2**70 + 3
    assert json.loads(direct.content[0].text) == direct.structured_content
    assert direct.meta["toolcell/provenance"]["labels"] == ["fluid", "unreviewed_code"]
    assert good(await manage(client, "call", name="add", arguments={"a": 2}))["result"] == 3

    good(await manage(client, "retire", name="add"))
    bad(await client.call_tool("add", {"a": 1}), "not_found")


async def test_a_listed_tool_has_a_title_schemas_and_annotations(client, agent):
    agent.add(ADD, title="Add up")
    agent.add(SEND, mode="destructive")
    tools = await listed(client)
    add, send = tools["add"], tools["send"]
    assert (add.title, add.description) == ("Add up", "Sum two integers.")
    assert add.output_schema["properties"]["result"]["type"] == "integer"
    assert (add.annotations.read_only_hint, add.annotations.destructive_hint) == (True, False)
    assert (send.annotations.read_only_hint, send.annotations.destructive_hint) == (False, True)


async def test_a_recursive_result_passes_the_clients_own_check(client, agent):
    agent.add("""
        from pydantic import BaseModel
        class Node(BaseModel):
            children: list["Node"] = []
        def grow(tree: Node) -> Node:
            return Node(children=[tree])
    """)
    assert "grow" in await listed(client)
    grown = good(await client.call_tool("grow", {"tree": {}}))
    assert grown["result"] == {"children": [{"children": []}]}


async def test_bad_arguments_are_results_that_the_model_can_read(client, agent):
    agent.add(ADD)
    bad(await client.call_tool("add", {"a": "5"}), "invalid_input")
    bad(await manage(client, "submit", name="oops", source="def oops(:"), "definition_load_error")
    for fields, cause in [
        ({}, "`action` must be one of"),
        ({"action": ["call"]}, "`action` must be one of"),
        ({"action": "call"}, "name: Field required"),
        ({"action": "call", "name": 5}, "name: Input should be a valid string"),
        ({"action": "call", "name": "add", "a": 1}, "call takes no 'a'"),
        ({"action": "call", "name": "add", "arguments": "{"}, "must be a JSON object"),
        ({"action": "submit", "name": "add"}, "source: Field required"),
        ({"action": "read", "id": "val_1", "offset": -1}, "offset"),
    ]:
        error = bad(await client.call_tool("toolcell", fields), "invalid_request")
        assert cause in error["message"]


async def test_an_author_reads_the_logs_of_a_failed_call(client, agent):
    agent.add("def noisy() -> int:\n    print('got this far')\n    return 1 // 0\n")
    call_id = (await client.call_tool("noisy")).structured_content["call_id"]
    text = good(await manage(client, "read", id=call_id))["text"]
    assert "got this far" in text and "ZeroDivisionError" in text


async def test_an_oversized_result_is_a_preview_and_a_reference(client, agent):
    agent.add("def long() -> str:\n    return 'x' + 'é' * 30_000\n")
    agent.add("def measure(text: str) -> int:\n    return len(text)\n")
    reply = good(await client.call_tool("long"))
    assert "result" not in reply and reply["preview"].startswith('"xéé')
    assert len(json.dumps(reply, ensure_ascii=False)) < 3000

    value_id = reply["provenance"]["value_id"]
    measured = await manage(client, "call", name="measure", refs={"text": value_id})
    assert good(measured)["result"] == 30_001
    text, offset = "", 0
    while offset is not None:
        page = good(await manage(client, "read", id=value_id, offset=offset))
        text, offset = text + page["text"], page["next_offset"]
    assert text == "x" + "é" * 30_000


async def test_a_chart_is_an_image_and_other_files_are_resources(client, agent):
    agent.add("""
        from pathlib import Path
        import matplotlib.pyplot as plt
        def chart() -> None:
            plt.plot([1, 3, 2])
            plt.savefig("chart.png")
            Path("fake.png").write_text("not an image")
    """)
    result = await client.call_tool("chart")
    [_, image] = result.content
    assert base64.b64decode(image.data).startswith(b"\x89PNG")
    ids = {file["path"]: file["id"] for file in good(result)["files"]}
    resource = await client.read_resource(f"toolcell:///{ids['fake.png']}")
    assert base64.b64decode(resource.contents[0].blob) == b"not an image"

    unseen = await manage(client, "call", name="chart", only_reference=True)
    assert [block.type for block in unseen.content] == ["text"]


async def test_a_model_is_told_of_an_image_that_it_is_not_shown(client):
    code = "open('large.png', 'wb').write(b'\\x89PNG\\r\\n\\x1a\\n' + bytes(700_000))"
    result = await manage(client, "run", code=code)
    assert [block.type for block in result.content] == ["text"]
    assert "not shown: large.png" in good(result)["warnings"][0]


async def test_an_upload_reaches_a_tool_and_stays_private(client, agent, user):
    agent.add("from pathlib import Path\ndef cat(file: Path) -> str:\n    return file.read_text()")
    file_id = good(await manage(client, "upload", name="a.csv", content="a,é"))["files"][0]["id"]
    assert good(await manage(client, "call", name="cat", refs={"file": file_id}))["result"] == "a,é"
    assert good(await manage(client, "read", id=file_id))["provenance"]["labels"] == ["fluid"]
    async with connect(user("agent")) as other:
        bad(await manage(other, "read", id=file_id), "not_found")
        with pytest.raises(MCPError, match="no file"):
            await other.read_resource(f"toolcell:///{file_id}")


async def test_a_write_waits_for_approval_and_runs_once(client, agent, approver):
    agent.add(SEND, mode="write")
    approval_id = waiting(await client.call_tool("send", {"text": "hi"}))
    assert waiting(await manage(client, "resume", id=approval_id, wait=0.1)) == approval_id

    ok(approver.post(f"/admin/approvals/{approval_id}/approve"))
    first = good(await manage(client, "resume", id=approval_id))
    assert first["result"] == "HI"
    assert good(await manage(client, "resume", id=approval_id)) == first
    assert waiting(await client.call_tool("send", {"text": "hi"})) != approval_id


async def test_an_admins_token_is_only_an_agent(admin):
    async with connect(admin) as client:
        good(await manage(client, "submit", name="send", source=SEND, mode="write"))
        assert ok(admin.get("/tools/send"))["tool"]["runner"] == "jail"
        approval_id = waiting(await client.call_tool("send", {"text": "hi"}))
        bad(await manage(client, "approve", id=approval_id), "invalid_request")
        assert ok(admin.get(f"/admin/approvals/{approval_id}"))["state"] == "pending"

        admin.add("def mail(to: str) -> str: return to", mode="read_only", static_params=["to"])
        bad(await client.call_tool("mail", {"to": "x"}), "fluid_to_static_sink")


async def test_a_token_gains_no_right_through_mcp(host, approver):
    async with connect(host) as client:
        bad(await manage(client, "submit", name="add", source=ADD), "forbidden")
    async with connect(approver) as client:
        bad(await manage(client, "search"), "forbidden")
        with pytest.raises(MCPError, match="may not call tools"):
            await client.list_tools()


async def test_the_listing_stays_the_same_size_with_1000_tools(agent, admin):
    def add(number):
        return agent.add(f'def tool_{number:04}() -> int:\n "Code w{number:04}."\n return {number}')

    first, *_ = map(add, range(10))
    async with connect(agent) as client:
        few = await client.list_tools()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(10, 1000)))
        many = await client.list_tools()
        assert len(few.tools) == len(many.tools) == 10
        assert len(few.model_dump_json()) == len(many.model_dump_json())

        assert "tool_0000" not in await listed(client)
        ok(admin.post(f"/admin/versions/{first['id']}/pin"))
        assert "tool_0000" in await listed(client)
        (found,) = good(await manage(client, "search", query="w0500"))["tools"]
        assert good(await manage(client, "call", name=found["name"]))["result"] == 500


async def test_a_packages_skills_and_tools_are_served_while_it_is_enabled(client, admin):
    folder = {
        "package.toml": 'name = "sums"\n[tools.add]\nmode = "read_only"\n',
        "tools/add.py": ADD,
        "skills/totals/SKILL.md": "---\ndescription: How to sum invoices.\n---\nUse sums_add.\n",
        "skills/totals/notes.md": "Round last.",
        "skills/other/SKILL.md": "---\ndescription: Something else.\n---\n",
    }
    files = [{"path": path, "content": content} for path, content in folder.items()]
    files.append({"path": "skills/other/a.pdf", "content": "AP8=", "encoding": "base64"})
    ok(admin.post("/packages", json={"files": files}))
    [pdf] = (await client.read_resource("toolcell:///skill/sums/other/a.pdf")).contents
    assert (pdf.blob, pdf.mime_type) == ("AP8=", "application/pdf")
    (skill,) = good(await manage(client, "search", query="invoice"))["skills"]
    text = good(await manage(client, "read", id=skill["id"]))["text"]
    assert "Use sums_add." in text
    assert good(await manage(client, "read", id=text.split()[-1]))["text"] == "Round last."
    _, resource = sorted((await client.list_resources()).resources, key=lambda each: each.name)
    assert (await client.read_resource(resource.uri)).contents[0].text == text
    assert "sums_add" in await listed(client)

    ok(admin.post("/admin/packages/sums/disable"))
    assert good(await manage(client, "search")) == {"ok": True, "tools": [], "skills": []}
    bad(await manage(client, "read", id=skill["id"]), "not_found")
    assert list(await listed(client)) == ["toolcell"]
