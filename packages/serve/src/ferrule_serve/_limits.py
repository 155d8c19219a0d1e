"""How much the server takes on."""

from dataclasses import dataclass, field, fields
from typing import Any

from ferrule.utils import require_count


def _limit(default: int, meaning: str, minimum: int = 1) -> Any:
    return field(default=default, metadata={"help": meaning, "minimum": minimum})


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The server's size and concurrency limits. docs/http-api.md says what happens past each."""

    body_bytes: int = _limit(1_000_000, "the size of a JSON body, or of a task")
    upload_bytes: int = _limit(50_000_000, "the size of all the files attached to one run", 0)
    upload_files: int = _limit(100, "the files attached to one run", 0)
    running_per_user: int = _limit(4, "one user's runs in progress")
    queued_per_user: int = _limit(16, "one user's runs that wait behind those", 0)
    streams_per_user: int = _limit(32, "one user's open event streams, on each server")
    queued: int = _limit(1000, "all users' runs that wait for a worker or a sandbox")
    running: int = _limit(100, "the runs in progress in each process")
    sandboxes: int = _limit(8, "the same, for an agent that has a sandbox")
    idle_sandboxes: int = _limit(8, "the sandboxes that each process keeps for paused runs", 0)
    shutdown_seconds: int = _limit(25, "the time that calls under way get after SIGTERM", 0)

    def __post_init__(self) -> None:
        for each in fields(self):
            require_count(each.name, getattr(self, each.name), minimum=each.metadata["minimum"])
