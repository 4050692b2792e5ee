"""SQLite and DuckDB. The tools are model-written."""

from pathlib import Path

from jobs import ANYTHING, Sample, job

DB, CSV = Sample("shop.db"), Sample("sales.csv")


@job([{"region": "South", "units": 24}], file=DB)
def best_region(file: Path) -> list[dict]:
    import sqlite3

    connection = sqlite3.connect(file)
    connection.row_factory = sqlite3.Row
    query = "select region, sum(units) as units from sales group by 1 order by 2 desc limit 1"
    return [dict(row) for row in connection.execute(query)]


@job({"sales": 5}, file=Sample("app.db"))
def table_sizes(file: Path) -> dict[str, int]:
    import sqlite3

    with sqlite3.connect(file) as db:
        tables = [name for (name,) in db.execute("select name from sqlite_master")]
        return {name: db.execute(f"select count(*) from {name}").fetchone()[0] for name in tables}


@job(48, file=Sample("app.db"))
def read_only_total(file: Path) -> int:
    import sqlite3

    import pandas as pd

    connection = sqlite3.connect(f"file:{file}?mode=ro", uri=True)
    return int(pd.read_sql("select units from sales", connection).units.sum())


@job(3, {"shop.db": "'Widget',10,5.0"}, file=DB)
def double_prices(file: Path) -> int:
    import sqlite3

    with sqlite3.connect(file) as db:
        return db.execute("update sales set price = price * 2 where product = 'Widget'").rowcount


@job(5, {"sales.db": "'East'"}, file=CSV)
def csv_to_sqlite(file: Path) -> int:
    import sqlite3

    import pandas as pd

    connection = sqlite3.connect("sales.db")
    count = pd.read_csv(file).to_sql("sales", connection, index=False)
    connection.close()
    return count


@job(1, {"todo.db": "Buy milk"}, task="Buy milk")
def add_task(task: str) -> int:
    import sqlite3

    db = sqlite3.connect("todo.db")
    db.execute("pragma journal_mode=wal")
    db.execute("create table if not exists tasks (id integer primary key, text)")
    cursor = db.execute("insert into tasks (text) values (?)", (task,))
    db.commit()
    return cursor.lastrowid


@job("ok", {"copy.db": "'North'"}, file=DB)
def back_up(file: Path) -> str:
    import sqlite3

    source, copy = sqlite3.connect(file), sqlite3.connect("copy.db")
    source.backup(copy)
    copy.execute("vacuum")
    return copy.execute("pragma integrity_check").fetchone()[0]


@job([["Gadget", 10], ["Widget", 38]], file=CSV)
def duckdb_on_csv(file: Path) -> list:
    import duckdb

    return duckdb.sql(f"select product, sum(units) from '{file}' group by 1 order by 1").fetchall()


@job([{"n": 5}], file=Sample("shop.duckdb"))
def duckdb_file(file: Path) -> list[dict]:
    import duckdb

    with duckdb.connect(str(file)) as db:
        return db.sql("select count(*) as n from sales").df().to_dict("records")


@job(ANYTHING, {"north.parquet": "North,Gadget"}, file=Sample("sales.parquet"))
def duckdb_export(file: Path) -> str:
    import duckdb

    duckdb.sql(f"copy (from '{file}' where region = 'North') to 'north.parquet'")
    return str(Path("north.parquet").resolve())


@job(None, {"store.duckdb": "sales"}, file=CSV)
def duckdb_load(file: Path) -> None:
    import duckdb

    db = duckdb.connect("store.duckdb")
    db.execute("create table sales as from read_csv_auto(?)", [str(file)])
    db.close()


@job("2024-06-01 14:00:00")
def duckdb_time_zone() -> str:
    import duckdb

    query = "select (timestamptz '2024-06-01 12:00:00+00' at time zone 'Europe/Paris')::text"
    return duckdb.sql(query).fetchall()[0][0]
