"""The interface of anything that can be given a task: an agent, or a team of them."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import aclosing, closing, suppress
from typing import TYPE_CHECKING, Any, Self

from ferrule import _sync_driver
from ferrule._conduct import conduct
from ferrule._hooks import Hooks
from ferrule._managed import AgentTool
from ferrule._sessions import Session, Sessions
from ferrule.approvals import Approver, Verdict
from ferrule.errors import AgentError, AgentInterrupted, ConfigurationError
from ferrule.events import Event
from ferrule.flow import Flow, Stop
from ferrule.memory import ActionStep, AgentMemory, CallbackRegistry, MemoryStep
from ferrule.monitoring import AgentLogger, LogLevel, Monitor
from ferrule.runs import Order, Run, current_run
from ferrule.stores import RunStore, open_store
from ferrule.tools import Tool
from ferrule.usage import Budget
from ferrule.utils import is_valid_name, require_count

if TYPE_CHECKING:
    from ferrule._journal import Journal

__all__ = ["BaseAgent", "require_count"]

Callback = Callable[..., Any]
StepCallbacks = Iterable[Callback] | Mapping[type[MemoryStep], Callback | Iterable[Callback]]


class _OfSession:
    """An attribute of the agent that really belongs to the caller's current or latest run."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, agent: BaseAgent | None, owner: type) -> Any:
        return self if agent is None else getattr(agent._session, self.name)

    def __set__(self, agent: BaseAgent, value: Any) -> None:
        setattr(agent._session, self.name, value)


class BaseAgent:
    """Configuration only: what changes belongs to a run, so one agent serves many threads and tasks at once.

    Subclass this and implement `solve` to get running, streaming, budgets, approvals and stored runs.

    Args:
        name: Needed, with `description`, to be another agent's helper.
        managed_agents: Helpers that this agent may hand tasks to.
        step_callbacks: Called with each finished `ActionStep`; as a mapping, with the steps of each class.
        plugins: Objects with hooks, or the names of installed ones. Sub-agents inherit them.
        approver: Decides on actions that need approval. Sub-agents without one inherit it.
        store: A `RunStore` or its URL. Without one nothing is stored.
        budget: Limits on each run.
    """

    inputs, output_type = AgentTool.inputs, AgentTool.output_type
    _is_copy = False
    context_tokens: int | None = None
    compactor: Callable[..., Any]

    if TYPE_CHECKING:
        memory: AgentMemory
        monitor: Monitor
        state: dict[str, Any]
        task: str | None
        step_number: int
    else:
        memory, monitor, state, task, step_number = (_OfSession() for _ in range(5))

    def __init__(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        managed_agents: Iterable[Any] | None = None,
        step_callbacks: StepCallbacks | None = None,
        verbosity_level: LogLevel | int = LogLevel.INFO,
        logger: AgentLogger | None = None,
        return_full_result: bool = False,
        plugins: Iterable[object] | None = None,
        approver: Approver | None = None,
        store: RunStore | str | None = None,
        budget: Budget | None = None,
    ) -> None:
        if name is not None and not is_valid_name(name):
            raise ConfigurationError(f"The name {name!r} must be one that code could call, such as 'web_helper'.")
        if budget is not None and not isinstance(budget, Budget):
            raise ConfigurationError(f"budget must be a Budget, such as Budget(tokens=100_000), not {budget!r}.")
        if not isinstance(verbosity_level, int):
            raise ConfigurationError(f"verbosity_level must be a LogLevel or -1 to 2, not {verbosity_level!r}.")
        self.agent_name, self.name, self.description = type(self).__name__, name, description
        self.managed_agents = _by_name(managed_agents or ())
        self.step_callbacks = _registered(step_callbacks or ())
        self.logger = logger or AgentLogger(verbosity_level)
        self.return_full_result = return_full_result
        self._hooks = Hooks([plugins] if isinstance(plugins, str) else plugins or ())
        self.plugins = list(self._hooks.plugins)
        self.approver, self.budget = approver, budget
        self.store = None if store is None else open_store(store)
        self._on_cleanup: list[Callable[[], object]] = (
            [self.store.close] if self.store and self.store is not store else []
        )
        self._sessions = Sessions()
        self._active: set[Run] = set()

    # What a subclass supplies.

    def solve(self, run: Run) -> Flow[Any]:
        """Work on `run.task` and return the answer. When a stored run is resumed, this is called again."""
        raise NotImplementedError(f"{type(self).__name__} must implement solve.")

    def accept(self, order: Order) -> Order:
        """The order as this agent takes it, before it is checked."""
        return order

    def prepare(self, run: Run) -> Flow[None]:
        """Get ready for a run, before any earlier step is restored."""
        yield from ()

    def share_variables(self, run: Run, variables: Mapping[str, Any]) -> Flow[None]:
        """Make these available to the agent's actions."""
        yield from ()

    def restore_step(self, run: Run, journal: Journal) -> Flow[None]:
        """Rebuild what a stored step left behind outside memory."""
        yield from ()

    def callables(self) -> dict[str, Tool]:
        """All that the model may call, by name."""
        return {name: AgentTool(agent) for name, agent in self.managed_agents.items()}

    def outline(self) -> dict[str, Any]:
        """What must be the same, as JSON values, for a stored run to be resumed by this agent."""
        return {name: getattr(agent, "outline", dict)() for name, agent in self.managed_agents.items()}

    def brief(self, task: str) -> str:
        """The task as this agent gets it from a manager."""
        return task

    def report(self, run: Run) -> Any:
        """What a manager gets back."""
        return run.output

    @property
    def system_prompt(self) -> str:
        return ""

    # Running.

    def run(
        self,
        task: str,
        stream: bool = False,
        reset: bool = True,
        images: list[Any] | None = None,
        additional_args: dict[str, Any] | None = None,
        max_steps: int | None = None,
        return_full_result: bool | None = None,
        *,
        output_type: Any = None,
        run_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        budget: Budget | None = None,
    ) -> Any:
        """Solve a task and return the answer.

        Args:
            stream: Return a generator of events instead, which ends with a `FinalAnswerStep`. Closing it stops the run.
            reset: With False, go on from the memory and variables of the caller's latest run, or of `run_id`.
            additional_args: Variables for the agent to use.
            return_full_result: Return a `RunResult`.
            output_type: A dataclass, TypedDict, pydantic model or plain type that the answer must be.
            run_id: The run's name in the store; random by default.
            metadata: Your own notes, kept with a stored run.
            budget: In place of the agent's own.
        """
        order = Order(
            task, reset, images, additional_args, max_steps, return_full_result, output_type, run_id, metadata
        )
        order.budget = budget
        return self._start(self._checked(order), stream)

    async def arun(self, task: str, **options: Any) -> Any:
        """As `run`, with the same keywords, without blocking the event loop."""
        return await self._await(self._checked(Order(task, **options)))

    def astream(self, task: str | None = None, **options: Any) -> AsyncIterator[Event]:
        """The events of `arun`; or, with `run_id` and no task, of `aresume`. Closing the stream stops the run."""
        return self._astream(self._checked(Order(task, **options), resuming=task is None))

    def resume(
        self, run_id: str, approve: bool | Verdict | None = None, *, stream: bool = False, **options: Any
    ) -> Any:
        """Go on with a stored run, in this process or another. A finished one just returns its answer.

        Args:
            approve: The decision on the one request that the run is paused at.
            options: `additional_args` that could not be stored, `output_type`, `budget`, `max_steps` or
                `return_full_result`.
        """
        return self._start(self._checked(Order(None, run_id=run_id, approve=approve, **options), resuming=True), stream)

    async def aresume(self, run_id: str, approve: bool | Verdict | None = None, **options: Any) -> Any:
        """As `resume`, without blocking the event loop."""
        return await self._await(self._checked(Order(None, run_id=run_id, approve=approve, **options), resuming=True))

    def __call__(self, task: str, **kwargs: Any) -> Any:
        """Solve a task as a helper does for its manager."""
        return self.run(self.brief(task), **kwargs)

    def interrupt(self) -> None:
        """Stop at once with `AgentInterrupted`: from inside a run, that run; from outside, all of this agent's."""
        own = self._run
        for run in [own] if own else list(self._active):
            run.session.interrupted = True
            run.stop.set(AgentInterrupted("Agent interrupted."))

    @property
    def interrupt_switch(self) -> bool:
        return self._session.interrupted

    @interrupt_switch.setter
    def interrupt_switch(self, value: bool) -> None:
        self._session.interrupted = value
        if value:
            self.interrupt()

    @property
    def run_id(self) -> str | None:
        """The id of the caller's current or latest run."""
        return self._session.run_id

    def replay(self, detailed: bool = False) -> None:
        self.memory.replay(self.logger, detailed)

    def visualize(self) -> None:
        self.logger.visualize_agent_tree(self)

    def cleanup(self) -> None:
        """Release interpreters and connections, those of helpers too. Memory stays, and the agent can run again."""
        self._sessions.close()
        for helper in () if self._is_copy else self.managed_agents.values():  # other copies may be using them
            getattr(helper, "cleanup", lambda: None)()
        for callback in self._on_cleanup:
            callback()

    def on_cleanup(self, callback: Callable[[], object]) -> None:
        """Have each `cleanup` of this agent, but not of its copies, call this too."""
        self._on_cleanup.append(callback)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.cleanup()

    def __copy__(self) -> Self:
        """The same configuration with no runs: give each visitor one, and `reset=False` keeps them apart."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _sessions=Sessions(), _active=set(), _on_cleanup=[], _is_copy=True)
        return twin

    @property
    def _run(self) -> Run | None:
        """The run of this agent that the caller is inside, if any."""
        run = current_run.get()
        while run and run.agent is not self:
            run = run.outer
        return run

    @property
    def _session(self) -> Session:
        run = self._run
        return run.session if run else self._sessions.current(self._new_session).session

    def _new_session(self) -> Session:
        return Session(AgentMemory(""), Monitor(getattr(self, "model", None), self.logger))

    def _checked(self, order: Order, resuming: bool = False) -> Order:
        order = self.accept(order)
        if resuming and (self.store is None or order.run_id is None):
            raise ConfigurationError(
                'To resume a run, give its id, and the agent its store: store="sqlite:///runs.db".'
            )
        if not resuming and not isinstance(order.task, str):
            raise ConfigurationError(f"The task must be text, not {type(order.task).__name__}.")
        if order.run_id is not None and not (isinstance(order.run_id, str) and order.run_id.isprintable()):
            raise ConfigurationError(f"run_id must be printable text, not {order.run_id!r}.")
        if order.run_id is not None and not 0 < len(order.run_id) <= 200:
            raise ConfigurationError(f"run_id must have 1 to 200 characters, not {len(order.run_id)}.")
        if not isinstance(order.additional_args or {}, Mapping):
            raise ConfigurationError('additional_args must map names to values, as in {"table": table}.')
        if order.images is not None and not isinstance(order.images, list | tuple):
            raise ConfigurationError("images must be a list, as in images=[image].")
        if order.max_steps is not None:
            require_count("max_steps", order.max_steps, minimum=0)
        if clashes := [
            name for name in order.additional_args or () if not isinstance(name, str) or name in self.callables()
        ]:
            raise ConfigurationError(f"additional_args cannot be named {clashes[0]!r}: use text that names no tool.")
        return order

    def _start(self, order: Order, stream: bool) -> Any:
        return self._stream(order) if stream else _sync_driver.complete(conduct(self, order, Stop()))

    async def _await(self, order: Order) -> Any:
        from ferrule import _async_driver

        return await _async_driver.complete(conduct(self, order, Stop()))

    def _stream(self, order: Order) -> Generator[Event, None, None]:
        with closing(_sync_driver.serve(conduct(self, order, stop := Stop()))) as events:
            for event in events:
                try:
                    yield event
                except GeneratorExit:  # wind the run down as an interrupt would, so that its record is whole
                    stop.set(AgentInterrupted("The stream was closed."))
                    with suppress(AgentError):
                        list(events)
                    raise

    async def _astream(self, order: Order) -> AsyncIterator[Event]:
        from ferrule import _async_driver

        async with aclosing(_async_driver.serve(conduct(self, order, stop := Stop()))) as events:
            async for event in events:
                try:
                    yield event
                except GeneratorExit:
                    stop.set(AgentInterrupted("The stream was closed."))
                    with suppress(AgentError):
                        async for _ in events:
                            pass
                    raise


def _by_name(helpers: Iterable[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for helper in helpers:
        if not getattr(helper, "name", None) or not getattr(helper, "description", None):
            raise ConfigurationError("A managed agent needs name= and description=, so that its manager can call it.")
        if named.setdefault(helper.name, helper) is not helper:
            raise ConfigurationError(f"Two managed agents are named {helper.name!r}: rename one.")
    return named


def _registered(callbacks: StepCallbacks) -> CallbackRegistry:
    registry = CallbackRegistry()
    by_class: Mapping[Any, Any] = callbacks if isinstance(callbacks, Mapping) else {ActionStep: callbacks}
    for step_class, given in by_class.items():
        for callback in given if isinstance(given, Iterable) else [given]:
            if not callable(callback) or not isinstance(step_class, type):
                raise ConfigurationError(
                    "step_callbacks is a list of functions, or a mapping from step classes to them."
                )
            registry.register(step_class, callback)
    return registry
