"""`toolcell new`, `check` and `push`, as someone runs them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support import fork_server
from support.server import TOOLCELL, ok, refused

EXAMPLE = Path(__file__).parents[2] / "examples/packages/stock"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, user=None, status=0):
        env = dict(os.environ)
        if user:
            env |= {"TOOLCELL_URL": str(user.base_url), "TOOLCELL_TOKEN": user.token}
        command = [*TOOLCELL, *map(str, arguments)]
        ended = fork_server.run(command, cwd=tmp_path, env=env)
        assert ended.returncode == status, ended.stdout + ended.stderr
        return ended.stdout + (ended.stderr if status else "")

    return run


def standings(printed):
    return {
        tool["name"]: {each["check"]: each["standing"] for each in tool["findings"]}
        for tool in json.loads(printed)["tools"]
    }


def test_a_new_tool_passes_its_check_and_is_never_overwritten(run, tmp_path):
    run("new", "count")
    assert "6 verified, 0 only dry-run, 0 open, 0 failed." in run("check", "count.py")
    (tmp_path / "count.py").write_text("mine")
    assert "exists already" in run("new", "count", status=2)
    assert (tmp_path / "count.py").read_text() == "mine"


def test_a_check_tells_what_it_verified_from_what_it_could_not(run, tmp_path):
    run("new", "shop", "--package", "--mode", "write")
    (tmp_path / "shop/tools/more.py").write_text(
        "def wrong(n: int) -> int: return 'text'\n"
        "def picky(day: str) -> int: return int(day)\n"
        "def online() -> int: return 1\n"
    )
    with (tmp_path / "shop/package.toml").open("a") as toml:
        toml.write('[tools.online]\nconnections = ["crm"]\n')
    found = standings(run("check", "shop", "--json", status=1))
    assert found["shop_count_words"]["valid call"] == "dry_run"
    assert found["shop_count_words"]["approval gate"] == "verified"
    assert found["shop_wrong"]["output shape"] == "failed"
    assert found["shop_picky"]["valid call"] == found["shop_online"]["valid call"] == "open"


def test_a_check_never_runs_a_trusted_write(run, tmp_path):
    canary = tmp_path / "canary"
    (tmp_path / "_disk.py").write_text(f"def touch(): open('{canary}', 'w').close()")
    (tmp_path / "wipe.py").write_text("import _disk\ndef wipe() -> None: _disk.touch()")
    found = standings(run("check", "wipe.py", "--trusted", "--mode", "destructive", "--json"))
    assert (found["wipe"]["valid call"], found["wipe"]["output shape"]) == ("dry_run", "open")
    assert found["wipe"]["approval gate"] == "verified"
    assert not canary.exists()


def test_the_example_package_works_as_windows_saves_it(run, agent, admin, tmp_path):
    copy = shutil.copytree(
        EXAMPLE, tmp_path / "stock", ignore=shutil.ignore_patterns("__pycache__")
    )
    first = json.loads(run("push", "stock", "--json", user=agent))
    assert first["warnings"] == []
    for file in copy.rglob("*.*"):
        if file.suffix != ".csv":
            file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    (copy / "tools/.env").write_text("stays behind")
    again = json.loads(run("push", "stock", "--json", user=agent))
    assert (again["tools"], again["skills"]) == (first["tools"], first["skills"])

    assert ok(agent.call("stock_look_up", {"sku": "MUG-01"}))["result"]["units"] == 3
    refused(agent.call("stock_look_up", {"sku": "JAM-01"}), "unknown_item")
    assert ok(agent.call("stock_running_low"))["result"] == ["MUG-01"]
    run("package", "set", "stock", "reorder_below=10", "--as", "admin", user=admin)
    assert ok(agent.call("stock_running_low"))["result"] == ["TEA-02", "MUG-01"]
    assert ok(admin.call("stock_total_cost"))["result"] == 16_330
    assert "stock_running_low" in run("skills", "stock/reordering", user=agent)
    exported = json.loads(run("manifest", "stock_look_up", user=agent))
    assert exported["function"]["name"] == "stock_look_up"


def test_a_push_follows_no_symbolic_link(run, agent, tmp_path):
    run("new", "shop", "--package")
    (tmp_path / "private.txt").write_text("not for the service")
    (tmp_path / "shop/tools/notes.txt").symlink_to(tmp_path / "private.txt")
    assert "symbolic link" in run("push", "shop", user=agent, status=2)
