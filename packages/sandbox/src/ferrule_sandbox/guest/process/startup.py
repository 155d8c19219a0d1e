"""Prepares a new worker's folders, environment, imports and limits."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

from ..import_hooks import when_imported, while_importing
from ..interpreter.figures import close_when_shown
from ..links import Links
from .forking import make_pools_survive_forks
from .parallelism import adjust_to_confinement, pool_variables
from .proxying import use_proxy

_WINDOWS_DIRECTORIES = ("TEMP", "TMP", "APPDATA", "LOCALAPPDATA")


def make_directories(settings: dict[str, Any]) -> None:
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
    os.environ.update(
        pool_variables(settings),
        HOME=home,
        USERPROFILE=home,
        TMPDIR=home,
        **dict.fromkeys(_WINDOWS_DIRECTORIES if sys.platform == "win32" else (), home),
        USER="sandbox",
        MPLBACKEND="Agg",
        # Python takes bytecode for current if its source has the same size and was changed in the same second.
        PYTHONDONTWRITEBYTECODE="1",
    )
    sys.dont_write_bytecode = True
    if "allowed_hosts" in settings:
        use_proxy()
    os.environ.update(settings["env"])
    if "TZ" in settings["env"] and hasattr(time, "tzset"):
        time.tzset()
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    if "numpy.random" in sys.modules:  # or every fork of one server would draw the same numbers
        sys.modules["numpy.random"].seed()
    os.chdir(settings.get("cwd") or settings["scratch"])
    sys.argv[:] = [""]
    sys.path[:] = [*(settings.get("path") or sys.path), ""]
    if settings.get("modules"):
        sys.meta_path.insert(0, _GrantedModules(settings["modules"]))
    when_imported("matplotlib.pyplot", close_when_shown)
    if source := settings.get("linked"):
        Links(source, settings["scratch"])
    if settings.get("mirrored"):  # or an archive would hold the links to the caller's files, and none of their content
        when_imported("tarfile", lambda module: setattr(module.TarFile, "dereference", True))
    while_importing("duckdb", _seeming_a_script)
    make_pools_survive_forks()


@contextmanager
def _seeming_a_script() -> Iterator[None]:
    """At a prompt, duckdb prints progress bars, which would bury the prints and differ when a block is repeated."""
    namespace = vars(sys.modules["__main__"])
    file = namespace.setdefault("__file__", "<block>")
    try:
        yield
    finally:
        if file == "<block>":
            del namespace["__file__"]


def finish(settings: dict[str, Any], brokered: bool) -> None:
    """What has to wait until the process is confined."""
    if "confine" in settings and hasattr(os, "fork"):
        adjust_to_confinement(settings, brokered)
    if directory := settings.get("packages"):
        _add_packages(directory)


def _add_packages(directory: str) -> None:
    """They go ahead of the host's. Their .pth files are code, which runs now."""
    import site

    hosts = [index for index, path in enumerate(sys.path) if path.endswith(("site-packages", "dist-packages"))]
    sys.path.insert(min(hosts, default=-1), directory)
    site.addsitedir(directory)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), directory]))


def limit_resources(settings: dict[str, Any]) -> None:
    import resource

    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_DATA: settings["memory_mb"] << 20,
        resource.RLIMIT_FSIZE: settings["disk_mb"] << 20,
        resource.RLIMIT_NOFILE: 1024,
    }
    if sys.platform == "darwin":  # where it counts address space, of which a new process has reserved many gigabytes
        del limits[resource.RLIMIT_DATA]
    for kind, wanted in limits.items():
        hard = resource.getrlimit(kind)[1]
        limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(ValueError, OSError):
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
