"""The agent loop: plan, act, observe, until there is an answer. It leaves waiting to `ferrule.flow`'s drivers."""

from __future__ import annotations

import time
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

from ferrule._parsing.code import without_thinking
from ferrule._util.objects import call_with_accepted
from ferrule._util.text import truncate_content
from ferrule.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentInterrupted,
    AgentMaxStepsError,
    BudgetExceeded,
    ExecutorError,
    RunPaused,
    StoreError,
)
from ferrule.events import ActionOutput, StepStarted
from ferrule.flow import Call, Flow
from ferrule.memory import ActionStep, NoteStep, PlanningStep
from ferrule.messages import ChatMessage, MessageRole
from ferrule.models import ModelRequest
from ferrule.prompts import populate_template
from ferrule.runs import Run
from ferrule.runs._provided import announce, collect_tools
from ferrule.runs._session import changed
from ferrule.runs._task import typed_answer
from ferrule.stores._records import StepRecord
from ferrule.usage import Timing

if TYPE_CHECKING:
    from ferrule.agents._multi_step import MultiStepAgent

ENDS_THE_RUN = (AgentGenerationError, AgentInterrupted, BudgetExceeded, ExecutorError, RunPaused, StoreError)


class Loop:
    """One task's steps. `run.earlier_steps` are those that it took before a restart."""

    def __init__(self, agent: MultiStepAgent, run: Run) -> None:
        self.agent, self.run, self.session = agent, run, run.session
        self.max_steps = agent.max_steps if run.options.max_steps is None else run.options.max_steps
        self.failures: Counter[tuple[str, str]] = Counter()

    def until_answer(self) -> Flow[Any]:
        last = self.run.earlier_steps[-1] if self.run.earlier_steps else None
        if self.run.resume_notes:
            self.session.memory.steps.append(NoteStep("\n".join(self.run.resume_notes)))
        self.session.set_step_number(1 + sum(isinstance(step, ActionStep) for step in self.run.earlier_steps))
        while not (isinstance(last, ActionStep) and _ends_task(last)):
            self.run.stop.check()
            if self.session.step_number > self.max_steps:
                last = yield from self.best_answer()
            elif self.plan_is_due() and not isinstance(last, PlanningStep):
                last = yield from self.plan()
            else:
                last = yield from self.take_step()
                self.session.set_step_number(self.session.step_number + 1)
        if not last.is_final_answer:
            self.run.set_state("max_steps_error")
        return last.action_output

    def take_step(self) -> Flow[ActionStep]:
        """One action. The model's own mistakes become the step's error, which it sees next."""
        run, known = self.run, dict(self.session.state)
        with run.journal.at_start_of_step():
            yield from collect_tools(run)
            yield from announce(run, self.agent.describe_tool)
        step = ActionStep(self.session.step_number, Timing(time.time()))
        started = StepStarted(run.journal.key(), run.parent_span, step.step_number)
        with run.within(started.span, step):
            yield from run.publish(started)
            try:
                outcome = yield from self.act_or_hand_over(step)
                if outcome.is_final_answer:
                    yield from self.check_answer(outcome.output)
                step.action_output, step.is_final_answer = outcome.output, outcome.is_final_answer
                yield from run.emit(outcome)
            except BaseException as error:
                if not isinstance(error, AgentError) or isinstance(error, ENDS_THE_RUN):
                    self.keep_unfinished(step)
                    raise
                self.keep_error(step, error)
        self.add_notes(step)
        yield from self.finish(step, changed(self.session.state, known))
        return step

    def act_or_hand_over(self, step: ActionStep) -> Flow[ActionOutput]:
        """A `return_direct` tool's result is the answer, whatever else the action came to."""
        try:
            outcome = yield from self.act(step)
        except AgentExecutionError as error:
            if not (direct := self.run.take_direct_answers()):
                raise
            self.keep_error(step, error)
        else:
            direct = self.run.take_direct_answers()
        return ActionOutput(direct[0], True) if direct else outcome

    def act(self, step: ActionStep) -> Flow[ActionOutput]:
        return self.agent.act(self.run, step)

    def check_answer(self, answer: Any) -> Flow[None]:
        yield from self.run_checks(answer := typed_answer(self.run, answer))
        for verdict in (yield from self.run.hooks.verdicts("review_answer", self.run, answer=answer)):
            if not verdict:
                raise AgentExecutionError(f"The answer was rejected{f': {verdict.reason}' if verdict.reason else '.'}")

    def run_checks(self, answer: Any) -> Flow[None]:
        for check in self.agent.final_answer_checks:
            rejected = f"The answer was rejected by the check {getattr(check, '__name__', check)}"
            try:
                passed = yield from Call(partial(call_with_accepted, check, answer, self.run.memory, agent=self.agent))
            except Exception as error:
                self.run.stop.check()
                raise AgentExecutionError(f"{rejected}: {str(error) or type(error).__name__}") from error
            if not passed:
                raise AgentExecutionError(f"{rejected}.")

    def add_notes(self, step: ActionStep) -> None:
        if notes := "\n".join(self.run.take_step_notes()):
            results = step.call_results
            step.observations = f"{step.observations or ''}\n{truncate_content(notes, 4000)}".lstrip()
            step.call_results = results and [*results[:-1], f"{results[-1]}\n{notes}"]

    def keep_error(self, step: ActionStep, error: AgentError) -> None:
        if step.error is not error:  # assigning it again would clear `call_results`
            step.error = error
        action = repr([(call.name, call.arguments) for call in step.tool_calls or ()] or step.model_output)
        self.failures[failure := (action, type(error).__name__)] += 1
        if (times := self.failures[failure]) > 1:
            note = f"\nYou have repeated the same failing action {times} times. Try something different."
            error.reword(error.message + note)
            if step.call_results:
                step.call_results[-1] += note

    def keep_unfinished(self, step: ActionStep) -> None:
        """Memory shows that the action began. The store does not count the step, so `resume` takes it up again."""
        if step.model_output_message:
            step.timing.end_time = time.time()
            step.error = AgentExecutionError(
                "The run was stopped during this step; some of its calls may have been made."
            )
            self.session.monitor.update_metrics(step)
            self.session.memory.steps.append(step)

    def plan_is_due(self) -> bool:
        interval = self.agent.planning_interval
        return bool(interval and (self.session.step_number - 1) % interval == 0)

    def plan(self) -> Flow[PlanningStep]:
        yield from collect_tools(self.run)
        step = yield from self.write_plan(self.session.task or "", is_first=self.session.step_number == 1)
        yield from self.finish(step, {})
        return step

    def write_plan(self, task: str, is_first: bool) -> Flow[PlanningStep]:
        agent, timing = self.agent, Timing(time.time())
        templates = agent.prompt_templates["planning"]
        variables: dict[str, Any] = {
            "task": task,
            "tools": self.run.listed(agent.tools | self.run.provided_tools),
            "managed_agents": self.run.listed(agent.managed_agents),
        }
        variables["remaining_steps"] = self.max_steps - self.session.step_number + 1

        def message(role: MessageRole, template: str, images: list[Any] | None = None) -> ChatMessage:
            return ChatMessage.of(role, populate_template(templates[template], variables), images)

        history = agent.write_memory_to_messages(summary_mode=True)
        if is_first:  # earlier tasks of the conversation, if any, then this one
            messages = [*history[:-1], message(MessageRole.USER, "initial_plan", self.run.options.images)]
        else:
            opening = message(MessageRole.SYSTEM, "update_plan_pre_messages")
            messages = [opening, *history, message(MessageRole.USER, "update_plan_post_messages")]
        request = ModelRequest(agent.model, messages, stop_sequences=["<end_plan>"])
        reply = yield from self.run.ask(request, "plan", stream=agent.stream_outputs)
        plan = without_thinking(reply.text).partition("<end_plan>")[0].strip() or "(no plan)"
        return PlanningStep(request.messages, reply, plan, timing, reply.token_usage)

    def best_answer(self) -> Flow[ActionStep]:
        step = ActionStep(self.session.step_number, Timing(time.time()))
        answer, reply = yield from self.guess()
        step.model_output = step.action_output = answer
        step.token_usage = reply.token_usage if reply else None
        return (yield from self.finish_out_of_steps(step))

    def guess(self) -> Flow[tuple[Any, ChatMessage | None]]:
        reply = yield from ask_for_best_answer(self.agent, self.run, self.session.task or "")
        return without_thinking(reply.text), reply

    def finish_out_of_steps(self, step: ActionStep) -> Flow[ActionStep]:
        step.error = AgentMaxStepsError(f"Reached max steps ({self.max_steps}).")
        yield from self.finish(step, {})
        return step

    def finish(self, step: ActionStep | PlanningStep, variables: dict[str, Any]) -> Flow[None]:
        """Callbacks come first, so that what is remembered, stored and shown has their edits."""
        step.timing.end_time = time.time()
        self.session.monitor.update_metrics(step)
        try:
            yield from self.agent._call_back(self.run, step)
        finally:
            self.session.memory.steps.append(step)
        if isinstance(step, PlanningStep):
            self.run.stop.check()  # a plan that was turned down is not stored, so a resumed run asks again
        yield from self.run.journal.advance(lambda: StepRecord(step, variables))
        yield from self.run.emit(step)
        yield from self.run.journal.save_plugin_state()


def ask_for_best_answer(agent: MultiStepAgent, run: Run, task: str) -> Flow[ChatMessage]:
    templates = agent.prompt_templates["final_answer"]
    messages = [
        ChatMessage.of(MessageRole.SYSTEM, templates["pre_messages"]),
        *agent.write_memory_to_messages()[1:],
        ChatMessage.of(MessageRole.USER, populate_template(templates["post_messages"], {"task": task})),
    ]
    return run.ask(ModelRequest(agent.model, messages), "answer")


def _ends_task(step: ActionStep) -> bool:
    return step.is_final_answer or isinstance(step.error, AgentMaxStepsError)
