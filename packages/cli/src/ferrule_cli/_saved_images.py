"""The image files that the steps of a stored run saved."""

import stat
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple

from ferrule.snapshots import FileEntry
from ferrule.stores import StoredRun

MAX_IMAGE_BYTES = 10_000_000
MAX_IMAGES_OF_A_STEP = 20

# Not SVG, which can hold scripts.
_MEDIA_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg"}


class SavedImage(NamedTuple):
    """`content` is None for one that is past the limits."""

    name: str
    media_type: str
    content: bytes | None


def saved_images(run: StoredRun, read_blob: Callable[[str], bytes]) -> dict[int, list[SavedImage]]:
    """By the position of the step, and as that step left them."""
    return {
        position: [
            SavedImage(name, _media_type(name), _content(entry, read_blob) if index < MAX_IMAGES_OF_A_STEP else None)
            for index, (name, entry) in enumerate(sorted(entries.items()))
        ]
        for position, entries in _changed_images(run).items()
    }


def _changed_images(run: StoredRun) -> dict[int, dict[str, FileEntry]]:
    changed: defaultdict[int, dict[str, FileEntry]] = defaultdict(dict)
    for record in run.records:
        snapshot = record.data.get("snapshot", {}) if record.kind in ("ran", "snapshot") else {}
        if "/" in record.key or snapshot.get("are_given"):
            continue
        for name, fields in snapshot.get("files", {}).items():
            of_step = changed[int(record.key.partition(".")[0])]
            of_step.pop(name, None)
            entry, is_temporary = fields and FileEntry(*fields), name.startswith("/")
            if entry and stat.S_ISREG(entry.mode) and _media_type(name) and not is_temporary:
                of_step[name] = entry
    return changed


def _media_type(name: str) -> str:
    return _MEDIA_TYPES.get(PurePosixPath(name).suffix.lower(), "")


def _content(entry: FileEntry, read_blob: Callable[[str], bytes]) -> bytes | None:
    return b"".join(map(read_blob, entry.chunks)) if entry.size <= MAX_IMAGE_BYTES else None
