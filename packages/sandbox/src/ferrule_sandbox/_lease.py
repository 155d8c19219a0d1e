"""Keeps a rented sandbox alive while it is in use, and deletes it afterwards."""

import asyncio
import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ferrule_sandbox._streams import ChunkStream

if TYPE_CHECKING:
    from ferrule_sandbox.cloud import Rental

_DELETE_SECONDS = 30
_DELETE_SECONDS_IN_A_LOOP = 2  # a finalizer may run in the SDK's own event loop, which the deletion needs

_log = logging.getLogger("ferrule.sandbox")


class Lease:
    """One thread renews and deletes, so the two never cross, and `end` is safe in an event loop or a finalizer."""

    def __init__(self, rental: "Rental", renew_seconds: float, idle_seconds: float | None) -> None:
        self.rental, self._renew_seconds, self._idle_seconds = rental, renew_seconds, idle_seconds or float("inf")
        self._last_use = float("inf")  # a sandbox that is starting is not idle
        self._owner = os.getpid()
        self.ended = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="ferrule-lease", daemon=True)
        self._keeper.start()
        atexit.register(self.end)  # after the SDK's own handlers, so that it runs while the SDK still works

    def use(self) -> None:
        self._last_use = time.monotonic()

    def end(self) -> None:
        """Returns when the sandbox is deleted, or the vendor has had its time."""
        if os.getpid() == self._owner:
            self.ended.set()
            if threading.current_thread() is not self._keeper:
                self._keeper.join(_DELETE_SECONDS_IN_A_LOOP if _is_in_event_loop() else _DELETE_SECONDS)

    def _keep(self) -> None:
        rental = self.rental
        while not self.ended.wait(self._renew_seconds) and time.monotonic() - self._last_use < self._idle_seconds:
            try:
                rental.renew()
            except Exception as error:  # the next try may work, and a sandbox that is lost is replaced
                _log.info("%s did not renew a sandbox: %s.", rental.vendor, rental.describe(error))
        self.ended.set()
        try:
            rental.delete()
        except Exception as error:
            _log.warning("%s did not delete a sandbox, which will expire: %s.", rental.vendor, rental.describe(error))
        atexit.unregister(self.end)


class LeasedStream(ChunkStream):
    """The host reads for as long as a block runs, so a long and silent block is not taken for idleness."""

    def __init__(self, lease: Lease, chunks: Iterable[bytes | str], write: Callable[[bytes], object]) -> None:
        super().__init__(chunks, write, lease.end, max_write=lease.rental.max_write)
        self._lease = lease

    def read(self, timeout: float) -> bytes | None:
        self._lease.use()
        return super().read(timeout)

    def write(self, data: bytes) -> None:
        self._lease.use()
        if self._lease.ended.is_set():
            raise ConnectionError("it was deleted after idle_seconds without use")
        try:
            super().write(data)
        except Exception as error:
            raise self._lease.rental.lost(error) from None


def _is_in_event_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False
