"""Says so when a subclass overrides a method of smolagents' that Ferrule never calls."""

import warnings
from types import FunctionType

_SAVING = "_get_tool_code _get_gradio_app_code _get_requirements _prepare_hub_files _initialize_hub_repo _write_file"
_SEARCHING = "search search_duckduckgo search_bing search_exa parse_results extract_results format_markdown"
_REMOTE_LIFE = "delete _wait_for_server _create_sandbox _delete_sandbox _strip_ansi_colors"
_REMOTE_CODE = "run_code_raise_errors _patch_final_answer_with_exception _deserialize_final_answer"
_REQUEST = "override generate, or use the prepare_request hook"

# By the name of Ferrule's class: the methods, and what to do instead.
IGNORED: dict[str, dict[str, str]] = {
    "MultiStepAgent": {
        "_validate_name _validate_tools_and_managed_agents": "check them after super().__init__",
        "_setup_managed_agents": "change self.managed_agents after super().__init__",
        "_setup_step_callbacks": "call self.step_callbacks.register after super().__init__",
    },
    "ToolCallingAgent": {
        "_substitute_state_variables": "use the resolve_tool_call hook",
        "tools_and_managed_agents": "use the provide_tools and defer_tools hooks",
    },
    "Tool": {_SAVING: "override to_dict or save"},
    "SearchTool": {f"{_SEARCHING} _create_duckduckgo_parser": "override forward"},
    "ServiceTool": {"_enforce_rate_limit": "pass rate_limit=, or use the wrap_tool_call hook"},
    "VisitWebpageTool": {"_truncate_content": "pass max_output_length=, or override forward"},
    "Adapter": {"_apply_rate_limit": "pass requests_per_minute=, or use the wrap_model_call hook"},
    "AnthropicModel": {"_prepare_completion_kwargs": _REQUEST},
    "LocalModel": {"_prepare_completion_kwargs _prepare_completion_args make_stopping_criteria": _REQUEST},
    "LocalPythonExecutor": {"_check_authorized_imports_are_installed": "remove it: a missing module only warns"},
    "RemotePythonExecutor": {_REMOTE_CODE: "override __call__", _REMOTE_LIFE: "override start_worker and cleanup"},
    "GradioUI": {
        "_save_uploaded_file _process_message _stream_response interact_with_agent log_user_message": (
            "override create_app, and show a run with stream_to_gradio"
        )
    },
}


def warn_of_ignored_overrides(cls: type) -> None:
    """For `__init_subclass__`. A method that the class calls itself is its own business."""
    if _is_ours(cls):
        return
    functions = {name: each for name, each in vars(cls).items() if isinstance(each, FunctionType)}
    for base in filter(_is_ours, cls.__mro__):
        parents = [each for each in cls.__bases__ if issubclass(each, base)]
        for names, instead in IGNORED.get(base.__name__, {}).items():
            for name in names.split():
                is_new = all(_found(cls, name) is not _found(parent, name) for parent in parents)
                if is_new and not any(name in each.__code__.co_names for own, each in functions.items() if own != name):
                    message = (
                        f"{cls.__name__} overrides {name}, which smolagents calls and Ferrule does not: {instead}."
                    )
                    warnings.warn(message, stacklevel=3)


def _found(cls: type, name: str) -> object:
    return next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), None)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith(("ferrule.", "ferrule_"))
