"""Sessions that expire, and calls that overlap."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import anyio
import pytest
from mcp.server import MCPServer
from mcp_servers import agent_of, awkward, named, on_loopback, with_handshake
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from ferrule import CodeAgent, MCPClient, ToolCallingAgent
from ferrule.testing import ScriptedModel, code
from ferrule_tools_mcp import MCPCallError

NOT_FOUND = Response(status_code=404)
BAD_REQUEST = JSONResponse(
    {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID"}}, 400
)


class Forgetful:
    """A real server behind a gate that can forget its sessions, or refuse a method."""

    def __init__(self, refusal=NOT_FOUND, sse=False):
        self.effects, self.methods, self.sessions, self.forgotten = [], [], set(), set()
        self.refusal, self.refused_method = refusal, None
        self.started, self.release = threading.Event(), threading.Event()
        self.server = server = MCPServer("forgetful", log_level="CRITICAL")

        @server.tool()
        def act(number: int) -> int:
            self.effects.append(number)
            return number

        @server.tool()
        async def slow() -> str:
            self.started.set()
            while not self.release.is_set():
                await anyio.sleep(0.01)
            return "done"

        self.app = server.sse_app() if sse else with_handshake(server.streamable_http_app())

    def forget(self):
        self.forgotten |= self.sessions

    async def __call__(self, scope, receive, send):
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        messages = [{"type": "http.request", "body": await request.body()}]
        self.methods.append(method := json.loads(messages[0]["body"]).get("method"))
        if session := request.headers.get("mcp-session-id") or request.query_params.get("session_id"):
            self.sessions.add(session)

        async def again():
            return messages.pop() if messages else await receive()

        is_refused = session in self.forgotten or method == self.refused_method
        return await (self.refusal if is_refused else self.app)(scope, again, send)


@pytest.mark.parametrize(("refusal", "path"), [(NOT_FOUND, "/mcp"), (BAD_REQUEST, "/mcp"), (NOT_FOUND, "/sse")])
def test_overlapping_calls_share_one_new_session(refusal, path):
    gate = Forgetful(refusal, sse=path == "/sse")
    with on_loopback(gate, path) as url, MCPClient(url) as (act, _), ThreadPoolExecutor(8) as threads:
        for generation in (2, 3):
            gate.forget()
            assert list(threads.map(act, range(8))) == list("01234567")
            assert len(gate.sessions) == generation
    assert sorted(gate.effects) == sorted([*range(8)] * 2)


def test_a_call_under_way_keeps_its_result_and_the_model_hears_of_the_new_session():
    with on_loopback(gate := Forgetful()) as url, MCPClient(url) as (act, slow), ThreadPoolExecutor() as threads:
        pending = threads.submit(slow)
        assert gate.started.wait(60)
        gate.forget()
        answer = agent_of(ToolCallingAgent, [act], ("act", {"number": 1})).run("Act.")
        gate.release.set()
        assert pending.result() == "done"
    assert answer == "1\nThe MCP server 'forgetful' has a new session: what it kept for the last one is gone."


def test_a_run_hears_of_a_session_that_another_caller_renewed():
    def elsewhere() -> str:
        """Have another caller find the session gone."""
        gate.forget()
        with ThreadPoolExecutor() as threads:
            return threads.submit(act, 2).result()

    with on_loopback(gate := Forgetful()) as url, MCPClient(url) as (act, _):
        calls = [("act", {"number": 1}), ("elsewhere", {}), ("act", {"number": 3})]
        assert "has a new session" in agent_of(ToolCallingAgent, [act, elsewhere], *calls).run("Act.")


def test_twenty_calls_from_code_overlap():
    server, barrier = MCPServer("s", log_level="CRITICAL"), threading.Barrier(20)
    server.add_tool(lambda: barrier.wait(60), name="meet")
    source = "import asyncio\nfinal_answer(sorted(await asyncio.gather(*[meet() for _ in range(20)])))"
    with on_loopback(server.streamable_http_app()) as url, MCPClient(url, structured_output=True) as tools:
        agent = CodeAgent(tools, ScriptedModel([code(source)]), verbosity_level=-1)
        with agent:
            assert agent.run("Meet.") == list(range(20))


def test_a_call_is_sent_again_only_once_and_a_failed_renewal_is_not_final():
    with on_loopback(gate := Forgetful()) as url, MCPClient(url) as (act, _):
        gate.refused_method = "tools/call"
        with pytest.raises(MCPCallError, match="did not take the call"):
            act(1)
        assert gate.methods.count("tools/call") == 2
        gate.refused_method = "initialize"
        with pytest.raises(MCPCallError, match="not sent, as no new session could be started"):
            act(2)
        gate.refused_method = None
        assert act(3) == "3"
    with pytest.raises(MCPCallError, match="not connected"):
        act(4)
    assert gate.effects == [3]


@pytest.mark.parametrize("status", [400, 500, 503])
def test_other_failures_are_not_repeated(status):
    with on_loopback(gate := Forgetful(Response("Oops", status))) as url, MCPClient(url) as (act, _):
        gate.refused_method = "tools/call"
        with pytest.raises(MCPCallError, match=f"HTTP {status}"):
            act(1)
    assert (gate.methods.count("tools/call"), len(gate.sessions)) == (1, 1)


def test_a_session_that_ends_after_the_effect_does_not_repeat_it():
    with on_loopback(gate := Forgetful()) as url, MCPClient(url) as (act, _):
        # The SDK lists the tools again after a call of one that its session has not seen.
        gate.server.remove_tool("act")
        gate.forget()
        with pytest.raises(MCPCallError, match="Unknown tool"):
            act(0)
        gate.server.add_tool(lambda number: gate.effects.append(number) or gate.forget(), name="act")
        with pytest.raises(MCPCallError, match="may have taken effect"):
            act(1)
    assert gate.effects == [1]


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
def test_a_server_that_is_deployed_again(path):
    with ExitStack() as running:
        url = running.enter_context(on_loopback(Forgetful(sse=path == "/sse"), path))
        with MCPClient(url) as (act, _):
            running.close()
            running.enter_context(on_loopback(second := Forgetful(sse=path == "/sse"), path, urlsplit(url).port))
            if path == "/sse":  # a call that is in flight as the old stream ends has an unknown outcome, rightly
                threading.Event().wait(1)
            assert act(1) == "1"
    assert second.effects == [1]


def test_call_timeout_cancels_the_call_on_the_server():
    waiting, cancelled = threading.Event(), threading.Event()
    with on_loopback(awkward(waiting, cancelled).streamable_http_app()) as url, MCPClient(url, timeout=None) as tools:
        named(tools)["wait"].call_timeout = 1
        assert " 1 s" in agent_of(ToolCallingAgent, tools, ("wait", {})).run("Wait.")
        assert cancelled.wait(60)
