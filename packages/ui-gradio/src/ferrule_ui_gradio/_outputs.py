"""Offers the files that a task has made."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from ferrule.errors import AgentError, ExecutorError, InterpreterError
from ferrule.executors import PythonExecutor
from ferrule_ui_gradio import _messages as messages
from ferrule_ui_gradio._transcript import Transcript

MAX_FILES = 50
MAX_MB = 100

_FILE_NAME = re.compile(r"[^\n]{1,500}\.[A-Za-z]\w{0,7}")
_DEEPEST_NAME = 8


def offer_results(transcript: Transcript, files: Any, changes: Any) -> None:
    """`files` and `changes` are as in `RunResult`. The smallest files come first, for as long as there is room."""
    room, offered = MAX_MB << 20, set()
    for name in sorted(files, key=lambda name: files.size_of(name))[:MAX_FILES]:
        if (room := room - files.size_of(name)) >= 0:
            offered.add(name)
    try:
        for name in sorted(offered):
            transcript.offer(messages.File(name, files[name].read_bytes()))
        if changes and transcript.offer(messages.File("changes.diff", changes.diff().encode())):
            transcript.add([messages.note("The changes were made in a copy. To make them yours, git apply the diff.")])
    except (AgentError, OSError) as error:
        transcript.add([messages.note(f"Not all of the files can be offered: {error}", "failure")])
    if left_out := ", ".join(name for name in files if name not in offered):
        limit = f"A task offers {MAX_FILES} files and {MAX_MB} MB here, so ask for a part or an archive of"
        transcript.add([messages.note(f"{limit}: {left_out}")])


def offer_named_file(transcript: Transcript, answer: Any, executor: PythonExecutor) -> None:
    """An answer may name a file that is no result of this task. It is read with the code's own rights."""
    if not (fetch := getattr(executor, "fetch_file", None)):
        return
    for path in _paths_meant_by(answer):
        with suppress(InterpreterError, ExecutorError):
            file = messages.File(PurePath(path).name, fetch(path))
            if len(file.content) <= MAX_MB << 20:
                transcript.offer(file)
            else:
                transcript.add([messages.note(f"{file.name} is over {MAX_MB} MB, too large to offer: ask for a part.")])
            return


def _paths_meant_by(answer: Any) -> Iterator[str]:
    if isinstance(answer, str) and _FILE_NAME.fullmatch(answer):
        yield answer
    elif isinstance(answer, PurePath):
        yield str(answer)
        # It may have become the path of a copy on the host, which ends with the name that the sandbox knows.
        parts = answer.parts[1:][-_DEEPEST_NAME:]
        yield from ("/".join(parts[start:]) for start in range(len(parts)))
