"""The released format: its files keep their meaning, and the published schema agrees with the reader."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from ferrule import Budget, load_agent
from ferrule.errors import ConfigurationError
from ferrule.testing import ScriptedModel, code
from ferrule_config import json_schema, read_config
from ferrule_conformance.chat_server import Call, ChatServer, Reply

DOCS = Path(__file__).parents[3] / "docs"
LATEST = Path(__file__).parent / "data/v0.2"
VALIDATOR = Draft7Validator(json_schema())


def keys_in(value):
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return set(value if isinstance(value, dict) else ()).union(*map(keys_in, children))


@pytest.mark.parametrize("name", ["agent", "team"])
def test_released_files_read_as_they_did(folder, name):
    settings = json.dumps(read_config(folder / f"{name}.yaml"))
    portable = settings.replace(json.dumps(str(folder))[1:-1], "FOLDER").replace(json.dumps(sys.executable), '"PYTHON"')
    assert json.loads(portable) == json.loads((folder / f"{name}.expected.json").read_text())
    VALIDATOR.validate(yaml.safe_load((folder / f"{name}.yaml").read_bytes()))


def test_every_key_is_in_a_released_file_and_in_the_manual():
    files = Path(__file__).parent.glob("data/*/*.yaml")
    keys, manual = json_schema()["properties"], (DOCS / "config.md").read_text(encoding="utf-8")
    assert keys.keys() - keys_in([yaml.safe_load(path.read_bytes()) for path in files]) == set()
    assert [key for key in keys if f"`{key}`" not in manual] == []


@pytest.mark.needs("an MCP server")
def test_the_released_agent_runs(folder, monkeypatch):
    block = "print(price(int(add(1, 2))), open('team.yaml').read(8))\nprice(5000)"
    with ChatServer() as server:
        server.queue("A plan.", code(block), code("final_answer('')"), code("final_answer('done')"))
        monkeypatch.setenv("FIXTURE_URL", server.url)
        with load_agent(folder / "agent.yaml") as agent:
            result = agent.run("Go.", run_id="first")
            first = agent.memory.steps[2]
    assert (result.output, first.observations, agent.state["last_step"]) == ("done", "103 EUR # A FILE!", 3)
    assert "PRICE WAS DENIED" in str(first.error)
    assert (agent.budget, agent.managed_agents["checker"].max_tool_threads) == (Budget(100_000, 0.5, 600), 2)
    sent = server.requests[1].body
    assert [sent[key] for key in ("model", "temperature", "max_tokens", "seed")] == ["small", 0.25, 500, 7]
    assert 'Answer in English.\n\nWrite prices as ${amount}: "€5" → 5 🙂' in sent["messages"][0]["content"]
    assert (folder / "runs.db").exists()


def test_the_released_team_runs(folder, monkeypatch):
    with ChatServer(default=Reply(calls=[Call("final_answer", {"answer": "done"})])) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with load_agent(folder / "team.yaml") as team:
            assert team.run("one two three") == "done"
    (request,) = server.requests
    assert b"ONE-TWO-THREE" in request.raw


def test_the_released_vote_runs(folder):
    VALIDATOR.validate(yaml.safe_load((folder / "vote.yaml").read_bytes()))
    with load_agent(folder / "vote.yaml") as team:
        assert (team.samples, team.key, team.limit, team.run("one two")) == (3, len, 1, "One Two")


def test_the_published_schema_is_current():
    """Renew it with `python -m ferrule_config > docs/agent.schema.json`."""
    printed = subprocess.run([sys.executable, "-m", "ferrule_config"], capture_output=True, check=True).stdout
    assert json.loads(printed) == json.loads((DOCS / "agent.schema.json").read_bytes())
    Draft7Validator.check_schema(json_schema())


@pytest.mark.parametrize(
    ("settings", "valid"),
    [
        ({"max_steps": "${STEPS:-3}", "model": {"type": "openai", "model_id": "m"}}, True),
        ({"type": "router", "routes": [{"name": "a"}, "module:function"], "default": "a"}, True),
        ({"mcp_servers": {"mcpServers": {"a": {"command": "b"}}}}, True),
        ({"executor": {"name": "local", "network": ["*.example.com"]}}, True),
        ({"max_step": 1}, False),
        ({"max_steps": "five"}, False),
        ({"max_steps": -1}, False),
        ({"model": {"api_base": "a"}}, False),
        ({"tools": "web_search"}, False),
        ({"managed_agents": [{"budget": {"token": 1}}]}, False),
    ],
)
def test_editors_and_the_reader_agree(write, settings, valid):
    try:
        accepted = bool(read_config(write(json.dumps(settings))))
    except ConfigurationError:
        accepted = False
    assert (accepted, VALIDATOR.is_valid(settings)) == (valid, valid)


def test_the_files_in_the_manual_are_valid(write, monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "a")
    monkeypatch.setenv("WIKI_TOKEN", "b")
    pages = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("config.md", "plugins.md"))
    files = re.findall(r"^```yaml\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert len(files) > 5
    for text in files:
        assert "model" in read_config(write(text))
        VALIDATOR.validate(yaml.safe_load(text))


def test_the_released_editor_runs(folder):
    path = shutil.copy(LATEST / "editor.yaml", folder)
    VALIDATOR.validate(yaml.safe_load(Path(path).read_bytes()))
    (folder / "project").mkdir()
    (folder / "project" / "a.txt").write_text("old")
    block = "import subprocess\nsubprocess.run('cp a.txt b.txt', shell=True)\nfinal_answer(1)"
    with load_agent(path, model=ScriptedModel(code(block))) as agent:
        agent.run("Copy it.")
        helper = agent.managed_agents["helper"]
        assert (agent.changes.names, agent.checkpoints, helper.checkpoints) == (["b.txt"], False, False)
    assert (helper.workspace, helper.executor_kwargs) == (None, {"packages": ["tabulate>=0.9,<1"]})
    assert (folder / "made" / "b.txt").read_text() == "old"


def test_the_released_agent_with_skills_search_and_llm_runs(monkeypatch):
    for module in ("ferrule_skills", "ferrule_tools_llm", "ferrule_tools_search"):
        pytest.importorskip(module)
    VALIDATOR.validate(yaml.safe_load((LATEST / "large.yaml").read_bytes()))
    block = "final_answer([llm('Hello?'), 'Ahoy' in activate_skill('greeting'), search_tools('weather')])"
    with ChatServer() as server:
        server.queue(Reply(calls=[Call("python_interpreter", {"code": block})]), "Hi.")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with load_agent(LATEST / "large.yaml") as agent:
            assert agent.run("Go.") == ["Hi.", True, "No tool matches. Try other words."]
    first, second = (request.body for request in server.requests)
    assert (first["model"], len(first["tools"]), second["model"], second["temperature"]) == ("large", 1, "small", 0)
    assert (agent.max_tool_threads, agent.tools["llm"].max_calls) == (4, 3)


def test_the_released_graph_runs(folder, monkeypatch):
    VALIDATOR.validate(yaml.safe_load((LATEST / "graph.yaml").read_bytes()))
    with ChatServer(default=Reply(calls=[Call("final_answer", {"answer": "brief"})])) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        with load_agent(LATEST / "graph.yaml") as graph:
            assert [graph.run("one two"), graph.run("one two three")] == ["one two", "BRIEF"]
    (request,) = server.requests
    assert b"Shorten this: one two three" in request.raw
