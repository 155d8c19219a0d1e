"""Describes an exception to the model: its own lines, and nobody else's."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import groupby

from ..prints import shorten

_MAX_FRAMES = 20
_MAX_LINKED = 3


def describe(error: BaseException, sources: Mapping[str, Sequence[str]], current: str) -> str:
    """`sources` has the lines of each block by file name; `current` names the block that ran."""
    parts = [_describe_one(error, sources, current)]
    for _ in range(_MAX_LINKED):
        earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        if earlier is None or not _frames(earlier, sources):
            break
        link = "That caused the error below." if error.__cause__ else "While it was handled, the error below occurred."
        parts[:0] = [_describe_one(earlier, sources, current), link]
        error = earlier
    return "\n".join(parts)


def _grouped(error: BaseException) -> Sequence[BaseException]:
    return getattr(error, "exceptions", ()) if type(error).__name__.endswith("ExceptionGroup") else ()


def _frames(error: BaseException, sources: Mapping[str, Sequence[str]]) -> list[tuple[str, int, str]]:
    frames, entry = [], error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        if code.co_filename in sources:
            frames.append((code.co_filename, entry.tb_lineno or 1, code.co_name))
        entry = entry.tb_next
    return frames


def _describe_one(error: BaseException, sources: Mapping[str, Sequence[str]], current: str) -> str:
    frames = _frames(error, sources)
    if isinstance(error, SyntaxError) and error.filename in sources:
        frames.append((str(error.filename), error.lineno or 1, "<module>"))
    entries = []
    for (filename, number, function), repeats in groupby(frames):
        where = f"  Line {number}" + ("" if filename == current else " of an earlier block")
        where += "" if function == "<module>" else f", in {function}"
        if (count := sum(1 for _ in repeats)) > 1:
            where += f" ({count} times)"
        line = "".join(sources[filename][number - 1 : number]).strip()[:500]
        entries.append(f"{where}:\n    {line}")
    if len(entries) > _MAX_FRAMES:
        entries[_MAX_FRAMES // 2 : -_MAX_FRAMES // 2] = [f"  [{len(entries) - _MAX_FRAMES} more calls]"]
    heading = ["Traceback (most recent call last):"] if entries else []
    contents = [f"It contains: {_summary(inner)}" for inner in _grouped(error)[:_MAX_LINKED]]
    return "\n".join([*heading, *entries, _summary(error), *contents])


def _summary(error: BaseException) -> str:
    try:
        message = str(error.msg if isinstance(error, SyntaxError) else error) + _suggestion(error)
        message = "\n".join([message, *map(str, getattr(error, "__notes__", ()))])
    except Exception:
        message = "(its message cannot be shown)"
    return f"{type(error).__name__}: {shorten(message, 5000)}" if message else type(error).__name__


def _suggestion(error: BaseException) -> str:
    name, entry = getattr(error, "name", None), error.__traceback__
    if not (isinstance(error, NameError) and name and entry):
        return ""
    if name in getattr(sys, "stdlib_module_names", ()):
        return f". If you mean the module, add `import {name}`."
    from difflib import get_close_matches

    while entry.tb_next:
        entry = entry.tb_next
    frame = entry.tb_frame
    known = [known for known in (*frame.f_locals, *frame.f_globals, *frame.f_builtins) if isinstance(known, str)]
    return "".join(f". Did you mean {match!r}?" for match in get_close_matches(name[:100], known[:2000], 1, 0.75))
