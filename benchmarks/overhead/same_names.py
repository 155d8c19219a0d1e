"""The work for Ferrule and for smolagents, which differ only in the module that they are imported from."""

import time
from collections.abc import Callable
from itertools import count
from types import ModuleType
from typing import Any


def add_one(number: int) -> int:
    """Add one to a number.

    Args:
        number: Where to start.
    """
    return number + 1


class Runs:
    def __init__(self, library: ModuleType) -> None:
        self.library = library

    def tool_run(self, steps: int, on_request: Callable[[], None] = lambda: None) -> Callable[[], Any]:
        models = self.library.models

        def reply(step: int, last: str) -> dict[str, Any]:
            on_request()
            number = int(last.split()[-1]) if step else 0
            name, parameter = ("add_one", "number") if step < steps else ("final_answer", "answer")
            function = models.ChatMessageToolCallFunction({parameter: number}, name)
            return {"tool_calls": [models.ChatMessageToolCall(function, f"call_{step}", "function")]}

        return self._run(self.library.ToolCallingAgent, reply, steps)

    def code_run(self, steps: int, delay: float = 0.0, first_line: str = "") -> Callable[[], Any]:
        def reply(step: int, last: str) -> dict[str, Any]:
            if delay:
                time.sleep(delay)
            block = f"x = add_one({'x' if step else 0})\nprint(x)" if step < steps else "final_answer(x)"
            return {"content": f"<code>\n{'' if step else first_line}{block}\n</code>"}

        return self._run(self.library.CodeAgent, reply, steps)

    def _run(self, agent_class: Any, reply: Callable[[int, str], dict[str, Any]], steps: int) -> Callable[[], Any]:
        library, numbers = self.library, count()

        class Scripted(library.Model):
            def generate(self, messages: list[Any], **_: Any) -> Any:
                fields = reply(next(numbers), messages[-1].content[0]["text"])
                return library.ChatMessage("assistant", token_usage=library.TokenUsage(10, 5), **fields)

        agent = agent_class([library.tool(add_one)], Scripted(), max_steps=steps + 1, verbosity_level=-1)
        return lambda: agent.run("Count.")
