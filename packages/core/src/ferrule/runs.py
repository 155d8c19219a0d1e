"""A run: the state of one task, and what a flow can do within it."""

from __future__ import annotations

import builtins
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule import _gate, _requests
from ferrule._hooks import Hooks
from ferrule._journal import Journal
from ferrule._sessions import Session
from ferrule._shapes import Shape, Shapes
from ferrule.approvals import Approver, Verdict
from ferrule.errors import BudgetExceeded, ConfigurationError
from ferrule.events import Event, Lifecycle, Notice
from ferrule.flow import Call, Flow, Stop
from ferrule.memory import ActionStep, AgentMemory, MemoryStep, call_with_accepted
from ferrule.messages import ChatMessage
from ferrule.models import ModelRequest
from ferrule.policy import site_policy
from ferrule.tools import Tool
from ferrule.usage import Budget, Timing, TokenUsage

if TYPE_CHECKING:
    from ferrule.base_agent import BaseAgent

__all__ = ["Order", "Run", "RunResult", "current_run"]

T = TypeVar("T")
current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)
"""The run that the calling tool, callback or hook is part of."""


@dataclass
class RunResult:
    """`state` is "success", "max_steps_error" or "budget_exceeded". `token_usage` includes that of sub-agents."""

    output: Any = None
    state: str | None = None
    steps: list[builtins.dict[str, Any]] | None = None
    token_usage: TokenUsage | None = None
    timing: Timing | None = None
    messages: list[builtins.dict[str, Any]] | None = None
    run_id: str | None = None

    def __post_init__(self) -> None:
        self.steps = self.messages = self.messages if self.steps is None else self.steps

    def dict(self) -> builtins.dict[str, Any]:
        usage, timing = self.token_usage and self.token_usage.dict(), self.timing and self.timing.dict()
        return {"output": self.output, "state": self.state, "steps": self.steps, "token_usage": usage, "timing": timing}


@dataclass
class Order:
    """What a caller asked for, with the names of `BaseAgent.run` and `resume`. With no `task`, it resumes."""

    task: str | None
    reset: bool = True
    images: list[Any] | None = None
    additional_args: dict[str, Any] | None = None
    max_steps: int | None = None
    return_full_result: bool | None = None
    output_type: Any = None
    run_id: str | None = None
    metadata: dict[str, Any] | None = None
    budget: Budget | None = None
    approve: bool | Verdict | None = None
    answer_shape: Shape | None = None

    def __post_init__(self) -> None:
        # Compiled at once, while the caller's local classes are in scope.
        if self.output_type is not None and self.answer_shape is None:
            try:
                self.answer_shape = Shapes().of(self.output_type)
            except (TypeError, NameError) as error:
                raise ConfigurationError(f"output_type={self.output_type!r} cannot be used: {error}.") from error


class Run:
    """Passed to `BaseAgent.solve`. Its flows take a `key`, which names the work in a stored run.

    A key must be the same each time that the run is resumed, and differ from the others of the step.
    """

    def __init__(
        self, agent: BaseAgent, order: Order, session: Session, journal: Journal, stop: Stop, parent: Run | None = None
    ) -> None:
        self.agent, self.order, self.session, self.journal, self.stop = agent, order, session, journal, stop
        self.parent = parent
        self.top: Run = parent.top if parent else self
        self.outer = current_run.get()  # also set when a tool starts a run of its own
        # A helper with a `run` of its own starts apart from its manager's record, but is still under its rules.
        helpers = self.outer.agent.managed_agents.values() if self.outer else ()
        self.manager: Run | None = parent or (self.outer if agent in helpers else None)
        self.id: str = parent.id if parent else order.run_id or ""
        self.path: tuple[str, ...] = (*parent.path, agent.name or agent.agent_name) if parent else ()
        self.hooks: Hooks = agent._hooks.updated(
            [*(self.manager.hooks.plugins if self.manager else ()), *agent.plugins]
        )
        agent._hooks = self.hooks
        self.approver: Approver | None = agent.approver or (self.manager.approver if self.manager else None)
        self.asking: threading.Lock = self.manager.asking if self.manager else threading.Lock()
        self.budget = (order.budget or agent.budget or Budget()) & site_policy().budget
        self.task = order.task or ""
        self.state = "success"
        self.output: Any = None
        self.token_usage = TokenUsage(0, 0)
        self.timing = Timing(time.time())
        self.earlier_seconds = 0.0
        self.earlier_steps: list[MemoryStep] = []
        self.caveats: list[str] = []  # what the model must hear, with its next request, about a restart
        self.remarks: list[str] = []  # what it must hear with the result of this step
        self.step: ActionStep | None = None
        self.parent_span = journal.scope + "run"

    @property
    def memory(self) -> AgentMemory:
        return self.session.memory

    @property
    def seconds(self) -> float:
        """Time spent on this task, before a restart too."""
        return self.earlier_seconds + time.time() - self.timing.start_time

    def emit(self, event: Event) -> Flow[None]:
        """Tell the console, the plugins and the stream."""
        yield from self.publish(event)
        yield event

    def publish(self, event: Event) -> Flow[None]:
        """Tell the console and the plugins only."""
        vars(event).update(path=self.path, run_id=self.id)
        self.agent.logger.on_event(event)
        if "on_event" in self.hooks:
            yield from self.hooks.notify(event, self.agent)

    def call_back(self, step: MemoryStep) -> Flow[None]:
        for callback in self.agent.step_callbacks.callbacks_for(step):
            yield from Call(partial(call_with_accepted, callback, step, agent=self.agent))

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

    def ask(self, request: ModelRequest, key: str, *, stream: bool = False) -> Flow[ChatMessage]:
        """Ask a model something apart from the agent's own conversation."""
        return _requests.ask(self, request, _checked(key), self.session.window.aside(), stream)

    def call_tool(self, tool: Tool, arguments: Mapping[str, Any], key: str, args: Sequence[Any] = ()) -> Flow[Any]:
        """Validate, review, make and record a call. Raises `AgentExecutionError` if it is wrong, denied or fails."""
        return _gate.call_tool(self, tool, args, arguments, _checked(key))

    def observe(self, text: str, step: ActionStep) -> Flow[str]:
        """What the model is to see of a result or an error, once plugins have had their say."""
        return self.hooks.chain("prepare_observation", "observation", observation=text, step=step, agent=self.agent)

    def delegate(self, agent: BaseAgent, task: str, key: str, **options: Any) -> Flow[Run]:
        """Have another agent solve a task within this run's budget, record and stream. `options` are as in `Order`."""
        from ferrule._conduct import conduct_below

        return conduct_below(self, agent, Order(task, **options), self.journal.below(_checked(key)))

    def spend(self, usage: TokenUsage) -> Flow[None]:
        run: Run | None = self
        while run:
            with run.session.monitor.lock:
                if run is self.top:
                    first_unpriced = usage.cost is None and not run.token_usage.total_tokens
                run.token_usage += usage
                if run is not self:
                    run.session.monitor.add(usage)
            run = run.manager
        if first_unpriced and self.top.budget.cost is not None:
            yield from self.emit(Notice("budget", "The model reports no cost, so limit tokens or seconds as well."))

    def check_budget(self) -> None:
        """Raise if this run has been stopped, or it or one above it has spent its budget."""
        self.stop.check()
        if spent := self.budget.exceeded_by(self.token_usage, self.seconds):
            raise self.out_of_budget(spent)
        if self.manager:
            self.manager.check_budget()

    def out_of_budget(self, spent: str) -> BudgetExceeded:
        advice = f"resume the run {self.id!r} with a larger one" if self.journal.log else "give it a larger one"
        if site_policy().budget.exceeded_by(self.token_usage, self.seconds):
            advice = "the site policy allows no more, so split the task"
        return BudgetExceeded(f"{'/'.join(self.path) or 'The agent'} has spent its budget ({spent}): {advice}.")

    def result(self) -> RunResult:
        usage = self.token_usage if self.token_usage.total_tokens else None
        return RunResult(self.output, self.state, self.memory.get_full_steps(), usage, self.timing, run_id=self.id)


def _checked(key: str) -> str:
    if not key or "/" in key:
        raise ValueError(f"A key is a short name without slashes, not {key!r}.")
    return key
