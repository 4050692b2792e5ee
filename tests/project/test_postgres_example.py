"""examples/postgres, on a real database: the agent gets its answer, and can change nothing."""

import os
import subprocess
import sys
from pathlib import Path

import psycopg

from support.cli import Shell
from support.server import ok, refused

EXAMPLE = Path(__file__).parents[2] / "examples" / "postgres"
PASSWORD = "canary-reader-password"
REFUSED = {
    "DELETE FROM orders": "syntax error",
    "SELECT 1; COMMIT; DELETE FROM orders": "multiple commands",
    "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone": "data-modifying",
    "SELECT wipe()": "read-only transaction",
    "SELECT set_config('transaction_read_only', 'off', true), wipe()": "before any query",
    "SELECT * FROM cards": "permission denied",
    "SELECT set_config('statement_timeout', '0', false), pg_sleep(20)": "statement timeout",
}


def test_the_agent_repairs_its_query_and_can_only_read(postgres, admin, agent):
    url = postgres.new_database()
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute((EXAMPLE / "shop.sql").read_text())
        owner.execute(f"ALTER ROLE sales_reader PASSWORD '{PASSWORD}'")
        owner.execute(  # what the role alone would not stop
            "CREATE FUNCTION wipe() RETURNS void SECURITY DEFINER LANGUAGE sql "
            "AS 'DELETE FROM orders'"
        )
    reader_url = f"postgresql://sales_reader:{PASSWORD}@{url.partition('@')[2]}"
    at = {"TOOLCELL_URL": str(admin.base_url)}
    Shell(EXAMPLE, **at, TOOLCELL_TOKEN=admin.token).run("push", "sales", "--as", "admin")

    def configure(**values):
        ok(admin.patch("/admin/packages/sales/settings", json={"values": values}))

    def failure(sql):
        reply = agent.call("sales_query", {"sql": sql})
        assert PASSWORD not in reply.text and "127.0.0.1" not in reply.text
        return refused(reply, "execution_failed")["message"]

    configure(database_url=reader_url)
    env = os.environ | at | {"TOOLCELL_TOKEN": agent.token}
    printed = subprocess.check_output([sys.executable, EXAMPLE / "run.py"], env=env, text=True)
    _, error, answer = printed.splitlines()
    assert error.startswith('error: column "totalcents" does not exist. Perhaps you meant')
    assert answer == "answer: south, with 150.50"

    configure(seconds=1)
    for sql, why in REFUSED.items():
        assert why in failure(sql)
    assert "[secret]" in failure(f"SELECT '{reader_url}'::int")
    counted = ok(agent.call("sales_query", {"sql": "SELECT count(*) FROM orders"}))
    assert counted["result"]["rows"] == [[4]]

    configure(database_url=reader_url.replace(PASSWORD, f"{PASSWORD}-wrong"))
    assert failure("SELECT 1").startswith("The tool failed. Its author or an admin can see why")
