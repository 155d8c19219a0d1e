"""Pickles SQLite connections and cursors that are at rest. One in the middle of its work raises, and is replayed."""

from __future__ import annotations

import gc
import re
from pickle import PicklingError
from typing import Any

from .resources import Reduced

# A connection does not tell whether it was given any of these.
_CUSTOMIZED = re.compile(
    r"(?i)create_(function|aggregate|collation|window)|set_(authorizer|progress|trace)|load_extension|detect_types"
    r"|autocommit|cache=shared|pragma\s+(?!foreign_keys|journal_mode|synchronous)\w+\s*="
)
_OF_A_CONNECTION = ("isolation_level", "row_factory", "text_factory")
_OF_THE_LAST_STATEMENT = ("description", "lastrowid", "rowcount")


def reduce_database(value: Any, source: str) -> Reduced:
    """`source` is all the code that has run."""
    import sqlite3

    is_cursor = isinstance(value, sqlite3.Cursor)
    connection = value.connection if is_cursor else value
    try:
        cursor = connection.cursor()
    except sqlite3.ProgrammingError as error:
        if "closed" not in str(error):
            raise
        cursor = None
    if is_cursor:
        if cursor and any(type(each).__name__ == "Statement" for each in gc.get_referents(value)):
            raise PicklingError("A cursor with rows left cannot be pickled.")
        last = {name: getattr(value, name) for name in _OF_THE_LAST_STATEMENT}
        return _cursor, (connection if cursor else None, last, value.row_factory)
    if cursor is None:
        return _closed_connection, ()
    cursor.row_factory = None
    files = [_text(row[2]) for row in cursor.execute("pragma database_list").fetchall()]
    if connection.in_transaction or len(files) > 1 or _CUSTOMIZED.search(source):
        raise PicklingError(
            "A connection with a transaction, temporary tables or settings of its own cannot be pickled."
        )
    settings = {name: getattr(connection, name) for name in _OF_A_CONNECTION}
    is_empty = not cursor.execute("pragma page_count").fetchall()[0][0]
    content = None if files[0] or is_empty else connection.serialize()
    return _connection, (files[0], content, settings, cursor.execute("pragma foreign_keys").fetchall()[0][0])


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode()


def _connection(path: str, content: bytes | None, settings: dict[str, Any], foreign_keys: int) -> Any:
    import sqlite3

    connection = sqlite3.connect(path or ":memory:", check_same_thread=False)
    if content:
        connection.deserialize(content)
    connection.execute(f"pragma foreign_keys = {foreign_keys:d}")
    for name, setting in settings.items():
        setattr(connection, name, setting)
    return connection


def _closed_connection() -> Any:
    (connection := _connection("", None, {}, 0)).close()
    return connection


def _cursor(connection: Any, last: dict[str, Any], row_factory: Any) -> Any:
    """It tells of the last statement, which no cursor can be told, until it has run another."""
    import sqlite3

    def forgetting(name: str) -> Any:
        def method(cursor: Any, *args: Any) -> Any:
            for attribute in _OF_THE_LAST_STATEMENT:
                if attribute in vars(kind):
                    delattr(kind, attribute)
            return getattr(sqlite3.Cursor, name)(cursor, *args)

        return method

    methods = {name: forgetting(name) for name in ("execute", "executemany", "executescript")}
    kind = type("Cursor", (sqlite3.Cursor,), {**last, **methods, "__module__": "sqlite3"})
    owner = connection or _connection("", None, {}, 0)
    cursor = owner.cursor(kind)
    cursor.row_factory = row_factory
    if connection is None:
        owner.close()
    return cursor
