"""What plugins keep for one run. It travels in the run's records, so it is stored together with each effect."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from ferrule.errors import StoreError
from ferrule.stores import Record

MAX_CHARACTERS = 1_000_000
_FIELD = "plugin_state"
_STARTS = "ferrule.starts"

# Only for the flow that looks back: sub-agents that run beside it must see and change the present state.
_earlier: ContextVar["tuple[PluginState, PluginState] | None"] = ContextVar("earlier_plugin_state", default=None)


class PluginState:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._saved = {name: text for record in records for name, text in record.data.get(_FIELD, {}).items()}
        self._states: dict[str, dict[str, Any]] = {name: json.loads(text) for name, text in self._saved.items()}

    def of(self, name: str) -> dict[str, Any]:
        owner, earlier = _earlier.get() or (None, self)
        return (earlier if owner is self else self)._states.setdefault(name, {})

    @property
    def starts(self) -> int:
        """Counted only once a plugin has asked, so that other runs store nothing for it."""
        return int(self._states.setdefault(_STARTS, {"count": 1})["count"])

    def note_start(self) -> None:
        if _STARTS in self._states:
            self._states[_STARTS]["count"] += 1

    @contextmanager
    def as_of(self, records: Iterable[Record]) -> Iterator[None]:
        """For the length of the block, the state is what it was after these records."""
        outer = _earlier.get()
        _earlier.set((self, PluginState(records)))
        try:
            yield
        finally:
            _earlier.set(outer)

    def has_changed(self) -> bool:
        return bool(self._changes())

    @contextmanager
    def saved_in(self, record: Record) -> Iterator[None]:
        """Add the changes to a record that the block writes. State that cannot be stored does not cost the record."""
        changes = self._changes()
        if storable := {name: text for name, text in changes.items() if text}:
            record.data[_FIELD] = storable
        yield
        self._saved |= storable
        if refused := changes.keys() - storable.keys():
            raise StoreError(
                f"The plugin state {min(refused)!r} cannot be stored: keep only JSON values in it (no tuples, sets or "
                f"keys that are not text), and at most {MAX_CHARACTERS:,} characters."
            )

    def _changes(self) -> dict[str, str | None]:
        texts = {name: _as_json(state) for name, state in list(self._states.items())}
        return {name: text for name, text in texts.items() if text != self._saved.get(name, "{}")}


def _as_json(state: dict[str, Any]) -> str | None:
    """None for a state that would not come back as it is."""
    with suppress(TypeError, ValueError, RecursionError):
        text = json.dumps(state)
        # If a parallel call has just changed the state, the next record checks it instead.
        if len(text) <= MAX_CHARACTERS and (json.loads(text) == state or json.dumps(state) != text):
            return text
    return None
