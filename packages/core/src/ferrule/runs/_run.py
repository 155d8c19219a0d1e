"""`Run`: one task's identity and progress, and the calls that agents and plugins make within it."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule._util.objects import Forwarded, call_with_accepted
from ferrule.agent_types import handle_agent_output_types
from ferrule.approvals import ActionRequest, Approver, Verdict
from ferrule.errors import AgentInterrupted, BudgetExceeded
from ferrule.events import Event, Lifecycle, Notice
from ferrule.flow import Branch, Call, CancelToken, Flow, current_stop
from ferrule.memory import ActionStep, AgentMemory, MemoryStep
from ferrule.messages import ChatMessage
from ferrule.models import ModelRequest
from ferrule.policy import site_policy
from ferrule.registry._dispatch import Hooks
from ferrule.runs._journal import Journal
from ferrule.runs._meter import Meter
from ferrule.runs._model_call import call_model
from ferrule.runs._options import RunOptions, RunResult
from ferrule.runs._plugin_state import PluginState
from ferrule.runs._review import request_approval
from ferrule.runs._session import Session
from ferrule.runs._tool_call import call_tool
from ferrule.runs._tool_context import ToolContext
from ferrule.stores._records import CallRecord, RecordData, ResultRecord, StepRecord, TaskRecord, ValueRecord
from ferrule.tools import Tool
from ferrule.usage import Budget, Timing, TokenUsage

if TYPE_CHECKING:
    from ferrule.agents import BaseAgent

T = TypeVar("T")
R = TypeVar("R", bound=RecordData)

current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)
"""The run that the calling tool, callback or hook is part of."""


class Run:
    """The state of one task in progress, which is passed to `BaseAgent.solve` and to hooks.

    Read its attributes, and change it through its methods.

    A `key` names a piece of work in a stored run. It must be the same each time that the run is resumed, and differ
    from the others of the step.

    Attributes:
        parent: The run that delegated to this one, and shares its id and its records. `top` is the first of those.
        outer: The run from inside which this one was started, by a tool too.
        manager: The run whose plugins, approver and budget also hold for this one.
        stop: Set when the run is to end early.
        nonce: Tells this task from another under the same id.
    """

    budget = Forwarded[Budget]("meter.budget")
    token_usage = Forwarded[TokenUsage]("meter.usage")
    timing = Forwarded[Timing]("meter.timing")
    seconds = Forwarded[float]("meter.seconds")
    memory = Forwarded[AgentMemory]("session.memory")

    # Released names
    order = Forwarded[RunOptions]("options")
    asking = Forwarded["threading.Lock"]("approval_lock")
    caveats = Forwarded[list[str]]("resume_notes")
    remarks = Forwarded[list[str]]("observation_notes")
    earlier_seconds = Forwarded[float]("meter.earlier_seconds")

    def __init__(
        self,
        agent: BaseAgent,
        order: RunOptions,
        session: Session,
        journal: Journal,
        stop: CancelToken,
        parent: Run | None = None,
    ) -> None:
        self.agent, self.options, self.session, self.journal, self.stop = agent, order, session, journal, stop
        self.parent = parent
        self.outer = current_run.get()
        # A sub-agent with a `run` of its own starts apart from its manager's records, but is still under its rules.
        is_managed = self.outer and agent in [*self.outer.agent.managed_agents.values(), *self.outer._managed]
        self.manager: Run | None = parent or (self.outer if is_managed else None)
        self.id: str = parent.id if parent else order.run_id or ""
        self.path: tuple[str, ...] = (*parent.path, order.name or agent.name or agent.agent_name) if parent else ()
        manager = self.manager
        self._inherited_plugins: list[object] = [*(manager._inherited_plugins if manager else ()), *agent.plugins]
        self.hooks: Hooks = agent._hooks.of([*self._inherited_plugins, *agent._plugins_of_parts()])
        self.approver: Approver | None = agent.approver or (manager.approver if manager else None)
        self.approval_lock: threading.Lock = manager.approval_lock if manager else threading.Lock()
        budget = (order.budget or agent.budget or Budget()) & site_policy().budget
        self.meter: Meter = Meter(budget, session.monitor, manager.meter if manager else None)
        self.task = order.task or ""
        self.nonce = os.urandom(8).hex()
        self.state = "success"
        self.output: Any = None
        self.step: ActionStep | None = None
        self.parent_span = journal.scope + "run"
        self._used_keys: set[str] = set()
        self._managed: list[BaseAgent] = []
        self._is_winding_down = False
        self.provided_tools: dict[str, Tool] = {}
        self.direct_answers: list[Any] = []  # what this step's `return_direct` tools gave
        self.deferred_tools: set[str] = set()
        self.earlier_steps: list[MemoryStep] = []  # those of this task from before a restart
        self.resume_notes: list[str] = []  # what the model must hear about a restart, with its next request
        self.observation_notes: list[str] = []  # what it must hear with the result of this step

    @property
    def top(self) -> Run:  # as an attribute it would be a cycle, which keeps a dropped run's files
        return self.parent.top if self.parent else self

    # Work that is recorded, so that a resumed run does not repeat it.

    def ask(self, request: ModelRequest, key: str, *, stream: bool = False) -> Flow[ChatMessage]:
        """Ask a model something apart from the agent's own conversation."""
        return call_model(self, request, _checked(key), self.session.window.aside(), stream)

    def call_tool(self, tool: Tool, arguments: Mapping[str, Any], key: str, args: Sequence[Any] = ()) -> Flow[Any]:
        """Validate, review, make and record a call. Raises `AgentExecutionError` if it is wrong, denied or fails."""
        return call_tool(self, tool, args, arguments, _checked(key))

    def delegate(self, agent: BaseAgent, task: str, key: str, **options: Any) -> Flow[Run]:
        """Have a sub-agent solve a task within this run's budget, records and stream. `options` are `RunOptions`."""
        from ferrule.runs._lifecycle import execute_subrun

        return execute_subrun(self, agent, RunOptions(task, **options), self.journal.below(_checked(key)))

    def manage(self, agent: BaseAgent) -> None:
        """Put an agent that this run starts through its own `run` under this run's plugins, approver and budget."""
        if agent not in self._managed:
            self._managed.append(agent)

    def once(self, key: str, work: Iterable[Any], record: type[RecordData] | None = None) -> Flow[Any]:
        """The result of `work`, a flow or a `Call`; or, without doing it, the result that it gave before a restart.

        An error is not recorded. With `record`, the result is an instance of that class, which says how it is stored.
        """
        if self.journal.log and self.call_id(key) in self._used_keys:
            raise ValueError(f"run.once was given the key {key!r} twice in one step: add the call's `key` to it.")
        result = yield from self.journal.once(
            record or ValueRecord, _checked(key), work if record else _as_record(work)
        )
        self._used_keys.add(self.call_id(key))
        return result.value if isinstance(result, ValueRecord) else result

    def call_function(self, function: Callable[[], Any], key: str) -> Flow[Any]:
        """Call a sync or async function that may use `ask_user`, `ask_model` and `idempotency_key`, as a tool can.

        Nothing else is recorded or reviewed.
        """
        native = function if inspect.iscoroutinefunction(function) else None
        context = ToolContext(self, _checked(key), CallRecord("ask_user"))
        return context.call(Call(function, abandon_on=BudgetExceeded, native=native))

    def request_approval(self, request: ActionRequest, key: str) -> Flow[Verdict]:
        """The approver's verdict. Without an approver a stored run pauses, and any other raises `ToolDenied`."""
        return request_approval(self, request, _checked(key))

    def record_step(self, step: ActionStep) -> Flow[None]:
        """Add a finished step to memory and to the store, where `fork` can branch from it. Keys start afresh."""
        yield from self.journal.advance(lambda: StepRecord(step, {}))
        self.memory.steps.append(step)

    def recorded(self, key: str, record: type[R]) -> R | None:
        """Return what `once` or `call_tool` recorded under this key before a restart."""
        return self.journal.find(record, key)

    def call_id(self, key: str) -> str:
        """An id for the work under `key` that is unique within the run, and the same after a restart."""
        return self.journal.key(key)

    # For plugins.

    @property
    def tools(self) -> dict[str, Tool]:
        """All that the model may call in this step: the agent's tools and sub-agents, and what plugins provide."""
        return self.agent.callables() | self.provided_tools

    @property
    def has_history(self) -> bool:
        """Whether its conversation has a task or a step yet. At `RunStarted`, stored ones are not in `memory`."""
        return bool(self.journal.position or self.memory.steps)

    def listed(self, tools: Mapping[str, T]) -> dict[str, T]:
        """Those of the tools that the model is told of."""
        return {name: tool for name, tool in tools.items() if name not in self.deferred_tools}

    def plugin_state(self, name: str) -> dict[str, Any]:
        """A plugin's own JSON values for this run and its sub-agents. They are stored with the run's records."""
        return self._plugin_state.of(name)

    @property
    def start_number(self) -> int:
        """One more with each task and each resume of the conversation, so a plugin can tell that it has missed one."""
        return self._plugin_state.starts

    @property
    def _plugin_state(self) -> PluginState:
        if self.manager:
            return self.manager._plugin_state
        return (self.journal if self.journal.log else self.session).plugin_state

    def call_hook(self, hook: str, **arguments: Any) -> Flow[list[Any]]:
        """Call a hook that a plugin has defined with `register_hookspecs`. Gives the results that are not None."""
        return self.hooks.collect(hook, self, **arguments)

    def observe(self, text: str, step: ActionStep) -> Flow[str]:
        """Return the text that the model sees of a result or an error, after plugins have edited it."""
        return self.hooks.chain("prepare_observation", self, "observation", observation=text, step=step)

    # Events.

    def emit(self, event: Event, name: str | None = None) -> Flow[None]:
        """Send an event to the logger, the plugins and the caller's stream. `name` is added to its path."""
        yield from self.publish(event, name)
        yield event

    def publish(self, event: Event, name: str | None = None) -> Flow[None]:
        """Send an event to the logger and the plugins, but not to the stream."""
        path = self.path if name is None else (*self.path, name)
        vars(event).update(path=path, run_id=self.id)  # assigning would count as editing a step
        self.agent.logger.on_event(event)
        if "on_event" in self.hooks:
            yield from self.hooks.notify(self, event)

    def span(self, started: Lifecycle, work: Flow[T], finished: Callable[[str, Any, Any], Lifecycle]) -> Flow[T]:
        """Do `work` between two events; the second is `finished(span, result, error)`."""
        yield from self.publish(started)
        try:
            result = yield from work
        except GeneratorExit:
            raise
        except BaseException as error:
            yield from self.publish(finished(started.span, None, error))
            raise
        yield from self.publish(finished(started.span, result, None))
        return result

    def call_back(self, step: MemoryStep) -> Flow[None]:
        """Call the agent's `step_callbacks`."""
        for callback in self.agent.step_callbacks.callbacks_for(step):
            yield from Call(partial(call_with_accepted, callback, step, agent=self.agent))

    # Stopping where a resume loses nothing.

    def wind_down(self) -> None:
        """Let the requests, blocks and calls that are under way finish, and end with `AgentInterrupted` at the next."""
        self.top._is_winding_down = True

    @property
    def is_winding_down(self) -> bool:
        return self.top._is_winding_down

    def check_winding_down(self) -> None:
        if self.is_winding_down:
            raise AgentInterrupted("The run was stopped between two calls.")

    # The budget.

    def spend(self, usage: TokenUsage) -> Flow[None]:
        """Count tokens against this run and those above it."""
        with self.top.session.monitor.lock:
            self.meter.add(usage)
        if usage.cost is None and usage.total_tokens:
            yield from self.warn_of_unknown_cost()

    def warn_of_unknown_cost(self) -> Flow[None]:
        """Once for each cost budget that a request is about to escape, or has."""
        if self.meter.note_unknown_cost():
            message = (
                "The model reports no cost, so the cost budget cannot be enforced: give the model its prices, or "
                "limit tokens or seconds as well."
            )
            yield from self.emit(Notice("budget", message))

    def check_budget(self) -> None:
        """Raise if this run has been stopped, or it or one above it has spent its budget."""
        self.stop.check()
        self.check_winding_down()
        if spent := self.budget.exceeded_by(self.token_usage, self.seconds):
            raise self.out_of_budget(spent)
        if self.manager:
            self.manager.check_budget()

    def out_of_budget(self, spent: str) -> BudgetExceeded:
        advice = f"resume the run {self.id!r} with a larger one" if self.journal.log else "give it a larger one"
        if site_policy().budget.exceeded_by(self.token_usage, self.seconds):
            advice = "the site policy allows no more, so split the task"
        return BudgetExceeded(f"{'/'.join(self.path) or 'The agent'} has spent its budget ({spent}): {advice}.")

    # Progress.

    def in_context(self, flow: Flow[T]) -> Flow[T]:
        """The flow with `current_run` set, which is how a tool or a callback finds its run and `agent.memory`."""
        branch = Branch(flow)
        branch.context.run(current_run.set, self)
        branch.context.run(current_stop.set, self.stop)
        return iter(branch)

    @contextmanager
    def within(self, span: str, step: ActionStep | None) -> Iterator[None]:
        """Work that starts in this block belongs to this span and this step."""
        outer, (self.parent_span, self.step) = (self.parent_span, self.step), (span, step)
        try:
            yield
        finally:
            self.parent_span, self.step = outer

    def restore(self, task: TaskRecord, variables: dict[str, Any], steps: list[MemoryStep]) -> None:
        """Take up a stored task after these steps."""
        self.task, self.nonce, self.earlier_steps = task.task, task.nonce, steps
        self.options = replace(
            self.options, images=task.images, metadata=task.metadata or None, additional_args=variables
        )

    def set_provided_tools(self, tools: dict[str, Tool]) -> None:
        self.provided_tools = tools

    def defer_tools(self, names: Iterable[str]) -> None:
        self.deferred_tools.update(names)

    def note_direct_answer(self, result: Any) -> None:
        self.direct_answers.append(result)

    def take_direct_answers(self) -> list[Any]:
        """With those of calls from before a restart, which a restored block does not make again."""
        results = (self.journal.find(ResultRecord, f"call{number}") for number in self.journal.call_numbers())
        earlier = [each for each in results if each and not each.error and each.tool in self.tools]
        answers, self.direct_answers = self.direct_answers, []
        return [each.value for each in earlier if self.tools[each.tool].return_direct] + answers

    def note_on_resume(self, note: str) -> None:
        self.resume_notes.append(note)

    def note_on_step(self, note: str) -> None:
        self.observation_notes.append(note)

    def take_step_notes(self) -> list[str]:
        notes, self.observation_notes = self.observation_notes, []
        return notes

    def set_state(self, state: str) -> None:
        """Say how the run ends, as in `RunResult.state`."""
        self.state = state

    def set_output(self, output: Any) -> None:
        self.output = output if self.options.output_type is not None else handle_agent_output_types(output)

    def result(self) -> RunResult:
        usage = self.token_usage if self.token_usage.total_tokens else None
        steps, files, changes = self.memory.get_full_steps(), self.session.files, self.session.changes
        return RunResult(self.output, self.state, steps, usage, self.timing, None, self.id, files, changes)


def _checked(key: str) -> str:
    if not key or "/" in key:
        raise ValueError(f"A key is a short name without slashes, not {key!r}.")
    return key


def _as_record(work: Any) -> Flow[ValueRecord]:
    return ValueRecord((yield from work))
