"""Shows a run to a person, and counts what it spends."""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, Protocol

from ferrule._optional import from_plugin
from ferrule.errors import MissingPluginError
from ferrule.events import Event, ModelFinished, ModelStarted, Notice, RunStarted, StepStarted, ToolCall
from ferrule.memory import ActionStep, FinalAnswerStep, MemoryStep, PlanningStep, SystemPromptStep, TaskStep
from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule.usage import Timing, TokenUsage
from ferrule.utils import printable, text_of, truncate_content

__all__ = ["AgentLogger", "LogLevel", "Monitor", "Renderer", "Timing", "TokenUsage"]

YELLOW_HEX = "#d4a017"


class LogLevel(IntEnum):
    OFF = -1
    ERROR = 0
    INFO = 1
    DEBUG = 2


class Renderer(Protocol):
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
    """Writes to standard error: with rich in a terminal or a notebook, or to a given rich `console`, else plainly."""

    def __init__(self, level: LogLevel | int = LogLevel.INFO, console: Any = None) -> None:
        self.level = level
        self._console = console
        self._in_delta = False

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

    def log(self, *args: Any, level: int | str = LogLevel.INFO, **kwargs: Any) -> None:
        """Show text, or anything that rich can draw."""
        level = LogLevel[level.upper()] if isinstance(level, str) else level
        if level <= self.level and any(hasattr(each, "__rich_console__") for each in args):
            self.console.print(*args, **kwargs)
        else:
            self._write(level, "text", " ".join(map(str, args)))

    def log_error(self, error_message: str) -> None:
        self._write(LogLevel.ERROR, "error", error_message, "Error")

    def log_markdown(
        self, content: str, title: str | None = None, level: int = LogLevel.INFO, style: str = YELLOW_HEX
    ) -> None:
        self._write(level, "markdown", content, title or "")

    def log_code(self, title: str, content: str, level: int = LogLevel.INFO) -> None:
        self._write(level, "code", content, title)

    def log_rule(self, title: str, level: int = LogLevel.INFO) -> None:
        self._write(level, "rule", title)

    def log_task(self, content: str, subtitle: str, title: str | None = None, level: int = LogLevel.INFO) -> None:
        self._write(
            level, "task", content, f"Task{f' for {title}' if title else ''}{f' ({subtitle})' if subtitle else ''}"
        )

    def log_messages(self, messages: Iterable[ChatMessage | dict[str, Any]], level: int = LogLevel.DEBUG) -> None:
        for each in messages if level <= self.level else ():
            message = each if isinstance(each, ChatMessage) else ChatMessage.from_dict(each)
            self._write(level, "text", message.render_as_markdown(), message.role.value)

    def visualize_agent_tree(self, agent: Any) -> None:
        self._write(LogLevel.OFF, "text", "\n".join(_tree(agent)))

    def replay(self, steps: Iterable[MemoryStep], detailed: bool = False) -> None:
        """Show finished steps, whatever the level."""
        level, self.level = self.level, LogLevel.DEBUG if detailed else LogLevel.INFO
        try:
            for step in steps:
                if isinstance(step, SystemPromptStep):
                    self.log_markdown(step.system_prompt, "System prompt", LogLevel.DEBUG)
                elif isinstance(step, TaskStep):
                    self.log_task(step.task, "")
                elif isinstance(step, ActionStep):
                    self.log_rule(f"Step {step.step_number}")
                    self.log_messages(step.model_input_messages or ())
                    self.log_markdown(step.model_output or "")
                    for call in step.tool_calls or () if step.code_action is None else ():
                        self.on_event(call)
                self.on_event(step)
        finally:
            self.level = level

    def on_event(self, event: Event) -> None:
        """Show an event of a run."""
        if self.level < LogLevel.ERROR:
            return
        match event:
            case ChatMessageStreamDelta(content=str(text)):
                self._write(LogLevel.INFO, "delta", text)
            case RunStarted(agent=agent, task=task) if task:
                self.log_task(task, getattr(getattr(agent, "model", None), "model_id", None) or "", agent.name)
            case StepStarted():
                self.log_rule(": ".join([*event.path[-1:], f"Step {event.step_number}"]))
            case ModelStarted():
                self.log_messages(event.request.messages[-1:])
            case ModelFinished(reply=ChatMessage() as reply):
                self.log_markdown(reply.text, "Reply", LogLevel.DEBUG)
            case ToolCall(name="python_interpreter", arguments=str(code)):
                self.log_code("Code", code)
            case ToolCall() if self.level >= LogLevel.INFO:
                arguments = text_of(event.arguments, 2000, partial(json.dumps, ensure_ascii=False, default=str))
                self._write(LogLevel.INFO, "text", f"{event.name} {arguments}", "Call")
            case PlanningStep():
                self.log_markdown(event.plan, "Plan")
            case ActionStep():
                self._show_step(event)
            case FinalAnswerStep() if self.level >= LogLevel.INFO:
                self._write(LogLevel.INFO, "answer", text_of(event.output, 4000), "Answer")
            case Notice():
                self._write(LogLevel.INFO if event.kind == "compaction" else LogLevel.ERROR, "note", event.message)

    def _show_step(self, step: ActionStep) -> None:
        if step.observations:
            self._write(LogLevel.INFO, "text", truncate_content(step.observations, 4000), "Output")
        if step.error:
            self.log_error(str(step.error))
        usage = step.token_usage
        tokens = f", {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage else ""
        self._write(LogLevel.INFO, "note", f"Step {step.step_number} took {step.timing.duration or 0:.2f} s{tokens}")

    def _write(self, level: int, kind: str, text: str, title: str = "") -> None:
        if level <= self.level and text:
            if self._in_delta and kind != "delta":
                self.renderer.write("delta", "\n")
            self._in_delta = kind == "delta"
            self.renderer.write(kind, printable(text), printable(title))


def _tree(agent: Any, role: str | None = None) -> Iterator[str]:
    model = getattr(getattr(agent, "model", None), "model_id", None)
    name, description = getattr(agent, "name", None), getattr(agent, "description", None)
    label = f"{role}: " if role and role != name else ""
    yield label + " | ".join(filter(None, [name, type(agent).__name__, model, description]))
    branches = [
        [f"imports: {', '.join(imports)}"] for imports in [getattr(agent, "authorized_imports", None)] if imports
    ]
    branches += [
        [f"{tool.signature()}: {tool.description.partition(chr(10))[0]}"]
        for tool in getattr(agent, "tools", {}).values()
    ]
    branches += [list(_tree(helper, key)) for key, helper in getattr(agent, "managed_agents", {}).items()]
    for number, (first, *rest) in enumerate(branches, 1):
        last = number == len(branches)
        yield ("└── " if last else "├── ") + first
        yield from (("    " if last else "│   ") + line for line in rest)


class Monitor:
    """The totals of a conversation, its sub-agents included."""

    def __init__(self, tracked_model: Any, logger: AgentLogger | None) -> None:
        self.tracked_model, self.logger = tracked_model, logger
        self.lock = threading.RLock()
        self.reset()

    @property
    def total_input_token_count(self) -> int:
        return self._total.input_tokens

    @property
    def total_output_token_count(self) -> int:
        return self._total.output_tokens

    def get_total_token_counts(self) -> TokenUsage:
        return self._total

    def reset(self) -> None:
        self.step_durations: list[float] = []
        self._total = TokenUsage(0, 0)

    def add(self, usage: TokenUsage | None) -> None:
        if usage:
            with self.lock:
                self._total += usage

    def update_metrics(self, step_log: ActionStep | PlanningStep) -> None:
        self.step_durations.append(step_log.timing.duration or 0.0)
        self.add(step_log.token_usage)
