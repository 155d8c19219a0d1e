"""The forms in which a model gives a code agent its block: in text, in a JSON object, or as a native tool call."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from ferrule._parsing.arguments import with_unique_ids
from ferrule._parsing.code import CodeReply, read_code
from ferrule.default_tools import CodeActionTool
from ferrule.errors import AgentParsingError
from ferrule.events import ToolCall
from ferrule.memory import ActionStep
from ferrule.messages import ChatMessage, ChatMessageToolCall, ChatMessageToolCallFunction
from ferrule.models import CODEAGENT_RESPONSE_FORMAT
from ferrule.runs import Run

CODE_TOOL = CodeActionTool.name

_CUT_OFF = "Your reply was cut off at the token limit, so no code ran. Write less at a time."


class TextFormat:
    """History shows the block once, in the form that the prompt asks for, which the model then keeps to."""

    def __init__(self, tags: tuple[str, str]) -> None:
        self.tags = tags

    def request_fields(self) -> dict[str, Any]:
        # The closing tag alone would also stop a reply that has it inside a string.
        closers = dict.fromkeys([self.tags[1].strip(), "```"])
        return {"stop_sequences": [f"{closer}{gap}Observation" for closer in closers for gap in ("\n", "\n\n")]}

    def read(self, run: Run, reply: ChatMessage, step: ActionStep) -> CodeReply | None:
        """The block, now noted in the step; or None if the reply is an answer. Raises `AgentParsingError`."""
        cut_off = reply.finish_reason == "length"
        try:
            action = self._parse(reply)
        except AgentParsingError:
            if cut_off:
                raise AgentParsingError(_CUT_OFF) from None
            raise
        if cut_off and not action.complete:
            raise AgentParsingError(_CUT_OFF)
        self.note_edit(run, step, action)
        return action

    def note_edit(self, run: Run, step: ActionStep, action: CodeReply) -> None:
        """Note the block that runs, which a reviewer may have changed."""
        _note_code(step, action.code, run.journal.key())
        step.model_output = self._write(action)

    def _parse(self, reply: ChatMessage) -> CodeReply:
        return read_code(reply.text or reply.render_as_markdown(), self.tags)

    def _write(self, action: CodeReply) -> str:
        return f"{action.thought}\n{self.tags[0]}\n{action.code}\n{self.tags[1]}".lstrip()


class StructuredFormat(TextFormat):
    def request_fields(self) -> dict[str, Any]:
        return {"response_format": CODEAGENT_RESPONSE_FORMAT}

    def _parse(self, reply: ChatMessage) -> CodeReply:
        from ferrule._parsing.calls import read_structured_code

        return read_structured_code(reply.text, self.tags)

    def _write(self, action: CodeReply) -> str:
        return json.dumps({"thought": action.thought, "code": action.code}, ensure_ascii=False)


class NativeFormat:
    """History shows the calls as the model made them. Those of one reply run as one block."""

    def request_fields(self) -> dict[str, Any]:
        return {"tools_to_call_from": [CodeActionTool()], "options": {"tool_choice": "auto"}}

    def read(self, run: Run, reply: ChatMessage, step: ActionStep) -> CodeReply | None:
        if reply.finish_reason == "length":
            raise AgentParsingError(_CUT_OFF)
        requested = reply.tool_calls or _written_calls(reply, step)
        if not requested and reply.finish_reason == "tool_calls":  # the server has lost it
            raise AgentParsingError("Your reply announced a tool call and had none, so no code ran.")
        if not requested:
            return None
        step.tool_calls = calls = with_unique_ids(requested, run.journal.position)
        made = [ChatMessageToolCall(ChatMessageToolCallFunction(call.arguments, call.name), call.id) for call in calls]
        step.model_output_message = replace(reply, tool_calls=made)
        _note_code(step, code := "\n\n".join(map(_code_of, calls)), calls[0].id)
        return CodeReply(step.model_output or "", code)

    def note_edit(self, run: Run, step: ActionStep, action: CodeReply) -> None:
        assert step.tool_calls
        _note_code(step, action.code, step.tool_calls[0].id)
        run.note_on_step(f"A reviewer changed your code. This ran in its place:\n{action.code}")


def _written_calls(reply: ChatMessage, step: ActionStep) -> list[ChatMessageToolCall]:
    """As from a server without native calls."""
    from ferrule._parsing.calls import mentions_a_call, read_calls

    if not mentions_a_call(reply.text, [CODE_TOOL]):
        return []
    written = read_calls(reply.text, tools=[CODE_TOOL])
    step.model_output = written.text
    return written.calls


def _code_of(call: ToolCall) -> str:
    if call.name != CODE_TOOL:
        raise AgentParsingError(
            f"No code ran: the only tool is {CODE_TOOL}, and you called {call.name}. "
            "The functions that you were told of are called from within the code."
        )
    match call.arguments:
        case {"code": str(code)} if code.strip():
            return code
        case str(code) if not code.lstrip().startswith("{"):  # the bare source, as some models write it
            return code
    raise AgentParsingError(f'No code ran: {CODE_TOOL} takes a JSON object with the source as its "code".')


def _note_code(step: ActionStep, code: str, call_id: str) -> None:
    step.code_action, step.tool_calls = code, [ToolCall(CODE_TOOL, code, call_id)]
