"""Fits the libraries that start threads and processes to the sandbox."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from itertools import count
from typing import Any

from ..confinement.kernel import libc
from ..import_hooks import when_imported
from .own_files import PROCESS_LIST, SHARED_PREFIX

# OpenBLAS and MKL heed OpenMP's. Their own are left to joblib, which gives its workers fewer threads by them.
_POOLS = "OMP_NUM_THREADS POLARS_MAX_THREADS RAYON_NUM_THREADS NUMEXPR_MAX_THREADS LOKY_MAX_CPU_COUNT"
_SEMAPHORE_BYTES = 64


def pool_size(settings: dict[str, Any]) -> int:
    """Libraries would start a thread for each core, with buffers that count against the limits."""
    return int(max(1, min(os.cpu_count() or 1, 8, settings["max_processes"] // 8, settings["memory_mb"] // 512)))


def pool_variables(settings: dict[str, Any]) -> dict[str, str]:
    return dict.fromkeys(_POOLS.split(), str(pool_size(settings)))


def adjust_to_confinement(settings: dict[str, Any], brokered: bool) -> None:
    when_imported("multiprocessing", _start_by_forking)
    when_imported("multiprocessing.spawn", lambda _: _share_modules(settings.get("modules") or {}, settings["home"]))
    if brokered:
        when_imported("multiprocessing.reduction", _send_files_by_path)
        when_imported("psutil._pslinux", _list_own_processes)
    elif libc():
        when_imported("multiprocessing.synchronize", _use_private_semaphores)


def _start_by_forking(module: Any) -> None:
    """The other methods need a Unix socket, or a script to import the functions from."""
    module.context._default_context._default_context = module.get_context("fork")


def _send_files_by_path(module: Any) -> None:
    """A descriptor would go through a Unix socket, as a tensor's does on its way from a data loader."""
    usual = module.DupFd

    def duplicate(descriptor: int) -> Any:
        directory, name = os.path.split(os.readlink(f"/proc/self/fd/{descriptor}"))
        is_inherited = module.context.get_spawning_popen() is not None
        return (
            _SentFile(descriptor, directory)
            if name.startswith(SHARED_PREFIX) and not is_inherited
            else usual(descriptor)
        )

    module.DupFd = duplicate


class _SentFile:
    """The sender holds the file open until the receiver has removed a link to that descriptor."""

    _held: dict[str, int] = {}
    _numbers = count()

    def __init__(self, descriptor: int, directory: str) -> None:
        for link in list(self._held):
            if not os.path.lexists(link):
                with suppress(KeyError):  # another thread was quicker
                    os.close(self._held.pop(link))
        self._link, held = os.path.join(directory, f".sent.{os.getpid()}.{next(self._numbers)}"), os.dup(descriptor)
        os.symlink(f"/proc/{os.getpid()}/fd/{held}", self._link)
        self._held[self._link] = held

    def detach(self) -> int:
        try:
            return os.open(self._link, os.O_RDWR)
        finally:
            os.unlink(self._link)


def _share_modules(files: dict[str, str], home: str) -> None:
    """A pool's new interpreter gets `sys.path`, and cannot list the folder that a granted module is in."""
    if files:
        os.makedirs(directory := os.path.join(home, ".modules"), exist_ok=True)
        for name, file in files.items():
            target = os.path.dirname(file) if os.path.basename(file) == "__init__.py" else file
            with suppress(FileExistsError):
                os.symlink(target, os.path.join(directory, name if os.path.isdir(target) else os.path.basename(target)))
        sys.path.append(directory)


def _list_own_processes(module: Any) -> None:
    """psutil finds a process's children by listing /proc, as joblib has it do in order to stop its workers."""

    def pids() -> list[int]:
        with open(PROCESS_LIST, "rb") as listing:
            return [int(pid) for pid in listing.read().split()]

    module.pids = pids


def _use_private_semaphores(module: Any) -> None:
    """Without a broker there is no /dev/shm. Each lock gets an anonymous page, which forked children share."""
    import ctypes
    import mmap
    from types import SimpleNamespace

    real = module._multiprocessing.SemLock

    def create(kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        page = mmap.mmap(-1, _SEMAPHORE_BYTES)
        memory = ctypes.c_char.from_buffer(page)
        libc().sem_init(ctypes.byref(memory), 1, value)
        lock = lock_class._rebuild(ctypes.addressof(memory), kind, maxvalue, None)
        lock.memory = memory
        return lock

    lock_class: Any = type("SemLock", (real,), {})
    module._multiprocessing = SimpleNamespace(SemLock=create)
