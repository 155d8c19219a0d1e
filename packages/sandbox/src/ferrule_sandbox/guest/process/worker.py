"""The process that holds the namespace. It obeys the host's commands, one at a time, until the wire closes."""

from __future__ import annotations

import os
import signal
import sys
from _thread import _count, allocate_lock, get_ident
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from time import process_time
from types import FrameType, ModuleType
from typing import Any, NoReturn

from ..checkpoint import is_fork_unsafe
from ..codec import Placeholder
from ..interpreter import MAX_NAMES, BlockEnded, Interpreter, figures, services
from ..interpreter.plain import is_plain
from ..interpreter.proxies import Handle, WorkerCodec, host_exception
from ..interpreter.refusals import explanation
from ..prints import shorten
from ..replay.recorder import Recorder
from ..replay.replayer import Replayer
from ..state import State
from ..wire import LineBuffer, SerializationError, dump_json, pack, unpack, write_all
from .calls import OpenCalls
from .redo import NO_FORK, Backlog, silenced
from .snapshots import Snapshots


class Worker:
    """Whoever holds `_turn` may speak on the wire. The main thread holds it between blocks.

    The thread that asks for outcomes would take it again and again, so others queue up by holding `_next_turn`.
    """

    def __init__(self, settings: dict[str, Any], inbound: int, outbound: int, wake: int | None = None) -> None:
        self._main = ModuleType("__main__")
        self._settings = {
            **settings,
            "environ": dict(os.environ),
            "sys.path": list(sys.path),
        }  # before code changes them
        self._given: dict[str, Any] = {}
        self._inbound, self._outbound = inbound, outbound
        self._interpreter = Interpreter(vars(self._main), settings["imports"])
        self._codec = WorkerCodec(self._call_host, partial(self._ask_host, "bulk"), settings)
        self._snapshots = None if wake is None else Snapshots(wake, outbound)
        self._recorder = Recorder(self._store_entries, self._give_up)
        self._lines, self._backlog = LineBuffer(), Backlog()
        self._turn = allocate_lock()
        self._turn.acquire()
        self._next_turn, self._calls = allocate_lock(), OpenCalls(self._take_turn)
        self._holder: int | None = get_ident()  # of the turn, between blocks
        self._pid = os.getpid()
        self._names: list[str] = []
        self._streams = sys.stdout, sys.stderr

    @cached_property
    def _state(self) -> State:
        return State(self._interpreter, self._settings, self._given, partial(self._ask_host, "blobs"))

    @cached_property
    def _replayer(self) -> Replayer:
        state, self._backlog.needs_snapshot = self._state, True  # it draws a seed
        return Replayer(self._recorder, self._settings, self._interpreter, state.tree, state.blobs, state.masks)

    def serve(self, takes_over: bool = False) -> NoReturn:
        """If it `takes_over` from one that was killed, that one's backlog comes first."""
        sys.modules["__main__"] = self._main
        if hasattr(signal, "pthread_kill"):
            signal.signal(signal.SIGUSR2, self._end_main_thread)
        if takes_over:
            self._redo()
            self._prepare_rollback()
        while True:
            self.serve_one()
            self._prepare_rollback()

    def serve_one(self) -> None:
        _, command = self._receive()
        if self._snapshots:
            self._snapshots.drop_older()
        write_all(self._outbound, self._obey(command))

    def _prepare_rollback(self) -> None:
        if not self._snapshots:
            return
        if self._backlog.can_be_redone:
            write_all(self._outbound, pack("ready", NO_FORK))
            return
        while self._snapshots.take():
            self._pid = os.getpid()
            self._next_turn, self._calls = allocate_lock(), self._calls.without_threads()
            self._interpreter.after_fork()
            self._redo()
        self._backlog.clear()
        write_all(self._outbound, pack("ready", self._snapshots.latest))

    def _redo(self) -> None:
        with silenced(1, 2, self._outbound):
            while (frame := self._receive())[0] == "command":
                self._obey({key: value for key, value in frame[1].items() if key not in ("tape", "watch")})

    def _obey(self, command: dict[str, Any]) -> bytes:
        """The result frame. A result that is too large for one is replaced by its "text"."""
        result: dict[str, Any] = {}
        try:
            self._define(command)
            if "code" in command:
                self._run(command, result)
            else:
                result["value"] = self._perform(*command["service"])
        except BaseException as error:
            result["error"] = self._interpreter.describe(error) + explanation(error, self._settings)
            self._backlog.needs_snapshot |= isinstance(error, RecursionError)  # a redo begins deeper in the stack
            if isinstance(error, MemoryError):
                limit = self._settings["memory_mb"]
                self._give_up(f"{result['error']}\nThe code ran out of memory (the limit is {limit} MB).")
        self._interpreter.ending.clear()
        self._backlog.is_plain = self._backlog.is_plain and is_plain(self._interpreter)
        self._backlog.needs_snapshot |= "service" in command
        if "code" in command and (hints := self._hints(command, result)):
            result["hints"] = hints
        names = [name[:200] for name in self._interpreter.variable_names()[-MAX_NAMES:]]
        if names != self._names:
            result["names"] = self._names = names
        try:
            return pack("result", result)
        except SerializationError as error:
            if text := result.get("text"):
                result["value"] = self._codec.encode(Placeholder("object", text))
            else:
                result.update(value=None, error=str(error))
            return pack("result", result)

    def _hints(self, command: dict[str, Any], result: dict[str, Any]) -> list[str]:
        """What tells the host, after a block, whether to ask for more."""
        hints = {
            "changed": command.get("watch") and self._state.may_have_changed(),
            "figures": figures.shown,
            "fork_unsafe": self._snapshots and is_fork_unsafe(),
        }
        return [name for name, holds in hints.items() if holds] + (self._replayer.hints() if "tape" in result else [])

    def _perform(self, service: str, *args: Any) -> Any:
        """The encoded result."""
        if service in ("load_checkpoint", "call_function"):
            self._backlog.is_plain = False
        if service == "load_checkpoint":
            self._replayer  # noqa: B018  It seeds `random`, so it must not come later.
        if service == "restore_files" and "_replayer" in vars(self):
            self._replayer.before_restoring(args[0])
        if service == "call_function":
            self._state.before_work()
        if service in State.SERVICES:
            return getattr(self._state, service)(*args)
        return self._codec.encode(services.perform(self._interpreter, service, *args))

    def _define(self, command: dict[str, Any]) -> None:
        for name, described in command.get("tools", {}).items():
            self._interpreter.add_tool(name, partial(self._call_tool, name), described)
            self._backlog.is_plain &= not described.get("wrapper")
        for name in command.get("forget", ()):
            self._interpreter.namespace.pop(name, None)
            self._given.pop(name, None)
        for name, tree in command.get("variables", {}).items():
            value = self._interpreter.namespace[name] = self._codec.decode(tree)
            self._given[name] = value if isinstance(value, Handle) else None

    def _run(self, command: dict[str, Any], result: dict[str, Any]) -> None:
        figures.shown.clear()
        self._interpreter.imports = command.get("imports", self._interpreter.imports)
        code = self._interpreter.compile(command["code"])
        if command.get("watch"):
            self._state.before_work()
        if "tape" in command:
            self._recorder.begin(*command["tape"])
            self._replayer.begin(command["code"])
            if self._recorder.has_blobs:
                self._state.expect_checkpoints()
        self._holder = None
        self._turn.release()
        try:
            value = self._interpreter.run(*code)
            if value is not None and not self._interpreter.ending:
                self._encode_output(value, result)
            elif assigned := self._interpreter.assigned():
                result["assigned"] = assigned
        finally:
            if os.getpid() != self._pid:  # the code forked, and its child ran to the end of the block
                os._exit(0)
            self._flush_streams()
            with self._next_turn:
                self._turn.acquire()
            while self._calls.are_with_the_host:  # the code has left threads behind
                self._exchange_calls([])
            self._holder = get_ident()
            if self._recorder.active:
                self._recorder.stop()
                if differing := self._replayer.end():
                    result["differing"] = differing
                result["tape"] = self._recorder.take()

    def _encode_output(self, value: Any, result: dict[str, Any]) -> None:
        """A block does not fail because its last expression cannot be copied: the host gets its text instead."""
        try:
            result["value"] = tree = self._codec.encode_last_value(value)
        except Exception:
            result["value"] = self._codec.encode(Placeholder(type(value).__name__, self._text_of(value)))
            return
        may_be_too_large = isinstance(tree, (list, dict)) or (isinstance(tree, str) and len(tree) >= 100_000)
        if may_be_too_large:
            result["text"] = self._text_of(value, brief=True)

    def _text_of(self, value: Any, brief: bool = False) -> str:
        import reprlib

        is_large = isinstance(value, (list, tuple, dict, set, str, bytes)) and (brief or len(value) > 10_000)
        try:
            return shorten(reprlib.repr(value) if is_large else repr(value), 20_000)
        except Exception:
            return f"<{type(value).__name__}>"

    def _flush_streams(self) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        sys.stdout, sys.stderr = self._streams

    def _call_tool(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_host(["tool", name], args, kwargs)

    def _call_host(self, target: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if os.getpid() != self._pid:
            raise RuntimeError("Tools cannot be called from a child process: use a thread.")
        text = dump_json([target, self._codec.encode([list(args), kwargs])])
        may_race = self._recorder.active and get_ident() != self._interpreter.thread
        if self._recorder.active and not may_race:
            self._replayer.overlaps.note_own_call()
        verb, body = self._replayer.overlaps.make(text, self._calls.make) if may_race else self._calls.make(text)
        if verb == "finish":
            self._interpreter.end()
        if verb == "raise":
            raise host_exception(*body)
        return self._codec.decode(body)

    def _take_turn(self) -> None:
        with self._next_turn:  # lets whoever waits go first
            pass
        with self._turn:
            if self._interpreter.ending:
                self._calls.settle_all(["finish", None])
            elif not self._calls.are_settled:
                self._exchange_calls(self._calls.take_unsent())

    def _exchange_calls(self, new: list[str]) -> None:
        if new and self._recorder.active:
            self._replayer.before_call(new[0])
        rest = dump_json([self._recorder.take(), bool(_count()), process_time()])
        write_all(self._outbound, f'["calls",[[{",".join(new)}],{rest[1:]}]\n'.encode())
        verb, body = self._receive()
        while verb == "service":
            write_all(self._outbound, self._serve_within_call(body))
            verb, body = self._receive()
        if verb == "finish":
            self._finish()
        else:
            self._calls.settle(body)

    def _serve_within_call(self, service: list[Any]) -> bytes:
        """For the tool that the code is waiting for. The host records what comes of it, so the recorder must not."""
        self._holder, was_active, self._recorder.active = get_ident(), self._recorder.active, False
        try:
            return pack("served", {"value": self._perform(*service)})
        except Exception as error:
            return pack("served", {"error": self._interpreter.describe(error)})
        finally:
            self._holder, self._recorder.active = None, was_active

    def _ask_host(self, topic: str, question: Any) -> Any:
        """For the worker's own needs. Unlike a call, it is neither reviewed nor recorded."""
        with self._speaking():
            write_all(self._outbound, pack("ask", [topic, question]))
            verb, body = self._receive()
        if verb == "raise":
            raise host_exception(*body)
        return body

    @contextmanager
    def _speaking(self) -> Iterator[None]:
        if os.getpid() != self._pid:
            raise RuntimeError("A child process cannot reach the host.")
        if self._holder == get_ident():
            yield
        else:
            with self._next_turn, self._turn:
                yield

    def _finish(self) -> None:
        self._interpreter.mark_ended()
        self._calls.settle_all(["finish", None])
        if get_ident() != self._interpreter.thread and hasattr(signal, "pthread_kill"):
            signal.pthread_kill(self._interpreter.thread, signal.SIGUSR2)

    def _end_main_thread(self, number: int, frame: FrameType | None) -> None:
        if self._interpreter.ending and self._interpreter.is_running(frame):
            raise BlockEnded

    def _store_entries(self) -> None:
        with self._speaking():
            write_all(self._outbound, pack("tape", self._recorder.take()))
            self._receive()

    def _give_up(self, reason: str) -> NoReturn:
        """Ask to be replaced by the snapshot."""
        write_all(self._outbound, pack("stop", reason))
        os._exit(1)

    def _receive(self) -> tuple[str, Any]:
        line = self._lines.read_line(self._inbound)
        if not line:
            os._exit(0)
        self._backlog.note(line)
        return unpack(line)
