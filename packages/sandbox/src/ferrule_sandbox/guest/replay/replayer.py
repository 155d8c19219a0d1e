"""Everything that goes into the replay log, switched on by the first block that has one."""

from __future__ import annotations

import _thread
import os
import re
import sys
from functools import wraps
from typing import Any

from .. import origins
from ..blobs import HostBlobs, digest_of
from ..file_tree import Entries, FileTree
from ..import_hooks import when_imported
from ..interpreter import Interpreter
from ..interpreter.plain import is_plain, makes_sets
from ..masks import Masks
from ..native import has_unknown_native_code
from . import clocks
from .files import Files
from .grants import UnseenAccess, versions_of
from .inputs import Inputs, fingerprint
from .listings import Listings
from .overlaps import Overlaps
from .programs import Programs
from .randomness import Entropy
from .recorder import MAX_READINGS, Recorder, inside_an_import
from .variables import Variables

_PROGRAMS = ("os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system", "subprocess.Popen")
_PROCESS_MODULES = ("asyncio", "concurrent", "multiprocessing", "subprocess")
_TRAFFIC = ("socket.connect", "socket.sendmsg", "socket.sendto")
_WATCHED = frozenset((*_PROGRAMS, "Thread.start", *_TRAFFIC, "sqlite3.connect"))
# Process ids, addresses, file times, and the clocks and random numbers that C code gets by itself.
_UNRECORDED = re.compile(
    r"getp?pid|getrandom|uuid1|os\.times|\bid\(|resource\.|psutil|['\"](now|today)['\"]"
    r"|get[acm]time|st_[acm]time|[zZ]ip[fF]ile|tarfile|make_archive"
    r"|(?i:current_(time|date)|(?<![.\w])random(blob)?\()|\.sample\(|\.shuffle\(|duckdb|torch"
)


class Replayer:
    """What cannot be repeated safely, such as a request over the network, stops a repeated block."""

    def __init__(
        self,
        recorder: Recorder,
        settings: dict[str, Any],
        interpreter: Interpreter,
        tree: FileTree,
        blobs: HostBlobs,
        masks: Masks,
    ) -> None:
        self._recorder, self._interpreter, self._root = recorder, interpreter, settings["root"]
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=recorder.stop)
        self._tree, self._masks, self._variables = tree, masks, Variables(recorder, interpreter, masks)
        self._entropy, self.overlaps = Entropy(recorder), Overlaps(recorder, self._variables)
        clocks.install(recorder, self._may_skip_sleep, self.overlaps.note_look)
        outputs, network = settings["write"], settings["network"] or "allowed_hosts" in settings
        self._grants = [*settings.get("read", ()), *outputs]
        real = dict(vars(os))
        Listings(recorder, self._name_of)
        self._inputs = Inputs(recorder, settings, blobs, masks)
        self._files = Files(recorder, settings, interpreter.builtins, self._inputs) if self._grants else None
        self._unseen = UnseenAccess(recorder, settings.get("read", []), outputs, blobs, interpreter.imported)
        self._programs = Programs(recorder, settings, tree, blobs, masks, self._around_program)
        _claim_support(real)
        self._announced: set[str] = set()  # by their reasons, since the host may void one kind
        self._databases: set[str] = set()
        self._was_unrepeatable = self._has_threads = self._had_unrecorded = self._reads_env = False
        self._calls, self._has_env = 0, bool(settings["secrets"])
        self._differing: list[str] = []
        self._unrepeatable: dict[str, str] = {}
        if outputs or network:
            self._unrepeatable.update(dict.fromkeys(_PROGRAMS, "would have started a program a second time"))
        if network:
            self._unrepeatable.update(dict.fromkeys(_TRAFFIC, "would have used the network a second time"))
        sys.addaudithook(self._audit)
        when_imported("threading", self._watch_threads)

    def begin(self, source: str) -> None:
        self._announced.clear()
        self._databases.clear()
        self._inputs.begin()
        self._masks.forget_those_in(source)
        self._has_threads, self._calls = bool(_thread._count()), 0
        names_unrecorded = bool(_UNRECORDED.search(source))
        self._was_unrepeatable = self._has_threads or names_unrecorded
        self._had_unrecorded |= names_unrecorded
        self._reads_env = self._has_env and ("environ" in source or "getenv" in source)
        self._variables.begin()
        self._entropy.begin()
        self.overlaps.begin()
        self._programs.begin()
        self._unseen.begin(self._interpreter.all_code() if self._grants else "")
        if self._files:
            self._files.begin()

    def before_call(self, call: str) -> None:
        """`call` is its text on the wire, which starts with a number that differs between workers."""
        self._announced.clear()
        self._unseen.note_writes()
        if self._files:
            self._files.before_call()
        self.overlaps.note_open_calls()
        self._calls += 1
        is_checked = not self._recorder.finished and self._can_check_variables()
        self._differing = self._variables.differing(self._calls, call.partition(",")[2]) if is_checked else []
        if not self._has_threads:  # their races may end differently in any run, which is no fault by itself
            self._require_same_variables()

    def before_restoring(self, files: Entries) -> None:
        """The block must not go on with the first run's files and with other variables."""
        if self._differing and not self._tree.has(files):
            self._require_same_variables()

    def _require_same_variables(self) -> None:
        """Stop the block if they were not as recorded at its latest call."""
        if self._differing:
            self._recorder.diverge(f"gave {', '.join(self._differing)} another value")

    def end(self) -> list[str]:
        """The variables that a replay has made differently."""
        self._unseen.note_writes()
        self._hand_over_files()
        self.overlaps.note_open_calls()
        self._differing = []
        return self._variables.differing(self._calls + 1) if self._can_check_variables() else []

    def hints(self) -> list[str]:
        """How much the block that has ended needs a checkpoint."""
        if not self._is_repeatable():
            return ["unrepeatable"]
        if is_plain(self._interpreter):
            return []
        # An earlier block may have defined a function or a table that reads something unrecorded.
        return ["unsure", "risky"] if self._had_unrecorded or makes_sets(self._interpreter) else ["unsure"]

    def _is_repeatable(self) -> bool:
        """Whether nothing is known against running the block again."""
        return not (
            self._was_unrepeatable
            or self._recorder.readings >= MAX_READINGS
            or has_unknown_native_code(self._interpreter.imported)
            or self._inputs.missed_a_large_one
            or self._unseen.may_have_read
            or (self._files and self._files.has_written)
        )

    def _can_check_variables(self) -> bool:
        """Not while a thread is at work, which could be caught anywhere. Values from `env` are meant to be new."""
        interpreter = self._interpreter
        if self._reads_env or (not self._was_unrepeatable and is_plain(interpreter)):
            return False
        return _thread.get_ident() == interpreter.thread and not interpreter.runs_on_another_thread()

    def _around_program(self, has_ended: bool) -> None:
        self._hand_over_files()
        self._unseen.note_writes(after_a_program=has_ended)

    def _hand_over_files(self) -> None:
        if self._files:
            self._files.end()

    def _may_skip_sleep(self) -> bool:
        """Not if the code could be waiting for a thread or a process of its own."""
        if not (self._recorder.active and self._recorder.replaying) or _thread._count():
            return False
        return not any(name.startswith(_PROCESS_MODULES) for name in self._interpreter.imported)

    def _watch_threads(self, threading: Any) -> None:
        """Not every Python has an audit event for this."""
        real_start = threading.Thread.start

        @wraps(real_start)
        def start(thread: Any) -> None:
            self._audit("Thread.start", ())
            self._has_threads = True
            origins.name_thread(thread)
            real_start(thread)

        threading.Thread.start = start

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED or not self._recorder.active or inside_an_import():
            return
        if event == "sqlite3.connect":
            path = _database_path(arguments[0])
            if path and self._files and self._files.output_path(path):
                self._connect(path)
            return
        self._was_unrepeatable = True
        if event not in self._unrepeatable or self._programs.is_starting_one:
            return
        if self._recorder.replaying:
            self._recorder.diverge(self._unrepeatable[event])
        if self._unrepeatable[event] not in self._announced:
            self._announced.add(self._unrepeatable[event])
            self._hand_over_files()
            self._recorder.announce(f"unrepeatable {event}")

    def _connect(self, path: str) -> None:
        """A replay may use a database of the caller's only if the first run, and all others, have left it alone."""
        self._was_unrepeatable = True
        if (key := f"database:{digest_of(os.fsencode(path))[:32]}") in self._databases:
            return
        self._databases.add(key)
        version = [fingerprint(path), fingerprint(f"{path}-wal"), versions_of([path])]
        if (step := self._recorder.repeat(key)) is None and not self._recorder.replaying:
            self._hand_over_files()
            self._recorder.announce(key, version)
        elif step != [version] or not version[0]:
            self._recorder.diverge(f"might have changed a database a second time, since {path} is not as it was")

    def _name_of(self, directory: Any) -> str | None:
        """The same in every sandbox. None for one of the system's."""
        path = _real_path(directory)
        if path.startswith(self._root):
            return "sandbox" + path[len(self._root) :]
        return path if path.startswith(tuple(self._grants)) else None


def _claim_support(real: dict[str, Any]) -> None:
    """`shutil` asks these sets what a function of `os` can do."""
    replaced = {name: function for name, function in real.items() if getattr(os, name) is not function}
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        supported.update([getattr(os, name) for name, function in replaced.items() if function in supported])


def _real_path(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))


def _database_path(name: Any) -> str | None:
    path = os.fsdecode(name).removeprefix("file:").partition("?")[0]
    return None if path in ("", ":memory:") else _real_path(path)
