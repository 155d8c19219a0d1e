"""A run's answer and its files, as one result of bounded size."""

import mimetypes
from base64 import b64encode
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mcp import types

from ferrule.utils import truncate_content
from ferrule_tools_mcp._content import to_result

MAX_FILES = 20
MAX_MB = 10

_LONGEST_LIST = 4000


def result_of_run(answer: Any, files: Any, changes: Any, stored_id: str | None) -> types.CallToolResult:
    """`files` and `changes` are as in `RunResult`."""
    result = to_result(_name_of(answer, files) or answer)
    room = MAX_MB << 20
    if changes:
        diff = changes.diff().encode()
        how = f"The user applies them with `ferrule apply {stored_id}`." if stored_id else "`git apply` takes the diff."
        result.content.append(types.TextContent(text=f"The changes were made in a copy, and are not applied. {how}"))
        if len(diff) <= room:
            room -= len(diff)
            result.content.append(_resource("changes.diff", diff))
        else:
            result.content.append(types.TextContent(text=f"The diff is left out: it is over {MAX_MB} MB."))
    sent = _smallest(files, room)
    if sent:
        result.content.append(types.TextContent(text=f"Files: {_listed(sent)}"))
        result.content += [_resource(f"files/{name}", files[name].read_bytes()) for name in sent]
    if left_out := [name for name in files if name not in sent]:
        result.content.append(types.TextContent(text=_note_on(left_out, files, stored_id)))
    return result


def _name_of(answer: Any, files: Any) -> str | None:
    """A path would be that of a temporary copy, which the client cannot open."""
    if not isinstance(answer, Path):
        return None
    return next((name for name in files if name.endswith(answer.name) and files[name] == answer), None)


def _smallest(files: Any, room: int) -> list[str]:
    chosen = []
    for name in sorted(files, key=lambda name: files.size_of(name))[:MAX_FILES]:
        if (room := room - files.size_of(name)) >= 0:
            chosen.append(name)
    return sorted(chosen)


def _note_on(left_out: list[str], files: Any, stored_id: str | None) -> str:
    if files.saved:
        remedy = f"On the server they are at {_listed([str(files.saved[name]) for name in left_out])}"
    elif stored_id:
        remedy = f"The user saves them with `ferrule resume {stored_id}`."
    else:
        remedy = "Ask for fewer or smaller files."
    return f"Left out, as a result holds {MAX_FILES} files and {MAX_MB} MB: {_listed(left_out)}. {remedy}"


def _listed(names: list[str]) -> str:
    return truncate_content(", ".join(map(repr, names)), _LONGEST_LIST)


def _resource(name: str, content: bytes) -> types.EmbeddedResource:
    uri, media_type = f"ferrule:///{quote(name, errors='replace')}", mimetypes.guess_type(name)[0]
    resource: types.TextResourceContents | types.BlobResourceContents
    try:
        resource = types.TextResourceContents(uri=uri, mime_type=media_type, text=content.decode())
    except UnicodeDecodeError:
        resource = types.BlobResourceContents(uri=uri, mime_type=media_type, blob=b64encode(content).decode())
    return types.EmbeddedResource(resource=resource)
