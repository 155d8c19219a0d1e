"""Where a run's progress is written, and what it has spent. ferrule-cli puts the events into words."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import IntEnum
from functools import cache, cached_property
from typing import Any, Protocol

from ferrule._smolagents.log_entry import LogEntry
from ferrule._util.objects import is_overridden, overridable
from ferrule._util.text import printable
from ferrule.errors import MissingPluginError
from ferrule.events import Event, Notice, RunStarted
from ferrule.memory import ActionStep, MemoryStep, PlanningStep
from ferrule.messages import ChatMessage
from ferrule.registry._catalog import from_plugin
from ferrule.usage import Timing, TokenUsage

__all__ = ["AgentLogger", "LogLevel", "Monitor", "Renderer", "Timing", "TokenUsage"]

YELLOW_HEX = "#d4a017"

_LOG_METHODS = ("log", "log_error", "log_markdown", "log_code", "log_rule", "log_task")


class LogLevel(IntEnum):
    OFF = -1
    ERROR = 0
    INFO = 1
    DEBUG = 2


class Renderer(Protocol):
    """Displays an agent's console output."""

    def write(self, kind: str, text: str, title: str = "") -> None:
        """Show text that holds no control characters and must not be read as markup.

        `kind` is "task", "rule", "markdown", "code", "text", "note", "error", "answer", or "delta", which ends no line.
        """


class _PlainRenderer:
    def write(self, kind: str, text: str, title: str = "") -> None:
        if kind == "rule":
            text = f"--- {text} ---"
        elif title:
            text = f"{title}:\n{text}" if "\n" in text or kind == "code" else f"{title}: {text}"
        print(text, end="" if kind == "delta" else "\n", file=sys.stderr, flush=True)


class AgentLogger:
    """Writes to stderr: with rich in a terminal or a notebook, or to a given rich `console`, else plainly."""

    _console: Any = None
    _in_delta = False
    _is_built_in = False

    def __init__(self, level: LogLevel | int = LogLevel.INFO, console: Any = None) -> None:
        self.level = level
        self._console = console

    @cached_property
    def renderer(self) -> Renderer:
        if self._console is not None or (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules:
            try:
                rich: Renderer = from_plugin("cli", "RichRenderer")(self._console)
                return rich
            except MissingPluginError:
                pass
        return _PlainRenderer()

    @property
    def console(self) -> Any:
        """The rich console. Asking for it switches rich output on."""
        if not hasattr(self.renderer, "console"):
            self.renderer = from_plugin("cli", "RichRenderer")(self._console)
        return self.renderer.console

    @console.setter
    def console(self, console: Any) -> None:
        self.renderer = from_plugin("cli", "RichRenderer")(console)

    @overridable
    def log(self, *args: Any, level: int | str = LogLevel.INFO, **kwargs: Any) -> None:
        """Show text, or anything that rich can draw."""
        level = LogLevel[level.upper()] if isinstance(level, str) else level
        if len(args) == 1 and isinstance(entry := args[0], LogEntry):
            self._write(entry.kind, entry.text, entry.title, level)
        elif level <= self.level and any(hasattr(each, "__rich_console__") for each in args):
            self.console.print(*args, **kwargs)
        else:
            self._write("text", " ".join(map(str, args)), "", level)

    @overridable
    def log_error(self, error_message: str) -> None:
        self.log_as("error", error_message, "Error", LogLevel.ERROR)

    @overridable
    def log_markdown(
        self, content: str, title: str | None = None, level: int = LogLevel.INFO, style: str = YELLOW_HEX
    ) -> None:
        self.log_as("markdown", content, title or "", level)

    @overridable
    def log_code(self, title: str, content: str, level: int = LogLevel.INFO) -> None:
        self.log_as("code", content, title, level)

    @overridable
    def log_rule(self, title: str, level: int = LogLevel.INFO) -> None:
        self.log_as("rule", title, level=level)

    @overridable
    def log_task(self, content: str, subtitle: str, title: str | None = None, level: int = LogLevel.INFO) -> None:
        heading = f"Task for {title}" if title else "Task"
        self.log_as("task", content, f"{heading} ({subtitle})" if subtitle else heading, level)

    def log_messages(self, messages: Iterable[ChatMessage | dict[str, Any]], level: int = LogLevel.DEBUG) -> None:
        for each in messages if level <= self.level else ():
            message = each if isinstance(each, ChatMessage) else ChatMessage.from_dict(each)
            self.log_as("text", message.render_as_markdown(), message.role.value, level)

    def log_as(self, kind: str, text: str, title: str = "", level: int = LogLevel.INFO) -> None:
        """Show text as one of the kinds that a `Renderer` knows."""
        if text and kind != "delta" and is_overridden(self, "log"):
            self.log(LogEntry(kind, text, title), level=level)
        else:
            self._write(kind, text, title, level)

    def visualize_agent_tree(self, agent: Any) -> None:
        self.log_as("text", "\n".join(from_plugin("cli", "agent_tree")(agent)), level=LogLevel.OFF)

    def replay(self, steps: Iterable[MemoryStep], detailed: bool = False) -> None:
        """Show finished steps, whatever the level."""
        level, self.level = self.level, LogLevel.DEBUG if detailed else LogLevel.INFO
        try:
            from_plugin("cli", "replay_steps")(steps, self)
        finally:
            self.level = level

    def on_event(self, event: Event) -> None:
        """Show an event of a run. Without ferrule-cli, only notices are shown."""
        if isinstance(event, RunStarted):  # once a run, since this takes longer than a silent event
            self._is_built_in = not is_overridden(self, *_LOG_METHODS)
        if self.level < LogLevel.ERROR and self._is_built_in:
            return
        if isinstance(event, Notice):
            self.log_as("note", event.message, level=LogLevel.INFO if event.kind == "compaction" else LogLevel.ERROR)
        elif narrate := _narrator():
            narrate(event, self)

    def _write(self, kind: str, text: str, title: str, level: int) -> None:
        if level <= self.level and text:
            if self._in_delta and kind != "delta":
                self.renderer.write("delta", "\n")
            self._in_delta = kind == "delta"
            self.renderer.write(kind, printable(str(text)), printable(str(title)))


@cache
def _narrator() -> Callable[[Event, AgentLogger], None] | None:
    try:
        narrate: Callable[[Event, AgentLogger], None] = from_plugin("cli", "narrate")
    except MissingPluginError:
        return None
    return narrate


class Monitor:
    """The totals of a conversation, its sub-agents included."""

    _total: TokenUsage
    _latest_step: MemoryStep | None = None

    def __init__(self, tracked_model: Any, logger: AgentLogger | None) -> None:
        self.tracked_model, self.logger = tracked_model, logger
        self.lock = threading.RLock()
        self.reset()

    @property
    def total_input_token_count(self) -> int:
        return self._total.input_tokens

    @total_input_token_count.setter
    def total_input_token_count(self, count: int) -> None:
        self._total = replace(self._total, input_tokens=count)

    @property
    def total_output_token_count(self) -> int:
        return self._total.output_tokens

    @total_output_token_count.setter
    def total_output_token_count(self, count: int) -> None:
        self._total = replace(self._total, output_tokens=count)

    def get_total_token_counts(self) -> TokenUsage:
        return self._total

    def reset(self) -> None:
        self.step_durations: list[float] = []
        self._total, self._latest_step = TokenUsage(0, 0), None

    def add(self, usage: TokenUsage | None) -> None:
        if usage:
            with self.lock:
                self._total += usage

    def update_metrics(self, step_log: ActionStep | PlanningStep) -> None:
        if step_log is self._latest_step:  # a program may also have registered this method as a callback
            return
        self._latest_step = step_log
        self.step_durations.append(step_log.timing.duration or 0.0)
        self.add(step_log.token_usage)
