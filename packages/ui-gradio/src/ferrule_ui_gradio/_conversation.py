"""One visitor's conversation: a copy of the agent, which runs on its own thread whether or not a page is open."""

import copy
import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
    InexactResume,
    InterpreterError,
    RunPaused,
    StaleDecision,
    StoreError,
)
from ferrule.events import Event, RunStarted
from ferrule.executors import PythonExecutor
from ferrule.hookspecs import hookimpl
from ferrule.memory import CallbackRegistry, FinalAnswerStep, MemoryStep, PlanningStep
from ferrule.runs import Run, current_run
from ferrule.stores import RunStore, StoredRun
from ferrule_cli import PLAN_ONCE
from ferrule_sandbox import Results
from ferrule_ui_gradio import _messages as messages
from ferrule_ui_gradio import _outputs
from ferrule_ui_gradio._questions import Question, outcome_of
from ferrule_ui_gradio._transcript import Transcript
from ferrule_ui_gradio._uploads import Uploads

PATIENCE_SECONDS = 30 * 60
FORK_MARK = "_"
ALREADY_DECIDED = "That request had already been decided, so nothing was changed."

Work = Callable[..., object]  # takes the agent, and perhaps allow_inexact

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
        self.transcript = Transcript(can_fork=setup.agent.store is not None)
        self.question: Question | None = None
        self.uploads = Uploads(setup.upload_folder / family_of(run_id), setup.agent) if setup.upload_folder else None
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
        self._show(run)
        self.title, self.updated = run.records[0].data["task"], run.records[-1].time
        self.state, self.question = run.state, _question_of(run)

    def start(self, text: str, files: Sequence[Path], review_plans: bool) -> None:
        if self.is_running or self.question:
            raise ConfigurationError("The last task has not finished: answer or stop it, or start a new conversation.")
        task, kept = self._setup.prepare_task(text), []
        if self.uploads and files:
            kept = self.uploads.add(files)
            task = (task + self.uploads.describe(kept)).strip()
        pictures = (messages.read_picture(file.read_bytes()) for file in kept if self._setup.send_images)
        images = list(filter(None, pictures)) or None
        names = [file.name for file in kept]
        self.title = self.title or text or ", ".join(names)
        self.transcript.add([messages.task_message(text, names)])
        if images and getattr(getattr(self._setup.agent, "model", None), "flatten_messages_as_text", False):
            self.transcript.add([messages.note("The model cannot see images. Only its code can read yours.")])
        options = {"reset": False, "images": images, "metadata": {"ui": {"text": text, "files": names}}}
        self._review_plans(review_plans)
        self._drive(lambda agent, **leave: agent.run(task, run_id=self.id, **options, **leave))

    def resume(self, review_plans: bool, decisions: Mapping[str, Verdict] | None = None) -> None:
        if not (self.can_resume or decisions):
            raise ConfigurationError("There is nothing to resume here: give a new task.")
        self._review_plans(review_plans)
        self._drive(lambda agent, **leave: agent.resume(self.id, decisions=decisions, **leave))

    def decide(
        self, question_id: str, approve: bool, edited: str, reason: str, all_: bool = False, always: bool = False
    ) -> bool:
        """Whether that question was still open. With `all_`, the decision is also on the others that it lists."""
        question = self.question
        if question is None or question.id != question_id or question.verdict is not None:
            return False
        verdict = replace(question.approval(edited), always=always) if approve else Verdict.deny(reason.strip())
        question.verdict = verdict
        decided = [(question.request, verdict)] if question.request else []
        decided += [(each, Verdict.allow() if approve else verdict) for each in question.decidable_together if all_]
        self.transcript.add(messages.note(outcome_of(*each)) for each in decided)
        self.question = None
        if question.is_awaited:
            question.settled.set()
            return True
        self.wait(10)  # the run that asked may still be ending
        if question.go_on is None:
            self.resume(self._reviews_plans, {request.id: verdict for request, verdict in decided})
        elif approve:
            question.go_on()
        else:
            self.transcript.add([messages.note("Cancelled: nothing was run.")])
            run = self._stored()
            self.state, self.question = run.state, _question_of(run)
        return True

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
    def prepare_executor(self, executor: PythonExecutor, agent: Any) -> None:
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
        if isinstance(event, FinalAnswerStep) and not event.path:
            _outputs.offer_results(self.transcript, agent.files, agent.changes)
            if isinstance(agent, CodeAgent):
                _outputs.offer_named_file(self.transcript, event.output, agent.python_executor)

    def _own_agent(self) -> BaseAgent:
        if self._agent is None:
            original = self._setup.agent
            self._agent = agent = copy.copy(original)
            agent.state.update(original.state)
            agent.plugins = [*original.plugins, self]
            agent.approver = self._approve
            agent.step_callbacks = _CallbacksAfter(original.step_callbacks)
            agent.step_callbacks.register(PlanningStep, self._review_plan)
        return self._agent

    def _review_plans(self, wanted: bool) -> None:
        self._reviews_plans = wanted
        agent, original = self._own_agent(), self._setup.agent
        if isinstance(agent, MultiStepAgent) and isinstance(original, MultiStepAgent):
            agent.planning_interval = original.planning_interval or (PLAN_ONCE if wanted else None)

    def _stored(self) -> StoredRun:
        return cast("RunStore", self._setup.agent.store).load(self.id)

    def _show(self, run: StoredRun) -> None:
        self.transcript.restore(run)
        if run.requests:
            return
        if run.error:
            self.transcript.add([messages.note(run.error, "failure")])
        results = Results.of_stored_run(cast("RunStore", self._setup.agent.store), self.id)
        _outputs.offer_results(self.transcript, results.files, results.changes)

    def _drive(self, work: Work, **leave: bool) -> None:
        self._own_agent()
        self.state, self.updated, self.holds_sandbox, self._stopping = "running", time.time(), True, False
        self._thread = threading.Thread(target=self._work, args=[work, leave], name="ferrule-ui", daemon=True)
        self._thread.start()

    def _work(self, work: Work, leave: Mapping[str, bool]) -> None:
        state, agent = "failed", self._own_agent()
        try:
            work(agent, **leave)
            state = "success"
        except RunPaused as paused:
            state, self.question = "paused", Question.about_action(*paused.requests)
        except InexactResume as error:
            state, self.question = "paused", Question.about_loss(error, partial(self._drive, work, allow_inexact=True))
        except StaleDecision:
            self._show(run := self._stored())
            state, self.question = run.state, _question_of(run)
            self.transcript.add([messages.note(f"{ALREADY_DECIDED} This is where the run is now.")])
        except AgentInterrupted:
            state = "interrupted"
            self.transcript.add([messages.note("Stopped.")])
            _outputs.offer_results(self.transcript, agent.files, agent.changes)
        except (AgentError, ConfigurationError) as error:
            state = "budget_exceeded" if isinstance(error, BudgetExceeded) else state
            self.transcript.add([messages.note(str(error), "failure")])
            if not isinstance(error, ConfigurationError | StoreError):  # then the files would be the last task's
                _outputs.offer_results(self.transcript, agent.files, agent.changes)
        except Exception as error:  # its text may hold anything of the server's, so only the log gets that
            logger.exception("The run %s failed.", self.id)
            words = f"The run failed with {type(error).__name__}. The server's log has the details."
            self.transcript.add([messages.note(words, "failure")])
        finally:
            self.transcript.drop_drafts()
            self.state, self.updated = state, time.time()

    def _approve(self, request: ActionRequest) -> Any:
        if (own := self._setup.agent.approver) and request.kind != "question":
            return own(request)
        if self._setup.agent.store and self.transcript.calls_under_way(request.path) > 1:
            return Verdict.ask()  # an approver is given one call at a time, and a pause gives all that wait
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


def family_of(run_id: str) -> str:
    """The id of the conversation that a fork goes back to. They share their uploads, whose paths are in the history."""
    return run_id.partition(FORK_MARK)[0]


def _question_of(run: StoredRun) -> Question | None:
    return Question.about_action(*run.requests) if run.requests else None


class _CallbacksAfter(CallbackRegistry):
    """Copies of an agent share its registry, so a conversation's own callbacks go in another."""

    def __init__(self, first: CallbackRegistry) -> None:
        super().__init__()
        self._first = first

    def callbacks_for(self, memory_step: MemoryStep) -> list[Callable[..., Any]]:
        return [*self._first.callbacks_for(memory_step), *super().callbacks_for(memory_step)]
