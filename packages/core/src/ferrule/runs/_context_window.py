"""Keeps each request within its limit, and unchanged in its beginning between compactions."""

from __future__ import annotations

import inspect
import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ferrule._util.text import truncate_content
from ferrule.context import History, Turn, estimate_tokens, trim, window
from ferrule.errors import ContextOverflowError
from ferrule.events import Notice
from ferrule.flow import Flow
from ferrule.memory import PlanningStep, TaskStep
from ferrule.messages import ChatMessage, MessageRole
from ferrule.models import ModelRequest, get_tool_json_schema
from ferrule.prompts import default_templates
from ferrule.stores._records import CompactionRecord

if TYPE_CHECKING:
    from ferrule.runs._run import Run

TARGET_SHARE = 0.6
NOTE = "Earlier steps were shortened or left out to save space."


class ContextWindow:
    """One conversation's compacted history: `_kept` stands for the messages `_source`."""

    def __init__(self) -> None:
        self.learned_limit: int | None = None
        self._scale = 1.0  # raised if the provider counts more tokens than were estimated
        self._source: list[ChatMessage] = []
        self._kept: list[ChatMessage] = []
        self._tokens = 0
        self._origin: ContextWindow | None = None

    def aside(self) -> ContextWindow:
        """A window with the same limits, for a request that is not part of the conversation."""
        other = ContextWindow()
        other.learned_limit, other._scale, other._origin = self.learned_limit, self._scale, self
        return other

    def restore(self, source: list[ChatMessage], kept: list[ChatMessage]) -> None:
        if source and kept and source[0].role == kept[0].role == MessageRole.SYSTEM:
            kept = [source[0], *kept[1:]]  # it may have been reworded since the compaction was stored
        self._source, self._kept, self._tokens = source, kept, estimate_tokens(kept)

    def fit(self, run: Run, request: ModelRequest) -> Flow[list[ChatMessage]]:
        limits = [limit for limit in (run.agent.context_tokens, self.learned_limit) if limit]
        if not limits:
            return request.messages
        self._follow(request.messages)
        room = int(min(limits) / self._scale) - _overhead(request)
        if self._tokens > room:
            before = self._tokens
            self.restore(self._source, (yield from self._compact(run, request, room)))
            if self._tokens > room and not self.learned_limit:
                raise ContextOverflowError(
                    f"The system prompt, tools and task alone need about {self._tokens + _overhead(request):,} tokens: "
                    f"raise context_tokens from {min(limits):,}, or shorten them."
                )
            if self is run.session.window:
                kept = [message.dict() for message in self._kept]
                yield from run.journal.write(CompactionRecord(len(self._source), kept))
            message = f"The history was shortened from about {before:,} to {self._tokens:,} tokens."
            yield from run.emit(Notice("compaction", message))
        return list(self._kept)

    def calibrate(self, request: ModelRequest, counted: int) -> None:
        if self._kept:
            self._scale = max(self._scale, min(counted / (self._tokens + _overhead(request)), 4.0))

    def learn(self, sent: ModelRequest, error: ContextOverflowError) -> None:
        """Set a limit below the size that the provider refused, with room left for the reply."""
        refused = (estimate_tokens(sent.messages) + _overhead(sent)) * self._scale
        self.learned_limit = max(1, int(0.75 * min(refused, error.limit or refused)))
        if self._origin:
            self._origin.learned_limit = self.learned_limit

    def _follow(self, messages: list[ChatMessage]) -> None:
        """Take in new messages, and edits. An edit to what was already compacted starts afresh."""
        if messages[: len(self._source)] != self._source:
            edits = {id(old): new for old, new in zip(self._source, messages, strict=False) if old != new}
            if len(messages) >= len(self._source) and edits.keys() <= set(map(id, self._kept)):
                self.restore(messages[: len(self._source)], [edits.get(id(kept), kept) for kept in self._kept])
            else:
                self.restore([], [])
        added = messages[len(self._source) :]
        self._source += added
        self._kept += added
        self._tokens += estimate_tokens(added)

    def _compact(self, run: Run, request: ModelRequest, room: int) -> Flow[list[ChatMessage]]:
        def summarize(turns: list[Turn]) -> Flow[str]:
            text = "\n\n".join(message.render_as_markdown() for turn in turns for message in turn.messages)
            text = f"Task: {truncate_content(run.session.task or '', room // 4)}\n\n{text}"
            while len(text) > 200 and estimate_tokens(text) > room * 0.75:
                text = truncate_content(text, len(text) * 2 // 3)
            messages = [ChatMessage.of(MessageRole.USER, f"{text}\n\n{default_templates('common')['summary']}")]
            reply = yield from run.ask(ModelRequest(request.model, messages), f"summary{room}")
            run.session.monitor.add(reply.token_usage)
            return reply.text

        names = run.session.executor.variable_names() if run.session.executor else list(run.session.state)
        listed = truncate_content(", ".join(names), max(room // 2, 200))
        texts = [NOTE + (f" These variables still exist: {listed}" if names else "")]
        if self is run.session.window:
            texts += yield from run.hooks.collect("preserve_context", run)
        note = ChatMessage.of(MessageRole.USER, "\n\n".join(filter(None, texts)))
        turns = _turns(run, self._kept)
        room -= estimate_tokens([note])
        pinned = sum(turn.tokens for turn in turns if turn.pinned)
        history = History(turns, pinned + int((room - pinned) * TARGET_SHARE), summarize)
        kept: Any = (run.agent.compactor if self is run.session.window else trim)(history)
        kept = (yield from kept) if inspect.isgenerator(kept) else kept
        lost = [turn for turn in turns if turn.pinned and not any(turn.messages == each.messages for each in kept)]
        kept = _enforce(replace(history, turns=lost + list(kept), target=room))
        first = next((index for index, turn in enumerate(kept) if not turn.pinned), len(kept) - 1)
        return [message for turn in (*kept[:first], Turn([note]), *kept[first:]) for message in turn.messages]


class FixedWindow(ContextWindow):
    """For a request that would mean something else if it were shortened."""

    def fit(self, run: Run, request: ModelRequest) -> Flow[list[ChatMessage]]:
        yield from ()
        limit = run.agent.context_tokens if request.model is getattr(run.agent, "model", None) else None
        if limit and (tokens := estimate_tokens(request.messages)) > limit:
            raise ContextOverflowError(
                f"The request has about {tokens:,} tokens, and the limit is {limit:,}: send less at a time.",
                limit=limit,
            )
        return request.messages


def _turns(run: Run, messages: list[ChatMessage]) -> list[Turn]:
    """Pinned are the system prompt, the latest task, plan and notes from plugins, and a closing instruction."""
    pinned = [message for message in messages[-1:] if message.role == MessageRole.USER]
    for kind in (TaskStep, PlanningStep):
        pinned += next((step.messages for step in reversed(run.session.memory.steps) if isinstance(step, kind)), [])
    pinned += [message for note in run.session.announcements.notes.values() for message in note.messages]
    groups: list[tuple[list[ChatMessage], bool]] = []
    for message in messages:
        if message.role == MessageRole.TOOL_RESPONSE and groups and not groups[-1][1]:
            groups[-1][0].append(message)
        elif not (message.role == MessageRole.USER and message.text.startswith(NOTE)):
            groups.append(([message], message.role == MessageRole.SYSTEM or message in pinned))
    return [Turn(*group) for group in groups]


def _enforce(history: History) -> list[Turn]:
    """Whatever the strategy kept, fit the room: drop old turns, then cut the last one, then drop that too."""
    turns = window(history)
    if (latest := replace(history, turns=turns).latest()) == len(turns):
        return turns
    shortened = last = turns.pop(latest)
    room, length = history.target - sum(turn.tokens for turn in turns), last.tokens * 4
    while shortened.tokens > room and length > 50:
        length = length * 3 // 4
        shortened = last.shortened(length)
    return turns if shortened.tokens > room else [*turns[:latest], shortened, *turns[latest:]]


def _overhead(request: ModelRequest) -> int:
    schemas = [get_tool_json_schema(tool) for tool in request.tools_to_call_from or ()]
    return estimate_tokens(json.dumps(schemas, default=str)) if schemas else 0
