"""The task and what is attached to it, checked before any model is loaded."""

import argparse
import os
import sys
from typing import Any

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import install_hint
from ferrule_cli._encodings import decode, encoding_of
from ferrule_cli._exit import tell
from ferrule_cli._settings import absolute

MAX_TASK_BYTES = 1_000_000
MAX_IMAGE_PIXELS = 50_000_000


def add_attachment_arguments(parser: argparse.ArgumentParser) -> None:
    attach = parser.add_argument_group("attachments").add_argument
    attach("-f", "--file", action="append", default=[], metavar="PATH", help="a file for the code to read; repeatable")
    attach("-i", "--image", action="append", default=[], metavar="PATH", help="an image for the model to see")


def take_task_from_lists(args: argparse.Namespace) -> None:
    """In `--tools a b "the task"` the list takes the task too. No name holds a space, so it can be told apart."""
    for words in (args.tools, args.imports, args.plugins, args.packages):
        if args.task is None and words and " " in words[-1].strip().replace(", ", ","):
            args.task = words.pop()


def read_task(given: str | None) -> str:
    if given is None and sys.stdin.isatty():
        raise ConfigurationError('Give a task, as in `ferrule run "TASK"`, or talk to an agent with `ferrule chat`.')
    task = _standard_input() if given in (None, "-") else decoded_task(os.fsencode(given or ""))
    if not task.strip():
        raise ConfigurationError('The task is empty: give one, as in `ferrule run "TASK"`, or on stdin.')
    return task.strip()


def decoded_task(data: bytes) -> str:
    if len(data) > MAX_TASK_BYTES:
        raise ConfigurationError(f"The task is over the limit of {MAX_TASK_BYTES:,} bytes: attach data with --file.")
    if (text := decode(data)) is None:
        fix = "save it as UTF-8, and attach data with --file or --image"
        raise ConfigurationError(f"The task is not text in Unicode or Windows-1252: {fix}.")
    if encoding_of(data) == "cp1252":  # a stray letter of another code page looks the same
        tell("ferrule: the task is not UTF-8, and was read as Windows-1252. If it is not that, save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def attached_file(name: str) -> str:
    """Its absolute path."""
    path = absolute(name)
    if os.path.isdir(path):
        raise ConfigurationError(f"{name} is a directory: attach a file, or let code read the directory with --read.")
    if not os.path.isfile(path):
        problem = "is not a regular file: save it to one" if os.path.exists(path) else "does not exist: check the path"
        raise ConfigurationError(f"{name} {problem}.")
    if not os.access(path, os.R_OK):
        raise ConfigurationError(f"{name} cannot be read: check its permissions.")
    return path


def load_image(name: str) -> Any:
    path = attached_file(name)
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise MissingPluginError(f"Images need Pillow: {install_hint('images')}.") from error
    too_large = ConfigurationError(f"{name} is over the limit of {MAX_IMAGE_PIXELS:,} pixels: scale it down.")
    try:
        with Image.open(path) as image:
            upright = None if image.width * image.height > MAX_IMAGE_PIXELS else ImageOps.exif_transpose(image)
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        raise ConfigurationError(f"{name} cannot be read as an image: use PNG or JPEG, or --file.") from error
    if upright is None:
        raise too_large
    return upright


def _standard_input() -> str:
    return decoded_task(sys.stdin.buffer.read(MAX_TASK_BYTES + 1))
