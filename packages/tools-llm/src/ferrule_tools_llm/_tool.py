"""The tool `llm`, and its limit on calls."""

import json
import threading
from importlib.resources import files
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.models import Model, load_model
from ferrule.policy import site_policy
from ferrule.runs import Run, current_run, idempotency_key
from ferrule.tools import Tool
from ferrule.utils import require_count
from ferrule_tools_llm._ask import Question
from ferrule_tools_llm._types import Output, output_of

_REMEMBERED_CALLS = 128  # more than are under way at once; a longer list would be stored with every record
_counting = threading.Lock()


class LLMTool(Tool):
    """Lets an agent ask a model about a piece of data, apart from its conversation. `tools=["llm"]` is the same.

    Args:
        model: A `Model`, or "name:id". By default, the agent's own.
        max_calls: For each task, together with its sub-agents and across resumes. None leaves only the run's budget.
    """

    name = "llm"
    inputs = {
        "prompt": {"type": "string", "description": "The instruction, with all the text that it is about."},
        "output_type": {
            "type": "any",
            "description": "The answer's JSON Schema or, in Python code, a type such as int, list[str] or a dataclass. "
            "Leave it out for text.",
            "nullable": True,
        },
    }
    output_type = "any"
    concurrent = idempotent = read_only = True
    code_wrapper = files("ferrule_tools_llm").joinpath("_types.py").read_text(encoding="utf-8")

    def __init__(self, model: Model | str | None = None, max_calls: int | None = 50) -> None:
        super().__init__()
        if max_calls is not None:
            require_count("max_calls", max_calls)
        self.model, self.max_calls = load_model(model) if isinstance(model, str) else model, max_calls
        if self.model is not None:
            if isinstance(self.model, type) or not hasattr(self.model, "generate"):
                raise ConfigurationError(f'model must be a Model or a "name:id", not {type(model).__name__}.')
            site_policy().check_model(self.model)
        self.description = (
            "Ask a language model to read, classify or summarize text, such as one piece of a document that is too "
            "long to look at. It sees only the prompt, and has no tools. Calls can run in parallel."
        ) + (f" A task may make {max_calls:,} calls." if max_calls else "")

    def forward(self, prompt: str, output_type: Any = None) -> Any:
        question = Question(prompt, _output(output_type))
        if run := current_run.get():
            self._count_call(run)
        return question.ask(self.model)

    def _count_call(self, run: Run) -> None:
        """A call that a resumed run makes again has been counted already."""
        if self.max_calls is None:
            return
        while run.manager:
            run = run.manager
        key = (idempotency_key() or "")[:12]
        with _counting:
            state = run.plugin_state(f"tools-llm:{self.name}")
            task, count, latest = state.get("calls", (None, 0, []))
            if task != run.nonce:
                count, latest = 0, []
            if key and key in latest:
                return
            if count >= self.max_calls:
                raise RuntimeError(
                    f"This task has made all of its {self.max_calls:,} calls (max_calls): go on without."
                )
            # One assignment, since another thread may be storing the state.
            state["calls"] = [run.nonce, count + 1, [*latest, key][-_REMEMBERED_CALLS:]]


def _output(output_type: Any) -> Output | None:
    if isinstance(output_type, str) and output_type.lstrip().startswith("{"):  # as some providers pass an object
        output_type = json.loads(output_type)
    if isinstance(output_type, dict):  # writing out its references could take any time, so only the sandbox does that
        return Output(output_type, lambda value: value)
    return None if output_type in (None, str) else output_of(output_type)
