"""A server's tool as a Ferrule tool."""

from collections.abc import Callable
from typing import Any

from mcp import types

from ferrule.tools import Tool
from ferrule_tools_mcp._content import from_block, to_json
from ferrule_tools_mcp._exchange import MCPCallError
from ferrule_tools_mcp._names import python_names
from ferrule_tools_mcp._repair import repaired
from ferrule_tools_mcp._schemas import Schema, is_wrapper, json_types, parameters_of, self_contained
from ferrule_tools_mcp._values import as_text, as_value, with_media

Send = Callable[[str, dict[str, Any]], types.CallToolResult]

_RESERVED_PARAMETERS = ("self", "sanitize_inputs_outputs")  # those of `Tool.__call__`


class MCPTool(Tool):
    """A tool of an MCP server, made by `MCPClient`. `definition` is the server's own listing of it."""

    skip_forward_signature_validation = True
    shown_images = 3
    concurrent = True
    dynamic = True
    untrusted = True

    _properties: dict[str, Schema]
    _shown: dict[str, Schema]
    _required: set[str]
    _originals: dict[str, str]

    def __init__(self, name: str, definition: types.Tool, send: Send, structured_output: bool) -> None:
        super().__init__()
        self.name = name
        self._send, self._structured = send, structured_output
        self._define(definition)

    @property
    def parameters(self) -> Schema:
        return {
            "type": "object",
            "properties": {name: self._shown[original] for name, original in self._originals.items()},
            "required": [name for name, original in self._originals.items() if original in self._required],
        }

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arguments = {
            self._originals[name]: to_json(value)
            for name, value in self.bind(args, kwargs).items()
            if value is not None or self._takes_null(self._originals[name])
        }
        result = self._call(arguments)
        if result.is_error:
            raise MCPCallError(self._error_text(result))
        values = [from_block(block) for block in result.content]
        if not all(isinstance(value, str) for value in values):
            return with_media(result, values, self._structured)
        if self._structured:
            return as_value(result, None if self.definition.output_schema is None else self._unwrap)
        return as_text(result)

    def _call(self, arguments: dict[str, Any]) -> types.CallToolResult:
        return self._send(self.definition.name, arguments)

    def _error_text(self, result: types.CallToolResult) -> str:
        return as_text(result) or "The server gave no reason."

    def _define(self, definition: types.Tool) -> None:
        self.description = definition.description or definition.title or definition.name
        properties, required = parameters_of(self_contained(definition.input_schema))
        shown = {original: repaired(schema) for original, schema in properties.items()}
        originals = sorted(properties, key=lambda original: original not in required)
        names = dict(zip(python_names(originals, _RESERVED_PARAMETERS), originals, strict=True))
        inputs = {name: _input(properties[each], shown[each], each in required) for name, each in names.items()}
        # In one step, as another run may be reading them.
        vars(self).update(_properties=properties, _required=required, _shown=shown, _originals=names, inputs=inputs)

        result = self_contained(definition.output_schema or {}) if self._structured else {}
        self._unwrap = is_wrapper(result)
        self.output_schema = (parameters_of(result)[0]["result"] if self._unwrap else result) or None
        kinds = json_types(self.output_schema or {})
        self.output_type = kinds[0] if len(kinds) == 1 else "any"
        self.definition = definition

    def _takes_null(self, original: str) -> bool:
        """Otherwise None stands for leaving the argument out."""
        return original in self._required or "null" in json_types(self._properties[original])


def _input(given: Schema, shown: Schema, is_required: bool) -> Schema:
    """A call is checked against `type` and `enum`, so those stay as the server gave them."""
    schema = {key: value for key, value in shown.items() if key not in ("nullable", "enum")}
    if isinstance(given.get("enum"), list) and given["enum"]:
        schema["enum"] = given["enum"]
    kinds, description = json_types(given), shown.get("description", "")
    if shown.get("default") is not None:
        description = f"{description} Default: {shown['default']!r}.".lstrip()
    schema |= {"type": kinds[0] if len(kinds) == 1 else kinds, "description": description}
    return schema if is_required else schema | {"nullable": True}
