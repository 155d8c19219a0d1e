import json
import random
import re
import sys

import hub_sample_tools as samples
import pytest
from hub_helpers import DATA, everything_in

from ferrule import (
    REMOVE_PARAMETER,
    Budget,
    CodeAgent,
    ConfigurationError,
    InProcessExecutor,
    MultiStepAgent,
    OpenAIModel,
    Recall,
    ToolCallingAgent,
    VisitWebpageTool,
    tool,
)
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_conformance.chat_server import Call, ChatServer, Reply
from ferrule_hub import NotSavedWarning

pytestmark = pytest.mark.filterwarnings("error::ferrule_hub.NotSavedWarning")

KEY = "k9Qz71LmXw40"
OPTIONS = {
    "name": "skipper",
    "description": "Plans passages.",
    "instructions": "Grüß the crew.\n  Keep {{ this }} as it is. ",
    "max_steps": 7,
    "planning_interval": 3,
    "stream_outputs": True,
    "provide_run_summary": True,
    "return_full_result": True,
    "context_tokens": 50_000,
    "context_strategy": "window",
    "budget": Budget(tokens=90_000, seconds=600),
    "additional_authorized_imports": ["json", "yaml.*"],
    "executor_type": "local",
    "executor_kwargs": {"timeout_seconds": 45, "env": {"TZ": "UTC"}},
    "max_print_outputs_length": 999,
    "code_block_tags": ("<py>", "</py>"),
    "review_code": True,
}


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")


def crew(model):
    mate = ToolCallingAgent([samples.Knots(3)], model, name="mate", description="Converts.", max_tool_threads=2)
    tools = [samples.factorial, samples.book_berth, VisitWebpageTool(1234)]
    templates = {"managed_agent": {"report": "Aye: {{ final_answer }}"}}
    return CodeAgent(tools, model, templates, managed_agents=[mate], plugins=["otel"], verbosity_level=0, **OPTIONS)


def assert_is_the_crew(agent):
    assert {name: getattr(agent, name) for name in OPTIONS} == OPTIONS
    assert list(agent.tools) == ["factorial", "berth", "visit_webpage", "final_answer"]
    assert agent.tools["visit_webpage"].max_output_length == 1234
    berth = agent.tools["berth"]
    assert berth.requires_approval(**berth.bind(["Cádiz", {"metres": 9}], {})) is True
    assert agent.prompt_templates["managed_agent"]["report"] == "Aye: {{ final_answer }}"
    assert (agent.logger.level, [type(each).__name__ for each in agent.plugins]) == (0, ["OpenTelemetryPlugin"])
    mate = agent.managed_agents["mate"]
    assert (type(mate), mate.max_tool_threads, mate.model is agent.model) == (ToolCallingAgent, 2, True)


def passage():
    return [
        "A plan.",
        "<py>final_answer([factorial(4), mate('10 km/h?')])</py>",
        Reply(calls=[Call("knots", {"value": 10})]),
        lambda request: Reply(calls=[Call("final_answer", {"answer": request.body["messages"][-1]["content"]})]),
    ]


@pytest.mark.parametrize("through", ["folder", "dict"])
def test_a_round_trip_keeps_everything_and_sends_the_same_requests(through, tmp_path):
    with ChatServer(*passage(), *passage()) as server:
        model = OpenAIModel("gpt-x", api_base=server.url, temperature=0.3, stop=REMOVE_PARAMETER)
        original = crew(model)
        if through == "folder":
            original.save(tmp_path / "a" / "b")
            loaded = CodeAgent.from_folder(tmp_path / "a" / "b", approver=lambda request: True)
        else:
            loaded = CodeAgent.from_dict(json.loads(json.dumps(original.to_dict())), approver=lambda request: True)
        assert_is_the_crew(loaded)
        original.approver = loaded.approver
        with original, loaded:
            answers = [agent.run("Sail.").output for agent in (original, loaded)]
    assert answers[0] == answers[1]
    assert (answers[1][0], "5.4" in answers[1][1]) == (24, True)
    assert [each.body for each in server.requests[:4]] == [each.body for each in server.requests[4:]]


def test_the_folder_has_its_documented_files_and_saving_again_changes_none(tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule_hub._requirements.ON_PYPI", False)
    crew(OpenAIModel("gpt-x")).save(tmp_path)
    files = everything_in(tmp_path)
    assert files.keys() == everything_in(DATA / "format-1").keys()
    assert re.findall(r"^[^#].*", files["requirements.txt"], re.MULTILINE) == ["PyYAML"]
    assert re.findall(r"^# (\S+)$", files["requirements.txt"], re.MULTILINE) == [
        "ferrule",
        "ferrule-executor-local",
        "ferrule-hub",
        "ferrule-models-openai",
        "ferrule-otel",
        "ferrule-tools-web",
        "ferrule-ui-gradio",
    ]
    CodeAgent.from_folder(tmp_path).save(tmp_path)
    assert everything_in(tmp_path) == files


def test_format_1_loads_and_runs():
    with ChatServer(*passage()) as server:
        model = OpenAIModel("other", api_base=server.url)
        with MultiStepAgent.from_folder(DATA / "format-1", model=model, approver=lambda request: True) as agent:
            assert_is_the_crew(agent)
            assert agent.run("Sail.").output == [24, "mate answered:\n5.4"]
    saved = MultiStepAgent.from_folder(DATA / "format-1").model
    assert (type(saved), saved.model_id, saved.kwargs) == (OpenAIModel, "gpt-x", {"temperature": 0.3})
    assert saved.endpoint == "http://127.0.0.1:11434/v1"


def test_a_change_of_keys_needs_a_new_format_version():
    saved = crew(OpenAIModel("gpt-x")).to_dict()
    fixture = DATA / f"format-{saved['format_version']}"
    for agent, folder in [(saved, fixture), (saved["managed_agents"][0], fixture / "managed_agents/mate")]:
        assert agent.keys() == {"prompt_templates", *json.loads((folder / "agent.json").read_bytes())}


def test_any_text_survives_in_prompts_and_instructions(tmp_path):
    pieces = [*" \n\t\r:#-|>'\"\\{}%&*!", "\x85", "\u2028", "\ufeff", "\x1b", "\udce9", "é", "🌊", "no", "1", "---"]
    chance, agent = random.Random(1), ToolCallingAgent([], OpenAIModel("gpt-x"))
    for _ in range(25):
        texts = ["".join(chance.choices(pieces[: chance.choice([12, 99])], k=chance.randrange(9))) for _ in range(4)]
        agent.instructions, *rest = texts
        agent.prompt_templates["planning"] = dict(zip(agent.prompt_templates["planning"], rest, strict=True))
        agent.save(tmp_path)
        loaded = ToolCallingAgent.from_folder(tmp_path, model=agent.model)
        assert [loaded.instructions, *loaded.prompt_templates["planning"].values()] == texts


def test_no_key_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", f"{KEY}-in-use")
    model = OpenAIModel(
        "gpt-x",
        api_base=f"http://me:{KEY}@127.0.0.1:9/v1",
        api_key=KEY,
        client_kwargs={"default_headers": {"Authorization": f"Bearer {KEY}", "X-Team": "tides"}},
        extra_body={"note": f"sk-{KEY}{KEY}"},
    )
    env = {"SERVICE_API_KEY": KEY, "DATABASE": f"postgresql://me:{KEY}@db/x", "COPY": f"{KEY}-in-use", "TZ": "UTC"}
    mate = CodeAgent(
        [samples.Forecast("Biscay", KEY)], model, name="mate", description="d", executor_kwargs={"env": env}
    )
    with pytest.warns(NotSavedWarning, match=r"model\.extra_body\.note: keys are never saved"):
        CodeAgent([], model, managed_agents=[mate]).save(tmp_path)
    assert KEY not in str(everything_in(tmp_path))

    with pytest.warns(NotSavedWarning, match=r"managed_agents\.mate\.executor_kwargs\.env\.SERVICE_API_KEY") as caught:
        loaded = CodeAgent.from_folder(tmp_path, tool_arguments={"forecast": {"api_key": "new"}})
    assert "forecast" not in str(caught[0].message)
    assert loaded.managed_agents["mate"].executor_kwargs == {"env": {"TZ": "UTC"}}
    assert loaded.managed_agents["mate"].tools["forecast"]() == "Biscay with new"
    assert loaded.model.client_kwargs["default_headers"] == {"X-Team": "tides"}
    assert loaded.model.endpoint == "http://127.0.0.1:9/v1"
    with pytest.raises(ConfigurationError, match="Did you mean 'forecast'"):
        CodeAgent.from_folder(tmp_path, tool_arguments={"forcast": {}})


def test_a_key_in_the_instructions_stops_the_save(tmp_path):
    with pytest.raises(ConfigurationError, match="instructions seems to hold a key"):
        CodeAgent([], OpenAIModel("gpt-x"), instructions=f"Use hf_{KEY}{KEY}.").save(tmp_path)
    assert everything_in(tmp_path) == {}


def test_what_cannot_be_saved_is_named_on_saving_and_on_loading(tmp_path):
    class Sensor:
        def read(self) -> int:
            """Read it."""

    live = {
        "step_callbacks": [print],
        "final_answer_checks": [bool],
        "approver": bool,
        "store": f"sqlite:///{tmp_path}/runs.db",
        "context_strategy": lambda history: history.turns,
        "executor": InProcessExecutor(),
        "model": ScriptedModel([]),
    }
    with pytest.warns(NotSavedWarning) as caught:
        saved = CodeAgent([Sensor().read, samples.factorial], **live).to_dict()
    assert {each["what"] for each in saved["not_saved"]} == {*live, "tools.read"}
    assert all(f"- {name}: " in str(caught[0].message) for name in live)

    with pytest.raises(ConfigurationError, match="pass executor= or executor_type="):
        CodeAgent.from_dict(saved, model=live["model"])
    with pytest.raises(ConfigurationError, match="pass model="):
        CodeAgent.from_dict(saved, executor_type="inprocess")
    with pytest.warns(NotSavedWarning, match=r"saved:\n- tools\.read: a bound method[^\n]*$"):
        assert list(CodeAgent.from_dict(saved, **live).tools) == ["factorial", "final_answer"]
    assert CodeAgent.from_dict(saved, tools=[], **live).approver is bool


def test_overrides_reach_helpers_only_for_a_shared_model_and_the_executor():
    shared, options = OpenAIModel("big"), {"description": "d", "executor_kwargs": {"timeout_seconds": 5}}
    helpers = [
        CodeAgent([], shared, name="same", **options),
        CodeAgent([], OpenAIModel("small"), name="own", **options),
    ]
    saved = CodeAgent([], shared, managed_agents=helpers).to_dict()
    agent = CodeAgent.from_dict(saved, model="openai:new", max_steps=2, executor_type="inprocess")
    assert [
        (each.model.model_id, each.max_steps, each.executor_type, each.executor_kwargs)
        for each in [agent, *agent.managed_agents.values()]
    ] == [("new", 2, "inprocess", {}), ("new", 20, "inprocess", {}), ("small", 20, "inprocess", {})]


def test_a_subclass_loads_its_own_kind():
    class Pilot(CodeAgent):
        pass

    with pytest.warns(NotSavedWarning, match=r"load it with Pilot\.from_folder"):
        saved = Pilot([], OpenAIModel("gpt-x")).to_dict()
    assert type(Pilot.from_dict(saved)) is Pilot
    with pytest.warns(NotSavedWarning, match="Pilot is not a registered agent"):
        assert type(MultiStepAgent.from_dict(saved)) is CodeAgent
    with pytest.raises(ConfigurationError, match="is a CodeAgent, not a ToolCallingAgent"):
        ToolCallingAgent.from_dict(saved)


def test_the_tools_of_a_pack_share_one_object_again(tmp_path):
    agent = CodeAgent([samples.Logbook("Day"), samples.factorial], OpenAIModel("gpt-x"))
    agent.tools["enter"].requires_approval = True
    del agent.tools["erase"]
    agent.save(tmp_path)
    CodeAgent.from_folder(tmp_path).save(tmp_path)
    tools = CodeAgent.from_folder(tmp_path).tools
    assert list(tools) == ["enter", "read", "factorial", "final_answer"]
    tools["enter"]("calm")
    assert (tools["read"](), tools["enter"].requires_approval) == ("Day: calm", True)
    assert CodeAgent.from_folder(tmp_path, tool_arguments={"logbook": {"title": "Night"}}).tools["read"]() == "Night: "


def test_a_registered_pack_keeps_its_options(tmp_path):
    saved = CodeAgent([Recall(tmp_path / "memories.db", "crew")], OpenAIModel("gpt-x")).to_dict()
    CodeAgent.from_dict(saved).tools["remember"]("The anchor drags.")
    assert [each.text for each in Recall(tmp_path / "memories.db", "crew").recall("anchor")] == ["The anchor drags."]
    assert "ferrule-tools-recall" in saved["requirements"]


def test_a_final_answer_of_ones_own_is_kept():
    @tool
    def final_answer(answer: str) -> str:
        """End."""
        return answer.upper()

    saved = ToolCallingAgent([final_answer], OpenAIModel("gpt-x")).to_dict()
    model = ScriptedModel([tool_call("final_answer", answer="aye")])
    assert ToolCallingAgent.from_dict(saved, model=model).run("task") == "AYE"


@pytest.mark.parametrize("through", ["folder", "dict", "ferrule"])
def test_what_smolagents_saved_loads_and_runs_without_it(through, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "smolagents", None)
    folder = DATA / "smolagents-1.26"
    replies = [
        "A course.",
        code("import json\nfinal_answer(json.dumps([high_water('Oban', 2), mate('Speed?')]))"),
        Reply(calls=[Call("knots", {"kmh": 10})]),
        lambda request: Reply(calls=[Call("final_answer", {"answer": request.body["messages"][-1]["content"]})]),
    ]
    with ChatServer(*replies) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        if through == "ferrule":
            CodeAgent.from_folder(folder).save(folder := tmp_path)
        with CodeAgent.from_dict(as_dict(folder)) if through == "dict" else CodeAgent.from_folder(folder) as agent:
            assert agent.run("Sail.") == 'Logged: ["Oban 13:00", "mate signals: Logged: 5.4"]'
    assert (agent.max_steps, agent.additional_authorized_imports) == (7, ["json"])
    request = server.requests[1].body
    assert (request["model"], request["temperature"]) == ("gpt-x", 0.2)
    assert "You are the skipper" in str(request["messages"][0])
    assert "Crew: mate (2 inputs, gives string)" in str(request["messages"][0])


def as_dict(folder):
    """The form that smolagents' `to_dict` gives."""
    saved = json.loads((folder / "agent.json").read_bytes())
    tools = [{"name": name, "code": (folder / f"tools/{name}.py").read_text()} for name in saved["tools"]]
    helpers = [as_dict(folder / "managed_agents" / name) for name in saved["managed_agents"]]
    return saved | {"tools": tools, "managed_agents": helpers}


def test_a_copy_of_a_built_in_tool_that_cannot_run_gives_way_to_ferrules():
    saved = as_dict(DATA / "smolagents-1.26")
    source = "from smolagents.tools import Tool\nimport absent_library\n\nclass VisitWebpageTool(Tool):\n    pass"
    saved["tools"].append({"name": "visit_webpage", "code": source})
    with pytest.warns(NotSavedWarning, match="absent_library.*Ferrule's own is used"):
        assert type(CodeAgent.from_dict(saved).tools["visit_webpage"]) is VisitWebpageTool


def test_names_that_smolagents_has_retired_are_understood():
    saved = as_dict(DATA / "smolagents-1.26") | {"grammar": None}
    saved["model"] = {"class": "HfApiModel", "data": {"model_id": "a/b", "last_input_token_count": 9, "provider": None}}
    saved["prompt_templates"]["planning"]["initial_facts"] = "Facts."
    model = CodeAgent.from_dict(saved).model
    assert (type(model).__name__, model.model_id, model.kwargs) == ("InferenceClientModel", "a/b", {})
