"""Everything that goes into the replay log, switched on by the first block that has one."""

from __future__ import annotations

import _thread
import os
import sys
from typing import Any

from ..interpreter import Interpreter
from . import clocks
from .files import Files
from .randomness import Entropy
from .recorder import Recorder

_PROGRAMS = ("os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.system", "subprocess.Popen")
_PROCESS_MODULES = ("asyncio", "concurrent", "multiprocessing", "subprocess")
_TRAFFIC = ("socket.connect", "socket.sendmsg", "socket.sendto")


class Replayer:
    """What cannot be repeated safely, such as a request over the network, stops a repeated block."""

    def __init__(self, recorder: Recorder, settings: dict[str, Any], interpreter: Interpreter) -> None:
        self._recorder, self._interpreter = recorder, interpreter
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=recorder.stop)
        self._entropy = Entropy(recorder)
        clocks.install(recorder, self._may_skip_sleep)
        outputs = settings["write"]
        self._files = Files(recorder, settings, interpreter.builtins) if outputs or settings.get("read") else None
        self._announced = False
        self._unrepeatable: dict[str, str] = dict.fromkeys(_PROGRAMS, "would have started a program a second time")
        if settings["network"]:
            self._unrepeatable.update(dict.fromkeys(_TRAFFIC, "would have used the network a second time"))
        if outputs:
            self._unrepeatable["sqlite3.connect"] = "would have changed a database a second time"
        if outputs or settings["network"]:
            sys.addaudithook(self._audit)

    def begin(self) -> None:
        self._announced = False
        self._entropy.begin()
        if self._files:
            self._files.begin()

    def before_call(self) -> None:
        self._announced = False
        if self._files:
            self._files.before_call()

    def end(self) -> None:
        if self._files:
            self._files.end()

    def _may_skip_sleep(self) -> bool:
        """Not if the code could be waiting for a thread or a process of its own."""
        if not (self._recorder.active and self._recorder.replaying) or _thread._count():
            return False
        return not any(name.startswith(_PROCESS_MODULES) for name in self._interpreter.imported)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in self._unrepeatable or not self._recorder.active or _inside_an_import():
            return
        if event == "sqlite3.connect" and not self._is_callers_database(arguments[0]):
            return
        if self._recorder.replaying:
            self._recorder.diverge(self._unrepeatable[event])
        if not self._announced:
            self._announced = True
            if self._files:
                self._files.end()
            self._recorder.announce(f"unrepeatable {event}")

    def _is_callers_database(self, name: Any) -> bool:
        path = name.removeprefix("file:").partition("?")[0] if isinstance(name, str) else name
        return path not in ("", ":memory:") and bool(self._files and self._files.output_path(path))


def _inside_an_import() -> bool:
    """Libraries run programs to learn about the system, as matplotlib does for its fonts."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None
