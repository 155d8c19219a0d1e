"""Pickles what ordinary code leaves in its variables and pickle refuses: files, and things that have been used up.

One that is still at work, such as a pool or a started generator, raises. A replay then has to rebuild it.
"""

from __future__ import annotations

import functools
import gc
import io
import os
import re
import sys
from pickle import PicklingError
from typing import Any, Callable

Reduced = tuple[Any, ...]


def reduce_resource(value: Any, root: str) -> Reduced | None:
    """None for any other value. `root` holds the files that come back with the checkpoint."""
    kind = type(value)
    if kind in _FILES and value not in (sys.stdin, sys.stdout, sys.stderr):
        return _reduce_file(value, root)
    reduce = _REDUCERS.get(f"{kind.__module__}.{kind.__name__}")
    if reduce is None and (threading := sys.modules.get("threading")) and isinstance(value, threading.Thread):
        reduce = _reduce_thread
    return reduce and reduce(value)


def _require(condition: object, subject: str) -> None:
    if not condition:
        raise PicklingError(f"{subject} cannot be pickled.")


def _reduce_file(file: Any, root: str) -> Reduced:
    options = {name: getattr(file, name) for name in ("encoding", "errors") if hasattr(file, name)}
    if file.closed:
        return _closed_file, (file.name, getattr(file, "mode", "r"), options)
    path = os.path.realpath(file.name)
    _require(path.startswith(root + os.sep) and os.path.samestat(os.stat(path), os.fstat(file.fileno())), "This file")
    file.flush()
    if options:
        # The newline argument cannot be read back, and a file that has met no "\r" does not depend on it.
        _require(not any(each in ("\r", "\r\n") for each in gc.get_referents(file) if type(each) is str), "This file")
        with open(path, "rb") as content:
            _require(os.linesep == "\n" and not any(b"\r" in line for line in content), "This file's line endings")
    options["buffering"] = 0 if type(file) is io.FileIO else 1 if getattr(file, "line_buffering", False) else -1
    return _open_file, (path, file.name, file.mode, options, file.tell())


def _open_file(path: str, name: str, mode: str, options: dict[str, Any], position: int) -> Any:
    def keeping_content(_: str, flags: int) -> int:
        return os.open(path, flags & ~(os.O_TRUNC | os.O_EXCL))

    file = open(name, mode, opener=keeping_content, **options)  # noqa: SIM115
    file.seek(position)
    return file


def _closed_file(name: Any, mode: str, options: dict[str, Any]) -> Any:
    with open(str(name), mode, opener=lambda *_: os.open(os.devnull, os.O_RDWR), **options) as file:
        return file


def _reduce_csv(value: Any) -> Reduced:
    files = (getattr(each, "__self__", each) for each in gc.get_referents(value))
    _require(any(isinstance(file, io.IOBase) and file.closed for file in files), "A CSV reader or writer in use")
    return _closed_csv, (hasattr(value, "writerow"), getattr(value, "line_num", 0))


def _closed_csv(is_writer: bool, lines: int) -> Any:
    import csv

    with io.StringIO("\n" * lines) as file:
        made: Any = csv.writer(file) if is_writer else csv.reader(file)
        for _ in range(lines):
            next(made)
    return made


def _reduce_generator(generator: Any) -> Reduced:
    _require(generator.gi_frame is None, "A generator that has not finished")
    return _finished_generator, ()


def _finished_generator() -> Any:
    nothing: list[Any] = []
    generator = (each for each in nothing)
    generator.close()
    return generator


def _reduce_match(match: re.Match[Any]) -> Reduced:
    for method, start in (("search", match.pos), ("fullmatch", match.pos), ("match", match.start())):
        again = getattr(match.re, method)(match.string, start, match.endpos)
        if again and again.regs == match.regs:
            return getattr(match.re, method), (match.string, start, match.endpos)
    raise PicklingError("This match cannot be pickled.")


def _reduce_lock(lock: Any) -> Reduced:
    _require(repr(lock).startswith("<unlocked"), "A lock that is held")
    return _lock, (type(lock).__name__ == "RLock",)


def _lock(is_reentrant: bool) -> Any:
    import threading

    return threading.RLock() if is_reentrant else threading.Lock()


def _reduce_thread(thread: Any) -> Reduced:
    import threading

    _require(type(thread) is threading.Thread and thread.ident and not thread.is_alive(), "This thread")
    return _finished_thread, (thread.name,)


def _finished_thread(name: str) -> Any:
    import threading

    thread = threading.Thread(name=name)
    thread.start()
    thread.join()
    return thread


def _reduce_executor(pool: Any) -> Reduced:
    _require(getattr(pool, "_shutdown", False) or getattr(pool, "_shutdown_thread", False), "A pool in use")
    return _closed_pool, (type(pool),)


def _reduce_pool(pool: Any) -> Reduced:
    _require(pool._state != "RUN" and not pool._cache, "A pool in use")
    return _closed_pool, (type(pool),)


def _closed_pool(kind: Any) -> Any:
    with kind(1) as pool:
        return pool


def _reduce_process(process: Any) -> None:
    _require(process.returncode is not None, "A program that is running")


def _reduce_cache(function: Any) -> Reduced | None:
    if function.__module__ != "__main__":
        return None
    _require(not function.cache_info().currsize, "A cache with entries")
    return _cached, (function.__wrapped__, function.cache_parameters())


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
_REDUCERS: dict[str, Callable[[Any], Reduced | None]] = {
    "_csv.reader": _reduce_csv,
    "_csv.writer": _reduce_csv,
    "_thread.RLock": _reduce_lock,
    "_thread.lock": _reduce_lock,
    "builtins.generator": _reduce_generator,
    "concurrent.futures.process.ProcessPoolExecutor": _reduce_executor,
    "concurrent.futures.thread.ThreadPoolExecutor": _reduce_executor,
    "functools._lru_cache_wrapper": _reduce_cache,
    "multiprocessing.pool.Pool": _reduce_pool,
    "multiprocessing.pool.ThreadPool": _reduce_pool,
    "re.Match": _reduce_match,
    "subprocess.Popen": _reduce_process,
}
