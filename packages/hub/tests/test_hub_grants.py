"""What a loaded agent's code may import, read and write."""

import json

import pytest
from hub_helpers import DATA

from ferrule import CodeAgent, ConfigurationError, InProcessExecutor, MultiStepAgent, OpenAIModel, ToolCallingAgent
from ferrule.testing import ScriptedModel, code
from ferrule_hub import NotSavedWarning

pytestmark = pytest.mark.filterwarnings("error::ferrule_hub.NotSavedWarning")


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    return OpenAIModel("gpt-x")


def may_import_any(saved):
    script = ScriptedModel([code("import wave\nfinal_answer(True)"), code("final_answer(False)")])
    with CodeAgent.from_dict(json.loads(json.dumps(saved)), model=script, verbosity_level=-1) as agent:
        return agent.run("Import")


@pytest.mark.parametrize("imports", [None, [], ["json"]])
def test_no_import_list_is_not_an_empty_one(model, imports):
    saved = CodeAgent([], model, additional_authorized_imports=imports).to_dict()
    assert CodeAgent.from_dict(saved).to_dict()["additional_authorized_imports"] == imports
    assert may_import_any(saved) is (imports is None)


@pytest.mark.parametrize(
    "keys",
    [{"format_version": 1, "additional_authorized_imports": []}, {"format_version": 1}, {"authorized_imports": []}],
)
def test_an_earlier_format_keeps_its_list(keys):
    assert may_import_any({"class": "CodeAgent", "model": None, "tools": [], **keys}) is False


def test_format_1_has_none_of_the_new_grants(model):
    agent = CodeAgent.from_folder(DATA / "format-1")
    for each in (agent, agent.managed_agents["mate"]):
        assert (each.workspace, each.output_dir, each.checkpoints) == (None, None, True)


@pytest.mark.parametrize("kind", [CodeAgent, ToolCallingAgent])
def test_the_sandboxs_options_are_kept(model, kind, tmp_path):
    options = {"workspace": str(tmp_path), "output_dir": str(tmp_path / "out"), "checkpoints": False}
    options |= {"executor_type": "local", "executor_kwargs": {"timeout_seconds": 7}}
    kind([], model, **options).save(tmp_path / "saved")
    loaded = MultiStepAgent.from_folder(tmp_path / "saved")
    assert {name: getattr(loaded, name) for name in options} == options
    assert "ferrule-executor-local" in (tmp_path / "saved" / "requirements.txt").read_text()


def test_directories_are_replaced_or_taken_away_for_helpers_too(model, tmp_path):
    for name in ("shared", "own", "new"):
        (tmp_path / name).mkdir()
    helpers = [
        ToolCallingAgent([], model, name=name, description="Helps.", workspace=tmp_path / name)
        for name in ("shared", "own")
    ]
    saved = CodeAgent([], model, managed_agents=helpers, workspace=tmp_path / "shared").to_dict()
    (tmp_path / "shared").rmdir()

    def workspaces(**overrides):
        agent = CodeAgent.from_dict(saved, **overrides)
        return [each.workspace for each in (agent, *agent.managed_agents.values())]

    with pytest.raises(ConfigurationError, match="not a directory here: pass workspace="):
        workspaces()
    assert workspaces(workspace=tmp_path / "new") == [str(tmp_path / name) for name in ("new", "new", "own")]
    assert workspaces(workspace=None) == [None] * 3


def test_a_tool_calling_agents_live_executor_is_not_replaced_by_the_default(model):
    with pytest.warns(NotSavedWarning, match="executor"):
        saved = ToolCallingAgent([], model, executor=InProcessExecutor()).to_dict()
    with pytest.raises(ConfigurationError, match=r"executor .* was not saved"):
        ToolCallingAgent.from_dict(saved)
