"""Write the stored data that `test_formats.py` opens. Run it with the release that is to be kept:

    RELEASE/.venv/bin/python tests/store/formats/write.py RELEASE tests/store/formats/NUMBER

RELEASE is a checkout of that release, and NUMBER is its newest migration. Each folder holds text
dumps of a SQLite database, of its backup and of a PostgreSQL database. The JSON file beside a dump
has its tokens, its ids, the replies that the release gave, and a checkpoint. Every key is made up.
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

RELEASE, TARGET = map(Path, sys.argv[1:])
sys.path.insert(0, str(RELEASE / "tests"))

from support.mock_api import REPLIES, MockApi  # noqa: E402
from support.packages import push  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.server import TOOLCELL, Server, ok, refused  # noqa: E402

PASSPHRASE = "a made-up passphrase"
PORT = 18_457  # fixed, because an approval covers its request's URL
CENTURY = 100 * 365 * 86_400
POLICY = {"approvals": {"expire_seconds": CENTURY}, "sessions": {"max_expire_seconds": CENTURY}}

QUOTE = """
    from datetime import date, timedelta
    from pathlib import Path
    from pydantic import BaseModel
    from _rates import rate

    class Order(BaseModel):
        sku: str
        count: int = 1

    def NAME(order: Order, day: date, sheet: Path) -> dict:
        total = order.count * rate(order.sku) + int(sheet.read_text())
        return {"total": total, "due": day + timedelta(days=30)}
"""
RATES = """\
import json, pathlib
def rate(sku):
    return json.loads((pathlib.Path(__file__).parent / "rates.json").read_text())[sku]
"""
REPORT = """
    def report(quote: dict) -> str:
        with open("report.txt", "w") as file:
            file.write(f"Total: {quote['total']}")
        return "zoe@example.com"
"""
SEND = f"""
    import urllib.request
    def send(to: str, body: str) -> str:
        request = urllib.request.Request("http://127.0.0.1:{PORT}/v1/outbox", body.encode())
        urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(request)
        return f"sent to {{to}}"
"""
REPLY = """
    requests.get(API + "/tickets/7")
    sent = {"to": to, "text": text}
    return requests.post(API + "/tickets/7/replies", json=sent, headers={"User-Agent": "a"}).json()
"""
DOOR = '[settings.phrase]\nsecret = true\n[tools.knock]\nmode = "read_only"'
KNOCK = "def knock(phrase: str) -> bool:\n    return phrase[::-1] == 'emases nepo'\n"


class Api(MockApi):
    def server_bind(self):
        self.server_address = ("127.0.0.1", PORT)
        super().server_bind()


def fill(server, api):
    users = {role: server.user(role, role) for role in ("agent", "host", "human", "admin")}
    agent, host, human, admin = users.values()
    users["session"] = host.session(bind={"send.to": "sam@example.com"}, expires_in_seconds=CENTURY)
    users["revoked"] = server.user("agent", "revoked")
    listed = ok(admin.get("/admin/tokens"))["items"]
    ok(admin.delete(f"/admin/tokens/{listed[-1]['id']}"))

    beside = [
        {"path": "_rates.py", "content": RATES},
        {"path": "rates.json", "content": '{"a": 7}'},
    ]
    trusted = QUOTE.replace("NAME", "trusted_quote")
    human.add(trusted, name="trusted_quote", files=beside, mode="read_only")
    agent.add(QUOTE.replace("NAME", "quote"), name="quote", files=beside)
    ok(admin.post(f"/admin/versions/{agent.add(REPORT)['id']}/endorse"))
    human.add(SEND, mode="write", static_params=["to"])
    ok(admin.put("/admin/slots/send.to", json={"allow": ["ada@example.com"]}))
    ok(push(human, DOOR, {"tools/knock.py": KNOCK}))
    ok(admin.patch("/admin/packages/shop/settings", json={"values": {"phrase": "open sesame"}}))
    api.routes["/v1/outbox"] = lambda seen: (200, {}, b"")
    api.add_tool(agent, REPLY, takes="to: str, text: str", mode="write")
    api.connect(admin, writes=[REPLIES], grant={"tool": "use", "writes": True})
    ok(admin.put("/admin/slots/use.to", json={"value": "zoe@example.com"}))

    sheet = host.upload("sheet.txt", b"100")
    order = {"order": {"sku": "a", "count": 2}, "day": "2024-03-01"}
    quote = ok(agent.call("quote", order, refs={"sheet": sheet["id"]}))
    report = ok(agent.call("report", refs={"quote": quote["provenance"]["value_id"]}))

    def endorse(value_id):
        reply = ok(host.post(f"/values/{value_id}/endorse", json={"slot": "send.to"}))
        return reply["provenance"]["value_id"]

    source = ok(host.call("report", {"quote": {"total": 1}}))["provenance"]["value_id"]
    endorsed_before_taint = endorse(source)
    ok(admin.post(f"/admin/taint/{source}"))
    endorsed_after_taint = endorse(source)

    def ask(key, tool, arguments, answer=None):
        error = refused(agent.call(tool, arguments, key=key), "approval_required")
        approval = {"id": error["details"]["approval_id"], "tool": tool, "arguments": arguments}
        if answer:
            ok(admin.post(f"/admin/approvals/{approval['id']}/{answer}", json={"reason": key}))
        return approval

    answers = {"pending": None, "approved": "approve", "denied": "deny", "done": "approve"}
    approvals = {
        key: ask(key, "send", {"to": "ada@example.com", "body": key}, answer)
        for key, answer in answers.items()
    }
    approvals["request"] = ask("request", "use", {"text": "héllo"})
    return {
        "passphrase": PASSPHRASE,
        "port": PORT,
        "tokens": {role: user.token for role, user in users.items()},
        "tools": {each["name"]: each["digest"] for each in ok(admin.get("/tools"))["items"]},
        "sheet": sheet,
        "order": order,
        "quote": quote,
        "report": report,
        "tainted": source,
        "endorsed_before_taint": endorsed_before_taint,
        "endorsed_after_taint": endorsed_after_taint,
        "approvals": approvals,
        "done": ok(agent.call("send", approvals["done"]["arguments"], key="done")),
    }


def write_database(name, data, url=None):
    server = Server(data, policy=POLICY, database=url)
    try:
        with Api() as api:
            facts = fill(server, api)
    finally:
        server.stop()
    signed = subprocess.check_output([*TOOLCELL, "audit", "checkpoint", *server.options])
    facts["checkpoint"] = json.loads(signed)
    (TARGET / f"{name}.json").write_text(json.dumps(facts, indent=1) + "\n")


def dump_sqlite(file, name):
    with closing(sqlite3.connect(file)) as connection:
        [(mode,)] = connection.execute("PRAGMA journal_mode")
        lines = [f"PRAGMA journal_mode={mode};", *connection.iterdump(), ""]
    (TARGET / name).write_text("\n".join(lines))


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    (folder / "sqlite").mkdir()
    (folder / "sqlite/secret.key").write_text(PASSPHRASE)
    write_database("sqlite", folder / "sqlite")
    subprocess.check_call([*TOOLCELL, "backup", "--data", folder / "sqlite", folder / "backup"])
    dump_sqlite(folder / "sqlite/toolcell.db", "sqlite.sql")
    dump_sqlite(folder / "backup", "backup.sql")

    os.environ["TOOLCELL_SECRET_KEY"] = PASSPHRASE
    postgres = Postgres()
    try:
        url = postgres.new_database()
        write_database("postgresql", folder / "postgresql", url)
        dump = subprocess.check_output(
            [postgres.bin / "pg_dump", "--inserts", "-Ox", url], text=True
        )
    finally:
        postgres.remove()
    # Only the statements: the rest is for psql, or differs between versions of PostgreSQL.
    kept = [
        line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))
    ]
    (TARGET / "postgresql.sql").write_text("\n".join([*kept, ""]))
