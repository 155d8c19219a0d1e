"""The `ferrule` command, the console's account of a run, and what other plugins need to add commands of their own."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_cli._agents import build_agent, describe_agent
    from ferrule_cli._data_directory import default_store
    from ferrule_cli._encodings import encoding_of
    from ferrule_cli._exit import ExitCode
    from ferrule_cli._front_ends import PLAN_ONCE, editable_arguments, thought_of
    from ferrule_cli._main import main
    from ferrule_cli._narration import narrate, replay_steps
    from ferrule_cli._notebook import notebook_of
    from ferrule_cli._preview import describe_files
    from ferrule_cli._render import RichRenderer
    from ferrule_cli._sandboxes import grant_covering, sandboxed_agents
    from ferrule_cli._secrets import hide_secrets
    from ferrule_cli._settings import add_agent_arguments, agent_settings
    from ferrule_cli._smolagents import interactive_mode, load_model, parse_arguments, run_smolagent
    from ferrule_cli._stored import store_url
    from ferrule_cli._tree import agent_tree
    from ferrule_cli._upload_names import upload_names

__all__ = [
    "PLAN_ONCE",
    "ExitCode",
    "RichRenderer",
    "add_agent_arguments",
    "agent_settings",
    "agent_tree",
    "build_agent",
    "default_store",
    "describe_agent",
    "describe_files",
    "editable_arguments",
    "encoding_of",
    "grant_covering",
    "hide_secrets",
    "interactive_mode",
    "load_model",
    "main",
    "narrate",
    "notebook_of",
    "parse_arguments",
    "replay_steps",
    "run_smolagent",
    "sandboxed_agents",
    "store_url",
    "thought_of",
    "upload_names",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "PLAN_ONCE": "._front_ends",
        "ExitCode": "._exit",
        "RichRenderer": "._render",
        "add_agent_arguments": "._settings",
        "agent_settings": "._settings",
        "agent_tree": "._tree",
        "build_agent": "._agents",
        "default_store": "._data_directory",
        "describe_agent": "._agents",
        "describe_files": "._preview",
        "encoding_of": "._encodings",
        "editable_arguments": "._front_ends",
        "grant_covering": "._sandboxes",
        "hide_secrets": "._secrets",
        "interactive_mode": "._smolagents",
        "load_model": "._smolagents",
        "main": "._main",
        "narrate": "._narration",
        "notebook_of": "._notebook",
        "parse_arguments": "._smolagents",
        "replay_steps": "._narration",
        "run_smolagent": "._smolagents",
        "sandboxed_agents": "._sandboxes",
        "store_url": "._stored",
        "thought_of": "._front_ends",
        "upload_names": "._upload_names",
    },
)
