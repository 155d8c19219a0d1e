"""One question to a model, within the caller's run."""

from typing import Any, TypeVar, overload

from ferrule.errors import ConfigurationError
from ferrule.messages import ChatMessage, MessageRole
from ferrule.models import Model, ModelRequest
from ferrule.runs import ask_model, current_run
from ferrule.utils import truncate_content, without_thinking
from ferrule_tools_llm._types import Output, output_of

T = TypeVar("T")


@overload
def ask_llm(prompt: str, output_type: None = None, *, model: Model | None = None) -> str: ...
@overload
def ask_llm(prompt: str, output_type: type[T], *, model: Model | None = None) -> T: ...
@overload
def ask_llm(prompt: str, output_type: Any, *, model: Model | None = None) -> Any: ...
def ask_llm(prompt: str, output_type: Any = None, *, model: Model | None = None) -> Any:
    """From inside a tool, ask a model with no tools and no history. The run counts, traces and records the request.

    Args:
        output_type: A type or a JSON Schema. A reply that does not fit is asked for once more, then is a `ValueError`.
        model: By default, that of the agent whose tool this is.
    """
    return Question(prompt, None if output_type in (None, str) else output_of(output_type)).ask(model)


class Question:
    """Checked when it is made, so that a wrong one costs nothing."""

    def __init__(self, prompt: str, output: Output | None) -> None:
        if not isinstance(prompt, str) or not prompt.strip():
            raise ValueError(f"The prompt must be a string that says what to do, not {prompt!r:.80}.")
        self._prompt, self._output = prompt, output
        if output:
            from ferrule_tools_llm._replies import JsonReader  # jsonschema is slow to import

            self._reader = JsonReader(output.schema)

    def ask(self, model: Model | None) -> Any:
        if self._output is None:
            return _reply_to(model, self._prompt)
        prompt = f"{self._prompt}\n\n{self._reader.instruction}"
        reply = _reply_to(model, prompt)
        try:
            return self._output.build(self._reader.read(reply))
        except ValueError as error:
            # Without the first reply, so that what fitted the context still does.
            reply = _reply_to(model, f"{prompt}\nAn earlier reply was refused: {error}.")
        try:
            return self._output.build(self._reader.read(reply))
        except ValueError as error:
            shown = truncate_content(reply, 300)
            raise ValueError(f"Twice the model's reply did not fit output_type: {error}. It wrote: {shown}") from error


def _reply_to(model: Model | None, prompt: str) -> str:
    if (run := current_run.get()) is None:
        raise ConfigurationError("There is no run to count this model call in: make it from a tool of a running agent.")
    if (model := model or getattr(run.agent, "model", None)) is None:
        raise ConfigurationError(f"{type(run.agent).__name__} has no model of its own to ask: give one as model=.")
    reply = ask_model(ModelRequest(model, [ChatMessage.of(MessageRole.USER, prompt)]))
    if reply.finish_reason == "length":
        raise ValueError("The model's reply was cut off at its token limit: ask for a shorter one.")
    return without_thinking(reply.text).strip()
