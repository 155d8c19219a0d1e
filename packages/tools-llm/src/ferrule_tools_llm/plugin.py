"""Offers the tool."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_tools() -> Factories:
    return {"llm": "ferrule_tools_llm:LLMTool"}
