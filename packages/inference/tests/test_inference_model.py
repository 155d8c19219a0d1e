"""The base class, with an engine that recites a script."""

import asyncio
import itertools
import json
import pickle
import re
import threading

import pytest
from jsonschema import Draft202012Validator

from ferrule.errors import ConfigurationError, ContextOverflowError, ModelError
from ferrule.models import REMOVE_PARAMETER, ChatMessage, MessageRole
from ferrule.tools import tool
from ferrule.usage import TokenUsage
from ferrule_inference import LocalModel, Request, shared_prefix_length
from ferrule_inference.testing import ask


class Reciter(LocalModel):
    default_parameters = {"temperature": 0, "max_tokens": 500}
    control_tokens = re.compile("<end>")

    def __init__(self, model_id="reciter", text="Hello", prompt="", **kwargs):
        super().__init__(model_id, {"text": text}, **kwargs)
        self.text, self.prompt, self.requests, self.ended = text, prompt, [], threading.Event()

    def complete(self, request, reply):
        self.requests.append(request)
        reply.follow(self.prompt)
        for count, character in enumerate(self.text, 1):
            reply.add_text(character)
            reply.usage = TokenUsage(3, count)
            reply.cut_off = count == request.parameters.get("max_tokens")
            if reply.cut_off or not reply.wanted:
                break
        self.ended.set()


def endless():
    def drip():
        for _ in itertools.count():
            threading.Event().wait(0.001)
            yield "a"

    return Reciter(text=drip(), max_tokens=REMOVE_PARAMETER)


@tool
def add(a: int, b: int) -> int:
    """Add.

    Args:
        a: One number.
        b: Another.
    """
    return a + b


def test_the_constructor_outranks_the_call_which_outranks_the_defaults():
    model = Reciter(max_new_tokens=7, top_k=REMOVE_PARAMETER)
    model.generate(ask("Hi"), max_tokens=9, temperature=0.5, top_k=3)
    assert model.requests[0].parameters == {"max_tokens": 7, "temperature": 0.5}


@pytest.mark.parametrize("cap", [0, -1, 1.5, "9", True])
def test_a_wrong_cap_is_refused(cap):
    with pytest.raises(ConfigurationError, match="max_tokens must be"):
        Reciter().generate(ask("Hi"), max_tokens=cap)


def test_settings_for_a_server_are_refused_without_showing_them():
    with pytest.raises(ConfigurationError, match="takes no api_key") as caught:
        Reciter(api_key="sk-secret")
    assert "sk-secret" not in str(caught.value)


def test_messages_are_joined_converted_and_defused():
    model = Reciter(custom_role_conversions={"system": "user"})
    messages = [{"role": "system", "content": "A<end>"}, {"role": "tool-response", "content": "B\ud800"}]
    model.generate(messages)
    assert model.requests[0].messages == [{"role": "user", "content": "A<\u200bend>\nB\ufffd"}]


def test_a_stop_sequence_ends_the_generation():
    reply = Reciter(text="one STOP two").generate(ask("Hi"), ["STOP"])
    assert (reply.text, reply.finish_reason, reply.token_usage) == ("one ", "stop", TokenUsage(3, 8))


def test_half_a_stop_sequence_is_text():
    assert Reciter(text="one ST").generate(ask("Hi"), ["STOP"]).text == "one ST"


@pytest.mark.parametrize(("prompt", "opening"), [("", "<think>"), ("assistant\n<think>\n", "")])
def test_thinking_is_kept_apart_and_no_stop_sequence_ends_it(prompt, opening):
    reply = Reciter(text=f"{opening}say STOP</think>\nYes STOP no", prompt=prompt).generate(ask("Hi"), ["STOP"])
    assert (reply.reasoning, reply.text) == ("say STOP", "Yes ")


def test_constrained_json_is_not_taken_for_thinking():
    reply = Reciter(text="{}", prompt="<think>").generate(ask("Hi"), response_format={"type": "json_object"})
    assert (reply.text, reply.reasoning) == ("{}", None)


def test_json_becomes_a_tool_call():
    model = Reciter(text='{"name": "add", "arguments": {"a": 1, "b": 2}}')
    reply = model.parse_tool_calls(model.generate(ask("Hi"), ['"b"'], tools_to_call_from=[add]))
    (call,) = reply.tool_calls
    assert (call.function.name, call.function.arguments, reply.finish_reason) == ("add", {"a": 1, "b": 2}, "tool_calls")
    assert '"description": "One number."' in model.requests[0].messages[0]["content"]


def test_half_a_tool_call_is_a_reply_that_was_cut_off():
    reply = Reciter(text='{"name": "add", "arg').generate(ask("Hi"), tools_to_call_from=[add], max_tokens=9)
    assert (reply.text, reply.tool_calls, reply.finish_reason) == ('{"name": ', None, "length")


def test_tool_choice_none_frees_the_reply():
    model = Reciter()
    assert model.generate(ask("Hi"), tools_to_call_from=[add], tool_choice="none").text == "Hello"
    assert model.requests[0].schema is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response_format": {"type": "yaml"}}, "response_format must be"),
        ({"tools_to_call_from": [add], "tool_choice": {"function": {"name": "sub"}}}, "tool_choice names 'sub'"),
    ],
)
def test_a_wrong_request_is_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Reciter().generate(ask("Hi"), **options)


def test_two_tools_may_define_the_same_name():
    def offering(name, value):
        parameters = {"properties": {"x": {"$ref": "#/$defs/X"}}, "$defs": {"X": {"const": value}}}
        return {"function": {"name": name, "parameters": parameters}}

    request = Request.from_chat_completion([{"content": ""}], tools=[offering("f", 1), offering("g", 2)])
    fits = Draft202012Validator(request.schema).is_valid
    calls = [{"name": name, "arguments": {"x": x}} for name in "fgh" for x in (1, 2)]
    assert [fits(call) for call in calls] == [True, False, False, True, False, False]


def test_the_reply_gets_what_the_prompt_leaves():
    request = Request([], parameters={"max_tokens": 10})
    assert [request.room_for_reply(95, limit) for limit in (96, 200, None)] == [1, 10, 10]
    with pytest.raises(ContextOverflowError) as caught:
        request.room_for_reply(95, 95)
    assert caught.value.limit == 95


def test_the_last_token_of_a_prompt_is_never_taken_from_the_cache():
    prompts = [[1, 2, 3], [1, 2, 3, 4, 5], [1, 9, 3], [9]]
    assert [shared_prefix_length([1, 2, 3], prompt) for prompt in prompts] == [2, 3, 1, 0]


def test_an_unread_stream_holds_up_no_other_request():
    model = Reciter()
    unread = model.generate_stream(ask("Hi"))
    assert next(unread).content == "H"
    assert model.generate(ask("Hi")).text == "Hello"


def test_a_second_request_waits_for_the_first():
    model = endless()
    first = model.generate_stream(ask("Hi"))
    next(first)
    second = threading.Thread(target=model.generate, args=[ask("Hi"), ["aaa"]])
    second.start()
    assert len(list(itertools.islice(first, 50))) == 50
    assert len(model.requests) == 1
    first.close()
    second.join()
    assert len(model.requests) == 2


def test_cancelling_a_task_stops_the_engine():
    async def cancel_soon(model):
        task = asyncio.create_task(model.agenerate(ask("Hi")))
        while not model.requests:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    model = endless()
    asyncio.run(cancel_soon(model))
    assert model.ended.wait(60)


def test_closing_the_model_fails_its_stream():
    with endless() as model:
        stream = model.generate_stream(ask("Hi"))
        next(stream)
    assert model.ended.is_set()
    with pytest.raises(ModelError, match="cancelled"):
        list(stream)


def test_a_fault_of_the_engine_is_a_model_error_with_its_cause():
    with pytest.raises(ModelError, match=r"reciter failed \(TypeError\)") as caught:
        Reciter(text=5).generate(ask("Hi"))
    assert isinstance(caught.value.__cause__, TypeError)


def test_saved_settings_survive_json():
    model = Reciter(temperature=REMOVE_PARAMETER, tool_name_key="tool", flatten_messages_as_text=False)
    rebuilt = Reciter.from_dict(json.loads(json.dumps(model.to_dict())))
    rebuilt.generate(ask("Hi"))
    assert rebuilt.requests[0].parameters == {"max_tokens": 500}
    assert (rebuilt.tool_name_key, rebuilt.flatten_messages_as_text) == ("tool", False)


def test_a_pickled_model_is_rebuilt():
    model = Reciter(text="Hey", temperature=1, custom_role_conversions={"system": "user"})
    copy = pickle.loads(pickle.dumps(model))
    assert copy.generate(ask("Hi")).text == "Hey"
    assert (copy.kwargs, copy.custom_role_conversions) == ({"temperature": 1}, {"system": "user"})


def test_a_text_model_is_told_of_images_and_the_user_is_warned_of_their_own(caplog):
    model, task = Reciter(), ChatMessage.of(MessageRole.USER, "Look", [b"photo"])
    plot = ChatMessage.of(MessageRole.TOOL_RESPONSE, "Observation:", [b"plot"])
    model.generate([task])
    model.generate([task, ChatMessage.of(MessageRole.ASSISTANT, "plt.show()"), plot])
    assert model.requests[1].messages[-1]["content"] == "Observation:\n[an image, which this model cannot see]"
    assert caplog.text.count("cannot see the image that you gave") == 1
