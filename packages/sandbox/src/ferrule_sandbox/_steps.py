"""A command for a worker, with what is kept to repeat it in another."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ferrule.errors import InterpreterError
from ferrule.events import NetworkConnection
from ferrule.executors import ConnectionRequest, PendingResult, ReplayLog

Service: TypeAlias = tuple[list[Any], float]  # with the seconds that it may take
OnConnection: TypeAlias = Callable[[ConnectionRequest | NetworkConnection], None]


@dataclass
class Reply:
    """To the call with this digest. `services` are those that the tool used in the sandbox meanwhile."""

    digest: bytes = b""
    services: list[Service] = field(default_factory=list)
    frame: bytes | None = None
    result: PendingResult | None = None  # until there is a frame
    is_answer: bool = False


@dataclass
class Step:
    """A command, and all that is needed to repeat it without the host's help."""

    command: dict[str, Any]
    timeout: float | None
    replay_log: ReplayLog | None = None
    yields_entries: bool = False
    has_blobs: bool = False
    transfer_seconds: float = 0.0  # for large values, beside `timeout`
    replies: list[Reply] | None = None  # None if they are not kept
    answer: list[Any] = field(default_factory=list)
    logs: str = ""
    recorded: list[Any] = field(default_factory=list)  # replay entries since, if `replies` are kept
    seconds: float = 0.0  # that the worker has spent on it
    on_connection: OnConnection | None = None  # for a service that runs a tool's code

    @property
    def entries(self) -> list[Any]:
        """The whole replay log so far."""
        return [*self.replay_log.entries, *self.recorded] if self.replay_log else []


class Stopped(Exception):
    """The command did not reach its end. `report` is the supervisor's, if it has already undone the command."""

    def __init__(
        self, reason: str, kind: type[InterpreterError] = InterpreterError, report: dict[str, Any] | None = None
    ) -> None:
        super().__init__(reason)
        self.kind = kind
        self.report = report


def invalid_frame() -> Stopped:
    return Stopped("The code wrote something to the sandbox's wire that is not a valid frame.")
