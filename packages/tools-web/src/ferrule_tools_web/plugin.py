"""Offers the tools by name."""

from ferrule.hookspecs import Factories, hookimpl


@hookimpl
def register_tools() -> Factories:
    return {
        "web_search": "ferrule_tools_web:WebSearchTool",
        "duckduckgo_search": "ferrule_tools_web:DuckDuckGoSearchTool",
        "bing_search": "ferrule_tools_web._keyless_search:bing_search",
        "google_search": "ferrule_tools_web:GoogleSearchTool",
        "brave_search": "ferrule_tools_web:ApiWebSearchTool",
        "wikipedia_search": "ferrule_tools_web:WikipediaSearchTool",
        "visit_webpage": "ferrule_tools_web:VisitWebpageTool",
        "browser": "ferrule_tools_web:Browser",
    }
