"""One namespace, and blocks run in it as at a prompt."""

from __future__ import annotations

import builtins
import linecache
import sys
from _thread import get_ident
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import count, islice
from types import CodeType, FrameType, ModuleType
from typing import Any, Callable, NoReturn

from .awaits import TOOLS
from .rewrite import CALLEE, ENDING, compile_block
from .tools import FINISHED_CALLS, Tools
from .tracebacks import describe

MAX_CODE_LENGTH = 1_000_000
MAX_NAMES = 1000  # that a worker reports

_COROUTINE = 0x80
_block_numbers = count(1)


class BlockEnded(SystemExit):
    """Unwinds a block that is over. asyncio passes a SystemExit on, and a thread ends on one in silence."""


def is_authorized(module: str, patterns: Iterable[str]) -> bool:
    """ "a.b" allows a and a.b; "a.*" allows a and all below it; "*" allows everything."""
    parts = module.split(".")
    for pattern in patterns:
        allowed = pattern.split(".")
        if allowed[: len(parts)] == parts or (allowed[-1] == "*" and parts[: len(allowed) - 1] == allowed[:-1]):
            return True
    return module == "__future__"


class Interpreter:
    """Tools sit among the built-ins, so that a variable can hide one but never replace it."""

    def __init__(self, namespace: dict[str, Any], imports: Iterable[str]) -> None:
        self.namespace = namespace
        self.imports = sorted(set(imports))
        self._tools = Tools()
        self.tools = self._tools.functions
        self.imported: set[str] = set()
        self.importing: Callable[[str, Iterable[str]], AbstractContextManager[None]] = lambda *_: nullcontext()
        self.sources: dict[str, list[str]] = {}
        self.ending: list[Callable[[], None]] = []
        self.loop: Any = None
        self.thread = get_ident()
        self.block: tuple[CodeType | None, ...] = ()  # the latest
        self._filename = ""
        self._before: dict[str, int] = {}  # the names in the latest block, with the ids that their values had
        self.builtins = {**vars(builtins), "__import__": self._import, ENDING: self.ending, CALLEE: self._callee}
        self.builtins.update({TOOLS: self._tools, "help": self._tools.help})
        self._ending_threads: set[int] = set()
        namespace.update(__name__="__main__", __builtins__=self.builtins)

    def add_tool(self, name: str, function: Callable[..., Any], described: Mapping[str, Any] | None = None) -> None:
        self.builtins[name] = self._tools.add(name, function, described or {})

    def after_fork(self) -> None:
        """The copy has none of the threads, and must not share the event loop."""
        self.loop = None
        self._tools.after_fork()

    def variable_names(self) -> list[str]:
        return [name for name in list(self.namespace) if isinstance(name, str) and not name.startswith("__")]

    def compile(self, source: str) -> tuple[CodeType | None, CodeType | None]:
        if len(source) > MAX_CODE_LENGTH:
            raise ValueError(f"The block is longer than {MAX_CODE_LENGTH:,} characters: split it.")
        names = (f"<block {number}>" for number in _block_numbers)
        self._filename = filename = next(name for name in names if name not in self.sources)
        self.remember(filename, source)
        return compile_block(source, filename, self.tools)

    def remember(self, filename: str, source: str) -> None:
        """Keep a block's lines for tracebacks, `inspect` and warnings."""
        lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        self.sources[filename] = lines = [line + "\n" for line in lines]
        linecache.cache[filename] = (len(source), None, lines, filename)

    def all_code(self) -> str:
        return "".join(line for lines in self.sources.values() for line in lines)

    def adopt(self, imported: Iterable[str], sources: dict[str, list[str]]) -> None:
        """Go on from another interpreter's blocks, whose functions are now in the namespace."""
        self.imported.update(imported)
        for filename in sources.keys() - self.sources.keys():
            self.remember(filename, "".join(sources[filename])[:-1])

    def run(self, statements: CodeType | None, expression: CodeType | None) -> Any:
        """The final expression's value, or None if `end` was called. Raises whatever the code raises."""
        self.thread = get_ident()
        self.ending.clear()
        self._ending_threads.clear()
        self._tools.begin_block()
        self.block = statements, expression
        names = (name for code in self.block if code for name in code.co_names)
        self._before = {name: id(self.namespace.get(name, self)) for name in names}
        self.namespace["__builtins__"] = self.builtins
        try:
            try:
                self._evaluate(statements)
                value = self._evaluate(expression)
            except Exception as error:
                self._keep_finished_calls(error)
                raise
            self._tools.wait_for_awaited_calls()
            return value
        except BaseException:
            if self.ending:
                return None
            raise
        finally:
            for name in self.tools.keys() & self.namespace.keys():
                if callable(self.namespace[name]):
                    del self.namespace[name]

    def names_in_block(self) -> list[str]:
        """Those at the top level of the latest block, whether or not they are variables."""
        return list(self._before)

    def assigned(self) -> dict[str, str]:
        """The variables that the latest block has set, each with the name of its type."""
        values = ((name, self.namespace.get(name, self), before) for name, before in self._before.items())
        new = ((name, value) for name, value, before in values if value is not self and id(value) != before)
        return dict(islice(((name, type(value).__name__) for name, value in new if type(value) is not ModuleType), 50))

    def end(self) -> NoReturn:
        """End the running block, whatever it catches."""
        self.mark_ended()
        raise BlockEnded

    def mark_ended(self) -> None:
        """From now on, each handler in the block raises `BlockEnded` again."""
        self._ending_threads.update((self.thread, get_ident()))

        def raise_again() -> None:
            if get_ident() in self._ending_threads:
                raise BlockEnded

        self.ending[:] = [raise_again]

    def is_running(self, frame: FrameType | None) -> bool:
        """Whether this frame, or one that called it, is the model's code or its event loop."""
        while frame and frame.f_code is not self._evaluate.__code__:
            frame = frame.f_back
        return frame is not None

    def runs_on_another_thread(self) -> bool:
        """Whether a thread other than the block's own is inside the code. A library's idle pool is not."""
        for thread, frame in sys._current_frames().items():
            current: Any = None if thread == self.thread else frame
            while current and current.f_globals is not self.namespace:
                current = current.f_back
            if current:
                return True
        return False

    def describe(self, error: BaseException) -> str:
        return describe(error, self.sources, self._filename)

    def close(self) -> None:
        for filename in self.sources:
            linecache.cache.pop(filename, None)
        if self.loop and not self.loop.is_running():
            self.loop.close()

    def _keep_finished_calls(self, error: Exception) -> None:
        self._tools.wait_for_awaited_calls()
        if self._tools.one_has_failed and self._tools.finished:
            self.namespace[FINISHED_CALLS] = self._tools.finished
            note = (
                f"Of the calls that overlapped, {len(self._tools.finished)} succeeded and need not be made again. "
                f"The list {FINISHED_CALLS} has a dict for each, with its tool, args, kwargs and result."
            )
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]

    def _evaluate(self, code: CodeType | None) -> Any:
        if code is None:
            return None
        value = eval(code, self.namespace)
        return self._await(value) if code.co_flags & _COROUTINE else value

    def _await(self, coroutine: Any) -> Any:
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        # A host that runs blocks on its own thread may be inside its own loop.
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(None)
        earlier = asyncio.all_tasks(self.loop)
        try:
            return self.loop.run_until_complete(coroutine)
        except BaseException as error:
            if isinstance(error, Exception):
                self._tools.wait_for_awaited_calls()
            for task in asyncio.all_tasks(self.loop) - earlier:  # or they would make their calls in a later block
                task.cancel()
            raise
        finally:
            asyncio._set_running_loop(outer)

    def _callee(self, name: str, value: Any) -> Any:
        return value if callable(value) and name != "final_answer" else self.tools.get(name, value)

    def _import(self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = None, level: int = 0) -> Any:
        # C code imports through its caller's built-ins too, with an empty `fromlist`, which no statement passes.
        from_library = globals is locals is sys._getframe(1).f_globals and fromlist in ([], ())
        if not (from_library or level or is_authorized(name, self.imports)):
            allowed = ", ".join(self.imports) or "none"
            raise ImportError(f"Import of {name} is not allowed. Authorized imports: {allowed}.", name=name)
        self.imported.add(name)
        with nullcontext() if from_library or level else self.importing(name, fromlist or ()):
            return builtins.__import__(name, globals, locals, fromlist, level)
