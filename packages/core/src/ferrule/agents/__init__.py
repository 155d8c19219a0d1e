"""The agents, and the names that programs import along with them."""

import sys

from ferrule.agents._base import BaseAgent
from ferrule.agents._code import CodeAgent
from ferrule.agents._multi_step import MultiStepAgent
from ferrule.agents._sandboxed import SandboxedAgent
from ferrule.agents._tool_calling import ToolCallingAgent
from ferrule.errors import AgentError, AgentMaxStepsError
from ferrule.events import ActionOutput, CodePrinted, Notice, ToolCall, ToolOutput
from ferrule.memory import ActionStep, FinalAnswerStep, PlanningStep, TaskStep
from ferrule.messages import ChatMessageStreamDelta, ChatMessageToolCall
from ferrule.monitoring import LogLevel
from ferrule.prompts import (
    EMPTY_PROMPT_TEMPLATES,
    FinalAnswerPromptTemplate,
    ManagedAgentPromptTemplate,
    PlanningPromptTemplate,
    PromptTemplates,
    populate_template,
)
from ferrule.registry import Registry
from ferrule.runs import RunResult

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
    "SandboxedAgent",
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
    | CodePrinted
)


def __getattr__(name: str) -> object:
    """Programs also import errors, messages and the like from here."""
    if name.startswith("_") or not hasattr(ferrule := sys.modules["ferrule"], name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(ferrule, name)
