"""`Recall`: memories for a program, and through `_tools` for a model."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol, runtime_checkable

from platformdirs import user_data_path

from ferrule.errors import ConfigurationError
from ferrule.tools import Tool, ToolPack
from ferrule_tools_recall._file import transaction
from ferrule_tools_recall._onnx import OnnxEmbedder
from ferrule_tools_recall._shelf import Memory, MemoryTable
from ferrule_tools_recall._tools import tools_for

MAX_TEXT_LENGTH = 4000
MAX_RESULTS = 50
_EMBEDDED_AT_ONCE = 64
_RANK_OFFSET = 60  # the usual constant of reciprocal rank fusion


@runtime_checkable
class Embedder(Protocol):
    """Turns texts into vectors. They are stored under `name`, which must change when the model does."""

    name: str

    def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]: ...


class Recall(ToolPack):
    """Long-term memory. In `tools=[...]` it stands for the tools `remember`, `recall` and `forget`.

    Args:
        path: A SQLite file, made when something is first remembered. By default, one in the user's data directory.
        namespace: Whose memories these are. A function is asked at each call, so one agent can serve many people.
        embeddings: Add semantic search to keyword search: True for all-MiniLM-L6-v2, or an `Embedder`.
        min_similarity: The cosine from which a memory that shares no word with a query is found.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        namespace: str | Callable[[], str] = "default",
        *,
        embeddings: bool | Embedder = False,
        min_similarity: float = 0.15,
    ) -> None:
        if not isinstance(embeddings, bool | Embedder):
            raise ConfigurationError(f"embeddings must be True, False or an Embedder, not {embeddings!r:.80}.")
        if not (isinstance(min_similarity, int | float) and -1 <= min_similarity <= 1):
            raise ConfigurationError(f"min_similarity must be a number from -1 to 1, not {min_similarity!r:.80}.")
        self.path = user_data_path("ferrule", appauthor=False) / "recall.db" if path is None else _as_path(path)
        self.namespace = namespace if callable(namespace) else _as_namespace(namespace)
        self.embedder: Embedder | None = OnnxEmbedder() if embeddings is True else embeddings or None
        self.min_similarity = min_similarity

    def __iter__(self) -> Iterator[Tool]:
        return iter(tools_for(self))

    def remember(self, text: str) -> int:
        """Keep a text and return its id. One that is already kept is not added again."""
        if not (text := _as_text("A memory", text)):
            raise ValueError("A memory cannot be empty: give the fact to keep.")
        with self._shelf(write=True) as shelf:
            return shelf.add(text)

    def recall(self, query: str, limit: int = 5) -> list[Memory]:
        """The memories that fit a query, the best first. An empty query gives the newest."""
        query = _as_text("A query", query)
        if isinstance(limit, bool) or not isinstance(limit, int) or not 1 <= limit <= MAX_RESULTS:
            raise ValueError(f"limit must be an integer from 1 to {MAX_RESULTS}, not {limit!r:.80}.")
        by_meaning = self._nearest(self.embedder, query) if self.embedder and query else []
        with self._shelf() as shelf:
            ids = _fused(by_meaning, shelf.matching(query, MAX_RESULTS)) if query else shelf.ids()
            return shelf.get(ids[:limit])

    def forget(self, *ids: int) -> int:
        """Erase memories from the file. Returns how many of these ids the namespace had."""
        if wrong := [each for each in ids if isinstance(each, bool) or not isinstance(each, int)]:
            raise ValueError(f"A memory's id is an integer, as `recall` gives it, not {wrong[0]!r:.80}.")
        with self._shelf(write=self.path.exists()) as shelf:
            return shelf.remove(set(ids))

    def memories(self) -> list[Memory]:
        """All of the namespace, the newest first."""
        with self._shelf() as shelf:
            return shelf.get(shelf.ids())

    @contextmanager
    def _shelf(self, write: bool = False) -> Iterator[MemoryTable]:
        namespace = _as_namespace(self.namespace()) if callable(self.namespace) else self.namespace
        with transaction(self.path, write=write) as database:
            yield MemoryTable(database, namespace)

    def _nearest(self, embedder: Embedder, query: str) -> list[int]:
        """First embeds what is new, outside any transaction, so that the model's time never locks the file."""
        from ferrule_tools_recall import _vectors

        with self._shelf() as shelf:
            new = shelf.get(shelf.without_vector(embedder.name))
        for start in range(0, len(new), _EMBEDDED_AT_ONCE):
            batch = new[start : start + _EMBEDDED_AT_ONCE]
            vectors = _vectors.embed(embedder, [memory.text for memory in batch])
            with self._shelf(write=True) as shelf:
                shelf.add_vectors(embedder.name, zip((memory.id for memory in batch), vectors, strict=True))
        [wanted] = _vectors.embed(embedder, [query])
        with self._shelf() as shelf:
            return _vectors.nearest(wanted, shelf.vectors(embedder.name), MAX_RESULTS, self.min_similarity)


def _fused(*rankings: list[int]) -> list[int]:
    """Ranks are added rather than scores, since BM25 and cosines share no scale. The first ranking breaks ties."""
    scores: defaultdict[int, float] = defaultdict(float)
    for ranking in rankings:
        for rank, found in enumerate(ranking, _RANK_OFFSET):
            scores[found] += 1 / rank
    return sorted(scores, key=scores.__getitem__, reverse=True)


def _as_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or text in ("", ":memory:") or "://" in text or "\0" in text:
        raise ConfigurationError(f'Recall takes the path of a file, such as "memories.db", not {path!r:.80}.')
    return Path(text).expanduser().absolute()


def _as_namespace(name: object) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
        raise ConfigurationError(f"A namespace is 1 to 200 printable characters, not {name!r:.80}.")
    return name


def _as_text(subject: str, text: object) -> str:
    if not isinstance(text, str):
        raise ValueError(f"{subject} is text, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(f"{subject} has at most {MAX_TEXT_LENGTH:,} characters, not {len(text):,}: split it up.")
    return text.encode(errors="backslashreplace").decode().strip()  # SQLite cannot hold half of a surrogate pair
