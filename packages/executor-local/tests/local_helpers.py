import time

import psutil

from ferrule_executor_local import LocalPythonExecutor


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
