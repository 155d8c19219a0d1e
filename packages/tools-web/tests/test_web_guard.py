"""The rules on their own, then the guard between two loopback sites."""

import ssl
from ipaddress import ip_address

import pytest
from web_site import Site, redirect

from ferrule import VisitWebpageTool
from ferrule.errors import ConfigurationError
from ferrule_tools_web import WebError, _fetch, download
from ferrule_tools_web._guard import AddressGuard, web_url


@pytest.mark.parametrize(
    ("entry", "host", "address", "port", "permitted"),
    [
        ("", "example.com", "8.8.8.8", 443, True),
        ("", "example.com", "10.0.0.1", 443, False),
        ("Wiki.Corp", "wiki.corp.", "10.0.0.1", 81, True),
        ("wiki.corp", "wiki.corp.evil.test", "10.0.0.1", 80, False),
        ("wiki.corp:443", "wiki.corp", "10.0.0.1", 443, True),
        ("wiki.corp:443", "wiki.corp", "10.0.0.1", 22, False),
        ("https://wiki.corp/", "wiki.corp", "10.0.0.1", 443, True),
        ("https://wiki.corp/", "wiki.corp", "10.0.0.1", 80, False),
        ("*.corp", "a.b.corp", "10.0.0.1", 80, True),
        ("*.corp", "evilcorp", "10.0.0.1", 80, False),
        ("bücher.corp", "xn--bcher-kva.corp", "10.0.0.1", 80, True),
        ("10.0.0.0/8", "any.test", "10.2.3.4", 80, True),
        ("10.0.0.0/8", "any.test", "192.168.0.1", 80, False),
        ("10.0.0.1", "10.0.0.1.evil.test", "10.0.0.2", 80, False),
        ("::1", "localhost", "::1", 80, True),
        ("[::1]:8000", "::1", "::1", 8000, True),
        ("[::1]:8000", "::1", "::1", 8001, False),
        ("a.corp, b.corp", "b.corp", "10.0.0.1", 80, True),
        ("*", "any.test", "10.0.0.1", 80, True),
    ],
)
def test_the_allow_list(entry, host, address, port, permitted):
    assert AddressGuard(entry).permits(host, ip_address(address), port) is permitted


@pytest.mark.parametrize(
    "entry", ["", "http://wiki.corp/only-this", "10.0.0.0/99", "a b", "ftp://x", "x:port", "*corp"]
)
def test_an_entry_that_would_mislead_is_refused(entry):
    with pytest.raises(ConfigurationError, match="cannot be allowed"):
        AddressGuard([entry])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "file:///etc/hosts",
        "ftp://x.test/",
        "data:text/html,hi",
        "javascript:go()",
        "http://",
        "two words",
        "http://[x",
        "http://x.test:99999",
        "http://x.test/\r\nHost: y",
    ],
)
def test_only_http_urls_are_taken(text):
    with pytest.raises(WebError, match="is not a web address"):
        web_url(text)


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("example.com/a b", "https://example.com/a%20b"),
        (" <HTTP://Example.com/> ", "http://example.com/"),
        ("example.com:8443/x", "https://example.com:8443/x"),
        ("//example.com/é", "https://example.com/%C3%A9"),
    ],
)
def test_urls_as_models_write_them(text, url):
    assert str(web_url(text)) == url


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "looks-public.test", "2130706433", "user@127.0.0.1", "[::ffff:127.0.0.1]"]
)
def test_loopback_is_blocked_before_any_connection(private_site, hosts, host):
    hosts["looks-public.test"] = hosts["2130706433"] = ["127.0.0.1"]
    with pytest.raises(WebError, match=r"not a public address.*FERRULE_WEB_ALLOW"):
        VisitWebpageTool()(f"http://{host}:{private_site.port}/")
    assert private_site.connections == 0


def test_every_redirect_is_checked(site, private_site, visit):
    site.add("/second", redirect(private_site.url))
    with pytest.raises(WebError, match=f"{private_site.address} is not a public address"):
        visit(site.add("/first", redirect("/second")))
    with pytest.raises(WebError, match="is not a web address"):
        visit(site.add("/file", redirect("file:///etc/hosts")))
    assert private_site.connections == 0


def test_the_connection_goes_to_the_address_that_was_checked(site, hosts, visit):
    answers = [["127.0.0.2", "127.0.0.1"], ["127.0.0.2"]]
    hosts["changing.test"] = lambda: answers.pop(0)
    site.add("/", "hello")
    assert visit(f"http://changing.test:{site.port}/") == "hello"
    assert len(answers) == 1
    assert site.requests[0].headers["Host"] == f"changing.test:{site.port}"


def test_the_certificate_is_checked_against_the_name(hosts, monkeypatch):
    import trustme

    authority, server, client = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("right.test").configure_cert(server)
    authority.configure_trust(client)
    monkeypatch.setattr(_fetch, "_tls", lambda: client)
    hosts["right.test"] = hosts["wrong.test"] = ["127.0.0.1"]
    with Site(server) as site:
        visit = VisitWebpageTool(allow=[site.address])
        site.add("/", "secure")
        assert visit(f"https://right.test:{site.port}/") == "secure"
        site.add("/away", redirect(f"https://wrong.test:{site.port}/"))
        with pytest.raises(WebError, match="CERTIFICATE_VERIFY_FAILED"):
            visit(f"https://right.test:{site.port}/away")


def test_download_is_under_the_same_guard(site):
    url = site.add("/", "<p>as it is</p>")
    assert download(url, [site.address]) == b"<p>as it is</p>"
    with pytest.raises(WebError, match="blocked"):
        download(url)


def test_the_variable_counts_only_without_the_argument(site, monkeypatch):
    monkeypatch.setenv("FERRULE_WEB_ALLOW", f"wiki.corp, {site.address}")
    url = site.add("/", "hello")
    assert VisitWebpageTool()(url) == "hello"
    with pytest.raises(WebError, match="blocked"):
        VisitWebpageTool(allow=[])(url)


def test_a_proxy_is_used_only_when_everything_is_allowed(site, private_site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url)
    site.add("/", "from the proxy")
    with pytest.raises(WebError, match="blocked"):
        VisitWebpageTool()(private_site.url + "/")
    assert site.connections == 0
    assert VisitWebpageTool(allow=["*"])(private_site.url + "/") == "from the proxy"
