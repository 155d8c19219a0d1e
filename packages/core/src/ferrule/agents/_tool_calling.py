"""The agent whose actions are JSON tool calls."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from ferrule._parsing.arguments import with_unique_ids
from ferrule._util.checks import require_count
from ferrule._util.objects import is_overridden, overridable
from ferrule._util.text import did_you_mean, text_of
from ferrule.agent_types import AgentAudio, is_image
from ferrule.agents._multi_step import MultiStepAgent
from ferrule.agents._sandboxed import SandboxedAgent
from ferrule.errors import AgentExecutionError, AgentParsingError, AgentToolCallError, RunPaused
from ferrule.events import ActionOutput, ToolCall, ToolOutput
from ferrule.flow import Call, Flow, Gather
from ferrule.memory import ActionStep
from ferrule.messages import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction
from ferrule.models import Model
from ferrule.runs import Run
from ferrule.runs._overlap import DEFAULT_THREADS
from ferrule.runs._task import text_answer
from ferrule.tools._json_schema import with_json_decoded

MAX_CALLS = 200
MAX_RESULT_LENGTH = 50_000
STOP_SEQUENCES = ["\nObservation:\n"]

_LATEST_MEDIA = {True: "image.png", False: "audio.mp3"}  # smolagents' names, by whether the result is an image
_call_key: ContextVar[str] = ContextVar("call_key", default="call1")  # reaches through a subclass's execute_tool_call


class ToolCallingAgent(SandboxedAgent, MultiStepAgent):
    """An agent that acts through the model's tool calling (function calling).

    The calls of one reply run in parallel, up to `max_tool_threads` (32) at once. The agent has a sandbox only if it
    has a `workspace`, or a tool that needs one.
    """

    prompt_file = _action_format = "tool_calling"

    def __init__(
        self,
        tools: Iterable[Any] = (),
        model: Model | str | None = None,
        prompt_templates: Mapping[str, Any] | None = None,
        planning_interval: int | None = None,
        stream_outputs: bool = False,
        max_tool_threads: int | None = None,
        **kwargs: Any,
    ) -> None:
        if max_tool_threads is not None:
            require_count("max_tool_threads", max_tool_threads)
        self.max_tool_threads = max_tool_threads
        super().__init__(
            tools, model, prompt_templates, planning_interval=planning_interval, stream_outputs=stream_outputs, **kwargs
        )

    @property
    def tools_and_managed_agents(self) -> list[Any]:
        return [*self.tools.values(), *self.managed_agents.values()]

    def act(self, run: Run, step: ActionStep) -> Flow[ActionOutput]:
        tools = list(run.listed(run.tools).values())
        reply = yield from self.ask_model(run, step, stop_sequences=STOP_SEQUENCES, tools_to_call_from=tools)
        if reply.finish_reason == "length":
            raise AgentParsingError("Your reply was cut off at the token limit, so no tool was called. Write less.")
        message = replace(reply, tool_calls=self._read_calls(run, reply, step))
        if is_overridden(self, "process_tool_calls"):
            events = yield from Call(lambda: list(self.process_tool_calls(message, step)))
            yield from events
        else:
            events = yield from self._make_calls(run, step, message.tool_calls or [])
        answers = [event.output for event in events if isinstance(event, ToolOutput) and event.is_final_answer]
        return ActionOutput(answers[0] if answers else None, bool(answers))

    @overridable
    def process_tool_calls(self, chat_message: ChatMessage, memory_step: ActionStep) -> Iterator[ToolCall | ToolOutput]:
        """Make a message's calls and note them in the step. Gives each call, then each result."""
        calls = chat_message.tool_calls or []
        outputs = self._complete(lambda run: self._make_calls(run, memory_step, calls), memory_step)
        yield from memory_step.tool_calls or ()
        yield from outputs

    @overridable
    def execute_tool_call(self, tool_name: str, arguments: Any) -> Any:
        """Call a tool or a sub-agent. An argument that is the name of a variable in `state` stands for its value."""
        key = _call_key.get()
        return self._complete(lambda run: self._execute(run, tool_name, arguments, key))

    def _read_calls(self, run: Run, reply: ChatMessage, step: ActionStep) -> list[ChatMessageToolCall] | None:
        if reply.tool_calls:
            return reply.tool_calls
        from ferrule._parsing.calls import mentions_a_call, read_calls

        if reply.tool_choice == "auto" and not mentions_a_call(reply.text, run.tools):
            answer = {"answer": text_answer(run, reply)}
            return [ChatMessageToolCall(ChatMessageToolCallFunction(answer, "final_answer"), "")]
        if hasattr(self.model, "parse_tool_calls") and is_overridden(self.model, "parse_tool_calls"):
            try:
                if calls := self.model.parse_tool_calls(replace(reply)).tool_calls:
                    return calls
            except Exception as error:
                raise AgentParsingError(f"Your reply has no tool call that can be read: {error}") from error
        keys = getattr(self.model, "tool_name_key", "name"), getattr(self.model, "tool_arguments_key", "arguments")
        read = read_calls(reply.text, *keys, run.tools)
        step.model_output = read.text
        return read.calls

    def _make_calls(self, run: Run, step: ActionStep, requested: list[ChatMessageToolCall]) -> Flow[list[ToolOutput]]:
        if len(requested) > MAX_CALLS:
            raise AgentParsingError(
                f"Your reply has {len(requested)} calls, so none was made. Make at most {MAX_CALLS}."
            )
        step.tool_calls, calls = with_unique_ids(requested, run.journal.position), []
        for written in step.tool_calls:
            calls.append(call := (yield from run.hooks.chain("resolve_tool_call", run, "call", call=written)))
            yield from run.emit(call)
        flows = [self._make_call(run, step, call, f"call{number}") for number, call in enumerate(calls, 1)]
        tools = run.tools
        in_turn = sum(call.name in tools and tools[call.name].concurrent is False for call in calls) > 1
        branches = yield from Gather(flows, 1 if in_turn else self.max_tool_threads or DEFAULT_THREADS)
        errors = [branch.error for branch in branches if isinstance(branch.error, AgentExecutionError)]
        if fatal := [branch.error for branch in branches if branch.error and branch.error not in errors]:
            raise min(fatal, key=lambda error: isinstance(error, RunPaused))
        outputs = [branch.value for branch in branches if not branch.error]
        step.observations = "\n".join(_labelled(output, len(calls)) for output in outputs) if outputs else None
        if errors:
            step.error = AgentExecutionError("\n".join(map(str, errors))) if len(errors) > 1 else errors[0]
        step.call_results = [
            f"Error:\n{branch.error}" if branch.error else branch.value.observation for branch in branches
        ]
        if step.error:
            raise step.error
        return outputs

    def _make_call(self, run: Run, step: ActionStep, call: ToolCall, key: str) -> Flow[ToolOutput]:
        try:
            if call.name == "final_answer" and len(step.tool_calls or ()) > 1:
                raise AgentToolCallError("final_answer was not called: call it alone, after you have seen all results.")
            if is_overridden(self, "execute_tool_call"):
                _call_key.set(key)
                result = yield from Call(self.execute_tool_call, call.name, call.arguments)
            else:
                result = yield from self._execute(run, call.name, call.arguments, key)
        except AgentExecutionError as error:
            error.reword((yield from run.observe(error.message, step)))
            raise
        text = yield from run.observe(self._as_text(result, f"{run.journal.position}_{key[4:]}"), step)
        output = ToolOutput(call.id, result, call.name == "final_answer", text, call)
        yield from run.emit(output)
        return output

    def _execute(self, run: Run, name: str, arguments: Any, key: str) -> Flow[Any]:
        tools = run.tools
        if name not in tools:
            listed = ", ".join(run.listed(tools))
            raise AgentToolCallError(f"There is no tool {name!r}.{did_you_mean(name, tools)} Tools: {listed}.")
        state = run.session.state
        if is_overridden(self, "_substitute_state_variables"):
            arguments, state = self._substitute_state_variables(arguments), {}

        def resolve(value: Any, parameter: str = "") -> Any:
            wants_text = tools[name].inputs.get(parameter, {}).get("type") == "string"
            is_a_name = isinstance(value, str) and not (wants_text and value in _LATEST_MEDIA.values())
            return state.get(value, value) if is_a_name else value

        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            raise AgentToolCallError(f"The arguments of {name} are not valid JSON. It takes {tools[name].signature()}.")
        if isinstance(arguments, dict):
            arguments = with_json_decoded(arguments, tools[name].parameters)
            named = {parameter: resolve(value, parameter) for parameter, value in arguments.items()}
            if name in self.managed_agents and isinstance(handed := named.get("additional_args"), dict):
                named["additional_args"] = {variable: resolve(value) for variable, value in handed.items()}
            return run.call_tool(tools[name], named, key)
        return run.call_tool(tools[name], {}, key, args=[resolve(arguments)])

    def _as_text(self, result: Any, number: str) -> str:
        """An image or a sound cannot be written into a later call, so it is kept under a name."""
        if isinstance(result, list | tuple) and any(map(_is_media, result)):
            return "\n".join(self._as_text(item, f"{number}_{index}") for index, item in enumerate(result, 1))
        if _is_media(result):
            self.state[name := f"image_{number}.png" if is_image(result) else f"audio_{number}.wav"] = result
            self.state[_LATEST_MEDIA[is_image(result)]] = result
            return f"The result is stored as {name!r}. Give that name as an argument to pass it on."
        return text_of(result, MAX_RESULT_LENGTH).strip() or "(no output)"


def _is_media(value: Any) -> bool:
    return is_image(value) or isinstance(value, AgentAudio)


def _labelled(output: ToolOutput, count: int) -> str:
    return output.observation if count == 1 else f"{output.tool_call.name}: {output.observation}"
