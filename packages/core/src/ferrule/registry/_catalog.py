"""Names that first-party plugins supply, so that they import from `ferrule` and a missing one names its extra."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

from ferrule._util.install import install_hint
from ferrule._util.modules import import_in_turn
from ferrule.errors import MissingPluginError


class Package(NamedTuple):
    extra: str | None
    exports: str
    registers: str = ""


PACKAGES = {
    "sandbox": Package(None, "SafeSerializer SerializationError RemotePythonExecutor"),
    "executor-local": Package(
        None,
        "LocalPythonExecutor InProcessExecutor PythonInterpreterTool evaluate_python_code fix_final_answer_code "
        "BASE_PYTHON_TOOLS",
        "executor:local executor:inprocess tool:python_interpreter",
    ),
    "providers": Package(None, "ApiModel"),
    "cli": Package(None, "RichRenderer main run_smolagent parse_arguments interactive_mode"),
    "config": Package(None, "load_agent"),
    "plugins": Package(None, "", "command:plugins"),
    "tools-files": Package(None, "", "tool:files"),
    "tools-llm": Package(None, "LLMTool ask_llm", "tool:llm"),
    "guard": Package(None, "InjectionGuard", "plugin:injection_guard"),
    "store-sql": Package("store", "SQLStore", "store:sqlite store:postgresql store:postgres"),
    "conformance": Package(
        "testing", "ExecutorConformance HookConformance ModelConformance StoreConformance ToolConformance replay_run"
    ),
    "executor-docker": Package("docker", "DockerExecutor", "executor:docker"),
    "executor-e2b": Package("e2b", "E2BExecutor", "executor:e2b"),
    "executor-modal": Package("modal", "ModalExecutor", "executor:modal"),
    "executor-blaxel": Package("blaxel", "BlaxelExecutor", "executor:blaxel"),
    "models-openai": Package(
        "openai", "OpenAIModel OpenAIServerModel AzureOpenAIModel AzureOpenAIServerModel", "model:openai model:azure"
    ),
    "models-anthropic": Package("anthropic", "AnthropicModel", "model:anthropic"),
    "models-litellm": Package("litellm", "LiteLLMModel LiteLLMRouterModel", "model:litellm model:litellm-router"),
    "models-huggingface": Package("huggingface", "InferenceClientModel", "model:huggingface"),
    "models-bedrock": Package("bedrock", "AmazonBedrockModel AmazonBedrockServerModel", "model:bedrock"),
    "models-transformers": Package("transformers", "TransformersModel", "model:transformers"),
    "models-vllm": Package("vllm", "VLLMModel", "model:vllm"),
    "models-mlx": Package("mlx", "MLXModel", "model:mlx"),
    "models-llamacpp": Package("local", "LlamaCppModel", "model:local model:llamacpp"),
    "tools-web": Package(
        "web",
        "WebSearchTool DuckDuckGoSearchTool GoogleSearchTool ApiWebSearchTool WikipediaSearchTool VisitWebpageTool",
        "tool:web_search tool:visit_webpage tool:wikipedia_search tool:browser tool:duckduckgo_search tool:bing_search "
        "tool:google_search tool:brave_search",
    ),
    "tools-mcp": Package("mcp", "MCPClient", "command:mcp"),
    "tools-search": Package("search", "ToolSearch", "plugin:tool_search"),
    "skills": Package("skills", "Skills", "command:skills"),
    "tools-recall": Package("recall", "Recall", "tool:recall"),
    "hub": Package(
        "hub", "PipelineTool SpeechToTextTool load_tool create_agent_gradio_app_template", "tool:transcriber"
    ),
    "teams": Package(
        "teams",
        "Pipeline FanOut Router Repeat Vote Graph",
        "agent:pipeline agent:fan_out agent:router agent:repeat agent:vote agent:graph",
    ),
    "batch": Package("batch", "evaluate", "runner:local runner:ray command:eval command:export"),
    "serve": Package("serve", "create_app", "command:serve command:worker"),
    "otel": Package("otel", "OpenTelemetryPlugin", "plugin:otel"),
    "ui-gradio": Package("ui", "GradioUI stream_to_gradio pull_messages_from_step launch_gradio_demo", "command:ui"),
}


def hint_for_registered_name(kind: str, name: str) -> str | None:
    extras = (package.extra for package in PACKAGES.values() if f"{kind}:{name}" in package.registers.split())
    return next(map(install_hint, extras), None)


def from_plugin(package: str, name: str) -> Any:
    """An attribute of a first-party plugin's module."""
    from ferrule.registry import require_allowed

    module = "ferrule_" + package.replace("-", "_")
    if find_spec(module) is None:
        raise MissingPluginError(f"{name} is not installed: {install_hint(PACKAGES[package].extra)}.")
    if PACKAGES[package].registers or PACKAGES[package].extra:
        require_allowed(f"ferrule-{package}")
    return getattr(import_in_turn(module), name)


def lazy_attributes(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__` that resolves the names of plugins."""

    def resolve(name: str) -> Any:
        for package, offers in PACKAGES.items():
            if name in offers.exports.split():
                return from_plugin(package, name)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return resolve
