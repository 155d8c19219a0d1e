"""The interface of anything that can be given a task: an agent, or a team of them."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Mapping
from contextlib import aclosing, closing, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from ferrule._util.checks import is_valid_name
from ferrule._util.objects import Fallback, Forwarded, overridable
from ferrule._util.text import did_you_mean
from ferrule.approvals import Approver, Verdict
from ferrule.errors import AgentError, AgentInterrupted, ConfigurationError
from ferrule.events import Event
from ferrule.flow import CancelToken, Flow, _sync
from ferrule.memory import ActionStep, AgentMemory, CallbackRegistry, MemoryStep
from ferrule.monitoring import AgentLogger, LogLevel, Monitor
from ferrule.registry._dispatch import Hooks
from ferrule.runs import Run, RunOptions, current_run
from ferrule.runs._fork import fork_run
from ferrule.runs._journal import Journal
from ferrule.runs._lifecycle import execute_run
from ferrule.runs._session import Session, Sessions
from ferrule.runs._subagent import AgentTool
from ferrule.stores import RunStore, open_store
from ferrule.tools import Tool
from ferrule.usage import Budget

Callback = Callable[..., Any]
StepCallbacks = Iterable[Callback] | Mapping[type[MemoryStep], Callback | Iterable[Callback]]


class BaseAgent:
    """The base class of agents and teams.

    An agent holds only configuration. State belongs to a run, so one agent can serve many threads and tasks at once.

    Subclass this and implement `solve` to get running, streaming, budgets, approvals and stored runs.

    Args:
        name: Needed, with `description`, to be a sub-agent of another.
        managed_agents: Sub-agents that this agent may hand tasks to.
        step_callbacks: Called with each finished `ActionStep`; as a mapping, with the steps of each class.
        plugins: Objects with hooks, or the names of installed ones. Sub-agents inherit them.
        approver: Decides on actions that need approval (human-in-the-loop). Sub-agents without one inherit it.
        store: A `RunStore` or its URL, which makes runs durable. Without one nothing is stored.
        budget: Limits on each run.
        output_dir: Each run's result files are copied here, beside any that have the same name.
    """

    inputs, output_type = AgentTool.inputs, AgentTool.output_type
    _is_copy = False
    max_kept_sandboxes: int | None = None  # of paused runs and stored conversations; 8 by default
    context_tokens: int | None = None
    compactor: Callable[..., Any]

    # These belong to the caller's current or latest run.
    memory = Forwarded[AgentMemory]("_session.memory")
    monitor = Forwarded[Monitor]("_session.monitor")
    state = Forwarded[dict[str, Any]]("_session_to_edit.state")
    task = Forwarded[str | None]("_session.task")
    step_number = Forwarded[int]("_session.step_number")
    # A subclass may already use the newer names for something of its own.
    files = Fallback[Mapping[str, Path]]("_session.files")
    changes = Fallback[Any]("_session.changes")
    output_dir: str | None = None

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
        output_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if name is not None and not is_valid_name(name):
            raise ConfigurationError(f"The name {name!r} must be one that code could call, such as 'web_agent'.")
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
        if output_dir is not None:
            self.output_dir = os.path.abspath(os.path.expanduser(output_dir))
            if os.path.isfile(self.output_dir):
                raise ConfigurationError(f"output_dir names {self.output_dir}, which is a file: give a directory.")
        self.store = None if store is None else open_store(store)
        self._on_cleanup: list[Callable[[], object]] = (
            [self.store.close] if self.store and self.store is not store else []
        )
        self._sessions = Sessions()
        self._hints: dict[str, object] = {}

    # What a subclass supplies.

    def solve(self, run: Run) -> Flow[Any]:
        """Work on `run.task` and return the answer. When a stored run is resumed, this is called again."""
        raise NotImplementedError(f"{type(self).__name__} must implement solve.")

    def accept(self, order: RunOptions) -> RunOptions:
        """Normalize a run's options before they are checked, for example to take a task that is not text."""
        return order

    def prepare(self, run: Run) -> Flow[None]:
        """Set up what the run needs, such as an executor. It is called before any stored step is restored."""
        yield from ()

    def share_variables(self, run: Run, variables: Mapping[str, Any]) -> Flow[None]:
        """Make these variables available to the agent's actions."""
        yield from ()

    def restore_step(self, run: Run, journal: Journal) -> Flow[None]:
        """Rebuild what a stored step left behind outside memory."""
        yield from ()

    def callables(self) -> dict[str, Tool]:
        """The agent's own tools and sub-agents, by name. `Run.tools` adds those that plugins provide."""
        return {name: AgentTool(agent) for name, agent in self.managed_agents.items()}

    def outline(self) -> dict[str, Any]:
        """The agent's fingerprint, as JSON values. A stored run is resumed only by an agent with the same one."""
        return {name: getattr(agent, "outline", dict)() for name, agent in self.managed_agents.items()}

    def brief(self, task: str) -> str:
        """Format the task that a manager hands to this sub-agent."""
        return task

    def report(self, run: Run) -> Any:
        """Format the result that this sub-agent hands back to its manager."""
        return run.output

    def restore_output(self, run: Run, stored: Any) -> Any:
        """The answer of a finished run, from the form in which the store gives it back."""
        return stored

    @property
    def system_prompt(self) -> str:
        return ""

    # Running.

    @overridable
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
        allow_inexact: bool = False,
    ) -> Any:
        """Solve a task and return the answer.

        Args:
            stream: Return a generator of events instead, which ends with a `FinalAnswerStep`. Closing it stops the run.
            reset: With False, continue the memory and variables of the caller's latest run, or of `run_id`.
            additional_args: Variables for the agent to use.
            return_full_result: Return a `RunResult`.
            output_type: For structured output: a dataclass, TypedDict, pydantic model or plain type.
            run_id: The run's name in the store; random by default.
            metadata: Your own notes, kept with a stored run.
            budget: In place of the agent's own.
            allow_inexact: As in `resume`, for a task that continues a stored run.
        """
        options = RunOptions(
            task, reset, images, additional_args, max_steps, return_full_result, output_type, run_id, metadata, budget
        )
        options.allow_inexact = allow_inexact
        return self._start(self._checked(options), stream)

    async def arun(
        self,
        task: str,
        *,
        reset: bool = True,
        images: list[Any] | None = None,
        additional_args: dict[str, Any] | None = None,
        max_steps: int | None = None,
        return_full_result: bool | None = None,
        output_type: Any = None,
        run_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        budget: Budget | None = None,
        allow_inexact: bool = False,
        **options: Any,
    ) -> Any:
        """As `run`, without blocking the event loop. `options` are any other fields of `RunOptions`."""
        given = (task, reset, images, additional_args, max_steps, return_full_result, output_type, run_id, metadata)
        wanted = _run_options(*given, budget=budget, allow_inexact=allow_inexact, **options)
        return await self._await(self._checked(wanted))

    def astream(
        self,
        task: str | None = None,
        *,
        reset: bool = True,
        images: list[Any] | None = None,
        additional_args: dict[str, Any] | None = None,
        max_steps: int | None = None,
        output_type: Any = None,
        run_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        budget: Budget | None = None,
        approve: bool | Verdict | None = None,
        return_full_result: bool | None = None,
        allow_inexact: bool = False,
        **options: Any,
    ) -> AsyncIterator[Event]:
        """The events of `arun`; or, with `run_id` and no task, of `aresume`. Closing the stream stops the run."""
        given = (task, reset, images, additional_args, max_steps, return_full_result, output_type, run_id, metadata)
        wanted = _run_options(*given, budget=budget, approve=approve, allow_inexact=allow_inexact, **options)
        return self._astream(self._checked(wanted, resuming=task is None))

    def resume(
        self, run_id: str, approve: bool | Verdict | None = None, *, stream: bool = False, **options: Any
    ) -> Any:
        """Continue a stored run, in this process or another. A finished run returns its answer.

        Args:
            approve: The decision on a pending request.
            options: Any of these.

                - `request_id`: Which request. If it is not pending, `StaleDecision` is raised.
                - `answer`: In place of `approve`, for a question.
                - `decisions`: Several at once, by the requests' ids.
                - `allow_inexact`: Continue where `InexactResume` would be raised.
                - `additional_args` that could not be stored, `output_type`, `budget`, `max_steps` and
                  `return_full_result`.
        """
        wanted = _run_options(None, run_id=run_id, approve=approve, **options)
        return self._start(self._checked(wanted, resuming=True), stream)

    async def aresume(self, run_id: str, approve: bool | Verdict | None = None, **options: Any) -> Any:
        """As `resume`, without blocking the event loop."""
        wanted = _run_options(None, run_id=run_id, approve=approve, **options)
        return await self._await(self._checked(wanted, resuming=True))

    def fork(self, run_id: str, step: int | None = None, *, new_id: str | None = None) -> str:
        """Make a new stored run with the history, variables and files after `step`, and return its id.

        Steps are counted through the whole conversation, and 0 is before the first. The side effects of the original's
        tool calls are not undone. Continue with `resume`, or with `run(task, run_id=..., reset=False)`.
        """
        self._checked(RunOptions(None, run_id=run_id if new_id is None else new_id), resuming=True)
        assert self.store
        return fork_run(self.store, run_id, step, new_id)

    @overridable
    def __call__(self, task: str, **kwargs: Any) -> Any:
        """Solve a task as a sub-agent does for its manager."""
        return self.run(self.brief(task), **kwargs)

    def interrupt(self, run_id: str | None = None) -> None:
        """Stop with `AgentInterrupted`: the current run if called inside one, or else all of this agent's runs.

        With `run_id`, only that run; a stored one in whichever process it is.
        """
        own = self._run if run_id is None else None
        runs = [own] if own else [run for run in list(self._sessions.active_runs) if run_id in (None, run.id)]
        if run_id is not None and not runs and self.store:
            self.store.interrupt(run_id)
        for run in runs:
            run.session.mark_interrupted()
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
        """Release interpreters and connections, those of sub-agents too. Memory stays, and the agent can run again."""
        self._sessions.close()
        for agent in () if self._is_copy else self.managed_agents.values():  # other copies may be using them
            getattr(agent, "cleanup", lambda: None)()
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
        vars(twin).update(vars(self), _sessions=Sessions(self._sessions.presets()), _on_cleanup=[], _is_copy=True)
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

    @property
    def _session_to_edit(self) -> Session:
        return self._session if self._run else self._sessions.for_editing(self._session)

    def _call_back(self, run: Run, step: MemoryStep) -> Flow[None]:
        return run.call_back(step)

    def _tools_are_thread_safe(self) -> bool:
        """What is presumed of a sync tool that does not say."""
        return True

    def _is_first_hint(self, topic: str) -> bool:
        return self._hints.setdefault(topic, mine := object()) is mine

    def _plugins_of_parts(self) -> list[object]:
        """Those that its model and its tools bring along. Sub-agents have their own."""
        return []

    def _new_session(self) -> Session:
        return Session(AgentMemory(""), Monitor(getattr(self, "model", None), self.logger))

    def _checked(self, options: RunOptions, resuming: bool = False) -> RunOptions:
        options = self.accept(options)
        if resuming and (self.store is None or options.run_id is None):
            raise ConfigurationError(
                'To resume a run, give its id, and the agent its store: store="sqlite:///runs.db".'
            )
        if not resuming and not isinstance(options.task, str):
            raise ConfigurationError(f"The task must be text, not {type(options.task).__name__}.")
        options.check(self.callables())
        return options

    def _start(self, options: RunOptions, stream: bool) -> Any:
        return self._stream(options) if stream else _sync.complete(execute_run(self, options, CancelToken()))

    async def _await(self, options: RunOptions) -> Any:
        from ferrule.flow import _async

        return await _async.complete(execute_run(self, options, CancelToken()))

    def _stream(self, options: RunOptions) -> Generator[Event, None, None]:
        with closing(_sync.serve(execute_run(self, options, stop := CancelToken()))) as events:
            for event in events:
                try:
                    yield event
                except GeneratorExit:  # wind the run down as an interrupt would, so that its record is whole
                    stop.set(AgentInterrupted("The stream was closed."))
                    with suppress(AgentError):
                        list(events)
                    raise

    async def _astream(self, options: RunOptions) -> AsyncIterator[Event]:
        from ferrule.flow import _async

        async with aclosing(_async.serve(execute_run(self, options, stop := CancelToken()))) as events:
            async for event in events:
                try:
                    yield event
                except GeneratorExit:
                    stop.set(AgentInterrupted("The stream was closed."))
                    with suppress(AgentError):
                        async for _ in events:
                            pass
                    raise


def _run_options(*args: Any, **keywords: Any) -> RunOptions:
    known = [each.name for each in fields(RunOptions)]
    if unknown := [name for name in keywords if name not in known]:
        raise TypeError(f"A run has no option {unknown[0]!r}.{did_you_mean(unknown[0], known)}")
    return RunOptions(*args, **keywords)


def _by_name(agents: Iterable[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for agent in agents:
        if not getattr(agent, "name", None) or not getattr(agent, "description", None):
            raise ConfigurationError("A sub-agent needs name= and description=, so that its manager can call it.")
        if named.setdefault(agent.name, agent) is not agent:
            raise ConfigurationError(f"Two sub-agents are named {agent.name!r}: rename one.")
    return named


def _registered(callbacks: StepCallbacks) -> CallbackRegistry:
    registry = CallbackRegistry()
    by_class: Mapping[Any, Any] = callbacks if isinstance(callbacks, Mapping) else {ActionStep: callbacks}
    for step_class, given in by_class.items():
        for callback in given if isinstance(given, Iterable) and not callable(given) else [given]:
            if not callable(callback) or not isinstance(step_class, type):
                raise ConfigurationError(
                    "step_callbacks is a list of functions, or a mapping from step classes to them."
                )
            registry.register(step_class, callback)
    return registry
