"""Between Python values and MCP's content blocks."""

import json
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

from mcp import types
from PIL import Image
from pydantic_core import to_jsonable_python

from ferrule.agent_types import AgentAudio, is_image
from ferrule.utils import encode_image_base64


def to_json(value: Any) -> Any:
    """Plain JSON from tuples, sets, dates, dataclasses, models, arrays and images; from anything else, its text.

    It is the SDK's own conversion and not `to_jsonable`, so that a server reads bytes and durations as it expects.
    """

    def plain(unknown: Any) -> Any:
        if is_image(unknown):
            return encode_image_base64(unknown)
        return unknown.tolist() if hasattr(unknown, "tolist") else str(unknown)

    return to_jsonable_python(value, fallback=plain, bytes_mode="base64", inf_nan_mode="null")


def from_block(block: types.ContentBlock) -> Any:
    """Text, a PIL image, an `AgentAudio` or bytes."""
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[{block.title or block.name}]({block.uri})"
    if not isinstance(block, types.EmbeddedResource):
        return _from_base64(block.data, block.mime_type)
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _from_base64(block.resource.blob, block.resource.mime_type or "")


def to_result(value: Any) -> types.CallToolResult:
    """Every client reads the blocks; one that reads structured content gets the value itself."""
    items = value if isinstance(value, list | tuple) and any(map(_is_media, value)) else [value]
    content = [_to_block(item) for item in items]
    if any(map(_is_media, items)):
        return types.CallToolResult(content=content)
    return types.CallToolResult(content=content, structured_content={"result": to_json(value)})


def _is_media(value: Any) -> bool:
    return is_image(value) or isinstance(value, AgentAudio)


def _to_block(value: Any) -> types.ContentBlock:
    if is_image(value):
        return types.ImageContent(data=encode_image_base64(value), mime_type="image/png")
    if isinstance(value, AgentAudio):
        return types.AudioContent(data=b64encode(Path(value.to_string()).read_bytes()).decode(), mime_type="audio/wav")
    plain = to_json(value)
    return types.TextContent(text=plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False))


def _from_base64(encoded: str, media_type: str) -> Any:
    """A block that is damaged becomes a note, so that the others are not lost with it."""
    try:
        data = b64decode(encoded)
        if media_type.startswith("text/") or media_type == "image/svg+xml":
            return data.decode(errors="replace")
        if media_type.startswith("image/"):
            image = Image.open(BytesIO(data))
            image.load()
            return image
    except (ValueError, OSError, Image.DecompressionBombError):
        return f"[The server sent {media_type or 'data'} that cannot be read.]"
    return AgentAudio(data) if media_type.startswith("audio/") else data
