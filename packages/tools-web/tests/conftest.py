import os
import socket

import pytest
from web_site import Site


@pytest.fixture(autouse=True)
def hosts(monkeypatch):
    """Names that resolve, each to loopback addresses. Nothing is asked of a real resolver, or sent anywhere else."""
    table, strays = {"localhost": ["127.0.0.1"], "127.0.0.1": ["127.0.0.1"]}, []
    connect = socket.socket.connect

    def look_up(host, port, *args, **options):
        host = host.decode() if isinstance(host, bytes) else host
        if host not in table:
            strays.append(host)
        if not (addresses := table[host]() if callable(table.get(host)) else table.get(host)):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in addresses]

    def connect_on_loopback(self, address):
        if isinstance(address, tuple) and address[0] != "127.0.0.1":
            strays.append(address)
            raise ConnectionRefusedError(address)
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket.socket, "connect", connect_on_loopback)
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_API_KEY", "FERRULE_WEB_ALLOW", "FERRULE_WEB_CONTACT")):
            monkeypatch.delenv(name)
    yield table
    assert strays == []


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def private_site():
    """A second site, which no test allows."""
    with Site() as server:
        server.add("/", "the secret")
        yield server


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def visit(site):
    from ferrule import VisitWebpageTool

    return VisitWebpageTool(allow=[site.address])


@pytest.fixture
def duckduckgo(site, monkeypatch):
    """The real ddgs, left with one engine that asks the site. Its client is native code, which `hosts` cannot see."""
    from ddgs.engines import ENGINES

    engine = ENGINES["text"]["duckduckgo"]
    monkeypatch.setitem(ENGINES, "text", {"duckduckgo": engine})
    monkeypatch.setattr(engine, "search_url", site.url + "/html/")
    return engine
