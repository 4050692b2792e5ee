"""Pushing packages, and what they serve."""

import json

import pytest

from support.packages import closed, manifest, push
from support.server import ok, refused

PRICE = {"tools/price.py": "def price(item: str) -> int: return 3"}
BROKEN = {"tools/more.py": "import os\ndef restock(:"}
SKILL = "---\nname: haggle\ndescription: How to haggle.\n---\nStart low.\n"


def names(user, path="/tools"):
    return [each["name"] for each in ok(user.get(path))["items"]]


def test_each_public_function_becomes_a_tool_with_the_helpers_and_data(agent):
    files = {
        "tools/items.py": '''
            from pathlib import Path
            from _money import cents
            EXAMPLE = """
            def not_code(): ...
            """
            def _read(name): return (Path(__file__).parent / name).read_text()
            def price(item: str) -> int: return cents(_read("data/price.txt"))
            async def sell(item: str) -> str: return item
            ''',
        "tools/_money.py": "def cents(text): return round(float(text) * 100)",
        "data/price.txt": "1.25",
    }
    package = ok(push(agent, '[tools.sell]\ntitle = "Sell one"\nmode = "write"', files))
    assert [(t["name"], t["title"], t["mode"], t["runner"]) for t in package["tools"]] == [
        ("shop_price", "Price", "read_only", "jail"),
        ("shop_sell", "Sell one", "write", "jail"),
    ]
    assert ok(agent.call("shop_price", {"item": "tea"}))["result"] == 125
    refused(agent.call("shop_sell", {"item": "tea"}, key="k"), "approval_required")


def test_a_push_with_one_broken_tool_changes_nothing(agent):
    ok(push(agent, "", PRICE))
    dearer = {"tools/price.py": "def price(item: str) -> int: return 4"}
    reply = push(agent, "", dearer | BROKEN | {"skills/haggle/SKILL.md": SKILL})
    assert "tools/more.py, line 2" in refused(reply, "definition_load_error")["message"]
    assert ok(agent.call("shop_price", {"item": "tea"}))["result"] == 3
    assert (names(agent), names(agent, "/skills")) == (["shop_price"], [])


def test_a_refusal_in_the_last_step_undoes_the_whole_push(agent):
    agent.add("def shop_zone() -> int: return 1")
    refused(push(agent, "", PRICE | {"tools/z.py": "def zone() -> int: return 2"}), "forbidden")
    assert (names(agent), names(agent, "/packages")) == (["shop_zone"], [])


def test_code_from_an_agents_refused_push_stays_jailed_for_a_human(agent, human):
    refused(push(agent, "", PRICE | BROKEN), "definition_load_error")
    assert ok(push(human, "", PRICE))["tools"][0]["runner"] == "jail"


def test_a_new_push_retires_what_it_dropped_and_keeps_what_is_the_same(agent):
    extra = {"tools/tax.py": "def tax() -> int: return 1"}
    ok(push(agent, "", PRICE | extra))
    assert ok(push(agent, "", PRICE))["tools"][0]["version"] == 1
    refused(agent.call("shop_tax"), "not_found")
    ok(push(agent, "", PRICE | extra))
    assert ok(agent.call("shop_tax"))["result"] == 1


def test_a_disabled_package_serves_nothing_and_only_an_admin_brings_it_back(agent, admin):
    files = PRICE | {"skills/haggle/SKILL.md": SKILL, "skills/haggle/notes/a.md": "More."}
    ok(push(agent, "", files))
    skill = ok(agent.get("/skills/shop/haggle"))
    assert (skill["text"], skill["files"]) == (SKILL, {"notes/a.md": "More."})
    ok(agent.call("shop_price", {"item": "tea"}))

    ok(admin.post("/admin/packages/shop/disable"))
    refused(agent.post("/admin/packages/shop/enable"), "forbidden")
    refused(agent.delete("/packages/shop"), "forbidden")
    assert ok(push(agent, "", files))["enabled"] is False
    assert names(agent) == names(agent, "/skills") == []
    refused(agent.call("shop_price", {"item": "tea"}), "not_found")
    refused(agent.get("/skills/shop/haggle"), "not_found")

    ok(admin.post("/admin/packages/shop/enable"))
    assert (names(agent), names(agent, "/skills")) == (["shop_price"], ["haggle"])


def test_a_package_is_its_owners_and_its_workspaces(agent, user, host, server):
    ok(push(agent, "", PRICE))
    other = user("agent")
    refused(push(other, "", {"skills/haggle/SKILL.md": SKILL}), "forbidden")
    refused(other.delete("/packages/shop"), "forbidden")
    refused(agent.submit("def shop_price(item: str) -> int: return 0"), "forbidden")
    refused(push(host.session(), 'name = "own"', PRICE), "forbidden")
    refused(server.user("admin", workspace="elsewhere").get("/packages/shop"), "not_found")
    ok(agent.delete("/packages/shop"))
    assert names(agent) == names(agent, "/packages") == []


def test_only_people_see_and_run_an_action(agent, human):
    assert ok(push(human, "[tools.price]\npeople_only = true", PRICE))["tools"] == []
    assert ok(human.get("/packages/shop"))["actions"][0]["name"] == "shop_price"
    assert ok(human.call("shop_price", {"item": "tea"}))["result"] == 3
    assert "shop_price" not in agent.get("/packages/shop").text + agent.get("/tools").text
    refused(agent.call("shop_price", {"item": "tea"}), "not_found")
    refused(agent.get("/tools/shop_price/manifest"), "not_found")
    listed, about = ok(human.run("dir(tools), tools.shop_price.__doc__"))["result"]
    assert listed == [] and "no such tool" in about


def test_a_tools_manifest_is_tested_and_its_export_can_be_pushed_again(agent):
    sent = manifest("price", closed(item={"type": "string"}), {"const": 4}, {"item": "tea"})
    reply = push(agent, "", PRICE | {"tools/price.tool.json": json.dumps(sent)})
    assert "'good' failed" in refused(reply, "definition_load_error")["message"]
    ok(push(agent, "", PRICE))
    exported = agent.get("/tools/shop_price/manifest").text
    assert (
        ok(push(agent, "", PRICE | {"tools/price.tool.json": exported}))["tools"][0]["version"] == 2
    )


def test_a_push_warns_of_what_a_model_would_find_hard(agent):
    source = '''
        from typing import Literal
        def run() -> int: return 0
        def notes(action: Literal["add", "wipe"]) -> int:
            """Use add for a new note."""
    '''
    many = "".join(f"def step_{n}() -> int: return {n}\n" for n in range(9))
    files = {"tools/a.py": source, "tools/b.py": many}
    warnings = "\n".join(ok(push(agent, 'name = "utils"', files))["warnings"])
    for expected in ("'utils' is generic", "utils_run: the name", "11 tools", "the action wipe."):
        assert expected in warnings
    assert ok(push(agent, "", PRICE))["warnings"] == []


@pytest.mark.parametrize(
    ("toml", "files", "named"),
    [
        ("oops\n", PRICE, "line 2"),
        ('name = "Shop"', PRICE, "package.toml.name"),
        ("[tools.price]\nrisk = 1", PRICE, "tools.price.risk"),
        ("[tools.prize]", PRICE, "'prize'"),
        ("[tools.price]\nschedule = {every_seconds = 5}", PRICE, "item: required"),
        ("[tools.price.schedule]\nevery_seconds = 5\narguments.item = nan", PRICE, "nan"),
        ("[tools.price.schedule]\narguments.item = 12345678901234567.89", PRICE, "more digits"),
        ("[tools.price.schedule]\narguments.item = 1e-99999999999999999999", PRICE, "TOML"),
        ("", {}, "no function"),
        ("", PRICE | {"tools/../../x.py": ""}, "leaves"),
        ("", PRICE | {"tools/util.py": "X = 1"}, "tools/util.py has no public function"),
        ("", PRICE | {"tools/twin.py": "def price(): ..."}, "Both"),
        ("", {"tools/a.py": "def getPrice(): ..."}, "getPrice"),
        ("", PRICE | {"tools/price.tool.json": "{"}, "price.tool.json"),
        ("", {"tools/a.py": "".join(f"def f{n}(): ...\n" for n in range(51))}, "at most 50"),
        ("", {"skills/haggle/SKILL.md": "Start low."}, "description"),
        ("", {"skills/haggle/SKILL.md": "---\ndescription: a: b\n---\n"}, "YAML"),
        ("", {"skills/other/SKILL.md": SKILL}, "`name`"),
        ("", {"skills/haggle/SKILL.md": SKILL + "ghp_" + "a1B2c3" * 6}, "GitHub token"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(agent, toml, files, named):
    assert named in refused(push(agent, toml, files), "invalid_request")["message"]
    assert names(agent, "/packages") == []


def test_a_fluid_manifest_taints_the_tools_that_it_describes(human):
    files = [
        {"path": "package.toml", "content": 'name = "shop"', "flow": "fluid"},
        {"path": "tools/ping.py", "content": "def ping() -> str:\n    return 'pong'"},
    ]
    ok(human.post("/packages", json={"files": files}))
    tool = ok(human.get("/tools/shop_ping"))["tool"]
    assert (tool["tainted"], tool["runner"]) == (True, "jail")


def test_a_person_s_jailed_tool_calls_a_trusted_one_beside_it(human, agent):
    def pushed(files):
        reply = ok(push(human, '[tools.price]\nmode = "read_only"', PRICE | files))
        return [tool["runner"] for tool in reply["tools"]], reply["warnings"]

    calling = "import tools\ndef total(n: int) -> int: return n * tools.shop_price('a')"
    so = "so it runs jailed."
    assert pushed({"tools/total.py": calling}) == (
        ["trusted", "jail"],
        [f"shop_total: This tool is in a file that imports `tools`, {so}"],
    )
    assert ok(agent.call("shop_total", {"n": 2}))["result"] == 6

    assert pushed({"tools/_calls.py": calling}) == (
        ["jail"],
        [f"shop_price: This tool has the helper _calls.py, which imports `tools`, {so}"],
    )
