"""One visitor's conversation: a copy of the agent, which runs on its own thread whether or not a page is open."""

import copy
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ferrule.agents import BaseAgent, CodeAgent, MultiStepAgent
from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import (
    AgentError,
    AgentInterrupted,
    BudgetExceeded,
    ConfigurationError,
    ExecutorError,
    InterpreterError,
    RunPaused,
)
from ferrule.events import Event, RunStarted
from ferrule.executors import PythonExecutor
from ferrule.hookspecs import hookimpl
from ferrule.memory import ActionStep, CallbackRegistry, FinalAnswerStep, MemoryStep, PlanningStep
from ferrule.runs import Run, current_run
from ferrule.stores import StoredRun
from ferrule_cli import PLAN_ONCE
from ferrule_ui_gradio import _messages as messages
from ferrule_ui_gradio import _outputs
from ferrule_ui_gradio._questions import Question
from ferrule_ui_gradio._transcript import Transcript
from ferrule_ui_gradio._uploads import Uploads

PATIENCE_SECONDS = 30 * 60

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """What all conversations share."""

    agent: BaseAgent
    upload_folder: Path | None
    send_images: bool
    prepare_task: Callable[[str], str]


class Conversation:
    """`state` is "running", or how the latest run ended as in `StoredRun`, or "new"."""

    def __init__(self, run_id: str, setup: Setup) -> None:
        self.id, self.title, self.state, self.updated = run_id, "", "new", time.time()
        self.transcript = Transcript()
        self.question: Question | None = None
        self.uploads = Uploads(setup.upload_folder / run_id, setup.agent) if setup.upload_folder else None
        self.holds_sandbox = False
        self._setup = setup
        self._agent: BaseAgent | None = None
        self._thread: threading.Thread | None = None
        self._reviews_plans = self._stopping = False
        self._turn = threading.Lock()  # parallel calls ask one after the other

    @property
    def is_running(self) -> bool:
        return self.state == "running"

    @property
    def can_resume(self) -> bool:
        return self._setup.agent.store is not None and self.state in ("interrupted", "failed", "unfinished")

    def restore(self, run: StoredRun) -> None:
        self.transcript.restore(run)
        self.title, self.updated = run.records[0].data["task"], run.records[-1].time
        if run.error and not run.pending:
            self.transcript.add([messages.note(run.error, "failure")])
        self.state, self.question = run.state, Question.about_action(run.pending) if run.pending else None

    def start(self, text: str, files: Sequence[Path], review_plans: bool) -> None:
        if self.is_running or self.question:
            raise ConfigurationError("The last task is not over: answer or stop it, or start a new conversation.")
        agent, task, kept = self._own_agent(), self._setup.prepare_task(text), []
        if self.uploads and files:
            kept = self.uploads.add(files)
            task = (task + self.uploads.describe(kept)).strip()
        pictures = (messages.read_picture(file.read_bytes()) for file in kept if self._setup.send_images)
        images = list(filter(None, pictures)) or None
        names = [file.name for file in kept]
        self.title = self.title or text or ", ".join(names)
        self.transcript.add([messages.task_message(text, names)])
        metadata = {"ui": {"text": text, "files": names}}
        self._review_plans(review_plans)
        self._drive(lambda: agent.run(task, reset=False, images=images, run_id=self.id, metadata=metadata))

    def resume(self, review_plans: bool, verdict: Verdict | None = None) -> None:
        if not (self.can_resume or verdict is not None):
            raise ConfigurationError("There is nothing to resume here: give a new task.")
        agent = self._own_agent()
        self._review_plans(review_plans)
        self._drive(lambda: agent.resume(self.id, verdict))

    def decide(self, question_id: str, approve: bool, edited: str, reason: str) -> None:
        question = self.question
        if question is None or question.id != question_id or question.verdict is not None:
            return
        question.verdict = question.approval(edited) if approve else Verdict.deny(reason.strip())
        if question.request:
            approved = "Approved with changes" if question.verdict.arguments else "Approved"
            outcome = approved if approve else "Denied"
            subject = "the code" if question.request.kind == "code" else question.request.tool_name
            self.transcript.add([messages.note(f"{outcome}: {subject}")])
        self.question = None
        if question.is_awaited:
            question.settled.set()
        else:
            self.wait(10)  # the run that paused may still be ending
            self.resume(self._reviews_plans, question.verdict)

    def stop(self) -> None:
        if self.is_running and self._agent:
            self._stopping = True  # for a run that has not begun yet
            self._agent.interrupt()

    def wait(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def release(self) -> None:
        """Give up the sandbox. The next task rebuilds a stored conversation's variables."""
        if self._agent and self.holds_sandbox:
            self.holds_sandbox = False
            self._agent.cleanup()
            if self._agent.store:
                self._agent = None
            elif isinstance(self._agent, CodeAgent):
                self.transcript.add([messages.note("The idle sandbox was closed, so the code's variables are gone.")])

    @hookimpl
    def prepare_executor(self, executor: PythonExecutor, agent: CodeAgent) -> None:
        try:
            if self.uploads:
                self.uploads.share_with(executor, is_shared=agent.executor is not None)
        except (InterpreterError, ExecutorError, OSError) as error:
            self.transcript.add([messages.note(f"The files did not reach the sandbox: {error}", "failure")])

    @hookimpl
    def on_event(self, event: Event, agent: Any) -> None:
        self.transcript.take(event)
        if isinstance(event, RunStarted) and self._stopping:
            agent.interrupt()
        if not isinstance(agent, CodeAgent):
            return
        if isinstance(event, ActionStep) and event.code_action and not event.error:
            self.transcript.add(_outputs.plots_of(event.code_action, agent.python_executor))
        elif isinstance(event, FinalAnswerStep) and not event.path:
            self.transcript.add(_outputs.file_named_by(event.output, agent.python_executor))

    def _own_agent(self) -> BaseAgent:
        if self._agent is None:
            original = self._setup.agent
            self._agent = agent = copy.copy(original)
            agent.state.update(original.state)
            agent.plugins = [*original.plugins, self]
            agent.approver = original.approver or self._approve
            agent.step_callbacks = _CallbacksAfter(original.step_callbacks)
            agent.step_callbacks.register(PlanningStep, self._review_plan)
        return self._agent

    def _review_plans(self, wanted: bool) -> None:
        self._reviews_plans = wanted
        if isinstance(self._agent, MultiStepAgent) and isinstance(original := self._setup.agent, MultiStepAgent):
            self._agent.planning_interval = original.planning_interval or (PLAN_ONCE if wanted else None)

    def _drive(self, work: Callable[[], object]) -> None:
        self.state, self.updated, self.holds_sandbox, self._stopping = "running", time.time(), True, False
        self._thread = threading.Thread(target=self._work, args=[work], name="ferrule-ui", daemon=True)
        self._thread.start()

    def _work(self, work: Callable[[], object]) -> None:
        state = "failed"
        try:
            work()
            state = "success"
        except RunPaused as paused:
            state, self.question = "paused", Question.about_action(paused.request)
        except AgentInterrupted:
            state = "interrupted"
            self.transcript.add([messages.note("Stopped.")])
        except (AgentError, ConfigurationError) as error:
            state = "budget_exceeded" if isinstance(error, BudgetExceeded) else state
            self.transcript.add([messages.note(str(error), "failure")])
        except Exception as error:  # its text may hold anything of the server's, so only the log gets that
            logger.exception("The run %s failed.", self.id)
            words = f"The run failed with {type(error).__name__}. The server's log has the details."
            self.transcript.add([messages.note(words, "failure")])
        finally:
            self.transcript.drop_drafts()
            self.state, self.updated = state, time.time()

    def _approve(self, request: ActionRequest) -> Verdict:
        verdict = self._ask(Question.about_action(request))
        if verdict is not None:
            return verdict
        return Verdict.ask() if self._setup.agent.store else Verdict.deny("nobody answered")

    def _review_plan(self, step: PlanningStep, agent: BaseAgent) -> None:
        if self._reviews_plans:
            if verdict := self._ask(Question.about_plan(step.plan)):
                step.plan = (verdict.arguments or {}).get("plan", step.plan)
            else:
                agent.interrupt()

    def _ask(self, question: Question) -> Verdict | None:
        """None if nobody answers in time. Raises if the run is stopped meanwhile."""
        stop = cast("Run", current_run.get()).stop
        with self._turn:
            stop.listen(question.settled.set)
            question.is_awaited, self.question = True, question
            question.settled.wait(PATIENCE_SECONDS)
            self.question = None
            stop.ignore(question.settled.set)
        stop.check()
        return question.verdict


class _CallbacksAfter(CallbackRegistry):
    """Copies of an agent share its registry, so a conversation's own callbacks go in another."""

    def __init__(self, first: CallbackRegistry) -> None:
        super().__init__()
        self._first = first

    def callbacks_for(self, memory_step: MemoryStep) -> list[Callable[..., Any]]:
        return [*self._first.callbacks_for(memory_step), *super().callbacks_for(memory_step)]
