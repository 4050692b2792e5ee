"""The author of a trusted tool can overrule the guess that a parameter is risky."""

from support.cli import Shell
from support.server import ok, refused

STOCK = "def stock(code: str, sql: str = '') -> str:\n    return code\n"


def test_an_author_overrules_one_guess_and_the_other_stays(server, human, agent, tmp_path):
    shell = Shell(tmp_path, TOOLCELL_URL=server.url, TOOLCELL_TOKEN=human.token)
    options = ["--mode", "read_only", "--fluid-params", "code", "--as", "human"]
    (warning,) = shell.json("submit", shell.write("stock.py", STOCK), *options)["warnings"]
    assert "`sql` seems to take code" in warning and "fluid_params" in warning
    assert ok(agent.call("stock", {"code": "A-1"}))["result"] == "A-1"
    refused(agent.call("stock", {"code": "A-1", "sql": "x"}), "fluid_to_static_sink")


def test_a_package_overrules_it_too(admin, agent):
    toml = 'name = "shop"\n[tools.stock]\nmode = "read_only"\nfluid_params = ["code"]\n'
    files = [{"path": "package.toml", "content": toml}, {"path": "tools/a.py", "content": STOCK}]
    assert ok(admin.post("/packages", json={"files": files}))["tools"][0]["runner"] == "trusted"
    ok(agent.call("shop_stock", {"code": "A-1"}))


def test_only_an_admin_lifts_a_guess_from_a_live_tool(human, admin, agent):
    human.add(STOCK, mode="read_only")
    refused(human.submit(STOCK, mode="read_only", fluid_params=["code"]), "forbidden")
    assert admin.add(STOCK, mode="read_only", fluid_params=["code"])["static_params"] == ["sql"]
    refused(agent.submit(STOCK, mode="read_only", fluid_params=["code", "sql"]), "forbidden")


def test_an_agent_weakens_nothing_with_it(agent, admin):
    plain = ok(agent.submit(STOCK))
    same = ok(agent.submit(STOCK, fluid_params=["code", "sql"]))
    assert (same["tool"]["id"], same["warnings"]) == (plain["tool"]["id"], plain["warnings"])

    agent.add(STOCK, static_params=["code"])
    refused(agent.submit(STOCK, fluid_params=["code"]), "forbidden")
    refused(agent.submit(STOCK, fluid_params=["code"], static_params=["code"]), "invalid_request")
    refused(agent.submit(STOCK, fluid_params=["typo"], static_params=["code"]), "invalid_request")

    ok(admin.put("/admin/slots/stock.sql", json={"allow": ["safe"]}))
    agent.add(STOCK, static_params=["code"], fluid_params=["sql"])
    assert ok(agent.get("/tools/stock"))["tool"]["static_params"] == ["code", "sql"]
