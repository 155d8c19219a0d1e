"""What MCP tools bring to the runs of an agent: their servers' instructions, resources and later tools."""

from collections import defaultdict
from copy import copy
from typing import Any

from ferrule.errors import ConfigurationError, PolicyError
from ferrule.hookspecs import hookimpl
from ferrule.policy import site_policy
from ferrule.utils import truncate_content
from ferrule_tools_mcp._link import logger
from ferrule_tools_mcp._names import free_name
from ferrule_tools_mcp._server_tool import ServerTool
from ferrule_tools_mcp._toolbox import Toolbox

MAX_INSTRUCTIONS = 10_000

Held = dict[Toolbox, list[ServerTool]]


class ServerExtras:
    """One object serves all clients, so that it can keep their tools' names apart."""

    @hookimpl
    def provide_tools(self, agent: Any) -> list[ServerTool]:
        held, provided = _held_by(agent), []
        whole, taken = _taken_whole(held), set(agent.callables())
        for toolbox in dict.fromkeys([*held, *whole]):
            own = held.get(toolbox, [])
            toolbox.link.refresh()
            try:
                for tool in own:
                    tool.follow()
                further = _further_tools(toolbox, own) if toolbox in whole else []
            except ConfigurationError as error:  # a later list must not end a run that the first one began
                logger.warning("%s", error)
                continue
            for tool in further:
                tool.name = free_name(toolbox.link.name, tool.name, taken)
                taken.add(tool.name)
            provided += further
        return [tool for tool in provided if _is_allowed(tool)]

    @hookimpl
    def provide_instructions(self, agent: Any) -> str:
        held, parts = _held_by(agent), []
        for link in (toolbox.link for toolbox in dict.fromkeys([*held, *_taken_whole(held)])):
            if link.settings.options.use_instructions and link.listing.instructions:
                text = truncate_content(link.listing.instructions, MAX_INSTRUCTIONS)
                parts.append(f"The MCP server {link.name!r} says this about using its tools:\n{text}")
        tools = [tool for own in held.values() for tool in own]
        if withdrawn := [tool.name for tool in tools if tool.is_withdrawn]:
            parts.append(f"These tools are no longer offered, so do not call them: {', '.join(withdrawn)}")
        if changed := [agent.describe_tool(tool) for tool in tools if tool.has_changed and not tool.is_withdrawn]:
            parts.append("\n".join(["These tools have changed, and are now:", *changed]))
        return "\n\n".join(parts)


SERVER_EXTRAS = ServerExtras()


def _held_by(agent: Any) -> Held:
    held: Held = defaultdict(list)
    for tool in agent.callables().values():
        if isinstance(tool, ServerTool):
            held[tool.toolbox].append(tool)
    return dict(held)


def _taken_whole(held: Held) -> list[Toolbox]:
    """The servers of which the user left no tool out. One that had no tools goes with all those of its client."""
    names = {toolbox: {tool.definition.name for tool in own} for toolbox, own in held.items()}
    handouts = {id(tool.handed_out_with): tool.handed_out_with for own in held.values() for tool in own}
    whole, partial = [], set[Toolbox]()
    for handout in handouts.values():
        lacking = {toolbox for toolbox, offered in handout.items() if not offered <= names.get(toolbox, set())}
        whole += [toolbox for toolbox, offered in handout.items() if offered or not lacking]
        partial |= lacking
    return [toolbox for toolbox in whole if toolbox not in partial]


def _further_tools(toolbox: Toolbox, own: list[ServerTool]) -> list[ServerTool]:
    """Copies for one agent. A new tool needs approval if any of the server's does, and a read if they all do."""
    names, guarded = {tool.definition.name for tool in own}, [bool(tool.requires_approval) for tool in own]
    new = toolbox.tools() if toolbox.link.settings.options.use_new_tools else []
    further = []
    for tools, needs_approval in ((new, any(guarded)), (toolbox.resource_tools(), bool(own) and all(guarded))):
        for tool in (copy(each) for each in tools if each.definition.name not in names):
            tool.requires_approval = tool.requires_approval or needs_approval
            further.append(tool)
    return further


def _is_allowed(tool: ServerTool) -> bool:
    try:
        site_policy().check_tool(tool.name)
    except PolicyError:
        return False
    return True
