"""Embeddings as stored bytes, and search among them."""

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice
from typing import TYPE_CHECKING

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.registry import install_hint

try:
    import numpy as np
except ImportError as error:
    raise MissingPluginError(f"Semantic search is not installed: {install_hint('embeddings')}.") from error

if TYPE_CHECKING:
    from ferrule_tools_recall._recall import Embedder

_FLOAT = "<f4"
_ROWS_AT_ONCE = 4096


def embed(embedder: "Embedder", texts: Sequence[str]) -> list[bytes]:
    """Vectors of length 1, whose products are therefore cosines."""
    matrix = np.asarray(embedder.embed(texts), dtype=float)
    if matrix.ndim != 2 or len(matrix) != len(texts) or not matrix.size or not np.isfinite(matrix).all():
        raise ConfigurationError(f"The embedder {embedder.name!r} must give one row of finite numbers for each text.")
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return [row.tobytes() for row in (matrix / np.maximum(lengths, 1e-12)).astype(_FLOAT)]


def nearest(query: bytes, stored: Iterator[tuple[int, bytes]], limit: int, min_similarity: float) -> list[int]:
    """Ids, the nearest first, and of equals the newest."""
    wanted = np.frombuffer(query, _FLOAT)
    best: list[tuple[float, int]] = []
    while rows := list(islice(stored, _ROWS_AT_ONCE)):
        ids, vectors = zip(*rows, strict=True)
        if any(len(vector) != len(query) for vector in vectors):
            raise ConfigurationError("The embedder's vectors differ in size from its stored ones: give it a new name.")
        similarities = np.frombuffer(b"".join(vectors), _FLOAT).reshape(len(ids), -1) @ wanted
        best = nlargest(limit, [*best, *zip(similarities.tolist(), ids, strict=True)])
    return [found for similarity, found in best if similarity >= min_similarity]
