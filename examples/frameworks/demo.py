"""Stand-ins for your application's user, its model's turns, and a help desk on 127.0.0.1."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from toolcell_client import Approval, AsyncClient, Client, Decision, describe

USER = "ana@example.com"
PROMPT = "Close the tickets T-101, T-102 and T-103."
CODE = """
import requests
for ticket in ["T-101", "T-102", "T-103"]:
    requests.post(f"URL/tickets/{ticket}/close", json={"note": "Fixed."}).raise_for_status()
"Closed 3 tickets."
"""


async def ask(plan: str) -> Decision:
    """Your application's dialog. `endorse` also vouches for any target that is marked fluid."""
    typed = await asyncio.to_thread(input, f"{plan}\napprove, endorse or deny? ")
    return typed if typed in ("approve", "endorse") else "deny"


async def confirm(approval: Approval) -> Decision:
    return await ask(describe(approval))


def model_call(answer: dict | str | None) -> dict | None:
    """The scripted model's next use of the `toolcell` tool, given the last answer."""
    if answer is None:
        return {"action": "run", "code": CODE.replace("URL", _URL)}
    answer = _parsed(answer)
    if answer.get("state") == "running":
        return {"action": "resume", "id": answer["call_id"]}
    return None


def model_summary(answer: dict | str) -> str:
    answer = _parsed(answer)
    return answer["result"] if answer["ok"] else f"I could not: {answer['error']['code']}."


def _parsed(answer: dict | str) -> dict:
    return answer if isinstance(answer, dict) else json.loads(answer)


class _HelpDesk(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        print(
            "help desk:", self.path, self.rfile.read(int(self.headers["content-length"])).decode()
        )
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


_help_desk = HTTPServer(("127.0.0.1", 0), _HelpDesk)
_URL = f"http://127.0.0.1:{_help_desk.server_port}"


def run(chat, model) -> None:
    """An admin sets this up once. The application itself holds only the host's token."""
    threading.Thread(target=_help_desk.serve_forever, daemon=True).start()
    with Client() as admin:
        close = {"route": "POST /tickets/{ticket}/close", "targets": ["ticket"]}
        connection = {"base_url": _URL, "allow_private": True, "writes": [close]}
        admin.request("PUT", "/admin/connections/desk", connection)
        admin.request(
            "POST", "/admin/connections/desk/grants", {"sessions_of": "app", "writes": True}
        )
        new = {"role": "host", "name": "app", "answers_approvals": True, "expires_in_seconds": 3600}
        token = admin.request("POST", "/admin/tokens", new)["token"]

    async def application() -> str:
        async with AsyncClient(token=token) as host:
            return await chat(host, model, PROMPT)

    print("agent:", asyncio.run(application()))
