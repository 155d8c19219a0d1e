import asyncio
import threading
from textwrap import dedent

import pytest

from ferrule import Budget, BudgetExceeded, ChatMessage, CodeAgent, RunPaused, TokenUsage, hookimpl, tool
from ferrule.errors import ConfigurationError
from ferrule.events import ModelStarted
from ferrule.testing import ScriptedModel, code
from ferrule_tools_llm import LLMTool, ask_llm

OPTIONS = {"verbosity_level": -1, "additional_authorized_imports": ["*"]}
TRYING = dedent("""
    def attempt(prompt):
        try:
            return llm(prompt)
        except Exception as error:
            return str(error)
""")


def echo():
    return ScriptedModel(lambda messages: messages[0].text.upper())


def test_the_agents_model_is_asked_apart_and_is_counted_and_traced():
    class Spans(list):
        @hookimpl
        def on_event(self, event):
            if isinstance(event, ModelStarted):
                self.append(event.span)

    model = ScriptedModel([code("final_answer(llm('Hello?'))"), "Hi."], usage=TokenUsage(10, 5, cost=0.25))
    with CodeAgent(["llm"], model, plugins=[spans := Spans()], **OPTIONS) as agent:
        result = agent.run("Go.", return_full_result=True)
    request = model.requests[1]
    assert ([(each.role, each.text) for each in request.messages], request.tools_to_call_from) == (
        [("user", "Hello?")],
        None,
    )
    assert (result.output, result.token_usage.total_tokens, result.token_usage.cost) == ("Hi.", 30, 0.5)
    assert len(set(spans)) == 2


def test_a_spent_budget_ends_the_run_even_if_the_code_catches_errors():
    model, asked = ScriptedModel([code(TRYING + "final_answer([attempt('a') for _ in range(9)])")]), echo()
    with (
        CodeAgent([LLMTool(asked)], model, budget=Budget(tokens=40), **OPTIONS) as agent,
        pytest.raises(BudgetExceeded),
    ):
        agent.run("Go.")
    assert len(asked.requests) == 2


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "block",
    [
        "from concurrent.futures import *\nfinal_answer(list(ThreadPoolExecutor(4).map(llm, '1234', [int] * 4)))",
        "import asyncio\nfinal_answer(await asyncio.gather(*[llm(each, output_type=int) for each in '1234']))",
    ],
    ids=["threads", "gather"],
)
def test_calls_overlap(block, is_async):
    together = threading.Barrier(4, timeout=20)

    def reply(messages):
        together.wait()
        return messages[0].text[0]

    with CodeAgent([LLMTool(ScriptedModel(reply))], ScriptedModel([code(block)]), **OPTIONS) as agent:
        assert (asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")) == [1, 2, 3, 4]


def test_the_limit_holds_under_overlap_and_starts_again_with_each_task():
    block = (
        TRYING + "from concurrent.futures import *\nfinal_answer(list(ThreadPoolExecutor(12).map(attempt, 'a' * 12)))"
    )
    asked = echo()
    with CodeAgent([LLMTool(asked, max_calls=5)], ScriptedModel([code(block)] * 2), **OPTIONS) as agent:
        for tasks in (1, 2):
            answers = agent.run("Go.", reset=False)
            assert (answers.count("A"), sum("max_calls" in each for each in answers)) == (5, 7)
            assert len(asked.requests) == 5 * tasks


def test_a_sub_agent_shares_the_limit():
    llm = LLMTool(echo(), max_calls=1)
    below = ScriptedModel([code(TRYING + "final_answer(attempt('b'))")])
    helper = CodeAgent([llm], below, name="helper", description="Helps.", **OPTIONS)
    model = ScriptedModel([code("llm('a')\nfinal_answer(helper('Go.'))")])
    with CodeAgent([llm], model, managed_agents=[helper], **OPTIONS) as agent:
        assert "max_calls" in agent.run("Go.")


@tool(requires_approval=True)
def wait() -> None:
    """Pause."""


def test_a_resumed_run_repeats_no_request_and_keeps_its_count(tmp_path):
    def agent(*replies):
        tools = [LLMTool(asked, max_calls=3), wait]
        return CodeAgent(tools, ScriptedModel(replies), store=f"sqlite:///{tmp_path}/runs.db", **OPTIONS)

    asked = echo()
    block = "said = [llm('a'), llm('b')]\nwait()\nfinal_answer([*said, attempt('c'), attempt('d')])"
    with agent(code(TRYING + block)) as first, pytest.raises(RunPaused):
        first.run("Go.", run_id="r")
    with agent() as second:
        result = second.resume("r", approve=True, return_full_result=True)
    assert (result.output[:3], "max_calls" in result.output[3]) == (["A", "B", "C"], True)
    assert (len(asked.requests), result.token_usage.total_tokens) == (3, 60)


def test_a_call_that_was_cut_short_is_counted_once(tmp_path):
    def agent(*replies, **options):
        tools = [LLMTool(asked, max_calls=1)]
        return CodeAgent(tools, ScriptedModel(replies), store=f"sqlite:///{tmp_path}/runs.db", **options, **OPTIONS)

    asked = ScriptedModel(["Seven.", "7"])
    with agent(code("final_answer(llm('Q', int))"), budget=Budget(tokens=20)) as first, pytest.raises(BudgetExceeded):
        first.run("Go.", run_id="r")
    with agent() as second:
        assert (second.resume("r"), len(asked.requests)) == (7, 2)


@pytest.mark.parametrize(
    ("prompt", "reply", "expected"),
    [
        ("'word ' * 9000", "Fine.", "the limit is 4,000"),
        ("''", "Fine.", "says what to do"),
        ("'Write.'", ChatMessage("assistant", "Once upon", finish_reason="length"), "cut off"),
    ],
)
def test_neither_a_prompt_nor_a_reply_is_shortened_in_silence(prompt, reply, expected):
    model = ScriptedModel([code(f"{TRYING}final_answer(attempt({prompt}))"), reply])
    with CodeAgent(["llm"], model, context_tokens=4000, **OPTIONS) as agent:
        assert expected in agent.run("Go.")


def test_mistakes_in_the_set_up():
    for options in ({"max_calls": 0}, {"model": ScriptedModel}):
        with pytest.raises(ConfigurationError, match=next(iter(options))):
            LLMTool(**options)
    with pytest.raises(ConfigurationError, match="from a tool of a running agent"):
        ask_llm("Hello?", model=echo())
