"""Python as a tool, for agents that act by JSON calls."""

from collections.abc import Iterable
from typing import Any

from ferrule.errors import InterpreterError
from ferrule.policy import site_policy
from ferrule.tools import Tool
from ferrule_executor_local._executor import LocalPythonExecutor
from ferrule_sandbox import options


class PythonInterpreterTool(Tool):
    """A tool that runs Python in a new sandbox for each call. `authorized_imports` adds to the basic modules."""

    name = "python_interpreter"
    description = "Run Python and return what it prints and the value of its last line. Nothing is kept between calls."
    output_type = "string"
    concurrent = True

    def __init__(
        self,
        *args: Any,
        authorized_imports: Iterable[str] | None = None,
        timeout_seconds: float | None = 30,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.authorized_imports = options.authorized_imports(authorized_imports)
        self.timeout_seconds = options.seconds("timeout_seconds", timeout_seconds)
        allowed = "any module" if "*" in self.authorized_imports else ", ".join(self.authorized_imports)
        self.inputs = {"code": {"type": "string", "description": f"The Python code. It may import: {allowed}."}}

    def forward(self, code: str) -> str:
        settings = {"timeout_seconds": self.timeout_seconds, **site_policy().executor_options("local", {})}
        with LocalPythonExecutor(self.authorized_imports, **settings) as executor:
            try:
                result = executor(code)
            except InterpreterError as error:
                if error.logs:
                    raise type(error)(f"{error}\nIt had printed:\n{error.logs}", logs=error.logs) from error
                raise
        return f"Stdout:\n{result.logs}\nOutput: {result.output}"
