"""What the tools that ask a search service share: a rate limit, requests and their failures."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from ferrule.tools import Tool
from ferrule.utils import redact
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._fetch import MAX_REDIRECTS, Download, Fetcher
from ferrule_tools_web._settings import require_finite
from ferrule_tools_web._waiting import sleep

MAX_QUERY_LENGTH = 2000
MAX_RETRIES = 3
MAX_RETRY_SECONDS = 60  # limits are mostly per minute

_turns = threading.Lock()  # not the tool's own, so that a tool can be copied and pickled


class ServiceTool(Tool):
    """`rate_limit` is the most queries a second, from all threads together; None is no limit."""

    output_type = "string"
    idempotent = read_only = concurrent = untrusted = True
    service: str
    _limit_advice = "wait before the next search"

    def __init__(self, rate_limit: float | None) -> None:
        super().__init__()
        self.rate_limit = None if rate_limit is None else require_finite("rate_limit", rate_limit)
        self._next_turn = 0.0

    def _admit(self, query: str) -> str:
        """The query on one line, once its turn has come. Unlike a model's rate limit, the wait ends with the run."""
        if not 0 < len(query := " ".join(query.split())) <= MAX_QUERY_LENGTH:
            raise WebError(f"A query has 1 to {MAX_QUERY_LENGTH:,} characters: give a few words to search for.")
        if self.rate_limit is not None:
            with _turns:
                now = time.monotonic()
                turn = max(now, self._next_turn)
                self._next_turn = turn + 1 / self.rate_limit
            sleep(turn - now)
        return query.encode(errors="replace").decode()

    def _request(self, url: str, *, secret: str = "", **options: Any) -> bytes:
        """A request that carries a `secret` follows no redirect, which could hand it to another host."""
        fetcher = Fetcher(max_redirects=0 if secret else MAX_REDIRECTS)
        reply = fetcher.fetch(url, **options)
        patience = float(MAX_RETRY_SECONDS)
        for _ in range(MAX_RETRIES):
            if reply.status not in (429, 503) or (pause := _retry_after(reply)) > patience:
                break
            with _turns:  # the limit holds for the other threads' queries too
                self._next_turn = max(self._next_turn, time.monotonic() + pause)
            sleep(pause)
            patience -= pause
            reply = fetcher.fetch(url, **options)
        if reply.status != 200:
            raise self._refusal(reply, secret)
        return reply.body

    def _refusal(self, reply: Download, secret: str) -> WebError:
        said = redact(_explanation(reply.body), [secret], mask="***")
        if reply.status == 429:
            advice = f"its rate limit or quota is spent, so {self._limit_advice}"
        elif reply.status == 402 or "credits" in said.lower():  # Serper says so with the status 400
            advice = "the user must add credit, so use another source"
        elif secret and (reply.status in (401, 403) or "token" in said.lower()):
            advice = "the user must check the key"
        elif reply.status in (202, 403):
            advice = "it refuses programs for now, so use another source"
        else:
            advice = "try again later" if reply.status >= 500 else "try another query or another source"
        answer = f"{reply.status_text} ({said[:200]})" if said else reply.status_text
        return WebError(f"{self.service} answered {answer}: {advice}.")

    @contextmanager
    def _reading_reply(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
            raise WebError(f"{self.service} sent a reply that cannot be read: try later, or another source.") from error


def _retry_after(reply: Download) -> float:
    """The header holds seconds or a date."""
    if (asked := reply.headers.get("retry-after", "")).isdecimal():
        return float(asked)
    try:
        return max((parsedate_to_datetime(asked) - datetime.now(UTC)).total_seconds(), 0.0)
    except (TypeError, ValueError):
        return 1.0


def _explanation(body: bytes) -> str:
    """The sentence in an error's JSON, wherever the service puts it."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return ""
    while isinstance(found, dict):
        found = found.get("error") or found.get("detail") or found.get("message")
    return " ".join(found.split()).rstrip(".") if isinstance(found, str) else ""
