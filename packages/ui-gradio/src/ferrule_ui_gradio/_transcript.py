"""Turns the events of a run into a list of chat messages, for Ferrule's page or for your own."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import gradio as gr

from ferrule.agents import BaseAgent
from ferrule.events import CodePrinted, Event, Notice, ToolCall, ToolFinished
from ferrule.memory import ActionStep, FinalAnswerStep, MemoryStep, NoteStep, PlanningStep
from ferrule.messages import ChatMessageStreamDelta
from ferrule.stores import StoredRun
from ferrule_ui_gradio import _markup as markup
from ferrule_ui_gradio import _messages as messages
from ferrule_ui_gradio._messages import File

MAX_DRAFT = 4000


def pull_messages_from_step(step_log: MemoryStep, skip_model_outputs: bool = False) -> Iterator[gr.ChatMessage]:
    """The messages that show a plan, a step or an answer. `skip_model_outputs` leaves out plans and thoughts."""
    match step_log:
        case ActionStep():
            yield messages.step_message(step_log, with_thought=not skip_model_outputs)
            yield from _pictures_of(step_log)
        case PlanningStep() if not skip_model_outputs:
            yield messages.plan_message(step_log)
        case FinalAnswerStep():
            yield from messages.answer_messages(step_log.output)
        case MemoryStep():
            pass
        case _:
            raise TypeError(f"pull_messages_from_step takes a step of memory, not a {type(step_log).__name__}.")


def stream_to_gradio(
    agent: BaseAgent,
    task: str,
    task_images: list[Any] | None = None,
    reset_agent_memory: bool = False,
    additional_args: dict[str, Any] | None = None,
) -> Iterator[gr.ChatMessage | str]:
    """Run a task, and yield a `ChatMessage` for each finished thing. Closing the generator stops the run.

    If the agent streams, a string comes with each token. It shows the reply so far, and replaces the previous string.
    """
    draft = _Draft(Event())
    events = agent.run(task, stream=True, reset=reset_agent_memory, images=task_images, additional_args=additional_args)
    with closing(events):
        for event in events:
            if isinstance(event, ChatMessageStreamDelta):
                if event.content and not event.path:
                    draft.extend(event.content)
                    yield markup.block(markup.verbatim(draft.reply, "draft"), kind="step")
                continue
            if _ends_reply(event) and not event.path:
                draft = _Draft(event)
            yield from _finished_messages(event)


@dataclass
class _Draft:
    origin: Event
    reply: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    prints: str = ""

    def extend(self, tokens: str) -> None:
        self.reply = (self.reply + tokens)[-MAX_DRAFT:]


class Transcript:
    """What a conversation shows. Any thread may add to it, and `revision` changes when one does."""

    def __init__(self, can_fork: bool = False) -> None:
        self.revision = 0
        self._can_fork = can_fork
        self._finished: list[gr.ChatMessage] = []
        self._drafts: dict[tuple[str, ...], _Draft] = {}
        self._shown: set[object] = set()  # the pictures and files of the latest task
        self._has_plots = False
        self._previews = 0
        self._lock = threading.RLock()

    def messages(self) -> list[gr.ChatMessage]:
        with self._lock:
            drafts = [draft for draft in self._drafts.values() if draft.reply or draft.calls]
            return [
                *self._finished,
                *(messages.step_in_progress(each.origin, each.reply, each.calls, each.prints) for each in drafts),
            ]

    def add(self, new: Iterable[gr.ChatMessage]) -> None:
        """A picture is shown once for each task, though it may be a file, a step's value and the answer."""
        for message in list(new):
            with self._lock:
                if message.role == "user":
                    self._shown, self._has_plots, self._previews = set(), False, 0
                if isinstance(message.content, str) and message.content.startswith('<div class="fr-figure">'):
                    if message.content in self._shown:
                        continue
                    self._shown.add(message.content)
                self._finished.append(message)
                self.revision += 1

    def offer(self, file: File) -> bool:
        """Add a file to download, unless this task already has. An image is also drawn, if the task showed no plots:
        one that was both shown and saved cannot be recognised, as its size and margins differ."""
        if (identity := (PurePath(file.name).name, hashlib.sha256(file.content).digest())) in self._shown:
            return False
        self._shown.add(identity)
        may_draw = not self._has_plots and self._previews < messages.MAX_PICTURES
        if may_draw and (image := messages.read_picture(file.content)):
            self._previews += 1
            self.add([messages.picture_message(image)])
        self.add([messages.download(file)])
        return True

    def take(self, event: Event) -> None:
        finished = self._messages_of(event)
        with self._lock:
            if isinstance(event, ChatMessageStreamDelta):
                self._drafts.setdefault(event.path, _Draft(event)).extend(event.content or "")
            elif isinstance(event, ToolCall):
                self._drafts.setdefault(event.path, _Draft(event)).calls.append(event)
            elif isinstance(event, CodePrinted):
                draft = self._drafts.setdefault(event.path, _Draft(event))
                draft.prints = (draft.prints + event.text)[-MAX_DRAFT:]
            elif _ends_reply(event):
                self._drafts.pop(event.path, None)
            self.add(finished)
            self.revision += 1

    def calls_under_way(self, path: tuple[str, ...]) -> int:
        """How many the present step of this agent has asked for."""
        with self._lock:
            return len(self._drafts[path].calls) if path in self._drafts else 0

    def drop_drafts(self) -> None:
        with self._lock:
            self._drafts.clear()
            self.revision += 1

    def restore(self, run: StoredRun) -> None:
        """Show this in place of all that was shown."""
        with self._lock:
            self._finished.clear()
        steps = (step for step in run.steps if not isinstance(step, NoteStep))
        for record in (record for record in run.records if "/" not in record.key):
            if record.kind == "task":
                next(steps)
                said = record.data["metadata"].get("ui", {"text": record.data["task"], "files": []})
                self.add([messages.task_message(said["text"], said["files"])])
            elif record.kind == "step":
                self.add(self._messages_of(next(steps)))
            elif record.kind == "end" and "output" in record.data:
                self.add(messages.answer_messages(record.data["output"]))

    def _messages_of(self, event: Event) -> list[gr.ChatMessage]:
        if not isinstance(event, ActionStep):
            return list(_finished_messages(event))
        self._has_plots |= bool(event.code_action and event.observations_images)
        return [messages.step_message(event, can_fork=self._can_fork), *_pictures_of(event)]


def _pictures_of(step: ActionStep) -> Iterator[gr.ChatMessage]:
    value = [] if step.is_final_answer else messages.pictures_in(step.action_output)
    return map(messages.picture_message, [*messages.pictures_in(step.observations_images), *value])


def _ends_reply(event: Event) -> bool:
    return isinstance(event, ActionStep | PlanningStep) or (isinstance(event, Notice) and event.kind == "retry")


def _finished_messages(event: Event) -> Iterator[gr.ChatMessage]:
    if isinstance(event, Notice):
        yield messages.note(event.message)
    elif isinstance(event, ToolFinished):
        yield from map(messages.picture_message, messages.pictures_in(event.output))
    elif isinstance(event, MemoryStep) and not (event.path and isinstance(event, FinalAnswerStep)):
        yield from pull_messages_from_step(event)
