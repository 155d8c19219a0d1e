"""Says so when a subclass overrides a method of smolagents' that Ferrule never calls."""

import warnings
from functools import lru_cache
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
    "ToolCallingAgent": {"tools_and_managed_agents": "use the provide_tools and defer_tools hooks"},
    "Tool": {_SAVING: "override to_dict or save"},
    "SearchTool": {f"{_SEARCHING} _create_duckduckgo_parser": "override forward"},
    "ServiceTool": {"_enforce_rate_limit": "pass rate_limit=, or use the wrap_tool_call hook"},
    "VisitWebpageTool": {"_truncate_content": "pass max_output_length=, or override forward"},
    "Adapter": {"_apply_rate_limit": "pass requests_per_minute=, or use the wrap_model_call hook"},
    "AnthropicModel": {"_prepare_completion_kwargs": _REQUEST},
    "LocalModel": {"_prepare_completion_kwargs _prepare_completion_args make_stopping_criteria": _REQUEST},
    "LocalPythonExecutor": {"_check_authorized_imports_are_installed": "remove it: a missing module only warns"},
    "RemotePythonExecutor": {
        _REMOTE_CODE: "override __call__",
        _REMOTE_LIFE: "override start_worker and cleanup",
        "install_packages": "pass packages=",
    },
    "GradioUI": {
        "_save_uploaded_file _process_message _stream_response interact_with_agent log_user_message": (
            "override create_app, and show a run with stream_to_gradio"
        ),
        "upload_file": "pass allowed_file_types=, or override create_app",
    },
}


def warn_of_ignored_overrides(cls: type) -> None:
    """For `__init_subclass__`. A method that the class calls itself is its own business."""
    if _is_ours(cls):
        return
    functions = {name: each for name, each in vars(cls).items() if isinstance(each, FunctionType)}
    for name in _ignored_in(cls):
        is_new = all(_found(cls, name) is not _found(base, name) for base in cls.__bases__ if name in _ignored_in(base))
        if is_new and not any(name in each.__code__.co_names for own, each in functions.items() if own != name):
            _warn(cls, name)


def warn_of_ignored_patches(*instances: object) -> None:
    """For the start of a run: the same of methods that were assigned to these objects."""
    for instance in instances:
        kind: type = type(instance)
        for name in _ignored_in(kind).keys() & getattr(instance, "__dict__", {}):
            _warn(kind, name)


def _warn(cls: type, name: str) -> None:
    message = f"{cls.__name__} overrides {name}, which smolagents calls and Ferrule does not: {_ignored_in(cls)[name]}."
    warnings.warn(message, stacklevel=4)


@lru_cache(maxsize=256)
def _ignored_in(cls: type) -> dict[str, str]:
    entries = (entry for base in cls.__mro__ if _is_ours(base) for entry in IGNORED.get(base.__name__, {}).items())
    return {name: instead for names, instead in entries for name in names.split()}


def _found(cls: type, name: str) -> object:
    return next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), None)


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith(("ferrule.", "ferrule_"))
