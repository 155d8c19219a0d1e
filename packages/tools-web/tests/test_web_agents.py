"""The tools as agents get them: by name, as base tools, from a file, and in the research example."""

import pickle
import re
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from web_site import feed, pdf, reply

from ferrule import CodeAgent, ToolCallingAgent, VisitWebpageTool, WebSearchTool, WikipediaSearchTool, load_agent
from ferrule.errors import MissingPluginError
from ferrule.testing import ScriptedModel, ToolConformance, code, tool_call
from ferrule.tools import as_tools
from ferrule_tools_web import _browser

EXAMPLE = Path(__file__).parents[3] / "examples" / "research.py"


@pytest.mark.parametrize(
    ("registered", "name"),
    [
        *((f"{engine}_search", "web_search") for engine in ("web", "duckduckgo", "bing", "google", "brave")),
        ("wikipedia_search", "wikipedia_search"),
        ("visit_webpage", "visit_webpage"),
    ],
)
def test_each_name_gives_a_tool_that_can_be_pickled(monkeypatch, registered, name):
    monkeypatch.setenv("SERPAPI_API_KEY", "key")
    monkeypatch.setenv("BRAVE_API_KEY", "key")
    (tool,) = as_tools(registered)
    assert pickle.loads(pickle.dumps(tool)).name == name
    assert (tool.concurrent, tool.read_only) == (True, True)


def test_browser_tools_take_turns_and_only_looking_is_read_only():
    tools = list(as_tools("browser"))
    assert {tool.concurrent for tool in tools} == {False}
    assert [tool.name for tool in tools if tool.read_only] == ["browser_read", "browser_screenshot"]


def test_overlapping_visits_each_keep_their_document(site):
    together = threading.Barrier(8, timeout=60)

    def page(request):
        together.wait()
        return reply(f"{request.query['n']} " * 200, "text/plain")

    visit = VisitWebpageTool(200, allow=[site.address])
    urls = [f"{site.add('/', page)}?n={number}" for number in range(8)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(visit, urls))
    assert [visit(url, page=2)[0] for url in urls] == list("01234567")
    assert len(site.requests) == 8


class TestConformance(ToolConformance):
    @pytest.fixture
    def tools(self, site, duckduckgo, visit):
        article = {"title": "Tide", "fullurl": "https://wiki.test/Tide", "extract": "It rises."}
        wikipedia = WikipediaSearchTool(endpoint=site.add("/api", {"query": {"pages": [article]}}), rate_limit=None)
        site.add("/html/", "<div class='result__body'><h2>Tides</h2><a href='https://a.test/'>On tides</a></div>")
        return [WebSearchTool(rate_limit=None), wikipedia, visit]

    @pytest.fixture
    def calls(self, site):
        return [
            ("web_search", {"query": "tides"}, "## Search Results\n\n[Tides](https://a.test/)\nOn tides"),
            ("wikipedia_search", {"query": "Tide"}, "# Tide\nhttps://wiki.test/Tide\n\nIt rises."),
            ("visit_webpage", {"url": site.add("/", "<h1>Tides</h1>")}, "# Tides"),
        ]


def test_the_browser_is_seven_tools_or_names_its_extra(monkeypatch):
    actions = ["open", "read", "click", "type", "scroll", "back", "screenshot"]
    assert [tool.name for tool in as_tools("browser")] == [f"browser_{action}" for action in actions]
    monkeypatch.setattr(_browser, "find_spec", lambda name: None)
    with pytest.raises(MissingPluginError, match='the extra "browser" with `'):
        as_tools("browser")


def test_base_tools_work_from_code(site, duckduckgo, monkeypatch):
    monkeypatch.setenv("FERRULE_WEB_ALLOW", site.address)
    url = site.add("/tides", "<p>Twice a day.</p>")
    site.add("/html/", f"<div class='result__body'><h2>Tides</h2><a href='{url}'>On tides</a></div>")
    source = "url = web_search('tides').split('(')[1].split(')')[0]\nfinal_answer(visit_webpage(url))"
    with CodeAgent([], ScriptedModel([code(source)]), add_base_tools=True, verbosity_level=0) as agent:
        assert set(agent.tools) == {"web_search", "visit_webpage", "final_answer"}
        assert agent.run("How often?") == "Twice a day."


def test_base_tools_for_json_calls_and_a_blocked_address_reaches_the_model(private_site):
    model = ScriptedModel([tool_call("visit_webpage", url=private_site.url), tool_call("final_answer", answer="no")])
    with ToolCallingAgent([], model, add_base_tools=True, verbosity_level=0) as agent:
        assert set(agent.tools) == {"web_search", "visit_webpage", "python_interpreter", "final_answer"}
        agent.run("Read it.")
    assert "is not a public address" in model.requests[1].messages[-1].text


def test_options_in_a_config_file(site, tmp_path):
    site.add("/", feed(("One", "https://a.test/", ""), ("Two", "https://b.test/", "")))
    (path := tmp_path / "agent.yaml").write_text(
        f"tools:\n- {{name: visit_webpage, allow: ['{site.address}']}}\n"
        f"- {{name: bing_search, endpoint: '{site.url}/', max_results: 1}}\n- {{name: browser, screenshots: 0}}\n"
    )
    with load_agent(path, model=ScriptedModel([])) as agent:
        assert agent.tools["visit_webpage"](site.add("/page", "hello")) == "hello"
        assert agent.tools["web_search"]("q") == "## Search Results\n\n[One](https://a.test/)"
        assert "browser_open" in agent.tools
        assert "browser_screenshot" not in agent.tools


def test_the_research_example(site):
    """The model knows the steps, but each link and figure must come from the site."""
    sources = {
        "Alder": site.add("/alder", "<nav>Menu</nav><main><p>The Alder is 412 km long.</p></main>"),
        "Birch": site.add("/birch.pdf", reply(pdf("The Birch is 157 km long."), "application/pdf")),
    }
    site.add("/search", lambda request: feed(("A river", sources[request.query["q"]], "Its length")))

    def link(messages):
        return re.search(r"\]\((.*?)\)", "".join(message.text for message in messages[1:]))[1]

    def searcher(river):
        yield tool_call("web_search", query=river)
        yield lambda messages: tool_call("visit_webpage", url=link(messages))
        yield lambda messages: tool_call("final_answer", answer=f"{messages[-1].text} {link(messages)}")

    manager = """
import re
reports = [searcher(task=f"How long is the {river}?") for river in ("Alder", "Birch")]
a, b = (int(re.search(r"(\\d+) km", report)[1]) for report in reports)
final_answer(f"{a - b} km " + " ".join(re.search(r"http\\S+", report)[0] for report in reports))"""
    model = ScriptedModel([code(manager), *searcher("Alder"), *searcher("Birch")])
    search = WebSearchTool(engine="bing", endpoint=site.url + "/search", rate_limit=None)
    answer = runpy.run_path(str(EXAMPLE))["main"](model, "How much longer is the Alder?", search, [site.address])
    assert answer == f"255 km {sources['Alder']} {sources['Birch']}"
