"""Saves, loads and shares agents and tools, and makes tools of those of other libraries."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_hub._agent_loader import agent_from_dict, agent_from_folder
    from ferrule_hub._agent_writer import agent_to_dict, save_agent
    from ferrule_hub._apps import create_agent_gradio_app_template
    from ferrule_hub._gradio import tool_from_gradio
    from ferrule_hub._langchain import tool_from_langchain
    from ferrule_hub._omissions import NotSavedWarning
    from ferrule_hub._pipeline import PipelineTool
    from ferrule_hub._remote import (
        agent_from_hub,
        load_tool,
        push_agent_to_hub,
        push_tool_to_hub,
        tool_from_hub,
        tools_from_collection,
    )
    from ferrule_hub._space import SpaceTool, tool_from_space
    from ferrule_hub._speech import SpeechToTextTool
    from ferrule_hub._tool_loader import tool_from_code, tool_from_dict, tool_from_folder
    from ferrule_hub._tool_writer import save_tool, tool_to_dict

__all__ = [
    "NotSavedWarning",
    "PipelineTool",
    "SpaceTool",
    "SpeechToTextTool",
    "agent_from_dict",
    "agent_from_folder",
    "agent_from_hub",
    "agent_to_dict",
    "create_agent_gradio_app_template",
    "load_tool",
    "push_agent_to_hub",
    "push_tool_to_hub",
    "save_agent",
    "save_tool",
    "tool_from_code",
    "tool_from_dict",
    "tool_from_folder",
    "tool_from_gradio",
    "tool_from_hub",
    "tool_from_langchain",
    "tool_from_space",
    "tool_to_dict",
    "tools_from_collection",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "NotSavedWarning": "._omissions",
        "PipelineTool": "._pipeline",
        "SpaceTool": "._space",
        "SpeechToTextTool": "._speech",
        "agent_from_dict": "._agent_loader",
        "agent_from_folder": "._agent_loader",
        "agent_from_hub": "._remote",
        "agent_to_dict": "._agent_writer",
        "create_agent_gradio_app_template": "._apps",
        "load_tool": "._remote",
        "push_agent_to_hub": "._remote",
        "push_tool_to_hub": "._remote",
        "save_agent": "._agent_writer",
        "save_tool": "._tool_writer",
        "tool_from_code": "._tool_loader",
        "tool_from_dict": "._tool_loader",
        "tool_from_folder": "._tool_loader",
        "tool_from_gradio": "._gradio",
        "tool_from_hub": "._remote",
        "tool_from_langchain": "._langchain",
        "tool_from_space": "._space",
        "tool_to_dict": "._tool_writer",
        "tools_from_collection": "._remote",
    },
)
