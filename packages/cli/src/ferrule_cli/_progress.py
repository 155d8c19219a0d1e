"""What the command shows on stderr while a run goes on."""

import sys
from typing import TYPE_CHECKING

from ferrule.events import (
    ActionOutput,
    Event,
    ModelFinished,
    ModelStarted,
    RunFinished,
    RunStarted,
    ToolCall,
    ToolFinished,
    ToolStarted,
)
from ferrule.memory import ActionStep, FinalAnswerStep, PlanningStep
from ferrule.messages import ChatMessageStreamDelta
from ferrule.monitoring import AgentLogger, LogLevel
from ferrule.utils import printable, truncate_content, without_thinking
from ferrule_cli._front_ends import is_the_answer, thought_of

if TYPE_CHECKING:
    from ferrule_cli._render import LiveReply


class Progress(AgentLogger):
    """Shows each thing once: in a terminal a reply streams in place, and gives way to its thought and its code.

    Attributes:
        finished: How the latest run ended.
        shows_tasks: Off where the person has just typed the task.
        shows_plans: Off where a review has already shown the plan.
        latest_code: The block that is on the screen, so that a question about it need not repeat it.
    """

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.finished: RunFinished | None = None
        self.shows_tasks = self.shows_plans = True
        self.latest_code: str | None = None
        self._live: LiveReply | None = None
        self._streamed = False
        self._unshown_reply = ""
        self._tool_spans: set[str] = set()

    def on_event(self, event: Event) -> None:
        if isinstance(event, RunFinished) and not event.path:
            self.finished = event
        if self.level < LogLevel.INFO or event.path or not self._take(event):
            super().on_event(event)

    def show(self, kind: str, text: str, title: str = "") -> None:
        """Write at any level."""
        self.renderer.write(kind, printable(text), printable(title))

    def _take(self, event: Event) -> bool:
        """Do the command's own part for an event of the top agent, and say whether that was all of it."""
        match event:
            case RunStarted():
                return not self.shows_tasks
            case ToolStarted():
                self._tool_spans.add(event.span)
            case ToolFinished():
                self._tool_spans.discard(event.span)
            case ModelStarted() | ModelFinished() if self._tool_spans:  # a tool's own requests, which may overlap
                pass
            case ModelStarted():
                super().on_event(event)
                self._begin_reply()
                return True
            case ChatMessageStreamDelta():
                if self._live:
                    self._live.show_progress(1 if event.prompt_progress is None else event.prompt_progress)
                self._stream(event.content or "")
                return True
            case ModelFinished(reply=reply):
                self._end_reply(reply.text if reply else "")
            case ToolCall(name="final_answer", arguments={"answer": text}) if is_the_answer(self._unshown_reply, text):
                self._unshown_reply = ""
            case ActionOutput() if is_the_answer(self._unshown_reply, event.output):
                self._unshown_reply = ""
            case ToolCall():
                self._show_reply(thought_of(self._unshown_reply))
                self.latest_code = event.arguments if event.name == "python_interpreter" else None
            case ActionStep():
                self._show_reply(self._unshown_reply)  # it held no action, which the step's error is about
            case PlanningStep():
                self._unshown_reply = ""
                return not self.shows_plans
            case FinalAnswerStep() if sys.stdout.isatty():
                self.log_rule("Answer")
                return True
            case RunFinished():
                self._tool_spans.clear()
                self._end_reply("")
        return False

    def _begin_reply(self) -> None:
        if sys.stderr.isatty() and self.console.is_interactive:
            from ferrule_cli._render import LiveReply

            self._live = LiveReply(self.console)
            self._live.start()

    def _stream(self, text: str) -> None:
        if self._live:
            self._live.add(text)
        elif text:
            self._streamed = True
            self.show("delta", text)

    def _end_reply(self, text: str) -> None:
        live, self._live = self._live, None
        if live:
            live.stop()
        if self._streamed:
            self.show("delta", "\n")
        self._unshown_reply = "" if self._streamed or self.level >= LogLevel.DEBUG else without_thinking(text)
        self._streamed = False

    def _show_reply(self, text: str) -> None:
        self._unshown_reply = ""
        if text.strip():
            self.show("note", truncate_content(text.strip(), 2000))
