"""Lets steps share their input messages, so that a run's memory grows linearly."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any


class ListView(Sequence[Any]):
    """The items that a growing list had when this was made."""

    def __init__(self, items: list[Any]) -> None:
        self._items, self._length = items, len(items)

    def followed_by(self, items: list[Any]) -> "ListView":
        """A view of `items`, in the same storage if they only add to these."""
        if len(self._items) == self._length <= len(items):
            self._items += items[self._length :]
            if self._items == items:
                return ListView(self._items)
        return ListView(list(items))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        return islice(self._items, self._length)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index] if isinstance(index, slice) else self._items[range(self._length)[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __add__(self, other: Sequence[Any]) -> list[Any]:
        return [*self, *other]

    def __repr__(self) -> str:
        return repr(list(self))
