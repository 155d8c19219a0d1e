"""Text as the full-text index sees it. `terms` is part of the file's format."""

import re
import unicodedata
from itertools import groupby, pairwise

MAX_QUERY_WORDS = 64

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul: words run together or carry endings, so pairs of letters are indexed.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+"
)
# A question shares these with nearly every memory.
_FILLERS = frozenset(
    "a about an and any are as at be been by can could d did do does for from had has have he her his how i in is it "  # noqa: SIM905
    "its ll m me my of on or our re s she should t that the their them there they this to ve was we were what when "
    "where which who whom why would with you your".split()
)


def terms(text: str) -> str:
    """What is indexed for a memory."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*run[0], *_pairs(run[0])])} ", _folded(text))


def any_word_of(query: str) -> str:
    """An FTS5 expression, in which nothing that the query holds is an operator. Empty if it has no words."""
    spaced = _UNSPACED.sub(lambda run: f" {' '.join(_pairs(run[0]) or run[0])} ", _folded(query))
    words = dict.fromkeys("".join(letters) for is_word, letters in groupby(spaced, _is_letter) if is_word)
    telling = [word for word in words if word not in _FILLERS] or list(words)
    return " OR ".join(f'"{word}"' for word in sorted(telling, key=len, reverse=True)[:MAX_QUERY_WORDS])


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _pairs(run: str) -> list[str]:
    return list(map("".join, pairwise(run)))


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LNM"
