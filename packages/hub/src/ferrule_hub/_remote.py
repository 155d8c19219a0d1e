"""Agents and tools as Spaces of the Hugging Face Hub."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import httpx2
from huggingface_hub import CommitOperationAdd, HfApi, errors

from ferrule import MultiStepAgent, Tool
from ferrule.errors import ConfigurationError
from ferrule.utils import printable, truncate_content
from ferrule_hub._agent_loader import agent_from_folder
from ferrule_hub._agent_writer import agent_to_dict
from ferrule_hub._directory import Directory, encoded
from ferrule_hub._layout import LOADED_FILES, MANIFEST, to_files
from ferrule_hub._tool_loader import build_tool
from ferrule_hub._tool_writer import tool_files

Token = bool | str | None

_DOWNLOAD_OPTIONS = ("revision", "cache_dir", "force_download", "local_files_only")


def push_agent_to_hub(
    agent: MultiStepAgent, repo_id: str, commit_message: str, private: bool | None, token: Token, create_pr: bool
) -> str:
    return _push(to_files(agent_to_dict(agent)), repo_id, commit_message, private, token, create_pr)


def push_tool_to_hub(
    tool: Tool, repo_id: str, commit_message: str, private: bool | None, token: Token, create_pr: bool
) -> str:
    return _push(tool_files(tool), repo_id, commit_message, private, token, create_pr)


def agent_from_hub(
    cls: type[MultiStepAgent], repo_id: str, token: Token, trust_remote_code: bool, /, **options: Any
) -> MultiStepAgent:
    _require_trust(repo_id, trust_remote_code)
    directory = _download(repo_id, token, LOADED_FILES, _take_download_options(options))
    if not directory.has(MANIFEST):
        raise ConfigurationError(f"The Space {repo_id!r} has no {MANIFEST}: if it holds a tool, use load_tool.")
    return agent_from_folder(cls, directory.path, **options)


def tool_from_hub(repo_id: str, token: Token, trust_remote_code: bool, /, **options: Any) -> Tool:
    _require_trust(repo_id, trust_remote_code)
    directory = _download(repo_id, token, ["tool.py"], _take_download_options(options))
    if not directory.has("tool.py"):
        raise ConfigurationError(f"The Space {repo_id!r} has no tool.py: to call it as an app, use Tool.from_space.")
    return build_tool(directory.read_text("tool.py"), f"The tool of {repo_id!r}", options)


def load_tool(
    repo_id: str, model_repo_id: str | None = None, token: Token = None, trust_remote_code: bool = False, **options: Any
) -> Tool:
    """Download the tool of a Space and run its code here.

    Args:
        model_repo_id: For a `PipelineTool`, the checkpoint to use.
        options: `revision`, `cache_dir`, `force_download` or `local_files_only`; others go to the tool's constructor.
    """
    checkpoint = {"model": model_repo_id} if model_repo_id else {}
    return tool_from_hub(repo_id, token, trust_remote_code, **checkpoint, **options)


def tools_from_collection(collection_slug: str, token: Token, trust_remote_code: bool) -> list[Tool]:
    """The tool of each Space in a collection. Its models, data sets and papers are passed over."""
    _require_trust(collection_slug, trust_remote_code)
    with _explained(f"The collection {collection_slug!r} cannot be read"):
        items = _api(token).get_collection(collection_slug).items
    return [tool_from_hub(item.item_id, token, True) for item in items if item.item_type == "space"]


def _require_trust(name: str, trust_remote_code: object) -> None:
    if trust_remote_code is not True:
        raise ConfigurationError(
            f"Loading {name!r} runs its code on this machine, outside any sandbox: "
            "read it, then pass trust_remote_code=True."
        )


def _take_download_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in _DOWNLOAD_OPTIONS if name in options}


def _api(token: Token) -> HfApi:
    return HfApi(token=token, library_name="ferrule")


def _download(repo_id: str, token: Token, patterns: list[str], options: Mapping[str, Any]) -> Directory:
    with _explained(f"The Space {repo_id!r} cannot be downloaded"):
        snapshot = _api(token).snapshot_download(repo_id, repo_type="space", allow_patterns=patterns, **options)
    return Directory(str(snapshot))


def _push(
    files: Mapping[str, str], repo_id: str, message: str, private: bool | None, token: Token, create_pr: bool
) -> str:
    """One commit, so that nobody loads half of it. Gives the commit's address."""
    additions = [CommitOperationAdd(name, content) for name, content in encoded(files).items()]
    api = _api(token)
    with _explained(f"The Space {repo_id!r} cannot be written"):
        space = api.create_repo(repo_id, private=private, repo_type="space", space_sdk="gradio", exist_ok=True).repo_id
        # The Hub ignores `private` for a repository that exists.
        if private and not api.repo_info(space, repo_type="space").private:
            raise ConfigurationError(f"The Space {space!r} exists and is public: make it private, or use another name.")
        commit = api.create_commit(space, additions, commit_message=message, repo_type="space", create_pr=create_pr)
    return commit.commit_url


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except errors.HFValidationError as error:
        raise ConfigurationError(f'{failure}: write its name as "owner/name".') from error
    except errors.RevisionNotFoundError as error:
        raise ConfigurationError(f"{failure}: it has no such revision.") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        access = "check its name, and that token= or HF_TOKEN gives access to it"
        advice = access if status in (401, 403, 404) else error.server_message or "try again later"
        raise ConfigurationError(f"{failure} (HTTP {status}): {printable(truncate_content(advice, 300))}.") from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled, httpx2.TransportError) as error:
        raise ConfigurationError(f"{failure}: the Hub is unreachable. Check the network and HF_ENDPOINT.") from error
    except errors.LocalTokenNotFoundError as error:
        raise ConfigurationError(f"{failure} without a token: pass token=, or set HF_TOKEN.") from error
