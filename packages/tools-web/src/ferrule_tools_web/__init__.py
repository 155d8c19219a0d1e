"""Tools that search the web, read its pages and drive a browser."""

from typing import TYPE_CHECKING

from ferrule.utils import lazy_exports

if TYPE_CHECKING:
    from ferrule_tools_web._browser import Browser
    from ferrule_tools_web._errors import WebError
    from ferrule_tools_web._keyed_search import ApiWebSearchTool, GoogleSearchTool
    from ferrule_tools_web._keyless_search import DuckDuckGoSearchTool, WebSearchTool
    from ferrule_tools_web._visit import VisitWebpageTool, download
    from ferrule_tools_web._wikipedia import WikipediaSearchTool

__all__ = [
    "ApiWebSearchTool",
    "Browser",
    "DuckDuckGoSearchTool",
    "GoogleSearchTool",
    "VisitWebpageTool",
    "WebError",
    "WebSearchTool",
    "WikipediaSearchTool",
    "download",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "ApiWebSearchTool": "._keyed_search",
        "Browser": "._browser",
        "DuckDuckGoSearchTool": "._keyless_search",
        "GoogleSearchTool": "._keyed_search",
        "VisitWebpageTool": "._visit",
        "WebError": "._errors",
        "WebSearchTool": "._keyless_search",
        "WikipediaSearchTool": "._wikipedia",
        "download": "._visit",
    },
)
