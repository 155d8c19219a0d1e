"""Takes a worker's files and variables, and decides when a checkpoint is worth its cost."""

from __future__ import annotations

import binascii
import re
import stat
import time
from collections.abc import Callable, Collection
from pathlib import PureWindowsPath
from typing import Any

from ferrule.errors import InterpreterError, ReplayStopped, StoreError
from ferrule.snapshots import CHUNK_BYTES, Blobs, FileEntry, Manifest, Snapshot, TemporaryBlobs
from ferrule_sandbox.guest.checkpoint import MAX_BYTES as MAX_CHECKPOINT_BYTES
from ferrule_sandbox.guest.wire import SerializationError

REPLAY_SECONDS = 0.5
"""A checkpoint is due once a replay would take this long, and `_COST_FACTOR` times as long as the last one did."""
MAX_FILES = 200_000

_COST_FACTOR = 4
_CHEAP_SECONDS = 0.1
_IDLE_FACTOR = 20  # so that checkpoints which are merely safer than a replay take 5% of the time
_DIGEST = re.compile("[0-9a-f]{64}")
_NAME = re.compile(r"/?(?!\.\.?(/|$))[^/\0]+(/(?!\.\.?(/|$))[^/\0]+)*")


class Snapshots:
    """`ask` calls a service of the worker, and raises `InterpreterError` if that fails.

    Attributes:
        rescue: The variables after the latest block, if a killed block cannot fall back on a forked copy.
    """

    def __init__(self, ask: Callable[..., Any], disk_bytes: int) -> None:
        self._ask, self._disk_bytes = ask, disk_bytes
        self.blobs: Blobs = TemporaryBlobs()
        self.is_attached = self.is_stored = False
        self.directory = ""
        self.rescue: Snapshot | None = None
        self._files: dict[str, FileEntry] = {}
        self._version = ""
        self._sent: set[str] = set()
        self._may_have_changed = self._is_due = self._is_wanted = False
        self._idle_since, self._idle_seconds = time.monotonic(), 0.0
        self._replay_seconds = self._cost = self._upload_seconds = 0.0
        self._upload_began = 0.0
        self._room = self._restored_bytes = 0
        self._failure = ""

    # What has happened in the sandbox.

    def note_command(self) -> None:
        self._room = self._disk_bytes + 2 * MAX_CHECKPOINT_BYTES

    def note_sent(self, path: str) -> None:
        name = path.removeprefix(self.directory + "/")
        if PureWindowsPath(self.directory).drive and PureWindowsPath(path).is_relative_to(self.directory):
            name = PureWindowsPath(path).relative_to(self.directory).as_posix()
        self._sent.add(name)
        self._may_have_changed = True

    def note_change(self) -> None:
        self._may_have_changed = True

    def note_block(self, hints: Collection[str], seconds: float) -> None:
        self._may_have_changed |= "changed" in hints or not self.is_attached
        self._replay_seconds += seconds
        self._idle_since = time.monotonic()
        self._is_due |= "unrepeatable" in hints or ("risky" in hints and self._cost < _CHEAP_SECONDS)
        self._is_wanted |= "unsure" in hints
        self.rescue = None
        if "fork_unsafe" in hints and (taken := self._checkpoint()).checkpoint:
            self.rescue = taken

    def require_checkpoint(self) -> None:
        self._is_due = True

    # Taking and restoring.

    def before_block(self) -> list[Snapshot]:
        """Files that the coming block finds and does not make: those of a block that was given up, then the host's."""
        self._idle_seconds += time.monotonic() - self._idle_since  # mostly, the model has been writing it
        if not (self.is_attached and self._may_have_changed and (self._sent or self.is_stored)):
            return []
        sent, self._sent, left = self._sent, set(), self._changed_files()
        given = Snapshot({name: left.files.pop(name) for name in sent & left.files.keys()}, True, self.directory)
        return [snapshot for snapshot in (left, given) if snapshot.files]

    def take(self, is_between_blocks: bool) -> Snapshot | None:
        is_slow = self._replay_seconds > max(REPLAY_SECONDS, _COST_FACTOR * self._cost)
        is_affordable = self._is_wanted and self._idle_seconds > max(REPLAY_SECONDS, _IDLE_FACTOR * self._cost)
        taken = Snapshot()
        if self.is_stored and is_between_blocks and (self._is_due or is_slow or is_affordable or self.rescue):
            taken = self.rescue or self._checkpoint()  # before the files, since pickling may write to one
            self._forget_blocks()
        must_look = self._may_have_changed or taken.checkpoint or not is_between_blocks
        snapshot = self._changed_files() if must_look else Snapshot(directory=self.directory)
        if not snapshot.problem:
            snapshot.checkpoint, snapshot.lost = taken.checkpoint, taken.lost
        return snapshot if snapshot != Snapshot(directory=self.directory) else None

    def restore_files(self, files: Manifest, are_in_place: bool = False) -> None:
        self._version = str(
            self._ask("restore_files", {name: list(entry) for name, entry in files.items()}, are_in_place)
        )
        self._files, self._sent, self._may_have_changed = dict(files), set(), False
        self._restored_bytes = sum(entry.size for entry in files.values())  # the quota counts only what is added

    def restore_variables(self, snapshot: Snapshot) -> None:
        match self._ask("load_checkpoint", snapshot.checkpoint, not snapshot.lost):
            case {"is_fork_unsafe": is_fork_unsafe, "differing": list(names)}:
                self.rescue = snapshot if is_fork_unsafe else self.rescue
                self._forget_blocks()
                if names:
                    raise ReplayStopped(f"Run again, the code gave {', '.join(map(str, names))[:500]} another value.")
            case _:
                raise InterpreterError("The sandbox did not say whether it has loaded the checkpoint.")

    def _forget_blocks(self) -> None:
        """A checkpoint now stands for them."""
        self._is_due = self._is_wanted = False
        self._replay_seconds = self._idle_seconds = 0.0
        self._idle_since = time.monotonic()

    def _changed_files(self) -> Snapshot:
        self._may_have_changed = False
        try:
            report = self._ask("changed_files", self._version)
            changes = {name: entry and self._entry(name, entry) for name, entry in report["files"].items()}
            files = {**({} if report["is_complete"] else self._files), **changes}
            now = {name: entry for name, entry in files.items() if entry}
            if (
                len(now) > MAX_FILES
                or sum(entry.size for entry in now.values()) > self._disk_bytes + self._restored_bytes
            ):
                raise ValueError(f"There are over {MAX_FILES:,} of them, or they take more than disk_mb.")
            snapshot = Snapshot(directory=self.directory, wrote_outside=bool(report["wrote_outside"]))
            self._version = str(report["version"])
        except (InterpreterError, ValueError, TypeError, KeyError, AttributeError) as error:
            self._version = ""
            return Snapshot(lost=["the sandbox's files"], problem=str(error).strip().rpartition("\n")[2][:500])
        before, self._files = self._files, now
        snapshot.files = {name: now.get(name) for name in before | now if before.get(name) != now.get(name)}
        return snapshot

    def _entry(self, name: str, fields: Any) -> FileEntry:
        """The worker is not trusted, and these names will be written on the host."""
        entry = FileEntry(*fields)
        is_sound = _NAME.fullmatch(name) and all(type(each) is int for each in entry[:3]) and entry.size >= 0
        if stat.S_ISREG(entry.mode):
            is_whole = len(entry.chunks) == -(-entry.size // CHUNK_BYTES)
            is_sound = is_sound and is_whole and all(_DIGEST.fullmatch(each) for each in entry.chunks)
        elif stat.S_ISLNK(entry.mode):
            is_sound = is_sound and len(entry.chunks) == 1 and isinstance(entry.chunks[0], str)
        if not is_sound or type(entry.chunks) is not list:
            raise ValueError(f"The sandbox described {name[:200]!r} wrongly.")
        return entry

    def _checkpoint(self) -> Snapshot:
        if self._failure:  # each attempt would take as long, and undo the block's threads
            return Snapshot(lost=[self._failure])
        self.rescue, self._upload_seconds, started = None, 0.0, time.monotonic()
        try:
            match self._ask("save_checkpoint"):
                case {"checkpoint": dict(checkpoint), "lost": list(lost)}:
                    return Snapshot(checkpoint=checkpoint, lost=[str(each)[:200] for each in lost[:100]])
            raise InterpreterError("The sandbox sent none.")
        except InterpreterError as error:
            reason = f"the variables, of which no checkpoint could be taken ({str(error).splitlines()[-1][:200]})"
            self._failure = reason if error.rolled_back else ""
            return Snapshot(lost=[reason])
        finally:
            self._cost = time.monotonic() - started - self._upload_seconds  # what stays the same is not sent again

    # The worker's side of it.

    def answer(self, question: Any) -> Any:
        """What `HostBlobs` asks."""
        match question:
            case ["missing", list(digests)] if all(isinstance(each, str) for each in digests):
                self._upload_began = time.monotonic()
                return [each for each in digests if _DIGEST.fullmatch(each) and each not in self.blobs]
            case ["put", list(contents)]:
                for content in contents:
                    self._put(content)
                self._upload_seconds += time.monotonic() - self._upload_began
                return None
            case ["get", list(digests)]:
                return self._get(digests)
        raise SerializationError("The host was asked something that is not about blobs.")

    def _put(self, content: Any) -> None:
        try:
            data = binascii.a2b_base64(content)
        except (ValueError, TypeError) as error:
            raise SerializationError("A blob is not in base 64.") from error
        self._room -= max(len(data), 1024)
        if len(data) > CHUNK_BYTES or self._room < 0:
            raise SerializationError("The sandbox has sent more than its files and variables can amount to.")
        self.blobs.put(data)

    def _get(self, digests: list[Any]) -> list[str]:
        """As many as fit a frame with ease."""
        batch, size = [], 0
        for digest in digests:
            try:
                data = self.blobs.get(str(digest)[:64])
            except (KeyError, StoreError) as error:
                raise SerializationError(f"A blob is missing or damaged: {error}") from error
            batch.append(binascii.b2a_base64(data, newline=False).decode())
            if (size := size + len(data)) >= CHUNK_BYTES:
                break
        return batch
