"""Finding the right service and database, and printing commands that reach them."""

import re
import subprocess

from support.cli import Shell
from toolcell.cli import data_folder


def announce(data, url, elsewhere=False):
    return data_folder.announce(data, url, database_elsewhere=elsewhere)


def test_a_service_is_found_whichever_other_one_stops(tmp_path):
    with announce(tmp_path, "first") as first:
        announce(tmp_path, "second").close()
        assert data_folder.running(tmp_path)["url"] == "first"
        with announce(tmp_path, "third"):
            assert len(list((tmp_path / "cli").iterdir())) == 2
            first.close()
            assert data_folder.running(tmp_path)["url"] == "third"
    assert data_folder.running(tmp_path) is None


def test_token_create_says_when_no_service_would_take_the_token(tmp_path):
    shell, data = Shell(tmp_path), tmp_path / ".toolcell"
    create = ["token", "create", "--role", "agent", "--name", "me"]
    assert f"Made a new database in {data}" in shell.run(*create)[1]
    assert "No service is running" in shell.run(*create)[1]
    with announce(data, "url"):
        assert shell.run(*create)[1] == ""
    with announce(data, "url", elsewhere=True):
        assert "TOOLCELL_DATABASE" in shell.err(*create, exits=1)


def test_printed_commands_work_in_any_folder_with_no_active_environment(start_server, tmp_path):
    server = start_server(data=tmp_path / "my data")
    env = Shell(tmp_path, PATH="/usr/bin:/bin").env

    def run(command):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    echo, submit, call = re.findall(r"^    (\S.*)", server.log.read_text(), re.M)
    asked = run(f"{echo} && {submit} --mode write && {call}")
    hints = dict(re.findall(r"^  (approve|then) +(.*)", asked, re.M))
    assert "Hello, Ada!" in run(f"{hints['approve']} && {hints['then']}")
