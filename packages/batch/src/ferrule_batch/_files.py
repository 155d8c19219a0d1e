"""Writes a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from ferrule.errors import ConfigurationError

StrPath: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".ferrule-{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def refuse_to_overwrite(output: StrPath, inputs: Iterable[StrPath]) -> None:
    for each in inputs:
        both_exist = os.path.exists(output) and os.path.exists(each)
        if os.path.samefile(output, each) if both_exist else os.path.realpath(output) == os.path.realpath(each):
            raise ConfigurationError(f"Writing {output} would destroy {each}: choose another name.")
