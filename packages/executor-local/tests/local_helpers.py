import os
import sys
import time

import psutil
import pytest

from ferrule_executor_local import LocalPythonExecutor

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's confinement, supervision or file names")
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals, symbolic links or a POSIX shell")


def lacking(**features):
    """The executor as it is on a kernel with only these features."""

    class OlderKernel(LocalPythonExecutor):
        _features = features

    return OlderKernel


class WithoutFork(LocalPythonExecutor):
    forks = False


def attempt(executor, source):
    """The name of the `OSError` that the code raises, or "done"."""
    body = source.replace("\n", "\n    ")
    return executor(f"try:\n    {body}\n    r = 'done'\nexcept OSError as e:\n    r = type(e).__name__\nr").output


def sandbox_processes(executor):
    """The supervisor and everything below it."""
    supervisor = psutil.Process(executor("__import__('os').getppid()").output)
    return [supervisor, *supervisor.children(recursive=True)]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def cases(by_name, marks):
    """Parameters, of which some have a mark."""
    rows = {name: row if isinstance(row, tuple) else (row,) for name, row in by_name.items()}
    return [pytest.param(*row, id=name, marks=marks.get(name, ())) for name, row in rows.items()]
