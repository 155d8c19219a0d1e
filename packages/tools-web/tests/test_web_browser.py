"""Real Chromium, on a loopback site that is empty without JavaScript."""

import asyncio
import re
import socket

import psutil
import pytest
from web_site import pdf, redirect, reply

from ferrule import CodeAgent, ToolCallingAgent
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_tools_web import Browser, WebError

pytestmark = pytest.mark.needs("Chromium")

SHOP = """<title>Shop</title><body style="background: rgb(0, 128, 0)"><script>
document.body.innerHTML = `<form><label>Item <input name=item></label>
  <select name=size aria-label=Size><option>Small<option>Large</select></form><p id=out></p>
  <button onclick="alert('Added')">Add</button> <button>Same</button> <button>Same</button>
  <a href=/help>Help</a> <a href=/help target=_blank>Help in a window</a> <a href=/file>Price list</a>`;
document.forms[0].onsubmit = async event => {
  event.preventDefault();
  out.textContent = await (await fetch("/price?" + new URLSearchParams(new FormData(event.target)))).text();
};
</script>"""


@pytest.fixture(scope="module")
def browser():
    with Browser(allow=["shop.test"]) as shared:
        yield shared


@pytest.fixture
def shop(site, hosts):
    hosts["shop.test"] = ["127.0.0.1"]
    site.add("/", SHOP)
    site.add("/help", "<title>Help</title><h1>Ask us</h1>")
    site.add("/price", lambda request: f"{request.query['size']} {request.query['item']} costs 42")
    site.add("/file", reply(b"PK\3\4", "application/zip"))
    return f"http://shop.test:{site.port}"


def ref(view, name):
    return re.search(rf'"{name}".*?\[ref=(\w+)\]', view)[1]


def until(browser, view, text):
    """The views so far, once one has the text. A busy computer may take longer than the tools wait."""
    while text not in view and view.count("Title: ") < 500:
        view += "\n" + browser.read()
    return view


def test_a_form_that_needs_javascript(browser, shop, site, visit):
    assert "may need JavaScript" in visit(site.url)
    view = browser.open(shop)
    assert view.startswith(f"Title: Shop\nURL: {shop}/\n")
    browser.type("Size", "Large")
    view = browser.type(ref(view, "Item"), "o'ak <b>", submit=True)
    assert "Large o'ak <b> costs 42" in until(browser, view, "costs")
    assert "A dialog was accepted: 'Added'" in browser.click("Add")


def test_links_windows_and_going_back(browser, shop):
    assert 'heading "Ask us"' in browser.click(ref(browser.open(shop), "Help"))
    assert browser.back().startswith("Title: Shop")
    assert "Title: Help" in until(browser, browser.click("Help in a window"), "Title: Help")
    assert browser.back().startswith("Title: Shop")


def test_scrolling_loads_more(browser, shop, site):
    site.add(
        "/feed", "<div style='height: 3000px'>Top</div><script>onscroll = () => document.body.append('More')</script>"
    )
    assert "More" not in browser.open(shop + "/feed")
    view = browser.scroll()
    assert "More" in until(browser, view, "More")
    assert "pixels 720 to 1520" in view
    assert "pixels 0 to 800" in browser.scroll("up")


def test_a_long_page_comes_in_parts(browser, shop, site):
    site.add("/long", "".join(f"<p>Paragraph {number}</p>" for number in range(600)))
    assert browser.open(shop + "/long").endswith("call browser_read with page=2.]")
    assert "Paragraph 599" in browser.read(page=2)


def test_mistakes_get_a_next_step(browser, shop, site, closed_port):
    browser.open(shop)
    for target, message in [
        ("Same", "2 elements match"),
        ("e999", "No element"),
        ("f9e9", "No element"),
        ("css=button", "No element"),
        (" ", "Say which"),
    ]:
        with pytest.raises(WebError, match=message):
            browser.click(target)
    with pytest.raises(WebError, match="not an <input>"):
        browser.type(ref(browser.read(), "Add"), "text")
    assert "download was refused" in until(browser, browser.click("Price list"), "download")
    with pytest.raises(WebError, match="read it with visit_webpage"):
        browser.open(shop + "/file")
    with pytest.raises(WebError, match="takes no connection"):
        browser.open(f"http://shop.test:{closed_port}")
    site.add("/paper", reply(pdf("Words"), "application/pdf"))
    assert "This is a PDF file: read it with visit_webpage" in browser.open(shop + "/paper")
    assert "HTTP 404" in browser.open(shop + "/missing")


def test_no_navigation_gets_past_the_guard(browser, shop, site, private_site):
    site.add("/away", redirect(private_site.url))
    site.add("/link", f"<a href={private_site.url}>Go</a>")
    for url in private_site.url, f"http://localhost:{private_site.port}", shop + "/away":
        with pytest.raises(WebError, match="not a public address"):
            browser.open(url)
    browser.open(shop + "/link")
    with pytest.raises(WebError, match="not a public address"):
        browser.click("Go")
    for url in "file:///etc/hosts", "chrome://version", f"view-source:{shop}":
        with pytest.raises(WebError, match="not a web address"):
            browser.open(url)
    assert private_site.connections == 0


def test_a_page_opens_straight_after_a_failure(browser, shop, private_site, monkeypatch):
    monkeypatch.setattr("ferrule_tools_web._tab.QUIET_SECONDS", 0)
    for _ in range(3):
        with pytest.raises(WebError):
            browser.open(private_site.url)
        assert browser.open(shop + "/help").startswith("Title: Help")


def test_no_part_of_a_page_gets_past_the_guard(browser, shop, site, private_site):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        datagrams.setblocking(False)
        stun = f"stun:127.0.0.1:{datagrams.getsockname()[1]}"
        site.add("/worker.js", reply(f"fetch('{private_site.url}').catch(() => postMessage(0))", "text/javascript"))
        site.add(
            "/parts",
            f"""<img src={private_site.url}><iframe src={private_site.url}></iframe><script>
            const peer = new RTCPeerConnection({{iceServers: [{{urls: "{stun}"}}]}});
            peer.createDataChannel("");
            peer.setLocalDescription();
            Promise.all([
              fetch("{private_site.url}", {{mode: "no-cors"}}).catch(() => 0),
              new Promise(done => new WebSocket("ws://{private_site.address}").onerror = done),
              new Promise(done => new Worker("/worker.js").onmessage = done),
              new Promise(done => peer.onicecandidate = event => event.candidate || done()),
            ]).then(() => document.title = "All were tried");
            </script>""",
        )
        views = until(browser, browser.open(shop + "/parts"), "All were tried")
        assert "All were tried" in views
        assert f"Part of the page did not load. {private_site.address} is not a public address" in views
        assert private_site.connections == 0
        with pytest.raises(BlockingIOError):
            datagrams.recv(100)


def test_the_model_sees_only_the_latest_screenshots(browser, shop):
    calls = [tool_call("browser_open", url=shop), *(tool_call("browser_screenshot") for _ in range(3))]
    model = ScriptedModel([*calls, tool_call("final_answer", answer="green")])
    asyncio.run(ToolCallingAgent([browser], model, verbosity_level=0).arun("Which colour?"))
    images = [
        [part["image"] for message in request.messages for part in message.parts if part["type"] == "image"]
        for request in model.requests
    ]
    assert list(map(len, images)) == [0, 0, 1, 2, 2]
    assert images[4][0] is images[3][1]
    assert (images[4][1].size, images[4][1].getpixel((900, 700))[:3]) == ((1280, 800), (0, 128, 0))


def test_each_conversation_has_its_own_tab_and_cookies(browser, shop, site):
    site.add("/login", reply("<title>Welcome</title>", Set_Cookie="user=first"))
    site.add("/who", lambda request: f"<title>{request.headers.get('Cookie', 'nobody')}</title>")
    who = code(f"final_answer(browser_open('{shop}/who').splitlines()[0])")
    model = ScriptedModel([code(f"browser_open('{shop}/login')"), who, who, code("browser_read()"), who])
    with CodeAgent([browser], model, verbosity_level=0) as agent:
        assert agent.run("Log in.") == "Title: user=first"
        assert agent.run("Again.", reset=False) == "Title: user=first"
        assert agent.run("Someone else.") == "Title: nobody"
    assert "No page is open" in model.requests[-1].messages[-1].text


def test_the_idlest_tab_makes_room(browser, shop, monkeypatch):
    browser.open(shop)
    monkeypatch.setattr("ferrule_tools_web._chromium.MAX_TABS", 1)
    model = ScriptedModel([tool_call("browser_open", url=shop), tool_call("final_answer", answer="done")])
    ToolCallingAgent([browser], model, verbosity_level=0).run("Open it.")
    with pytest.raises(WebError, match="No page is open"):
        browser.read()


def test_a_hung_page_and_a_crash_cost_one_call_and_closing_leaves_no_process(shop, site):
    def started():
        return set(psutil.Process().children(recursive=True)) - earlier

    earlier = set(psutil.Process().children(recursive=True))
    site.add("/never", lambda request: site.closing.wait() and "")
    site.add("/hang", "<button onclick=\"x = new XMLHttpRequest; x.open('GET', '/never', false); x.send()\">Hang")
    with Browser(allow=["shop.test"]) as browser:
        browser.open(shop + "/hang")
        with pytest.raises(WebError, match="does not respond"):
            browser.click("Hang")
        assert "Ask us" in browser.open(shop + "/help")
        with pytest.raises(WebError, match="no earlier page"):
            browser.back()
        processes = started()
        next(
            each
            for each in processes
            if "--remote-debugging-pipe" in each.cmdline() and each.parent().name() != each.name()
        ).kill()
        with pytest.raises(WebError):
            browser.read()
        assert "Ask us" in browser.open(shop + "/help")
        processes |= started()
    _, alive = psutil.wait_procs(processes, timeout=5)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


def test_a_missing_chromium_names_the_fix(shop, tmp_path):
    with Browser(executable_path=tmp_path / "none") as browser, pytest.raises(WebError, match="playwright install"):
        browser.open(shop)
