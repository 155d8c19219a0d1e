"""An agent as a server, for the SDK's own client."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp_servers import on_loopback
from PIL import Image

from ferrule import MCPClient, ToolCallingAgent, hookimpl, tool
from ferrule.approvals import Verdict
from ferrule.errors import ConfigurationError, ModelAccessError
from ferrule.events import RunFinished
from ferrule.testing import ScriptedModel, tool_call
from ferrule_cli import ExitCode, main
from ferrule_tools_mcp import agent_server

COMMAND = [sys.executable, "-m", "ferrule_cli", "mcp"]
paid = []


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def echo(value: object) -> object:
    """Give a value back."""
    return Image.new("RGB", (3, 3)) if value == "image" else value


@tool(requires_approval=True)
def pay(amount: int) -> str:
    """Pay."""
    paid.append(amount)
    return "paid"


def make_agent(*replies, **options):
    paid.clear()
    return ToolCallingAgent([double, echo, pay], ScriptedModel(replies), verbosity_level=-1, **options)


def call(server, name, arguments, **options):
    async def once():
        async with Client(server) as client:
            return await client.call_tool(name, arguments, **options)

    return asyncio.run(once())


def error_of(result):
    assert result.is_error
    return result.content[0].text


def test_the_agent_is_one_tool_that_reports_its_steps():
    agent = make_agent(tool_call("double", number=21), tool_call("final_answer", answer={"n": 42}))
    progress = []

    async def note(done, total, message):
        progress.append(done)

    result = call(agent_server(agent), "run_agent", {"task": "Double 21."}, progress_callback=note)
    assert (result.structured_content, result.content[0].text) == ({"result": {"n": 42}}, '{"n": 42}')
    assert progress == [1, 2]
    assert "Double 21." in agent.model.requests[0].messages[-1].text


def test_values_survive_the_way_there_and_back():
    server = agent_server(make_agent(name="clerk", description="Does sums."), "both")
    with on_loopback(server.streamable_http_app()) as url, MCPClient(url, structured_output=True) as served:
        tools = {each.name: each for each in served}
        assert list(tools) == ["clerk", "double", "echo", "pay"]
        assert (tools["clerk"].description, tools["double"](4)) == ("Does sums.", 8)
        values = [3, "3", None, [1, "a"], {"result": 1}, '{"a": 1}', ""]
        assert [tools["echo"](value=value) for value in values] == values
        assert tools["echo"]("image").size == (3, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("doubel", {}, "Did you mean 'double'?"),
        ("double", {"number": "many"}, "Wrong call of double(number: int)"),
        ("run_agent", {"prompt": "Hi"}, 'Give one argument, "task"'),
        ("run_agent", {"task": "Hi"}, "The key was rejected."),
        ("pay", {"amount": 5}, "needs approval"),
    ],
)
def test_failures_are_results_that_the_client_can_read(name, arguments, message):
    server = agent_server(make_agent(ModelAccessError("The key was rejected.")), "both")
    assert message in error_of(call(server, name, arguments))
    assert paid == []


def test_a_served_tool_meets_the_plugins_and_the_approver():
    class Limit:
        @hookimpl
        def review_action(self, request):
            return Verdict.deny("too much") if request.arguments["amount"] > 10 else None

    server = agent_server(make_agent(plugins=[Limit()], approver=lambda request: True), "tools")
    assert "too much" in error_of(call(server, "pay", {"amount": 11}))
    assert call(server, "pay", {"amount": 10}).content[0].text == "paid"
    assert paid == [10]


def test_a_run_that_needs_approval_waits_in_the_store(tmp_path):
    class Wary:
        @hookimpl
        def review_action(self):
            return Verdict.ask("it costs money")

    replies = tool_call("pay", amount=5), tool_call("final_answer", answer="done")
    with make_agent(*replies, store=f"sqlite:///{tmp_path}/runs.db", plugins=[Wary()]) as agent:
        message = error_of(call(agent_server(agent), "run_agent", {"task": "Pay."}))
        assert (paid, "pay(amount=5). Why: it costs money." in message) == ([], True)
        assert agent.resume(message.partition("ferrule resume ")[2].split()[0], approve=True) == "done"
    assert paid == [5]


def test_a_cancelled_call_stops_its_run_and_frees_its_turn():
    started, states = threading.Event(), []

    async def stall() -> str:
        """Never return."""
        started.set()
        await asyncio.Future()

    class Witness:
        @hookimpl
        async def on_event(self, event):
            if isinstance(event, RunFinished):
                await asyncio.sleep(0)
                states.append(event.state)

    async def cancel_one_then_call():
        async with Client(agent_server(agent, max_concurrent=1), mode="legacy") as client:
            first = asyncio.create_task(client.call_tool("run_agent", {"task": "Stall."}))
            await asyncio.to_thread(started.wait)
            first.cancel()
            return await client.call_tool("run_agent", {"task": "Answer."})

    model = ScriptedModel([tool_call("stall"), tool_call("final_answer", answer="done")])
    agent = ToolCallingAgent([stall], model, plugins=[Witness()], verbosity_level=-1)
    assert asyncio.run(cancel_one_then_call()).content[0].text == "done"
    assert states == ["interrupted", "success"]


def test_a_clash_of_names_is_refused():
    with pytest.raises(ConfigurationError, match="both named 'double'"):
        agent_server(make_agent(name="double"), "both")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--expose tools", "no tools to serve"),
        ("--host 0.0.0.0", "set FERRULE_MCP_TOKEN"),
        ("--port 70000", "Cannot listen"),
        ("--port {taken}", "Address already in use"),
        ("--transport stdio --port 1", "leave them out"),
    ],
)
def test_the_command_explains_wrong_flags(capsys, monkeypatch, arguments, message):
    monkeypatch.delenv("FERRULE_MCP_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["mcp", *arguments.format(taken=taken.getsockname()[1]).split()]) == ExitCode.USAGE
    assert message in capsys.readouterr().err


@pytest.fixture
def config(tmp_path):
    (tmp_path / "noisy_tools.py").write_text(
        'print("importing")\n'
        'def double(number: int) -> int:\n    "Double it."\n    print("calling")\n    return 2 * number'
    )
    (path := tmp_path / "agent.yaml").write_text("name: clerk\ntools: ['noisy_tools:double']\n")
    return str(path)


@pytest.mark.needs("the command in a process of its own")
def test_the_command_serves_a_configured_agent_on_stdio(config):
    from ferrule_conformance.chat_server import ChatServer

    with ChatServer("<code>final_answer(double(21))</code>") as model:
        flags = ["--config", config, "--model", "openai:any", "--api-base", model.url, "--no-store", "-v"]
        server = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], *flags])
        assert call(server, "clerk", {"task": "Double 21."}).structured_content == {"result": 42}


@pytest.mark.needs("the command in a process of its own")
@pytest.mark.parametrize("ending", ["end of input", "Ctrl-C"])
def test_standard_output_holds_only_the_protocol(config, ending):
    hello = {"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "--config", config, "--expose", "tools"], text=True, **pipes) as process:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)
            return "id" in message and json.loads(process.stdout.readline())["result"]

        assert send(id=1, method="initialize", params=hello)["serverInfo"]["name"] == "clerk"
        send(method="notifications/initialized")
        result = send(id=2, method="tools/call", params={"name": "double", "arguments": {"number": 2}})
        assert result["content"] == [{"type": "text", "text": "4"}]
        process.send_signal(signal.SIGINT) if ending == "Ctrl-C" else process.stdin.close()
        assert process.wait(120) == (-signal.SIGINT if ending == "Ctrl-C" else 0)
        assert (process.stdout.read(), process.stderr.read()) == ("", "importing\ncalling\n")


@pytest.mark.needs("the command in a process of its own")
def test_the_command_serves_http_to_those_with_the_token(config):
    command, env = [*COMMAND, "--config", config, "--expose", "tools", "--port", "0"], {"FERRULE_MCP_TOKEN": "s3cret"}
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
            headers = {"Authorization": "Bearer s3cret"}
            with MCPClient({"url": url, "headers": headers}) as (served,):
                assert served(number=2) == "4"
            assert httpx2.post(url, json={}).status_code == 401
            assert httpx2.post(url, json={}, headers=headers | {"Origin": "http://other.test"}).status_code == 403
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(120) == ExitCode.INTERRUPTED
