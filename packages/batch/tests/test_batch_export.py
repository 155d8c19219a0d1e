import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from batch_helpers import agent, answer, evaluate, letters, rows

from ferrule import CodeAgent, ConfigurationError, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_batch import export
from ferrule_teams import Pipeline


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def adder(final=5, **options):
    return ToolCallingAgent([add], ScriptedModel([tool_call("add", a=2, b=3), answer(final)]), **options)


SUM = [{"task": "2+3?", "expected": 5}]


@pytest.fixture
def train(tmp_path):
    return tmp_path / "train.jsonl"


def test_results_and_stored_runs_give_the_same_conversation(out, train, tmp_path):
    store = f"sqlite:///{tmp_path / 'runs.db'}"
    evaluate(Pipeline([adder()], store=store), SUM, out)
    assert export([out, store], train) == 2
    from_results, from_store = rows(train)
    assert from_results == from_store
    _, task, call, result, final = from_results["messages"]
    assert task == {"role": "user", "content": "Task: 2+3?"}
    assert call["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 2, "b": 3}}
    assert result == {"role": "tool", "content": "5", "tool_call_id": call["tool_calls"][0]["id"]}
    assert final["tool_calls"][0]["function"] == {"name": "final_answer", "arguments": {"answer": 5}}
    assert [each["function"]["name"] for each in from_results["tools"]] == ["add", "final_answer"]
    assert export(store, train, run_ids=[rows(out)[0]["run_id"]], format="openai") == 1
    assert json.loads(rows(train)[0]["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {"a": 2, "b": 3}
    with pytest.raises(ConfigurationError, match="not scored"):
        export(store, train, only_correct=True)
    with pytest.raises(ConfigurationError, match="would destroy"):
        export(store, tmp_path / "runs.db")


def test_only_the_correct_ones(out, train):
    evaluate(agent(lambda task: {"a": "A", "b": "wrong"}[task]), letters("abc"), out)
    assert export(out, train) == 2
    assert export(out, train, only_correct=True) == 1
    assert rows(train)[0]["messages"][1]["content"] == "Task: a"


def test_nothing_to_export_leaves_the_old_file(out, train):
    evaluate(agent(), letters("a"), out, conversations=False)
    train.write_text("old")
    with pytest.raises(ConfigurationError, match="no conversation to export"):
        export(out, train)
    assert train.read_text() == "old"


@pytest.mark.needs("datasets and transformers")
def test_datasets_loads_it_and_qwen_s_template_renders_it(tmp_path, train):
    import datasets
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    coder = CodeAgent([add], ScriptedModel([code("print(add(2, 3))"), code("final_answer(5)")]))
    results = [tmp_path / f"{number}.jsonl" for number in range(4)]
    for path, solver in zip(results, [coder, adder(5), adder("5"), adder([5])], strict=True):
        with solver:
            evaluate(solver, SUM, path)
    export(results, train, only_correct=True)

    dataset = datasets.Dataset.from_json(str(train), cache_dir=str(tmp_path / "cache"))
    template = (Path(find_spec("trl").origin).parent / "chat_templates" / "qwen2_5.jinja").read_text()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), chat_template=template)
    in_code, *in_calls = (
        tokenizer.apply_chat_template(row["messages"], tools=row["tools"] or None, tokenize=False) for row in dataset
    )
    assert "<|im_start|>user\nObservation:\n5<|im_end|>\n<|im_start|>assistant\n<code>\nfinal_answer(5)" in in_code
    for text, final in zip(in_calls, ["5", '"5"', "[5]"], strict=True):
        assert '"description": "Add two numbers."' in text.partition("</tools>\n")[0]
        assert '{"name": "add", "arguments": {"a": 2, "b": 3}}\n</tool_call>' in text
        assert "<tool_response>\n5\n</tool_response>" in text
        assert text.endswith(f'"arguments": {{"answer": {final}}}}}\n</tool_call><|im_end|>\n')
