"""Prepares a new worker's folders, environment, imports and limits."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

from ..confinement.kernel import libc
from ..import_hooks import when_imported
from ..interpreter.figures import close_when_shown
from .semaphores import start_by_forking, use_private_semaphores

_THREAD_POOLS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


def make_folders(settings: dict[str, Any]) -> None:
    """Fill in "root", "scratch" and "home", where the host has no folders of its own to offer."""
    if not settings.get("root"):
        import tempfile

        settings["root"] = os.path.realpath(tempfile.mkdtemp(prefix="ferrule-"))
    for name in ("scratch", "home"):
        settings[name] = settings.get(name) or os.path.join(settings["root"], name)
        if not os.path.isdir(settings[name]):
            os.makedirs(settings[name])


def print_in_utf8() -> None:
    streams: Any = sys.stdout, sys.stderr
    for stream in streams:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n", write_through=True)


def prepare(settings: dict[str, Any]) -> None:
    home = settings["home"]
    # A numerical library starts a thread for each core, with buffers that count against the limits.
    threads = str(max(1, min(os.cpu_count() or 1, 8, settings["max_processes"] // 8, settings["memory_mb"] // 512)))
    os.environ.update(
        dict.fromkeys(_THREAD_POOLS, threads),
        HOME=home,
        USERPROFILE=home,
        TMPDIR=home,
        USER="sandbox",
        MPLBACKEND="Agg",
    )
    os.environ.update(settings["env"])
    if "TZ" in settings["env"] and hasattr(time, "tzset"):
        time.tzset()
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    os.chdir(settings.get("cwd") or settings["scratch"])
    sys.argv[:] = [""]
    sys.path[:] = [*(settings.get("path") or sys.path), ""]
    if settings.get("modules"):
        sys.meta_path.insert(0, _GrantedModules(settings["modules"]))
    when_imported("matplotlib.pyplot", close_when_shown)
    if "confine" in settings and libc():
        when_imported("multiprocessing", start_by_forking)
        when_imported("multiprocessing.synchronize", use_private_semaphores)


def add_packages(settings: dict[str, Any]) -> None:
    """Put "packages" ahead of the host's. Its .pth files are code, so the process must be confined by now."""
    if folder := settings.get("packages"):
        import site

        hosts = [index for index, path in enumerate(sys.path) if path.endswith(("site-packages", "dist-packages"))]
        sys.path.insert(min(hosts, default=-1), folder)
        site.addsitedir(folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), folder]))


def limit_resources(settings: dict[str, Any]) -> None:
    import resource

    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_DATA: settings["memory_mb"] << 20,
        resource.RLIMIT_FSIZE: settings["disk_mb"] << 20,
        resource.RLIMIT_NOFILE: 1024,
    }
    for kind, wanted in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):  # macOS refuses a data limit
            resource.setrlimit(kind, (limit, limit))


class _GrantedModules:
    """Finds modules whose parent folder, such as a project's, cannot be listed."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        location = self._files.get(name)
        if location is None:
            return None
        if not os.path.isdir(location):
            return spec_from_file_location(name, location)
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [location]
        return namespace
