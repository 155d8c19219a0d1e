"""What a server offers in one session, and when that has to be read again."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from ferrule_tools_mcp._schemas import texts_in

MAX_LIST_PAGES = 1000

_OPTIONAL_STEP_SECONDS = 3


class Listing:
    """Any thread may read its attributes. Its coroutines run on the connection's event loop."""

    def __init__(self, wants_resources: bool) -> None:
        self.tools: dict[str, types.Tool] = {}
        self.instructions = ""
        self.has_resources = False
        self._wants_resources = wants_resources
        self._tools_changed = self._resources_changed = True
        self._may_change = self._is_deaf = False

    @property
    def is_stale(self) -> bool:
        return self._tools_changed or self._resources_changed or self._is_deaf

    def note_call(self) -> None:
        """A call may change the list, and word of that can arrive after its result."""
        self._tools_changed |= self._may_change

    async def note_message(self, message: object) -> None:
        self._tools_changed |= isinstance(message, types.ToolListChangedNotification)
        self._resources_changed |= isinstance(message, types.ResourceListChangedNotification)

    async def open(self, client: Client, tasks: TaskGroup) -> None:
        self._client = client
        self.instructions = (client.instructions or "").strip()
        offers = client.server_capabilities
        self._may_change = bool(offers.tools and offers.tools.list_changed)
        if client.session.discover_result and (
            self._may_change or (offers.resources and offers.resources.list_changed)
        ):
            tasks.start_soon(self._listen, client, settled := anyio.Event())
            with anyio.move_on_after(_OPTIONAL_STEP_SECONDS):
                await settled.wait()
        await self.read(client)

    async def read(self, client: Client) -> None:
        if client is not self._client:  # the session has been renewed, and the new one has its own listing
            return
        offers = client.server_capabilities
        tools, resources = self._tools_changed or self._is_deaf, self._resources_changed
        self._tools_changed = self._resources_changed = False  # first, so that a change during the reading counts
        try:
            if tools and offers.tools:
                self.tools = {tool.name: tool async for page in pages(client.list_tools) for tool in page.tools}
            if resources and offers.resources and self._wants_resources and not self.has_resources:
                self.has_resources = await _has_resources(client)
        except BaseException:
            self._tools_changed = self._resources_changed = True
            raise

    async def _listen(self, client: Client, settled: anyio.Event) -> None:
        """From protocol 2026-07-28 on, changes are sent only to a subscriber. Without one, each step reads the list."""
        self._is_deaf = True
        with suppress(MCPError, RuntimeError, OSError):
            async with client.listen(tools_list_changed=True, resources_list_changed=True) as changes:
                self._is_deaf, self._tools_changed = False, True
                settled.set()
                async for _ in changes:  # `note_message` gets each of them
                    pass
        self._is_deaf = True
        settled.set()


async def pages(read: Callable[..., Awaitable[Any]]) -> AsyncIterator[Any]:
    cursor = None
    for _ in range(MAX_LIST_PAGES):
        yield (page := await read(cursor=cursor))
        if not (cursor := page.next_cursor):
            return
    raise ValueError(f"its list has more than {MAX_LIST_PAGES} pages")


async def admit_loose_schemas(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Middleware. The SDK refuses a whole list if the outermost level of one schema is malformed."""
    result = await send(message)
    for tool in result.get("tools") or () if message.method == "tools/list" else ():
        schema = tool["inputSchema"] = {**(tool.get("inputSchema") or {}), "type": "object"}
        if "properties" in schema:
            properties = schema["properties"] if isinstance(schema["properties"], dict) else {}
            schema["properties"] = {name: _as_schema(each) for name, each in properties.items()}
        if "required" in schema:
            schema["required"] = texts_in(schema["required"])
    return result


def _as_schema(value: Any) -> Any:
    if isinstance(value, str):
        return {"type": value}
    return value if isinstance(value, dict | bool) else {}


async def _has_resources(client: Client) -> bool:
    """Most SDKs declare resources for every server. One that is slow to list them is taken to have some."""
    with anyio.move_on_after(_OPTIONAL_STEP_SECONDS):
        with suppress(MCPError, ValueError):
            if (page := await client.list_resources()).resources or page.next_cursor:
                return True
        with suppress(MCPError, ValueError):
            return bool((await client.list_resource_templates()).resource_templates)
        return False
    return True
