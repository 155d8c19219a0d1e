from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import smolagents
from same_names import Runs

tool_run, code_run = Runs(smolagents).tool_run, Runs(smolagents).code_run


@contextmanager
def sandbox(**tools: Callable[..., Any]) -> Iterator[Callable[[str], Any]]:
    executor = smolagents.LocalPythonExecutor(["pandas"])
    executor.send_tools(tools)
    yield lambda source: executor(source).output
