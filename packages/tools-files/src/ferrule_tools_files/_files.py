"""Reads, searches and edits text files. This text is run in the sandbox, so it imports only the standard library."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice

MAX_CHARACTERS = 16_000
MAX_LINE_CHARACTERS = 2_000
MAX_MATCHES = 100
MAX_MATCH_CHARACTERS = 200

_NOT_SEARCHED = re.compile(r"\.git|\.venv|__pycache__|node_modules|\.\w+_cache")


def read_file(path: str, start: int = 1, end: int | None = None) -> str:
    if start < 1 or (end is not None and end < start):
        raise ValueError("Lines are counted from 1, and `end` cannot come before `start`.")
    shown: list[str] = []
    number = size = 0
    for number, line in islice(_numbered_lines(path), end):
        if number >= start:
            text = f"{number}\t{_excerpt(line, 0, MAX_LINE_CHARACTERS)}"
            if "\ufffd" in text:
                text += " [not UTF-8: to read this line, open the file with code, in its own encoding]"
            size += len(text) + 1
            if size > MAX_CHARACTERS:
                return "\n".join([*shown, f"[The file goes on: read it with start={number}.]"])
            shown.append(text)
    if number and not shown:
        raise ValueError(f"{path} ends at line {number}.")
    return "\n".join(shown) or "[The file is empty.]"


def search_files(pattern: str, path: str = ".", glob: str = "*") -> str:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"The pattern is not a regular expression ({error}). Escape ( [ . * + ? with \\.") from None
    if not os.path.exists(path):
        raise FileNotFoundError(f"{path} does not exist.")
    names = (name for name in _walk(path) if _fits(os.path.relpath(name, path), glob) or _fits(name, glob))
    found = list(islice((hit for name in names for hit in _matches(name, expression)), MAX_MATCHES + 1))
    shown = "\n".join(found[:MAX_MATCHES])
    if len(found) > MAX_MATCHES or len(shown) > MAX_CHARACTERS:
        whole_lines = f"{shown}\n"[:MAX_CHARACTERS].rpartition("\n")[0]
        return f"{whole_lines}\n[There are more matches: narrow the pattern, the path or the glob.]"
    return shown or "[No line matches.]"


def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> str:
    if not old:
        raise ValueError("`old` is empty. Give the text to replace, or make a new file with write_file.")
    _require_text(path)
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        text = file.read()
    if not new.isascii() and re.search("[\udc80-\udcff]", text):
        raise ValueError(f"{path} is not UTF-8, so only ASCII can be added to it. Edit it with code, in its encoding.")
    # The model is shown no line endings, so it cannot know them.
    wanted = r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old)))
    starts = [match.start() for match in re.finditer(rf"(?!(?<=\r)\n)(?={wanted})", text)]
    if not starts:
        raise ValueError(f"`old` is not in {path}. Read the file, and copy the text exactly, without the line numbers.")
    lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:10]) + ", ..." * (len(starts) > 10)
    if len(starts) > 1 and not replace_all:
        raise ValueError(
            f"`old` is in {path} {len(starts)} times, at lines {lines}. Add the text around it, or set replace_all."
        )
    if 2 * text.count("\r\n") > text.count("\n"):
        new = re.sub(r"\r?\n", "\r\n", new)
    edited, count = re.subn(wanted, lambda match: new, text)
    _save(path, edited)
    return f"Edited {path} at line {lines}." if count == 1 else f"Edited {path} in {count} places, at lines {lines}."


def write_file(path: str, content: str) -> str:
    verb = "Replaced" if os.path.exists(path) else "Created"
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    _save(path, content)
    return f"{verb} {path}."


def _require_text(path: str) -> None:
    if os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a directory: list it with run_shell.")
    if not os.path.isfile(path):
        raise FileNotFoundError(f"There is no file {path}.")
    with open(path, "rb") as file:
        if b"\0" in file.read(8000):
            raise ValueError(f"{path} is binary or UTF-16. Open it with code that knows its format.")


def _numbered_lines(path: str) -> Iterator[tuple[int, str]]:
    _require_text(path)
    with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:  # numbered as by grep and git
        yield from enumerate((line.rstrip("\r\n") for line in file), 1)


def _excerpt(line: str, start: int, length: int) -> str:
    if len(line) <= length:
        return line
    return f"{line[start : start + length]} [part of a line of {len(line)} characters]"


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for parent, directories, files in os.walk(path):
        directories[:] = sorted(name for name in directories if not _NOT_SEARCHED.fullmatch(name))
        yield from (os.path.normpath(os.path.join(parent, name)) for name in sorted(files))


def _fits(name: str, glob: str) -> bool:
    return fnmatch(name, glob.replace("**/", "*")) or fnmatch(os.path.basename(name), glob)


def _matches(name: str, expression: re.Pattern[str]) -> Iterator[str]:
    label = os.fsencode(name).decode(errors="replace")
    with suppress(OSError, ValueError):  # not a text file
        for number, line in _numbered_lines(name):
            if match := expression.search(line):
                start = max(0, match.start() - MAX_MATCH_CHARACTERS // 4)
                yield f"{label}:{number}:{_excerpt(line, start, MAX_MATCH_CHARACTERS)}"


def _save(path: str, text: str) -> None:
    """By way of a second file, so that a full disk leaves the first whole."""
    data, path = text.encode(errors="surrogateescape"), os.path.realpath(path)
    exists = os.path.exists(path)
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only.")
    permissions = os.stat(path).st_mode & 0o777 if exists else 0o666
    draft = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
            file.write(data)
        os.replace(draft, path)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        raise OSError(error.errno, error.strerror, path) from None
