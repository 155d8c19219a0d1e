import pytest
from web_site import reply

from ferrule import WikipediaSearchTool
from ferrule.errors import ConfigurationError
from ferrule_tools_web import WebError

ARTICLES = {"Elbe": ("A river.", "\n\n== Course ==\n" + "North. " * 60 + "The sea."), "Rhine": ("Another river.", "")}


def media_wiki(request):
    """The two queries of the Action API that the tool makes, in format version 2."""
    query = request.query
    assert (query["action"], query["format"], query["formatversion"]) == ("query", "json", "2")
    if query.get("list") == "search":
        titles = [title for title in ARTICLES if "river" in query["srsearch"]]
        return {"batchcomplete": True, "query": {"search": [{"ns": 0, "title": title} for title in titles]}}
    pages = []
    for title in query["titles"].split("|"):
        title = "Elbe" if title == "Labe" and "redirects" in query else title.partition("#")[0]
        page = {"ns": 0, "title": title, "fullurl": f"https://wiki.test/{title}"}
        if title in ARTICLES:
            text = "".join(ARTICLES[title][: 1 if "exintro" in query else 2])
            page["extract"] = text if "explaintext" in query else f"<p>{text}</p>"
        pages.append(page if title in ARTICLES else page | {"missing": True})
    return {"batchcomplete": True, "query": {"pages": pages}}


@pytest.fixture
def wikipedia(site):
    return lambda **options: WikipediaSearchTool(
        endpoint=site.add("/w/api.php", media_wiki), rate_limit=None, **options
    )


def test_an_article_by_title_or_redirect(site, wikipedia):
    assert wikipedia(user_agent="Bot (me@example.com)")("Labe") == "# Elbe\nhttps://wiki.test/Elbe\n\n" + "".join(
        ARTICLES["Elbe"]
    )
    assert [request.headers["User-Agent"] for request in site.requests] == ["Bot (me@example.com)"]


@pytest.mark.parametrize("query", ["a long river", "river|Rhine", "Rhine#river"])
def test_other_words_are_searched_for(wikipedia, query):
    assert (
        wikipedia(content_type="summary")(query) == "# Elbe\nhttps://wiki.test/Elbe\nOther matches: Rhine\n\nA river."
    )


def test_html_and_pages(wikipedia):
    assert wikipedia(extract_format="HTML")("Rhine").endswith("<p>Another river.</p>")
    assert wikipedia(max_output_length=400)("Elbe", page=2).endswith("The sea.\n\n[Page 2 of 2. This is the end.]")


def test_later_pages_cost_no_request(site, wikipedia):
    search = wikipedia(max_output_length=400)
    search("a long river")
    assert "The sea." in search("a long river", page=2)
    assert len(site.requests) == 3


def test_the_users_contact_is_sent(site, wikipedia, visit, monkeypatch):
    monkeypatch.setenv("FERRULE_WEB_CONTACT", "me@example.com")
    wikipedia()("Elbe")
    visit(site.add("/", "Hello"))
    assert [request.headers["User-Agent"].endswith("; me@example.com)") for request in site.requests] == [True] * 2
    monkeypatch.setenv("FERRULE_WEB_CONTACT", "me\r\nCookie: x")
    with pytest.raises(ConfigurationError, match="FERRULE_WEB_CONTACT must be one line"):
        wikipedia()


@pytest.mark.parametrize("answer", [reply(status=429, Retry_After="600"), {"error": {"code": "ratelimited"}}])
def test_the_rate_limit_names_its_cure(site, answer):
    with pytest.raises(WebError, match="FERRULE_WEB_CONTACT"):
        WikipediaSearchTool(endpoint=site.add("/", answer))("Elbe")


def test_no_article_is_a_message(wikipedia):
    assert wikipedia()("zzz") == "Wikipedia has no article on 'zzz'. Try fewer or other words."


def test_an_error_of_the_api(site):
    url = site.add("/", {"error": {"code": "request_too_long", "info": "Too long."}})
    with pytest.raises(WebError, match=r"refused the query \(Too long\)"):
        WikipediaSearchTool(endpoint=url)("x")


def test_the_language_chooses_the_host():
    assert WikipediaSearchTool(language="zh-Yue").endpoint == "https://zh-yue.wikipedia.org/w/api.php"


@pytest.mark.parametrize(
    "option", [{"language": "evil.test/"}, {"user_agent": ""}, {"content_type": "all"}, {"extract_format": "md"}]
)
def test_wrong_settings_are_named(option):
    with pytest.raises(ConfigurationError, match=f"{next(iter(option))} must be"):
        WikipediaSearchTool(**option)
