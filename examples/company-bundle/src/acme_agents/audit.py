"""Appends a line of JSON for each run, block of code and tool call.

The policy requires this plugin, so an action whose line cannot be written does not run.
"""

import getpass
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from ferrule import hookimpl
from ferrule.events import CodeStarted, Event, RunFinished, RunStarted, ToolFinished, ToolStarted

LOG = Path(sys.prefix, "var/log/acme-agents.jsonl")


@hookimpl
def on_event(event: Event) -> None:
    if details := _details(event):
        origin = {"time": datetime.now(UTC).isoformat(), "user": getpass.getuser(), "run": event.run_id}
        line = json.dumps({**origin, "agent": event.path, "event": type(event).__name__, **details})
        LOG.parent.mkdir(parents=True, exist_ok=True)
        with LOG.open("ab") as log:  # in one write, so that the lines of runs side by side stay whole
            log.write(f"{line}\n".encode())


def _details(event: Event) -> dict[str, Any] | None:
    match event:
        case RunStarted():
            return {"task": event.task}
        case CodeStarted():
            return {"code": event.code}
        case ToolStarted():
            return {"span": event.span, "tool": event.name, "arguments": repr(event.arguments)}
        case ToolFinished():
            return {"span": event.span, "error": event.error and str(event.error)}
        case RunFinished():
            return {"state": event.state, "tokens": event.token_usage.total_tokens}
    return None
