"""A run that is held through a lock file. One thread watches all of this process's, for as long as there are any."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from ferrule.errors import StoreError
from ferrule_store_sql._file_lock import FileLock
from ferrule_store_sql._hold import POLL_SECONDS, Hold, Stop


class FileHold(Hold):
    def __init__(self, run_id: str, lost: Callable[[], StoreError], lock: FileLock) -> None:
        super().__init__(run_id, lost)
        self.lock = lock

    def watch(self, stop: Stop) -> None:
        super().watch(stop)
        _watcher.add(self)

    def unlock(self) -> None:
        _watcher.holds.discard(self)
        self.lock.release()

    def check(self) -> None:
        if self.lock.has_changed():
            is_lost = self.lock.is_lost()
            if self not in _watcher.holds:  # its own release removed the file
                return
            if is_lost:
                self.lose()
            else:
                self.interrupt()


class _Watcher:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.holds: set[FileHold] = set()
        self._mutex = threading.Lock()
        self._is_running = False

    def add(self, hold: FileHold) -> None:
        with self._mutex:
            self.holds.add(hold)
            if not self._is_running:
                threading.Thread(target=self._watch, name="ferrule-store", daemon=True).start()
                self._is_running = True

    def _watch(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self._mutex:
                if not (holds := self.holds.copy()):
                    self._is_running = False
                    return
            for hold in holds:
                with suppress(OSError):  # the run's next record will report it
                    hold.check()


_watcher = _Watcher()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.reset)
