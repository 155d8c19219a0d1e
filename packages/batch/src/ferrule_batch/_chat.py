"""An agent's steps as the messages and tools of the common chat format."""

from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.default_tools import CodeActionTool
from ferrule.memory import ActionStep, MemoryStep
from ferrule.messages import ChatMessage, MessageRole, parse_json_if_needed
from ferrule_batch._values import plain

Chat = dict[str, Any]


def chat_of(system_prompt: str, steps: Sequence[MemoryStep], tools: Mapping[str, Mapping[str, Any]]) -> Chat | None:
    """It ends with the model's last reply. None if there is no reply, or if it rests on an image.

    `tools` has each one's `description` and `parameters`. They are listed only if the model made native calls: code
    finds its tools in the system prompt.
    """
    messages: list[dict[str, Any]] = [{"role": "system", "content": system_prompt}]
    for message in (message for step in steps for message in step.messages):
        if any(part["type"] != "text" for part in message.parts):
            return None
        entry, last = _entry(message), messages[-1]
        if entry["role"] == last["role"] != "tool":  # many templates insist that roles alternate
            messages[-1] = entry | {"content": "\n\n".join(filter(None, [last["content"], entry["content"]]))}
        else:
            messages.append(entry)
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if not messages:
        return None
    if any(isinstance(step, ActionStep) and step.code_action for step in steps):
        code = CodeActionTool()
        tools = {code.name: {"description": code.description, "parameters": code.parameters}}
    offered = tools if any("tool_calls" in message for message in messages) else {}
    functions = [{"type": "function", "function": {"name": name, **plain(tool)}} for name, tool in offered.items()]
    return {"messages": messages, "tools": functions}


def _entry(message: ChatMessage) -> dict[str, Any]:
    if message.tool_call_id:
        return {"role": "tool", "content": message.text, "tool_call_id": message.tool_call_id}
    if message.role not in (MessageRole.ASSISTANT, MessageRole.TOOL_CALL):
        return {"role": "user", "content": message.text}
    calls = [call.dict() for call in message.tool_calls or ()]
    for call in calls:
        arguments = plain(parse_json_if_needed(call["function"]["arguments"]))
        # Templates take the arguments for a mapping, whatever the model wrote.
        call["function"]["arguments"] = arguments if isinstance(arguments, dict) else {"input": arguments}
    return {"role": "assistant", "content": message.text, **({"tool_calls": calls} if calls else {})}
