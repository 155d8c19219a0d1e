"""One namespace's memories. Every statement that reaches a memory is here, and each names the namespace."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from ferrule_tools_recall import _words


@dataclass(frozen=True)
class Memory:
    """One remembered fact."""

    id: int
    text: str
    created: datetime


@dataclass
class MemoryTable:
    """Valid for one transaction."""

    database: sqlite3.Connection
    namespace: str

    def add(self, text: str) -> int:
        digest = hashlib.sha256(text.encode()).digest()
        if known := self._select("id", "AND digest = ?", digest).fetchone():
            return int(known[0])
        insert = "INSERT INTO memories (namespace, digest, text, created) VALUES (?, ?, ?, ?)"
        added = self.database.execute(insert, (self.namespace, digest, text, time.time())).lastrowid
        assert added is not None
        index = "INSERT INTO words (rowid, scope, terms) VALUES (?, ?, ?)"
        self.database.execute(index, (added, self._scope, _words.terms(text)))
        return added

    def remove(self, ids: Iterable[int]) -> int:
        own = [(memory.id,) for memory in self.get(ids)]
        self.database.executemany("DELETE FROM words WHERE rowid = ?", own)
        self.database.executemany("DELETE FROM memories WHERE id = ?", own)
        if own:  # until its parts are merged, the index keeps the words of deleted rows
            self.database.execute("INSERT INTO words (words) VALUES ('optimize')")
        return len(own)

    def ids(self) -> list[int]:
        """The newest first."""
        return [found for (found,) in self._select("id", "ORDER BY id DESC")]

    def get(self, ids: Iterable[int]) -> list[Memory]:
        """In the order given, without those of other namespaces."""
        rows = self.database.execute(
            "SELECT memories.id, text, created FROM json_each(?) AS wanted"
            " CROSS JOIN memories ON memories.id = wanted.value WHERE namespace = ? ORDER BY wanted.key",
            (json.dumps(list(ids)), self.namespace),
        )
        return [Memory(found, text, datetime.fromtimestamp(created, UTC)) for found, text, created in rows]

    def matching(self, query: str, limit: int) -> list[int]:
        """The best first by BM25, and of equals the newest."""
        if not (words := _words.any_word_of(query)):
            return []
        rows = self.database.execute(
            "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 0, 1), rowid DESC LIMIT ?",
            (f"scope: {self._scope} AND terms: ({words})", limit),
        )
        return [found for (found,) in rows]

    def without_vector(self, model: str) -> list[int]:
        missing = "AND NOT EXISTS (SELECT 1 FROM vectors WHERE vectors.id = memories.id AND model = ?)"
        return [found for (found,) in self._select("id", missing, model)]

    def add_vectors(self, model: str, vectors: Iterable[tuple[int, bytes]]) -> None:
        """That of a memory which has been forgotten in the meantime is left out."""
        self.database.executemany(
            "INSERT OR IGNORE INTO vectors SELECT id, ?, ? FROM memories WHERE namespace = ? AND id = ?",
            ((model, vector, self.namespace, owner) for owner, vector in vectors),
        )

    def vectors(self, model: str) -> Iterator[tuple[int, bytes]]:
        query = "SELECT id, vector FROM memories JOIN vectors USING (id) WHERE namespace = ? AND model = ?"
        return self.database.execute(query, (self.namespace, model))

    @property
    def _scope(self) -> str:
        """The namespace as one indexed word, so that a search ranks no other's rows. Digits are never stemmed."""
        return str(int.from_bytes(hashlib.sha256(self.namespace.encode()).digest()[:12]))

    def _select(self, columns: str, rest: str, *parameters: object) -> sqlite3.Cursor:
        query = f"SELECT {columns} FROM memories WHERE namespace = ? {rest}"
        return self.database.execute(query, (self.namespace, *parameters))
