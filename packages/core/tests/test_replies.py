"""Replies as models really write them. The cases in data/ are model-written."""

import json
import sys
from pathlib import Path

import pytest
from core_helpers import actions, add, answer, code_agent, json_agent
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule import AgentParsingError, ChatMessage, Model, parse_code_blobs
from ferrule._parsing.calls import read_calls
from ferrule._parsing.code import DEFAULT_TAGS, read_code

CASES = [json.loads(line) for line in (Path(__file__).parent / "data/replies.jsonl").read_text().splitlines()]
seeded = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def cases(agent):
    return [pytest.param(case["reply"], case["expect"], id=case["name"]) for case in CASES if case["agent"] == agent]


def calls_in(text):
    calls = Model().parse_tool_calls(ChatMessage("assistant", text)).tool_calls
    return [{"name": call.function.name, "arguments": call.function.arguments} for call in calls]


@pytest.mark.parametrize(("reply", "expected"), cases("code"))
def test_code_replies_are_understood_in_one_step(driver, reply, expected):
    agent = code_agent([ChatMessage("assistant", reply)])
    assert driver.run(agent) == expected
    assert len(actions(agent)) == 1
    assert not any(
        stop in reply.partition("final_answer")[2].partition(")")[0] for stop in agent.model.requests[0].stop_sequences
    )


@pytest.mark.parametrize(("reply", "expected"), cases("tool"))
def test_json_replies(reply, expected):
    assert calls_in(reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("~~~python\nf(1)\n~~~", "f(1)"),
        ("<code>\nf(1)\n</code>\n\nTask: One that the model made up.\n<code>\nf(2)\n</code>", "f(1)"),
        ("````py\nf('```')\n````", "f('```')"),
        ("```Python title='a'\nf(1)\n```", "f(1)"),
        ("```python f(1)```", "f(1)"),
        ("So: <code>f(1)</code>", "f(1)"),
        ("1. Run:\n   ```python\n   if a:\n       f(1)\n   ```", "if a:\n    f(1)"),
        ("```python\n<code>\nf(1)\n</code>\n```", "f(1)"),
        ("<code>\nf(1)\n```", "f(1)"),
        ("```python\nf(1)\n``", "f(1)"),
        ("<code>\nf(1)\n</", "f(1)"),
        ("<code>\nf(1)  # it's done</code>", "f(1)  # it's done"),
        ("<code>\n# ends with </code> here\nf(1)\n</code>", "# ends with </code> here\nf(1)"),
        ("<code>\nf('</think>')\n</code>", "f('</think>')"),
        ("<code>\nf('oops)\n</code>\nmore", "f('oops)"),
        ("I will use <code>f</code> now.\n```python\nf(1)\n```", "f(1)"),
        ('Data:\n```json\n{"a": 1}\n```\n```python\nf(1)\n```', "f(1)"),
        ("Draft:\n<code>\nf(0)\n</code>\n</think>\n<code>\nf(1)\n</code>", "f(1)"),
        ("<thinking>\n```python\nf(0)\n```\n</thinking>\nf(1)", "f(1)"),
        ("First:\n```python\na = 1\n```\nThen give the result:\n```python\nf(a)\n```", "a = 1\n\nf(a)"),
        ("```python\nf(1)\n```\nOutput:\n```\n7\n```\n```python\nf(7)\n```", "f(1)"),
        ("```python\nf(1)\n```\nThe output is 7.\n```python\nf(7)\n```", "f(1)"),
        ("<code>\nf(1)\nObservation: 7\nf(7)", "f(1)"),
        ("Thought: go\nCode:\nf(1)", "f(1)"),
        ("<THINK>\n<code>\nf(0)\n</code>\n</THINK>\n<code>\nf(1)\n</code>", "f(1)"),
        ("[THINK]\n<code>\nf(0)\n</code>\n[/THINK]\n<code>\nf(1)\n</code>", "f(1)"),
        ("<seed:think>\n<code>\nf(0)\n</code>\n</seed:think>\n<code>\nf(1)\n</code>", "f(1)"),
        ("<scratchpad>\n<code>\nf(0)\n</code>\n</scratchpad>\n<code>\nf(1)\n</code>", "f(1)"),
        ("I strip the <think> tags.\n<code>\nf(1)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\nThis removes `</think>`.", "f(1)"),
        ("Draft <code>\nf(0)\n</think>\n<code>\nf(1)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\n7\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\nOut[1]: 7\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\n<output>7</output>\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\nIt returned 7.\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\nLast value: 7\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\nError:\nNameError\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\nf(1)\n</code>\n**Output:**\n<code>\nf(7)\n</code>", "f(1)"),
        ("<code>\na = 1  # ends in ```\nf(a)\n</code>", "a = 1  # ends in ```\nf(a)"),
        ("<code>\n# strip </code>\nf(1)\n</code>", "# strip </code>\nf(1)"),
        ("<code>\nf(1)  # done</code>\nOutput: 7\n<code>\nf(7)\n</code>", "f(1)  # done"),
        ("<code>\nf('''a\n  \nb''')\n</code>", "f('''a\n  \nb''')"),
        ("x = '''\n```python\nf(0)\n```\nThought: a\n'''", "x = '''\n```python\nf(0)\n```\nThought: a\n'''"),
        ("f('<code>a</code>')", "f('<code>a</code>')"),
        ("```python a = 1\nf(a)\n```", "a = 1\nf(a)"),
        ("```python title=a\nf(1)\n```", "f(1)"),
        ("<code>python\nf(1)\n</code>", "f(1)"),
        ("<code>len</code> helps.\n<code>\nf(1)\n</code>", "f(1)"),
        ("It was:\n```\nNameError: x\n```\nSo:\n```\nf(1)\n```", "f(1)"),
        ("<code>\nf(1)\n<code>", "f(1)"),
        ("<code>\nf(1)<|im_end|>", "f(1)"),
        ("f(1)\n</code>", "f(1)"),
        ("`f(1)`", "f(1)"),
        ("Thought: go\non\nCode: f(1)", "f(1)"),
    ],
)
def test_more_kinds_of_code(reply, expected):
    assert parse_code_blobs(reply, DEFAULT_TAGS) == expected


@pytest.mark.parametrize(
    "reply", ["", "42", "Answer: yes", "I cannot do that.", "<think>\n<code>\nf(0)\n</code>", "<code></code>"]
)
def test_a_reply_without_code_is_shown_the_form(reply):
    with pytest.raises(AgentParsingError, match=r"<code>\nfinal_answer"):
        read_code(reply, DEFAULT_TAGS)


@pytest.mark.parametrize(
    "reply",
    [
        """It's {'odd so {"name": "f", "arguments": {"a": true}}""",
        """{'name': 'f', 'arguments': {'a': True},}""",
        """{"name": "f", "arguments": {"a": true,}}""",
        """{"tool_calls": [{"function": {"name": "f", "arguments": "{\\"a\\": true}"}}]}""",
        """{"action": "f", "action_input": {"a": true}}""",
        '{"name": "f", "arguments": null, "params": {"a": true}}',
        '{"function_call": {"name": "f", "arguments": "{\'a\': True}"}}',
        '<tool_call>{"name": "f", "arguments": {"a": true}</tool_call>',
        'Action: f\nAction Input: {"a": true}',
        '<function=f>{"a": true}</function>',
        '[TOOL_CALLS]f[ARGS]{"a": true}',
        "[f(a=True)]",
        "ToolCall(name='f', arguments={'a': True}, id='1')",
        '{"name": "f", "arguments": {"a": true}}\nResult: {"name": "g", "arguments": {}}',
        '{"name": "f", "arguments": {"a": true}}<tool_result>3</tool_result>{"name": "g", "arguments": {}}',
        """The user {"name": "Bo"} asks. {"name": "f", "arguments": {"a": true}}""",
        """{"name": "g", "arguments": {}} no</think>{"name": "f", "arguments": {"a": true}}""",
        """{"name": "f", "arguments": {"a": true}}\nObservation: 5\n{"name": "final_answer", "arguments": {}}""",
    ],
)
def test_more_kinds_of_calls(reply):
    assert calls_in(reply) == [{"name": "f", "arguments": {"a": True}}]
    assert "Observation" not in read_calls(reply).text


@pytest.mark.parametrize(
    "reply", ["", "Sunny.", '{"city": "Oslo"}', '{"name": "f", "arguments": {', '<think>{"name": "f"}']
)
def test_a_reply_without_a_call_is_shown_the_form(reply):
    with pytest.raises(AgentParsingError, match='"name": "final_answer"'):
        read_calls(reply)


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (ChatMessage("assistant", "<code>\nx = 1  # see ```", finish_reason="length"), "cut off"),
        (ChatMessage("assistant", None, [{"function": {"name": "add", "arguments": {}}}]), "has no code"),
    ],
)
def test_what_is_not_a_whole_block_is_called_what_it_is(driver, reply, problem):
    agent = code_agent([reply, "final_answer(1)"])
    driver.run(agent)
    assert problem in str(actions(agent)[0].error)


def test_prose_raises_no_syntax_warning(recwarn):
    assert parse_code_blobs("5in wide.\n<code>\nf(1)\n</code>") == "f(1)"
    assert not recwarn


marks = ["<code>", "</code>", "```", "```python\n", "<think>", "</think>", "Observation:", "'", '"', '"""', "\\", "#"]
awkward = st.lists(st.sampled_from([*marks, "\n", " ", "{", "}", "[", '{"name": ', "x", "~~~"])).map("".join)


@seeded
@given(awkward, st.sampled_from([("<code>\n", "\n</code>"), ("```python\n", "\n```"), ("<code>\n", "")]))
def test_any_string_survives_in_code(text, tags):
    source = f"final_answer({text!r})"
    assert read_code(f"So.\n{tags[0]}{source}{tags[1]}", DEFAULT_TAGS).code == source


@seeded
@given(awkward, st.sampled_from([json.dumps, repr]))
def test_any_string_survives_in_a_call(text, write):
    call = {"name": "f", "arguments": {"text": text}}
    assert calls_in(f"Using {{braces}}: {write(call)} done") == [call]


@seeded
@given(awkward)
def test_any_reply_is_read_or_refused(text):
    for read in (lambda: read_code(text, DEFAULT_TAGS).code, lambda: read_calls(text).calls):
        try:
            action = read()
        except AgentParsingError:
            continue
        assert action


@pytest.mark.parametrize(
    "unit", ['{"', "{'a':", '{"a":[', "<code>\n", "```\n", "<code>\n'''", "<think>", "<code>\n#</code>\n"]
)
def test_work_grows_linearly(unit):
    """Counts function calls, since a clock would be at the mercy of the machine."""

    def work(length):
        count = 0

        def profile(frame, event, argument):
            nonlocal count
            count += 1

        sys.setprofile(profile)
        try:
            for read in (lambda text: read_code(text, DEFAULT_TAGS), read_calls):
                try:
                    read(unit * length)
                except AgentParsingError:
                    continue
        finally:
            sys.setprofile(None)
        return count

    work(1)
    assert work(4000) <= 5 * work(1000)


def test_a_block_that_the_model_repeats_runs_once(driver):
    block = "```python\nprint(add(1, 2))\n```\n"
    agent = code_agent([lambda messages: f"{block}Here it is again:\n{block}", "final_answer(3)"])
    driver.run(agent)
    assert actions(agent)[0].observations == "3"


def test_a_bare_name_beside_a_call_is_a_call_only_if_it_names_a_tool(driver):
    def noon() -> str:
        """The time."""
        return "12:00"

    reply = '{"name": "noon"} for {"name": "Ada"} and {"name": "add", "arguments": {"a": 1, "b": 2}}'
    agent = json_agent([reply, answer(3)], [noon, add])
    driver.run(agent)
    assert [call.name for call in actions(agent)[0].tool_calls] == ["noon", "add"]


def test_prose_that_ends_in_a_bare_final_answer_is_understood(driver):
    assert driver.run(code_agent([lambda messages: "There are 55 - 30 = 25 left.\nfinal_answer(25)"])) == 25


@pytest.mark.parametrize("reply", ["It ran.\nObservation: 7\nfinal_answer(7)", "<think>Maybe\nfinal_answer(7)"])
def test_a_bare_final_answer_in_a_draft_or_after_an_invented_result_is_not_run(driver, reply):
    assert driver.run(code_agent([lambda messages: reply, "final_answer(1)"])) == 1


@pytest.mark.parametrize("written", ["€1.200", "$400", "3 hours"])
def test_an_answer_that_is_not_python_is_never_guessed_at(driver, written):
    agent = code_agent([f"final_answer({written})", "final_answer(1200)"])
    assert driver.run(agent) == 1200
    assert "SyntaxError" in str(actions(agent)[0].error)
