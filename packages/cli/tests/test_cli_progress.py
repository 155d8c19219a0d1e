"""What the command shows of native code, of a tool's own requests, of a slow prompt and of connections."""

import argparse
import io
import json
from types import SimpleNamespace

import pytest
from rich.console import Console

from ferrule import ActionRequest, AgentLogger, CodeAgent, LogLevel, ModelRequest
from ferrule.errors import ConfigurationError
from ferrule.events import ModelStarted, NetworkConnection, ToolStarted
from ferrule.messages import ChatMessageStreamDelta
from ferrule.stores import open_store
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_cli import _render, add_agent_arguments, agent_settings, notebook_of
from ferrule_cli._agents import describe_agent
from ferrule_cli._progress import Progress
from ferrule_cli._review import Reviewer
from ferrule_conformance.chat_server import Call, Reply

BLOCK = "print(6 * 7)"


def test_native_code_and_an_answer_in_text_are_each_shown_once(ferrule, server, model, monkeypatch):
    monkeypatch.setenv("FERRULE_STORE", url := "sqlite:///../runs.db")
    server.queue(Reply("Let me see.", calls=[Call("python_interpreter", {"code": BLOCK})]), "It is forty-two.")
    result = ferrule("run", "Go", "--action-format", "native", "--run-id", "r", *model)
    notebook = json.dumps(notebook_of((store := open_store(url)).load("r"), store))
    store.close()
    for shown in (result.err, ferrule("show", "r").out, notebook):
        assert [shown.count(text) for text in ("Let me see.", BLOCK, "It is forty-two.")] == [1, 1, 1]
    assert result.out == "It is forty-two.\n"


@pytest.mark.parametrize("action_format", ["native", "text"])
def test_a_replay_shows_the_code_once(capsys, action_format):
    block = f"{BLOCK}\nfinal_answer(1)"
    reply = tool_call("python_interpreter", code=block) if action_format == "native" else code(block)
    with CodeAgent([], ScriptedModel([reply]), action_format=action_format, verbosity_level=-1) as agent:
        agent.run("Go")
        agent.replay()
    assert capsys.readouterr().err.count(BLOCK) == 1


@pytest.fixture
def spinners(monkeypatch):
    """The live displays that a `Progress` starts, as it does in a terminal."""
    started = []

    class Unstarted(_render.LiveReply):
        def __init__(self, console):
            super().__init__(console)
            self.start = lambda: started.append(self)

    monkeypatch.setattr(_render, "LiveReply", Unstarted)
    monkeypatch.setattr("ferrule_cli._progress.sys", SimpleNamespace(stderr=SimpleNamespace(isatty=lambda: True)))
    monkeypatch.setattr(Progress, "console", Console(file=io.StringIO(), force_interactive=True))
    return started


def test_the_spinner_says_how_much_of_the_prompt_is_read_and_a_tools_requests_start_none(spinners):
    def after(event):
        progress.on_event(event)
        (console := Console(file=io.StringIO())).print(spinners[0])
        return console.file.getvalue()

    progress, asking = Progress(LogLevel.INFO), ModelStarted("1", "run", ModelRequest(ScriptedModel([]), []))
    assert "Waiting for the model" in after(asking)
    assert "Reading the prompt: 40%" in after(ChatMessageStreamDelta(prompt_progress=0.4))
    assert "Waiting for the model" in after(ChatMessageStreamDelta("Hi"))
    for event in (ToolStarted("2", "run", "llm", {}), asking, asking):
        progress.on_event(event)
    assert len(spinners) == 1


def test_connections_are_shown_as_text(capsys):
    for event in (NetworkConnection("a.test", 443, "192.0.2.1"), NetworkConnection("b\x1b[2J", 80, error="not listed")):
        AgentLogger().on_event(event)
    assert capsys.readouterr().err == "Connected to a.test:443\nNo connection to b\\x1b[2J:80: not listed\n"


def test_a_connection_is_allowed_or_refused_and_never_edited(capsys):
    asked, replies = [], iter(["edit", "yes"])
    keyboard = SimpleNamespace(ask=lambda question: asked.append(question) or next(replies), discard_typed=lambda: None)
    request = ActionRequest("network", {"host": "a.test", "port": 443}, "connection")
    verdict = Reviewer(keyboard, Progress(LogLevel.INFO), can_pause=False).approve(request)
    assert (bool(verdict), verdict.arguments, asked) == (True, None, ["Allow it? [y]es, [a]lways, [n]o and why:"] * 2)
    assert "Needs approval: a connection to a.test:443" in capsys.readouterr().err


@pytest.mark.parametrize(("reply", "always"), [("y", False), ("a", True), ("Always", True)])
def test_always_at_the_prompt(reply, always):
    keyboard = SimpleNamespace(ask=lambda question: reply, discard_typed=lambda: None)
    verdict = Reviewer(keyboard, Progress(LogLevel.INFO), can_pause=False).approve(ActionRequest("pay", {}))
    assert (bool(verdict), verdict.always) == (True, always)


def test_flags_for_hosts_and_threads(folder):
    add_agent_arguments(parser := argparse.ArgumentParser())
    flags = ["--model", "openai:m", "--allow-host", "a.test", "--allow-host", "*.b.test", "--max-tool-threads", "4"]
    agent = describe_agent(agent_settings(parser.parse_args(flags)))
    assert (agent["executor"]["network"], agent["max_tool_threads"]) == (["a.test", "*.b.test"], 4)
    with pytest.raises(ConfigurationError, match="only one"):
        agent_settings(parser.parse_args([*flags, "--network"]))
