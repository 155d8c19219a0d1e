"""A run's view of its records. Without a store it finds nothing and writes nothing."""

from collections.abc import Iterator
from copy import copy
from typing import Any

from ferrule.flow import Call, Flow
from ferrule.stores import Record, RunLog


class Journal:
    """Keys are "<scope><position>.<name>". `position` counts the agent's tasks and finished steps, so the step that
    was under way at a crash finds its own records again."""

    def __init__(self, log: RunLog | None = None) -> None:
        self.log = log
        self.scope, self.position = "", 0
        self._earlier = {(record.kind, record.key): record for record in log.records} if log else {}

    def key(self, name: str = "") -> str:
        return f"{self.scope}{self.position}.{name}" if name else f"{self.scope}{self.position}"

    def at(self, position: int) -> "Journal":
        view = copy(self)
        view.position = position
        return view

    def below(self, name: str) -> "Journal":
        """The journal of the sub-agent that the call `name` starts."""
        view = self.at(0)
        view.scope = self.key(name) + "/"
        return view

    def get(self, kind: str, name: str = "") -> dict[str, Any] | None:
        """What an earlier driver of this run recorded here."""
        record = self._earlier.get((kind, self.key(name))) if self._earlier else None
        return record.data if record else None

    def numbered(self, kind: str, name: str) -> Iterator[dict[str, Any]]:
        """The records `name`1, `name`2 and so on."""
        number = 1
        while (data := self.get(kind, f"{name}{number}")) is not None:
            yield data
            number += 1

    def put(self, kind: str, name: str = "", /, **data: Any) -> Flow[None]:
        if self.log:
            yield from self.append(Record(kind, self.key(name), data))

    def append(self, record: Record) -> Flow[None]:
        if self.log:
            # A write is never left behind: the log is closed as soon as the run has wound down.
            yield from Call(self.log.append, record, cancel=lambda: None)

    def remember(self, record: Record) -> Flow[None]:
        """Append a record that this driver must find too."""
        yield from self.append(record)
        self._earlier[record.kind, record.key] = record

    def history(self) -> list[Record]:
        """The tasks and finished steps, each at the index of its position."""
        entries: list[Record] = []
        while self._earlier:
            key = f"{self.scope}{len(entries)}"
            if not (entry := self._earlier.get(("task", key)) or self._earlier.get(("step", key))):
                break
            entries.append(entry)
        return entries

    def since(self, first: Record) -> list[Record]:
        """The records of this agent and those below it, from `first` on."""
        records = self.log.records if self.log else []
        start = next(index for index, record in enumerate(records) if record is first)
        return [record for record in records[start:] if record.key.startswith(self.scope)]

    def digest(self, value: Any) -> str:
        return self.log.digest(value) if self.log else ""
