"""Reads what is at a URL."""

from collections.abc import Iterable

from ferrule.tools import Tool
from ferrule.utils import require_count
from ferrule_tools_web._documents import as_text
from ferrule_tools_web._errors import WebError
from ferrule_tools_web._fetch import MAX_BYTES, TIMEOUT, Download, Fetcher
from ferrule_tools_web._guard import AddressGuard
from ferrule_tools_web._paging import MIN_PAGE_LENGTH, PAGE_INPUT, LongTexts
from ferrule_tools_web._settings import require_finite

_ACCEPT = "text/html,application/xhtml+xml,*/*;q=0.8"


class VisitWebpageTool(Tool):
    """Reads a web page as Markdown, or a PDF, JSON or text file.

    Args:
        max_output_length: The characters in one result. A longer document comes in pages.
        allow: Hosts, addresses and networks that may be reached although they are not public.
        timeout: Seconds for the download with its redirects, and as many to read a PDF file.
        max_bytes: The largest download, after decompression.
    """

    name = "visit_webpage"
    description = "Read a web page's main content as Markdown, or a PDF, JSON or text file. A long one comes in pages."
    inputs = {
        "url": {"type": "string", "description": "Its http or https address."},
        "page": PAGE_INPUT,
        "whole": {"type": "boolean", "description": "Include menus, sidebars and the footer.", "nullable": True},
    }
    output_type = "string"
    idempotent = read_only = concurrent = untrusted = True

    def __init__(
        self,
        max_output_length: int = 40000,
        *,
        allow: Iterable[str] | None = None,
        timeout: float = TIMEOUT,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        super().__init__()
        self.max_output_length = require_count("max_output_length", max_output_length, MIN_PAGE_LENGTH)
        self.timeout, self.max_bytes = require_finite("timeout", timeout), require_count("max_bytes", max_bytes)
        self.allow, self._guard = allow, AddressGuard(allow)
        self._long_texts = LongTexts()

    def forward(self, url: str, page: int | None = None, whole: bool | None = None) -> str:
        def read() -> str:
            return as_text(_get(Fetcher(self._guard, self.timeout, self.max_bytes), url), self.timeout, bool(whole))

        return self._long_texts.page(url, read, page, self.max_output_length, self.name)


def download(
    url: str, allow: Iterable[str] | None = None, *, timeout: float = TIMEOUT, max_bytes: int = MAX_BYTES
) -> bytes:
    """The file at a URL that a model chose, under the guard and limits of `VisitWebpageTool`. Raises `WebError`."""
    return _get(Fetcher(AddressGuard(allow), timeout, max_bytes), url).body


def _get(fetcher: Fetcher, url: str) -> Download:
    reply = fetcher.fetch(url, headers={"Accept": _ACCEPT})
    if reply.status >= 300:
        raise WebError(f"{reply.url[:200]} answered {reply.status_text}: {_advice(reply.status)}.")
    return reply


def _advice(status: int) -> str:
    if status in (401, 403):
        return "it needs a login or refuses programs, so try another source"
    return "try again later" if status == 429 or status >= 500 else "check the address, or search for the page"
