"""Results go on across versions and across changes to the files that a prompt lists."""

import shutil
from pathlib import Path

import pytest
from batch_helpers import evaluate, letters, rows

from ferrule import CodeAgent, ConfigurationError
from ferrule.testing import ScriptedModel, code, tool_call


def coder(**options):
    return CodeAgent([], ScriptedModel(lambda _: code("final_answer('B')")), verbosity_level=-1, **options)


def test_results_of_the_released_version_go_on_under_the_new_default_prompt(tmp_path):
    shutil.copytree(Path(__file__).parent / "data", tmp_path, dirs_exist_ok=True)
    with pytest.raises(ConfigurationError, match="max_steps was 20"):
        evaluate(coder(max_steps=3), letters("ab"), out := tmp_path / "released.jsonl")
    with pytest.warns(UserWarning, match="earlier default prompt"):
        assert evaluate(coder(), letters("ab"), out).correct == 2


def test_a_new_file_in_the_working_directory_is_no_new_setting(tmp_path):
    (folder := tmp_path / "in").mkdir()
    evaluate(coder(executor_kwargs={"folder": folder}), letters("b"), out := tmp_path / "out.jsonl")
    (folder / "new.csv").touch()
    assert evaluate(coder(executor_kwargs={"folder": folder}), letters("bc"), out).correct == 1


def test_a_native_run_s_conversation_offers_the_code_tool(tmp_path):
    model = ScriptedModel([tool_call("python_interpreter", code="print(1)"), "A"])
    agent = CodeAgent([], model, action_format="native", verbosity_level=-1)
    evaluate(agent, letters("a"), out := tmp_path / "out.jsonl", conversations=True)
    chat = rows(out)[0]["conversations"][0]
    assert [each["function"]["name"] for each in chat["tools"]] == ["python_interpreter"]
    assert [each["role"] for each in chat["messages"]] == ["system", "user", "assistant", "tool", "assistant"]
