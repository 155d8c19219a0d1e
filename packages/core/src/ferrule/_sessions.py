"""The state that outlives a run, and which of an agent's many runs each caller sees."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ferrule._context_window import ContextWindow
from ferrule._prefix import Prefix
from ferrule.agent_types import is_image
from ferrule.executors import PythonExecutor
from ferrule.memory import ActionStep, AgentMemory
from ferrule.monitoring import Monitor

if TYPE_CHECKING:
    from ferrule.tools import Tool


class Session:
    """A conversation: one run, and those that follow it with `reset=False`."""

    def __init__(self, memory: AgentMemory, monitor: Monitor) -> None:
        self.memory, self.monitor = memory, monitor
        self.state: dict[str, Any] = {}
        self.shared: dict[str, Any] = {}  # `state` as the executor last got it
        self.inner: dict[str, Any] = {}  # what runs, not the caller, put in `state`
        self.task: str | None = None
        self.step_number = 0
        self.executor: PythonExecutor | None = None
        self.owns_executor = True
        self.window = ContextWindow()
        self.last_input = Prefix([])
        self.run_id: str | None = None
        self.position: int | None = None  # how much of the stored run `run_id` this session holds
        self.interrupted = False
        self.busy = threading.Lock()
        self._shown: defaultdict[str, deque[tuple[ActionStep, Any]]] = defaultdict(deque)

    def show_images(self, tool: Tool, result: Any, step: ActionStep) -> None:
        """Put a result's images in the model's view, and take out this tool's oldest."""
        shown = self._shown[tool.name]
        for image in filter(is_image, result if isinstance(result, list | tuple) else [result]):
            step.observations_images = [*(step.observations_images or ()), image]
            shown.append((step, image))
        while len(shown) > tool.shown_images:
            old_step, old = shown.popleft()
            old_step.observations_images = [each for each in old_step.observations_images or () if each is not old]

    def close(self) -> None:
        if self.executor is not None and self.owns_executor:
            self.executor.cleanup()
        self.executor = None


class Lease:
    """Closes a session when the last caller lets go. The session itself may linger in a reference cycle."""

    def __init__(self, session: Session) -> None:
        self.session = session

    def release(self) -> None:
        """Let another run have the session."""
        self.session.busy.release()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.session.close()


class Sessions:
    """A caller sees the latest session of its asyncio task, else of its thread, else of the agent."""

    def __init__(self) -> None:
        self._by_caller: WeakKeyDictionary[object, Lease] = WeakKeyDictionary()
        self._latest: Lease | None = None

    def current(self, create: Callable[[], Session]) -> Lease:
        own = (self._by_caller.get(caller) for caller in _callers())
        lease = next(filter(None, own), self._latest)
        return lease or self.claim(Lease(create()))

    def unused(self) -> Lease | None:
        """The session that a caller set up, through `agent.state` or the executor, before any run."""
        lease = self._latest
        return lease if lease and lease.session.run_id is None else None

    def presets(self) -> dict[str, Any]:
        """What this very caller put in `agent.state` between runs, which its next run starts with."""
        lease = self._by_caller.get(_callers()[0])
        if lease is None or lease.session.busy.locked():
            return {}
        state, inner = lease.session.state, lease.session.inner
        return {name: value for name, value in state.items() if inner.get(name, inner) is not value}

    def claim(self, lease: Lease) -> Lease:
        for caller in _callers():
            self._by_caller[caller] = lease
        self._latest = lease
        return lease

    def close(self) -> None:
        for lease in filter(None, [self._latest, *self._by_caller.values()]):
            lease.session.close()


def _callers() -> list[object]:
    asyncio = sys.modules.get("asyncio")
    loop = getattr(asyncio, "_get_running_loop", lambda: None)()
    task = asyncio.current_task(loop) if asyncio and loop else None
    return [task, threading.current_thread()] if task else [threading.current_thread()]
