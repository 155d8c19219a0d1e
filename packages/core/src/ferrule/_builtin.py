"""The names that the core itself offers, through the same hooks as any plugin."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_agents() -> Factories:
    code, tool_calling = "ferrule.agents:CodeAgent", "ferrule.agents:ToolCallingAgent"
    return {"code": code, "CodeAgent": code, "tool_calling": tool_calling, "ToolCallingAgent": tool_calling}


@hookimpl
def register_tools() -> Factories:
    return {"user_input": "ferrule.default_tools:UserInputTool", "ask_user": "ferrule.default_tools:AskUserTool"}


@hookimpl
def register_compactors() -> Factories:
    return {name: f"ferrule.context:{name}" for name in ("trim", "window", "summary")}
