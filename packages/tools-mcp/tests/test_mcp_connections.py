"""Transports, deadlines, and servers that fail."""

import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from mcp import StdioServerParameters
from mcp_servers import awkward, named, on_loopback

from ferrule import MCPClient, ToolCallingAgent, ToolCollection, load_agent
from ferrule.errors import AgentInterrupted, ConfigurationError
from ferrule.testing import ScriptedModel, tool_call
from ferrule_tools_mcp import MCPCallError
from ferrule_tools_mcp._serving import _requiring

HERE = Path(__file__).parent
FRAIL = {"command": sys.executable, "args": [str(HERE / "mcp_frail_server.py")]}


def assert_ended(pids):
    """A zombie has ended: in a container, nothing may reap it."""
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            for _ in range(600):
                if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                    break
                psutil.wait_procs([psutil.Process(pid)], timeout=0.1)
            assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_stdio_through_a_collection():
    server = StdioServerParameters(command=sys.executable, args=[str(HERE / "mcp_servers.py")])
    with pytest.raises(ConfigurationError, match="trust_remote_code"), ToolCollection.from_mcp(server):
        pass
    with ToolCollection.from_mcp(server, trust_remote_code=True, structured_output=True) as collection:
        add_up = named(collection.tools)["add_up"]
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(add_up, range(8))) == list(range(1, 9))
    with pytest.raises(MCPCallError, match="not connected"):
        add_up(1)


@pytest.mark.parametrize(("transport", "path"), [("streamable-http", "/mcp"), ("sse", "/sse")])
def test_http_with_headers_and_a_large_result(transport, path):
    app = awkward().sse_app() if transport == "sse" else awkward().streamable_http_app()
    with on_loopback(_requiring("s3cret", app), path) as url:
        with MCPClient({"url": url, "transport": transport, "headers": {"Authorization": "Bearer s3cret"}}) as tools:
            assert named(tools)["import_"]("x" * 1_200_000) == f"'{'x' * 1_200_000}' x"
        with pytest.raises(ConfigurationError, match="HTTP 401: check its headers") as refusal:
            MCPClient({"url": url + "?key=hidden", "headers": {"Authorization": "Bearer hidden"}})
    assert "hidden" not in str(refusal.value)


def test_several_servers_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GIVEN", "a $b; `c`")
    monkeypatch.setenv("UNRELATED_KEY", "stays at home")
    local = {
        **FRAIL,
        "args": [*FRAIL["args"], "${GIVEN}", 5],
        "env": {"MODE": "${ABSENT:-plain}"},
        "cwd": str(tmp_path),
    }
    with on_loopback(awkward().streamable_http_app()) as url:
        servers = {"local": local, "remote": {"type": "http", "url": url}, "off": {"command": "x", "disabled": True}}
        (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        with MCPClient(path, structured_output=True) as tools:
            state = named(tools)["state"]()
            assert named(tools)["add_up"](1) == 2
    assert (state["args"], state["env"]["MODE"], state["cwd"]) == (["a $b; `c`", "5"], "plain", str(tmp_path))
    assert "UNRELATED_KEY" not in state["env"]
    assert_ended(state["pids"])


def test_a_config_file_starts_and_stops_its_servers(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "odd${text}")
    (path := tmp_path / "agent.json").write_text(
        json.dumps({"mcp_servers": {"s": {**FRAIL, "env": {"S": "${SECRET}"}}}})
    )
    with load_agent(path, model=ScriptedModel([])) as agent:
        state = json.loads(agent.tools["state"]())
    assert state["env"]["S"] == "odd${text}"
    assert_ended(state["pids"])


def test_a_server_that_dies_is_quoted_leaves_no_process_and_can_be_restarted():
    client = MCPClient({**FRAIL, "env": {"API_KEY": "hunter2"}}, structured_output=True)
    with client as (state, die):
        pids = state()["pids"]
        with pytest.raises(MCPCallError, match=r"has stopped.*Out of memory; my key was \*\*\*"):
            die()
        assert_ended(pids)
        with pytest.raises(MCPCallError, match=r"MCPClient\.connect\(\)"):
            state()
        client.connect()
        assert state()["pids"] != pids


def test_a_server_that_was_killed_between_calls():
    with MCPClient(FRAIL, structured_output=True) as (state, _):
        pids = state()["pids"]
        psutil.Process(pids[0]).kill()
        assert_ended(pids)
        with pytest.raises(MCPCallError, match="has stopped"):
            state()


@pytest.mark.needs("a second interpreter with the SDK")
def test_a_client_that_is_never_disconnected_lets_the_program_end():
    source = f"from ferrule import MCPClient; print(MCPClient({FRAIL!r}).get_tools()[0]())"
    ended = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True)
    assert ended.stderr == ""
    assert_ended(json.loads(ended.stdout)["pids"])


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"command": "no-such-program"}, "there is no program 'no-such-program'"),
        ({"command": sys.executable, "args": ["-c", "import absent"]}, "No module named 'absent'"),
        ({**FRAIL, "cwd": "/no/such/folder"}, "/no/such/folder"),
    ],
)
def test_one_server_that_cannot_start_stops_the_others(server, message):
    earlier = psutil.Process().children()
    with pytest.raises(ConfigurationError, match=f"'bad' is not usable.*{message}"):
        MCPClient({"mcpServers": {"good": FRAIL, "bad": server}})
    assert set(psutil.Process().children()) <= set(earlier)


def test_a_server_that_never_answers():
    earlier = psutil.Process().children()
    with pytest.raises(ConfigurationError, match=r"no answer in 0\.2 s"):
        MCPClient({"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}, {"connect_timeout": 0.2})
    assert set(psutil.Process().children()) <= set(earlier)


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_an_address_where_nothing_listens(path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(ConfigurationError, match=r"is not usable.*that it runs"):
            MCPClient(f"http://127.0.0.1:{held.getsockname()[1]}{path}")


def test_an_http_server_that_goes_and_comes_back():
    with ExitStack() as running:
        url = running.enter_context(on_loopback(awkward().streamable_http_app()))
        with MCPClient(url) as tools:
            running.close()
            with pytest.raises(MCPCallError, match="has stopped or cannot be reached"):
                named(tools)["add_up"](1)
            with on_loopback(awkward().streamable_http_app(), port=urlsplit(url).port):
                assert named(tools)["add_up"](1) == "2"


def test_a_deadline_and_an_interrupt_each_cancel_the_call():
    waiting, cancelled = threading.Event(), threading.Event()
    with on_loopback(awkward(waiting, cancelled).streamable_http_app()) as url:
        client = MCPClient(url, timeout=None)
        with client as tools:
            agent = ToolCallingAgent(tools, ScriptedModel([tool_call("wait")]), verbosity_level=-1)
            threading.Thread(target=lambda: waiting.wait(60) and agent.interrupt()).start()
            with pytest.raises(AgentInterrupted):
                agent.run("Wait.")
            assert cancelled.wait(60)
            client.timeout = 0.1
            with pytest.raises(MCPCallError, match=r"no answer in 0\.1 s, so the call was cancelled"):
                named(tools)["wait"]()
            client.timeout = None
            assert named(tools)["add_up"](1) == "2"


@pytest.mark.needs("a public server, mcp-server-time")
def test_a_public_server():
    server = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}
    with MCPClient(server, structured_output=True) as tools:
        convert = named(tools)["convert_time"]
        assert convert("Asia/Tokyo", "12:00", "Asia/Kolkata")["target"]["datetime"].endswith("T08:30:00+05:30")
        with pytest.raises(MCPCallError, match="Atlantis"):
            convert("Atlantis", "12:00", "UTC")
