"""A conversation's label: the sources of the untrusted text that has entered it.

It is plugin state, which is stored in the same record as the text, and is no part of what compaction rewrites.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.runs import Run

MAX_SOURCES = 5

_STATE = "injection_guard"
_OTHERS = "others"
_UNWATCHED = "steps that were taken without the guard"
_writing = threading.Lock()


def callers(run: Run) -> Iterator[Run]:
    """The run and those that it was started from, also inside a tool. Its task comes from them, and its answer goes."""
    caller: Run | None = run
    while caller:
        yield caller
        caller = caller.manager or caller.outer


def begin(run: Run) -> None:
    """A conversation is clean only if the guard has seen all of it."""
    if not run.manager:
        state = run.plugin_state(_STATE)
        has_seen_all = state.get("watched", False) and state["start"] >= run.start_number - 1
        state.update(watched=has_seen_all or not run.has_history, start=run.start_number)
    for source in sources(run):
        add(run, source)


def add(run: Run, source: str) -> None:
    with _writing:
        for state in (each.plugin_state(_STATE) for each in callers(run)):
            if source not in (known := state.get("sources", [])):
                known = [*known, source]
                state["sources"] = known if len(known) <= MAX_SOURCES else [known[0], _OTHERS, *known[3:]]


def sources(run: Run) -> list[str]:
    """The first and the latest. There are none if the run is clean."""
    states = [each.plugin_state(_STATE) for each in callers(run)]
    found = [source for state in states for source in state.get("sources", ())]
    if not all(state.get("watched") for state in states):
        found.append(_UNWATCHED)
    return list(dict.fromkeys(found))
