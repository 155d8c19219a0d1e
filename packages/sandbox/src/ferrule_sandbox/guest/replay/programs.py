"""Records the programs that a block runs to their end: what each returned and printed, and the files that it left."""

from __future__ import annotations

import os
from _thread import _local, allocate_lock, start_new_thread
from collections import Counter
from contextlib import suppress
from functools import wraps
from typing import Any, Callable

from ..blobs import HostBlobs, digest_of
from ..file_tree import FileTree
from ..import_hooks import when_imported
from ..masks import Masks
from ..wire import CHUNK_BYTES, write_all
from .recorder import Recorder, inside_an_import

MAX_ECHOED_BYTES = 8 << 20
_ECHO_SECONDS = 0.2


class Programs:
    """Replaces `subprocess.run` and `call`, on which their siblings are built, and `os.system`.

    One that could change the caller's files or use the network never runs twice. `around` is called before such a
    program starts, and with True when it has ended or a replay has passed it.
    """

    def __init__(
        self,
        recorder: Recorder,
        settings: dict[str, Any],
        tree: FileTree,
        blobs: HostBlobs,
        masks: Masks,
        around: Callable[[bool], None],
    ) -> None:
        self._recorder, self._tree, self._blobs, self._masks = recorder, tree, blobs, masks
        self._acts_outside = bool(settings["write"] or settings["network"] or "allowed_hosts" in settings)
        self._around = around
        self._counts: Counter[str] = Counter()
        self._thread = _local()
        self._scanning = allocate_lock()
        when_imported("subprocess", self._adjust)
        if os.name == "posix":
            self._real_system, os.system = os.system, self._system

    @property
    def is_starting_one(self) -> bool:
        return bool(getattr(self._thread, "is_inside", False))

    def begin(self) -> None:
        self._counts.clear()
        self._scanning = allocate_lock()

    def _is_recorded(self, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
        """Not if it is handed an open file or uses one outside the tree, which its record would leave out."""
        streams = (options.get(name) for name in ("stdin", "stdout", "stderr"))
        if any(each is not None and not (isinstance(each, int) and each < 0) for each in streams):
            return False
        if self._tree.is_left_by(repr([args, options.get("args"), options.get("cwd")])):
            return False
        return self._recorder.active and self._recorder.has_blobs and not inside_an_import()

    def _adjust(self, subprocess: Any) -> None:
        real_run, real_call = subprocess.run, subprocess.call

        @wraps(real_run)
        def run(*args: Any, check: bool = False, **options: Any) -> Any:
            if not self._is_recorded(args, options):
                return real_run(*args, check=check, **options)
            completed = self._run(subprocess, real_run, args, options)
            if check:
                completed.check_returncode()
            return completed

        @wraps(real_call)
        def call(*args: Any, **options: Any) -> Any:
            return run(*args, **options).returncode if self._is_recorded(args, options) else real_call(*args, **options)

        subprocess.run, subprocess.call = run, call

    def _system(self, command: Any) -> int:
        if not self._is_recorded((command,), {}):
            return self._real_system(command)
        import subprocess

        code = subprocess.call(command, shell=True)
        return code << 8 if code >= 0 else -code

    def _run(self, subprocess: Any, real: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        command = args[0] if args else options.get("args")
        described = repr([command, options.get("input"), str(options.get("cwd"))]).encode(errors="replace")
        digest = digest_of(self._masks.hide(described))[:32]
        self._counts[digest] += 1
        key = f"program {digest} {self._counts[digest]}"
        had_started = self._acts_outside and self._recorder.repeat(key) is not None
        if (outcome := self._recorder.recall(key)) is not None:
            self._around(True)
            return self._replayed(subprocess, command, outcome)
        if self._acts_outside:
            if had_started or self._recorder.replaying:
                self._recorder.diverge("would have started a program a second time")
            self._around(False)
            self._recorder.announce(key)
        echo = _Echo(options)
        self._thread.is_inside = True
        try:
            result = real(*args, **echo.options)
        except (subprocess.TimeoutExpired, OSError) as error:
            self._record(key, error, echo.finish())
            raise
        finally:
            self._thread.is_inside = False
            echoed = echo.finish()
        self._record(key, result, echoed)
        return result

    def _record(self, key: str, result: Any, echoed: bytes | None) -> None:
        if echoed is None or self._recorder.finished:  # None: it has left a program running, which no record can
            return
        outcome = {name: getattr(result, name, None) for name in ("returncode", "timeout")}
        if isinstance(result, OSError):
            outcome["error"] = [result.errno, result.strerror, result.filename and os.fsdecode(result.filename)]
        outputs = (echoed, getattr(result, "stdout", None), getattr(result, "stderr", None))
        with self._scanning:
            outcome.update(outputs=list(map(self._stored, outputs)), files=self._tree.changes())
            self._blobs.flush()
            self._recorder.keep(key, outcome)
        if self._acts_outside:
            self._around(True)
            self._recorder.store()

    def _replayed(self, subprocess: Any, command: Any, outcome: dict[str, Any]) -> Any:
        with self._scanning:
            self._tree.apply(outcome["files"])
        echoed, stdout, stderr = map(self._loaded, outcome["outputs"])
        write_all(1, echoed)
        if "error" in outcome:
            raise OSError(*outcome["error"])
        if outcome["timeout"] is not None:
            raise subprocess.TimeoutExpired(command, outcome["timeout"], stdout, stderr)
        return subprocess.CompletedProcess(command, outcome["returncode"], stdout, stderr)

    def _stored(self, output: str | bytes | None) -> list[Any] | None:
        if output is None:
            return None
        data = output.encode("utf-8", "surrogatepass") if isinstance(output, str) else output
        return [isinstance(output, str), self._blobs.put(self._masks.hide(data))]

    def _loaded(self, stored: list[Any] | None) -> Any:
        if stored is None:
            return None
        data = self._masks.reveal(bytes(self._blobs.read(stored[1])))
        return data.decode("utf-8", "surrogatepass") if stored[0] else data


class _Echo:
    """Passes on what a program prints to the block's own output, and keeps a copy."""

    def __init__(self, options: dict[str, Any]) -> None:
        inherited = [name for name in ("stdout", "stderr") if options.get(name) is None]
        self.options, self._copy, self._done = options, bytearray(), allocate_lock()
        self._pipe: int | None = None
        if inherited and not options.get("capture_output"):
            source, self._pipe = os.pipe()
            self.options = {**options, **dict.fromkeys(inherited, self._pipe)}
            self._done.acquire()
            start_new_thread(self._pump, (source,))

    def finish(self) -> bytes | None:
        """None if something still holds the pipe."""
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
            if self._done.acquire(timeout=_ECHO_SECONDS):
                self._done.release()
        return None if self._done.locked() else bytes(self._copy)

    def _pump(self, source: int) -> None:
        with suppress(OSError):
            while chunk := os.read(source, CHUNK_BYTES):
                write_all(1, chunk)
                self._copy += chunk[: max(0, MAX_ECHOED_BYTES - len(self._copy))]
        os.close(source)
        self._done.release()
