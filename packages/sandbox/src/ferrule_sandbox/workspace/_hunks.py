"""Unified hunks, in time that grows with the file.

`difflib` alone is quadratic or worse on a long file with many edits. So, as in patience diff, the lines that occur once
on each side are matched first, and `difflib` gets only the short gaps between them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

CONTEXT_LINES = 3
_MAX_GAP_LINES = 200


def hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _PatienceMatcher(old, new).get_grouped_opcodes(CONTEXT_LINES):
        yield f"@@ -{_range(group[0][1], group[-1][2])} +{_range(group[0][3], group[-1][4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_start:old_end])
            if tag != "equal":
                yield from _marked("+", new[new_start:new_end])


def _range(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


def _marked(mark: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield mark + (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")


class _PatienceMatcher(SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for i, j in _equal_lines(self._old, self._new):
            if blocks and (last := blocks[-1]).a + last.size == i and last.b + last.size == j:
                blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(Match(i, j, 1))
        return [*blocks, Match(len(self._old), len(self._new), 0)]


def _equal_lines(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    i = j = 0
    for next_i, next_j in [*_anchors(old, new), (len(old), len(new))]:
        yield from ((i + x, j + y) for x, y in _equal_lines_in_gap(old[i:next_i], new[j:next_j]))
        if next_i < len(old):
            yield next_i, next_j
        i, j = next_i + 1, next_j + 1


def _equal_lines_in_gap(old: list[str], new: list[str]) -> Iterator[tuple[int, int]]:
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    yield from ((at, at) for at in range(head))
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    if all(0 < len(middle) <= _MAX_GAP_LINES for middle in middles):
        for i, j, size in SequenceMatcher(None, *middles).get_matching_blocks():
            yield from ((head + i + at, head + j + at) for at in range(size))
    elif len(middles[0]) == len(middles[1]):  # rows of a table, edited in place
        yield from ((at, at) for at in range(head, len(old) - tail) if old[at] == new[at])
    yield from ((len(old) - back, len(new) - back) for back in range(tail, 0, -1))


def _common_length(old: list[str], new: list[str]) -> int:
    return next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The longest series of lines that occur once on each side, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends: list[tuple[int, int]] = []  # the lowest last pair of a series of each length
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for pair in ((i, places[line]) for i, line in enumerate(old) if line in places):
        length = bisect_left(ends, pair[1], key=lambda end: end[1])
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    series = ends[-1:]
    while series and (before := previous[series[-1]]):
        series.append(before)
    return series[::-1]
