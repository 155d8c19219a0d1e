"""The tools that need no plugin. The other default tools resolve here when their plugin is installed."""

from collections.abc import Iterator, Mapping
from typing import Any

from ferrule._util.text import printable
from ferrule.registry import Registry
from ferrule.registry._catalog import lazy_attributes
from ferrule.tools import Tool

__all__ = ["TOOL_MAPPING", "AskUserTool", "CodeActionTool", "FinalAnswerTool", "UserInputTool"]
__getattr__ = lazy_attributes(__name__)


class FinalAnswerTool(Tool):
    """The tool that the model calls to end the run with its answer."""

    name = "final_answer"
    description = "Give the answer to the task, which ends it."
    inputs = {"answer": {"type": "any", "description": "The answer."}}
    output_type = "any"
    idempotent = True

    def forward(self, answer: Any) -> Any:
        return answer


class CodeActionTool(Tool):
    """What a code agent offers a model in the native action format. Only its schema is used."""

    name = "python_interpreter"
    description = "Run a block of Python in the persistent interpreter, and get what it printed."
    inputs = {"code": {"type": "string", "description": "The source code."}}
    output_type = "string"


class UserInputTool(Tool):
    """Asks the user a question on the terminal."""

    name = "user_input"
    description = "Ask the user a question and wait for the reply."
    inputs = {"question": {"type": "string", "description": "What to ask."}}
    output_type = "string"
    idempotent, read_only, concurrent = True, True, False

    def forward(self, question: str) -> str:
        return input(f"{printable(question)}\n> ")


class AskUserTool(UserInputTool):
    """Asks the user a question through the approver. Without one, the run pauses until `resume(answer=...)`."""

    name = "ask_user"


class _BaseTools(Mapping[str, Any]):
    """The classes that `add_base_tools=True` adds, each imported when it is looked up."""

    NAMES = ("python_interpreter", "web_search", "visit_webpage")

    def __getitem__(self, name: str) -> Any:
        if name not in self.NAMES:
            raise KeyError(name)
        return Registry("tool").resolve(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.NAMES)

    def __len__(self) -> int:
        return len(self.NAMES)


TOOL_MAPPING = _BaseTools()
