"""The help for SmolLM, with a scripted model and the real sandbox."""

import pytest

from ferrule import CodeAgent, ToolCallingAgent
from ferrule.testing import ScriptedModel
from ferrule_models_llamacpp import LlamaCppModel
from ferrule_models_llamacpp._help import REMINDER, SmallModelHelp

ANSWER = "<code>\nfinal_answer('1.200')\n</code>"


def run(replies, kind=CodeAgent, **options):
    model = ScriptedModel(replies)
    model.plugins = [SmallModelHelp()]
    with kind([], model, verbosity_level=-1, **options) as agent:
        assert agent.run("Read a.csv") == "1.200"
    return agent, [[message.text for message in request.messages[1:]] for request in model.requests]


def test_each_request_ends_with_the_reminder_and_extends_the_one_before():
    _, (first, second, third) = run(["<code>1 / 0</code>", "<code>print(7)</code>", ANSWER])
    assert first == ["Task: Read a.csv", REMINDER]
    assert second[: len(first)] == first
    assert third == [*second, "<code>\nprint(7)\n</code>", "Observation:\n7", REMINDER]


def test_the_history_holds_only_what_the_model_wrote():
    agent, _ = run([ANSWER])
    assert [step.model_output for step in agent.memory.steps[1:]] == [ANSWER]
    assert REMINDER not in [message.text for message in agent.write_memory_to_messages()]


def test_a_plan_and_a_last_resort_answer_are_left_alone():
    _, (plan, step, last) = run(["1. Read it.", "<code>print(1)</code>", "1.200"], planning_interval=5, max_steps=1)
    assert step[-1] == REMINDER
    assert REMINDER not in plan + last


def test_a_tool_calling_agent_is_left_alone():
    _, (only,) = run(['{"name": "final_answer", "arguments": {"answer": "1.200"}}'], ToolCallingAgent)
    assert REMINDER not in only


@pytest.mark.parametrize(("file", "plugins"), [("SmolLM3-Q4_K_M.gguf", [SmallModelHelp]), ("coder.gguf", [])])
def test_which_models_get_help(file, plugins, tmp_path, monkeypatch):
    monkeypatch.setattr(LlamaCppModel, "_start_engine", lambda self: None)
    (tmp_path / file).write_bytes(b"GGUF")
    assert [type(plugin) for plugin in LlamaCppModel(tmp_path / file).plugins] == plugins
