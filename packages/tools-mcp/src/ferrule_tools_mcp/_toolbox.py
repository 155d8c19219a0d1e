"""The tools of one server, as its list stands."""

import threading
from collections.abc import Callable, Iterator
from copy import copy

from ferrule_tools_mcp._link import Link
from ferrule_tools_mcp._names import free_name
from ferrule_tools_mcp._resources import resource_tools
from ferrule_tools_mcp._server_tool import ServerTool


class Toolbox:
    """A tool keeps the name that it first had. `taken` holds the names in use, and is shared by a client's servers."""

    def __init__(
        self, link: Link, structured_output: bool, timeout: Callable[[], float | None], taken: set[str]
    ) -> None:
        self.link, self.timeout = link, timeout
        self._structured, self._taken = structured_output, taken
        self._made: dict[str, ServerTool] = {}
        self._resource_tools: list[ServerTool] = []
        self._lock = threading.Lock()

    def tools(self, names: Iterator[str] | None = None) -> list[ServerTool]:
        """`names` are those of the tools that are seen for the first time."""
        with self._lock:
            listed = self.link.listing.tools
            for original, definition in listed.items():
                if original not in self._made:
                    name = next(names) if names else free_name(self.link.name, original, self._taken)
                    self._taken.add(name)
                    self._made[original] = ServerTool(name, definition, self, self._structured)
                self._made[original].follow()
            return [self._made[original] for original in listed]

    def renew_tools(self) -> list[ServerTool]:
        """Copies, with what the user has set on them, for a list that is handed out after another."""
        tools = [copy(tool) for tool in self.tools()]
        for tool in tools:
            tool.has_changed = False
        with self._lock:
            self._made |= {tool.definition.name: tool for tool in tools}
        return tools

    def resource_tools(self) -> list[ServerTool]:
        if self.link.listing.has_resources and not self._resource_tools:
            self._resource_tools = resource_tools(self)
        return self._resource_tools
