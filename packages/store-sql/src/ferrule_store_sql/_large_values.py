"""Moves the large parts of a record's JSON into blobs, so that a value which several records hold is stored once."""

import json
import re
from collections.abc import Callable
from typing import Any

from ferrule.snapshots import CHUNK_BYTES, blob_digest
from ferrule_sandbox import SerializationError, dump_json
from ferrule_store_sql._values import MAX_RECORD_BYTES

LARGE_BYTES = 4096
_MAX_SEARCHED_ENTRIES = 1000  # a longer list or dict is moved whole

# The codec never writes this tag, and within a string the quotes would be escaped.
_REFERENCE = re.compile(r'\{"\$":"blobs","v":(\["[0-9a-f",]+"\])\}')


def split(text: str) -> tuple[str, dict[str, bytes]]:
    """The JSON with references in place of its large parts, and the blobs that those name."""
    blobs: dict[str, bytes] = {}

    def shrink(tree: Any) -> Any:
        if isinstance(tree, list) and len(tree) <= _MAX_SEARCHED_ENTRIES:
            tree = list(map(shrink, tree))
        elif isinstance(tree, dict) and len(tree) <= _MAX_SEARCHED_ENTRIES:
            tree = {name: shrink(part) for name, part in tree.items()}
        if not isinstance(tree, str | list | dict) or len(data := dump_json(tree).encode()) < LARGE_BYTES:
            return tree
        chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
        digests = list(map(blob_digest, chunks))
        blobs.update(zip(digests, chunks, strict=True))
        return {"$": "blobs", "v": digests}

    return (text if len(text) < LARGE_BYTES else dump_json(shrink(json.loads(text)))), blobs


def join(text: str, blob: Callable[[str], bytes]) -> str:
    """The JSON that `split` was given."""
    room = 2 * MAX_RECORD_BYTES  # blobs can name blobs, so a few could stand for any amount

    def read(digest: str) -> str:
        nonlocal room
        data = blob(digest)
        if (room := room - len(data)) < 0:
            raise SerializationError("Its blobs hold more than a record can.")
        return data.decode("ascii", "replace")

    def expand(reference: re.Match[str]) -> str:
        return _REFERENCE.sub(expand, "".join(map(read, json.loads(reference[1]))))

    return _REFERENCE.sub(expand, text)
