"""Records the use of the caller's files. A replayed block changes none of them again, and reads them as they were.

The scratch directory needs none of this: it is restored from a snapshot, or the repeated blocks fill it.
"""

from __future__ import annotations

import builtins
import errno
import io
import os
import sys
from _thread import get_ident
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial, update_wrapper
from stat import S_ISLNK
from typing import Any, Callable

from ..import_hooks import when_imported
from ..open_files import path_of
from .inputs import Inputs, fingerprint
from .overlay import Overlay
from .recorder import Recorder

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# For each function, the positions of the paths that it changes.
_CHANGES = {
    **dict.fromkeys(("chmod", "mkdir", "remove", "rmdir", "truncate", "unlink", "utime"), (0,)),
    **dict.fromkeys(("link", "symlink"), (1,)),
    **dict.fromkeys(("rename", "replace"), (0, 1)),
}
_STAT_EXTRAS = [*(f"st_{letter}time{unit}" for letter in "amc" for unit in ("", "_ns")), "st_blksize", "st_blocks"]
_FOLLOW_LINKS = ("chmod", "truncate", "utime")
_PATH_KEYWORDS = (("path", "src"), ("dst",))

_open, _os_open, _stat, _lstat = io.open, os.open, os.stat, os.lstat


class Files:
    """Replaces `open` and the functions of `os` that change files. C code that opens files itself goes unseen."""

    def __init__(
        self, recorder: Recorder, settings: dict[str, Any], code_builtins: dict[str, Any], copies: Inputs
    ) -> None:
        inputs, outputs, home = settings.get("read", []), settings["write"], settings["home"]
        self._recorder, self._copies = recorder, copies
        self.has_written = False
        self._outputs = tuple(os.path.join(directory, "") for directory in outputs)
        self._inputs = tuple(os.path.join(directory, "") for directory in inputs) + self._outputs
        self._private = os.path.join(os.path.dirname(home), "")
        self._scratch, self._mirrored = os.path.join(settings["scratch"], ""), settings.get("mirrored")
        self._shadows = Overlay(home)
        self._changed_inputs: list[str] = []
        self._unobserved_threads: set[int] = set()
        builtins.open = io.open = code_builtins["open"] = self._open
        os.open = self._os_open
        for name in ("stat", "lstat"):
            setattr(os, name, partial(self._ask, name, getattr(os, name), _pack_stat, _unpack_stat))
        os.access = partial(self._ask, "access", os.access, bool, bool)
        if outputs:
            for name, positions in _CHANGES.items():
                setattr(os, name, partial(self._change, name, getattr(os, name), positions))
            os.listdir = partial(self._ask, "listdir", os.listdir, list, list)
            when_imported("shutil", self._adjust_shutil)
        when_imported("pathlib", _adjust_old_pathlib)

    def begin(self) -> None:
        self.has_written = False
        if not self._recorder.finished:
            for path in self._changed_inputs:
                _say(f"[{path} changed while the run was stopped. Variables that were read from it were read again.]")
            self._changed_inputs.clear()
        self._notice_frontier()

    def before_call(self) -> None:
        """A call to the host proves that all the writes before it were made."""
        if not self._outputs:
            return
        if self._recorder.repeat("call"):
            self._notice_frontier()
        elif not self._recorder.replaying:
            self._shadows.settle()
            self._recorder.note("step", "call")

    def end(self) -> None:
        if not self._recorder.replaying:
            self._shadows.settle()

    def output_path(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str | None:
        """The real path, if it is in a folder of the caller's that code may change."""
        real = self._resolve(path, dir_fd, follow)
        return real if real and (real + os.sep).startswith(self._outputs) else None

    def _adjust_shutil(self, shutil: Any) -> None:
        """A tree that is gone cannot be walked again, so its removal is one step."""
        shutil.rmtree = update_wrapper(partial(self._change, "rmtree", shutil.rmtree, (0,)), shutil.rmtree)

    @contextmanager
    def _unobserved(self) -> Iterator[None]:
        """For code that itself calls the functions that are replaced here."""
        self._unobserved_threads.add(get_ident())
        try:
            yield
        finally:
            self._unobserved_threads.discard(get_ident())

    def _notice_frontier(self, just_opened: bool = False) -> None:
        if not self._recorder.replaying:
            self._shadows.mark_frontier(just_opened)

    def _resolve(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str | None:
        """The real path, if it is one of the caller's."""
        real = self._real_path(path, dir_fd, follow)
        is_granted = real and (real + os.sep).startswith(self._inputs) and not real.startswith(self._private)
        return real if is_granted else None

    def _resolve_to_read(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> str | None:
        """A mirror links the files that there are now, so a name that it lacks is a question about those too."""
        real = self._real_path(path, dir_fd, follow) if self._mirrored and self._recorder.has_blobs else None
        if real and real.startswith(self._scratch):
            with suppress(OSError):
                if not S_ISLNK(_lstat(real).st_mode):
                    return None
            return os.path.join(str(self._mirrored), real[len(self._scratch) :])
        return self._resolve(path, dir_fd, follow)

    def _real_path(self, path: Any, dir_fd: int | None, follow: bool) -> str | None:
        if not self._recorder.active or get_ident() in self._unobserved_threads or isinstance(path, int):
            return None
        try:
            name = os.fsdecode(path)
            if dir_fd is not None:
                name = os.path.join(path_of(dir_fd), name)
            directory, last = (name, "") if follow else os.path.split(name.rstrip(os.sep))
            with self._unobserved():
                return os.path.normpath(os.path.join(os.path.realpath(directory), last))
        except (TypeError, ValueError, OSError):
            return None

    def _open(self, file: Any, *args: Any, **options: Any) -> Any:
        has_opener = len(args) >= 7 or options.get("opener") is not None
        if not has_opener and self._resolve_to_read(file):
            options["opener"] = partial(self._os_open, mode=0o666)
        return _open(file, *args, **options)

    def _os_open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        perform = partial(_os_open, path, flags, mode, dir_fd=dir_fd)
        real = self._resolve(path, dir_fd) if flags & _WRITING else self._resolve_to_read(path, dir_fd)
        if real and flags & _WRITING and (real + os.sep).startswith(self._outputs):
            return self._open_to_write(real, flags, perform)
        if real and not flags & _WRITING:
            return self._open_to_read(real, flags, perform, is_there=_exists(path, dir_fd))
        return perform()

    def _open_to_read(self, path: str, flags: int, perform: Callable[[], int], is_there: bool) -> int:
        shadow = self._shadows.find(path)
        now = fingerprint(shadow or path) if shadow or is_there else None
        then = self._recorder.read(f"content {path}", lambda: now)
        if then == now:
            self._copies.keep(path, now, shadow or path)
        elif then is None and self._recorder.has_blobs:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        elif (content := self._copies.recall(path, then)) is not None:
            return self._shadows.open_content(content)
        else:
            self._report_change(path)
        return _os_open(shadow, flags) if shadow else perform()

    def _open_to_write(self, path: str, flags: int, perform: Callable[[], int]) -> int:
        if self._recorder.has_blobs and not flags & (os.O_WRONLY | os.O_TRUNC):
            self._settle_content(path)
        if (step := self._repeat(f"write {path}")) is None:
            return int(self._take_step(f"write {path}", perform, path))
        descriptor = self._shadows.open(path, flags, size=step[0])
        self._notice_frontier(just_opened=True)
        return descriptor

    def _settle_content(self, path: str) -> None:
        """For a file that is opened to be read and written."""
        shadow = self._shadows.find(path)
        now = fingerprint(shadow or path)
        then = self._recorder.read(f"opened {path}", lambda: now)
        if then == now:
            self._copies.keep(path, now, shadow or path)
        elif (content := self._copies.recall(path, then)) is not None:
            self._shadows.fill(path, content)
        elif then is not None:
            self._report_change(path)

    def _report_change(self, path: str) -> None:
        if self._recorder.has_blobs and not self._recorder.finished:
            self._recorder.diverge(f"would have read {path}, which has changed since")
        _say(f"[{path} has changed since this code first read it.]")
        if self._recorder.finished and path not in self._changed_inputs:
            self._changed_inputs.append(path)

    def _change(self, name: str, real: Callable[..., Any], positions: tuple[int, ...], /, *args: Any, **kw: Any) -> Any:
        given = [_path_argument(n, args, kw) for n in (0, 1)]
        directories = [kw.get("dir_fd", kw.get(f"{end}_dir_fd")) for end in ("src", "dst")]
        paths = [self.output_path(given[n], directories[n], follow=name in _FOLLOW_LINKS) for n in positions]
        if not any(paths):
            return real(*args, **kw)
        key = f"{name} " + " to ".join(path or "the scratch folder" for path in paths)
        moved_out = self._content_to_move(paths[0]) if paths[0] and paths[1:] == [None] else None
        if (step := self._repeat(key)) is None:
            return self._take_step(key, partial(real, *args, **kw))
        if moved_out is not None:
            with _open(given[1], "wb") as target:
                target.write(moved_out)
        if len(step) == 1 and not self._recorder.replaying:  # it may not have been made, and twice does no harm
            self._notice_frontier()
            self._shadows.settle()
            with suppress(FileExistsError, FileNotFoundError), self._unobserved():
                real(*args, **kw)
        elif name in ("remove", "rename", "replace", "unlink"):
            if paths[0]:
                self._shadows.move(paths[0], paths[1] if len(paths) > 1 else None)
            else:
                self._shadows.adopt(os.fspath(given[0] or ""), str(paths[1]))
        self._notice_frontier()
        return None

    def _content_to_move(self, path: str) -> bytearray | None:
        """A replay cannot move the file into the sandbox again, so the first run keeps a copy."""
        source = self._shadows.find(path) or path
        now = fingerprint(source)
        if (then := self._recorder.read(f"moved {path}", lambda: now)) == now:
            self._copies.keep(path, now, source)
        if not self._recorder.replaying or then is None:
            return None
        if (content := self._copies.recall(path, then)) is None:
            self._recorder.diverge(f"would have moved {path} a second time")
        return content

    def _repeat(self, key: str) -> list[Any] | None:
        step = self._recorder.repeat(key)
        if step is None and self._recorder.replaying:
            self._recorder.diverge(f"would have made a change that it did not make before ({key})")
        if step and any(step[1:]):
            self._notice_frontier()
            raise OSError(*step[1])
        return step

    def _take_step(self, key: str, perform: Callable[[], Any], measured: str | None = None) -> Any:
        self.has_written = True
        self._shadows.settle()
        self._recorder.announce(key, measured and _size(measured))
        try:
            with self._unobserved():
                result = perform()
        except OSError as error:
            self._recorder.note("outcome", key, _pack_error(error))
            raise
        self._recorder.note("outcome", key)
        return result

    def _ask(self, name: str, real: Any, pack: Any, unpack: Any, /, *args: Any, **options: Any) -> Any:
        """What code saw of the caller's folders. By now they may hold what it, or someone else, went on to write."""
        given = args[0] if args else options.get("path", ".")
        follow = name != "lstat" and options.get("follow_symlinks", True)
        find = self._resolve_to_read if self._recorder.has_blobs else self.output_path
        path = None if isinstance(given, bytes) else find(given, options.get("dir_fd"), follow)
        if path is None:
            return real(*args, **options)

        def look() -> list[Any]:
            shadow = self._shadows.find(path)
            try:
                with self._unobserved():
                    return [pack(real(shadow) if shadow else real(*args, **options)), None]
            except OSError as error:
                return [None, _pack_error(error)]

        value, error = self._recorder.read(f"{name} {path}", look)
        if error:
            raise OSError(*error)
        return unpack(value)


def _path_argument(position: int, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if position < len(args):
        return args[position]
    return next((keywords[name] for name in _PATH_KEYWORDS[position] if keywords.get(name)), None)


def _adjust_old_pathlib(pathlib: Any) -> None:
    """Before Python 3.11, pathlib keeps its own references to the functions."""
    accessor = getattr(pathlib, "_NormalAccessor", None)
    for name in {"open", "stat", "lstat", "listdir", *_CHANGES}.intersection(vars(accessor) if accessor else ()):
        source = io if name == "open" and sys.version_info >= (3, 10) else os
        if name != "symlink":  # which has other parameters there, and calls `os` itself
            setattr(accessor, name, staticmethod(getattr(source, name)))


def _say(message: str) -> None:
    os.write(1, f"{message}\n".encode(errors="replace"))


def _exists(path: Any, dir_fd: int | None) -> bool:
    try:
        return bool(_stat(path, dir_fd=dir_fd))
    except OSError:
        return False


def _size(path: str) -> int:
    try:
        return _stat(path).st_size
    except OSError:
        return 0


def _pack_error(error: OSError) -> list[Any]:
    name = error.filename
    return [error.errno, error.strerror, None if name is None or isinstance(name, int) else os.fsdecode(name)]


def _pack_stat(status: os.stat_result) -> list[Any]:
    return [list(status), {name: getattr(status, name, None) for name in _STAT_EXTRAS}]


def _unpack_stat(packed: list[Any]) -> os.stat_result:
    return os.stat_result(*packed)
