"""The records and values that the parts of the store suite share."""

from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

from ferrule.stores import Record, RunStore

Connect = Callable[[], RunStore]

PATIENCE = 60
VALUES = {
    "plain": [None, True, 0, -1.5, "", {"a": []}],
    "awkward text": "nul \0, half a pair \ud800, '; DROP TABLE runs; -- %s ? 🦀\r\n",
    "large numbers": [2**200, float("inf"), Decimal("0.10")],
    "containers": [(1, 2), {3}, frozenset({4}), {(5, 6): b"\x00\xff"}, {1: "a", "1": "b"}],
    "time": datetime(2026, 3, 29, 1, 30, tzinfo=UTC),
    "look-alikes": [{"$": "set", "v": [1]}, {"__class__": "os.system"}],
    "long": "x" * 1_000_000,
}


def task(text: str = "Pay.", at: float = 1.0) -> Record:
    return Record("task", "0", {"task": text}, at)


def write(store: RunStore, run_id: str, *records: Record) -> None:
    with closing(store.open(run_id)) as log:
        for record in records:
            log.append(record)
