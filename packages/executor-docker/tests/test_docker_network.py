"""The allow-list in a container. Its rules and its proxy are tested with the local executor."""

import re
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import pytest

from ferrule.errors import ConfigurationError, InterpreterError
from ferrule.events import NetworkConnection
from ferrule_conformance.clouds import write_wheel

pytestmark = pytest.mark.needs("Docker")

GET = "import socket, subprocess, urllib.request\ndef get(url): return urllib.request.urlopen(url).read()\n"


LIBRARIES = "anyio certifi charset_normalizer h11 httpcore httpx idna requests urllib3"


@contextmanager
def serving(directory, tls=None):
    """On the host's loopback, which no container can reach by itself."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def site(tmp_path):
    with serving(tmp_path) as address:
        yield address


@pytest.fixture
def clients(tmp_path_factory):
    """A directory with this machine's curl, git and HTTP libraries, which the image lacks."""
    directory = tmp_path_factory.mktemp("clients")
    helpers = Path(subprocess.check_output(["git", "--exec-path"], text=True).strip())
    programs = [shutil.which("curl"), shutil.which("git"), helpers / "git-remote-http", helpers / "git-remote-https"]
    for path in {*programs, *re.findall(r"(?<!\S)(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))}:
        shutil.copy(path, directory)
    for name in LIBRARIES.split():
        shutil.copytree(Path(find_spec(name).origin).parent, directory / name)
    return str(directory)


def test_clients_work_unchanged_and_reach_nothing_else(docker_executor, clients, site, tmp_path):
    import trustme

    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(trust := tmp_path / "authority.pem")
    trusting = dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"], str(trust))
    (tmp_path / "hello").write_text("hello")
    write_wheel(tmp_path / "served", "served")
    git = "git init -q r && cd r && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m hello"
    subprocess.run(f"{git} && git update-server-info", shell=True, cwd=tmp_path, check=True)
    sources = [
        "get('URL/hello').decode()",
        "r = requests.get('URL/hello')\nr.raise_for_status()\nr.text",
        "httpx.get('URL/hello').raise_for_status().text",
        "run('curl -sf URL/hello')",
        "run('git clone -q URL/r/.git $$ && git -C $$ log --format=%s').strip()",
    ]
    with serving(tmp_path, tls) as secure, serving(tmp_path) as unlisted:
        env = trusting | {"LD_LIBRARY_PATH": clients, "GIT_EXEC_PATH": clients, "PIP_NO_INDEX": "0"}
        executor = docker_executor(network=[site, secure], read=[trust, clients], env=env)
        executor(f"import os, sys\nsys.path.append({clients!r})\nos.environ['PATH'] += ':{clients}'\n{GET}")
        executor("import httpx, requests\ndef run(line): return subprocess.check_output(line, shell=True, text=True)")
        for source, (scheme, address) in product(sources, {"http": site, "https": secure}.items()):
            assert executor(source.replace("URL", f"{scheme}://{address}")).output == "hello", source
            with pytest.raises(InterpreterError) as raised:
                executor(source.replace("URL", f"{scheme}://{unlisted}"))
            assert f"{unlisted} is not on the allow-list" in raised.value.logs, source
        pip = f"python3 -m pip install -q --retries 0 --disable-pip-version-check -t t -i https://{secure} served"
        assert executor(f"run({pip!r})\nopen('t/served.py').read()").output == "ANSWER = 42\n"


def test_code_reaches_only_the_listed_hosts(docker_executor, site, tmp_path):
    (tmp_path / "large").write_bytes(content := bytes(range(256)) * 10_000)
    executor, port = docker_executor(network=[site]), int(site.partition(":")[2])
    assert executor(GET + f"get('http://{site}/large')").output == content
    assert executor("[name for _, name in socket.if_nameindex()]").output == ["lo"]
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
