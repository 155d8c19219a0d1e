"""The released path of `ferrule.agents.ToolCallingAgent`."""

from ferrule.agents import ToolCallingAgent

__all__ = ["ToolCallingAgent"]
