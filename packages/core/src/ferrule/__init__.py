"""Ferrule: LLM agents that act by writing Python or by calling tools.

The names of plugins, such as `OpenAIModel`, import from here too once their extra is installed.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ferrule import base_agent, code_agent, multi_step_agent, tool_calling_agent  # noqa: F401  (released as attributes)
from ferrule._smolagents.utils import RENAMED
from ferrule.agent_types import AgentAudio, AgentText, AgentType, handle_agent_output_types
from ferrule.agents import (
    AGENT_REGISTRY,
    EMPTY_PROMPT_TEMPLATES,
    BaseAgent,
    CodeAgent,
    FinalAnswerPromptTemplate,
    ManagedAgentPromptTemplate,
    MultiStepAgent,
    PlanningPromptTemplate,
    PromptTemplates,
    RunResult,
    StreamEvent,
    ToolCallingAgent,
    populate_template,
)
from ferrule.approvals import ActionRequest, Verdict
from ferrule.default_tools import TOOL_MAPPING, FinalAnswerTool, UserInputTool
from ferrule.errors import (
    AgentError,
    AgentExecutionError,
    AgentGenerationError,
    AgentInterrupted,
    AgentMaxStepsError,
    AgentParsingError,
    AgentToolCallError,
    AgentToolExecutionError,
    BudgetExceeded,
    ConfigurationError,
    ContextOverflowError,
    ExecutionTimeoutError,
    ExecutorError,
    InexactResume,
    InterpreterError,
    MissingPluginError,
    ModelAccessError,
    ModelError,
    ModelRefusal,
    PolicyError,
    RunBusy,
    RunNotFound,
    RunPaused,
    RunWaiting,
    StaleDecision,
    StoreError,
    ToolDefinitionError,
    ToolDenied,
    TransientModelError,
)
from ferrule.events import ActionOutput, Event, Notice, ToolCall, ToolOutput
from ferrule.executors import BASE_BUILTIN_MODULES, CodeOutput, PythonExecutor
from ferrule.memory import (
    ActionStep,
    AgentMemory,
    CallbackRegistry,
    FinalAnswerStep,
    MemoryStep,
    PlanningStep,
    SystemPromptStep,
    TaskStep,
)
from ferrule.messages import (
    ChatMessage,
    ChatMessageStreamDelta,
    ChatMessageToolCall,
    MessageRole,
    agglomerate_stream_deltas,
    get_clean_message_list,
    parse_json_if_needed,
    tool_role_conversions,
)
from ferrule.models import CODEAGENT_RESPONSE_FORMAT, MODEL_REGISTRY, REMOVE_PARAMETER, Model, ModelRequest, load_model
from ferrule.monitoring import YELLOW_HEX, AgentLogger, LogLevel, Monitor
from ferrule.registry._catalog import lazy_attributes
from ferrule.tools import AUTHORIZED_TYPES, BaseTool, Tool, ToolCollection, tool, validate_tool_arguments
from ferrule.usage import Budget, Timing, TokenUsage
from ferrule.utils import extract_code_from_text, is_valid_name, make_init_file, parse_code_blobs, truncate_content

if TYPE_CHECKING:
    from ferrule.hookspecs import hookimpl, hookspec

__version__ = "0.2.0"
__all__ = [
    "AGENT_REGISTRY",
    "AUTHORIZED_TYPES",
    "BASE_BUILTIN_MODULES",
    "CODEAGENT_RESPONSE_FORMAT",
    "EMPTY_PROMPT_TEMPLATES",
    "MODEL_REGISTRY",
    "REMOVE_PARAMETER",
    "TOOL_MAPPING",
    "YELLOW_HEX",
    "ActionOutput",
    "ActionRequest",
    "ActionStep",
    "AgentAudio",
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentInterrupted",
    "AgentLogger",
    "AgentMaxStepsError",
    "AgentMemory",
    "AgentParsingError",
    "AgentText",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "AgentType",
    "BaseAgent",
    "BaseTool",
    "Budget",
    "BudgetExceeded",
    "CallbackRegistry",
    "ChatMessage",
    "ChatMessageStreamDelta",
    "ChatMessageToolCall",
    "CodeAgent",
    "CodeOutput",
    "ConfigurationError",
    "ContextOverflowError",
    "Event",
    "ExecutionTimeoutError",
    "ExecutorError",
    "FinalAnswerPromptTemplate",
    "FinalAnswerStep",
    "FinalAnswerTool",
    "InexactResume",
    "InterpreterError",
    "LogLevel",
    "ManagedAgentPromptTemplate",
    "MemoryStep",
    "MessageRole",
    "MissingPluginError",
    "Model",
    "ModelAccessError",
    "ModelError",
    "ModelRefusal",
    "ModelRequest",
    "Monitor",
    "MultiStepAgent",
    "Notice",
    "PlanningPromptTemplate",
    "PlanningStep",
    "PolicyError",
    "PromptTemplates",
    "PythonExecutor",
    "RunBusy",
    "RunNotFound",
    "RunPaused",
    "RunResult",
    "RunWaiting",
    "StaleDecision",
    "StoreError",
    "StreamEvent",
    "SystemPromptStep",
    "TaskStep",
    "Timing",
    "TokenUsage",
    "Tool",
    "ToolCall",
    "ToolCallingAgent",
    "ToolCollection",
    "ToolDefinitionError",
    "ToolDenied",
    "ToolOutput",
    "TransientModelError",
    "UserInputTool",
    "Verdict",
    "agglomerate_stream_deltas",
    "extract_code_from_text",
    "get_clean_message_list",
    "handle_agent_output_types",
    "hookimpl",
    "hookspec",
    "is_valid_name",
    "load_model",
    "make_init_file",
    "parse_code_blobs",
    "parse_json_if_needed",
    "populate_template",
    "tool",
    "tool_role_conversions",
    "truncate_content",
    "validate_tool_arguments",
]

_NEED_A_LIBRARY = {
    "hookimpl": "ferrule.hookspecs",
    "hookspec": "ferrule.hookspecs",
    "AgentImage": "ferrule.agent_types",
}


def __getattr__(name: str) -> Any:
    if name in _NEED_A_LIBRARY:
        return getattr(import_module(_NEED_A_LIBRARY[name]), name)
    return lazy_attributes(__name__)(RENAMED.get(name, name))
