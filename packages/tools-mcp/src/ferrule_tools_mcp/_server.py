"""An agent, or its tools, as an MCP server."""

import asyncio
import shlex
from collections.abc import Awaitable, Callable, Collection
from contextlib import aclosing
from functools import partial
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from mcp import types
from mcp.server import Server, ServerRequestContext

from ferrule.agents import BaseAgent
from ferrule.approvals import ActionRequest
from ferrule.errors import AgentError, AgentToolCallError, ConfigurationError, RunPaused
from ferrule.flow import Flow
from ferrule.memory import ActionStep, FinalAnswerStep
from ferrule.monitoring import LogLevel
from ferrule.runs import Run
from ferrule.tools import Tool
from ferrule.utils import did_you_mean, require_count
from ferrule_tools_mcp._content import to_json, to_result
from ferrule_tools_mcp._results import result_of_run

Exposure = Literal["agent", "tools", "both"]
Context = ServerRequestContext[Any]

MAX_CONCURRENT = 8

_TASK_SCHEMA = {
    "type": "object",
    "properties": {"task": {"type": "string", "description": "What to do, with all the context that it needs."}},
    "required": ["task"],
}
# The first means nothing outside a run, and the others ask a user whom the client can ask for itself.
_NOT_SERVED = ("final_answer", "user_input", "ask_user")


class _Offer(NamedTuple):
    definition: types.Tool
    handle: Callable[[Context, dict[str, Any]], Awaitable[types.CallToolResult]]


def agent_server(agent: BaseAgent, expose: Exposure = "agent", *, max_concurrent: int = MAX_CONCURRENT) -> Server[Any]:
    """Return an MCP SDK server that exposes the agent, for any transport or for `mcp.Client(server)`.

    Args:
        expose: "agent" is one tool that takes a task, "tools" is the agent's own tools, and "both" is both.
        max_concurrent: How many calls run at once. Others wait their turn.
    """
    require_count("max_concurrent", max_concurrent)
    offers = _offers(agent, expose)
    turns = asyncio.Semaphore(max_concurrent)

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[offer.definition for offer in offers.values()])

    async def take_turn(context: Context, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        if name not in offers:
            return _failure(f"There is no tool {name[:80]!r}.{did_you_mean(name, offers)}")
        try:
            async with turns:
                return await offers[name].handle(context, arguments)
        except RunPaused as pause:
            return _failure("\n".join(_how_to_decide(pause.run_id, request) for request in pause.requests))
        except (AgentError, ConfigurationError) as error:
            return _failure(str(error))

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        # The SDK cancels again at every await, which would keep a run from winding down and recording its end.
        call = asyncio.create_task(take_turn(context, params.name, params.arguments or {}))
        try:
            return await asyncio.shield(call)
        finally:
            call.cancel()

    return Server(
        agent.name or "ferrule", version=version("ferrule-tools-mcp"), on_list_tools=list_tools, on_call_tool=call_tool
    )


def _offers(agent: BaseAgent, expose: Exposure) -> dict[str, _Offer]:
    if expose not in ("agent", "tools", "both"):
        raise ConfigurationError(f'expose must be "agent", "tools" or "both", not {expose!r}.')
    tools = {name: tool for name, tool in getattr(agent, "tools", {}).items() if name not in _NOT_SERVED}
    offered = [] if expose == "tools" else [_agent_offer(agent, tools)]
    if expose != "agent":
        offered += [_tool_offer(agent, name, tool) for name, tool in tools.items() if not tool.in_sandbox]
    if not offered:
        raise ConfigurationError("The agent has no tools to serve: name some with --tools or in its config file.")
    offers: dict[str, _Offer] = {}
    for offer in offered:
        if (name := offer.definition.name) in offers:
            raise ConfigurationError(f"The agent and one of its tools are both named {name!r}: rename one.")
        offers[name] = offer
    return offers


def _agent_offer(agent: BaseAgent, tool_names: Collection[str]) -> _Offer:
    equipment = f" Its tools: {', '.join(tool_names)}." if tool_names else ""
    description = agent.description or f"Hand a task to an agent, and get its answer.{equipment}"
    definition = types.Tool(name=agent.name or "run_agent", description=description, input_schema=_TASK_SCHEMA)
    return _Offer(definition, partial(_solve, agent))


def _tool_offer(agent: BaseAgent, name: str, tool: Tool) -> _Offer:
    definition = types.Tool(
        name=name,
        description=tool.description,
        input_schema=to_json(tool.parameters),
        annotations=types.ToolAnnotations(idempotent_hint=tool.idempotent, read_only_hint=tool.read_only),
    )
    return _Offer(definition, partial(_call, agent, tool))


async def _solve(agent: BaseAgent, context: Context, arguments: dict[str, Any]) -> types.CallToolResult:
    task = arguments.get("task")
    if arguments.keys() != {"task"} or not isinstance(task, str) or not task.strip():
        raise AgentToolCallError('Give one argument, "task", whose text says what to do.')
    steps, answer = 0, None
    events: Any = agent.astream(task)
    async with aclosing(events):
        async for event in events:
            if isinstance(event, ActionStep):
                steps += 1
                await context.session.report_progress(steps, message=f"Step {steps} is done.")
            elif isinstance(event, FinalAnswerStep) and not event.path:
                answer = event.output
    # Read here, and not on the thread: they belong to the calling task, whatever other clients are running.
    stored_id = agent.run_id if agent.store else None
    return await asyncio.to_thread(result_of_run, answer, agent.files, agent.changes, stored_id)


async def _call(agent: BaseAgent, tool: Tool, context: Context, arguments: dict[str, Any]) -> types.CallToolResult:
    return to_result(await _OneCall(agent, tool, arguments).arun(f"Call {tool.name} for an MCP client."))


class _OneCall(BaseAgent):
    """A run without a model, so that a client's call meets the same checks, plugins and approver as a model's."""

    def __init__(self, owner: BaseAgent, tool: Tool, arguments: dict[str, Any]) -> None:
        super().__init__(name=owner.name, plugins=owner.plugins, approver=owner.approver, verbosity_level=LogLevel.OFF)
        self._tool, self._arguments = tool, arguments

    def solve(self, run: Run) -> Flow[Any]:
        return run.call_tool(self._tool, self._arguments, "call")


def _how_to_decide(run_id: str, request: ActionRequest) -> str:
    command = shlex.join(["ferrule", "resume", run_id, "--request-id", request.id])
    if request.kind == "question":
        return f"The run waits for an answer to: {request} The user gives it with `{command} --answer TEXT`."
    why = f" Why: {request.reason.rstrip('.')}." if request.reason else ""
    return f"The run waits for approval of {request}.{why} The user decides with `{command} --approve` or `--deny`."


def _failure(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)
