"""The five tools, whose docstrings the model reads. Each only describes a call, which the sandbox's worker makes."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

from ferrule.executors import SandboxCall
from ferrule.tools import FunctionTool, Tool, ToolPack


class FileTools(ToolPack):
    """The tools `read_file`, `search_files`, `edit_file`, `write_file` and `run_shell`, as one item of `tools`.

    They work in the sandbox's directory, under its confinement and limits. `tools=["files"]` is the same.
    """

    def __iter__(self) -> Iterator[Tool]:
        for function in (read_file, search_files, edit_file, write_file, run_shell):
            read_only = function in (read_file, search_files)
            yield FunctionTool(function, in_sandbox=True, read_only=read_only, output_type="string", output_schema=None)


def read_file(path: str, start: int = 1, end: int | None = None) -> Any:
    """Show lines of a text file, each after its number and a tab. A long file comes in parts.

    Args:
        path: The file, from the working directory.
        start: The first line, counted from 1.
        end: The last line.
    """
    return _call("_files", "read_file", path=path, start=start, end=end)


def search_files(pattern: str, path: str = ".", glob: str = "*") -> Any:
    """Find the lines of text files that match a pattern, as file:line:text.

    Args:
        pattern: A Python regular expression. Start it with (?i) to ignore case.
        path: The directory or file to search.
        glob: Which files to search, such as *.py.
    """
    return _call("_files", "search_files", pattern=pattern, path=path, glob=glob)


def edit_file(path: str, old: str, new: str, replace_all: bool = False) -> Any:
    """Replace a piece of a text file.

    Args:
        path: The file, from the working directory.
        old: The exact text, with its indentation and without line numbers. It must occur just once.
        new: The text to put in its place.
        replace_all: Replace it everywhere, however often it occurs.
    """
    return _call("_files", "edit_file", path=path, old=old, new=new, replace_all=replace_all)


def write_file(path: str, content: str) -> Any:
    """Create a text file and its directories, or replace a whole file.

    Args:
        path: The file, from the working directory.
        content: All of its text.
    """
    return _call("_files", "write_file", path=path, content=content)


def run_shell(command: str, timeout: float | None = None) -> Any:
    """Run a shell command, and return its output and exit status. Long output loses its middle.

    Each call starts a new shell in the working directory, with no input. Background jobs end with it.

    Args:
        command: One or more lines of shell.
        timeout: Seconds after which to stop it.
    """
    return _call("_shell", "run_shell", command=command, timeout=timeout)


def _call(module: str, function: str, **arguments: Any) -> SandboxCall:
    return SandboxCall(_source(module), function, arguments)


@cache
def _source(module: str) -> str:
    return files("ferrule_tools_files").joinpath(f"{module}.py").read_text(encoding="utf-8")
