"""Chat requests that a server refuses, and what is sent in their place."""

from itertools import pairwise

import pytest

from ferrule.errors import ModelError, TransientModelError
from ferrule.models import ChatMessage, MessageRole
from ferrule.tools import Tool
from ferrule_providers import ChatCompletionsModel

TEXT = {"type": "string"}


class Refusal(Exception):
    def __init__(self, message, status_code=400):
        self.body, self.status_code = {"error": {"message": message}}, status_code


class Picky(ChatCompletionsModel):
    def __init__(self, refuses, refusal):
        super().__init__("m", client=object(), retry=False)
        self.refuses, self.refusal, self.sent = refuses, refusal, []

    def post(self, client, payload):
        self.sent.append(payload)
        if self.refuses(payload):
            raise self.refusal
        return {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}


def taking(schema):
    class Taking(Tool):
        name, description, output_type, inputs = "f", "Does it.", "string", {}
        parameters = {"type": "object", "properties": {"x": schema} if schema is not None else {}}

        def forward(self):
            return ""

    return [Taking()]


def round_of_calls(text=None):
    call = {"id": "call_0", "function": {"name": "f", "arguments": "{}"}}
    return [
        {"role": "assistant", "content": text, "tool_calls": [call]},
        ChatMessage.of(MessageRole.TOOL_RESPONSE, "result", tool_call_id="call_0"),
    ]


def said(role, text):
    return {"role": role, "content": text}


HISTORY = [
    *(said("system", "rules"), said("assistant", "summary"), said("user", "task"), *round_of_calls()),
    *(said("system", "reminder"), said("user", "more"), *round_of_calls("Again."), said("assistant", "plan")),
]


def roles(payload):
    return [message["role"] for message in payload["messages"]]


def replies(payload):
    return [message for message in payload["messages"] if message["role"] == "assistant"]


def results(payload):
    return [message for message in payload["messages"] if message["role"] == "tool"]


RULES = {
    "Unexpected role 'system' after role 'tool'": lambda p: ("tool", "system") in pairwise(roles(p)),
    "Expected last role User or Tool but got assistant": lambda p: roles(p)[-1] == "assistant",
    "The conversation must end with a user message.": lambda p: roles(p)[-1] == "assistant",
    "A conversation must start with a user message.": lambda p: roles(p)[1] != "user",
    "Jinja Exception: System message must be at the beginning.": lambda p: "system" in roles(p)[1:],
    "System role not supported": lambda p: "system" in roles(p),
    "Developer instruction is not enabled for this model": lambda p: "system" in roles(p),
    "Conversation roles must alternate user/assistant": lambda p: "tool" in roles(p),
    "Duplicate value for 'tool_call_id'": lambda p: len({each["tool_call_id"] for each in results(p)}) < 2,
    "function_response.name: Name cannot be empty.": lambda p: any("name" not in each for each in results(p)),
    "Invalid value for 'content': expected a string, got null.": lambda p: None in [m["content"] for m in replies(p)],
    "thinking is enabled but reasoning_content is missing": lambda p: any(
        "reasoning_content" not in m for m in replies(p)
    ),
}


@pytest.mark.parametrize(("message", "refuses"), RULES.items(), ids=RULES)
def test_a_refused_history_is_reshaped_from_then_on_and_loses_nothing(message, refuses):
    model = Picky(refuses, Refusal(message, 500 if "Jinja" in message else 400))
    assert model(HISTORY, tools_to_call_from=taking(TEXT)).text == "ok"
    *refused, accepted = model.sent
    assert refused
    assert all(word in str(accepted) for word in ("rules", "summary", "task", "result", "reminder", "more", "plan"))
    model(HISTORY, tools_to_call_from=taking(TEXT))
    assert model.sent == [*refused, accepted, accepted]


def test_a_change_that_does_not_help_is_forgotten():
    model = Picky(lambda _: True, Refusal("roles must alternate"))
    with pytest.raises(ModelError, match="must alternate"):
        model(HISTORY, tools_to_call_from=taking(TEXT))
    assert not model.learned_fallbacks


def test_reasoning_goes_back_with_a_text_reply_only_beside_tools():
    history = [said("user", "Go"), ChatMessage("assistant", "Hi", provider_data={"reasoning_content": "Hm"})]
    model = Picky(lambda _: False, None)
    model(history, tools_to_call_from=taking(TEXT))
    model(history)
    assert [replies(payload)[0].get("reasoning_content") for payload in model.sent] == ["Hm", None]


def test_a_model_that_keeps_writing_malformed_calls_is_told_once_and_nothing_is_learned():
    model = Picky(lambda _: True, Refusal("tool_use_failed: tool_choice is required; context length; invalid api key"))
    with pytest.raises(TransientModelError, match="could not read"):
        model([said("user", "Go")], tools_to_call_from=taking(TEXT))
    assert [("discarded" in str(payload), payload["tool_choice"]) for payload in model.sent] == [
        (False, "required"),
        (True, "required"),
    ]


def function_sent(schema, refusals=0):
    model = Picky(lambda _: len(model.sent) <= refusals, Refusal("Invalid schema for function 'f'"))
    model([said("user", "Go")], tools_to_call_from=taking(schema))
    return model.sent[-1]["tools"][0]["function"]


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        ({"type": "string", "enum": ["a"], "default": {"items": 1}}, {}),
        ({"enum": ["a", "b"]}, {"type": "string"}),
        ({"enum": [1, None]}, {"type": ["integer", "null"]}),
        ({"const": True}, {"type": "boolean"}),
        ({"properties": {"type": TEXT, "items": TEXT}}, {"type": "object"}),
        ({"prefixItems": [TEXT, TEXT]}, {"type": "array", "items": TEXT}),
    ],
)
def test_a_type_that_is_implied_is_stated(schema, sent):
    assert function_sent(schema)["parameters"]["properties"]["x"] == schema | sent


@pytest.mark.parametrize("refusals", [0, 1, 2])
@pytest.mark.parametrize("schema", [{}, {"type": ["array", "null"]}, {"oneOf": [{"items": True}, TEXT]}])
def test_any_value_is_never_only_an_object(schema, refusals):
    sent = function_sent(schema, refusals)["parameters"]["properties"]["x"]
    sent = sent.get("items", sent)
    assert "string" in [option["type"] for option in sent.get("anyOf", [sent])]
    assert ("anyOf" in str(sent)) is (refusals < 2)


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        ({"type": ["string", "null"], "title": "X"}, TEXT),
        ({"anyOf": [TEXT, {"type": "null"}], "description": "Who."}, TEXT | {"description": "Who."}),
        ({"const": "a"}, TEXT | {"enum": ["a"]}),
        ({"type": "integer", "enum": [1, 2]}, {"type": "integer", "description": "(enum: [1, 2])"}),
        ({"type": "string", "format": "uri"}, TEXT | {"description": '(format: "uri")'}),
        ({"type": "object", "additionalProperties": TEXT}, TEXT | {"description": "An object, written as JSON."}),
        (
            {"properties": {"const": TEXT}, "required": ["const", "gone"]},
            {"type": "object", "properties": {"const": TEXT}, "required": ["const"]},
        ),
    ],
)
def test_a_refused_schema_is_sent_with_basic_keywords(schema, sent):
    assert function_sent(schema, refusals=1)["parameters"]["properties"]["x"] == sent


def test_refused_empty_parameters_are_left_out():
    assert function_sent(None, refusals=1) == {"name": "f", "description": "Does it."}
