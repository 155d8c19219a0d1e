"""Copies a user's directory into blobs, and into a sandbox's directory."""

import errno
import os
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import ConfigurationError, ExecutorError
from ferrule.snapshots import CHUNK_BYTES, Blobs, FileEntry
from ferrule_sandbox.workspace._apply import exclusive
from ferrule_sandbox.workspace._git import GitError, Repository
from ferrule_sandbox.workspace._history import export_history, stored_bytes
from ferrule_sandbox.workspace._instructions import describe
from ferrule_sandbox.workspace._listing import Listing, list_directory

_DIRECTORY = FileEntry(stat.S_IFDIR | 0o755, 0, 0, [])


class Imported(NamedTuple):
    """The manifest of the copy, the files that were too `large` to be copied, and the text for the model."""

    files: dict[str, FileEntry]
    large: list[str]
    instructions: str


def import_directory(source: Path, blobs: Blobs, *, max_bytes: int, target: Path | None = None) -> Imported:
    """Put a directory's files and git history in `blobs`, without what git ignores and without secret files.

    Args:
        max_bytes: The most that the copy may hold. The history is cut short to fit.
        target: An empty directory to write the copy to as well. After an error, the caller removes it.

    Raises:
        ConfigurationError: The directory is missing, unreadable or too large, or has a link that leads outside it.
        ExecutorError: The disk is full.
    """
    source = Path(os.path.realpath(source))
    if not source.is_dir():
        raise ConfigurationError(f"The workspace {source} is not a directory. Give the path of one that exists.")
    try:
        with exclusive(source):
            return _import(source, blobs, max_bytes, target)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise ExecutorError(
                f"The disk has no room for a copy of the workspace {source}, which is unchanged. "
                "Free some space, or set TMPDIR to a directory on another disk."
            ) from error
        raise ConfigurationError(
            f"The workspace {source} cannot be copied: {error}. Make that file readable, or list it in a .gitignore."
        ) from error


def _import(source: Path, blobs: Blobs, max_bytes: int, target: Path | None) -> Imported:
    repository = Repository.around(source)
    listing = list_directory(source, repository, max_bytes)
    if target:
        target.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(1) as pool:  # git packs the history while the files are copied
        history = pool.submit(_import_history, repository, listing, blobs, max_bytes - listing.size, target)
        files = _import_files(source, listing, blobs, target)
        history_files, note = history.result()
    return Imported(files | history_files, listing.large, describe(source, listing, note))


def _import_files(source: Path, listing: Listing, blobs: Blobs, target: Path | None) -> dict[str, FileEntry]:
    files = dict.fromkeys(listing.directories, _DIRECTORY)
    for name, destination in listing.links.items():
        files[name] = FileEntry(stat.S_IFLNK | 0o777, len(os.fsencode(destination)), 0, [destination])
    if target:
        for name in listing.directories:
            (target / name).mkdir(0o755)
        for name, destination in listing.links.items():
            (target / name).symlink_to(destination)
    for name in listing.files:
        files[name] = _import_file(f"{source}/{name}", blobs, f"{target}/{name}" if target else None)
    return files


def _import_file(path: str, blobs: Blobs, copy_path: str | None = None) -> FileEntry:
    """The copy is written from the same bytes as the blobs, so they agree even if the file is being saved."""
    chunks, size = [], 0
    with open(path, "rb") as file, open(copy_path, "xb") if copy_path else nullcontext() as copy:
        status = os.fstat(file.fileno())
        while size < status.st_size and (data := file.read(min(CHUNK_BYTES, status.st_size - size))):
            chunks.append(blobs.put(data))
            size += len(data)
            if copy:
                copy.write(data)
    permissions = status.st_mode & 0o777
    if copy_path:
        os.chmod(copy_path, permissions)
        os.utime(copy_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return FileEntry(stat.S_IFREG | permissions, size, status.st_mtime_ns, chunks)


def _import_history(
    repository: Repository | None, listing: Listing, blobs: Blobs, room: int, target: Path | None
) -> tuple[dict[str, FileEntry], str]:
    """The entries of `.git`, and what the model should know about it."""
    if repository is None or (repository.prefix and not repository.index):
        return {}, ""
    with tempfile.TemporaryDirectory(prefix=".ferrule-", dir=target) as temporary:
        staging = Path(temporary)
        try:
            latest_only = stored_bytes(repository) > room
            absent = listing.ignored + listing.secret + listing.large
            export_history(repository, staging, absent=absent, latest_only=latest_only)
        except GitError as error:
            if os.strerror(errno.ENOSPC) in str(error) or "Out of diskspace" in str(error):
                raise OSError(errno.ENOSPC, str(error)) from error
            return {}, f"The copy has no git history: {error}."
        paths = {path.relative_to(staging).as_posix(): path for path in sorted(staging.rglob("*"))}
        if sum(path.stat().st_size for path in paths.values()) > room:
            return {}, "The copy has no git history: it is too large."
        files = {name: _DIRECTORY if path.is_dir() else _import_file(str(path), blobs) for name, path in paths.items()}
        if target:
            (staging / ".git").rename(target / ".git")
    return files, "The git history is too large, so the copy has only the latest commit." if latest_only else ""
