"""Offers the subcommand."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_commands() -> Factories:
    return {"mcp": "ferrule_tools_mcp._command:mcp"}
