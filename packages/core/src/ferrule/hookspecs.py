"""The hooks that a plugin may implement. An implementation takes only the arguments that it needs.

`register_*` hooks are called for every installed plugin. The others run for agents that list the plugin in `plugins=`,
and for their sub-agents, in that order. Apart from the two that are generators, they may be `async def`.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import pluggy

if TYPE_CHECKING:
    from ferrule.approvals import ActionRequest, Verdict
    from ferrule.events import Event, ToolCall
    from ferrule.executors import PythonExecutor
    from ferrule.memory import ActionStep
    from ferrule.messages import ChatMessage
    from ferrule.models import ModelRequest
    from ferrule.tools import Tool, ToolRequest

__all__ = ["Factories", "hookimpl", "hookspec"]

hookspec = pluggy.HookspecMarker("ferrule")
hookimpl = pluggy.HookimplMarker("ferrule")

Factories: TypeAlias = Mapping[str, Callable[..., Any] | str]
"""Names, and what builds each: a callable, or a "module:attribute" that is imported when the name is used."""

Middleware: TypeAlias = Generator[Any, Any, Any]


@hookspec
def register_models() -> Factories | None:
    """Offer models. For "name:id" the factory is called with `model_id=id`."""


@hookspec
def register_executors() -> Factories | None:
    """Offer places to run code; see `PythonExecutor`."""


@hookspec
def register_tools() -> Factories | None:
    """Offer tools. A factory returns a tool or a list of them; a `Tool` may stand in for its factory."""


@hookspec
def register_stores() -> Factories | None:
    """Offer run stores, by URL scheme. The factory is called with the URL."""


@hookspec
def register_runners() -> Factories | None:
    """Offer ways to run a batch of tasks."""


@hookspec
def register_agents() -> Factories | None:
    """Offer kinds of agent, for the `type` key of a config file."""


@hookspec
def register_compactors() -> Factories | None:
    """Offer ways to shorten a history, for `context_strategy=`. Each is a function of a `ferrule.context.History`."""


@hookspec
def register_commands() -> Factories | None:
    """Offer subcommands of `ferrule`.

    Each is a function that adds its arguments to the `argparse.ArgumentParser` that it is given, and returns a function
    from the parsed arguments to the exit code. The first line of its docstring is its help.
    """


@hookspec
def register_hookspecs() -> object:
    """Define hooks of your own: return a module or a class whose functions are marked with `@hookspec`.

    Call one with `Run.call_hook`. One that is named `register_KINDs` offers names, which `Registry("KIND")` finds.
    """


@hookspec
def prepare_executor(executor: PythonExecutor, agent: Any, run: Any) -> None:
    """Set up a code agent's executor at the start of each run, before any code is run or replayed."""


@hookspec
def provide_tools(step_number: int, agent: Any, run: Any) -> Any:
    """Return further tools for the coming step, in any form that `tools=` takes."""


@hookspec
def provide_instructions(step_number: int, agent: Any, run: Any) -> str | None:
    """Return further instructions for the coming step."""


@hookspec
def defer_tools(tools: Mapping[str, Tool], agent: Any, run: Any) -> Iterable[str] | None:
    """Return the names of those tools that the model may call, but is not told of."""


@hookspec
def resolve_tool_call(call: ToolCall, agent: Any, run: Any) -> ToolCall | None:
    """Return the call that a tool-calling agent is to make in its place. Chained. The history keeps the model's."""


@hookspec
def preserve_context(agent: Any, run: Any) -> str | None:
    """Return text that the model must still see once the history has been compacted."""


@hookspec
def wrap_model_call(request: ModelRequest, agent: Any, run: Any) -> Middleware | None:
    """Middleware: `reply = yield request` asks the model, as often as you like. Return the reply to use."""


@hookspec
def wrap_tool_call(call: ToolRequest, agent: Any, run: Any) -> Middleware | None:
    """Middleware, after review: `result = yield call` calls the tool, as often as you like. Return the result."""


@hookspec
def on_event(event: Event, agent: Any, run: Any) -> None:
    """Observe an event. An exception becomes a warning, or ends the run if the site policy requires the plugin."""


@hookspec
def prepare_request(request: ModelRequest, agent: Any, run: Any) -> ModelRequest | None:
    """Return the request to send instead, or None to keep it. Chained. An exception ends the run."""


@hookspec
def prepare_observation(observation: str, step: ActionStep, agent: Any, run: Any) -> str | None:
    """Return what the model sees of a result or an error, or None to keep it. Chained. An exception ends the run."""


@hookspec
def review_action(request: ActionRequest, tool: Tool | None, agent: Any, run: Any) -> Verdict | bool | None:
    """Allow, deny or ask about a call of `tool`, a block of code or a connection. The strictest verdict wins.

    An exception denies.
    """


@hookspec
def review_handle(request: ActionRequest, agent: Any, run: Any) -> Verdict | bool | None:
    """As `review_action`, for an operation on a handle or a call of one of the executor's `additional_functions`."""


@hookspec
def after_tool_call(call: ToolRequest, agent: Any, run: Any) -> None:
    """A call of a tool or a sub-agent has ended, with a result or an error that nothing has seen or recorded yet.

    It is outside all middleware, so a cached result counts too. An exception ends the run.
    """


@hookspec
def review_answer(answer: Any, agent: Any, run: Any) -> Verdict | bool | str | None:
    """Reject a final answer with False, a reason or a denying verdict. An exception rejects."""


@hookspec
def on_model_error(error: Exception, request: ModelRequest, agent: Any, run: Any) -> ModelRequest | ChatMessage | None:
    """After retries have failed, return another request to try or a reply to use. The first that is not None wins."""
