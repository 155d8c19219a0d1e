"""Connections in an agent's run: events, reviews, pauses, and replays that must not connect twice."""

import asyncio
import sys

import pytest
from local_helpers import eventually

from ferrule import CodeAgent, RunPaused, Tool, Verdict, hookimpl, tool
from ferrule.errors import InexactResume, PolicyError, ReplayStopped
from ferrule.events import NetworkConnection
from ferrule.executors import ConnectionRequest, ReplayEntries, ReplayLog, SandboxCall
from ferrule.testing import ScriptedModel, code

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a list is refused"),
    pytest.mark.usefixtures("resolver"),
]

GET = "import urllib.request\ndef get(url): return urllib.request.urlopen(url).read().decode()\n"
CHILD = f"""import subprocess, sys
def get(url):
    source = {GET!r} + f'print(end=get({{url!r}}))'
    return subprocess.run([sys.executable, '-c', source], capture_output=True, text=True).stdout
"""


class Reviewer:
    def __init__(self, decide=lambda request: None):
        self.decide, self.requests, self.events = decide, [], []

    @hookimpl
    def review_action(self, request):
        if request.kind != "connection":
            return None
        self.requests.append(request.arguments)
        return self.decide(request)

    @hookimpl
    def on_event(self, event):
        if isinstance(event, NetworkConnection):
            self.events.append(event)


class Fetch(Tool):
    name, description, output_type, in_sandbox = "fetch", "Fetches from the sandbox.", "string", True
    inputs = {"url": {"type": "string", "description": "What to fetch."}}

    def forward(self, url):
        return SandboxCall(GET, "get", {"url": url})


@pytest.fixture
def make(site):
    def make(blocks, *plugins, tools=(), **options):
        model = ScriptedModel([code(block.replace("PORT", str(site.port))) for block in blocks])
        network = {"network": ["*.test", site.address]}
        return CodeAgent(tools, model, executor_kwargs=network, plugins=plugins, verbosity_level=0, **options)

    return make


def test_each_connection_is_reviewed_before_its_look_up_and_is_an_event(make, site, resolver):
    reviewer = Reviewer(
        lambda request: Verdict.deny("not\r\nthat one") if request.arguments["host"] == "b.test" else None
    )
    blocks = [GET + "get('http://b.test:PORT/hello')", "get('http://c.example:1')", "get('http://a.test:1')"]
    with make([*blocks, "final_answer(get('http://a.test:PORT/hello'))"], reviewer) as agent:
        assert asyncio.run(agent.arun("Fetch.")) == "hello"
        assert f"Code can reach only these hosts: *.test, {site.address}." in agent.system_prompt
        assert "403: The connection was denied and did not run: not that one" in str(agent.memory.steps[1].error)
    assert [request["host"] for request in reviewer.requests] == ["b.test", "a.test", "a.test"]
    assert [(each.host, each.port, each.address, bool(each.error)) for each in reviewer.events] == [
        ("b.test", site.port, None, True),
        ("c.example", 1, None, True),
        ("a.test", 1, None, True),
        ("a.test", site.port, "127.0.0.1", False),
    ]
    assert (resolver.asked, site.connections) == (["a.test", "a.test"], 1)


def test_a_connection_that_is_kept_is_reviewed_in_each_block_that_sends_on_it(make, site):
    verdicts = [True, True, False]
    ask = "c.request('GET', '/hello')\nc.getresponse().read()\n"
    opening = "import http.client\nc = http.client.HTTPConnection('a.test', PORT)\n"
    with make([opening + ask * 2, "1", ask * 2, ask, "final_answer(0)"], Reviewer(lambda _: verdicts.pop(0))) as agent:
        agent.run("Fetch.")
        assert "ConnectionResetError" in str(agent.memory.steps[4].error)
    assert (verdicts, site.connections, len(site.requests)) == ([], 1, 4)


def test_a_tool_that_works_in_the_sandbox_is_reviewed_too(make, site):
    reviewer = Reviewer(lambda request: request.arguments["host"] == "a.test")
    blocks = ["fetch('http://b.test:PORT/hello')", "final_answer(fetch('http://a.test:PORT/hello'))"]
    with make(blocks, reviewer, tools=[Fetch()]) as agent:
        assert agent.run("Fetch.") == "hello"
        assert agent.python_executor.call(Fetch().forward(site.url + "/hello")) == "hello"
    assert [(each.host, each.address) for each in reviewer.events] == [("b.test", None), ("a.test", "127.0.0.1")]
    assert site.connections == 2


def test_a_request_that_the_code_has_given_up_is_not_sent_later(sandbox, site):
    executor = sandbox(network=[site.address])
    giving_up = executor.execute(f"""import socket
with socket.create_connection(('127.0.0.1', 61080)) as proxy:
    proxy.sendall(b'GET {site.url}/late HTTP/1.1\\r\\n\\r\\n')
    proxy.shutdown(socket.SHUT_WR)
    proxy.recv(1)""")
    assert isinstance(next(giving_up), ConnectionRequest)
    (link,) = executor._worker_client._channel._stream._tunnel.links.values()
    eventually(lambda: link.peer_has_ended)
    assert ["gave up" in event.error for event in giving_up] == [True]
    assert site.connections == 0


@pytest.mark.parametrize("client", [GET, CHILD], ids=["code", "program"])
@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_stored_run_pauses_for_a_connection(make, site, tmp_path, client, is_restarted):
    blocks = [client + "final_answer(get('http://a.test:PORT/hello'))"]
    options = {"store": f"sqlite:///{tmp_path}/runs.db"}
    with make(blocks, asking := Reviewer(lambda _: Verdict.ask()), **options) as agent:
        with pytest.raises(RunPaused, match=f"a.test:{site.port}"):
            agent.run("Fetch.", run_id="r")
        assert site.connections == 0
        if is_restarted:
            agent.cleanup()
        with make([], asking, **options) if is_restarted else agent as resuming:
            assert resuming.resume("r", approve=True) == "hello"
    assert site.connections == 1


@pytest.mark.parametrize(("client", "goes_on"), [(GET, False), (CHILD, True)], ids=["code", "program"])
def test_a_restart_never_repeats_a_request(make, site, tmp_path, client, goes_on):
    """What a program printed is recorded, so the run goes on past it. What code read is not."""
    blocks = [client + "final_answer(get('http://a.test:PORT/hello') + get('http://b.test:PORT/port'))"]
    asking = Reviewer(lambda _: Verdict.ask())
    options = {"store": f"sqlite:///{tmp_path}/runs.db"}
    with make(blocks, asking, **options) as agent, pytest.raises(RunPaused, match=r"a\.test"):
        agent.run("Fetch.", run_id="r")
    with make([], asking, **options) as agent, pytest.raises(RunPaused, match=r"b\.test"):
        agent.resume("r", approve=True)
    with make([], asking, **options) as agent:
        if goes_on:
            assert agent.resume("r", approve=True) == f"hello{site.port}"
        else:
            with pytest.raises(InexactResume, match="would have used the network a second time"):
                agent.resume("r", approve=True)
    assert [path for path, _ in site.requests] == ["/hello", "/port"][: 1 + goes_on]


def test_a_finished_block_is_restored_without_the_network(make, site, tmp_path):
    @tool(requires_approval=True)
    def pay() -> None:
        """Pay."""

    options = {"store": f"sqlite:///{tmp_path}/runs.db", "tools": [pay]}
    blocks = [GET + "page = get('http://a.test:PORT/hello')", "pay()\nfinal_answer(page)"]
    with make(blocks, **options) as agent, pytest.raises(RunPaused):
        agent.run("Fetch.", run_id="r")
    with make([], **options) as agent:
        assert agent.resume("r", approve=True) == "hello"
    assert site.connections == 1


@pytest.mark.parametrize("finished", [False, True])
def test_the_host_stops_a_repeat_that_the_worker_cannot_see(sandbox, site, tmp_path, finished):
    """The worker does not watch what a module does as it is imported, nor C code."""
    source = f"open('fetching.py', 'w').write({GET + f'get({site.url!r})'!r})\nimport fetching"
    first = list(sandbox(network=[site.address]).execute(source, ReplayLog()))
    assert ConnectionRequest("127.0.0.1", site.port) in first
    entries = [entry for news in first if isinstance(news, ReplayEntries) for entry in news.entries]
    with pytest.raises(ReplayStopped, match="would have used the network a second time"):
        list(sandbox(network=[site.address]).execute(source, ReplayLog(entries, finished)))
    assert site.connections == 1


def test_a_site_policy_fixes_the_list(site, tmp_path, monkeypatch):
    (policy := tmp_path / "policy.yaml").write_text(f"executor_options:\n  network: ['{site.address}']\n")
    monkeypatch.setenv("FERRULE_POLICY", str(policy))
    model = ScriptedModel([code(GET + f"final_answer(get('{site.url}/hello'))")])
    with CodeAgent(model=model, verbosity_level=0) as agent:
        assert agent.run("Fetch.") == "hello"
    for network in (True, [site.address, "a.test"]):
        with pytest.raises(PolicyError, match="fixes network"):
            CodeAgent(model=model, executor_kwargs={"network": network})
