"""Tells a person what an agent is doing, through the agent's logger."""

import json
from collections.abc import Iterable
from functools import partial
from weakref import WeakKeyDictionary

from ferrule.events import (
    CodePrinted,
    Event,
    ModelFinished,
    ModelStarted,
    NetworkConnection,
    RunFinished,
    RunStarted,
    StepStarted,
    ToolCall,
)
from ferrule.memory import ActionStep, FinalAnswerStep, MemoryStep, PlanningStep, SystemPromptStep, TaskStep
from ferrule.messages import ChatMessage, ChatMessageStreamDelta
from ferrule.monitoring import AgentLogger, LogLevel
from ferrule.utils import text_of, truncate_content

LONGEST_ARGUMENTS = 2000
LONGEST_RESULT = 4000

_REMEMBERED = 100_000
_RECOGNIZED_BY = 200
# What each logger has shown of the blocks that are running, by their runs and agents.
_printed: WeakKeyDictionary[AgentLogger, dict[tuple[str, tuple[str, ...]], str]] = WeakKeyDictionary()


def narrate(event: Event, logger: AgentLogger) -> None:
    """Show an event of a run, as far as the logger's level allows."""
    match event:
        case ChatMessageStreamDelta(content=str(text)):
            logger.log_as("delta", text)
        case RunStarted(agent=agent, task=task) if task:
            logger.log_task(task, getattr(getattr(agent, "model", None), "model_id", None) or "", agent.name)
        case StepStarted():
            logger.log_rule(": ".join([*event.path[-1:], f"Step {event.step_number}"]))
        case ModelStarted():
            logger.log_messages(event.request.messages[-1:])
        case ModelFinished(reply=ChatMessage() as reply):
            logger.log_markdown(reply.text, "Reply", LogLevel.DEBUG)
        case ToolCall(name="python_interpreter", arguments=str(code)):
            logger.log_code("Code", code)
        case ToolCall() if logger.level >= LogLevel.INFO:
            as_json = partial(json.dumps, ensure_ascii=False, default=str)
            logger.log_as("text", f"{event.name} {text_of(event.arguments, LONGEST_ARGUMENTS, as_json)}", "Call")
        case CodePrinted():
            _show_prints(event, logger)
        case NetworkConnection(error=None):
            logger.log_as("note", f"Connected to {event.host}:{event.port}")
        case NetworkConnection():
            logger.log_as("note", f"No connection to {event.host}:{event.port}: {event.error}")
        case RunFinished():
            _take_printed(event, logger)
        case PlanningStep():
            logger.log_markdown(event.plan, "Plan")
        case ActionStep():
            _show_outcome(event, logger)
        case FinalAnswerStep() if logger.level >= LogLevel.INFO:
            logger.log_as("answer", text_of(event.output, LONGEST_RESULT), "Answer")


def replay_steps(steps: Iterable[MemoryStep], logger: AgentLogger) -> None:
    """Show finished steps much as they were shown while they happened."""
    for step in steps:
        if isinstance(step, SystemPromptStep):
            logger.log_markdown(step.system_prompt, "System prompt", LogLevel.DEBUG)
        elif isinstance(step, TaskStep):
            logger.log_task(step.task, "")
        elif isinstance(step, ActionStep):
            logger.log_rule(f"Step {step.step_number}")
            logger.log_messages(step.model_input_messages or ())
            logger.log_markdown(step.model_output or "")
            if not (step.code_action and step.code_action in (step.model_output or "")):  # the text format has it there
                for call in step.tool_calls or ():
                    logger.on_event(call)
        logger.on_event(step)


def _show_prints(event: CodePrinted, logger: AgentLogger) -> None:
    earlier = _take_printed(event, logger)
    _printed.setdefault(logger, {})[event.run_id, event.path] = (earlier + event.text)[-_REMEMBERED:]
    title = f"Output of {event.path[-1]}" if event.path else "" if earlier else "Output"
    logger.log_as("text", truncate_content(event.text.removesuffix("\n"), LONGEST_RESULT), title)


def _take_printed(event: Event, logger: AgentLogger) -> str:
    return _printed.get(logger, {}).pop((event.run_id, event.path), "")


def _unseen(observations: str, printed: str) -> str:
    """Long prints have lost their middle on the way, and are known by their end."""
    if printed in observations:
        return observations.replace(printed, "", 1)
    return observations.rpartition(printed[-_RECOGNIZED_BY:])[2]


def _show_outcome(step: ActionStep, logger: AgentLogger) -> None:
    observations, title = step.observations or "", "Output"
    if printed := _take_printed(step, logger).rstrip():
        observations, title = _unseen(observations, printed).lstrip("\r\n"), ""
    logger.log_as("text", truncate_content(observations, LONGEST_RESULT), title)
    if step.error:
        logger.log_error(str(step.error))
    usage = step.token_usage
    tokens = f", {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out" if usage else ""
    logger.log_as("note", f"Step {step.step_number} took {step.timing.duration or 0:.2f} s{tokens}")
