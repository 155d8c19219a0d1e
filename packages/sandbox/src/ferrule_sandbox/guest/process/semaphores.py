"""Lets `multiprocessing` work without /dev/shm, where the host's shared memory would be in reach."""

from __future__ import annotations

from typing import Any

from ..confinement.kernel import libc

_SEMAPHORE_BYTES = 64


def use_private_semaphores(module: Any) -> None:
    """Adjusts `multiprocessing.synchronize`. Each lock gets an anonymous page, which forked children share."""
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


def start_by_forking(module: Any) -> None:
    """Adjusts `multiprocessing`. Its other methods need a Unix socket, or a script to import the functions from."""
    module.context._default_context._default_context = module.get_context("fork")
