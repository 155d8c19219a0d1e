import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.models import ChatMessageStreamDelta, agglomerate_stream_deltas
from ferrule_providers import Adapter, StopCutter

HELLO = [{"role": "user", "content": "Hello"}]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


class Reciter(Adapter):
    def __init__(self, *pieces):
        super().__init__("reciter")
        self.pieces = pieces

    def build_request(self, prompt):
        return {}

    def stream(self, payload):
        yield from map(ChatMessageStreamDelta, self.pieces)
        yield ChatMessageStreamDelta(finish_reason="stop")


@seeded
@given(st.lists(st.text("ab", max_size=4), max_size=6), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3))
def test_the_cut_is_where_a_reader_of_single_characters_would_make_it(pieces, stops):
    text = expected = "".join(pieces)
    for end in range(len(text) + 1):
        if ending := [stop for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(map(len, ending))]
            break
    cutter = StopCutter(stops)
    assert "".join(map(cutter.feed, pieces)) + cutter.flush() == expected


@seeded
@given(st.lists(st.sampled_from(["<think>", "</think>", "<th", "ink>", "</", "END", "EN", "D", " ", "x"]), max_size=9))
def test_a_stream_reads_as_the_whole_reply_does(pieces):
    whole = Reciter(*pieces).generate(HELLO, ["END"])
    streamed = agglomerate_stream_deltas(list(Reciter(*pieces).generate_stream(HELLO, ["END"])))
    assert streamed == whole


@pytest.mark.parametrize(
    ("written", "reasoning", "text"),
    [
        ("\n<think>try END</think>\n\nanswer END more", "try END", "answer "),
        ("<think>never closed </thi", "never closed </thi", ""),
        ("print('<think>a</think>')", None, "print('<think>a</think>')"),
        ("<thin", None, "<thin"),
        ("  indented EN", None, "  indented EN"),
    ],
)
def test_only_a_leading_think_block_is_reasoning(written, reasoning, text):
    reply = Reciter(written).generate(HELLO, ["END"])
    assert (reply.reasoning, reply.text) == (reasoning, text)


def test_text_is_passed_on_as_soon_as_it_cannot_start_a_stop_sequence():
    deltas = Reciter("a <", "b </c", "ode> c").generate_stream(HELLO, ["</code>"])
    assert [delta.content for delta in deltas] == ["a ", "<b ", None]
