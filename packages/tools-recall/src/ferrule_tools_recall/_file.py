"""The SQLite file: its tables, its format number and its failures."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ferrule.errors import StoreError

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"FeRe")
BUSY_SECONDS = 10

_SCHEMA = (
    # AUTOINCREMENT: an id that an old conversation holds must never come to mean another memory.
    "CREATE TABLE memories (id INTEGER PRIMARY KEY AUTOINCREMENT, namespace TEXT NOT NULL, digest BLOB NOT NULL,"
    " text TEXT NOT NULL, created REAL NOT NULL, UNIQUE (namespace, digest))",
    "CREATE VIRTUAL TABLE words USING fts5 (scope, terms,"
    " tokenize = \"porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'\")",
    "CREATE TABLE vectors (id INTEGER NOT NULL REFERENCES memories ON DELETE CASCADE, model TEXT NOT NULL,"
    " vector BLOB NOT NULL, PRIMARY KEY (id, model))",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)

# Like the run store's, but the fixes differ, and neither package requires the other.
_DAMAGED = "is damaged ({}): restore it from a backup, or name a new file"
_FOREIGN = "does not hold Ferrule's memories ({}): check the path, or name a new file"
_FORBIDDEN = "cannot be opened or written ({}): check its path and its permissions"
_FULL = "cannot be written ({}): free some space on its disk"
_PROBLEMS = {
    "BUSY": "is locked by another program ({}): let that finish, then try again",
    "NOTADB": _FOREIGN,
    "FULL": _FULL,
    "IOERR": "cannot be read or written ({}): check that its disk is not full",
    "CANTOPEN": _FORBIDDEN,
    "PERM": _FORBIDDEN,
    "READONLY": _FORBIDDEN,
}


@contextmanager
def transaction(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """A connection of its own, so that threads and forks share nothing. Only writing creates the file."""
    try:
        if write:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                path.touch(0o600, exist_ok=False)
        with closing(_begin(path, write)) as database:
            yield database
            database.commit()
    except (OSError, sqlite3.Error) as error:
        raise _failure(path, _diagnose(path, error), error) from error


def _diagnose(path: Path, error: Exception) -> str:
    if os.path.isdir(path):
        return "is a directory, not a database: add a file name to its path, such as memories.db"
    if os.path.exists(path) and not os.path.isfile(path):
        return "is a device, pipe or socket, not a database: name a regular file"
    if any(map(os.path.isfile, path.parents)):
        return "has a file where its path needs a directory: correct the path"
    if isinstance(error, OSError):
        return _FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else _FORBIDDEN
    return _PROBLEMS.get(getattr(error, "sqlite_errorname", "_").split("_")[1], _DAMAGED)


def _begin(path: Path, write: bool) -> sqlite3.Connection:
    database = sqlite3.connect(
        path if write or path.exists() else ":memory:", timeout=BUSY_SECONDS, isolation_level=None
    )
    try:
        database.executescript("PRAGMA trusted_schema = OFF; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON")
        database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        if _is_blank(database, path):
            if not write:  # nothing has been remembered yet, so search empty tables
                database.close()
                database = sqlite3.connect(":memory:", isolation_level=None)
            for statement in _SCHEMA:
                database.execute(statement)
    except BaseException:
        database.close()
        raise
    return database


def _is_blank(database: sqlite3.Connection, path: Path) -> bool:
    """Raises `StoreError` if the file holds anything but memories of this format."""
    application, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return True
    if application != APPLICATION_ID:
        raise _failure(path, _FOREIGN, "it is another database")
    if version > FORMAT:
        raise _failure(path, "has {}: upgrade Ferrule", f"the newer format {version}, not {FORMAT}")
    return False


def _failure(path: Path, problem: str, reason: object) -> StoreError:
    return StoreError(f"The file {path} {problem.format(reason)}.")
