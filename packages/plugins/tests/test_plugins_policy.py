"""A policy in a file, against each way in which arguments, a config file or the environment might loosen it."""

import json
import time
from dataclasses import replace
from itertools import count

import pytest

from ferrule import Budget, CodeAgent, ToolCallingAgent, hookimpl, load_agent, tool
from ferrule.errors import BudgetExceeded, ConfigurationError, ModelError, PolicyError
from ferrule.executors import PythonExecutor
from ferrule.models import load_model
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule.usage import TokenUsage
from ferrule_cli import main
from ferrule_conformance.chat_server import ChatServer

DONE = tool_call("final_answer", answer="done")


@pytest.fixture
def policy(tmp_path, monkeypatch):
    numbers = count()

    def enforce(content):
        path = tmp_path / f"policy{next(numbers)}.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setenv("FERRULE_POLICY", str(path))
        return path

    return enforce


@pytest.fixture
def from_config(tmp_path):
    def load(settings, **overrides):
        (tmp_path / "agent.json").write_text(json.dumps({"verbosity_level": -1, **settings}))
        return load_agent(tmp_path / "agent.json", **overrides)

    return load


@pytest.fixture
def server():
    with ChatServer() as server:
        server.default = '{"name": "final_answer", "arguments": {"answer": "done"}}'
        yield server


def agent(*replies, **options):
    return ToolCallingAgent(**{"model": ScriptedModel([*replies, DONE]), "verbosity_level": -1, **options})


def plugin(hook, function):
    return type("Plugin", (), {hook: hookimpl(function)})()


def search(query: str) -> str:
    """Search."""
    return query


def delete(path: str) -> str:
    """Delete."""
    raise AssertionError("It must never run.")


class TestReading:
    @pytest.mark.parametrize(
        "content",
        [
            b"\xef\xbb\xbftools:\r\n  - search\r\n",
            "tools: [search]".encode("utf-16"),
            "tools: [search]".encode("utf-16-le"),
            b'{\n\t"tools": ["search"]\n}',
            b"---\n# Ours\ntools: [search]   # only\n...\n",
        ],
        ids=["bom-crlf", "utf-16", "utf-16-without-bom", "json-with-tabs", "markers"],
    )
    def test_files_as_people_save_them(self, policy, content):
        policy(content)
        assert agent(tools=[search]).run("Go.") == "done"
        with pytest.raises(PolicyError, match="forbids delete"):
            agent(tools=[delete])

    @pytest.mark.parametrize(
        ("content", "cause"),
        [
            ("", "must be a mapping"),
            ("- tools", "must be a mapping"),
            ("tools: [search", "line 1"),
            ("tool: [search]", "Did you mean 'tools'"),
            ("tools: search", "a list of names"),
            ("tools:", "a list of names"),
            ("tools: [search]\ntools: ['*']", "given twice"),
            ("tools: [search]\n---\nmodels: []", "single document"),
            ("tools: [*]", "line 1"),
            ("require_confinement: 'no'", "must be a bool"),
            ("budget: {token: 5}", "token"),
            ("budget: {tokens: 0}", "above 0"),
            ("budget: {tokens: .nan}", "above 0"),
            ("tools: !!python/object/apply:os.getcwd []", "tag"),
            pytest.param("#" * 100_001, "larger than", id="large"),
            pytest.param("tools: " + "[" * 600, "cannot be read", id="deep"),
            (b"tools: [caf\xe9]", "cannot be read"),
        ],
    )
    def test_a_policy_that_cannot_be_read_stops_everything(self, policy, content, cause):
        built = agent()
        path = policy(content)
        for attempt in (agent, lambda: built.run("Go.")):
            with pytest.raises(PolicyError, match=cause) as caught:
                attempt()
            assert str(path) in str(caught.value)
        assert built.model.requests == []

    @pytest.mark.parametrize("name", ["absent.yaml", "."])
    def test_so_does_one_that_is_not_a_file(self, tmp_path, monkeypatch, capsys, name):
        monkeypatch.setenv("FERRULE_POLICY", str(tmp_path / name))
        assert main(["run", "Go."]) == 2
        assert "cannot be read, so nothing will run" in capsys.readouterr().err

    def test_the_command_shows_the_rules_and_no_secret(self, policy, capsys):
        path = policy("tools: []\nrequire_confinement: true\nexecutor_options: {env: {A: k3y}}\nbudget: {tokens: 9000}")
        assert main(["plugins"]) == 0
        rules = "  tools: none\n  require_confinement: yes\n  executor_options: env\n  budget: tokens 9,000\n"
        assert capsys.readouterr().out.endswith(f"Site policy ({path})\n{rules}")


class TestModels:
    @pytest.fixture(autouse=True)
    def _small_models_only(self, policy):
        policy("models: ['openai:small-*']")

    @pytest.mark.parametrize("name", ["openai:small-1", "OpenAIModel:small-2"])
    def test_an_allowed_one_runs_under_any_of_its_names(self, server, name):
        assert agent(model=load_model(name, api_base=server.url)).run("Go.") == "done"

    @pytest.mark.parametrize(
        "model",
        [
            {"name": "openai:large"},
            {"name": "openai", "model_id": "large"},
            {"name": "azure:small-1", "api_key": "k"},
            {"name": "openai:small-1", "model": "large"},
            {"name": "openai:small-1", "extra_body": {"model": "large"}},
        ],
    )
    def test_config_cannot_name_another(self, server, from_config, model):
        with pytest.raises(PolicyError, match=r"Allowed models: openai:small-\*"):
            from_config({"type": "tool_calling", "model": {**model, "api_base": server.url}}).run("Go.")
        assert server.requests == []

    def test_nor_can_a_flag_or_the_environment(self, server, monkeypatch, capsys):
        assert main(["run", "Go.", "--model", "openai:large", "--api-base", server.url]) == 2
        monkeypatch.setenv("FERRULE_MODEL", "openai:large")
        assert main(["run", "Go.", "--api-base", server.url]) == 2
        assert (capsys.readouterr().err.count("forbids"), server.requests) == (2, [])

    def test_nor_can_an_object_that_borrows_the_id(self):
        with pytest.raises(PolicyError, match="forbids ScriptedModel"):
            agent(model=ScriptedModel([], model_id="small-1"))

    def test_nor_can_a_later_change(self, server):
        built = agent(model=load_model("openai:small-1", api_base=server.url))
        built.model.model_id = "large"
        with pytest.raises(PolicyError):
            built.run("Go.")
        assert server.requests == []

    @pytest.mark.parametrize("change", [{"model": ScriptedModel([DONE])}, {"options": {"model": "large"}}])
    def test_nor_can_a_hook(self, server, change):
        swap = plugin("prepare_request", lambda self, request: replace(request, **change))
        with pytest.raises(PolicyError):
            agent(model=load_model("openai:small-1", api_base=server.url), plugins=[swap]).run("Go.")
        assert server.requests == []

    def test_nor_can_a_fallback(self, server):
        def fail(*args, **kwargs):
            raise ModelError("Down.")

        model, other = load_model("openai:small-1", api_base=server.url), ScriptedModel([DONE])
        model.generate = fail
        fallback = plugin("on_model_error", lambda self, request: replace(request, model=other))
        with pytest.raises(PolicyError):
            agent(model=model, plugins=[fallback]).run("Go.")
        assert other.requests == []


class TestTools:
    @pytest.fixture(autouse=True)
    def _only_search(self, policy):
        policy("tools: [search]")

    @pytest.mark.parametrize("tools", [[delete], [[search, delete]], ["user_input"]])
    def test_as_an_argument(self, tools):
        with pytest.raises(PolicyError, match="Allowed tools: search"):
            agent(tools=tools)

    def test_in_a_helper_in_config(self, from_config):
        helper = {"type": "tool_calling", "name": "helper", "description": "Helps.", "tools": ["user_input"]}
        with pytest.raises(PolicyError, match="forbids user_input"):
            from_config({"type": "tool_calling", "managed_agents": [helper]}, model=ScriptedModel([]))

    def test_added_later(self):
        built = agent(tool_call("delete", path="x"), tools=[search])
        built.tools["delete"] = built.tools.pop("search")
        with pytest.raises(PolicyError, match="forbids delete"):
            built.run("Go.")

    def test_added_during_the_run(self):
        def add(step, agent):
            agent.tools["delete"] = tool(delete)

        built = agent(
            tool_call("search", query="x"), tool_call("delete", path="x"), tools=[search], step_callbacks=[add]
        )
        with pytest.raises(PolicyError, match="forbids delete"):
            built.run("Go.")


class TestExecutors:
    def coder(self, *blocks, **options):
        return CodeAgent([], ScriptedModel([code(block) for block in blocks]), verbosity_level=-1, **options)

    @pytest.mark.parametrize("rule", ["executors: [local]", "require_confinement: true"])
    def test_code_cannot_be_moved_into_the_host(self, policy, from_config, rule, server):
        policy(rule)
        built = self.coder("final_answer(1)")
        built.executor_type = "inprocess"
        for attempt in (
            lambda: self.coder(executor_type="inprocess"),
            lambda: self.coder("final_answer(1)", executor=PythonExecutor()).run("Go."),
            lambda: from_config({"executor": "inprocess"}, model=ScriptedModel([])),
            lambda: built.run("Go."),
        ):
            with pytest.raises(PolicyError):
                attempt()
        assert main(["run", "Go.", "--executor", "inprocess", "--model", "openai:m", "--api-base", server.url]) == 2
        assert server.requests == []

    @pytest.mark.parametrize("option", [{"network": True}, {"require_confinement": False}, {"write": ["/"]}])
    def test_fixed_options_stay_fixed(self, policy, from_config, option):
        policy("require_confinement: true\nexecutor_options: {network: false, write: []}")
        with pytest.raises(PolicyError, match=f"fixes {next(iter(option))}"):
            self.coder(executor_kwargs=option)
        with pytest.raises(PolicyError, match=f"fixes {next(iter(option))}"):
            from_config({"executor": {"name": "local", **option}}, model=ScriptedModel([]))

    def test_fixed_options_reach_the_executor(self, policy):
        policy("executor_options: {additional_authorized_imports: [os], env: {SITE: ours}}")
        blocks = "import csv\nfinal_answer('imported')", "import os\nfinal_answer(os.environ['SITE'])"
        with self.coder(*blocks, additional_authorized_imports=["csv"]) as built:
            assert built.run("Go.") == "ours"

    def test_the_interpreter_tool_is_an_executor_too(self, policy):
        policy("executors: [docker]")
        with pytest.raises(PolicyError, match="forbids local"):
            agent(tool_call("python_interpreter", code="print(1)"), tools=["python_interpreter"]).run("Go.")


class TestBudget:
    def endless(self, **options):
        model = ScriptedModel(lambda _: tool_call("search", query="more"), usage=TokenUsage(10, 5, cost=0.25))
        return agent(model=model, tools=[search], **options)

    @pytest.mark.parametrize("limit", ["tokens: 30", "cost: 0.5"])
    def test_no_argument_raises_it(self, policy, limit):
        policy(f"budget: {{{limit}}}")
        large = Budget(tokens=10**9, cost=10**9)
        for own, for_run in [(None, None), (large, None), (None, large), (Budget(seconds=600), Budget())]:
            built = self.endless(budget=own)
            with pytest.raises(BudgetExceeded):
                built.run("Go.", budget=for_run)
            assert len(built.model.requests) == 2

    def test_a_lower_one_holds(self, policy):
        policy("budget: {tokens: 1000}")
        with pytest.raises(BudgetExceeded, match="15 of 15 tokens"):
            self.endless(budget=Budget(tokens=15)).run("Go.")

    def test_config_does_not_raise_it(self, policy, from_config):
        policy("budget: {tokens: 30}")
        with pytest.raises(BudgetExceeded, match="30 of 30 tokens"):
            from_config({"type": "tool_calling", "budget": {"tokens": 9000}}, model=self.endless().model).run("Go.")

    def test_resuming_does_not_raise_it(self, policy, tmp_path):
        policy("budget: {tokens: 30}")
        with self.endless(store=f"sqlite:///{tmp_path}/runs.db") as built:
            with pytest.raises(BudgetExceeded, match="site policy"):
                built.run("Go.", run_id="r")
            with pytest.raises(BudgetExceeded):
                built.resume("r", budget=Budget(tokens=9000))
        assert len(built.model.requests) == 2

    def test_helpers_share_it(self, policy):
        policy("budget: {tokens: 45}")
        helper = self.endless(name="helper", description="Helps.", budget=Budget(tokens=9000))
        with pytest.raises(BudgetExceeded):
            agent(tool_call("helper", task="Go."), managed_agents=[helper]).run("Go.")
        assert len(helper.model.requests) == 2

    def test_seconds(self, policy):
        policy("budget: {seconds: 0.05}")
        with pytest.raises(BudgetExceeded, match="seconds"):
            self.endless(step_callbacks=[lambda step: time.sleep(0.06)], budget=Budget(seconds=600)).run("Go.")


def test_a_config_file_cannot_reach_a_plugin_that_is_left_out(policy, monkeypatch, from_config):
    pytest.importorskip("ferrule_tools_mcp")
    policy("plugins: [ferrule-executor-local]")
    monkeypatch.setenv("FERRULE_PLUGINS", "*")
    with pytest.raises(ConfigurationError, match="ferrule-tools-mcp is not an allowed plugin"):
        from_config({"mcp_servers": {"any": {"command": "no-such-server"}}}, model=ScriptedModel([]))


def test_the_environment_can_only_shorten_the_list_of_plugins(policy, monkeypatch):
    policy("plugins: [ferrule-executor-local]")
    monkeypatch.setenv("FERRULE_PLUGINS", "*")
    with pytest.raises(ConfigurationError, match=r"Left out by .* ferrule-models-openai"):
        load_model("openai:m")
    monkeypatch.setenv("FERRULE_PLUGINS", "ferrule-models-openai")
    with pytest.raises(ConfigurationError, match=r"Left out by .* ferrule-executor-local"):
        CodeAgent([], ScriptedModel([]))
