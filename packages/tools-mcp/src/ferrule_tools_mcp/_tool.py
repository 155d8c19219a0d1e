"""A server's tool as a Ferrule tool."""

import json
from collections.abc import Callable
from typing import Any

from mcp import types

from ferrule.tools import Tool
from ferrule_tools_mcp._connection import MCPCallError
from ferrule_tools_mcp._content import from_block, to_json
from ferrule_tools_mcp._names import python_names
from ferrule_tools_mcp._schemas import Schema, is_wrapper, json_types, parameters_of, self_contained

Send = Callable[[str, dict[str, Any]], types.CallToolResult]

_RESERVED_PARAMETERS = ("self", "sanitize_inputs_outputs")  # those of `Tool.__call__`


class MCPTool(Tool):
    """Made by `MCPClient`. `definition` is the tool as its server lists it, under its original name."""

    skip_forward_signature_validation = True
    shown_images = 3

    def __init__(self, name: str, definition: types.Tool, send: Send, structured_output: bool) -> None:
        super().__init__()
        self.name, self.definition = name, definition
        self.description = definition.description or definition.title or definition.name
        hints = definition.annotations
        self.idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))
        self._send, self._structured = send, structured_output

        self._properties, self._required = parameters_of(self_contained(definition.input_schema))
        originals = sorted(self._properties, key=lambda original: original not in self._required)
        self._originals = dict(zip(python_names(originals, _RESERVED_PARAMETERS), originals, strict=True))
        self.inputs = {name: self._input(original) for name, original in self._originals.items()}

        result = self_contained(definition.output_schema or {}) if structured_output else {}
        self._unwrap = is_wrapper(result)
        self.output_schema = (parameters_of(result)[0]["result"] if self._unwrap else result) or None
        kinds = json_types(self.output_schema or {})
        self.output_type = kinds[0] if len(kinds) == 1 else "any"

    @property
    def parameters(self) -> Schema:
        return {
            "type": "object",
            "properties": {name: self._properties[original] for name, original in self._originals.items()},
            "required": [name for name, original in self._originals.items() if original in self._required],
        }

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        arguments = {
            self._originals[name]: to_json(value)
            for name, value in self.bind(args, kwargs).items()
            if value is not None or self._takes_null(self._originals[name])
        }
        result = self._send(self.definition.name, arguments)
        values = [from_block(block) for block in result.content]
        if result.is_error:
            text = "\n".join(value for value in values if isinstance(value, str))
            raise MCPCallError(text or f"The server gave no reason ({json.dumps(result.structured_content)}).")
        if not all(isinstance(value, str) for value in values):
            return values[0] if len(values) == 1 else values
        if self._structured:
            return self._value(result.structured_content, values)
        if not values and result.structured_content is not None:
            return json.dumps(result.structured_content, ensure_ascii=False)
        return "\n".join(values)

    def _value(self, structured: Any, texts: list[str]) -> Any:
        values = [_parsed(text) for text in texts]
        if structured is not None:
            # Without a schema the text decides: it spells out the value, and not a wrapper around it.
            looks_wrapped = isinstance(structured, dict) and list(structured) == ["result"] and values != [structured]
            is_wrapped = self._unwrap or (looks_wrapped and self.definition.output_schema is None)
            return structured.get("result") if is_wrapped else structured
        return values[0] if len(values) == 1 else values or None

    def _takes_null(self, original: str) -> bool:
        """Otherwise None stands for leaving the argument out."""
        return original in self._required or "null" in json_types(self._properties[original])

    def _input(self, original: str) -> Schema:
        schema = {key: value for key, value in self._properties[original].items() if key != "nullable"}
        kinds, description = json_types(schema), str(schema.get("description") or "")
        if schema.get("default") is not None:
            description = f"{description} Default: {schema['default']!r}.".lstrip()
        schema |= {"type": kinds[0] if len(kinds) == 1 else kinds, "description": description}
        return schema if original in self._required else schema | {"nullable": True}


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
