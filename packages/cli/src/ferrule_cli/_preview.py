"""Shows the model the files that a task names. Small models guess column names otherwise."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ferrule.utils import printable
from ferrule_cli._encodings import encoding_of
from ferrule_cli._executors import executor_name, is_remote, workspace_of
from ferrule_cli._settings import Described, Settings, settings_of

MAX_FILES = 5
MAX_LINES = 4
MAX_LINE_LENGTH = 300
SAMPLE_BYTES = 1 << 20
SEARCHED_CHARACTERS = 10_000  # at each end of the task
SEARCHED_ENTRIES = 20_000

_LINE = re.compile(r"[^\r\n]+")
# ASCII only: in Chinese or Japanese no space parts a name from the words around it.
_NAME_STARTS = r"(?<![a-z0-9_./\\-])(?:\./)?"
_NAME_ENDS = r"(?![.\-/]?[a-z0-9_])"


def describe_files(task: str, args: Described, attached: Iterable[str] = ()) -> str:
    """The task, followed by a preview of each attached file, and of each file in the directory that it names."""
    settings = settings_of(args)
    if is_remote(executor_name(settings)):  # its code finds only the attached files, under their own names
        paths = {Path(path): os.path.basename(path) for path in attached}
    else:
        paths = files_named(task, settings)
        paths |= {path: str(path) for path in map(Path, attached) if path not in paths}
    previews = []
    for path, name in paths.items():
        with suppress(OSError):  # the model's code gets the error, if it opens the file
            previews.append(_preview(path, name))
    return "\n\n".join([task, *previews])


def files_named(task: str, settings: Settings) -> dict[Path, str]:
    """The granted files that the task names, each with its path from the agent's directory."""
    folder = Path(settings.get("folder", os.curdir)).resolve()
    is_granted = not (settings.get("no_folder") or workspace_of(settings))  # a copy lacks ignored and secret files
    names = _named_files(task, folder)[:MAX_FILES] if is_granted else []
    return {folder / name: name for name in names}


def _wording(name: str, size: int, lines: list[str], encoding: str) -> str:
    """What the model reads about one file. A binary or empty one has no `lines`."""
    described = f"The file {name!r} has {size:,} bytes."
    if not lines:
        return described
    advice = "" if encoding == "utf-8" else f" Open it with encoding={encoding!r}."
    return "\n".join([f"{described}{advice} Its first lines are:", *lines])


def _preview(path: Path, name: str) -> str:
    with path.open("rb") as file:
        size, sample = os.fstat(file.fileno()).st_size, file.read(SAMPLE_BYTES)
    if (encoding := encoding_of(sample)) is None:
        unread = "" if b"\0" in sample else " It is binary, or in an encoding other than Unicode and Windows-1252."
        return _wording(name, size, [], "") + unread
    text = sample.decode(encoding, "replace")  # the sample may end inside a character
    lines = islice((match[0] for match in _LINE.finditer(text) if not match[0].isspace()), MAX_LINES)
    cut = [line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}..." for line in lines]
    return _wording(name, size, list(map(printable, cut)), encoding)


def _named_files(task: str, directory: Path) -> list[str]:
    """Relative paths, in the order of the task. The longest name wins, so "old sales.csv" is not also "sales.csv"."""
    if len(task) > 2 * SEARCHED_CHARACTERS:
        task = f"{task[:SEARCHED_CHARACTERS]}\n{task[-SEARCHED_CHARACTERS:]}"
    text = _folded(task.replace(f"{directory}{os.sep}", "").replace("\\ ", " ").replace(os.sep, "/"))
    mentioned = [name for name in islice(_paths(directory, "", text), SEARCHED_ENTRIES) if _folded(name) in text]
    found: dict[str, int] = {}
    for name in sorted(mentioned, key=lambda name: (-len(name), name not in task)):
        pattern = re.compile(_NAME_STARTS + re.escape(_folded(name)) + _NAME_ENDS)
        is_only_a_word = "." not in name and name not in task  # "license" does not name LICENSE
        if not is_only_a_word and (match := pattern.search(text)) and _is_granted(directory / name, directory):
            found[name] = match.start()
            text = pattern.sub(lambda used: " " * len(used[0]), text)
    return sorted(found, key=found.__getitem__)


def _paths(directory: Path, prefix: str, text: str) -> Iterator[str]:
    """The directory's entries, and those of the directories within that the text mentions."""
    with suppress(OSError), os.scandir(directory / prefix) as entries:
        for entry in entries:
            yield (name := prefix + entry.name)
            if entry.is_dir(follow_symlinks=False) and f"{_folded(name)}/" in text:
                yield from _paths(directory, f"{name}/", text)


def _is_granted(path: Path, directory: Path) -> bool:
    """A link must not show the model what its code could not read."""
    target = Path(os.path.realpath(path))
    if not (os.path.isfile(target) and target.is_relative_to(directory)):
        return False
    return not any(part.startswith(".") for each in (path, target) for part in each.relative_to(directory).parts)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()
