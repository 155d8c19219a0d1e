"""Searches through services that need a key."""

import html
import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.utils import is_secret_name, redact
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._search import Hit, SearchTool
from ferrule_tools_web._settings import checked_endpoint, header_value, require_choice

BRAVE = "https://api.search.brave.com/res/v1/web/search"
GOOGLE_PROVIDERS = {"serpapi": "https://serpapi.com/search.json", "serper": "https://google.serper.dev/search"}

_BRAVE_MAX_COUNT = 20
_HIGHLIGHT = re.compile(r"</?strong>")
_KEY_IN_URL = re.compile(r"(?<=[?&]api_key=)[^&\s]+")


class GoogleSearchTool(SearchTool):
    """Google's results through SerpApi or Serper. The key is SERPAPI_API_KEY or SERPER_API_KEY, unless one is given."""

    inputs = SearchTool.inputs | {
        "filter_year": {"type": "integer", "description": "Only results from this year.", "nullable": True}
    }

    def __init__(
        self,
        provider: str = "serpapi",
        *,
        api_key: str = "",
        max_results: int = 10,
        rate_limit: float | None = 1.0,
        endpoint: str = "",
    ) -> None:
        super().__init__(max_results, rate_limit)
        self.provider = require_choice("provider", provider, GOOGLE_PROVIDERS)
        self.service = "SerpApi" if self.provider == "serpapi" else "Serper"
        self.endpoint = checked_endpoint(endpoint or GOOGLE_PROVIDERS[self.provider])
        self.api_key = _find_key(api_key, f"{self.provider.upper()}_API_KEY")

    def forward(self, query: str, filter_year: int | None = None) -> str:
        query = self._admit(query)
        subject = f"{query!r}" if filter_year is None else f"{query!r} in the year {filter_year}"
        return self._listing(self._search(query, filter_year), subject)

    def _search(self, query: str, year: int | None = None) -> Iterator[Hit]:
        options = {"q": query, "num": self.max_results}
        if year is not None:
            options["tbs"] = f"cdr:1,cd_min:01/01/{year},cd_max:12/31/{year}"
        request: dict[str, Any]
        if self.provider == "serpapi":
            logging.getLogger("httpx2").addFilter(_hide_key)
            request = {"params": {**options, "engine": "google", "api_key": self.api_key}}
        else:
            request = {"method": "POST", "json": options, "headers": {"X-API-KEY": self.api_key}}
        reply = json.loads(self._request(self.endpoint, secret=self.api_key, **request))
        # SerpApi also fills in "error" for a search that succeeded and found nothing.
        if reply.get("error") and reply.get("search_metadata", {}).get("status") != "Success":
            reason = redact(str(reply["error"]), [self.api_key], mask="***")[:200].rstrip(".")
            raise WebError(f"{self.service} failed ({reason}): try again later.")
        for result in reply.get("organic_results") or reply.get("organic") or ():
            snippet = " · ".join(filter(None, [result.get("date"), result.get("snippet")]))
            yield Hit(result.get("title") or "", result.get("link") or "", snippet)


class ApiWebSearchTool(SearchTool):
    """Brave's search API, or another at `endpoint` that answers as it does.

    Args:
        api_key_name: The variable that holds the key, BRAVE_API_KEY by default.
        headers: Sent in place of the key's own header. With them, no key is needed.
        params: Sent with each query.
    """

    def __init__(
        self,
        endpoint: str = "",
        api_key: str = "",
        api_key_name: str = "",
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        rate_limit: float | None = 1.0,
        *,
        max_results: int | None = None,
    ) -> None:
        self.params = dict(params or {})
        count = self.params.get("count", 10) if max_results is None else max_results
        super().__init__(int(count) if str(count).isdecimal() else count, rate_limit)
        self.endpoint = checked_endpoint(endpoint or BRAVE)
        self.service = "The search API" if endpoint else "Brave"
        self.api_key_name = api_key_name or "BRAVE_API_KEY"
        self.headers = {name: header_value(value, f"The header {name!r}") for name, value in (headers or {}).items()}
        self.api_key = api_key if headers else _find_key(api_key, self.api_key_name)

    def _search(self, query: str) -> Iterator[Hit]:
        headers = self.headers or {"X-Subscription-Token": self.api_key}
        params = {"count": min(self.max_results, _BRAVE_MAX_COUNT), **self.params, "q": query}
        keys = [value for name, value in headers.items() if is_secret_name(name)] or list(headers.values())
        body = self._request(
            self.endpoint, secret=keys[0], params=params, headers={"Accept": "application/json", **headers}
        )
        for result in (json.loads(body).get("web") or {}).get("results") or ():
            title, snippet = (
                html.unescape(_HIGHLIGHT.sub("", result.get(field) or "")) for field in ("title", "description")
            )
            yield Hit(title, result.get("url") or "", snippet)


def _find_key(given: str, variable: str) -> str:
    if key := header_value(given or os.environ.get(variable, ""), "The search key"):
        return key
    raise ConfigurationError(f"This search needs a key: set {variable} or pass api_key=. web_search needs none.")


def _hide_key(record: logging.LogRecord) -> bool:
    """SerpApi takes its key in the URL, and httpx logs each URL."""
    if keys := _KEY_IN_URL.findall(message := record.getMessage()):
        record.msg, record.args = redact(message, keys, mask="***"), ()
    return True
