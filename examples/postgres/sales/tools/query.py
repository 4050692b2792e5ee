from contextlib import closing

import psycopg

MOST_ROWS = 200


class QueryRefused(Exception):
    """An agent sees nothing of a trusted tool's exception but its `public_message`."""

    def __init__(self, error: psycopg.Error) -> None:
        said = (error.diag.message_primary, error.diag.message_hint)
        self.public_message = ". ".join(filter(None, said))
        super().__init__(self.public_message)


def query(sql: str, database_url: str, seconds: float = 5) -> dict:
    """Run one PostgreSQL SELECT on the tables customers and orders, and return up to 200 rows.

    Args:
        sql: The query. information_schema.columns lists the columns.
    """
    # A new connection that is closed without a commit, so no setting, lock or change outlives it.
    limit = f"-c statement_timeout={max(1, round(seconds * 1000))}"
    with closing(psycopg.connect(database_url, options=limit, connect_timeout=5)) as connection:
        connection.read_only = True
        try:
            # A server-side cursor takes one statement, which must be a query, and sends only the
            # rows that are fetched. So there is no `COMMIT; DELETE ...`, and no SQL to parse here.
            with connection.cursor("answer") as cursor:
                rows = cursor.execute(sql).fetchmany(MOST_ROWS + 1)
                columns = [column.name for column in cursor.description]
        except psycopg.Error as error:
            if error.sqlstate is None:  # not the database's answer, and it may name the host
                raise
            raise QueryRefused(error) from error
    return {"columns": columns, "rows": rows[:MOST_ROWS], "more": len(rows) > MOST_ROWS}
