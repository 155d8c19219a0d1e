"""The names that the core itself offers, through the same hooks as any plugin."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_agents() -> Factories:
    return {"code": "ferrule.agents:CodeAgent", "tool_calling": "ferrule.agents:ToolCallingAgent"}


@hookimpl
def register_tools() -> Factories:
    return {"user_input": "ferrule.default_tools:UserInputTool"}
