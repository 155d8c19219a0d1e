import json
import os
import sys
from importlib.util import find_spec

import pytest

from ferrule import Budget, CodeAgent, ToolCallingAgent, load_agent
from ferrule.errors import ConfigurationError
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_cli import main
from ferrule_config import build_agent, read_config
from ferrule_conformance.chat_server import ChatServer

WITH_MCP = pytest.mark.skipif(not find_spec("ferrule_tools_mcp"), reason="ferrule-tools-mcp is not installed")

JSON_AGENT = "type: tool_calling\nverbosity_level: -1\n"


@pytest.fixture
def server(monkeypatch):
    with ChatServer(default=code("final_answer('done')")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def test_one_word_swaps_the_executor(write):
    in_this_process = {}
    for name in ("local", "inprocess"):
        path = write(f"executor: {{name: {name}, timeout_seconds: 90}}\nimports: [os]\nverbosity_level: -1")
        with load_agent(path, model=ScriptedModel(code("import os\nfinal_answer(os.getpid())"))) as agent:
            in_this_process[name] = agent.run("Where?") == os.getpid()
    assert in_this_process == {"local": False, "inprocess": True}


def test_helpers_inherit_the_model_and_the_executor(write, server):
    helpers = [
        {"name": "a"},
        {"name": "b", "type": "tool_calling"},
        {"name": "c", "model": "openai:c", "executor": "local"},
    ]
    settings = {
        "model": "openai:m",
        "executor": "inprocess",
        "managed_agents": [h | {"description": "."} for h in helpers],
    }
    with load_agent(write(json.dumps(settings))) as agent:
        a, b, c = agent.managed_agents.values()
    assert [type(each) for each in (agent, a, b)] == [CodeAgent, CodeAgent, ToolCallingAgent]
    assert a.model is b.model is agent.model
    assert (a.executor_type, c.executor_type, c.model.model_id) == ("inprocess", "local", "c")


def test_settings_may_be_written_in_python():
    model = ScriptedModel([])
    agent = build_agent({"type": "tool_calling", "model": model, "tools": ["user_input"], "budget": {"tokens": 5}})
    assert (agent.model, list(agent.tools), agent.budget) == (model, ["user_input", "final_answer"], Budget(tokens=5))


class TestPrecedence:
    FILE = "model: {name: openai, model_id: file, api_key: file-key}\nexecutor: inprocess\nverbosity_level: -1\n"

    def test_arguments_then_the_environment_then_the_file(self, write, server, monkeypatch):
        path = write(self.FILE)
        load_agent(path).run("Go.")
        monkeypatch.setenv("FERRULE_MODEL", "openai:variable")
        load_agent(path).run("Go.")
        load_agent(path, model="openai:argument").run("Go.")
        assert [request.body["model"] for request in server.requests] == ["file", "variable", "argument"]

    def test_flags_then_the_environment_then_the_file(self, write, server, monkeypatch):
        command = ["run", "Go.", "--config", str(write(self.FILE))]
        assert main(command) == 0
        monkeypatch.setenv("FERRULE_MODEL", "openai:variable")
        assert (main(command), main([*command, "--model", "openai:flag"])) == (0, 0)
        assert [request.body["model"] for request in server.requests] == ["file", "variable", "flag"]

    @pytest.mark.parametrize(("name", "key"), [("openai:other", "file-key"), ("azure:other", "azure-key")])
    def test_a_key_goes_only_to_its_own_provider(self, write, server, monkeypatch, name, key):
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", server.url)
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-key")
        monkeypatch.setenv("FERRULE_MODEL", name)
        assert load_agent(write(self.FILE)).model.client.api_key == key

    def test_the_key_of_a_replaced_model_need_not_be_set(self, write, server, monkeypatch):
        monkeypatch.setenv("FERRULE_MODEL", "openai:variable")
        assert load_agent(write("model:\n  name: azure:m\n  api_key: ${NOT_SET}")).model.model_id == "variable"

    def test_the_store(self, write, tmp_path, monkeypatch):
        path = write(JSON_AGENT + "store: ${NOT_SET}")
        monkeypatch.setenv("FERRULE_STORE", f"sqlite:///{tmp_path}/variable.db")
        with load_agent(path, model=ScriptedModel([tool_call("final_answer", answer=1)])) as agent:
            agent.run("Go.")
        assert (tmp_path / "variable.db").exists()
        assert load_agent(path, model=ScriptedModel([]), store=None).store is None

    def test_constructor_names_replace_the_files_keys(self, write):
        path = write("executor: {name: local, memory_mb: 999}\nimports: [csv]\nmax_steps: 1")
        overrides = {"executor_type": "inprocess", "additional_authorized_imports": ["os"], "max_steps": 2}
        agent = load_agent(path, model=ScriptedModel([]), **overrides)
        assert ({name: getattr(agent, name) for name in overrides}, agent.executor_kwargs) == (overrides, {})


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("model: opnai:m", 2, "Did you mean 'openai'?"),
        ("model: openai", 2, 'Write it as "openai:MODEL_ID"'),
        ("model: {name: 'openai:a', model_id: b}", 2, "already holds the model's id"),
        ("model:\n  name: openai:m\n  api_bse: x", 4, "'api_bse' is not a known key. Did you mean 'api_base'?"),
        ("model:\n  name: openai:m\n  organisation: x", 4, "Did you mean 'organization'?"),
        ("model:\n  name: openai:m\n  max_steps: 3", 4, "max_steps belongs to the agent, not to its model"),
        ("model:\n  name: openai:m\n  client_kwargs: 3", 3, "The model 'openai:m' cannot be built"),
        ("type: tool-calling", 2, "Did you mean 'tool_calling'?"),
        ("type: tool_calling\nimports: [os]", 3, "An agent of the type 'tool_calling' takes no imports"),
        ("executor: locl", 2, "Did you mean 'local'?"),
        ("executor:\n  name: local\n  timeout: 3", 4, "has no option 'timeout'. Did you mean 'timeout_seconds'?"),
        ("tools:\n- user_input\n- user_inpt", 4, "Did you mean 'user_input'?"),
        ("tools:\n- fixture_parts:Prize", 3, "The module 'fixture_parts' has no 'Prize'. Did you mean 'Price'?"),
        ("tools:\n- absent_module:a", 3, "The module 'absent_module' cannot be imported: it is neither installed nor"),
        ("tools:\n- faulty:a", 3, "The module 'faulty' cannot be imported: ZeroDivisionError"),
        ("tools:\n- name: fixture_parts:Price\n  curency: a", 4, "Did you mean 'currency'?"),
        ("tools:\n- fixture_parts:joined", 3, "parts"),
        ("plugins: [absent]", 2, "There is no plugin named 'absent'"),
        ("approver: approve", 2, 'Name your own code as "module:attribute"'),
        ("context_strategy: sumary", 2, "Did you mean 'summary'?"),
        ("store: sqlight:///runs.db", 2, "Did you mean 'sqlite'?"),
        pytest.param("mcp_servers: absent.json", 2, "absent.json cannot be read", marks=WITH_MCP),
        ("managed_agents:\n- {name: a b, description: c}", 3, "The name 'a b' must be one that code could call"),
        ("tools: [user_input, user_input]", None, "Two tools or sub-agents are named 'user_input'"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_part_that_cannot_be_built_gets_its_line(write, server, monkeypatch, text, line, message):
    write("1 / 0", "faulty.py")
    path = write(f"verbosity_level: -1\n{text}")
    monkeypatch.setenv("FERRULE_MODEL", "openai:m")
    with pytest.raises(ConfigurationError) as caught:
        build_agent(read_config(path))
    place, _, problem = str(caught.value).partition(": ")
    assert place == (f"{path}, line {line}" if line else str(path))
    assert message in problem


def test_options_that_only_resemble_known_ones_reach_the_provider(write, server):
    options = {"min_tokens": 1, "max_new_tokens": 2, "max_completion_tokens": 3, "store": True, "top_p": 0.5}
    assert load_agent(write(json.dumps({"model": {"name": "openai:m", **options}}))).model.kwargs == options


def test_no_model(write):
    with pytest.raises(ConfigurationError, match="The agent has no model"):
        load_agent(write("name: a"))


def test_the_command_prints_one_line_and_no_traceback(write, capsys):
    path = write("model: openai:m\nmax_step: 3")
    assert main(["run", "Go.", "--config", str(path)]) == 2
    expected = f"ferrule: {path}, line 2: 'max_step' is not a known key. Did you mean 'max_steps'?\n"
    assert capsys.readouterr() == ("", expected)


@pytest.mark.parametrize("module", ["tools", "json"])
def test_each_file_gets_the_module_beside_it_whatever_its_name(folder, module):
    answers = []
    for name in ("a", "b"):
        (folder / name).mkdir()
        (folder / name / f"{module}.py").write_text(f'def where() -> str:\n    "Where."\n    return "{name}"')
        (folder / name / "agent.yaml").write_text(f"{JSON_AGENT}tools: [{module}:where]")
        answers.append(load_agent(folder / name / "agent.yaml", model=ScriptedModel([])).tools["where"]())
    sys.modules.pop("tools", None)
    assert (answers, sys.modules["json"]) == (["a", "b"], json)


def test_requiring_approval_leaves_a_shared_tool_as_it_was(write):
    write("from ferrule import tool\n@tool\ndef pay() -> str:\n    'Pay.'", "shared_tools.py")
    entries = "{name: 'shared_tools:pay', requires_approval: true}", "shared_tools:pay"
    agents = [load_agent(write(f"{JSON_AGENT}tools: [{entry}]"), model=ScriptedModel([])) for entry in entries]
    assert [agent.tools["pay"].requires_approval for agent in agents] == [True, False]


@pytest.mark.needs("MCP servers")
class TestServers:
    def assert_stopped(self, folder):
        with pytest.raises(ProcessLookupError):
            os.kill(int((folder / "server.pid").read_text()), 0)

    def test_from_the_usual_file(self, write, folder):
        server = {"command": "${FIXTURE_PYTHON}", "args": ["fixture_server.py"], "cwd": str(folder)}
        write(json.dumps({"mcpServers": {"sums": server}}), "mcp.json")
        with load_agent(write(JSON_AGENT + "mcp_servers: mcp.json"), model=ScriptedModel([])) as agent:
            assert agent.tools["add"](1, 2) == "3"
        self.assert_stopped(folder)

    def test_a_later_mistake_stops_them(self, write, folder):
        servers = "mcp_servers:\n  sums: {command: '${FIXTURE_PYTHON}', args: [fixture_server.py]}"
        with pytest.raises(ConfigurationError, match="The name 'a b'"):
            load_agent(write(f"{JSON_AGENT}name: a b\n{servers}"), model=ScriptedModel([]))
        self.assert_stopped(folder)
