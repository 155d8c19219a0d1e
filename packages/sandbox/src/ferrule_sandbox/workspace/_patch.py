"""Writes changes in the format of `git diff --binary`."""

import base64
import hashlib
import os
import re
import string
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from ferrule_sandbox.workspace._hunks import hunks
from ferrule_sandbox.workspace._versions import LINK, Change, ReadBlob, Version

_LINE_LENGTHS = string.ascii_uppercase + string.ascii_lowercase  # a binary line starts with how many bytes it holds


def format_patch(changes: Sequence[Change], read: ReadBlob, prefix: str, algorithm: str) -> str:
    """Inside a repository, git takes names from its top and skips others in silence, so they start with `prefix`."""
    renames = _renames(changes)
    renamed = set(renames.values())
    lines: list[str] = []
    for name, old, new in changes:
        if name in renames:
            lines += _rename(prefix + renames[name], prefix + name)
        elif old and new and (old.mode == LINK) != (new.mode == LINK):
            lines += _edit(Change(prefix + name, old, None), read, algorithm)
            lines += _edit(Change(prefix + name, None, new), read, algorithm)
        elif name not in renamed:
            lines += _edit(Change(prefix + name, old, new), read, algorithm)
    return "".join(lines)


def _renames(changes: Sequence[Change]) -> dict[str, str]:
    """The old names, by the new ones, of the files that were moved and not edited."""
    deleted: defaultdict[Version, deque[str]] = defaultdict(deque)
    for name, old, new in changes:
        if old and not new and old.chunks and old.mode != LINK:
            deleted[old].append(name)
    return {name: deleted[new].popleft() for name, old, new in changes if new and not old and deleted[new]}


def _rename(old: str, new: str) -> Iterator[str]:
    yield f"diff --git {_quote(f'a/{old}')} {_quote(f'b/{new}')}\n"
    yield f"similarity index 100%\nrename from {_quote(old)}\nrename to {_quote(new)}\n"


def _edit(change: Change, read: ReadBlob, algorithm: str) -> Iterator[str]:
    name, old, new = change
    labels = _quote(f"a/{name}"), _quote(f"b/{name}")
    yield f"diff --git {labels[0]} {labels[1]}\n"
    if new and not old:
        yield f"new file mode {new.mode:o}\n"
    elif old and not new:
        yield f"deleted file mode {old.mode:o}\n"
    elif old and new and old.mode != new.mode:
        yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
    before, after = (b"".join(version.content(read)) if version else None for version in (old, new))
    if before == after:
        return
    old_lines, new_lines = _lines(before or b""), _lines(after or b"")
    ids = _object_id(before, algorithm), _object_id(after, algorithm)
    mode = f" {old.mode:o}" if old and new and old.mode == new.mode else ""
    if old_lines is None or new_lines is None:
        yield f"index {ids[0]}..{ids[1]}{mode}\nGIT binary patch\n"
        yield from _literal(after or b"")
        yield from _literal(before or b"")  # for `git apply --reverse`
        return
    yield f"index {ids[0][:12]}..{ids[1][:12]}{mode}\n"
    if old_lines or new_lines:
        end = "\t" if " " in name else ""
        yield f"--- {labels[0] + end if old else '/dev/null'}\n+++ {labels[1] + end if new else '/dev/null'}\n"
        yield from hunks(old_lines, new_lines)


def _lines(content: bytes) -> list[str] | None:
    """None for what a patch, which is text, could not carry exactly."""
    try:
        return None if b"\0" in content else re.findall(r"[^\n]*\n|[^\n]+", content.decode())
    except UnicodeDecodeError:
        return None


def _object_id(content: bytes | None, algorithm: str) -> str:
    digest = hashlib.new(algorithm, b"blob %d\0" % len(content or b""), usedforsecurity=False)
    digest.update(content or b"")
    return "00" * digest.digest_size if content is None else digest.hexdigest()


def _literal(content: bytes) -> Iterator[str]:
    yield f"literal {len(content)}\n"
    packed = zlib.compress(content)
    for start in range(0, len(packed), len(_LINE_LENGTHS)):
        piece = packed[start : start + len(_LINE_LENGTHS)]
        yield f"{_LINE_LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"


def _quote(name: str) -> str:
    def escape(character: str) -> str:
        if character.isprintable():
            return f"\\{character}" if character in '"\\' else character
        return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))

    escaped = "".join(map(escape, name))
    return name if escaped == name and not name.endswith(" ") else f'"{escaped}"'
