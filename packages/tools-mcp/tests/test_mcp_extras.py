"""Instructions, resources, hints, and lists that change."""

import json
from contextlib import contextmanager

import pytest
from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp_servers import agent_of, named, on_loopback, png, told, with_handshake

from ferrule import CodeAgent, MCPClient, ToolCallingAgent, ToolCollection, load_agent
from ferrule.errors import RunPaused
from ferrule.testing import ScriptedModel, code


def library(tools=True):
    server = MCPServer("library", instructions="Look before you borrow.", log_level="CRITICAL")
    server.resource("book://rules", name="rules", description="House rules.")(lambda: "No food.")
    server.resource("book://cover", name="cover", mime_type="image/png")(lambda: png("red"))

    @server.resource("book://page/{number}")
    def page(number: str) -> str:
        return f"Page {number}"

    if not tools:
        return server

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def look(title: str) -> str:
        return f"Found {title}"

    @server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
    def browse() -> str:
        return "Shelves"

    @server.tool()
    async def join(context: Context) -> str:
        def look(title: str, shelf: int) -> str:
            return f"Found {title} on {shelf}"

        server.add_tool(lambda: "Borrowed", name="borrow-book")
        server.remove_tool("look")
        server.remove_tool("browse")
        server.add_tool(look)
        await context.notify_tools_changed()
        if context.protocol_version < "2026":
            await context.session.send_notification(types.ToolListChangedNotification(), context.request_id)
        return "Joined"

    return server


@contextmanager
def connected(server=None, era="new", **settings):
    app = (server or library()).streamable_http_app()
    with on_loopback(app if era == "new" else with_handshake(app)) as url:
        client = MCPClient({"url": url, **settings})
        with client as tools:
            yield tools, client


def offered(agent):
    return [tool.name for tool in agent.model.requests[-1].tools_to_call_from]


@pytest.mark.parametrize(("era", "kind"), [("new", CodeAgent), ("old", ToolCallingAgent)])
def test_a_run_follows_the_list(era, kind):
    calls = [("join", {}), ("look", {"title": "Emma", "shelf": 2}), ("borrow_book", {})]
    with connected(era=era) as (tools, client), agent_of(kind, tools, *calls) as agent:
        assert "Borrowed" in agent.run("Borrow Emma.")
        assert sorted(named(client.get_tools())) == ["borrow_book", "join", "look"]
    assert "Look before you borrow." in agent.model.requests[0].messages[0].text
    assert "borrow_book" not in told(agent, 0)
    assert told(agent).startswith(told(agent, 0))
    assert all(words in told(agent) for words in ("do not call them: browse", "shelf", "Found Emma on 2"))


def test_a_change_between_runs_arrives_without_a_call():
    server = library()
    with connected(server) as (tools, _), connected(server) as ((_, _, join), _):
        join()
        agent = agent_of(ToolCallingAgent, tools)
        for _ in range(500):  # the notification is on its way
            if agent.run("Look.") and "borrow_book" in offered(agent):
                break
    assert "borrow_book" in offered(agent)


def test_a_user_who_chose_some_tools_gets_no_others():
    with connected() as (tools, client):
        some = agent_of(ToolCallingAgent, tools[1:], ("join", {}))
        some.run("Join.")
        later = agent_of(ToolCallingAgent, [tool for tool in client.get_tools() if tool.name != "borrow_book"])
        later.run("Look.")
        every = agent_of(ToolCallingAgent, tools)
        every.run("Look.")
    assert offered(some) == ["browse", "join", "final_answer"]
    assert "Look before you borrow." in told(some)
    assert offered(later) == ["join", "look", "final_answer"]
    assert offered(every)[4:] == ["borrow_book", "list_resources", "read_resource"]


def test_a_new_tool_needs_approval_if_another_of_its_server_does():
    with connected() as (tools, _):
        tools[0].requires_approval = True
        agent = agent_of(ToolCallingAgent, tools, ("join", {}), ("borrow_book", {}), approver=lambda request: False)
        assert "borrow_book was denied" in agent.run("Borrow.")


def test_a_site_policy_keeps_further_tools_out_without_ending_the_run(tmp_path, monkeypatch):
    (policy := tmp_path / "policy.yaml").write_text("tools: [look, browse, join]")
    monkeypatch.setenv("FERRULE_POLICY", str(policy))
    with connected() as (tools, _):
        (agent := agent_of(ToolCallingAgent, tools, ("join", {}))).run("Join.")
    assert "Joined" in told(agent)
    assert offered(agent) == ["look", "browse", "join", "final_answer"]


def test_each_can_be_switched_off():
    with connected(use_instructions=False, use_resources=False, use_new_tools=False) as (tools, _):
        (agent := agent_of(ToolCallingAgent, tools, ("join", {}))).run("Join.")
    assert offered(agent) == ["look", "browse", "join", "final_answer"]
    assert "before you borrow" not in told(agent)


def test_code_reads_resources():
    source = """
listed = list_resources()
try:
    read_resource("book://none")
except Exception as error:
    reason = str(error)
page = read_resource(listed["templates"][0]["uri_template"].format(number="007"))
rules, cover = read_resource("book://rules"), read_resource("book://cover")
final_answer([listed["resources"][0]["description"], rules, page, cover.size, reason])"""
    with (
        on_loopback(library().streamable_http_app()) as url,
        ToolCollection.from_mcp(url, True) as collection,
        CodeAgent(collection.tools, ScriptedModel([code(source)]), verbosity_level=-1) as agent,
    ):
        *values, reason = agent.run("Read.")
    assert values == ["House rules.", "No food.", "Page 007", (2, 2)]
    assert "book://none" in reason


def test_two_clients_a_server_without_tools_and_one_without_resources(tmp_path):
    plain = MCPServer("plain", log_level="CRITICAL")
    plain.add_tool(lambda: "own", name="read_resource")
    with connected(plain) as (own, _), on_loopback(library(tools=False).streamable_http_app()) as url:
        (agent := agent_of(ToolCallingAgent, own)).run("Look.")
        assert offered(agent) == ["read_resource", "final_answer"]
        with MCPClient(url) as alone, connected() as (tools, _):
            (agent := agent_of(ToolCallingAgent, [*alone, *tools])).run("Look.")
    assert offered(agent)[:2] == ["list_resources", "read_resource"]
    assert offered(agent)[-2:] == ["library_list_resources", "library_read_resource"]


def test_a_config_file_brings_them_too(tmp_path):
    plain = MCPServer("plain", log_level="CRITICAL")
    plain.add_tool(lambda: "", name="other")
    with on_loopback(plain.streamable_http_app()) as one, on_loopback(library(False).streamable_http_app()) as two:
        servers = {"plain": {"url": one}, "books": {"url": two}}
        (path := tmp_path / "agent.json").write_text(json.dumps({"type": "tool_calling", "mcp_servers": servers}))
        model = agent_of(ToolCallingAgent, [], ("read_resource", {"uri": "book://rules"})).model
        with load_agent(path, model=model, verbosity_level=-1) as agent:
            assert agent.run("Read.") == "No food."
    assert "The MCP server 'books' says" in told(agent)


@pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])
def test_a_stored_run_resumes_after_the_list_has_changed(tmp_path, kind):
    calls = [("join", {}), ("borrow_book", {}), ("ask_user", {"question": "More?"}), ("borrow_book", {})]
    options = {"store": f"sqlite:///{tmp_path}/runs.db"}
    with on_loopback(library().streamable_http_app()) as url:
        with (
            MCPClient(url) as tools,
            agent_of(kind, [*tools, "ask_user"], *calls, **options) as agent,
            pytest.raises(RunPaused),
        ):
            agent.run("Borrow.", run_id="r")
        with MCPClient(url) as tools, agent_of(kind, [*tools, "ask_user"], *calls, **options) as agent:
            assert "Borrowed" in agent.resume("r", answer="Yes")


@pytest.mark.parametrize("first", [("look", {"title": "Emma"}), ("read_resource", {"uri": "book://rules"})])
@pytest.mark.parametrize("trust_hints", [False, True])
def test_results_and_resources_are_untrusted(first, trust_hints):
    pytest.importorskip("ferrule_guard")
    calls, asked = [first, ("look", {"title": "Emma"}), ("look", {"title": "secret"}), ("browse", {})], []
    with connected(trust_hints=trust_hints) as (tools, _):
        agent_of(ToolCallingAgent, tools, *calls, plugins=["injection_guard"], approver=asked.append).run("Find Emma.")
    assert [(each.tool_name, each.arguments) for each in asked] == calls[1 + trust_hints :]
    assert all(f"from {first[0]}(" in each.reason for each in asked)


def test_hints_count_only_where_the_user_trusts_them():
    def traits(*arguments, **options):
        with MCPClient(*arguments, **options) as tools:
            assert tools[0].definition.annotations.read_only_hint
            return [(tool.read_only, tool.idempotent) for tool in tools]

    believed, doubted = [(True, True), (False, True), (False, False)], [(False, False)] * 3
    with on_loopback(library().streamable_http_app()) as url:
        assert traits(url) == traits({"url": url, "trust_hints": False}, trust_hints=True) == doubted
        assert traits(url, trust_hints=True) == traits({"url": url, "trust_hints": True}) == believed
