"""Tool search: the model looks for the tools that it needs, instead of being told of them all."""

from ferrule_tools_search._plugin import ToolSearch

__all__ = ["ToolSearch"]
