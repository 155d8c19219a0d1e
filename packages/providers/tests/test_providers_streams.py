"""Streams as gateways send them, through the OpenAI SDK."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import tool
from ferrule.errors import ModelAccessError, TransientModelError
from ferrule.models import TokenUsage, agglomerate_stream_deltas
from ferrule_conformance.chat_server import ChatServer, Reply
from ferrule_providers import ChatCompletionsModel, ChatStreamReader, StreamBody

DONE = "data: [DONE]\n\n"


@tool
def f(a: int) -> int:
    """Give it back."""
    return a


class Gateway(ChatServer):
    def events(self, reply, request):
        frames = reply.extra["frames"]
        return [(each if isinstance(each, str) else f"data: {json.dumps(each)}\n\n").encode() for each in frames]


@pytest.fixture(scope="module")
def gateway():
    sdk = pytest.importorskip("openai")
    with Gateway() as server, sdk.OpenAI(base_url=server.url, api_key="k", max_retries=0) as client:
        yield server, client


@pytest.fixture
def stream(gateway):
    server, client = gateway
    model = ChatCompletionsModel("m", client=client, retry=False)

    def stream(*frames):
        server.default = Reply(extra={"frames": frames})
        pieces = model.generate_stream([{"role": "user", "content": "Go"}], tools_to_call_from=[f], tool_choice="auto")
        return agglomerate_stream_deltas(list(pieces))

    return stream


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def piece(index=None, id=None, name=None, arguments=None):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


def joined(*chunks):
    reader = ChatStreamReader()
    return agglomerate_stream_deltas([*map(reader.read, chunks), reader.last()])


A1, A2, B1 = ("f", '{"a": 1}'), ("f", '{"a": 2}'), ("g", '{"a": 1}')
CALLS = {
    "no index": ([(None, "x", "f", '{"a"'), (None, None, None, ": 1}"), (None, "y", *A2)], [A1, A2]),
    "one index": ([(0, "x", *A1), (0, "y", *A2)], [A1, A2]),
    "one index, no ids": ([(0, "", *A1), (0, "", *A2), (0, "", *B1)], [A1, A2, B1]),
    "one index, one id": ([(0, "x", *A1), (0, "x", *A2)], [A1, A2]),
    "one id": ([(0, "x", "f"), (1, "x", "f"), (0, "x", None, A1[1]), (1, "x", None, A2[1])], [A1, A2]),
    "the same call twice": ([(0, "x", *A1), (0, "y", *A1)], [A1, A1]),
    "an index for each piece": ([(0, "x", "f"), (1, None, None, '{"a"'), (2, None, None, ": 1}")], [A1]),
    "a head at the wrong index": ([(0, "x", *A1), (0, "y", "f"), (1, None, None, A2[1])], [A1, A2]),
    "an id for each piece": ([(0, "x", "f"), (0, "y", None, '{"a"'), (0, "z", "f", ": 1}")], [A1]),
    "the name in each piece": ([(0, "x", "f", '{"a"'), (0, "x", "f", ": 1}"), (0, "x", "f", "")], [A1]),
    "the name in pieces": ([(0, "x", "get_"), (0, None, "it"), (0, None, None, "{}")], [("get_it", "{}")]),
    "the name last": ([(0, "x", None, A1[1]), (0, None, "f")], [A1]),
    "all so far": ([(0, "x", "f", '{"a'), (0, "x", "f", '{"a": '), (0, "x", *A1)], [A1]),
    "all again at the end": ([(0, "x", "f", '{"a"'), (0, None, None, ": 1}"), (0, "x", *A1)], [A1]),
    "a placeholder first": ([(0, "x", "f", "{}"), (0, None, None, '{"a"'), (0, None, None, ": 1}")], [A1]),
    "a placeholder last": ([(0, "x", *A1), (0, None, None, "{}")], [A1]),
    "decoded": ([(0, "x", "f", {}), (0, "x", "f", {"a": 0}), (0, "x", "f", {"a": 1})], [A1]),
    "an empty piece": ([(0, "", "", ""), (0, "x", *A1), (1, "", "", "")], [A1]),
    "nested alike": ([(0, "x", "f", '{"a": '), (0, None, None, '{"a": 1}}')], [("f", '{"a": {"a": 1}}')]),
}


@pytest.mark.parametrize(("pieces", "calls"), CALLS.values(), ids=CALLS)
def test_calls_are_put_together(stream, pieces, calls):
    reply = stream(*(piece(*each) for each in pieces), DONE)
    assert [(call.function.name, call.function.arguments) for call in reply.tool_calls] == calls
    assert reply.finish_reason == "tool_calls"


VALUES = st.recursive(st.text('a{}"', max_size=3), lambda inner: st.dictionaries(st.just("a"), inner), max_leaves=4)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES), min_size=1, max_size=3), st.integers(1, 9))
def test_a_regular_stream_is_never_repaired(arguments, size):
    texts = list(map(json.dumps, arguments))
    heads = [piece(index, f"id{index}", "f", "") for index in range(len(texts))]
    rest = [
        piece(index, arguments=text[at : at + size]) for at in range(0, 200, size) for index, text in enumerate(texts)
    ]
    assert [call.function.arguments for call in joined(*heads, *rest).tool_calls] == texts


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["It", "It is", "It is so", "It is so"], "It is so"),
        (["It is", "It is sunny in Oslo"], "It is sunny in Oslo"),
        (["1", "12"], "112"),
        (["ha", "ha", "ha"], "hahaha"),
        (["#", "##", "###", " Title"], "###### Title"),
    ],
)
def test_text_may_come_as_all_so_far(pieces, text):
    assert joined(*(chunk(content=each) for each in pieces)).text == text


USAGE = {"prompt_tokens": 9, "completion_tokens": 1}
WHOLE = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}], "usage": USAGE}
HI = {
    "no reason": [chunk(content="Hi"), {"choices": [], "usage": USAGE}, "data:[DONE]"],
    "no end marker": [chunk("stop", content="Hi") | {"usage": USAGE}],
    "empty chunks": [{"choices": None}, ": ping\n\n", {"choices": [{}]}, chunk("eos", content="Hi"), {"usage": USAGE}],
    "zeros last": [chunk("stop", content="Hi") | {"usage": USAGE}, {"usage": dict.fromkeys(USAGE, 0)}],
    "usage in the choice": [{"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop", "usage": USAGE}]}],
    "the message again": [chunk(content="Hi"), WHOLE],
    "one message": [WHOLE],
    "not a stream": [json.dumps(WHOLE)],
}


@pytest.mark.parametrize("frames", HI.values(), ids=HI)
def test_a_whole_reply_is_taken(stream, frames):
    reply = stream(*frames)
    assert (reply.text, reply.finish_reason, reply.token_usage) == ("Hi", "stop", TokenUsage(9, 1))


CUT = {
    "no end": [],
    "only usage": [{"choices": [], "usage": USAGE}],
    "the marker as text": [chunk(content="\ndata: [DONE]")],
    "null as a word": [chunk("null")],
    "more after a reason": [chunk("stop"), chunk(content="more")],
    "half a call": [piece(0, "x", "f", '{"a'), DONE],
    "an error": [{"error": {"message": "Lost"}}, DONE],
    "an error object": [{"object": "error", "message": "Lost", "code": 500}, DONE],
    "an error event": ['event: error\ndata: {"message": "Lost"}\n\n', DONE],
    **{reason: [chunk(reason), DONE] for reason in ("error", "abort", "network_error", "insufficient_system_resource")},
    "a malformed call": [chunk("function_call_filter: MALFORMED_FUNCTION_CALL"), DONE],
    "an error called stop": [{"choices": [{"finish_reason": "stop", "native_finish_reason": "error"}]}, DONE],
}


@pytest.mark.parametrize("frames", CUT.values(), ids=CUT)
def test_a_cut_reply_is_not(stream, frames):
    with pytest.raises(TransientModelError):
        stream(chunk(content="<code>delete(files"), *frames)


@pytest.mark.parametrize("frames", [[], [chunk(reasoning_content="Hm")], [chunk("tool_calls")]])
def test_the_end_marker_alone_is_no_reply(stream, frames):
    with pytest.raises(TransientModelError):
        stream(*frames, DONE)


def test_a_server_that_gives_reasons_is_doubted_once_when_it_gives_none(stream):
    stream(chunk("stop", content="Hi"), DONE)
    with pytest.raises(TransientModelError, match="broke off"):
        stream(chunk(content="<code>delete(files"), DONE)
    assert stream(chunk(content="Hi"), DONE).text == "Hi"


def test_an_error_in_place_of_a_stream_keeps_its_kind(stream):
    with pytest.raises(ModelAccessError, match="No credit"):
        stream(json.dumps({"error": {"message": "No credit", "code": 402}}))


@pytest.mark.parametrize(("reason", "read"), [("MAX_TOKENS", "length"), ("sensitive", "refusal")])
def test_a_later_stop_does_not_hide_an_earlier_reason(stream, reason, read):
    assert stream(chunk(reason, content="Hi"), chunk("stop"), DONE).finish_reason == read


def test_text_that_announces_a_lost_call_is_no_answer(stream):
    replies = [stream(chunk(reason, content="Let me look."), DONE) for reason in ("stop", "tool_calls")]
    assert [reply.tool_choice for reply in replies] == ["auto", None]


def test_the_end_marker_may_be_split_anywhere():
    httpx = pytest.importorskip("httpx2")
    body, response = StreamBody(), httpx.Response(200, content=(bytes([byte]) for byte in f":\n\n{DONE}".encode()))
    body.watch(response)
    assert "".join(response.iter_lines()) == ":data: [DONE]"
    assert body.withheld_chunks() == ["[DONE]"]
