"""The chat page. A click changes a conversation on the server; then `follow` shows it until it stops changing."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from ferrule.agents import MultiStepAgent
from ferrule.errors import ConfigurationError
from ferrule.utils import first_line, printable
from ferrule_ui_gradio import _markup as markup
from ferrule_ui_gradio import _uploads
from ferrule_ui_gradio._conversation import ALREADY_DECIDED, Conversation
from ferrule_ui_gradio._conversations import CALLS_STAY_MADE, Conversations, is_key, new_key, visitor_of
from ferrule_ui_gradio._markup import tag, text
from ferrule_ui_gradio._question_panel import QuestionPanel
from ferrule_ui_gradio._server import shown_as_toast

if TYPE_CHECKING:
    from ferrule_ui_gradio._ui import GradioUI

MAX_TASK = 100_000
POLL_SECONDS = 0.1
_POLLS_PER_SIGN_OF_LIFE = 50  # Gradio notices a closed page only when a generator yields

_CONFIRM_DELETE = "(key, current) => [key, confirm('Delete this conversation and its files?') ? current : '']"
_ABOUT_FORK = f"Start a new conversation from after this step? This one stays as it is. {CALLS_STAY_MADE}"
_CONFIRM_FORK = f"(key, current) => [key, current, confirm({json.dumps(_ABOUT_FORK)}) ? ferrule.forkedStep : '']"
# The second half of a double click may land on the next question, which nobody has had time to read.
_NAME_QUESTION = "(id, ...rest) => [ferrule.isRepeatedClick ? '' : id, ...rest]"
# Gradio follows new messages only while the chat is at its end.
_SCROLL_TO_END = "() => { const log = document.querySelector('#chat [role=log]'); log.scrollTo(0, log.scrollHeight); }"

Updates = dict[Any, Any]
Values = dict[Any, Any]


class Page:
    """Build it inside a Blocks. The browser holds the visitor's key and the open conversation's id."""

    def __init__(self, ui: "GradioUI", conversations: Conversations, app: gr.Blocks) -> None:
        self._ui, self._conversations = ui, conversations
        self._followers: dict[str | None, asyncio.Event] = {}
        self._seen: dict[str | None, dict[str, object]] = {}  # what each tab's follower has sent
        # The secret only scrambles the browser's own storage. It is fixed so that keys outlive the server.
        self.key = gr.BrowserState("", storage_key="ferrule-visitor", secret="ferrule")
        self.current, self.forked_step = gr.Textbox(visible=False), gr.Textbox(visible=False)
        self._lay_out_sidebar()
        with gr.Column(elem_id="main", scale=1):
            self._lay_out_chat()
        self._connect(app)

    def _lay_out_sidebar(self) -> None:
        agent = self._ui.agent
        model = str(getattr(getattr(agent, "model", None), "model_id", None) or "")
        tools = [tag("span", text(name), kind="file") for name in agent.callables() if name != "final_answer"]
        with gr.Sidebar(width=280, elem_id="sidebar") as self.sidebar:
            about = [tag("h1", text(self._ui.name)), tag("small", text(model)), tag("div", *tools)]
            gr.HTML(markup.block(*about, kind="about"))
            self.new = gr.Button("New conversation", variant="primary", size="md")
            self.review_plans = gr.Checkbox(
                self._ui.review_plans,
                label="Review the plan first",
                container=False,
                visible=isinstance(agent, MultiStepAgent),
            )
            self.history = gr.Radio([], label="Conversations", elem_id="history", interactive=True)
            self.delete = gr.Button("Delete this conversation", size="sm", visible=False, elem_id="delete")

    def _lay_out_chat(self) -> None:
        invitation = text(self._ui.description or "Give it a task, and watch each step.")
        self.chat = gr.Chatbot(
            elem_id="chat",
            show_label=False,
            container=False,
            scale=1,
            height=None,
            buttons=[],
            latex_delimiters=[],
            group_consecutive_messages=False,
            placeholder=markup.block(tag("h2", text("What should it do?")), invitation, kind="welcome"),
        )
        self.panel = QuestionPanel()
        with gr.Row(elem_id="controls"):
            self.stop = gr.Button("Stop", size="sm", scale=0, min_width=90, visible=False, elem_id="stop")
            self.resume = gr.Button("Resume", size="sm", scale=0, min_width=90, visible=False)
            self.fork = gr.Button("Fork", elem_id="fork")  # hidden by the styles; a step's own control presses it
        self.box = gr.MultimodalTextbox(
            elem_id="task",
            label="Task",
            show_label=False,
            placeholder="Describe a task",
            sources=["upload"] if self._ui.file_upload_folder else [],
            file_count="multiple",
            max_lines=8,
            max_plain_text_length=MAX_TASK,
            autofocus=True,
            interactive=False,  # until the visitor has a key
        )

    def _connect(self, app: gr.Blocks) -> None:
        quiet: dict[str, Any] = {"api_visibility": "private", "show_progress": "hidden", "concurrency_limit": None}
        place: set[Any] = {self.key, self.current}
        shown = [self.chat, self.history, self.delete, self.stop, self.resume, *self.panel.shown]
        going_to_end = [
            self.box.submit(self._submit, place | {self.box, self.review_plans}, [self.current, self.box], **quiet),
            self.history.input(lambda chosen: chosen or "", self.history, self.current, preprocess=False, **quiet),
            self.resume.click(self._resume, place | {self.review_plans}, **quiet),
        ]
        actions = [
            app.load(self._arrive, self.key, [self.key, self.current, self.box], **quiet),
            self.new.click(lambda: "", None, self.current, **quiet),
            self.delete.click(self._delete, [self.key, self.current], self.current, js=_CONFIRM_DELETE, **quiet),
            self.stop.click(self._stop, place, **quiet),
            self.fork.click(
                self._fork, [self.key, self.current, self.forked_step], self.current, js=_CONFIRM_FORK, **quiet
            ),
        ]
        reply = [*self.panel.reply, self.key, self.current]
        for button, decider in [
            (self.panel.approve, self._decider(approve=True, all_=False)),
            (self.panel.always, self._decider(approve=True, all_=False, always=True)),
            (self.panel.deny, self._decider(approve=False, all_=False)),
            (self.panel.approve_all, self._decider(approve=True, all_=True)),
            (self.panel.deny_all, self._decider(approve=False, all_=True)),
        ]:
            going_to_end.append(button.click(decider, reply, js=_NAME_QUESTION, trigger_mode="multiple", **quiet))
        app.load(None, js=resources.files(__package__).joinpath("clicks.js").read_text("utf-8"))
        # On a phone the open sidebar would cover the chat.
        app.load(None, None, self.sidebar, js="() => ({__type__: 'update', open: innerWidth > 768})")
        for action in going_to_end:
            action.success(None, js=_SCROLL_TO_END)
        for action in (*actions, *going_to_end):
            action.success(self._follow, place | {self.panel.id}, shown, trigger_mode="multiple", **quiet)

    def _arrive(self, key: object, request: gr.Request) -> tuple[object, str, Any]:
        key = key if is_key(key) else new_key()
        with shown_as_toast():
            latest = self._conversations.listed(visitor_of(key, request.username))[:1]
        return key, latest[0][1] if latest else "", gr.update(interactive=True)

    def _submit(self, values: Values, request: gr.Request) -> tuple[Any, Any]:
        given = values[self.box] or {"text": "", "files": []}
        task, files = given["text"].strip(), [Path(file) for file in given["files"]]
        if not task and not files:
            return gr.skip(), gr.skip()
        with shown_as_toast():
            if len(task) > MAX_TASK:
                raise ConfigurationError(f"A task has at most {MAX_TASK:,} characters, not {len(task):,}: shorten it.")
            if files and not self._ui.file_upload_folder:
                raise ConfigurationError("This page takes no files: remove them.")
            _uploads.check(files, self._ui.allowed_file_types)
            run_id = "" if self._ui.reset_agent_memory else values[self.current]
            with self._conversations.about_to_run(self._visitor(values, request), run_id) as conversation:
                conversation.start(task, files, values[self.review_plans])
        return conversation.id, None

    def _decider(self, approve: bool, all_: bool, always: bool = False) -> Callable[..., None]:
        def decide(question_id: str, edited: str, reason: str, key: str, run_id: str, request: gr.Request) -> None:
            values = {self.key: key, self.current: run_id}
            with shown_as_toast(), self._conversations.about_to_run(*self._place(values, request)) as conversation:
                if not conversation.decide(question_id, approve, edited or "", reason or "", all_, always):
                    gr.Warning(ALREADY_DECIDED)

        return decide

    def _fork(self, key: str, run_id: str, step_key: str, request: gr.Request) -> Any:
        if not step_key:  # the visitor thought better of it
            return gr.skip()
        with shown_as_toast():
            return self._conversations.fork(visitor_of(key, request.username), run_id, step_key).id

    def _resume(self, values: Values, request: gr.Request) -> None:
        with shown_as_toast(), self._conversations.about_to_run(*self._place(values, request)) as conversation:
            conversation.resume(values[self.review_plans])

    def _stop(self, values: Values, request: gr.Request) -> None:
        with shown_as_toast():
            self._conversations.find(*self._place(values, request)).stop()

    def _delete(self, key: str, run_id: str, request: gr.Request) -> Any:
        if not run_id:  # the visitor thought better of it
            return gr.skip()
        with shown_as_toast():
            self._conversations.delete(visitor_of(key, request.username), run_id)
        return ""

    async def _follow(self, values: Values, request: gr.Request) -> AsyncIterator[Any]:
        """A tab has one follower. The next waits for it to end, so that a late update cannot overwrite a newer one."""
        tab, ended = request.session_hash, asyncio.Event()
        previous, self._followers[tab] = self._followers.get(tab), ended
        earlier = self._seen.get(tab, {})
        try:
            if previous:
                with suppress(TimeoutError):
                    await asyncio.wait_for(previous.wait(), 5)
            with shown_as_toast():
                visitor, run_id = self._visitor(values, request), values[self.current]
                conversation = await asyncio.to_thread(self._conversations.find, visitor, run_id) if run_id else None
                listed = await asyncio.to_thread(self._conversations.listed, visitor)
            choices = [(_label(title), each) for title, each in listed]
            updates: Updates = {self.history: gr.update(choices=choices, value=run_id or None)}
            # A question that the page already shows is left alone, with the visitor's edits. The previous follower
            # may have sent one since the page said which it had.
            seen: dict[str, object] = {"question": earlier.get("question", values[self.panel.id] or "")}
            if self._followers.get(tab) is ended:
                self._seen[tab] = seen
            polls = 0
            while self._followers.get(tab) is ended:
                is_running = conversation is not None and conversation.is_running
                updates |= self._changes(conversation, is_running, seen)
                if updates or polls % _POLLS_PER_SIGN_OF_LIFE == 0:
                    yield updates or {self.chat: gr.skip()}
                if not is_running:
                    break
                updates, polls = {}, polls + 1
                await asyncio.sleep(POLL_SECONDS)
            yield {self.chat: gr.skip()}  # Gradio applies a generator's last update again when it ends
        finally:
            ended.set()
            if self._followers.get(tab) is ended:
                del self._followers[tab]
                self._seen.pop(tab, None)

    def _changes(self, conversation: Conversation | None, is_running: bool, seen: dict[str, object]) -> Updates:
        question = conversation.question if conversation else None
        now = {
            "revision": conversation and conversation.transcript.revision,
            "running": is_running,
            "question": question.id if question else "",
        }
        changed = {name for name, value in now.items() if name not in seen or seen[name] != value}
        seen.update(now)
        updates: Updates = {}
        if "revision" in changed:
            updates[self.chat] = conversation.transcript.messages() if conversation else []
        if "running" in changed:
            updates[self.stop] = gr.update(visible=is_running)
            updates[self.resume] = gr.update(visible=bool(conversation and conversation.can_resume))
            updates[self.delete] = gr.update(visible=conversation is not None and not is_running)
        if "question" in changed:
            updates |= self.panel.showing(question)
        return updates

    def _visitor(self, values: Values, request: gr.Request) -> str:
        return visitor_of(values[self.key], request.username)

    def _place(self, values: Values, request: gr.Request) -> tuple[str, str]:
        if not values[self.current]:
            raise ConfigurationError("No conversation is open: choose one.")
        return self._visitor(values, request), values[self.current]


def _label(title: str) -> str:
    return printable(first_line(title)[:80])
