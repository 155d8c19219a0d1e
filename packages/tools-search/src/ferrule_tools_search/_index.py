"""Ranks tools for a query: by BM25, and with an embedder by meaning too."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import bm25s  # type: ignore[import-untyped]
import numpy as np
from bm25s.stopwords import STOPWORDS_EN_PLUS  # type: ignore[import-untyped]
from Stemmer import Stemmer  # type: ignore[import-not-found]

from ferrule.tools import Tool

NAME_WEIGHT = 3  # a name's words count this many times
WORDS_WEIGHT = 0.2  # what the best match by words adds to a cosine

_JOINTS = re.compile(r"_|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # kana and Han, whose letters stand for words
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]{{2,}}")
_STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)


class Index:
    """Never changes, so any number of threads may search it. `embed` gives a text's vector, at any length."""

    def __init__(self, tools: Sequence[Tool], embed: Callable[[str], Sequence[float]] | None = None) -> None:
        self.tools, self._embed = tools, embed
        self._places = {tool.name: place for place, tool in enumerate(tools)}
        texts = [_spaced(f"{tool.name}: {tool.description} {' '.join(_texts(tool.inputs))}") for tool in tools]
        names = (_terms(_spaced(tool.name)) or [tool.name] for tool in tools)
        self._bm25 = bm25s.BM25()
        documents = [name * (NAME_WEIGHT - 1) + _terms(text) for name, text in zip(names, texts, strict=True)]
        self._bm25.index(documents, show_progress=False)
        self._vectors = np.array([_unit(embed(text)) for text in texts]) if embed else None

    def search(self, query: str, limit: int) -> list[Tool]:
        """The best first, and before them any tool that the query names in full."""
        terms = list(dict.fromkeys(_terms(_spaced(query))))
        scores = self._bm25.get_scores(terms) if terms else np.zeros(len(self.tools))
        if self._embed:
            cosines = self._vectors @ _unit(self._embed(query))
            scores = cosines + WORDS_WEIGHT * scores / (scores.max() or 1)
        if (named := self._places.get(query.strip())) is not None:
            scores[named] = np.inf
        best = np.argpartition(-scores, min(limit, len(scores)) - 1)[:limit].tolist()
        return [self.tools[place] for place in sorted(best, key=lambda at: (-scores[at], at)) if scores[place] > 0]


def _texts(parameters: Any) -> Iterator[str]:
    """The names, descriptions and allowed values of parameters, nested ones too."""
    for name, schema in parameters.items() if isinstance(parameters, dict) else ():
        yield name
        yield from _texts_of_schema(schema)


def _texts_of_schema(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from map(str, [schema.get("description") or "", *(schema.get("enum") or ())])
        yield from _texts(schema.get("properties"))
        for inner in (schema.get("items"), *schema.get("anyOf", ()), *schema.get("oneOf", ())):
            yield from _texts_of_schema(inner)


def _spaced(text: str) -> str:
    return _JOINTS.sub(" ", text)


def _terms(text: str) -> list[str]:
    words = [word for word in _WORD.findall(text.casefold()) if word not in _STOP_WORDS]
    stems: list[str] = Stemmer("english", 0).stemWords(words)  # a stemmer cannot be shared between threads
    return stems


def _unit(vector: Sequence[float]) -> Any:
    array = np.asarray(vector, dtype=np.float32)
    return array / (np.linalg.norm(array) or 1)
