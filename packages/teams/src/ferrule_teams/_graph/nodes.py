"""Each kind of node: what it is given, how it is run and retried, and the update that comes of it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, TypedDict

from ferrule.agent_types import AgentText
from ferrule.agents import BaseAgent
from ferrule.errors import (
    AgentError,
    AgentGenerationError,
    AgentToolExecutionError,
    ConfigurationError,
    ExecutorError,
    ModelAccessError,
    TransientModelError,
)
from ferrule.events import Notice, ToolFinished, ToolStarted
from ferrule.flow import Call, Flow
from ferrule.models import RetryPolicy
from ferrule.runs import Run
from ferrule.stores import ResultRecord
from ferrule.utils import did_you_mean, text_of
from ferrule_teams._failures import MemberError, with_real_failures
from ferrule_teams._graph.commands import Command, Task, Values
from ferrule_teams._graph.edges import Edges
from ferrule_teams._graph.handoffs import conversation_of, handed_to
from ferrule_teams._graph.history import Replay, outputs_of
from ferrule_teams._graph.packing import require_whole
from ferrule_teams._graph.schema import Schema
from ferrule_teams._graph.values import checked_copy, copy_of
from ferrule_teams._handover import Handover, as_text
from ferrule_teams._members import Function, Member, ToolMember
from ferrule_teams._team import hand_to, variables_of

Errors = type[BaseException] | tuple[type[BaseException], ...]


class Result(TypedDict, total=False):
    """What came of a task. Stored as it is. `state` is that of an agent that did not succeed."""

    updates: list[Values]
    goto: list[Task]
    hands_over: bool
    state: str


@dataclass(kw_only=True)
class Node:
    """A function as a node. The fields are `Graph.add_node`'s arguments."""

    name: str
    member: Member
    schema: Schema
    edges: Edges
    task: Callable[[Any], Any] | str | None
    update: Callable[[Any], Any] | str | None
    output_type: Any
    retry: RetryPolicy | None
    retry_on: Errors
    pause_before: bool
    handoffs: Sequence[str]

    def run(self, run: Run, key: str, task: Task, values: Values, variables: Values) -> Flow[Result]:
        """Each attempt has a key of its own. A resume passes over those that are known to have failed."""
        attempts = 0
        for number in count(1):
            attempt = f"{key}.try{number}"
            if (earlier := run.recorded(attempt, ResultRecord)) and earlier.error:
                continue
            attempts += 1
            given = state = copy_of(task["input"]) if "input" in task else self.schema.view(values)
            if self.task is not None:
                given = yield from self._task_function.call(run, f"{attempt}.task", state, variables)
            try:
                answer = yield from self.call(run, attempt, task, given, variables)
                break
            except AgentError as error:
                if (wait := self._wait_after(error, attempts)) is None:
                    raise
                yield from self.record_failure(run, attempt, error)
                yield from run.emit(Notice("retry", f"{self.name} is tried again in {wait:.1f} s: {error}"), self.name)
                yield from Call(run.stop.sleep, wait)
        result = yield from self.result_of(run, attempt, answer)
        if "input" not in task and not self.schema.reducers.keys().isdisjoint(result["updates"][-1]):
            self.refuse_echo(state, answer, result["updates"][-1], values)
        result["updates"] = [checked_copy(each, f"The update of {self.name!r}") for each in result["updates"]]
        return result

    def call(self, run: Run, key: str, task: Task, given: Any, variables: Values) -> Flow[Any]:
        assert isinstance(self.member, Function)
        offered = {"task": run.task, **variables}
        if "conversation" in task:
            offered["conversation"] = task["conversation"]
        started = ToolStarted(run.call_id(key), run.parent_span, self.name, {})
        return run.span(started, self.member.call(run, key, given, offered), ToolFinished)

    def record_failure(self, run: Run, key: str, error: AgentError) -> Flow[None]:
        yield from run.once(key, Call(lambda: ResultRecord(self.name, error=error)), ResultRecord)

    def result_of(self, run: Run, key: str, answer: Any) -> Flow[Result]:
        if isinstance(self.update, str):
            answer = {self.update: answer}
        elif self.update:
            answer = yield from self._update_function.call(run, f"{key}.update", answer, variables_of(run))
        result: Result = {}
        if isinstance(answer, Command):
            result["goto"] = self.edges.tasks_for(answer.goto, f"The Command of {self.name!r}")
            answer = answer.update
        if answer is not None and not self.schema.is_update(answer):
            raise MemberError(
                f"The node {self.name!r} gave {text_of(answer, 200, repr)}, which is not an update: have it return a "
                'dict of the keys that change, or add it with update="key".'
            )
        update = {} if answer is None else self.schema.values_of(answer)
        self.schema.check_keys(update, f"The update of {self.name!r}", MemberError)
        result["updates"] = [update]
        return result

    def restored(self, answer: Any) -> Any:
        """An answer that may have come from the store, with the classes that it had."""
        answer = str(answer) if isinstance(answer, AgentText) else with_real_failures(answer)
        subject = f"The result of {self.name!r}"
        return require_whole(self.schema.packer.unpack(checked_copy(answer, subject)), subject)

    def fields_of(self, state: Any) -> Any:
        is_instance = not self.schema.is_dict and isinstance(state, self.schema.kind)
        return {key: getattr(state, key) for key in self.schema.keys} if is_instance else state

    @cached_property
    def _task_function(self) -> Function:
        return Function(self.task if callable(self.task) else self._filled_in, f"The task of {self.name}")

    @cached_property
    def _update_function(self) -> Function:
        assert callable(self.update)
        return Function(self.update, f"The update of {self.name}")

    def _filled_in(self, state: Any) -> Any:
        assert isinstance(self.task, str)
        fields = self.fields_of(state)
        try:
            return fields[self.task] if self.task.isidentifier() else self.task.format_map(fields)
        except KeyError as error:
            advice = did_you_mean(str(error.args[0]), map(str, fields)) or " Write {{ and }} for braces that are text."
            raise MemberError(f"The task of {self.name!r} names the key {error}, which has no value.{advice}") from None

    def _wait_after(self, error: AgentError, attempts: int) -> float | None:
        """A pause, a denial, a spent budget or an unknown outcome is never tried again, even from within a team."""
        cause: BaseException = error
        while isinstance(cause, MemberError | AgentToolExecutionError) and cause.__cause__:
            cause = cause.__cause__
        may_pass = isinstance(cause, MemberError | AgentToolExecutionError | AgentGenerationError | ExecutorError)
        is_final = isinstance(cause, AgentError | ConfigurationError) and not may_pass
        if not self.retry or is_final or isinstance(cause, ModelAccessError) or not isinstance(cause, self.retry_on):
            return None
        return self.retry.wait_after(TransientModelError(str(error)), attempts)

    def refuse_echo(self, state: Any, answer: Any, update: Values, values: Values) -> None:
        given = self.fields_of(state)
        for key, value in update.items():
            is_echo = value is given.get(key) and (answer is state or isinstance(value, list))
            if is_echo and self.schema.reducers.get(key) is operator.add and _is_filled(values.get(key)):
                raise MemberError(
                    f"The node {self.name!r} returned the state's own {key!r}, which would be added to itself: return "
                    "only what is new, or Overwrite(value)."
                )


class ToolNode(Node):
    def call(self, run: Run, key: str, task: Task, given: Any, variables: Values) -> Flow[Any]:
        assert isinstance(self.member, ToolMember)
        tool, given = self.member.tool, self.fields_of(given)
        if self.task is None and "input" not in task:
            given = {name: value for name, value in given.items() if name in tool.inputs}
        args, keywords = ((), given) if isinstance(given, Mapping) and not isinstance(self.task, str) else ([given], {})
        return run.call_tool(tool, keywords, key, args)

    def result_of(self, run: Run, key: str, answer: Any) -> Flow[Result]:
        return super().result_of(run, key, self.restored(answer))

    def record_failure(self, run: Run, key: str, error: AgentError) -> Flow[None]:
        yield from ()  # `call_tool` has done so


class AgentNode(Node):
    """Its `answer` is the agent's finished `Run`."""

    def call(self, run: Run, key: str, task: Task, given: Any, variables: Values) -> Flow[Any]:
        assert isinstance(self.member, BaseAgent)
        handover = self.handover(task, self.fields_of(given))
        work = hand_to(run, self.member, handover, key, name=self.name, output_type=self.output_type)
        started = ToolStarted(run.call_id(key), run.parent_span, self.name, {"task": handover.text})
        return run.span(started, work, _finished)

    def handover(self, task: Task, given: Any) -> Handover:
        if not (conversation := task.get("conversation")):
            return Handover.of(given)
        opening = "" if self.task is None else f"{as_text(given)}\n\nThe conversation so far:\n"
        return Handover.of(opening + conversation)

    def result_of(self, run: Run, key: str, answer: Run) -> Flow[Result]:
        if (target := handed_to(answer.output)) in self.handoffs:
            task: Task = {"node": target, "conversation": conversation_of(self.name, answer)}
            return {"updates": [{}], "goto": [task], "hands_over": True}
        output = self.restored(answer.output)
        if not (self.update or self.schema.is_update(output)) and (names := keys_of(self.output_type)):
            output = {name: getattr(output, name) for name in names}
        result = yield from super().result_of(run, key, output)
        if answer.state != "success":
            result["state"] = answer.state
        return result


@dataclass(kw_only=True)
class GraphNode(AgentNode):
    """Without `task` and `update`, the two graphs share the keys that both have."""

    inner: Schema

    def handover(self, task: Task, given: Any) -> Handover:
        if self.task is None and len(task) == 1:
            given = {name: value for name, value in given.items() if name in self.inner.keys}
        if "conversation" in task or not self.inner.is_update(given):
            return super().handover(task, given)
        return Handover(self.inner.packer.pack(self.inner.values_of(given)), as_text(given))

    def result_of(self, run: Run, key: str, answer: Run) -> Flow[Result]:
        """Where both have a reducer, the inner updates are passed on: the final value holds the first one too."""
        if self.update:
            return (yield from super().result_of(run, key, answer))
        outputs = outputs_of(answer.memory.steps)
        _input, *written = (each for output in outputs for _, each in self.inner.packer.unpack(output["updates"]))
        reduced = self.schema.reducers.keys() & self.inner.reducers.keys()
        replaced = {name for each in written for name in each} - reduced
        final = Replay(self.inner, outputs).values()
        updates = [{name: value for name, value in each.items() if name in reduced} for each in written]
        updates.append({name: final[name] for name in self.schema.keys if name in replaced})
        updates = require_whole([each for each in updates if each] or [{}], f"The result of {self.name!r}")
        return {"updates": updates} if answer.state == "success" else {"updates": updates, "state": answer.state}

    def refuse_echo(self, state: Any, answer: Any, update: Values, values: Values) -> None:
        for key in () if self.task or self.update else update.keys() - self.inner.reducers.keys():
            if self.schema.reducers.get(key) is operator.add and _extends(update[key], values.get(key)):
                raise MemberError(
                    f"The graph {self.name!r} gave back {key!r} with all that it was given, which would be added to "
                    "itself: give the key the same reducer in both states, and return only what is new."
                )


def keys_of(output_type: Any) -> list[str]:
    """The fields of a TypedDict, a dataclass or a pydantic model."""
    for attribute in ("model_fields", "__dataclass_fields__", "__annotations__"):
        if names := getattr(output_type, attribute, None):
            return list(names)
    return []


def _extends(new: Any, old: Any) -> bool:
    if not (isinstance(old, list | tuple | str) and type(new) is type(old) and 0 < len(old) < len(new)):
        return False
    with suppress(ValueError):  # arrays have no plain equality
        return bool(new[: len(old)] == old)
    return False


def _is_filled(value: Any) -> bool:
    return isinstance(value, list | tuple | str | int | float) and bool(value)


def _finished(span: str, below: Run | None, error: BaseException | None) -> ToolFinished:
    return ToolFinished(span, below.output if below else None, error)
