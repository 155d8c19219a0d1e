"""The names and attributes of spans, apart from content.

The GenAI names are written out, because the SDK's constants for them are private and deprecated.
"""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from ferrule.errors import AgentToolExecutionError
from ferrule.events import (
    CodeStarted,
    Event,
    Lifecycle,
    ModelFinished,
    ModelStarted,
    RunFinished,
    RunStarted,
    StepStarted,
    ToolStarted,
)
from ferrule.models import ModelRequest
from ferrule.runs import current_run
from ferrule.usage import TokenUsage

Attributes = dict[str, Any]

_PROVIDERS = {
    "OpenAIModel": "openai",
    "AzureOpenAIModel": "azure.ai.openai",
    "AmazonBedrockModel": "aws.bedrock",
    "InferenceClientModel": "huggingface",
    "LiteLLMModel": "litellm",
}
_LITELLM_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}
_PARAMETERS: dict[str, tuple[str, type[int] | type[float]]] = {
    "max_tokens": ("max_tokens", int),
    "max_new_tokens": ("max_tokens", int),
    "max_completion_tokens": ("max_tokens", int),
    "seed": ("seed", int),
    **{name: (name, float) for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")},
}


def at_start(event: Lifecycle) -> tuple[str, Attributes]:
    """The span's name, and what a sampler may decide by."""
    match event:
        case RunStarted(agent=agent):
            name = agent.name or agent.agent_name
            operation, attributes = "invoke_agent", _model_attributes(getattr(agent, "model", None))
            attributes |= {"gen_ai.agent.name": name, "gen_ai.agent.description": agent.description}
        case ModelStarted(request=request):
            operation, name = "chat", getattr(request.model, "model_id", None) or ""
            attributes = _request_attributes(request)
        case ToolStarted(name=name):
            operation, attributes = "execute_tool", _tool_attributes(name, event.span)
        case CodeStarted():
            operation, name = "execute_tool", "python_interpreter"
            attributes = _tool_attributes(name, event.span) | {"ferrule.executor": _executor_name()}
        case StepStarted(step_number=number):
            return "step", _clean({"ferrule.step.number": number, "gen_ai.conversation.id": event.run_id})
    attributes |= {"gen_ai.operation.name": operation, "gen_ai.conversation.id": event.run_id}
    return encodable(f"{operation} {name}".strip()), _clean(attributes)


def at_end(event: Event) -> Attributes:
    match event:
        case RunFinished(state=state, token_usage=usage):
            return _clean({"ferrule.run.state": state, **_usage_attributes(usage)})
        case ModelFinished(reply=reply) if reply is not None:
            response = {
                "gen_ai.response.id": _text_field(reply.raw, "id"),
                "gen_ai.response.model": _text_field(reply.raw, "model"),
                "gen_ai.response.finish_reasons": [reply.finish_reason] if reply.finish_reason else None,
            }
            return _clean(response | _usage_attributes(reply.token_usage))
    return {}


def error_type(error: BaseException) -> str:
    """For a tool, the class of what it raised."""
    return type((error.__cause__ or error) if isinstance(error, AgentToolExecutionError) else error).__name__


def encodable(text: str) -> str:
    """One lone surrogate, as in an undecodable file name, would cost the exporter its whole batch."""
    return text.encode(errors="backslashreplace").decode()


def _model_attributes(model: Any) -> Attributes:
    if model is None:
        return {}
    model_id = getattr(model, "model_id", None)
    known = (_PROVIDERS[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in _PROVIDERS)
    provider = next(known, None) or type(model).__name__.removesuffix("Model").lower() or "custom"
    if provider == "litellm" and model_id and "/" in model_id:
        prefix = model_id.partition("/")[0]
        provider = _LITELLM_PROVIDERS.get(prefix, prefix)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": model_id}


def _request_attributes(request: ModelRequest) -> Attributes:
    attributes = _model_attributes(request.model) | _server_attributes(getattr(request.model, "endpoint", None))
    attributes["gen_ai.request.stop_sequences"] = request.stop_sequences
    attributes["gen_ai.output.type"] = "json" if request.response_format else None
    for parameter, value in {**request.options, **getattr(request.model, "kwargs", {})}.items():
        if parameter in _PARAMETERS and isinstance(value, int | float):
            name, kind = _PARAMETERS[parameter]
            attributes[f"gen_ai.request.{name}"] = kind(value)
    return attributes


def _server_attributes(endpoint: object) -> Attributes:
    try:
        parts = urlsplit(endpoint if isinstance(endpoint, str) else "")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return {}
    return {"server.address": parts.hostname, "server.port": port}


def _tool_attributes(name: str, call_id: str) -> Attributes:
    run = current_run.get()
    callee = run and (run.tools.get(name) or run.agent.managed_agents.get(name))
    return {
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.description": getattr(callee, "description", None),
    }


def _executor_name() -> str | None:
    agent = getattr(current_run.get(), "agent", None)
    executor = getattr(agent, "executor", None)
    return getattr(agent, "executor_type", None) if executor is None else type(executor).__name__


def _usage_attributes(usage: TokenUsage | None) -> Attributes:
    if usage is None or not usage.total_tokens:
        return {}
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "ferrule.usage.cost": usage.cost,
    }


def _text_field(raw: Any, name: str) -> str | None:
    value = raw.get(name) if isinstance(raw, Mapping) else getattr(raw, name, None)
    return value if isinstance(value, str) else None


def _clean(attributes: Attributes) -> Attributes:
    known = {name: value for name, value in attributes.items() if value is not None}
    return {name: encodable(value) if isinstance(value, str) else value for name, value in known.items()}
