"""An agent cleans, joins, charts and reports on a messy 50 MB export, in five turns.

    TOOLCELL_TOKEN=$(toolcell token create --role host --name app) python run.py

The host puts the files in a session's folder. The model's turns are scripted, in `turns/`, and go
through `/dispatch` as its function calls would. It makes no tool, and sees only a few rows.
"""

import json
from pathlib import Path

from made_up import customers, orders

from toolcell.client import Client


def main() -> None:
    with Client() as host:
        session = host.open_session()
        host.upload(orders(), "orders.csv", flow="fluid", session=session)
        host.upload(customers(), "customers.csv", session=session)

        with Client(token=session.token) as agent:
            for turn in sorted(Path(__file__).with_name("turns").glob("*.py")):
                reply = agent.dispatch("toolcell", {"action": "run", "code": turn.read_text()})
                if not reply["ok"]:
                    raise SystemExit(f"{reply.get('stdout', '')}{reply['error']['message']}")
                print(f"--- {turn.stem}: a reply of {len(json.dumps(reply))} characters")
                print(f"{reply['stdout']}{reply['result']}")

        for file in host.folder(session):
            if file.path in ("revenue.png", "report.md"):
                host.download(file, file.path)
                print(f"{file.path} has the labels {', '.join(file.labels)}")
        host.end_session(session.id)


if __name__ == "__main__":
    main()
