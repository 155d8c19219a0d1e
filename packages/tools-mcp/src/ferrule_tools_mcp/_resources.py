"""Two tools with which a model finds and reads a server's resources."""

from typing import TYPE_CHECKING, Any

from mcp import Client, types
from mcp.shared.exceptions import MCPError

from ferrule_tools_mcp._listing import pages
from ferrule_tools_mcp._server_tool import ServerTool

if TYPE_CHECKING:
    from ferrule_tools_mcp._toolbox import Toolbox

_FIELDS = {"uri", "uri_template", "name", "description", "mime_type", "size"}


class ResourceTool(ServerTool):
    """The protocol makes these requests reads, so that needs no hint."""

    read_only = idempotent = True
    is_withdrawn = False

    def follow(self) -> None:
        pass


class ListResources(ResourceTool):
    def _request(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        async def read(client: Client, **answers: Any) -> dict[str, Any]:
            page = await client.list_resources(cursor=arguments.get("cursor"))
            return {
                "resources": [_entry(each) for each in page.resources],
                "templates": [] if arguments.get("cursor") else await _templates(client),
                "next_cursor": page.next_cursor,
            }

        return types.CallToolResult(content=[], structured_content=self._converse(arguments, read))


class ReadResource(ResourceTool):
    def _request(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        async def read(client: Client, **answers: Any) -> Any:
            return await client.session.read_resource(arguments["uri"], allow_input_required=True, **answers)

        contents = self._converse(arguments, read).contents
        return types.CallToolResult(content=[types.EmbeddedResource(resource=each) for each in contents])


def resource_tools(toolbox: "Toolbox") -> list[ServerTool]:
    """Under names that the caller may have to change."""
    server, hints = toolbox.link.name, types.ToolAnnotations(read_only_hint=True)
    listing = types.Tool(
        name="list_resources",
        description=f"List the documents and data that the MCP server {server!r} offers. The result is a dict of "
        '"resources", each with a "uri"; "templates", each with a "uri_template" to fill in; and "next_cursor".',
        input_schema={
            "type": "object",
            "properties": {"cursor": {"type": "string", "description": "The last result's next_cursor, for more."}},
        },
        annotations=hints,
    )
    reading = types.Tool(
        name="read_resource",
        description=f"Read a resource of the MCP server {server!r}. The result is its text, an image or bytes.",
        input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        annotations=hints,
    )
    return [ListResources(listing.name, listing, toolbox, True), ReadResource(reading.name, reading, toolbox, False)]


async def _templates(client: Client) -> list[dict[str, Any]]:
    try:
        return [
            _entry(each) async for page in pages(client.list_resource_templates) for each in page.resource_templates
        ]
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise
        return []


def _entry(resource: types.Resource | types.ResourceTemplate) -> dict[str, Any]:
    return {
        name: value
        for name, value in resource.model_dump(mode="json", include=_FIELDS, by_alias=False).items()
        if value
    }
