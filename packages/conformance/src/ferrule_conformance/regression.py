"""A stored run as a regression test of the agent that made it."""

import copy
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from ferrule import ActionStep, BaseAgent, hookimpl
from ferrule.errors import AgentError, ConfigurationError
from ferrule.stores import Record, RunLog, RunStore, StoredRun, Unstored, open_store
from ferrule.tools import ToolRequest

__all__ = ["replay_run"]

# What the agent is to work out again. The rest is what the model, the tools, the approver and the clock said.
_REDONE = ("task", "provided", "block", "pause", "step", "end", "plugin_state")
_VARYING = re.compile(r" at 0x[0-9a-fA-F]+|/ferrule-\w+/|(?<=<block )\d+")


def replay_run(agent: BaseAgent, run_id: str, store: RunStore | str | None = None, **options: Any) -> Any:
    """Run the agent through a finished run's tasks again, and return the last answer.

    Its code, callbacks, checks and plugins run. Replies and tool results come from the records, so no model is asked
    and no tool or sub-agent is called. Raises `AssertionError` at the first step that differs.

    Args:
        store: Where the run is, if not in the agent's own.
        options: For `run`: `output_type`, or `additional_args` that could not be stored.
    """
    if (source := agent.store if store is None else open_store(store)) is None:
        raise ConfigurationError("Say where the run is stored: pass store=, or give the agent one.")
    recorded = source.load(run_id)
    if recorded.state not in ("success", "max_steps_error"):
        raise ConfigurationError(f"The run {run_id!r} is {recorded.state}: only one that has finished can be replayed.")
    twin, given = copy.copy(agent), options.pop("additional_args", None) or {}
    twin.plugins, twin.approver, twin.output_dir = [*agent.plugins, _NothingReal()], None, None
    with twin, closing(source.open(run_id)) as log:
        twin.store = replay = _ReplayStore(log)
        failure: Exception | None = None
        try:
            for task in (each.data for each in log.records if each.kind == "task" and "/" not in each.key):
                if hasattr(twin, "action_format"):  # the replies are in that one
                    twin.action_format = task.get("setup", {}).get("action_format", "text")
                values = task["variables"].items()
                variables = {name: given[name] if isinstance(value, Unstored) else value for name, value in values}
                wanted = {"images": task["images"], "additional_args": variables, "max_steps": task["max_steps"]}
                answer = twin.run(task["task"], reset=False, run_id=run_id, **wanted | options)
        except (AssertionError, AgentError) as error:
            failure = error
        _compare(recorded, replay, failure)
        return answer


class _NothingReal:
    @hookimpl
    def wrap_model_call(self) -> Generator[Any, Any, Any]:
        yield from ()
        raise AssertionError("The agent asked the model something that the stored run did not.")

    @hookimpl
    def wrap_tool_call(self, call: ToolRequest) -> Generator[Any, Any, Any]:
        yield from ()
        raise AssertionError(f"The agent called {call.tool.name}, which the stored run did not do there.")


class _ReplayStore(RunStore, RunLog):
    """Holds a run's recorded effects but none of its steps, so that each step is taken again and finds its answers."""

    def __init__(self, source: RunLog) -> None:
        self._source = source
        self.written: list[Record] = []
        self._effects = list(_effects_among(source.records))
        self._new_blobs: dict[str, bytes] = {}

    def open(self, run_id: str) -> RunLog:
        self.records = [*self._effects, *self.written]
        return self

    def close(self) -> None:
        pass

    def append(self, record: Record) -> None:
        self.written.append(replace(record, data=copy.copy(record.data)))

    def digest(self, value: Any) -> str:
        return self._source.digest(value)

    def put_blob(self, digest: str, data: bytes) -> None:
        self._new_blobs[digest] = data

    def has_blob(self, digest: str) -> bool:
        return digest in self._new_blobs or self._source.has_blob(digest)

    def get_blob(self, digest: str) -> bytes:
        return self._new_blobs.get(digest) or self._source.get_blob(digest)


def _effects_among(records: Sequence[Record]) -> Iterator[Record]:
    for record in records:
        if record.kind not in _REDONE:
            left_out = ("plugin_state", "snapshot", "output") if record.kind == "ran" else ("plugin_state",)
            yield replace(record, data={name: value for name, value in record.data.items() if name not in left_out})


def _compare(recorded: StoredRun, replay: _ReplayStore, failure: Exception | None) -> None:
    if replay.written:
        before, now = (dict(_steps(run, replay)) for run in (recorded, StoredRun(recorded.run_id, replay.written)))
        own = [] if failure else [place for place in before if " of " not in place]
        for place in dict.fromkeys([*now, *own]):
            old, new = before.get(place), now.get(place)
            if old is None or new is None:
                raise AssertionError(f"{place} is {'new' if old is None else 'missing'}.") from failure
            for what in old:
                if old[what] != new[what]:
                    raise AssertionError(f"{place} has other {what}.\nWas: {old[what]}\nNow: {new[what]}") from failure
    if failure:
        raise AssertionError(f"The run {recorded.run_id!r} no longer goes as it did. {failure}") from failure


def _steps(run: StoredRun, log: RunLog, owner: str = "") -> Iterator[tuple[str, dict[str, str]]]:
    for call, child in sorted(run.children().items()):
        yield from _steps(child, log, f" of the team member {call}{owner}")
    for number, step in enumerate((each for each in run.steps if isinstance(each, ActionStep)), 1):
        texts = {"code": step.code_action, "observations": step.observations, "errors": step.error}
        seen = {what: _VARYING.sub("", str(text or "")) for what, text in texts.items()}
        answer = f"{str(step.action_output)[:200]} (digest {log.digest(step.action_output)[:12]})"
        yield f"Step {number}{owner}", seen | {"answers": _VARYING.sub("", answer) if step.is_final_answer else ""}
