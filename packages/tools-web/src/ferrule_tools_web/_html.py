"""The main content of a web page, as Markdown."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from lxml import etree, html

from ferrule_tools_web._html_limits import CostMeter

# Some frameworks put a whole page inside one form.
_WITHOUT_NAVIGATION = PreprocessingOptions(preset="aggressive", remove_forms=False)
_EVERYTHING = PreprocessingOptions(enabled=False)
# A browser reads on past these, and lxml would not.
_STOPS_PARSER = re.compile(r"\0|</(?:body|html)\s*>", re.IGNORECASE)


def page_markdown(source: str, url: str, whole: bool) -> str:
    """The part that is marked as main, else the body without navigation; all of it if those are empty, or if asked."""
    data = _STOPS_PARSER.sub("", source).encode(errors="replace")
    meter: Any = CostMeter(url)  # the stubs demand more of a target than lxml does
    try:
        etree.fromstring(data, html.HTMLParser(encoding="utf-8", huge_tree=True, target=meter))
        page = html.document_fromstring(data, html.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True))
    except etree.LxmlError:
        return ""
    with suppress(ValueError):
        url = urljoin(url, next((base.get("href", "") for base in page.iterfind(".//base[@href]")), ""))
    title = " ".join((page.findtext("head/title") or "").split())
    # Where <body> is left out, lxml keeps HTML5 elements in the head, which the converter would skip.
    etree.strip_elements(page, "title", with_tail=False)
    etree.strip_tags(page, "head", "body")
    text = "" if whole else _main_content(page, url)
    text = text or _markdown(page, url, _EVERYTHING)
    return f"# {title}\n\n{text}" if text and title and not text.startswith("# ") else text


def _main_content(page: html.HtmlElement, url: str) -> str:
    marked = [element for element in page.iter("main", "div", "section", "article") if _is_main(element)]
    text = _markdown(marked[0], url, _WITHOUT_NAVIGATION) if len(marked) == 1 else ""
    return text or _markdown(page, url, _WITHOUT_NAVIGATION)


def _is_main(element: html.HtmlElement) -> bool:
    return (element.tag == "main" or element.get("role") == "main") and element.get("hidden") is None


def _markdown(element: html.HtmlElement, url: str, cleaning: PreprocessingOptions) -> str:
    options = ConversionOptions(
        base_url=url,
        preprocessing=cleaning,
        extract_metadata=False,
        compact_tables=True,
        inline_data_media="alt_text_only",
        hidden_content="reachable",
        sup_symbol="^",
    )
    result = convert(html.tostring(element, encoding="unicode", with_tail=False), options)
    text = (result.content or "").strip()
    too_deep = any("depth" in warning.message.lower() for warning in result.warnings)
    return f"{text}\n\n[Part of the page is nested too deeply to be read.]".lstrip() if too_deep else text
