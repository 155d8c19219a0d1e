"""Turns the fragments that gateways stream into pieces that can simply be joined."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from ferrule.messages import ChatMessageToolCallFunction, ChatMessageToolCallStreamDelta

_LONGER_THAN_A_TOKEN = 16


class TextFragments:
    """Text that comes in new pieces or, from some servers, as all the text so far in every chunk.

    Pieces are held back for as long as each begins with the one before, which in ordinary text ends at the second.
    """

    def __init__(self) -> None:
        self._latest = ""
        self._lengths: list[int] | None = []

    def feed(self, piece: str) -> str:
        if not piece or self._lengths is None:
            return piece
        if not self._lengths:
            self._latest, self._lengths = piece, [len(piece)]
            return piece
        if piece.startswith(self._latest) and len(piece) > self._lengths[0]:
            self._latest = piece
            self._lengths.append(len(piece))
            return ""
        return self._release() + piece

    def flush(self) -> str:
        lengths = self._lengths or []
        growths = sum(before < after for before, after in pairwise(lengths))
        if growths > 1 or (growths and len(self._latest) >= _LONGER_THAN_A_TOKEN):
            return self._latest[lengths[0] :]
        return self._release()

    def _release(self) -> str:
        held, self._lengths = (self._lengths or [])[1:], None
        return "".join(self._latest[:length] for length in held)


@dataclass
class _Call:
    """`passed` are the fragments of the arguments that have been passed on, and `held` those that may restate them."""

    position: int
    id: str = ""
    name: str = ""
    passed: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    extra_content: Any = None

    def add(self, fragment: str, decoded: bool) -> str:
        """The part of the arguments that is now certain."""
        if not fragment:
            return ""
        may_restate = self.passed and fragment.startswith(self.passed[0]) and fragment.startswith("".join(self.passed))
        placeholder = fragment == "{}" and (not self.passed or self.is_whole)
        if self.held or decoded or may_restate or placeholder:
            self.held.append(fragment)
            return ""
        self.passed.append(fragment)
        return fragment

    def rest(self) -> str:
        """What the held fragments add: joined, if that gives JSON, or else the last one that says everything."""
        passed, joined = "".join(self.passed), "".join(self.held)
        readings = [passed + joined, passed + joined.removeprefix("{}"), *self.held[-1:]]
        whole = next((text for text in readings if text.startswith(passed) and _is_object(text)), readings[0])
        return whole[len(passed) :]

    @property
    def arguments(self) -> str:
        return "".join(self.passed) + self.rest()

    @property
    def is_whole(self) -> bool:
        latest = (self.held or self.passed or [""])[-1]
        return latest.rstrip().endswith("}") and _is_object(self.arguments)


class CallFragments:
    """The native calls of one reply. Indexes and ids may be missing, be repeated or change within a call."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._at_index: dict[int | None, _Call] = {}
        self._with_id: dict[str, _Call] = {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def feed(self, sent: Mapping[str, Any]) -> ChatMessageToolCallStreamDelta | None:
        function = sent.get("function") or {}
        index, call_id, name = sent.get("index"), str(sent.get("id") or ""), function.get("name") or ""
        arguments = function.get("arguments")
        decoded = not isinstance(arguments, str | None)
        fragment = json.dumps(arguments) if decoded else arguments or ""
        if not (call_id or name or fragment or self._calls):
            return None
        call = self._continued(index, call_id, name, fragment, decoded)
        if call is None:
            self._calls.append(call := _Call(len(self._calls)))
        self._at_index[index] = self._with_id[call_id] = call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        call.extra_content = sent.get("extra_content") or call.extra_content
        return _piece(call, call.add(fragment, decoded))

    def flush(self) -> list[ChatMessageToolCallStreamDelta]:
        return [_piece(call, call.rest()) for call in self._calls if call.held]

    @property
    def are_whole(self) -> bool:
        return all(call.name and call.is_whole for call in self._calls)

    @property
    def extras(self) -> dict[str, Any]:
        """The signatures that came with calls, by position."""
        return {str(call.position): {"extra_content": call.extra_content} for call in self._calls if call.extra_content}

    def _continued(self, index: int | None, call_id: str, name: str, fragment: str, decoded: bool) -> _Call | None:
        """The call that a fragment belongs to, or None if it begins one. Only a fragment with a name can."""
        if not self._calls:
            return None
        at_index = None if index is None else self._at_index.get(index)
        with_id = self._with_id.get(call_id) if call_id and not (at_index and at_index.id == call_id) else None
        call = with_id or at_index or self._calls[-1]
        other_id = bool(call_id and call.id and not with_id and call_id != call.id)
        begun = bool(call.passed or call.held)
        if not name:  # its name may be yet to come
            return None if other_id and not at_index and not fragment else call
        if not call.name:
            return call
        if index is not None and not at_index:
            return None
        if name != call.name:
            return None if other_id or begun else call  # else the name itself comes in fragments
        if other_id:
            return None if call.is_whole or not fragment or (not begun and _is_object(fragment)) else call
        restated = (decoded and call_id) or not _is_object(fragment) or not call.is_whole
        return call if restated or call.arguments in ("{}", fragment) else None


def _piece(call: _Call, arguments: str) -> ChatMessageToolCallStreamDelta:
    function = ChatMessageToolCallFunction(arguments, call.name)
    return ChatMessageToolCallStreamDelta(call.position, call.id or None, "function", function)


def _is_object(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(text, strict=False), dict)
    return False
