import copy
import json
import random
import re

import pytest

from ferrule.messages import ChatMessage, MessageRole
from ferrule_providers._thinking import (
    BINDING,
    REFUSED_THINKING,
    thinking_to_keep,
    with_binding,
    with_thinking,
    without_stale_thinking,
    without_thinking,
)

# For each wire format, the field of a message that holds thinking, and a block with a given signature.
FORMATS = {
    "messages": ("content", lambda mark: {"type": "thinking", "thinking": "", "signature": mark}),
    "redacted": ("content", lambda mark: {"type": "redacted_thinking", "data": mark}),
    "converse": ("content", lambda mark: {"reasoningContent": {"reasoningText": {"text": "", "signature": mark}}}),
    "litellm": ("thinking_blocks", lambda mark: {"type": "thinking", "thinking": "So.", "signature": mark}),
    "openrouter": ("reasoning_details", lambda mark: {"format": "anthropic-claude-v1", "signature": mark}),
}


class Conversation:
    """Step N is a result and then a reply whose signature is <N>."""

    def __init__(self, field, block):
        self.field, self.block = field, block
        self.head = {"model": "claude", "system": [{"text": "Be brief."}], "tools": [{"name": "clock"}]}
        self.steps = []
        self.count = 0

    def payload(self):
        messages = []
        for step in self.steps:
            reply = {"role": "assistant", "content": [{"text": step["said"]}]}
            if blocks := step["data"]["blocks"]:
                reply[self.field] = blocks + reply.get(self.field, [])
            messages += [{"role": "user", "content": [{"text": step["seen"]}]}, reply]
        messages.append({"role": "user", "content": [{"text": "seen", "cache_control": {}}, {"cachePoint": {}}]})
        history = [ChatMessage(MessageRole.ASSISTANT, provider_data=step["data"]) for step in self.steps]
        return without_stale_thinking({**self.head, "messages": messages}, history)

    def advance(self, steps=1, change=dict):
        for _ in range(steps):
            data = with_binding({"blocks": [self.block(f"<{self.count}>")]}, change(self.payload()))
            self.steps.append({"seen": "seen", "said": f"said {self.count}", "data": json.loads(json.dumps(data))})
            self.count += 1

    def sent(self):
        return [int(number) for number in re.findall(r"<(\d+)>", str(self.payload()))]


@pytest.fixture(params=FORMATS)
def talk(request):
    conversation = Conversation(*FORMATS[request.param])
    conversation.advance(4)
    return conversation


def test_a_history_that_only_grows_keeps_all_its_thinking(talk):
    talk.head["tool_choice"] = "auto"
    assert talk.sent() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        (lambda talk: talk.steps[2].update(seen="shortened"), [0, 1]),
        (lambda talk: talk.steps[2].update(said="reworded"), [0, 1, 2]),
        (lambda talk: talk.steps.pop(0), []),
        (lambda talk: talk.steps.pop(), [0, 1, 2]),
        (lambda talk: talk.steps.reverse(), []),
        (lambda talk: talk.steps[1]["data"].update(blocks=[]), [2, 3]),
        (lambda talk: [step["data"].pop(BINDING) for step in talk.steps], []),
        (lambda talk: talk.head.update(system=[{"text": "Be long."}]), []),
        (lambda talk: talk.head.update(tools=[]), []),
        (lambda talk: talk.head.update(model="another"), []),
    ],
)
def test_an_edit_costs_the_thinking_after_it_and_later_thinking_is_kept(talk, edit, kept):
    edit(talk)
    assert talk.sent() == kept
    talk.advance(2)
    assert talk.sent() == [*kept, 4, 5]


def test_thinking_that_the_vendor_refused_is_not_sent_again(talk):
    talk.advance(change=without_thinking)
    talk.advance()
    assert talk.sent() == [4, 5]


@pytest.mark.parametrize("seed", range(20))
def test_a_block_is_sent_only_after_what_it_was_written_after(seed):
    chance, talk, written_after = random.Random(seed), Conversation(*FORMATS["messages"]), {}

    def before(position, sent):
        texts = [(step["seen"], step["said"]) for step in talk.steps[:position]]
        return texts, talk.steps[position]["seen"], sent[-1:]

    for _ in range(40):
        sent = talk.sent()
        numbers = [int(step["data"]["blocks"][0]["signature"][1:-1]) for step in talk.steps]
        for place, number in enumerate(sent):
            *content, previous = before(numbers.index(number), sent[:place])
            assert content == written_after[number][:2]
            assert previous in ([], written_after[number][2])
        talk.advance()
        written_after[talk.count - 1] = list(before(len(talk.steps) - 1, sent))
        assert talk.sent()[-1] == talk.count - 1
        if chance.random() < 0.2:
            talk.steps.pop(chance.randrange(len(talk.steps)))
        elif chance.random() < 0.4:
            chance.choice(talk.steps)["seen"] = chance.choice(["seen", "edited"])


def test_other_vendors_reasoning_survives_an_edit():
    gemini = {"format": "google-gemini-v1", "type": "reasoning.encrypted", "data": "sealed", "signature": "signed"}
    messages = [
        {"role": "assistant", "content": None, "reasoning_content": "DeepSeek needs this."},
        {"role": "assistant", "content": None, "reasoning_details": [gemini]},
        {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": {"text": "Unsigned."}}}]},
        {"role": "assistant", "content": "Hi", "reasoning_content": "So.", "thinking_blocks": [{"signature": "s"}]},
    ]
    original = copy.deepcopy(messages)
    assert without_thinking({"messages": messages})["messages"] == [
        *original[:3],
        {"role": "assistant", "content": "Hi"},
    ]
    assert messages == original
    assert with_binding({"reasoning_details": [gemini]}, {"messages": []}) == {"reasoning_details": [gemini]}


def test_thinking_between_other_blocks_keeps_its_place_unless_they_are_edited():
    first, second = ({"type": "thinking", "signature": mark} for mark in "ab")
    text, call = {"type": "text", "text": "Looking.\n"}, {"type": "tool_use", "input": {}}
    assert with_thinking([call], thinking_to_keep([first, second, text, call])) == [first, second, call]
    kept = thinking_to_keep([first, text, second, call])
    assert with_thinking([text | {"text": "Looking."}, call], kept) == [first, text, second, call]
    assert with_thinking([call], kept) == [call]


@pytest.mark.parametrize(
    "said",
    [
        "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation",
        "messages.1.content.0: Invalid `data` in `redacted_thinking` block",
        "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.",
    ],
)
def test_the_vendors_refusals_are_recognized(said):
    assert re.search(REFUSED_THINKING, said, re.IGNORECASE)
