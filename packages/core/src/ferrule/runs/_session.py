"""The state that outlives a run, and which of an agent's many runs each caller sees."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ferrule._util.objects import Forwarded
from ferrule._util.values import is_image
from ferrule.errors import ConfigurationError
from ferrule.executors import PythonExecutor
from ferrule.memory import ActionStep, AgentMemory, MemoryStep, TaskStep
from ferrule.memory._list_view import ListView
from ferrule.messages import ChatMessage
from ferrule.monitoring import Monitor
from ferrule.runs._context_window import ContextWindow
from ferrule.runs._journal import Bookmark
from ferrule.runs._live import RecentlyUsed
from ferrule.runs._plugin_state import PluginState
from ferrule.runs._provided import Announcements
from ferrule.runs._sandbox import Sandbox
from ferrule.runs._setup import Setup
from ferrule.tools import Tool

if TYPE_CHECKING:
    from ferrule.runs._run import Run


class Session:
    """A conversation: one run, and those that follow it with `reset=False`.

    Attributes:
        bookmark: How much of the stored run `run_id` is in `memory`; None if it has not loaded any.
        files: Those of its latest task, as in `RunResult`, like `changes`.
    """

    executor = Forwarded[PythonExecutor | None]("sandbox.executor")

    def __init__(self, memory: AgentMemory, monitor: Monitor) -> None:
        self.memory, self.monitor = memory, monitor
        self.state: dict[str, Any] = {}
        self.task: str | None = None
        self.step_number = 0
        self.sandbox = Sandbox()
        self.files: Mapping[str, Path] = {}
        self.changes: Any = None
        self.window, self.announcements, self.plugin_state = ContextWindow(), Announcements(), PluginState()
        self.setup: Setup | None = None
        self.run_id: str | None = None
        self.bookmark: Bookmark | None = None
        self.interrupted = self.has_finished = False
        self.busy = threading.Lock()
        self._sent_variables: dict[str, Any] = {}  # `state` as the executor last got it
        self._run_variables: dict[str, Any] = {}  # what runs, not the caller, put in `state`
        self._inherited: dict[str, Any] = {}
        self._shared: dict[str, Any] = {}
        self._last_input = ListView([])
        self._shown: defaultdict[str, deque[tuple[ActionStep, Any]]] = defaultdict(deque)

    @contextmanager
    def running(self, run_id: str, given: Mapping[str, Any]) -> Iterator[None]:
        """For the length of a run that was `given` these variables."""
        self.run_id, self.interrupted, before = run_id, False, dict(self.state)
        self.set_results({}, None)
        try:
            yield
        finally:
            self._run_variables |= {**changed(self.state, before), **given}

    def inherit(self, presets: Mapping[str, Any]) -> None:
        self.state.update(presets)
        self._inherited, self._shared = dict(presets), dict(presets)

    def own_presets(self) -> dict[str, Any]:
        """What the caller, and no run, has put in `state` since the session began."""
        return changed(changed(self.state, self._run_variables), self._inherited)

    def share_presets(self, shared: dict[str, Any]) -> None:
        """Bring the agent's presets up to date with the caller's edits since the last time."""
        for name in self._shared.keys() - self.state.keys():
            shared.pop(name, None)
            del self._shared[name]
        shared.update(edits := changed(changed(self.state, self._run_variables), self._shared))
        self._shared |= edits

    def add_variables(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Gives those to send to the executor. One that code has changed since an earlier task must not be set back."""
        self.state.update(given)
        return {**changed(self.state, self._sent_variables), **given}

    def begin_task(self, step: TaskStep) -> None:
        self.task, self._sent_variables = step.task, dict(self.state)
        self.memory.steps.append(step)
        self.sandbox.state.begin_task()

    def restore_step(self, step: MemoryStep, variables: Mapping[str, Any]) -> None:
        """Take in a stored step, and the variables that came with it."""
        self.task = step.task if isinstance(step, TaskStep) else self.task
        self.state.update(variables)
        self._sent_variables.update(variables)
        self.memory.steps.append(step)

    def forget_steps(self) -> None:
        self.memory.reset()
        self.announcements = Announcements()

    def set_setup(self, setup: Setup) -> None:
        self.setup = setup

    def set_step_number(self, number: int) -> None:
        self.step_number = number

    def set_bookmark(self, bookmark: Bookmark, has_finished: bool) -> None:
        self.bookmark, self.has_finished = bookmark, has_finished

    def set_results(self, files: Mapping[str, Path], changes: Any) -> None:
        self.files, self.changes = files, changes

    def mark_interrupted(self) -> None:
        self.interrupted = True

    def share_input(self, messages: list[ChatMessage]) -> ListView:
        """These messages, in storage that they share with those of the last request."""
        self._last_input = self._last_input.followed_by(messages)
        return self._last_input

    def show_images(self, tool: Tool, result: Any, step: ActionStep) -> None:
        """Put a result's images in the model's view, and take out this tool's oldest."""
        with self.monitor.lock:  # calls may overlap
            self._show_images(tool, result, step)

    def _show_images(self, tool: Tool, result: Any, step: ActionStep) -> None:
        shown = self._shown[tool.name]
        for image in filter(is_image, result if isinstance(result, list | tuple) else [result]):
            step.observations_images = [*(step.observations_images or ()), image]
            shown.append((step, image))
        while len(shown) > tool.shown_images:
            old_step, old = shown.popleft()
            old_step.observations_images = [each for each in old_step.observations_images or () if each is not old]

    def take_sandbox(self, other: Session) -> None:
        self.close()
        self.sandbox, other.sandbox, other.bookmark = other.sandbox, Sandbox(), None

    def close(self) -> None:
        self.sandbox.close()


class SessionHandle:
    """Closes a session when the last caller lets go. The session itself may linger in a reference cycle."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def release(self) -> None:
        """Let another run have the session."""
        self.session.busy.release()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.session.close()
            self.session.set_results({}, None)


class Sessions:
    """One agent's sessions. A caller sees the latest of its asyncio task, else of its thread, else of the agent.

    Attributes:
        kept: Those of paused runs and of stored conversations, by the run's id and the agent's scope in it.
    """

    def __init__(self, presets: dict[str, Any] | None = None) -> None:
        self._presets = presets or {}
        self._edited: WeakKeyDictionary[Session, None] = WeakKeyDictionary()  # callers may hold their `state`
        self._sharing = threading.Lock()
        self.active_runs: set[Run] = set()
        self.kept = RecentlyUsed[SessionHandle]()
        self._by_caller: WeakKeyDictionary[object, SessionHandle] = WeakKeyDictionary()
        self._latest: SessionHandle | None = None

    def current(self, create: Callable[[], Session]) -> SessionHandle:
        own = (self._by_caller.get(caller) for caller in _callers())
        handle = next(filter(None, own), self._latest)
        return handle or self._claim(self._create(create))

    def for_editing(self, session: Session) -> Session:
        with self._sharing:
            self._edited[session] = None
        return session

    def presets(self) -> dict[str, Any]:
        """What callers have put in `state`, on any thread."""
        with self._sharing:
            for session in self._edited:
                if not session.busy.locked():
                    session.share_presets(self._presets)
            return dict(self._presets)

    def acquire(self, continued: SessionHandle | None, create: Callable[[], Session]) -> SessionHandle:
        """Take hold of the session to go on with, or of a fresh one, until the handle is released."""
        self.presets()  # while the session that is about to be taken is still idle
        if continued:
            if not continued.session.busy.acquire(blocking=False):
                raise ConfigurationError(
                    "That conversation is in use by another run: wait for it, close its stream, or use reset=True."
                )
            return self._claim(continued)
        # Before any run, a caller may have set a session up through `agent.state` or the executor.
        if (handle := self._latest) and handle.session.run_id is None and handle.session.busy.acquire(blocking=False):
            handle.session.forget_steps()
            return self._claim(handle)
        handle, own = self._create(create), self._by_caller.get(_callers()[0])
        handle.session.busy.acquire()
        if own and not own.session.busy.locked():  # another thread may have set the same names since
            handle.session.inherit(handle.session.state | own.session.own_presets())
        return self._claim(handle)

    @contextmanager
    def tracking(self, run: Run) -> Iterator[None]:
        self.active_runs.add(run)
        try:
            yield
        finally:
            self.active_runs.discard(run)

    def close(self) -> None:
        for handle in filter(None, [self._latest, *self._by_caller.values(), *self.kept.clear()]):
            handle.session.close()

    def _create(self, create: Callable[[], Session]) -> SessionHandle:
        session = create()
        session.inherit(self.presets())
        return SessionHandle(session)

    def _claim(self, handle: SessionHandle) -> SessionHandle:
        for caller in _callers():
            self._by_caller[caller] = handle
        self._latest = handle
        return handle


def changed(now: Mapping[str, Any], before: Mapping[str, Any]) -> dict[str, Any]:
    """Values are compared by identity, since arrays and the like have no plain equality."""
    return {name: value for name, value in list(now.items()) if name not in before or before[name] is not value}


def _callers() -> list[object]:
    asyncio = sys.modules.get("asyncio")
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()
    task = asyncio.current_task(loop) if asyncio and loop else None
    return [task, threading.current_thread()] if task else [threading.current_thread()]
