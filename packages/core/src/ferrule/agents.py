"""The agents, and the names that programs import along with them."""

import ferrule
from ferrule._prompts import (
    EMPTY_PROMPT_TEMPLATES,
    FinalAnswerPromptTemplate,
    ManagedAgentPromptTemplate,
    PlanningPromptTemplate,
    PromptTemplates,
    populate_template,
)
from ferrule.base_agent import BaseAgent
from ferrule.code_agent import CodeAgent
from ferrule.errors import AgentError, AgentMaxStepsError
from ferrule.events import ActionOutput, Notice, ToolCall, ToolOutput
from ferrule.memory import ActionStep, FinalAnswerStep, PlanningStep, TaskStep
from ferrule.messages import ChatMessageStreamDelta, ChatMessageToolCall
from ferrule.monitoring import LogLevel
from ferrule.multi_step_agent import MultiStepAgent
from ferrule.registry import Registry
from ferrule.runs import RunResult
from ferrule.tool_calling_agent import ToolCallingAgent

__all__ = [
    "AGENT_REGISTRY",
    "EMPTY_PROMPT_TEMPLATES",
    "ActionOutput",
    "ActionStep",
    "AgentError",
    "AgentMaxStepsError",
    "BaseAgent",
    "CodeAgent",
    "FinalAnswerPromptTemplate",
    "FinalAnswerStep",
    "LogLevel",
    "ManagedAgentPromptTemplate",
    "MultiStepAgent",
    "PlanningPromptTemplate",
    "PlanningStep",
    "PromptTemplates",
    "RunResult",
    "StreamEvent",
    "TaskStep",
    "ToolCall",
    "ToolCallingAgent",
    "ToolOutput",
    "populate_template",
]

AGENT_REGISTRY = Registry("agent")

StreamEvent = (
    ChatMessageStreamDelta
    | ChatMessageToolCall
    | ToolCall
    | ToolOutput
    | ActionOutput
    | PlanningStep
    | ActionStep
    | FinalAnswerStep
    | Notice
)


def __getattr__(name: str) -> object:
    """Programs also import errors, messages and the like from here."""
    if name.startswith("_") or not hasattr(ferrule, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(ferrule, name)
