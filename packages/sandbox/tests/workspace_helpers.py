"""Directories and repositories for the workspace's tests."""

import os
import stat
import subprocess

from ferrule.snapshots import CHUNK_BYTES, FileEntry

GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def git(directory, *arguments, stdin=None):
    command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *arguments]
    done = subprocess.run(command, cwd=directory, env=os.environ | GIT_ENV, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return os.fsdecode(done.stdout)


def write(directory, files):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def commit(directory, files, message="Start"):
    write(directory, files)
    if not (directory / ".git").exists():
        git(directory, "init", "-q", "-b", "main")
    git(directory, "add", "-f", "--", *files)
    git(directory, "commit", "-q", "-m", message)
    return directory


def paths(directory):
    for parent, directories, files in os.walk(directory):
        for name in directories + files:
            path = directory / parent / name
            yield path.relative_to(directory).as_posix(), path


def contents(directory, *, with_git=False):
    """Every file and link, with its mode."""
    return {
        name: (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.read_bytes())
        for name, path in paths(directory)
        if not stat.S_ISDIR(path.lstat().st_mode) and (with_git or name.split("/")[0] != ".git")
    }


def scan(directory, blobs):
    """The manifest, as a worker reports it."""
    manifest = {}
    for name, path in paths(directory):
        status = path.lstat()
        data = path.read_bytes() if stat.S_ISREG(status.st_mode) else b""
        chunks = [blobs.put(data[at : at + CHUNK_BYTES]) for at in range(0, len(data), CHUNK_BYTES)]
        chunks = [os.readlink(path)] if path.is_symlink() else chunks
        manifest[name] = FileEntry(status.st_mode, status.st_size, status.st_mtime_ns, chunks)
    return manifest
