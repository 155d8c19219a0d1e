"""A tool that lists search results, whichever service finds them."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote

from ferrule.utils import require_count
from ferrule_tools_web._service import ServiceTool

HEADING = "## Search Results"
MAX_SNIPPET_LENGTH = 1000

_ESCAPED_IN_TITLES = str.maketrans({sign: "\\" + sign for sign in "\\[]"})


class Hit(NamedTuple):
    title: str
    url: str
    snippet: str

    def as_markdown(self) -> str:
        title = " ".join(self.title.split()).translate(_ESCAPED_IN_TITLES) or "Untitled"
        url = quote(self.url, safe="%/:?#[]@!$&'*+,;=", errors="replace")
        return f"[{title}]({url})\n{' '.join(self.snippet.split())[:MAX_SNIPPET_LENGTH]}".rstrip()


class SearchTool(ServiceTool):
    name = "web_search"
    description = "Search the web. Gives each result's title, link and a snippet, as Markdown."
    inputs: dict[str, dict[str, Any]] = {"query": {"type": "string", "description": "What to search for."}}

    def __init__(self, max_results: int, rate_limit: float | None) -> None:
        super().__init__(rate_limit)
        self.max_results = require_count("max_results", max_results)

    def forward(self, query: str) -> str:
        query = self._admit(query)
        return self._listing(self._search(query), f"{query!r}")

    @abstractmethod
    def _search(self, query: str) -> Iterable[Hit]: ...

    def _listing(self, hits: Iterable[Hit], subject: str) -> str:
        by_url: dict[str, str] = {}
        with self._reading_reply():
            for hit in hits:
                if hit.url.startswith(("http://", "https://")):
                    by_url.setdefault(hit.url, hit.as_markdown())
        if not by_url:
            return f"No results for {subject}. Try fewer or other words."
        return "\n\n".join([HEADING, *list(by_url.values())[: self.max_results]])
