"""Folders that people have edited, moved or damaged."""

import json
import os
import shutil

import hub_sample_tools as samples
import pytest
from hub_helpers import DATA, everything_in

from ferrule import CodeAgent, ConfigurationError, MultiStepAgent, OpenAIModel, PolicyError, ToolCallingAgent, tool


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    return shutil.copytree(DATA / "format-1", tmp_path / "agent")


def edit(folder, **changes):
    manifest = folder / "agent.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | changes))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_read_the_same(folder, encoding):
    clean = CodeAgent.from_folder(folder).to_dict()
    for name, text in everything_in(folder).items():
        (folder / name).write_text(text, encoding="utf-8-sig" if name.endswith(".py") else encoding, newline="\r\n")
    assert CodeAgent.from_folder(folder).to_dict() == clean


def test_edited_prompts_are_used_and_missing_ones_are_the_defaults(folder):
    (folder / "prompts.yaml").write_text("# only one\nsystem_prompt: No\n")
    (folder / "managed_agents/mate/prompts.yaml").unlink()
    agent = CodeAgent.from_folder(folder)
    assert agent.system_prompt == "No"
    assert agent.managed_agents["mate"].prompt_templates == ToolCallingAgent([], agent.model).prompt_templates


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 3}, "format version 3.*upgrade Ferrule"),
        ({"format_version": "1"}, "format_version must be an integer"),
        ({"max_step": 3}, "no key 'max_step'. Did you mean 'max_steps'"),
        ({"max_steps": "3"}, r"agent\.json is damaged: max_steps must be an integer, not str"),
        ({"review_code": "no"}, "review_code must be true or false"),
        ({"budget": {"dollars": 1}}, "only tokens, cost and seconds"),
        ({"plugins": [{}]}, "list of names"),
        ({"not_saved": [1]}, "what and why"),
        ({"model": {"class": "OpenAIModel"}}, "class and data"),
        ({"model": {"class": "OpenAIModel", "data": {}}}, "cannot be built.*model_id"),
        ({"max_tool_threads": 0}, "max_tool_threads"),
        ({"class": "os:system"}, "no agent named 'os:system'"),
        ({"model": {"class": "subprocess.Popen", "data": {}}}, "no model named 'subprocess.Popen'"),
        ({"executor_type": "subprocess:Popen"}, "no executor named"),
        ({"plugins": ["os:system"]}, "no plugin named"),
        ({"context_strategy": "os:system"}, "no compactor named"),
        ({"tools": ["gone"]}, r"no file .*gone\.py"),
        ({"tools": ["../../outside"]}, "must have a Python name"),
        ({"tools": ["/outside"]}, "must have a Python name"),
        ({"managed_agents": {"..": "CodeAgent"}}, "must have a Python name"),
        ({"managed_agents": ["..\\other"]}, "must have a Python name"),
        ({"tools": ["factorial"] * 1001}, "at most 1,000 tools and agents"),
    ],
)
def test_a_wrong_manifest_gets_its_cause(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(ConfigurationError, match=message):
        MultiStepAgent.from_folder(folder)


def test_any_value_under_any_key_loads_or_is_refused_in_words(folder):
    saved = CodeAgent.from_folder(folder).to_dict() | {"tools": [], "managed_agents": []}
    model, refused = OpenAIModel("gpt-x"), set()
    for key in saved:
        for value in [None, True, -1, 1.5, "", "x", [], [None], [[]], {}, {"x": None}]:
            try:
                MultiStepAgent.from_dict(saved | {key: value}, model=model)
            except ConfigurationError:
                refused.add(key)
    assert refused == saved.keys()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("agent.json", b"", "damaged.*line 1"),
        ("agent.json", b'{"class": "CodeAgent",\n}', "damaged.*line [12]"),
        ("agent.json", b'{"name": 1, "name": 2}', "'name' is given twice"),
        ("agent.json", b"[]", "is not a saved agent"),
        ("agent.json", b"\x89PNG\xff", "damaged"),
        ("agent.json", b"[" * 100_000, "nested too deeply"),
        ("agent.json", b" " * 2_000_001, "larger than 2,000,000 bytes"),
        ("prompts.yaml", b"system_prompt: [", "prompts.yaml is damaged"),
        ("prompts.yaml", b"a: x\na: y", "'a' is given twice"),
        ("prompts.yaml", b"- " * 5000, "nested too deeply"),
        ("prompts.yaml", b"just text", "must be a mapping"),
        ("prompts.yaml", b"system_prompt: !!python/object/apply:os.getcwd []", "must be text"),
        ("tools/factorial.py", b"\xff\xfe\x00", "not UTF-8"),
        ("tools/factorial.py", b"def (", "'factorial' is not valid Python"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_file_is_named(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=message):
        CodeAgent.from_folder(folder)


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"no file .*nowhere.agent\.json"):
        CodeAgent.from_folder(tmp_path / "nowhere")


@pytest.mark.parametrize("name", ["tools/factorial.py", "tools", "managed_agents/mate", "prompts.yaml"])
def test_a_link_cannot_lead_out_of_the_folder(folder, tmp_path, name):
    outside = shutil.move(folder / name, tmp_path / "outside")
    (folder / name).symlink_to(outside)
    with pytest.raises(ConfigurationError, match="leads out of its directory"):
        CodeAgent.from_folder(folder)


def test_saving_does_not_follow_a_link_out_either(folder, tmp_path):
    agent = CodeAgent.from_folder(folder)
    shutil.rmtree(folder / "tools")
    (tmp_path / "outside").mkdir()
    (folder / "tools").symlink_to(tmp_path / "outside")
    with pytest.raises(ConfigurationError, match="leads out of its directory"):
        agent.save(folder)
    assert os.listdir(tmp_path / "outside") == []


def test_an_agent_that_manages_itself_is_refused(folder):
    (folder / "managed_agents/again").symlink_to(folder)
    edit(folder, managed_agents=["again"])
    with pytest.raises(ConfigurationError, match="nested 16 deep"):
        CodeAgent.from_folder(folder)


def test_the_site_policy_binds_a_loaded_agent(folder, tmp_path, monkeypatch):
    (tmp_path / "policy.yaml").write_text("executors: [docker]")
    monkeypatch.setenv("FERRULE_POLICY", str(tmp_path / "policy.yaml"))
    with pytest.raises(PolicyError, match="forbids local"):
        CodeAgent.from_folder(folder)


@pytest.mark.parametrize("name", ["app.py", "requirements.txt", "agent.json"])
def test_saving_replaces_no_file_of_the_users(folder, tmp_path, name):
    (project := tmp_path / "project").mkdir()
    (project / name).write_text("{}")
    with pytest.raises(ConfigurationError, match=f"would replace .*{name}"):
        CodeAgent.from_folder(folder).save(project)
    assert everything_in(project) == {name: "{}"}


def test_saving_again_mends_a_damaged_manifest_and_spares_an_app_of_ones_own(folder):
    agent = CodeAgent.from_folder(folder)
    (folder / "agent.json").write_text("{")
    agent.save(folder)
    assert CodeAgent.from_folder(folder).max_steps == 7
    (folder / "app.py").write_text("mine = 1")
    with pytest.raises(ConfigurationError, match=r"would replace .*app\.py"):
        agent.save(folder)


def test_a_folder_of_smolagents_can_be_upgraded_in_place(folder, tmp_path):
    older = shutil.copytree(DATA / "smolagents-1.26", tmp_path / "older")
    CodeAgent.from_folder(older).save(older)
    assert json.loads((older / "agent.json").read_bytes())["format_version"] == 2
    assert CodeAgent.from_folder(older).tools["high_water"]("Oban") == "Oban 6:00"


def test_a_save_that_fails_leaves_the_earlier_one_whole(folder):
    agent = CodeAgent.from_folder(folder)
    agent.max_steps, agent.tools["factorial"].description = 1, "Changed."
    agent.managed_agents["cook"] = ToolCallingAgent([], agent.model, name="cook", description="Cooks.")
    (folder / "managed_agents/cook").write_text("in the way")
    before = everything_in(folder)
    with pytest.raises(ConfigurationError, match="cannot be written"):
        agent.save(folder)
    assert everything_in(folder) == before


def test_names_that_differ_only_in_case_are_refused(folder, tmp_path):
    tools = [samples.Knots(), tool(name="KNOTS")(samples.speed)]
    with pytest.raises(ConfigurationError, match="one file on some systems"):
        ToolCallingAgent(tools, OpenAIModel("gpt-x")).save(tmp_path / "new")
