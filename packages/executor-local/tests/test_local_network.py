"""What code can and cannot reach under an allow-list. Every destination is a loopback socket of the test's own."""

import hashlib
import random
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import product

import psutil
import pytest
from local_helpers import WithoutFork, attempt, eventually, lacking, sandbox_processes
from network_helpers import Server

from ferrule import CodeAgent
from ferrule.errors import ConfigurationError, ExecutionTimeoutError, ExecutorError, InterpreterError
from ferrule.testing import ScriptedModel
from ferrule_conformance.clouds import write_wheel

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a list is refused"),
    pytest.mark.usefixtures("resolver"),
]

END_OF_HEAD = b"\r\n\r\n"
PRELUDE = """
import _socket, asyncio, http.client, socket, subprocess, urllib.request
def get(url, *body): return urllib.request.urlopen(url, *body).read().decode()
def run(command): return subprocess.run(command, shell=True, capture_output=True, text=True)
def ask_proxy(request):
    with socket.create_connection(('127.0.0.1', 61080)) as proxy:
        proxy.sendall(request)
        return proxy.makefile('rb').readline().decode()
"""


@pytest.fixture
def unlisted(tmp_path):
    with Server(tmp_path) as server:
        yield server
    assert server.connections == 0


@pytest.fixture
def listing(sandbox):
    def make(*hosts, **options):
        executor = sandbox(network=list(hosts), **options)
        executor(PRELUDE)
        return executor

    return make


@pytest.mark.needs("requests, httpx, curl, git and pip")
def test_clients_work_unchanged_and_reach_nothing_else(listing, tmp_path, unlisted):
    import trustme

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.test").configure_cert(tls)
    authority.cert_pem.write_to_path(trust := tmp_path / "authority.pem")
    (tmp_path / "hello").write_text("hello")
    write_wheel(tmp_path / "ferrule-sample")
    git = "git init -q r && cd r && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m first"
    subprocess.run(f"{git} && git update-server-info", shell=True, cwd=tmp_path, check=True)
    trusting = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"], str(trust))
    pip = f"{sys.executable} -m pip install -q --retries 0 --disable-pip-version-check"
    clients = {
        "get('URL/hello')": "hello",
        "import requests\nr = requests.get('URL/hello')\nr.raise_for_status()\nr.text": "hello",
        "import httpx\nhttpx.get('URL/hello').raise_for_status().text": "hello",
        "(await httpx.AsyncClient().get('URL/hello')).raise_for_status().text": "hello",
        "subprocess.check_output('curl -sf URL/hello', shell=True)": b"hello",
        "subprocess.check_output('git clone -q URL/r/.git c && git -C c log --format=%s && rm -r c', shell=True)": (
            b"first\n"
        ),
    }
    with Server(tmp_path) as plain, Server(tmp_path, tls) as secure:
        executor = listing("api.test", plain.address, secure.address, read=[trust], env=trusting)
        for (source, expected), (scheme, site) in product(clients.items(), {"http": plain, "https": secure}.items()):
            with pytest.raises(InterpreterError) as raised:
                executor(source.replace("URL", f"{scheme}://{unlisted.address}"))
            assert f"Code can reach only these hosts: api.test, {plain.address}, " in raised.value.logs, source
            assert executor(source.replace("URL", f"{scheme}://api.test:{site.port}")).output == expected
        installed = executor(f"run('{pip} -t t -i https://api.test:{secure.port} ferrule-sample; cat t/*.py').stdout")
        assert installed.output == "ANSWER = 42\n"


def test_python_code_that_knows_no_proxy_reaches_the_listed_hosts(listing, site, unlisted):
    executor = listing("*.test", site.address)
    executor.send_variables({"port": site.port, "other": unlisted.port})
    direct = "c = http.client.HTTPConnection('a.test', port)\nc.request('GET', '/hello')\nc.getresponse().read()"
    assert executor(direct).output == b"hello"
    streams = """
async def fetch(host):
    reader, writer = await asyncio.open_connection(host, port)
    writer.write(b'GET /hello HTTP/1.0\\r\\n\\r\\n')
    return (await reader.read())[-5:]
await asyncio.gather(*map(fetch, ['127.0.0.1', 'a.test', '::ffff:127.0.0.1'] * 5))
"""
    assert executor(streams).output == [b"hello"] * 15
    assert attempt(executor, "socket.socket().getpeername()") == "OSError"  # `ssl` asks, before it connects
    with pytest.raises(InterpreterError, match=rf"PermissionError.*{unlisted.address} is not on the allow-list"):
        executor("socket.create_connection(('127.0.0.1', other))")
    assert executor("socket.socket().connect_ex(('127.0.0.1', other))").output == 13


def test_the_kernel_stops_whatever_avoids_the_proxy(listing, site, unlisted, resolver):
    with socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        datagrams.bind(("127.0.0.1", 0))
        datagrams.setblocking(False)
        executor = listing(site.address, f"127.0.0.1:{datagrams.getsockname()[1]}")
        executor.send_variables({"tcp": ("127.0.0.1", unlisted.port), "udp": datagrams.getsockname()})
        for source in (
            "_socket.socket().connect(tcp)",
            f"_socket.socket().connect(('127.0.0.1', {site.port}))",
            "_socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', tcp[1]))",
            "s = socket.create_connection(('127.0.0.1', 61080))\n_socket.socket.connect(s, tcp)",
            "_socket.socket().sendto(b'x', socket.MSG_FASTOPEN, tcp)",
            "_socket.socket().sendmsg([b'x'], [], socket.MSG_FASTOPEN, tcp)",
            "_socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262)",  # multipath TCP
            "_socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b'x', udp)",
            "_socket.socket(socket.AF_UNIX)",
            "_socket.socket().bind(('127.0.0.1', 0))",
            "_socket.socket().listen()",
        ):
            assert attempt(executor, source) == "PermissionError", source
        assert attempt(executor, "_socket.socket().setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, b'')") == "OSError"
        child = f"import socket; socket.create_connection(('127.0.0.1', {unlisted.port}))"
        assert "PermissionError" in executor(f"run({f'{sys.executable} -c {child!r}'!r}).stderr").output
        with pytest.raises(InterpreterError, match=f"Code can reach only these hosts: {site.address}"):
            executor("socket.socket(type=socket.SOCK_DGRAM)")
        with pytest.raises(BlockingIOError):
            datagrams.recv(100)
    assert (site.connections, resolver.asked) == (0, [])


def test_a_name_is_looked_up_once_and_only_if_it_is_listed(listing, site, resolver):
    executor = listing("changing.test", "unknown.test", site.address)
    resolver.answers["changing.test"] = [["127.0.0.2", "127.0.0.1"], ["127.0.0.2"]]
    assert executor(f"get('http://changing.test:{site.port}/hello')").output == "hello"
    with pytest.raises(InterpreterError, match=r"403: changing.test:\d+ has an address that is not public"):
        executor(f"get('http://changing.test:{site.port}/hello')")
    with pytest.raises(InterpreterError, match=r"403: secret.test:\d+ is not on the allow-list"):
        executor(f"get('http://secret.test:{site.port}/hello')")
    with pytest.raises(InterpreterError, match=r"502: The host 'unknown.test' was not found"):
        executor("get('http://unknown.test/')")
    assert (resolver.asked, site.connections) == (["changing.test"] * 2 + ["unknown.test"], 1)


def test_a_request_is_judged_by_where_it_leads(listing, site, unlisted, resolver):
    executor = listing("bücher.test", site.address)
    for request, status in {
        f"CONNECT XN--BCHER-KVA.Test.:{site.port} HTTP/1.1": 200,
        f"CONNECT BÜCHER.test:{site.port} HTTP/1.1": 200,
        f"CONNECT [::ffff:7f00:1]:{site.port} HTTP/1.0": 200,
        f"GET HTTP://me@{site.address}?query HTTP/1.1\r\nHost: elsewhere.test\r\nProxy-Authorization: x": 200,
        f"CONNECT bücher.test:{unlisted.port} HTTP/1.1": 403,
        f"CONNECT [::ffff:7f00:1]:{unlisted.port} HTTP/1.1": 403,
        f"CONNECT 2130706433:{site.port} HTTP/1.1": 403,
        f"GET http://{site.address}@{unlisted.address}/ HTTP/1.1\r\nHost: {site.address}": 403,
        f"GET /hello HTTP/1.1\r\nHost: {site.address}": 400,
        f"GET https://{site.address}/ HTTP/1.1": 400,
        "CONNECT 127.0.0.1 HTTP/1.1": 400,
        "CONNECT 127.0.0.1:99999 HTTP/1.1": 400,
        "": 400,
        f"GET {site.url} HTTP/1.1\r\nLarge: {'x' * 200_000}": 431,
    }.items():
        answer = executor(f"ask_proxy({request.encode() + END_OF_HEAD!r})").output
        assert int(answer.split()[1]) == status, request[:100]
    ((path, headers),) = site.requests
    assert (path, dict(headers)) == ("/?query", {"Host": site.address, "Connection": "close"})
    assert set(resolver.asked) == {"xn--bcher-kva.test"}


def test_a_redirect_or_a_kept_connection_leads_to_no_other_host(listing, site, unlisted, tmp_path):
    with Server(tmp_path) as second:
        executor = listing(site.address, second.address)
        kept = f"""
proxy, ports = http.client.HTTPConnection('127.0.0.1', 61080), []
for url in {[site.url, second.url, site.url]}:
    proxy.request('GET', url + '/port')
    ports.append(int(proxy.getresponse().read()))
ports
"""
        assert executor(kept).output == [site.port, second.port, site.port]
        assert executor(f"get('{site.url}/to/{second.url}/hello')").output == "hello"
        with pytest.raises(InterpreterError, match=f"{unlisted.address} is not on the allow-list"):
            executor(f"get('{site.url}/to/{unlisted.url}/hello')")


def test_large_bodies_cross_whole_from_many_threads_beside_tool_calls(listing, site, unlisted, tmp_path):
    (tmp_path / "large").write_bytes(content := random.Random(0).randbytes(2_000_000))
    executor = listing(site.address)
    executor.send_tools({"echo": lambda value: value})
    source = f"""
from concurrent.futures import ThreadPoolExecutor
def both_ways(_):
    return get('{site.url}/', echo(urllib.request.urlopen('{site.url}/large').read()))
with ThreadPoolExecutor(6) as pool:
    digests = set(pool.map(both_ways, range(6)))
digests
"""
    assert executor(source).output == {hashlib.sha256(content).hexdigest()}
    expecting = b"POST %b HTTP/1.1\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n" % site.url.encode()
    assert executor(f"ask_proxy({expecting!r})").output == "HTTP/1.1 100 Continue\r\n"
    with pytest.raises(InterpreterError, match="is not on the allow-list"):
        executor(f"get('{unlisted.url}', bytes(10_000_000))")


def test_a_body_that_breaks_off_is_an_error(listing, site):
    with pytest.raises(InterpreterError, match="ConnectionResetError"):
        listing(site.address)(f"get('{site.url}/broken')")


def test_what_is_sent_as_a_block_ends_still_arrives(listing):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        executor = listing(f"127.0.0.1:{server.getsockname()[1]}")
        executor(f"with socket.create_connection({server.getsockname()}) as s: s.sendall(bytes(500_000))")
        with server.accept()[0] as connection, connection.makefile("rb") as received:
            assert len(received.read()) == 500_000


def test_connections_are_limited_and_their_places_come_back(listing, site):
    executor = listing(site.address)
    executor("held = [socket.create_connection(('127.0.0.1', 61080)) for _ in range(128)]")
    with pytest.raises(InterpreterError, match="Code may have 128 connections open"):
        executor(f"socket.create_connection(('127.0.0.1', {site.port}))")
    executor("for each in held: each.shutdown(socket.SHUT_RDWR)\nfor _ in range(2000): socket.socket().close()")
    eventually(lambda: attempt(executor, f"get('{site.url}/hello')") == "done")


def test_a_rollback_breaks_connections_and_new_ones_work(listing, site):
    executor = listing(site.address)
    executor(f"kept = socket.create_connection(('127.0.0.1', {site.port}))")
    executor.timeout_seconds = 0.2
    with pytest.raises(ExecutionTimeoutError):
        executor("kept.sendall(b'GET /hel')\nwhile True: pass")
    executor.timeout_seconds = 60
    assert attempt(executor, "kept.recv(1)") == "ConnectionResetError"
    assert executor(f"get('{site.url}/hello')").output == "hello"


def test_no_port_is_open_to_other_users_and_cleanup_leaves_nothing(listing, site):
    def listening(processes):
        ports = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):  # an older snapshot may be ending
                ports += [each.laddr.port for each in process.net_connections() if not each.raddr]
        return ports

    before = listening([psutil.Process()])
    executor = listing(site.address)
    executor(f"kept = socket.create_connection(('127.0.0.1', {site.port}))")
    assert listening([psutil.Process(), *sandbox_processes(executor)]) == before
    executor.cleanup()
    assert not {"ferrule-proxy", "ferrule-gateway"} & {thread.name for thread in threading.enumerate()}
    eventually(
        lambda: not any(each.raddr and each.raddr.port == site.port for each in psutil.Process().net_connections())
    )


@pytest.mark.parametrize("features", [{"broker": False}, {"seccomp": False}, {"landlock": 0}, {"linux": False}])
def test_a_system_that_cannot_enforce_a_list_refuses_it(sandbox, features):
    with pytest.raises(ExecutorError, match="cannot enforce a network allow-list"):
        sandbox(lacking(**features), network=["api.test"])("1")


def test_an_old_kernel_enforces_it(sandbox, site, unlisted):
    executor = sandbox(lacking(landlock=1), network=[site.address])
    executor(PRELUDE)
    assert executor(f"get('{site.url}/hello')").output == "hello"
    assert attempt(executor, f"_socket.socket().connect(('127.0.0.1', {unlisted.port}))") == "PermissionError"


def test_an_executor_that_cannot_enforce_a_list_refuses_it():
    with pytest.raises(ConfigurationError, match="Only on Linux"):
        WithoutFork(network=["api.test"])
    with pytest.raises(ConfigurationError, match="cannot limit the network"):
        CodeAgent(model=ScriptedModel([]), executor_type="inprocess", executor_kwargs={"network": ["api.test"]})
