import pytest

from ferrule.errors import ConfigurationError
from ferrule.models import ChatMessage, MessageRole, TokenUsage, agglomerate_stream_deltas
from ferrule_providers import ChatStreamReader, as_turns, chat_messages, read_chat_completion

TASK = {"role": "user", "content": "Go"}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}


def calling(*ids, arguments="{}"):
    calls = [{"id": call_id, "function": {"name": "f", "arguments": arguments}} for call_id in ids]
    return {"role": "assistant", "tool_calls": calls}


def result(call_id, text="ok", images=()):
    return ChatMessage.of(MessageRole.TOOL_RESPONSE, text, images, tool_call_id=call_id)


def sent(*messages, **options):
    return chat_messages(as_turns(messages, **{"native_calls": True, **options}))


def streamed(*deltas, finish_reason="stop"):
    reader = ChatStreamReader()
    pieces = [reader.read({"choices": [{"delta": delta}]}) for delta in deltas]
    pieces.append(reader.read({"choices": [{"finish_reason": finish_reason}]}))
    return agglomerate_stream_deltas([*pieces, reader.last()])


def test_neighbours_are_joined_and_nothing_is_blank():
    assert sent(TASK, result(None, "seen"), {"role": "assistant", "content": " \n"}) == [
        {"role": "user", "content": "Go\nseen"},
        {"role": "assistant", "content": "(empty)"},
    ]


def test_images_of_results_follow_the_last_result():
    messages = sent(TASK, calling("a", "b"), result("a", images=[b"png"]), result("b"), result(None, "Hurry"))
    assert messages[2:] == [
        {"role": "tool", "content": "ok", "tool_call_id": "a"},
        {"role": "tool", "content": "ok", "tool_call_id": "b"},
        {"role": "user", "content": [PICTURE, {"type": "text", "text": "Hurry"}]},
    ]


@pytest.mark.parametrize(
    ("history", "options"),
    [
        ([calling("a", "b"), result("a")], {}),
        ([calling("a"), result("other")], {}),
        ([calling("a", "a"), result("a"), result("a")], {}),
        ([calling("a"), result("a")], {"flatten": True}),
        ([calling("a"), result("a")], {"role_conversions": {"tool-response": "user"}}),
    ],
)
def test_calls_that_a_provider_would_refuse_become_text(history, options):
    _, call, answer = sent(TASK, *history, **options)
    assert (call.keys(), answer["role"]) == ({"role", "content"}, "user")
    assert '{"name": "f", "arguments": {}}' in call["content"]


def test_a_plan_joins_the_calls_that_follow_it():
    _, call, _ = sent(TASK, {"role": "assistant", "content": "Plan"}, calling("a"), result("a"))
    assert (call["content"], len(call["tool_calls"])) == ("Plan", 1)


@pytest.mark.parametrize(("arguments", "text"), [("", "{}"), ('{"a', '{"value": "{\\"a"}'), ({"é": 1}, '{"é": 1}')])
def test_arguments_always_go_back_as_an_object(arguments, text):
    assert sent(calling("a", arguments=arguments), result("a"))[0]["tool_calls"][0]["function"]["arguments"] == text


def test_a_files_bytes_keep_their_format():
    (message,) = sent(ChatMessage.of(MessageRole.USER, "", [b"\xff\xd8\xff"]))
    assert message["content"][0]["image_url"]["url"] == "data:image/jpeg;base64,/9j/"


@pytest.mark.parametrize(
    ("messages", "advice"),
    [
        ([], "at least one"),
        ("Hello", "must be a list"),
        ([{"role": "narrator", "content": "x"}], "a role among"),
        ([{"role": "user", "content": ["x"]}], "list of parts"),
        ([{"role": "user", "content": 3}], "list of parts"),
        ([{"role": "user", "content": [{"type": "text"}]}], "list of parts"),
        ([ChatMessage.of(MessageRole.USER, "x", ["cat.png"])], "PIL image"),
    ],
)
def test_bad_messages_name_the_fix(messages, advice):
    with pytest.raises(ConfigurationError, match=advice):
        as_turns(messages)


def test_signed_reasoning_goes_back_with_its_calls():
    signature = {"google": {"thought_signature": "sig"}}
    reply = streamed(
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "Hm"}]},
        {"reasoning": "m.", "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "m."}]},
        {"reasoning_details": [{"type": "reasoning.text", "index": 0, "signature": "s"}]},
        {"reasoning_details": [{"type": "reasoning.encrypted", "index": 0, "data": "d"}]},
        {"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f"}, "extra_content": signature}]},
    )
    call, _ = sent(reply, result("a"))
    assert (reply.reasoning, call["reasoning"], call["tool_calls"][0]["extra_content"]) == ("Hmm.", "Hmm.", signature)
    assert call["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Hmm.", "signature": "s"},
        {"type": "reasoning.encrypted", "index": 0, "data": "d"},
    ]


def test_reasoning_without_calls_is_not_sent_back():
    assert sent(streamed({"reasoning_content": "Hm", "content": "Hi"})) == [{"role": "assistant", "content": "Hi"}]


def test_running_totals_of_usage_are_counted_once():
    reader = ChatStreamReader()
    totals = [{"prompt_tokens": 9, "completion_tokens": n, "prompt_cache_hit_tokens": 4, "cost": n / 4} for n in (1, 2)]
    pieces = [reader.read({"choices": [], "usage": usage}) for usage in totals]
    assert agglomerate_stream_deltas([*pieces, reader.last()]).token_usage == TokenUsage(
        9, 2, cached_tokens=4, cost=0.5
    )


def test_a_refusal_in_its_own_field():
    reply = read_chat_completion({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]})
    assert (reply.text, reply.finish_reason) == ("No.", "refusal")


def test_content_in_parts():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "Hi"}]
    reply = read_chat_completion({"choices": [{"message": {"content": parts}}]})
    assert (reply.reasoning, reply.text, reply.token_usage) == ("Hm", "Hi", None)
