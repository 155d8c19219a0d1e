"""Fetches the plots and files that code has made. All is read through the executor, so with the code's own rights."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import gradio as gr

from ferrule.errors import ExecutorError, InterpreterError
from ferrule.executors import PythonExecutor
from ferrule_ui_gradio import _messages as messages

MAX_FILE_BYTES = 100 << 20

_IMAGE_NAME = re.compile(r"(?i)[^\n]{1,500}\.(png|jpe?g|gif|webp|bmp)")
_FILE_NAME = re.compile(r"[^\n]{1,500}\.[A-Za-z]\w{0,7}")


def plots_of(code: str, executor: PythonExecutor) -> Iterator[gr.ChatMessage]:
    """The image files that a block names or, failing those, the figures that it shows."""
    files = (_fetch(executor, name) for name in _image_names(code)[: messages.MAX_PICTURES])
    images = [image for content in files if content and (image := messages.read_picture(content))]
    if not images and "plt.show(" in code:
        images = messages.pictures_in(_shown_figures(executor))
    return map(messages.picture_message, images)


def file_named_by(answer: Any, executor: PythonExecutor) -> Iterator[gr.ChatMessage]:
    """If the answer is a file's path: the picture, or the file to download."""
    if isinstance(answer, PurePath) or (isinstance(answer, str) and _FILE_NAME.fullmatch(answer)):
        path = str(answer)
        name = PurePath(path).name
        # A remote executor has already replaced a `Path` by that of a copy on the host.
        content = _fetch(executor, path) or (_fetch(executor, name) if isinstance(answer, PurePath) else None)
        if content and len(content) > MAX_FILE_BYTES:
            yield messages.note(f"{name} is over {MAX_FILE_BYTES >> 20} MB, too large to offer here: ask for a part.")
        elif content:
            image = messages.read_picture(content)
            yield messages.picture_message(image) if image else messages.download(messages.File(name, content))


def _image_names(code: str) -> list[str]:
    try:
        constants = [node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return list(dict.fromkeys(each for each in constants if isinstance(each, str) and _IMAGE_NAME.fullmatch(each)))


def _fetch(executor: PythonExecutor, path: str) -> bytes | None:
    with suppress(InterpreterError, ExecutorError):
        return fetch(path) if (fetch := getattr(executor, "fetch_file", None)) else None
    return None


def _shown_figures(executor: PythonExecutor) -> Any:
    with suppress(InterpreterError, ExecutorError, ValueError):
        return ask("shown_figures") if (ask := getattr(executor, "ask_worker", None)) else None
    return None
