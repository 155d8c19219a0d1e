"""The methods that save, load and share tools and agents. The hub plugin does the work."""

from pathlib import Path
from typing import Any

from ferrule.registry._catalog import from_plugin


def _hub(function: str, /, *args: Any, **kwargs: Any) -> Any:
    return from_plugin("hub", function)(*args, **kwargs)


class SharedTool:
    """These need the extra "hub"."""

    def to_dict(self) -> Any:
        return _hub("tool_to_dict", self)

    def save(self, output_dir: str | Path, tool_file_name: str = "tool", make_gradio_app: bool = True) -> None:
        _hub("save_tool", self, output_dir, tool_file_name, make_gradio_app)

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str = "Upload tool",
        private: bool | None = None,
        token: bool | str | None = None,
        create_pr: bool = False,
    ) -> Any:
        return _hub("push_tool_to_hub", self, repo_id, commit_message, private, token, create_pr)

    @classmethod
    def from_dict(cls, tool_dict: dict[str, Any], **kwargs: Any) -> Any:
        return _hub("tool_from_dict", tool_dict, **kwargs)

    @classmethod
    def from_code(cls, tool_code: str, **kwargs: Any) -> Any:
        return _hub("tool_from_code", tool_code, **kwargs)

    @classmethod
    def from_hub(cls, repo_id: str, token: str | None = None, trust_remote_code: bool = False, **kwargs: Any) -> Any:
        return _hub("tool_from_hub", repo_id, token, trust_remote_code, **kwargs)

    @staticmethod
    def from_space(
        space_id: str, name: str, description: str = "", api_name: str | None = None, token: str | None = None
    ) -> Any:
        return _hub("tool_from_space", space_id, name, description, api_name, token)

    @staticmethod
    def from_gradio(gradio_tool: Any) -> Any:
        return _hub("tool_from_gradio", gradio_tool)

    @staticmethod
    def from_langchain(langchain_tool: Any) -> Any:
        return _hub("tool_from_langchain", langchain_tool)


class SharedAgent:
    """These need the extra "hub"."""

    def to_dict(self) -> Any:
        return _hub("agent_to_dict", self)

    def save(self, output_dir: str | Path, relative_path: str | None = None) -> None:
        _hub("save_agent", self, output_dir, relative_path)

    def push_to_hub(
        self,
        repo_id: str,
        commit_message: str = "Upload agent",
        private: bool | None = None,
        token: bool | str | None = None,
        create_pr: bool = False,
    ) -> Any:
        return _hub("push_agent_to_hub", self, repo_id, commit_message, private, token, create_pr)

    @classmethod
    def from_dict(cls, agent_dict: dict[str, Any], **kwargs: Any) -> Any:
        return _hub("agent_from_dict", cls, agent_dict, **kwargs)

    @classmethod
    def from_folder(cls, folder: str | Path, **kwargs: Any) -> Any:
        return _hub("agent_from_folder", cls, folder, **kwargs)

    @classmethod
    def from_hub(cls, repo_id: str, token: str | None = None, trust_remote_code: bool = False, **kwargs: Any) -> Any:
        return _hub("agent_from_hub", cls, repo_id, token, trust_remote_code, **kwargs)
