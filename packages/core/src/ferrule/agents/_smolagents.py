"""The methods that subclasses written for smolagents override, and the loop that calls them.

They are plain functions and generators, so each drives its part of the loop by itself. An agent that overrides none of
them is run by `Loop` alone.
"""

from __future__ import annotations

import copy
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule._parsing.code import without_thinking
from ferrule._smolagents.overrides import warn_of_ignored_overrides, warn_of_ignored_patches
from ferrule._smolagents.utils import _is_package_available
from ferrule._util.objects import Forwarded, is_overridden, overridable
from ferrule.agents._base import BaseAgent
from ferrule.agents._loop import Loop, ask_for_best_answer
from ferrule.errors import AgentMaxStepsError, AgentParsingError, ConfigurationError
from ferrule.events import ActionOutput, Event
from ferrule.flow import Branch, Call, Flow, _sync
from ferrule.memory import ActionStep, AgentMemory, FinalAnswerStep, MemoryStep, PlanningStep
from ferrule.messages import ChatMessage
from ferrule.monitoring import Monitor
from ferrule.runs import Run
from ferrule.runs._session import Session
from ferrule.usage import Timing

if TYPE_CHECKING:
    from ferrule.agents._multi_step import MultiStepAgent

T = TypeVar("T")

_OF_THE_LOOP = (
    *("_run_stream", "step", "_step_stream", "_generate_planning_step"),
    *("_validate_final_answer", "_handle_max_steps_reached", "provide_final_answer"),
)


class _Remembered(Forwarded[T]):
    """The agent also keeps what is assigned, for `with_assigned_parts`."""

    def __set__(self, instance: object, value: T) -> None:
        super().__set__(instance, value)
        vars(instance)[f"_assigned_{self._name}"] = value


class SmolagentsMethods(BaseAgent):
    memory = _Remembered[AgentMemory]("_session.memory")
    monitor = _Remembered[Monitor]("_session.monitor")
    _assigned_memory: AgentMemory | None = None
    _assigned_monitor: Monitor | None = None

    def __init__(self, *, grammar: None = None, **kwargs: Any) -> None:
        if grammar is not None:
            raise ConfigurationError("There is no grammar=: use use_structured_outputs_internally or output_type.")
        super().__init__(**kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        warn_of_ignored_overrides(cls)

    @overridable
    def provide_final_answer(self: Any, task: str) -> ChatMessage:
        """Ask the model for its best answer from what is in memory."""
        reply: ChatMessage = self._complete(lambda run: ask_for_best_answer(self, run, task))
        return reply

    def extract_action(self, model_output: str, split_token: str) -> tuple[str, str]:
        """The text before the last `split_token`, back to any earlier one, and the text after it."""
        if split_token not in model_output:
            raise AgentParsingError(f"Your reply has no {split_token!r}: put it before the action.")
        rationale, action = model_output.split(split_token)[-2:]
        return rationale.strip(), action.strip()

    @overridable
    def _substitute_state_variables(self, arguments: Any) -> Any:
        if not isinstance(arguments, dict):
            return arguments
        return {name: self.state.get(each, each) if isinstance(each, str) else each for name, each in arguments.items()}

    @overridable
    def _run_stream(self: Any, task: str, max_steps: int, images: list[Any] | None = None) -> Iterator[Event]:
        loop = LoopWithOverrides(self, self._run or self._detached_run())
        loop.max_steps = max_steps
        yield FinalAnswerStep((yield from _driven(Loop.until_answer(loop))))

    @overridable
    def _step_stream(self: Any, memory_step: ActionStep) -> Iterator[Event]:
        run = self._run or self._detached_run()
        if run.journal.log and run.step is None:
            raise ConfigurationError(
                f"{type(self).__name__} has a loop of its own, whose steps cannot be stored: have its _run_stream call "
                "super()._run_stream, or leave store= out."
            )
        with run.within(run.parent_span, memory_step):
            outcome = yield from _driven(self.act(run, memory_step))
        yield outcome

    @overridable
    def _generate_planning_step(self: Any, task: str, is_first_step: bool, step: int) -> Iterator[Event]:
        loop = Loop(self, self._run or self._detached_run())
        yield (yield from _driven(loop.write_plan(task, step == 1)))

    @overridable
    def _validate_final_answer(self: Any, final_answer: Any) -> None:
        self._complete(lambda run: Loop(self, run).run_checks(final_answer))

    @overridable
    def _handle_max_steps_reached(self: Any, task: str) -> Any:
        return self._complete(lambda run: Loop.best_answer(LoopWithOverrides(self, run))).action_output

    @overridable
    def _finalize_step(self: Any, memory_step: MemoryStep) -> None:
        if isinstance(memory_step, ActionStep | PlanningStep) and memory_step.timing.end_time is None:
            memory_step.timing.end_time = time.time()
            self.monitor.update_metrics(memory_step)
        self._complete(lambda run: run.call_back(memory_step))

    def _call_back(self, run: Run, step: MemoryStep) -> Flow[None]:
        is_own = is_overridden(self, "_finalize_step")
        return iter(Call(self._finalize_step, step)) if is_own else super()._call_back(run, step)


def with_assigned_parts(agent: SmolagentsMethods, memory: AgentMemory, monitor: Monitor) -> Session:
    """A memory or a monitor of the program's own class serves later runs too: as a reset copy, since runs overlap."""
    if (own_memory := agent._assigned_memory) is not None and type(own_memory) is not AgentMemory:
        fresh, memory = memory, copy.copy(own_memory)
        vars(memory).update(vars(fresh), steps=list(own_memory.steps))
        memory.reset()
    if (own_monitor := agent._assigned_monitor) is not None and type(own_monitor) is not Monitor:
        monitor = copy.copy(own_monitor)
        monitor.reset()
    return Session(memory, monitor)


def loop_for(agent: MultiStepAgent, run: Run) -> Loop:
    warn_of_ignored_patches(agent, agent.model, *agent.tools.values())
    return (LoopWithOverrides if is_overridden(agent, *_OF_THE_LOOP) else Loop)(agent, run)


def act_once(agent: MultiStepAgent, run: Run, step: ActionStep) -> Flow[ActionOutput]:
    """What the built-in `step` does."""
    return LoopWithOverrides(agent, run).act_in_stream(step)


class LoopWithOverrides(Loop):
    def until_answer(self) -> Flow[Any]:
        if not is_overridden(self.agent, "_run_stream"):
            return (yield from super().until_answer())
        arguments: Any = {"task": self.session.task, "max_steps": self.max_steps, "images": self.run.options.images}
        final = yield from self._last_of(FinalAnswerStep, partial(self.agent._run_stream, **arguments))
        return final and final.output

    def act(self, step: ActionStep) -> Flow[ActionOutput]:
        if is_overridden(self.agent, "step"):
            answer = yield from Call(self.agent.step, step)
            return answer if isinstance(answer, ActionOutput) else ActionOutput(answer, answer is not None)
        return (yield from self.act_in_stream(step))

    def act_in_stream(self, step: ActionStep) -> Flow[ActionOutput]:
        if not is_overridden(self.agent, "_step_stream"):
            return (yield from super().act(step))
        outcome = yield from self._last_of(ActionOutput, partial(self.agent._step_stream, step))
        return outcome or ActionOutput(None, False)

    def write_plan(self, task: str, is_first: bool) -> Flow[PlanningStep]:
        if not is_overridden(self.agent, "_generate_planning_step"):
            return (yield from super().write_plan(task, is_first))
        arguments: Any = {"is_first_step": len(self.session.memory.steps) == 1, "step": self.session.step_number}
        plan = yield from self._last_of(PlanningStep, partial(self.agent._generate_planning_step, task, **arguments))
        if plan is None:
            raise ConfigurationError(f"{type(self.agent).__name__}._generate_planning_step must yield a PlanningStep.")
        return plan

    def run_checks(self, answer: Any) -> Flow[None]:
        is_own = is_overridden(self.agent, "_validate_final_answer")
        return iter(Call(self.agent._validate_final_answer, answer)) if is_own else super().run_checks(answer)

    def best_answer(self) -> Flow[ActionStep]:
        if not is_overridden(self.agent, "_handle_max_steps_reached"):
            return (yield from super().best_answer())
        answer = yield from Call(self.agent._handle_max_steps_reached, self.session.task)
        step = self.session.memory.steps[-1]
        if isinstance(step, ActionStep) and isinstance(step.error, AgentMaxStepsError):
            step.action_output = answer
            yield step
            return step
        step = ActionStep(self.session.step_number, Timing(time.time()), action_output=answer)
        return (yield from self.finish_out_of_steps(step))

    def guess(self) -> Flow[tuple[Any, ChatMessage | None]]:
        if not is_overridden(self.agent, "provide_final_answer"):
            return (yield from super().guess())
        reply = yield from Call(self.agent.provide_final_answer, self.session.task or "")
        return (without_thinking(reply.text), reply) if isinstance(reply, ChatMessage) else (reply, None)

    def _last_of(self, kind: type[T], start: Callable[[], Iterable[Any]]) -> Flow[T | None]:
        """Pass an override's events on, apart from its outcome. A sub-agent's, of any kind, have been stamped."""
        outcome, items = None, iter((yield from Call(start)))
        while (item := (yield from Call(next, items, items))) is not items:  # the iterator itself marks its end
            if isinstance(item, kind) and not getattr(item, "run_id", ""):
                outcome = item
            elif isinstance(item, Event) and not item.run_id:
                yield from self.run.emit(item)
            elif isinstance(item, Event):
                yield item
        return outcome


def warn_of_missing_modules(names: Iterable[str]) -> None:
    modules = {name.partition(".")[0] for name in names} - {"*"}
    if missing := sorted(name for name in modules if not _is_installed(name)):
        warnings.warn(
            f"additional_authorized_imports names {', '.join(missing)}, which is not installed: correct the name, or "
            "install it.",
            stacklevel=3,
        )


def _is_installed(module: str) -> bool:
    try:
        return _is_package_available(module)
    except ValueError:  # it is in `sys.modules` without a spec
        return True


def _driven(flow: Flow[T]) -> Any:
    """A generator of the flow's events, which returns its value."""
    branch = Branch(flow)
    yield from _sync.serve(branch.steps())
    return branch.result()
