from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from same_names import Runs

import ferrule

tool_run, code_run = Runs(ferrule).tool_run, Runs(ferrule).code_run


@contextmanager
def sandbox(**tools: Callable[..., Any]) -> Iterator[Callable[[str], Any]]:
    with ferrule.LocalPythonExecutor(["pandas"], require_confinement=True) as executor:
        executor.send_tools(tools)
        yield lambda source: executor(source).output
