import asyncio
import gzip
import json
import random
import re
import threading

import pytest
from web_site import pdf, redirect, reply

from ferrule import ToolCallingAgent, VisitWebpageTool
from ferrule.errors import AgentInterrupted, ConfigurationError
from ferrule.testing import ScriptedModel, tool_call
from ferrule_tools_web import WebError
from ferrule_tools_web._paging import page_of
from ferrule_tools_web._pdf import pdf_text

ARTICLE = """<!doctype html><title>Rivers</title><style>p {color: red}</style>
<nav><a href="/">Home</a></nav><div>Accept our cookies</div>
<main><h1>The Elbe</h1><script>track()</script>
<p>It is <b>long</b>: see <a href="../data/flow.csv?year=2020">the figures</a>.</p>
<table><tr><th>Town<th>km<tr><td>Dresden<td>55</table>
<pre><code>if a &lt; b:
    swim()</code></pre></main>
<footer>All rights reserved</footer>"""


def test_main_content_as_markdown_with_links_from_the_final_url(site, visit):
    site.add("/rivers/elbe/", ARTICLE)
    assert visit(site.add("/old", redirect("/rivers/elbe/"))) == (
        f"# The Elbe\n\nIt is **long**: see [the figures]({site.url}/rivers/data/flow.csv?year=2020).\n\n"
        "| Town | km |\n| --- | --- |\n| Dresden | 55 |\n\n```\nif a < b:\n    swim()\n```"
    )


def test_the_whole_page_has_its_menu_and_footer(site, visit):
    text = visit(site.add("/", ARTICLE), whole=True)
    assert text.startswith(f"# Rivers\n\n[Home]({site.url}/)\n\nAccept our cookies\n\n# The Elbe")
    assert text.endswith("All rights reserved")
    assert "track()" not in text
    assert "color" not in text


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<title>T</title><nav>Menu</nav><p>Body</p><aside>Ad</aside><footer>Legal</footer>", "# T\n\nBody"),
        ("<base href='/docs/'><ul><li><a href='a.pdf'>A</a></ul>", "- [A]({}/docs/a.pdf)"),
        ("<base href='/docs/'><main><a href='a'>A</a></main>", "[A]({}/docs/a)"),
        ("<title>T</title><article>No body tag</article><p>at all", "# T\n\nNo body tag\n\nat all"),
        ("<form><p>The whole page</p></form>", "The whole page"),
        ("<body class='sidebar'><nav><a href='/a'>Only this</a></nav>", "[Only this]({}/a)"),
        ("<main></main><p>Beside an empty main</p>", "Beside an empty main"),
        ("<main><p>One</p></main><main><p>Two</p></main>", "One\n\nTwo"),
        ("<p>Open <b>tags<p>and a \0null", "Open **tags**\n\nand a null"),
        ("<img alt='Chart' src='data:image/png;base64,AAAA'>", "Chart"),
        ("<p>10<sup>3</sup></p>", "10^3^"),
        ("<?xml version='1.0' encoding='utf-8'?><html><body>XHTML</body></html>", "XHTML"),
        ("<html><body>Before</body></html><p>After</p>", "Before\n\nAfter"),
    ],
)
def test_pages_that_are_not_articles(site, visit, page, text):
    assert visit(site.add("/", page)) == text.format(site.url)


@pytest.mark.parametrize("page", ["", " ", "<!-- -->", "<title>App</title><div id=root></div><script>draw()</script>"])
def test_a_page_without_text_says_so(site, visit, page):
    assert "may need JavaScript" in visit(site.add("/", page))


def test_what_is_nested_too_deeply_is_not_dropped_in_silence(site, visit):
    text = visit(site.add("/", "<p>Top</p>" + "<div>" * 5000 + "Deep"))
    assert text == "Top\n\n[Part of the page is nested too deeply to be read.]"


@pytest.mark.parametrize(
    "page",
    [
        "<table><tr>" + "<td>x" * 6000 + "<tr><td>y" * 6000,
        "<table>" + "<tr><td colspan=1000 rowspan=1000>x" * 30,
        f"<base href='/{'a' * 20_000}/'>" + "<a href=x>a</a>" * 3000,
        "<blockquote>" * 900 + "<pre>" + "x\n" * 30_000,
        "<p " + " ".join(f"a{number}" for number in range(1001)) + ">x",
    ],
    ids=["ragged table", "spans", "base", "indents", "attributes"],
)
def test_a_small_page_that_would_become_huge_is_refused(site, visit, page):
    with pytest.raises(WebError, match=r"too complex to read \(the limit is"):
        visit(site.add("/", page))


@pytest.mark.parametrize("declared", ["header", "meta", "nowhere", "wrongly"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Le café crème coûte 3 € à Orléans.", "windows-1252"),
        ("Привет, это страница про реки и озёра России.", "windows-1251"),
        ("東京は日本の首都です。人口が多い。", "shift_jis"),
        ("北京是中国的首都，人口很多。", "gbk"),  # noqa: RUF001
        ("Zażółć gęślą jaźń 🙂", "utf-8"),
        ("Größe 🙂", "utf-16"),
    ],
)
def test_encodings(site, visit, text, encoding, declared):
    meta = f"<meta charset={encoding}>" if declared == "meta" else ""
    parameter = {"header": f"; charset={encoding}", "wrongly": "; charset=no-such"}.get(declared, "")
    assert visit(site.add("/", reply(f"{meta}<p>{text}</p>".encode(encoding), "text/html" + parameter))) == text


@pytest.mark.parametrize("content_type", ["application/json", "text/plain", "application/octet-stream", None])
def test_json_and_text_come_as_they_are(site, visit, content_type):
    document = '{"tag": "<b>é</b>",\n  "n": 1.10}'
    text = visit(site.add("/", reply(document.encode("utf-8-sig"), content_type)))
    assert text == document
    assert json.loads(text)["tag"] == "<b>é</b>"


def test_html_without_a_type_is_recognised(site, visit):
    assert visit(site.add("/", reply("<!DOCTYPE html><h1>Hi</h1>", None))) == "# Hi"


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream", "text/html"])
def test_pdf(site, visit, content_type):
    url = site.add("/", reply(pdf("First words", "Last words"), content_type))
    assert visit(url) == "[PDF page 1]\nFirst words\n\n[PDF page 2]\nLast words"


def test_pdf_files_with_trouble(site, visit):
    def read(data):
        return visit(site.add("/", reply(data, "application/pdf")))

    assert read(pdf("Only locked for printing", password="")).endswith("Only locked for printing")
    assert read(pdf("")) == "This PDF file has no text. It may be a scan."
    assert read(pdf("x" * 5_000_000, "Next")) == "[PDF page 1 is too complex to read.]\n\n[PDF page 2]\nNext"
    assert pdf_text(pdf("a", "b"), timeout=-1).startswith("[PDF pages 1 to 2 were not read")
    with pytest.raises(WebError, match="needs a password"):
        read(pdf("x", password="secret"))
    with pytest.raises(WebError, match="is damaged"):
        read(pdf("x")[:200])


@pytest.mark.parametrize("content_type", ["image/png", "text/plain", None])
def test_a_binary_file_is_named(site, visit, content_type):
    with pytest.raises(WebError, match=r"binary file \(.*3,000 bytes"):
        visit(site.add("/", reply(random.Random(1).randbytes(3000), content_type)))


def test_a_long_document_is_read_whole_from_one_download(site):
    document = "\n".join(f"Line {number}" for number in range(300))
    visit, url = VisitWebpageTool(1000, allow=[site.address]), site.add("/", reply(document, "text/plain"))
    pages = [visit(url)]
    site.add("/", "changed")
    while following := re.search(r"call visit_webpage with page=(\d+)\.\]$", pages[-1]):
        pages.append(visit(url, page=int(following[1])))
    assert "".join(page.rpartition("\n\n[Page ")[0] for page in pages) == document
    assert pages[-1].endswith("[Page 3 of 3. This is the end.]")
    with pytest.raises(WebError, match="no page 4: the first is 1 and the last is 3"):
        visit(url, page=4)
    assert visit(url) == "changed"


def test_pages_keep_to_their_length_and_lose_nothing():
    chance = random.Random(8)
    for _ in range(50):
        text = "".join(chance.choices(["x" * 150, "word", " ", "\n", "\n\n"], k=100))
        length = chance.randint(200, 600)
        count = int(re.search(r"\[Page 1 of (\d+)", page_of(text, 1, length, "wikipedia_search"))[1])
        pages = [page_of(text, number + 1, length, "wikipedia_search") for number in range(count)]
        assert max(map(len, pages)) <= length
        assert "".join(page.rpartition("\n\n[Page ")[0] for page in pages) == text


def test_size_counts_after_decompression(site):
    visit = VisitWebpageTool(allow=[site.address], max_bytes=10_000)
    assert (
        visit(site.add("/", reply(gzip.compress(b"a" * 10_000), "text/plain", Content_Encoding="gzip"))) == "a" * 10_000
    )
    for page in reply(gzip.compress(b"a" * 5_000_000), Content_Encoding="gzip"), reply("a", Content_Length="10001"):
        with pytest.raises(WebError, match="larger than the limit of 10,000 bytes"):
            visit(site.add("/", page))


def drip(site, started=None):
    while not site.closing.wait(0.02):
        yield b"."
        if started:
            started.set()


def test_the_time_limit_holds_while_a_server_drips(site):
    with pytest.raises(WebError, match=r"took too long \(the limit is 0.3 s\)"):
        VisitWebpageTool(allow=[site.address], timeout=0.3)(site.add("/", reply(drip(site))))


def test_an_interrupt_ends_the_download(site):
    started = threading.Event()
    model = ScriptedModel([tool_call("visit_webpage", url=site.add("/", reply(drip(site, started))))])
    agent = ToolCallingAgent([VisitWebpageTool(allow=[site.address], timeout=3600)], model, verbosity_level=0)
    threading.Thread(target=lambda: started.wait(60) and agent.interrupt()).start()
    with pytest.raises(AgentInterrupted):
        agent.run("Read it.")


def test_redirects_are_limited(site, visit):
    with pytest.raises(WebError, match="redirects more than 10 times"):
        visit(site.add("/", redirect("/")))
    assert len(site.requests) == 11


def test_cookies_last_for_one_visit(site, visit):
    site.add("/page", lambda request: request.headers.get("Cookie", "none"))
    assert visit(site.add("/", reply(status=302, Location="/page", Set_Cookie="seen=1"))) == "seen=1"
    assert visit(site.url + "/page") == "none"


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (reply(status=404), "HTTP 404 Not Found: check the address"),
        (reply(status=403), "HTTP 403 Forbidden: it needs a login"),
        (reply(status=503), "HTTP 503 Service Unavailable: try again later"),
        (reply(status=302), "HTTP 302"),
        (redirect("http://[x"), "is not a web address"),
        (reply("short", Content_Length="100"), "failed"),
        (reply("not gzip", Content_Encoding="gzip"), "failed"),
    ],
)
def test_a_dead_link(site, visit, page, message):
    with pytest.raises(WebError, match=message):
        visit(site.add("/", page))


def test_a_dead_host(hosts, closed_port):
    hosts["gone.test"] = []
    visit = VisitWebpageTool(allow=["127.0.0.1"])
    with pytest.raises(WebError, match=r"'gone\.test' was not found"):
        visit("gone.test")
    with pytest.raises(WebError, match=r"request to 127\.0\.0\.1 failed"):
        visit(f"http://127.0.0.1:{closed_port}")


def test_it_works_inside_an_event_loop(site, visit):
    async def read():
        return visit(site.add("/", "hello"))

    assert asyncio.run(read()) == "hello"


@pytest.mark.parametrize("option", [{"max_output_length": 5}, {"timeout": 0}, {"max_bytes": "1MB"}, {"allow": True}])
def test_wrong_settings_are_named(option):
    with pytest.raises(ConfigurationError, match=f"{next(iter(option))} must be"):
        VisitWebpageTool(**option)
