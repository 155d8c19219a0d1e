"""Whose conversation is whose, and how many may be at work."""

import hashlib
import re
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ferrule.errors import ConfigurationError
from ferrule.memory import ActionStep
from ferrule_ui_gradio import _messages as messages
from ferrule_ui_gradio._conversation import FORK_MARK, Conversation, Setup, family_of

MAX_RUNNING = 16
MAX_RUNNING_EACH = 4
MAX_SANDBOXES = 32
MAX_IN_MEMORY = 1000
MAX_LISTED = 100
CALLS_STAY_MADE = "Tool calls that were already made stay made: a fork does not undo them."


def new_key() -> str:
    return secrets.token_hex(16)


def is_key(key: object) -> bool:
    return isinstance(key, str) and re.fullmatch(r"[0-9a-f]{32}", key) is not None


def visitor_of(key: object, username: str | None = None) -> str:
    """What the ids of a visitor's runs begin with. It is a hash, so reading the store gives nobody their key."""
    if not username and not is_key(key):
        raise ConfigurationError("This page has lost its session: reload it.")
    identity = f"user:{username}" if username else f"browser:{key}"
    return f"ui-{hashlib.sha256(identity.encode()).hexdigest()[:24]}-"


class Conversations:
    """Every way to a conversation takes the visitor, and finds only theirs."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._store = setup, setup.agent.store
        self._known: dict[str, Conversation] = {}
        self._lock = threading.RLock()

    def listed(self, visitor: str) -> list[tuple[str, str]]:
        """The title and id of each, the latest first."""
        found = {run.run_id: (run.updated, run.task) for run in self._store.runs()} if self._store else {}
        found |= {each.id: (each.updated, each.title) for each in list(self._known.values())}
        own = sorted(((*found[run_id], run_id) for run_id in found if run_id.startswith(visitor)), reverse=True)
        return [
            (title if run_id == family_of(run_id) else f"Fork: {title}", run_id)
            for _, title, run_id in own[:MAX_LISTED]
        ]

    def find(self, visitor: str, run_id: str) -> Conversation:
        if re.fullmatch(re.escape(visitor) + f"[0-9a-f]{{12}}({FORK_MARK}[0-9a-f]{{12}})?", run_id):
            with self._lock:
                if run_id not in self._known and self._is_stored(run_id) and self._store:
                    restored = Conversation(run_id, self._setup)
                    restored.restore(self._store.load(run_id))
                    self._make_room()
                    self._known[run_id] = restored
                if run_id in self._known:
                    return self._known[run_id]
        raise ConfigurationError("That conversation was not found: start a new one.")

    @contextmanager
    def about_to_run(self, visitor: str, run_id: str) -> Iterator[Conversation]:
        """A conversation, or with no id a new one, that there is room to run. Nothing else starts meanwhile."""
        with self._lock:
            new_id = visitor + secrets.token_hex(6)
            conversation = self.find(visitor, run_id) if run_id else Conversation(new_id, self._setup)
            others = [each for each in self._known.values() if each.is_running and each is not conversation]
            if sum(each.id.startswith(visitor) for each in others) >= MAX_RUNNING_EACH:
                raise ConfigurationError(f"You have {MAX_RUNNING_EACH} tasks running: wait for one, or stop it.")
            if len(others) >= MAX_RUNNING:
                raise ConfigurationError(f"The server is running {MAX_RUNNING} tasks: try again in a moment.")
            yield conversation
            self._known[conversation.id] = conversation
            self._make_room()

    def fork(self, visitor: str, run_id: str, step_key: str) -> Conversation:
        """A new conversation, as this one was after the step with that `key_of`."""
        self.find(visitor, run_id)
        steps = self._store.load(run_id).steps if self._store else []
        keys = [messages.key_of(step) for step in steps if isinstance(step, ActionStep)]
        if step_key not in keys:
            raise ConfigurationError("That step is not in the store, as it did not finish: fork from another.")
        new_id = family_of(run_id) + FORK_MARK + secrets.token_hex(6)
        fork = self.find(visitor, self._setup.agent.fork(run_id, keys.index(step_key) + 1, new_id=new_id))
        fork.updated = time.time()
        fork.transcript.add([messages.note(f"This is a fork, and the original is as it was. {CALLS_STAY_MADE}")])
        return fork

    def delete(self, visitor: str, run_id: str) -> None:
        with self._lock:
            conversation = self.find(visitor, run_id)
            if conversation.is_running:
                raise ConfigurationError("That conversation is running: stop it first.")
            if self._store and self._is_stored(run_id):
                self._store.delete(run_id)
            self._known.pop(run_id).release()
            ids = [*self._known, *(run.run_id for run in (self._store.runs() if self._store else ()))]
            if conversation.uploads and family_of(run_id) not in map(family_of, ids):
                conversation.uploads.delete()

    def close(self) -> None:
        with self._lock:
            for conversation in self._known.values():
                conversation.stop()
            for conversation in self._known.values():
                conversation.wait(10)
                conversation.release()

    def _is_stored(self, run_id: str) -> bool:
        return self._store is not None and any(run.run_id == run_id for run in self._store.runs())

    def _make_room(self) -> None:
        by_need = sorted(self._known.values(), key=lambda each: (each.is_running, each.updated), reverse=True)
        for conversation in [each for each in by_need if each.holds_sandbox][MAX_SANDBOXES:]:
            conversation.release()
        for conversation in by_need[MAX_IN_MEMORY:]:
            self._known.pop(conversation.id).release()
            if conversation.uploads and not self._store:
                conversation.uploads.delete()
