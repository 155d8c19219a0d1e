"""The allow-list in a container. Its rules and its proxy are tested with the local executor."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ferrule.errors import ConfigurationError, InterpreterError
from ferrule.events import NetworkConnection
from ferrule_conformance.clouds import write_wheel

pytestmark = pytest.mark.needs("Docker")

GET = "import socket, subprocess, urllib.request\ndef get(url): return urllib.request.urlopen(url).read()\n"


@pytest.fixture
def site(tmp_path):
    """On the host's loopback, which no container can reach by itself."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_code_and_its_programs_reach_only_the_listed_hosts(docker_executor, site, tmp_path):
    (tmp_path / "large").write_bytes(content := bytes(range(256)) * 10_000)
    write_wheel(tmp_path / "served", "served")
    executor, port = docker_executor(network=[site]), int(site.partition(":")[2])
    assert executor(GET + f"get('http://{site}/large')").output == content
    assert executor("[name for _, name in socket.if_nameindex()]").output == ["lo"]
    pip = f"PIP_NO_INDEX=0 python3 -m pip install -q --disable-pip-version-check -t t -i http://{site} served"
    assert executor(f"subprocess.run({pip!r}, shell=True)\nopen('t/served.py').read()").output == "ANSWER = 42\n"
    news = list(executor.execute(f"socket.create_connection(('127.0.0.1', {port})).close()"))
    assert NetworkConnection("127.0.0.1", port, "127.0.0.1") in news
    with pytest.raises(InterpreterError, match=f"not on the allow-list. Code can reach only these hosts: {site}"):
        executor(f"get('http://localhost:{port}/large')")
    with pytest.raises(InterpreterError, match="ConnectionRefusedError"):
        executor(f"import _socket\n_socket.socket().connect(('127.0.0.1', {port}))")


def test_a_new_container_has_the_list_and_repeats_no_request(docker_executor, engine, containers, site, tmp_path):
    (page := tmp_path / "page").write_text("first")
    executor = docker_executor(network=[site])
    executor(GET)
    engine.api.kill(containers()[0]["Id"])
    assert executor(f"get('http://{site}/page')").output == b"first"
    page.write_text("second")
    engine.api.kill(containers()[0]["Id"])
    with pytest.raises(InterpreterError, match="would have used the network a second time"):
        executor("1")


def test_an_option_that_opens_the_network_is_refused_beside_a_list(docker_executor):
    with pytest.raises(ConfigurationError, match="would override the list"):
        docker_executor(network=["api.example.com"], container_run_kwargs={"network_mode": "bridge"})
