"""Installs `packages` into cached virtual environments, which lie over the host's and never change it.

Each attempt builds in its own directory, and a finished one is published by a single link. So processes need no lock,
and what a crash leaves is never used.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
import venv
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from ferrule.errors import ExecutorError
from ferrule.utils import printable
from ferrule_executor_local._installation import search_path
from ferrule_executor_local._requirements import is_wheel_file

INSTALL_SECONDS = 1800

# `--only-binary` does not cover a dependency that is named by its URL. pip starts Python only to build.
_PIP_WITHOUT_BUILDS = """\
import runpy, sys
def refuse_builds(event, arguments):
    if event == "subprocess.Popen" and sys.executable in (arguments[0] or arguments[1]):
        sys.tracebacklimit = 0
        sys.exit("That has no wheel, and building one would run its code outside the sandbox.")
sys.addaudithook(refuse_builds)
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
_PIP_CONFIG = "pip.ini" if os.name == "nt" else "pip.conf"
_PUBLISHED = "published"

_installing: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)  # so that a batch downloads once


@dataclass(frozen=True)
class Environment:
    root: Path

    @property
    def site_packages(self) -> str:
        return self._path("purelib")

    @property
    def scripts(self) -> str:
        return self._path("scripts")

    def _path(self, name: str) -> str:
        return sysconfig.get_path(name, "venv", {"base": str(self.root), "platbase": str(self.root)})


def environment_with(requirements: list[str]) -> Environment:
    """Installs them, unless that has been done for the same host environment."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "ferrule" / "packages"
    try:
        attempts = cache / _key(requirements)
        with _installing[attempts]:
            return _published(attempts) or _build(attempts, requirements)
    except OSError as error:
        raise ExecutorError(
            f"packages cannot be installed in {cache} ({error}): make room, or set XDG_CACHE_HOME to another directory."
        ) from error


def _key(requirements: list[str]) -> str:
    """What the host has is not installed again, so its versions are part of the key."""
    wanted = sorted({_digest(each) if is_wheel_file(each) else each for each in requirements})
    present = [sorted(map(str, Path(directory).glob("*.*-info"))) for directory in search_path()]
    return hashlib.sha256(json.dumps([wanted, sys.prefix, sys.version, present]).encode()).hexdigest()[:20]


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _published(attempts: Path) -> Environment | None:
    try:
        root = attempts / (attempts / _PUBLISHED).read_text("ascii")
    except FileNotFoundError:
        return None
    if (root / _PUBLISHED).exists():
        return Environment(root)
    (attempts / _PUBLISHED).unlink(missing_ok=True)  # the environment has been deleted
    return None


def _build(attempts: Path, requirements: list[str]) -> Environment:
    attempts.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    attempts.mkdir(exist_ok=True)
    _remove_abandoned(attempts.parent)
    environment = Environment(Path(tempfile.mkdtemp(dir=attempts, prefix="env-")))
    mark = environment.root / _PUBLISHED
    try:
        _install(environment, requirements)
        with open(mark, "w", encoding="ascii") as file:
            file.write(environment.root.name)
            file.flush()
            os.fsync(file.fileno())
        os.link(mark, attempts / _PUBLISHED)
    except BaseException as error:
        shutil.rmtree(environment.root, ignore_errors=True)
        if isinstance(error, FileExistsError) and (quicker := _published(attempts)):
            return quicker
        raise
    return environment


def _remove_abandoned(cache: Path) -> None:
    for root in cache.glob("*/env-*"):
        with suppress(OSError):
            if not (root / _PUBLISHED).exists() and root.stat().st_mtime < time.time() - 2 * INSTALL_SECONDS:
                shutil.rmtree(root)


def _install(environment: Environment, requirements: list[str]) -> None:
    root = environment.root
    venv.create(root, symlinks=os.name != "nt")
    python = os.path.join(environment.scripts, os.path.basename(sys.executable) if os.name == "nt" else "python")
    if not PathFinder.find_spec("pip", search_path()):
        _run([python, "-I", "-m", "ensurepip"], requirements)
    Path(environment.site_packages, "_host.pth").write_bytes(b"\n".join(map(os.fsencode, search_path())))
    with suppress(FileNotFoundError):  # it may name the only index that this environment is to use
        shutil.copyfile(Path(sys.prefix, _PIP_CONFIG), root / _PIP_CONFIG)
    place = ["--no-user", "--target=", f"--prefix={root}", f"--root={root.anchor}"]  # whatever pip is set up to do
    options = ["--only-binary=:all:", "--no-input", "--disable-pip-version-check", "--no-warn-script-location", *place]
    _run([python, "-I", "-c", _PIP_WITHOUT_BUILDS, "install", *options, "--", *requirements], requirements)
    (root / _PIP_CONFIG).unlink(missing_ok=True)  # it may hold a password, and code can read this directory


def _run(command: list[str], requirements: list[str]) -> None:
    problem = f"packages={requirements} could not be installed"
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=INSTALL_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ExecutorError(f"{problem} within {INSTALL_SECONDS} seconds: check pip's index.") from None
    if done.returncode:
        raise ExecutorError(
            f"{problem}: check each name and version, and that it has a wheel for this Python.\n"
            + printable(done.stdout.strip()[-2000:])
        )
