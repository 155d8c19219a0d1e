"""Decides a command's connections, on its own thread: the list, the replay log, then the run's reviewers."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import InvalidStateError
from contextlib import closing, suppress
from typing import Any, TypeAlias

from ferrule.errors import ReplayStopped, ToolDenied
from ferrule.events import NetworkConnection
from ferrule.executors import ConnectionRequest, ReplayEntries
from ferrule_sandbox._gateway import Gateway, Waiting
from ferrule_sandbox._steps import OnConnection, Step, Stopped
from ferrule_sandbox.guest.replay.recorder import DIVERGED
from ferrule_sandbox.network import Refusal

ConnectionNews: TypeAlias = ConnectionRequest | NetworkConnection | ReplayEntries
Store: TypeAlias = Callable[[list[Any]], Iterable[ReplayEntries]]

# The host's own entries in a replay log. Stored runs hold them, so their form never changes.
_OPENED = ["connection", "opened"]
_OPENED_BY_A_TOOL = ["connection", "opened by a tool"]  # whose call has a record of its own
_RUN_AGAIN = ["connection", "block run again"]

_TRAFFIC = ("unrepeatable socket.",)
_PROGRAMS = ("program ", "unrepeatable os.", "unrepeatable subprocess.")
_MAX_NOTES = 5


class Connections:
    """`has_outputs` if the code may change files outside its sandbox."""

    def __init__(self, gateway: Gateway, step: Step, has_outputs: bool) -> None:
        self._gateway, self._step, self._has_outputs = gateway, step, has_outputs
        self.notes: dict[str, None] = {}
        self._is_replay = bool(step.command.get("replayed") or (step.replay_log and step.replay_log.finished))
        self._has_connected = _has_unrecorded_connection(step.entries)

    @property
    def have_news(self) -> bool:
        return bool(self._gateway.news)

    @property
    def has_worker(self) -> bool:
        return self._gateway.is_open

    def begin(self) -> tuple[list[Any], list[Any]]:
        """The replay log for the worker, and what to add to the stored one.

        The worker announces whatever might use the network, and will not do that twice. Here it is known that after
        the last connection none of it did, as when the run paused to ask about one, so that may run again.
        """
        self._gateway.period += 1
        if self._is_replay:
            return self._step.entries, []
        announcements = _TRAFFIC if self._has_outputs else _TRAFFIC + _PROGRAMS
        kept, is_used = [], False
        for entry in reversed(entries := self._step.entries):
            is_used = entry in (_OPENED, _OPENED_BY_A_TOOL) or (is_used and entry != _RUN_AGAIN)
            if is_used or not (entry[0] == "step" and str(entry[1]).startswith(announcements)):
                kept.append(entry)
        return kept[::-1], [_RUN_AGAIN] if len(kept) < len(entries) else []

    def settle(self, store: Store, is_for_a_tool: bool = False) -> Generator[ConnectionNews, Any, None]:
        """Deal with the gateway's news. A connection is in the replay log before it opens."""
        while self._gateway.news:
            news = self._gateway.news.popleft()
            if isinstance(news, NetworkConnection):
                yield from self._report(news)
            elif not news.verdict.cancelled():
                yield from self._decide(news, store, is_for_a_tool)

    def settle_for_tool(self, on_connection: OnConnection) -> list[Any]:
        """The same while a tool works in the sandbox. Returns the entries."""
        entries: list[Any] = []
        settling = self.settle(lambda new: [ReplayEntries(new)], is_for_a_tool=True)
        with closing(settling), suppress(StopIteration):
            news = next(settling)
            while True:
                try:
                    entries.extend(news.entries) if isinstance(news, ReplayEntries) else on_connection(news)
                except ToolDenied as denial:
                    news = settling.throw(denial)
                else:
                    news = next(settling)
        return entries

    def _decide(self, waiting: Waiting, store: Store, is_for_a_tool: bool) -> Generator[ConnectionNews, Any, None]:
        refusal: Refusal | None = Refusal("The code was stopped.")
        try:
            self._gateway.allowed.check(waiting.host, waiting.port)
            if self._is_replay or (self._has_connected and not is_for_a_tool):
                raise Stopped(f"{DIVERGED} it would have used the network a second time.", ReplayStopped)
            yield ConnectionRequest(waiting.host, waiting.port)
            yield from store([_OPENED_BY_A_TOOL if is_for_a_tool else _OPENED])
            refusal = None
        except (Refusal, ToolDenied) as error:
            refusal = Refusal(str(error))
            yield from self._report(NetworkConnection(waiting.host, waiting.port, error=str(error)))
        finally:
            with suppress(InvalidStateError):  # the connection has broken meanwhile
                waiting.verdict.set_exception(refusal) if refusal else waiting.verdict.set_result(self._gateway.period)

    def _report(self, event: NetworkConnection) -> Generator[NetworkConnection, Any, None]:
        if event.error and len(self.notes) < _MAX_NOTES:
            self.notes[event.error] = None
        if not self._is_replay:
            yield event


def _has_unrecorded_connection(entries: list[Any]) -> bool:
    """Whether a replay would make one again. It would not for a program that ended, whose outcome is recorded."""
    running: set[str] = set()
    have_connected: set[str] = set()
    for entry in entries:
        is_a_programs = len(entry) > 1 and str(entry[1]).startswith("program ")
        if is_a_programs and entry[0] == "step":
            running.add(entry[1])
        elif is_a_programs and entry[0] == "read":
            running.discard(entry[1])
            have_connected.discard(entry[1])
        elif entry == _RUN_AGAIN:
            running.clear()
        elif entry == _OPENED:
            if not running:
                return True
            have_connected |= running
    return bool(have_connected)
