"""Turns a download into text for a model."""

import re

from w3lib.encoding import html_to_unicode, read_bom

from ferrule_tools_web._errors import WebError
from ferrule_tools_web._fetch import Download
from ferrule_tools_web._html import page_markdown

_UNSPECIFIC = ("", "application/octet-stream", "binary/octet-stream")
_HTML_START = re.compile(r"\s*<(!doctype html|html|head|body|!--)", re.IGNORECASE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x07\x0e-\x19]")


def as_text(download: Download, timeout: float, whole: bool) -> str:
    """Markdown for HTML, the text of a PDF file, and any other text as it is. Servers often give the wrong type."""
    content_type = download.headers.get("content-type", "")
    media_type, start = content_type.partition(";")[0].strip().lower(), download.body[:1024]
    if start.lstrip().startswith(b"%PDF-") or (media_type == "application/pdf" and b"%PDF-" in start):
        from ferrule_tools_web._pdf import pdf_text

        return pdf_text(download.body, timeout)
    if _is_binary(start, content_type.strip().lower()):
        raise WebError(
            f"This is a binary file ({media_type[:80] or 'of no stated type'}, {len(download.body):,} bytes). "
            "Only web pages, PDF, JSON and other text can be read."
        )
    _, text = html_to_unicode(content_type, download.body, url=download.url)
    is_guessed = media_type in (*_UNSPECIFIC, "application/pdf")
    if media_type in ("text/html", "application/xhtml+xml") or (is_guessed and _HTML_START.match(text)):
        markdown = page_markdown(text, download.url, whole)
        return markdown or "The page has no text. It may need JavaScript, and so a browser."
    return text if text.strip() else "The document is empty."


def _is_binary(start: bytes, content_type: str) -> bool:
    """w3lib decodes anything, by the web's own rules, and has no test for what is not text."""
    if read_bom(start)[0] or "utf-16" in content_type:  # wide characters are full of zero bytes
        return False
    tolerated = len(start) // 100 + (1 if content_type.startswith("text/") else 0)
    return len(_CONTROL_BYTE.findall(start)) > tolerated
