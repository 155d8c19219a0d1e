"""Changes several files of a directory, all or none.

New files are first written to a hidden directory inside it, with a plan. Each step of the plan is then one rename into
or out of a numbered slot there, so the slots alone tell which steps were taken. Deleting the plan commits; as long as
it exists, `recover` takes the steps back.

A watcher process runs this file and recovers as soon as the applying process dies, so only the standard library is
imported. If the machine itself stops, the next use of the directory recovers.
"""

import json
import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

JOURNAL = ".ferrule-apply"
EMPTY_DIRECTORY = [0]

Stamp = list[int] | None


class Remove(NamedTuple):
    name: str
    expected: Stamp


class Create(NamedTuple):
    """`make` writes the file, link or empty directory at the path that it is given."""

    name: str
    make: Callable[[Path], None]


class Disturbed(Exception):
    """Someone else changed the file that this names."""


def stamp(path: Path) -> Stamp:
    """Changes when the file does, but not when it is renamed."""
    if not os.path.lexists(path):
        return None
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        return [len(os.listdir(path))]
    return [status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns]


def write_durably(path: Path, chunks: Iterable[bytes], permissions: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def locked(root: Path) -> Iterator[list[int]]:
    """Keep other Ferrule processes out, and recover from a crash. Yields the descriptors that hold the lock."""
    if sys.platform == "win32":
        recover(root)
        yield []
        return
    import fcntl

    descriptor = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        recover(root)
        yield [descriptor]
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a forked child may still have it open
        os.close(descriptor)


def commit(root: Path, steps: Sequence[Remove | Create], lock: list[int]) -> None:
    command = [sys.executable, "-I", "-S", __file__, str(root)]
    watcher = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=lock, start_new_session=True)
    try:
        _prepare(root / JOURNAL, steps)
        for number, step in enumerate(steps):
            _take(root, step, root / JOURNAL / str(number))
        _forget_plan(root, [step.name for step in steps])
    except BaseException:
        recover(root)
        raise
    else:
        with suppress(OSError):  # the changes are made, and the next use clears up
            recover(root)
    finally:
        watcher.communicate(b".")


def recover(root: Path) -> None:
    journal = root / JOURNAL
    if not os.path.lexists(journal):
        return
    if (journal / "plan").exists():
        plan = json.loads((journal / "plan").read_bytes())
        if plan["inode"] != journal.lstat().st_ino:  # it came with a download, or the directory was copied
            raise Disturbed(JOURNAL)
        for number, (name, created) in reversed(list(enumerate(plan["steps"]))):
            _take_back(root, name, created, journal / str(number))
        _forget_plan(root, [name for name, _ in plan["steps"]])
    _sync(journal)  # or the plan could outlive the files that it needs
    shutil.rmtree(journal)


def _prepare(journal: Path, steps: Sequence[Remove | Create]) -> None:
    journal.mkdir()
    (journal / ".gitignore").write_text("*\n")
    records = []
    for number, step in enumerate(steps):
        slot = journal / str(number)
        if isinstance(step, Create):
            step.make(slot)
        records.append((step.name, stamp(slot)))
    write_durably(journal / "draft", [json.dumps({"inode": journal.lstat().st_ino, "steps": records}).encode()], 0o600)
    os.rename(journal / "draft", journal / "plan")
    _sync(journal)
    _sync(journal.parent)


def _take(root: Path, step: Remove | Create, slot: Path) -> None:
    if isinstance(step, Create):
        _move_in(root, step.name, slot)
        return
    os.rename(_place(root, step.name), slot)
    if stamp(slot) != step.expected:  # checked after the move, when no editor can save over it any more
        raise Disturbed(step.name)


def _take_back(root: Path, name: str, created: Stamp, slot: Path) -> None:
    if created is None and os.path.lexists(slot):
        _move_in(root, name, slot)
    elif created is not None and not os.path.lexists(slot) and os.path.lexists(root / name):
        if stamp(root / name) != created:
            raise Disturbed(name)
        os.rename(_place(root, name), slot)


def _move_in(root: Path, name: str, slot: Path) -> None:
    if os.path.lexists(root / name):
        raise Disturbed(name)
    os.rename(slot, _place(root, name))


def _place(root: Path, name: str) -> Path:
    if not _is_real_directory(root, os.path.dirname(name)):
        raise Disturbed(name)
    return root / name


def _is_real_directory(root: Path, name: str) -> bool:
    """Whether it is a directory inside `root`, and no link is on the way to it."""
    path = root / name
    return os.path.isdir(path) and path.is_relative_to(root) and os.path.realpath(path) == str(path)


def _forget_plan(root: Path, names: list[str]) -> None:
    for directory in {os.path.dirname(name) for name in names}:
        if _is_real_directory(root, directory):
            _sync(root / directory)
    os.unlink(root / JOURNAL / "plan")


def _sync(directory: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


if __name__ == "__main__" and not sys.stdin.read(1):
    recover(Path(sys.argv[1]))
