"""Searches that need no key."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from lxml import etree

from ferrule.errors import ConfigurationError
from ferrule_tools_web._engines import ask_engines, engine_names, web_engines
from ferrule_tools_web._search import HEADING, Hit, SearchTool
from ferrule_tools_web._settings import checked_endpoint, require_choice

BING = "https://www.bing.com/search"

_WORD = re.compile(r"[\u2e80-\u9fff]|[^\W\u2e80-\u9fff]{3,}")  # Chinese and Japanese have no spaces


class WebSearchTool(SearchTool):
    """Searches the web without an API key.

    Args:
        engine: "duckduckgo", through ddgs, or "bing", through its RSS feed.
        fallback: Whether a query that DuckDuckGo fails or refuses goes to the other engines of ddgs in turn.
        endpoint: Another address for Bing's feed.
    """

    def __init__(
        self,
        max_results: int = 10,
        engine: str = "duckduckgo",
        *,
        rate_limit: float | None = 1.0,
        endpoint: str = "",
        fallback: bool = True,
    ) -> None:
        super().__init__(max_results, rate_limit)
        self.engine = require_choice("engine", engine, ("duckduckgo", "bing"))
        self.fallback = fallback
        if endpoint and self.engine != "bing":
            raise ConfigurationError('endpoint is the address of an RSS search: pass engine="bing" with it.')
        self.service = "Bing" if self.engine == "bing" else "DuckDuckGo"
        self.endpoint = endpoint and checked_endpoint(endpoint)

    def forward(self, query: str) -> str:
        listing = super().forward(query)
        # Bing answers some programs with the results of another query, or of the first word alone.
        if self.engine == "bing" and listing.startswith(HEADING) and (missing := _unmentioned(query, listing)):
            words = ", ".join(missing[:10])
            return f"{listing}\n\n[Bing may have ignored the query: no result mentions {words}. Try another source.]"
        return listing

    def _search(self, query: str) -> Iterable[Hit]:
        if self.engine == "bing":
            return self._read_feed(query)
        return ask_engines(query, web_engines() if self.fallback else [self.engine], enough=0)

    def _read_feed(self, query: str) -> Iterator[Hit]:
        body = self._request(self.endpoint or BING, params={"q": query, "format": "rss", "count": self.max_results})
        feed = etree.fromstring(body, etree.XMLParser(resolve_entities=False))
        if feed.tag != "rss":
            raise ValueError("not a feed")
        for item in feed.iterfind("channel/item"):
            yield Hit(*((item.findtext(field) or "").strip() for field in ("title", "link", "description")))


class DuckDuckGoSearchTool(SearchTool):
    """Searches through ddgs. It asks the engines in `backend` in turn, until it has `max_results`.

    `kwargs` are those of `DDGS`.
    """

    service = "ddgs"

    def __init__(
        self, max_results: int = 10, rate_limit: float | None = 1.0, *, backend: str = "auto", **kwargs: Any
    ) -> None:
        super().__init__(max_results, rate_limit)
        names = [require_choice("backend", name.strip(), ("auto", *engine_names())) for name in str(backend).split(",")]
        for option in kwargs:
            require_choice("An option for ddgs", option, ("proxy", "timeout", "verify"))
        self.backend, self.kwargs = ",".join(names), kwargs

    def _search(self, query: str) -> Iterable[Hit]:
        names = self.backend.split(",")
        return ask_engines(query, web_engines() if "auto" in names else names, self.max_results, **self.kwargs)


bing_search = partial(WebSearchTool, engine="bing")


def _unmentioned(query: str, listing: str) -> list[str]:
    """The query's words that the results lack, if those are most of them."""
    words, text = dict.fromkeys(_WORD.findall(query.casefold())), listing.removeprefix(HEADING).casefold()
    missing = [word for word in words if word not in text]
    return missing if len(missing) > len(words) / 2 else []
