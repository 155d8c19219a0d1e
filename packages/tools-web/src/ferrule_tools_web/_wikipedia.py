"""Reads Wikipedia through the MediaWiki API."""

import json
import re
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import require_count
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._fetch import USER_AGENT, default_user_agent
from ferrule_tools_web._paging import MIN_PAGE_LENGTH, PAGE_INPUT, LongTexts
from ferrule_tools_web._service import ServiceTool
from ferrule_tools_web._settings import checked_endpoint, require_choice

_NOT_IN_TITLES = re.compile(r"[#|<>\[\]{}]")
_MATCHES = 6


class WikipediaSearchTool(ServiceTool):
    """Gives the article with the query as its title, or else the best match and the titles of others.

    Args:
        user_agent: Wikimedia asks for one that says how to reach you. The default has FERRULE_WEB_CONTACT, if set.
        content_type: "text" for the whole article, or "summary" for its opening.
        extract_format: "WIKI" for plain text, or "HTML".
        endpoint: The api.php of another MediaWiki site that has the TextExtracts extension.
    """

    name = "wikipedia_search"
    description = "Find a Wikipedia article and read it. A long one comes in pages."
    inputs = {"query": {"type": "string", "description": "Its title, or words to search for."}, "page": PAGE_INPUT}
    service = "Wikipedia"
    _limit_advice = "wait a minute. The user can raise the limit with an email address in FERRULE_WEB_CONTACT"

    def __init__(
        self,
        user_agent: str = USER_AGENT,
        language: str = "en",
        content_type: str = "text",
        extract_format: str = "WIKI",
        *,
        max_output_length: int = 40000,
        rate_limit: float | None = 1.0,
        endpoint: str = "",
    ) -> None:
        super().__init__(rate_limit)
        if not (
            isinstance(user_agent, str) and user_agent.strip() and user_agent.isascii() and user_agent.isprintable()
        ):
            raise ConfigurationError('user_agent must be one line of ASCII, such as "MyBot (me@example.com)".')
        if not (isinstance(language, str) and re.fullmatch(r"[a-zA-Z]+(-[a-zA-Z]+)*", language)):
            raise ConfigurationError(f'language must be the code of a Wikipedia, such as "en", not {language!r}.')
        self.user_agent = default_user_agent() if user_agent == USER_AGENT else user_agent.strip()
        self.language = language.lower()
        self.content_type = require_choice("content_type", content_type, ("text", "summary"))
        self.extract_format = require_choice("extract_format", extract_format, ("wiki", "html")).upper()
        self.max_output_length = require_count("max_output_length", max_output_length, MIN_PAGE_LENGTH)
        self.endpoint = checked_endpoint(endpoint or f"https://{self.language}.wikipedia.org/w/api.php")
        self._long_texts = LongTexts()

    def forward(self, query: str, page: int | None = None) -> str:
        return self._long_texts.page(query, lambda: self._find(query), page, self.max_output_length, self.name)

    def _find(self, query: str) -> str:
        query = self._admit(query)
        with self._reading_reply():
            text = self._article(query) or self._best_match(query)
        return text or f"Wikipedia has no article on {query!r}. Try fewer or other words."

    def _best_match(self, query: str) -> str | None:
        matches = self._ask(list="search", srsearch=query, srlimit=_MATCHES, srprop="").get("search", ())
        titles = [match["title"] for match in matches]
        return self._article(titles[0], others=titles[1:]) if titles else None

    def _article(self, title: str, others: list[str] | None = None) -> str | None:
        if _NOT_IN_TITLES.search(title):
            return None
        flags = {"exintro": self.content_type == "summary", "explaintext": self.extract_format == "WIKI"}
        options = {flag: 1 for flag, is_set in flags.items() if is_set}  # MediaWiki reads any value as true
        pages = self._ask(titles=title, redirects=1, prop="extracts|info", inprop="url", **options).get("pages", ())
        for article in pages:
            if article.get("extract"):
                also = f"\nOther matches: {'; '.join(others)}" if others else ""
                return f"# {article['title']}\n{article['fullurl']}{also}\n\n{article['extract'].strip()}"
        return None

    def _ask(self, **options: Any) -> dict[str, Any]:
        params = {"action": "query", "format": "json", "formatversion": 2, **options}
        reply = json.loads(self._request(self.endpoint, params=params, headers={"User-Agent": self.user_agent}))
        if error := reply.get("error"):
            advice = self._limit_advice if error.get("code") == "ratelimited" else "try another"
            raise WebError(f"Wikipedia refused the query ({str(error.get('info'))[:200].rstrip('.')}): {advice}.")
        found: dict[str, Any] = reply.get("query", {})
        return found
