"""A run's view of its stored records. Without a store it finds nothing and writes nothing."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from itertools import count, takewhile
from typing import Any, NamedTuple, TypeVar

from ferrule.approvals import ActionRequest, Verdict
from ferrule.flow import Call, Flow
from ferrule.runs._plugin_state import PluginState
from ferrule.snapshots import Snapshot
from ferrule.stores import Record, RunLog
from ferrule.stores._records import (
    DecisionRecord,
    PauseRecord,
    RecordData,
    ReplyRecord,
    StartRecord,
    StepRecord,
    TaskRecord,
)

R = TypeVar("R", bound=RecordData)

_CALL = re.compile(r"((?:.*/)?\d+)\.call(\d+)(?:\.answer)?")


class Bookmark(NamedTuple):
    """Where an agent's records ended. If the `last` one's key and time are still those, nobody has added to them."""

    last: tuple[str, float] | None
    length: int
    position: int
    plugin_state: PluginState


class Journal:
    """Keys are "<scope><position>.<name>". `position` counts the agent's tasks and finished steps, so the step that
    was under way at a crash finds its own records again.

    Attributes:
        waiting: The requests at which this process has paused, by their keys.
        decided: Those of an earlier pause that this resume brings a verdict on.
        snapshots: Those of the current task, stored or not, each with its agent's scope.
    """

    def __init__(self, log: RunLog | None = None, after: "Bookmark | None" = None) -> None:
        """`after` stands for the records that the log has skipped."""
        self.log = log
        self.records: Sequence[Record] = log.records if log else ()  # those from before this process took the run
        self.plugin_state = after.plugin_state if after else PluginState(self.records)
        self.waiting: dict[str, ActionRequest] = {}
        self.decided: list[tuple[ActionRequest, Verdict]] = []
        self.snapshots: list[tuple[str, Snapshot]] = []
        self._marks = [(record.key, record.time) for record in self.records if record.kind != "blob"]
        self._decisions: dict[str, DecisionRecord] = {}
        self._earlier = {(record.kind, record.key): record for record in self.records}
        self._call_numbers: dict[str, dict[int, int]] = {}
        for index, call in enumerate(filter(None, (_CALL.fullmatch(record.key) for record in self.records))):
            self._call_numbers.setdefault(call[1], {})[int(call[2])] = index
        self._new_starts: dict[str, list[Record]] = {}  # of the steps that are under way, by their keys
        self._writing = threading.Lock()
        self.scope = ""
        self.position = after.position if after else len(self.history())

    def bookmark(self) -> "Bookmark":
        last = next((mark for mark in reversed(self._marks) if mark[0].startswith(self.scope)), None)
        return Bookmark(
            last, (self.log.skipped if self.log else 0) + len(self._marks), self.position, self.plugin_state
        )

    def key(self, name: str = "") -> str:
        return f"{self.scope}{self.position}.{name}" if name else f"{self.scope}{self.position}"

    def at(self, position: int) -> "Journal":
        view = copy(self)
        view.position = position
        return view

    def below(self, name: str) -> "Journal":
        """The journal of the sub-agent that the call `name` starts."""
        view = copy(self)
        view.scope = self.key(name) + "/"
        view.position = len(view.history())
        return view

    def once(self, kind: type[R], name: str, work: Any, reuse: Callable[[R], bool] | None = None) -> Flow[R]:
        """The record from before a restart, if there is one to `reuse`; else the one that `work` gives, now written."""
        if (earlier := self.find(kind, name)) is not None and (reuse is None or reuse(earlier)):
            return earlier
        record: R = yield from work
        yield from self.write(record, name)
        return record

    def find(self, kind: type[R], name: str = "") -> R | None:
        """What was recorded here before a restart."""
        data = self.get(kind.kind, name)
        return None if data is None else kind.load(data)

    def numbered(self, kind: type[R], name: str) -> Iterator[R]:
        """The records `name`1, `name`2 and so on."""
        numbers = count(1)
        while (record := self.find(kind, f"{name}{next(numbers)}")) is not None:
            yield record

    def call_numbers(self) -> list[int]:
        """Those of this step's calls that have a record, in the order in which they ended."""
        last_records = self._call_numbers.get(self.key(), {})
        return sorted(last_records, key=last_records.__getitem__)

    def starts(self) -> list[StartRecord]:
        """Of the calls that this step has begun, before a restart and since."""
        own = (each for each in self.records if each.kind == StartRecord.kind and each.key.startswith(f"{self.key()}."))
        records = {each.key: each for each in (*own, *self._new_starts.get(self.key(), ()))}
        return [StartRecord.load(each.data) for each in records.values()]

    def write(self, record: RecordData, name: str = "") -> Flow[None]:
        if self.log:
            yield from self.put(record.kind, name, **record.dump())

    def advance(self, make_record: Callable[[], TaskRecord | StepRecord]) -> Flow[None]:
        """Record a task or a finished step, and move on to the next position."""
        if self.log:
            yield from self.write(make_record())
        self._new_starts.pop(self.key(), None)
        self.position += 1

    def decide(self, key: str, verdict: Verdict) -> None:
        """Hold the verdict on the pause at `key`. It is recorded only once the run has come back there, so that it can
        be given again if the resume fails on the way."""
        pause = PauseRecord.load(self._earlier[PauseRecord.kind, key].data)
        self._decisions[key] = DecisionRecord(**vars(pause), verdict=verdict)

    def take_decision(self, name: str) -> DecisionRecord | None:
        return self._decisions.pop(self.key(name), None)

    def at_start_of_step(self) -> AbstractContextManager[None]:
        """Plugins that are asked again what a resumed step offers must see the state that they first saw."""
        if (reply := self._earlier.get((ReplyRecord.kind, self.key("action")))) is None:
            return nullcontext()
        return self.plugin_state.as_of([*takewhile(lambda record: record is not reply, self.records), reply])

    def save_plugin_state(self) -> Flow[None]:
        """Every record carries the state that has changed. This is for when no record is about to be written."""
        if self.log and self.plugin_state.has_changed():
            yield from self.put("plugin_state")

    def get(self, kind: str, name: str = "") -> dict[str, Any] | None:
        record = self._earlier.get((kind, self.key(name))) if self._earlier else None
        return record.data if record else None

    def put(self, kind: str, name: str = "", /, **data: Any) -> Flow[None]:
        return self._append(Record(kind, self.key(name), data))

    def history(self) -> list[Record]:
        """The tasks and finished steps, each at the index of its position."""
        entries: list[Record] = []
        while self._earlier:
            key = f"{self.scope}{len(entries)}"
            if not (entry := self._earlier.get((TaskRecord.kind, key)) or self._earlier.get((StepRecord.kind, key))):
                break
            entries.append(entry)
        return entries

    def since(self, first: Record) -> list[Record]:
        """The records of this agent and those below it, from `first` on."""
        start = next(index for index, record in enumerate(self.records) if record is first)
        return [record for record in self.records[start:] if record.key.startswith(self.scope)]

    def digest(self, value: Any) -> str:
        return self.log.digest(value) if self.log else ""

    def _append(self, record: Record) -> Flow[None]:
        def append(log: RunLog) -> None:
            with self._writing, self.plugin_state.saved_in(record):  # in one turn, or older state could land later
                log.append(record)
                self._marks.append((record.key, record.time))
                if record.kind == StartRecord.kind:
                    self._new_starts.setdefault(self.key(), []).append(record)

        if self.log:
            # With `cancel`, the driver waits for the write even when stopped: the log is closed right afterwards.
            yield from Call(append, self.log, cancel=lambda: None)
