"""Answer questions from a database. The connection stays on the host: code in the sandbox only calls the tool."""

import csv
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from ferrule import CodeAgent, Model

READ_ONLY = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}


def open_sales() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE sales (date TEXT, region TEXT, product TEXT, units INTEGER, revenue INTEGER)")
    with Path(__file__).with_name("sales.csv").open(newline="") as file:
        database.executemany(
            "INSERT INTO sales VALUES (:date, :region, :product, :units, :revenue)", csv.DictReader(file)
        )
    # The model writes the SQL, so the database itself must refuse changes.
    database.set_authorizer(lambda action, *_: sqlite3.SQLITE_OK if action in READ_ONLY else sqlite3.SQLITE_DENY)
    return database


def main(model: Model | str) -> Any:
    with closing(open_sales()) as database:

        def query(sql: str) -> list[tuple[Any, ...]]:
            """Run a SQLite SELECT on the table sales(date, region, product, units, revenue). Gives up to 100 rows."""
            return database.execute(sql).fetchmany(100)

        with CodeAgent(tools=[query], model=model) as agent:
            return agent.run("Which product sold the most units?")


if __name__ == "__main__":
    print(main(os.environ.get("FERRULE_MODEL", "local")))
