"""Searches that need no key."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from lxml import etree

from ferrule.errors import ConfigurationError
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._search import Hit, SearchTool
from ferrule_tools_web._settings import checked_endpoint, require_choice

BING = "https://www.bing.com/search"


class WebSearchTool(SearchTool):
    """Asks DuckDuckGo, through ddgs, or Bing's RSS feed. `endpoint` is another address for that feed."""

    def __init__(
        self, max_results: int = 10, engine: str = "duckduckgo", *, rate_limit: float | None = 1.0, endpoint: str = ""
    ) -> None:
        super().__init__(max_results, rate_limit)
        self.engine = require_choice("engine", engine, ("duckduckgo", "bing"))
        if endpoint and self.engine != "bing":
            raise ConfigurationError('endpoint is the address of an RSS search: pass engine="bing" with it.')
        self.service = "Bing" if self.engine == "bing" else "DuckDuckGo"
        self.endpoint = endpoint and checked_endpoint(endpoint)

    def _search(self, query: str) -> Iterable[Hit]:
        return self._read_feed(query) if self.engine == "bing" else _ask_ddgs(query, self.max_results, self.engine, {})

    def _read_feed(self, query: str) -> Iterator[Hit]:
        body = self._request(self.endpoint or BING, params={"q": query, "format": "rss", "count": self.max_results})
        feed = etree.fromstring(body, etree.XMLParser(resolve_entities=False))
        if feed.tag != "rss":
            raise ValueError("not a feed")
        for item in feed.iterfind("channel/item"):
            yield Hit(*((item.findtext(field) or "").strip() for field in ("title", "link", "description")))


class DuckDuckGoSearchTool(SearchTool):
    """Searches through ddgs. With the `backend` "auto" it asks several engines; `kwargs` go to `DDGS`."""

    service = "ddgs"

    def __init__(
        self, max_results: int = 10, rate_limit: float | None = 1.0, *, backend: str = "auto", **kwargs: Any
    ) -> None:
        from ddgs.engines import ENGINES

        super().__init__(max_results, rate_limit)
        # ddgs would send the query to every engine in place of one that it does not know.
        names = [
            require_choice("backend", name.strip(), ("auto", *ENGINES["text"])) for name in str(backend).split(",")
        ]
        for option in kwargs:
            require_choice("An option for ddgs", option, ("proxy", "timeout", "verify"))
        self.backend, self.kwargs = ",".join(names), kwargs

    def _search(self, query: str) -> Iterable[Hit]:
        return _ask_ddgs(query, self.max_results, self.backend, self.kwargs)


bing_search = partial(WebSearchTool, engine="bing")


def _ask_ddgs(query: str, max_results: int, backend: str, options: dict[str, Any]) -> list[Hit]:
    from ddgs import DDGS
    from ddgs.exceptions import DDGSException

    try:
        results = DDGS(**{"timeout": 15, **options}).text(query, max_results=max_results, backend=backend)
    except DDGSException as error:
        if str(error).startswith("No results"):
            return []
        raise WebError(f"The search failed ({str(error)[:200]}): try again later, or another source.") from error
    return [Hit(result["title"], result["href"], result["body"]) for result in results]
