"""A real `toolcell serve` for tests, and clients that speak to it as users do."""

import json
import re
import secrets
import textwrap
import time
from pathlib import Path

import httpx

from support import fork_server
from support.fork_server import TOOLCELL
from toolcell.audit.writer import RecordWriter
from toolcell.auth.tokens import NewToken, Tokens
from toolcell.caller import operator
from toolcell.policy import make_policy
from toolcell.store.database import Database


class User(httpx.Client):
    """An HTTP client that holds one token."""

    def __init__(self, url, token, name=None):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False, verify=False)
        self.token, self.name = token, name

    def submit(self, source, **fields):
        """Submit a tool named after the last top-level function in `source`."""
        source = textwrap.dedent(source)
        if "name" not in fields:
            fields["name"] = re.findall(r"^(?:async )?def (\w+)", source, re.M)[-1]
        return self.post("/tools", json={"source": source, **fields})

    def add(self, source, **fields):
        """Submit, expect success, and return the `tool` of the reply."""
        return ok(self.submit(source, **fields))["tool"]

    def call(self, name, arguments=None, *, key=None, **fields):
        headers = {"Idempotency-Key": key} if key else {}
        body = {"arguments": arguments or {}, **fields}
        return self.post(f"/tools/{name}/call", json=body, headers=headers)

    def run(self, code, *, key=None, **fields):
        headers = {"Idempotency-Key": key} if key else {}
        return self.post("/run", json={"code": textwrap.dedent(code), **fields}, headers=headers)

    def upload(self, name, content, **params):
        return ok(self.post("/files", params={"name": name, **params}, content=content))["file"]

    def session(self, **fields):
        """Open a session, and return a client for it."""
        return User(self.base_url, ok(self.post("/sessions", json=fields))["token"])


def ok(response):
    assert response.is_success, response.text
    return response.json()


def refused(response, code):
    """Expect a failure with this code, and return its `error`."""
    body = response.json()
    assert not response.is_success and body["ok"] is False, response.text
    assert body["error"]["code"] == code, response.text
    return body["error"]


def manage(agent, **action):
    return agent.post("/dispatch", json={"name": "toolcell", "arguments": action})


def pending(response):
    """Expect `/dispatch` to say that a person must answer first, and return the approval's id."""
    body = response.json()
    assert (response.status_code, body.get("state")) == (202, "pending"), response.text
    assert body["ok"] is False and body["error"]["code"] == "approval_required"
    assert body.get("approval_id") == body["error"]["details"].get("approval_id")
    return body.get("approval_id")


def eventually(check, seconds=20):
    """Poll until `check` returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return found


class Server:
    """`policy` is nested like the policy file, as in `{"limits": {"memory_mb": 256}}`."""

    def __init__(
        self,
        data,
        *,
        policy=None,
        jail="bubblewrap",
        database=None,
        env=None,
        program=TOOLCELL,
    ):
        self.data, self.database, self.env = Path(data), database, env
        self.data.mkdir(parents=True, exist_ok=True)
        self.log = self.data.with_name(self.data.name + ".log")
        self.options = ["--data", str(self.data), *(["--database", database] if database else [])]
        self.jail, self.port, self._program = jail, 0, program
        lines = [
            f"{section}.{key} = {json.dumps(value)}"
            for section, settings in (policy or {}).items()
            for key, value in settings.items()
        ]
        (self.data / "policy.toml").write_text("\n".join(lines))
        self._users = []
        self.start()
        self._database = Database(self.data, database)
        self._tokens = Tokens(RecordWriter(self._database), make_policy())

    def start(self):
        """Start, or start again on the same port."""
        arguments = ["serve", *self.options, "--port", str(self.port), "--jail", self.jail]
        self.log.write_text("")
        command = [*self._program, *arguments]
        self.process = fork_server.start(command, self.log, self.log, env=self.env)

        def listening():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(r"http://127\.0\.0\.1:(\d+)", self.log.read_text())

        try:
            found = eventually(listening, 240)
        except BaseException:
            self.kill()
            raise
        self.url, self.port = found[0], int(found[1])

    def user(self, role, name=None, workspace="default"):
        new = NewToken(role=role, name=name or f"{role}-{secrets.token_hex(3)}")
        token = self._tokens.create(operator(workspace), new).token
        self._users.append(User(self.url, token, new.name))
        return self._users[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        for user in self._users:
            user.close()
        self.process.terminate()
        try:
            self.process.wait(120)  # a busy Docker engine is slow to remove the cells
        finally:
            self.kill()
            self._database.close()
