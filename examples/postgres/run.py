"""An agent answers a question from PostgreSQL, and repairs its query from the database's error.

    psql shop -f shop.sql -c '\\password sales_reader'
    toolcell push sales --as admin
    toolcell package set sales --secret database_url --as admin  # postgresql://sales_reader:...
    TOOLCELL_TOKEN=$(toolcell token create --role agent --name analyst) python run.py

A cell has no network, so the engineer's own tool, sales/tools/query.py, runs the SQL. The agent's
turns are scripted, and it never sees the URL.
"""

import re

from toolcell.client import Client, ToolFailed

QUESTION = "Which region spent the most in 2026?"
FIRST_TRY = """
    SELECT region, round(sum(totalcents) / 100.0, 2) AS spent
    FROM orders JOIN customers ON customers.id = customer_id
    WHERE placed_on >= '2026-01-01' AND placed_on < '2027-01-01'
    GROUP BY region ORDER BY spent DESC
"""


def repaired(sql: str, message: str) -> str:
    """What a model would do with: column "a" does not exist. Perhaps you meant ... "t.b"."""
    wrong, right = re.findall(r'"([\w.]+)"', message)
    return sql.replace(wrong, right)


def main() -> None:
    print(f"question: {QUESTION}")
    with Client() as agent:
        try:
            answer = agent.call("sales_query", {"sql": FIRST_TRY})
        except ToolFailed as error:
            print(f"error: {error.message}")
            answer = agent.call("sales_query", {"sql": repaired(FIRST_TRY, error.message)})
    region, spent = answer.result["rows"][0]
    print(f"answer: {region}, with {spent}")


if __name__ == "__main__":
    main()
