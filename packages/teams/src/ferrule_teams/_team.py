"""What all teams share: an agent's interface, and a turn of one member that is shown, traced and stored."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

from ferrule.agent_types import AgentText, is_image
from ferrule.agents import BaseAgent
from ferrule.errors import ConfigurationError, StoreError
from ferrule.events import ToolCall, ToolFinished, ToolStarted
from ferrule.flow import Flow
from ferrule.memory import ActionStep
from ferrule.runs import Run, RunOptions
from ferrule.stores import Unstored
from ferrule.tools import Tool
from ferrule.usage import Timing
from ferrule.utils import truncate_content
from ferrule_teams._failures import with_real_failures
from ferrule_teams._handover import INPUT, Handover, as_text
from ferrule_teams._members import Function, Member, as_member, name_of
from ferrule_teams._records import TurnRecord

MAX_DEPTH = 20


class Outcome(NamedTuple):
    """`state` is as in `RunResult`."""

    result: Any
    state: str


class Team(BaseAgent):
    """The base class of multi-agent workflows.

    Subclass this, `enlist` the members in the constructor, and implement `work`. The options are those of `BaseAgent`.
    """

    def __init__(self, **options: Any) -> None:
        if options.get("managed_agents"):
            raise ConfigurationError("A team has members, not managed_agents: give those to one of its agents.")
        super().__init__(**options)
        self.depth = 1

    def work(self, run: Run, given: Handover) -> Flow[Any]:
        """Give the members their turns, and return the answer. After a restart this begins again from the top."""
        raise NotImplementedError(f"{type(self).__name__} must implement work.")

    def enlist(self, member: Any, label: str | None = None) -> Member:
        """Check a member, and add it to what is drawn, cleaned up and compared on resuming."""
        enlisted = as_member(member, label or "A member")
        if isinstance(enlisted, Team):
            self.depth = max(self.depth, enlisted.depth + 1)
            if self.depth > MAX_DEPTH:
                raise ConfigurationError(f"Teams nest at most {MAX_DEPTH} deep: list more members in one Pipeline.")
        label = label or name_of(enlisted)
        labels = (f"{label} {number}" for number in count(len(self.managed_agents) + 1))
        while label in self.managed_agents:
            label = next(labels)
        self.managed_agents[label] = enlisted
        return enlisted

    def enlist_all(self, members: Iterable[Any]) -> list[Member]:
        if isinstance(members, str | Mapping | set | frozenset) or not isinstance(members, Iterable):
            raise ConfigurationError(f"Give the members of a {type(self).__name__} as a list.")
        if not (enlisted := [self.enlist(member) for member in members]):
            raise ConfigurationError(f"A {type(self).__name__} needs at least one member.")
        return enlisted

    def turn(
        self,
        run: Run,
        member: Member,
        given: Handover,
        key: str,
        *,
        final: bool = False,
        read: Callable[[Any], Any] | None = None,
    ) -> Flow[Any]:
        """The member's result. One that had finished before a restart is not run again.

        Args:
            key: Names this turn: the same after a restart, and unlike that of any other.
            final: The result may be the team's answer, so an agent is asked for the run's `output_type`.
            read: Makes of the result what is stored and returned.
        """
        result, state = yield from self.outcome(run, member, given, key, final=final, read=read)
        if state != "success" and read is None:
            run.set_state(state)
        return result

    def outcome(
        self,
        run: Run,
        member: Member,
        given: Handover,
        key: str,
        *,
        final: bool = False,
        read: Callable[[Any], Any] | None = None,
    ) -> Flow[Outcome]:
        """As `turn`, but the member's state is returned and does not become the team's."""
        timing = Timing(time.time())
        call = ToolCall(name_of(member), {"task": truncate_content(given.text, 2000)}, run.call_id(key))

        def take_turn() -> Flow[TurnRecord]:
            run.stop.check()
            run.check_winding_down()
            _require_whole(given.value, f"The input of {call.name}")
            yield from run.emit(call)
            started = ToolStarted(call.id, run.parent_span, call.name, {"task": given.text})
            result, state = yield from run.span(started, self._run_member(run, member, given, key, final), _finished)
            result = str(result) if isinstance(result, AgentText) else result
            return TurnRecord(call.name, read(result) if read else result, state)

        earlier = run.recorded(key, TurnRecord)
        record = yield from run.once(key, take_turn(), TurnRecord)
        result = with_real_failures(record.value) if earlier else record.value
        if earlier and final and run.options.answer_shape and isinstance(member, BaseAgent):
            result = run.options.answer_shape.convert(result, "the answer")  # it was stored as plain data
        timing.end_time = time.time()
        step = ActionStep(0, timing, tool_calls=[call], observations=as_text(result), action_output=result)
        with self.monitor.lock:  # branches finish on several threads
            last = run.memory.steps[-1]
            step.step_number = last.step_number + 1 if isinstance(last, ActionStep) else 1
            run.memory.steps.append(step)
        if not earlier:
            yield from run.call_back(step)
            yield from run.emit(step)
        return Outcome(result, record.state)

    def solve(self, run: Run) -> Flow[Any]:
        value = (run.options.additional_args or {}).get(INPUT, run.task)
        answer = yield from self.work(run, Handover(with_real_failures(value) if run.parent else value, run.task))
        run.stop.check()
        _require_whole(answer, "The answer")
        return answer

    def accept(self, order: RunOptions) -> RunOptions:
        """A team also takes a task that is not text, such as the list for a `FanOut`."""
        self._validate()
        task: object = order.task
        if task is None or isinstance(task, str):
            return order
        return replace(order, task=as_text(task), additional_args={**(order.additional_args or {}), INPUT: task})

    def callables(self) -> dict[str, Tool]:
        return {}

    def outline(self) -> dict[str, Any]:
        members = {f"{label} ({name_of(member)})": member.outline() for label, member in self.managed_agents.items()}
        return {"the kind of team": type(self).__name__, "the order of members": list(members), **members}

    def _validate(self) -> None:
        """Raise for what could not be checked in the constructor, here or in a member, before anything runs."""
        for member in self.managed_agents.values():
            if isinstance(member, Team):
                member._validate()

    def _run_member(self, run: Run, member: Member, given: Handover, key: str, final: bool) -> Flow[Outcome]:
        if isinstance(member, Function):
            offered = {"task": run.task, **variables_of(run), **given.keywords}
            return Outcome((yield from member.call(run, key, given.value, offered)), "success")
        options = run.options
        shape = {"output_type": options.output_type, "answer_shape": options.answer_shape} if final else {}
        below = yield from hand_to(run, member, given, key, max_steps=options.max_steps, **shape)
        return Outcome(below.output, below.state)


def variables_of(run: Run) -> dict[str, Any]:
    """The `additional_args` of a team's run, and of those before it in the conversation."""
    return {name: value for name, value in run.agent.state.items() if name != INPUT}


def hand_to(run: Run, member: BaseAgent, given: Handover, key: str, **options: Any) -> Flow[Run]:
    """Delegate with the team's variables and images. `options` are `RunOptions`."""
    variables = variables_of(run)
    if not isinstance(given.value, str) or (isinstance(member, Team) and given.value != given.text):
        variables[INPUT] = given.value
    if clashes := variables.keys() & member.callables().keys():
        raise ConfigurationError(f"The variable {min(clashes)!r} has the name of a tool of {name_of(member)}.")
    shown = [given.value] if is_image(given.value) and not isinstance(member, Team) else []
    images = [*(run.options.images or ()), *shown] or None
    return (yield from run.delegate(member, given.text, key, additional_args=variables, images=images, **options))


def _finished(span: str, outcome: Outcome | None, error: BaseException | None) -> ToolFinished:
    return ToolFinished(span, outcome.result if outcome else None, error)


def _require_whole(value: Any, subject: str, levels: int = 3) -> None:
    """A placeholder must not be mistaken for the result that it stands for."""
    if isinstance(value, Unstored):
        raise StoreError(
            f"{subject} held a {value.type_name}, which cannot be stored, so the run cannot be resumed. "
            "Have members return data, such as a path in place of an open file, and start a new run."
        )
    if levels and isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            _require_whole(part, subject, levels - 1)
