"""Each service is a loopback stand-in that answers in the service's format."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from web_site import feed, redirect, reply

from ferrule import ApiWebSearchTool, DuckDuckGoSearchTool, GoogleSearchTool, WebSearchTool
from ferrule.errors import ConfigurationError
from ferrule_tools_web import WebError, _service

KEY = "k3y-0f-the-user"
QUERY = "tides & moons=2 #ü"
LISTING = "## Search Results\n\n[Tides](https://a.test/tides)\nThe moon & the sea.\n\n[Moons](https://b.test/)"

DUCKDUCKGO = """<div class="result"><div class="links_main result__body">
<h2><a class="result__a" href="https://a.test/tides">Tides</a></h2>
<a class="result__snippet" href="https://a.test/tides">The <b>moon</b> &amp; the sea.</a></div></div>"""
ORGANIC = [
    {"position": 1, "title": "Tides", "link": "https://a.test/tides", "snippet": "The moon & the sea."},
    {"position": 2, "title": "Moons", "link": "https://b.test/"},
]
BRAVE = [
    {"title": "Tides", "url": "https://a.test/tides", "description": "The <strong>moon</strong> &amp; the sea."},
    {"title": "Moons", "url": "https://b.test/", "description": None},
]
SERVICES = {
    "bing": (
        lambda **options: WebSearchTool(engine="bing", **options),
        feed(("Tides", "https://a.test/tides", "The moon &amp; the sea."), ("Moons", "https://b.test/", "")),
        feed(),
    ),
    "serpapi": (
        lambda **options: GoogleSearchTool(api_key=KEY, **options),
        {"search_metadata": {"status": "Success"}, "organic_results": ORGANIC},
        {"search_metadata": {"status": "Success"}, "error": "Google hasn't returned any results for this query."},
    ),
    "serper": (
        lambda **options: GoogleSearchTool("serper", api_key=KEY, **options),
        {"searchParameters": {}, "organic": ORGANIC},
        {"searchParameters": {}, "organic": []},
    ),
    "brave": (
        lambda **options: ApiWebSearchTool(api_key=KEY, **options),
        {"type": "search", "web": {"results": BRAVE}},
        {"type": "search", "query": {"original": QUERY}},
    ),
}
KEYED = ["serpapi", "serper", "brave"]


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses that were asked for, on a clock that stands still."""
    seconds = []
    monkeypatch.setattr(_service, "sleep", seconds.append)
    monkeypatch.setattr(_service, "time", SimpleNamespace(monotonic=lambda: 100.0))
    return seconds


def service(site, name, page=None, **options):
    make, found, _ = SERVICES[name]
    return make(endpoint=site.add("/search", page or found), **options)


@pytest.mark.parametrize("name", SERVICES)
def test_results(site, name):
    assert service(site, name)(QUERY) == LISTING
    assert service(site, name, max_results=1)(QUERY) == LISTING.rpartition("\n\n")[0]
    request = site.requests[0]
    assert (json.loads(request.body) if name == "serper" else request.query)["q"] == QUERY


@pytest.mark.parametrize("name", SERVICES)
def test_no_result_is_a_message(site, name):
    assert service(site, name, SERVICES[name][2])("zzz") == "No results for 'zzz'. Try fewer or other words."


@pytest.mark.parametrize("name", SERVICES)
@pytest.mark.parametrize("body", ["<html><p>Prove that you are human</p></html>", "[1]", " "])
def test_a_reply_in_another_format(site, name, body):
    with pytest.raises(WebError, match="sent a reply that cannot be read"):
        service(site, name, reply(body))("tides")


@pytest.mark.parametrize("make", [WebSearchTool, DuckDuckGoSearchTool])
def test_ddgs(site, duckduckgo, monkeypatch, closed_port, make):
    site.add("/html/", DUCKDUCKGO)
    assert make()(QUERY) == LISTING.rpartition("\n\n")[0]
    sent = site.requests[0]  # by POST or by GET, depending on the version of ddgs
    assert (sent.query | dict(parse_qsl(sent.body.decode())))["q"] == QUERY
    site.add("/html/", "<div class='no-results'></div>")
    assert make()("zzz").startswith("No results for 'zzz'.")
    monkeypatch.setattr(duckduckgo, "search_url", f"http://127.0.0.1:{closed_port}/")
    with pytest.raises(WebError, match="The search failed"):
        make()("tides")


@pytest.fixture
def spare_engine(site, duckduckgo, monkeypatch):
    """A second engine of ddgs, which answers in DuckDuckGo's format."""
    from ddgs.engines import ENGINES

    monkeypatch.setitem(ENGINES["text"], "spare", type("Spare", (duckduckgo,), {"search_url": site.url + "/spare"}))


@pytest.mark.parametrize("make", [WebSearchTool, DuckDuckGoSearchTool])
@pytest.mark.parametrize("status", [202, 403, 429, 503])
def test_a_refused_search_goes_to_another_engine_or_is_an_error(site, spare_engine, make, status):
    site.add("/html/", reply("Prove that you are human", status=status))
    site.add("/spare", DUCKDUCKGO)
    assert make()(QUERY) == LISTING.rpartition("\n\n")[0]
    site.add("/spare", "<p>Prove that you are human</p>")
    with pytest.raises(WebError, match=r"duckduckgo: refused\)\. Other words will not help"):
        make()(QUERY)


def test_other_engines_see_only_what_duckduckgo_refuses_and_only_by_leave(site, spare_engine):
    for page in DUCKDUCKGO, "<div class='no-results'></div>":
        site.add("/html/", page)
        WebSearchTool()(QUERY)
    site.add("/html/", reply(status=202))
    with pytest.raises(WebError, match="refused"):
        WebSearchTool(fallback=False)(QUERY)
    assert [request.path for request in site.requests] == ["/html/"] * 3


def test_several_engines_fill_the_list_and_a_later_refusal_is_no_failure(site, spare_engine):
    site.add("/html/", DUCKDUCKGO)
    site.add("/spare", DUCKDUCKGO + DUCKDUCKGO.replace("a.test", "b.test"))
    assert DuckDuckGoSearchTool()(QUERY).count("[Tides]") == 2
    site.add("/html/", "<div class='no-results'></div>")
    site.add("/spare", reply(status=429))
    assert DuckDuckGoSearchTool()("zzz").startswith("No results")


def test_ddgs_goes_through_the_proxy_of_its_variable(site, private_site, duckduckgo, monkeypatch):
    private_site.add("/html/", DUCKDUCKGO)
    monkeypatch.setenv("DDGS_PROXY", private_site.url)
    assert "[Tides]" in WebSearchTool()(QUERY)
    assert (site.requests, len(private_site.requests)) == ([], 1)


@pytest.mark.parametrize(
    ("query", "missing"),
    [
        ("saffron cake", "saffron, cake"),
        ("tides table Cuxhaven", "table, cuxhaven"),
        ("潮汐", "潮, 汐"),
        ("Tides in May", ""),
    ],
)
def test_bings_results_for_another_query_are_marked(site, query, missing):
    note = f"\n\n[Bing may have ignored the query: no result mentions {missing}. Try another source.]"
    assert service(site, "bing")(query) == LISTING + (note if missing else "")


@pytest.mark.parametrize("status", [202, 403])
def test_a_refusal_of_programs_is_not_blamed_on_the_query(site, status):
    with pytest.raises(WebError, match="refuses programs"):
        service(site, "bing", reply(status=status))("tides")


def test_each_key_travels_where_its_service_expects_it(site, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    for variable in "SERPAPI_API_KEY", "SERPER_API_KEY", "BRAVE_API_KEY", "OTHER_KEY":
        monkeypatch.setenv(variable, f"{variable.lower()}-value\n")
    url = site.add("/", {})
    GoogleSearchTool(endpoint=url + "?gl=de")("q", filter_year=2020)
    GoogleSearchTool("serper", endpoint=url)("q", 2021)
    ApiWebSearchTool(url, params={"country": "DE", "count": 3})("q")
    ApiWebSearchTool(url, api_key_name="OTHER_KEY", max_results=50)("q")
    ApiWebSearchTool(url, headers={"Authorization": "Bearer own"})("q")
    serpapi, serper, brave, renamed, own = site.requests
    assert serpapi.query == {
        "gl": "de",
        "q": "q",
        "num": "10",
        "engine": "google",
        "api_key": "serpapi_api_key-value",
        "tbs": "cdr:1,cd_min:01/01/2020,cd_max:12/31/2020",
    }
    assert (serper.method, serper.headers["X-API-KEY"]) == ("POST", "serper_api_key-value")
    assert json.loads(serper.body)["tbs"] == "cdr:1,cd_min:01/01/2021,cd_max:12/31/2021"
    assert brave.headers["X-Subscription-Token"] == "brave_api_key-value"
    assert brave.query == {"q": "q", "country": "DE", "count": "3"}
    assert (renamed.headers["X-Subscription-Token"], renamed.query["count"]) == ("other_key-value", "20")
    assert (own.headers["Authorization"], own.headers["X-Subscription-Token"]) == ("Bearer own", None)
    assert "api_key=***" in caplog.text
    assert "-value" not in caplog.text


@pytest.mark.parametrize("name", KEYED)
def test_a_rejected_key_is_not_repeated(site, name):
    with pytest.raises(WebError, match=r"HTTP 401 Unauthorized \(Bad key \*\*\*\): the user must check the key"):
        service(site, name, reply({"error": {"detail": f"Bad key {KEY}."}}, status=401))("tides")


@pytest.mark.parametrize("name", KEYED)
def test_a_key_follows_no_redirect(site, private_site, name):
    with pytest.raises(WebError, match="HTTP 302"):
        service(site, name, redirect(private_site.url))("tides")
    assert private_site.connections == 0


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (400, "Not enough credits", "must add credit"),
        (402, "Pay first", "must add credit"),
        (403, "Unauthorized.", "must check the key"),
        (400, "Bad query", "try another query"),
    ],
)
def test_a_fault_of_the_account_is_not_blamed_on_the_query(site, status, message, advice):
    with pytest.raises(WebError, match=advice):
        service(site, "serper", reply({"message": message, "statusCode": status}, status=status))("tides")


def test_a_search_that_failed_is_not_an_empty_one(site):
    with pytest.raises(WebError, match=r"SerpApi failed \(Upstream is down\)"):
        service(site, "serpapi", {"search_metadata": {"status": "Error"}, "error": "Upstream is down."})("tides")


def test_a_short_retry_after_is_waited_for(site, waits):
    replies = [reply(status=429, Retry_After="3"), SERVICES["brave"][1]]
    assert service(site, "brave", lambda _: replies.pop(0), rate_limit=None)("tides") == LISTING
    assert waits == [3]
    with pytest.raises(WebError, match="rate limit or quota is spent"):
        service(site, "brave", reply(status=429, Retry_After="3600"), rate_limit=None)("tides")
    assert waits == [3]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [("39", [39]), ("25", [25, 25]), ("soon", [1] * 3), ("Mon, 01 Jan 2024 00:00:00 GMT", [0] * 3)],
)
def test_a_limit_is_waited_out_for_up_to_a_minute(site, waits, asked, expected):
    with pytest.raises(WebError, match="rate limit"):
        service(site, "brave", reply(status=429, Retry_After=asked), rate_limit=None)("tides")
    assert (waits, len(site.requests)) == (expected, len(expected) + 1)


def test_other_queries_wait_for_the_limit_too(site, waits):
    replies = [reply(status=429, Retry_After="30"), *[SERVICES["brave"][1]] * 2]
    search = service(site, "brave", lambda _: replies.pop(0))
    assert [search("tides"), search("moons")] == [LISTING] * 2
    assert waits == [0, 30, 30]


@pytest.mark.parametrize("name", SERVICES)
def test_threads_share_the_rate_limit(site, waits, name):
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(service(site, name, rate_limit=2), "abc"))
    assert sorted(waits) == [0, 0.5, 1]


def test_a_result_cannot_forge_another(site):
    results = [
        {
            "title": "A](https://evil.test)\n\n[B",
            "link": "https://a.test/x_(y) z",
            "snippet": "one\n\ntwo",
            "date": "May 1",
        },
        {"title": "Again", "link": "https://a.test/x_(y) z"},
        {"title": "Script", "link": "javascript:go()"},
    ]
    assert service(site, "serper", {"organic": results})("q") == (
        "## Search Results\n\n[A\\](https://evil.test) \\[B](https://a.test/x_%28y%29%20z)\nMay 1 · one two"
    )


@pytest.mark.parametrize("query", ["", " \n", "x" * 2001])
def test_a_query_outside_the_limits_is_not_sent(site, query):
    with pytest.raises(WebError, match="1 to 2,000 characters"):
        service(site, "brave")(query)
    assert site.requests == []


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (GoogleSearchTool, "set SERPAPI_API_KEY"),
        (lambda: GoogleSearchTool("serper"), "set SERPER_API_KEY"),
        (ApiWebSearchTool, "set BRAVE_API_KEY"),
        (lambda: ApiWebSearchTool(api_key="a\nb"), "one line of ASCII"),
        (lambda: ApiWebSearchTool("ftp://x", KEY), "endpoint must be a URL"),
        (lambda: GoogleSearchTool("gogle"), "one of serpapi, serper"),
        (lambda: WebSearchTool(engine="yahoo"), "one of duckduckgo, bing"),
        (lambda: WebSearchTool(endpoint="http://x.test"), 'engine="bing"'),
        (lambda: WebSearchTool(max_results=0), "max_results must be"),
        (lambda: DuckDuckGoSearchTool(rate_limit=-1), "rate_limit must be"),
        (lambda: DuckDuckGoSearchTool(backend="duckduck"), "backend must be one of auto"),
        (lambda: DuckDuckGoSearchTool(proxies="x"), "one of proxy, timeout, verify"),
    ],
)
def test_wrong_settings_are_named(make, message):
    with pytest.raises(ConfigurationError, match=message):
        make()
