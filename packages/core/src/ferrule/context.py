"""Ways to shorten a history that has outgrown `context_tokens`. Memory and the store keep everything.

A strategy takes a `History` and returns the turns to keep, or a flow that does. It aims at `history.target`, well under
the limit, so that compaction is rare and the provider's prompt cache keeps hitting in between.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ferrule._util.text import truncate_content
from ferrule.flow import Flow
from ferrule.messages import ChatMessage, MessageRole

__all__ = ["History", "Turn", "estimate_tokens", "summary", "trim", "window"]

IMAGE_TOKENS = 1200
MESSAGE_TOKENS = 8
OLD_OBSERVATION_LENGTH = 200

_PIECE = re.compile(r"[A-Za-z]{1,4}| {2,4}|[^ ]")


def estimate_tokens(content: str | Iterable[ChatMessage]) -> int:
    """A count on the high side for any common tokenizer: up to four letters, or one digit or sign, make a token."""
    if isinstance(content, str):
        wide = (len(content.encode(errors="replace")) - len(content)) // 2
        return max(_PIECE.subn("", content)[1] + wide, len(content) // 3)
    return sum(
        MESSAGE_TOKENS
        + estimate_tokens(message.render_as_markdown() + (message.reasoning or ""))
        + IMAGE_TOKENS * sum(part["type"] != "text" for part in message.parts)
        for message in content
    )


@dataclass
class Turn:
    """Messages that are kept or dropped together, such as an action and its results. A pinned turn must stay."""

    messages: list[ChatMessage]
    pinned: bool = False
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = estimate_tokens(self.messages)

    def shortened(self, length: int) -> "Turn":
        """This turn with each observation cut to about `length` characters, and without their images."""
        return Turn([_shorten(message, length) for message in self.messages], self.pinned)


@dataclass
class History:
    """The conversation that a compaction strategy has to shorten.

    `summarize(turns)` is a flow that asks the agent's model for a summary.
    """

    turns: list[Turn]
    target: int
    summarize: Callable[[list[Turn]], Flow[str]]

    def latest(self, count: int = 1) -> int:
        """The index from which on there are only `count` turns that are not pinned."""
        unpinned = [index for index, turn in enumerate(self.turns) if not turn.pinned]
        return next(iter(unpinned[-count:]), len(self.turns))


def window(history: History) -> list[Turn]:
    """Keep the latest steps whole, and drop the rest."""
    excess = sum(turn.tokens for turn in history.turns) - history.target
    kept, latest = [], history.latest()
    for turn in history.turns[:latest]:
        if turn.pinned or excess <= 0:
            kept.append(turn)
        else:
            excess -= turn.tokens
    return kept + history.turns[latest:]


def trim(history: History) -> list[Turn]:
    """Shorten all but the last two observations; if that is not enough, drop the oldest steps."""
    recent = history.latest(2)
    old = [turn.shortened(OLD_OBSERVATION_LENGTH) for turn in history.turns[:recent]]
    return window(replace(history, turns=old + history.turns[recent:]))


def summary(history: History) -> Flow[list[Turn]]:
    """Replace the oldest steps with a summary that the model writes."""
    room_for_summary = history.target // 4
    kept = {id(turn) for turn in window(replace(history, target=history.target - room_for_summary))}
    dropped = [turn for turn in history.turns if id(turn) not in kept]
    if not dropped:
        return history.turns
    text = truncate_content((yield from history.summarize(dropped)), room_for_summary * 3)
    recap = Turn([ChatMessage.of(MessageRole.USER, f"Summary of earlier steps:\n{text}")])
    return [recap if turn is dropped[-1] else turn for turn in history.turns if id(turn) in kept or turn is dropped[-1]]


def _shorten(message: ChatMessage, length: int) -> ChatMessage:
    is_short = len(message.text) <= length + 50 and len(message.parts) == 1  # so a second cut changes nothing
    if message.role != MessageRole.TOOL_RESPONSE or is_short:
        return message
    return replace(message, content=[{"type": "text", "text": truncate_content(message.text, length)}])
