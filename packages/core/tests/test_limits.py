"""Context limits, budgets and a provider's faults."""

import threading
from itertools import pairwise

import pytest
from core_helpers import WAIT, Recorder, actions, answer, code_agent, json_agent, seen

from ferrule import (
    Budget,
    BudgetExceeded,
    ChatMessage,
    ChatMessageStreamDelta,
    ConfigurationError,
    ContextOverflowError,
    Model,
    ModelAccessError,
    ModelRefusal,
    Notice,
    TokenUsage,
    ToolCallingAgent,
    TransientModelError,
)
from ferrule.context import estimate_tokens
from ferrule.models import RetryPolicy
from ferrule.testing import ScriptedModel, tool_call


def page(n: int) -> str:
    return f"page {n} " + "word " * 150


def reading(count):
    return [*(tool_call("page", n=n) for n in range(count)), answer("end")]


def sizes(agent):
    return [estimate_tokens(request.messages) for request in agent.model.requests]


class TestContext:
    @pytest.mark.parametrize("strategy", ["trim", "window", lambda history: [], lambda history: history.turns])
    def test_every_request_fits_and_keeps_the_task_and_the_plan(self, driver, strategy):
        agent = json_agent(
            ["THE PLAN", *reading(60)],
            [page],
            context_tokens=3000,
            context_strategy=strategy,
            max_steps=99,
            planning_interval=99,
        )
        assert driver.run(agent, "THE TASK") == "end"
        assert max(sizes(agent)) <= 3000
        assert "THE TASK" in seen(agent)
        assert "THE PLAN" in seen(agent)
        assert all(len(step.observations) > 700 for step in actions(agent)[:-1])
        for request in agent.model.requests:
            calls = [call.id for message in request.messages for call in message.tool_calls or ()]
            assert calls == [message.tool_call_id for message in request.messages if message.tool_call_id]

    def test_compaction_is_rare_so_prefixes_stay_stable(self, driver):
        agent = json_agent(reading(100), [page], context_tokens=8000, max_steps=200)
        driver.run(agent)
        requests = [request.messages for request in agent.model.requests]
        assert 0 < sum(after[: len(before)] != before for before, after in pairwise(requests)) <= 8
        assert page(99).strip() in seen(agent)

    def test_names_of_live_variables_are_kept(self, driver):
        blocks = ["precious = 1", *["print(page(1))"] * 20, "final_answer(precious)"]
        agent = code_agent(blocks, [page], context_tokens=1500, context_strategy="window", max_steps=30)
        assert driver.run(agent) == 1
        assert "precious = 1" not in seen(agent)
        assert "still exist: precious" in seen(agent)

    def test_one_huge_observation_plans_and_the_last_request_fit_too(self, driver):
        def flood() -> str:
            return "12345 " * 8000

        replies = ["plan", tool_call("flood"), tool_call("flood"), "plan", tool_call("flood"), "guess"]
        agent = json_agent(replies, [flood], context_tokens=1500, max_steps=3, planning_interval=2)
        assert driver.run(agent) == "guess"
        assert max(sizes(agent)) <= 1500
        assert "12345" in seen(agent)

    def test_a_summary_stands_for_old_steps(self, driver):
        script = iter(reading(30))

        def reply(messages):
            return "NOTES" if "stand in for them" in messages[-1].text else next(script)

        agent = json_agent(reply, [page], context_tokens=3000, context_strategy="summary", max_steps=99)
        result = driver.run(agent, return_full_result=True)
        assert max(sizes(agent)) <= 3000
        assert seen(agent).count("NOTES") == 1
        assert result.token_usage.input_tokens == 10 * len(agent.model.requests) > 310

    def test_a_limit_too_small_for_the_task_is_an_error(self, driver):
        with pytest.raises(ContextOverflowError, match="raise context_tokens"):
            driver.run(json_agent([], context_tokens=50))

    def test_an_overflow_compacts_and_the_limit_is_remembered(self, driver):
        script, refused = iter(reading(40)), []

        def reply(messages):
            if estimate_tokens(messages) > 2500:
                refused.append(1)
                return ContextOverflowError("too long")
            return next(script)

        assert driver.run(json_agent(reply, [page], max_steps=99)) == "end"
        assert len(refused) == 1

    def test_an_overflow_that_cannot_be_helped_ends_the_run(self, driver):
        with pytest.raises(ContextOverflowError, match="too long"):
            driver.run(json_agent(lambda messages: ContextOverflowError("too long")))


class TestBudgets:
    def test_tokens_cover_helpers(self, driver):
        helper = json_agent(reading(9), [page], name="helper", description="d")
        manager = code_agent(
            ["try:\n    helper('go')\nexcept Exception:\n    final_answer(1)"],
            managed_agents=[helper],
            budget=Budget(tokens=40),
        )
        result = driver.run(manager, return_full_result=True)
        assert (result.state, result.output, result.token_usage.total_tokens) == ("budget_exceeded", None, 45)

    def test_cost(self, driver):
        model = ScriptedModel(reading(9), usage=TokenUsage(1, 1, cost=0.25))
        with pytest.raises(BudgetExceeded, match=r"\$0.5 of \$0.5"):
            driver.run(ToolCallingAgent([page], model, budget=Budget(cost=0.5)))

    def test_a_cost_that_cannot_be_measured_is_pointed_out(self, driver):
        events = driver.stream(json_agent(reading(2), [page], budget=Budget(cost=1)))
        assert [event.kind for event in events if isinstance(event, Notice)] == ["budget"]

    def test_seconds_run_out_in_the_middle_of_a_request(self, driver):
        release = threading.Event()
        agent = json_agent(lambda messages: release.wait(WAIT) or answer(1), budget=Budget(seconds=0.05))
        with pytest.raises(BudgetExceeded, match="seconds"):
            driver.run(agent)
        release.set()

    @pytest.mark.parametrize("limit", [0, -1, "5", float("nan"), True])
    def test_a_bad_limit(self, limit):
        with pytest.raises(ConfigurationError, match="tokens must be"):
            Budget(tokens=limit)


class TestFaults:
    def test_a_transient_fault_is_retried_in_sight_of_the_user(self, driver):
        busy = TransientModelError("busy.", retry_after=0)
        events = driver.stream(json_agent([busy, busy, answer(1)]))
        assert [event.kind for event in events if isinstance(event, Notice)] == ["retry", "retry"]
        assert events[-1].output == 1

    @pytest.mark.parametrize(
        ("error", "attempts"),
        [
            (TransientModelError("x", retry_after=0), 5),
            (TransientModelError("x", retry_after=9999), 1),
            (ModelAccessError("x"), 1),
        ],
    )
    def test_giving_up(self, driver, error, attempts):
        agent = json_agent(lambda messages: error)
        with pytest.raises(type(error)):
            driver.run(agent)
        assert len(agent.model.requests) == attempts

    def test_backoff_doubles_with_jitter(self):
        waits = [RetryPolicy(first_wait=1).wait_after(TransientModelError(""), 3) for _ in range(20)]
        assert all(2 <= wait <= 4 for wait in waits)
        assert len(set(waits)) > 1

    def test_the_half_of_a_broken_stream_is_discarded(self, driver):
        class Flaky(Model):
            broken = False

            def generate_stream(self, messages, **kwargs):
                yield ChatMessageStreamDelta('{"name": "final_answer", ')
                if not self.broken:
                    self.broken = True
                    raise TransientModelError("cut.", retry_after=0)
                yield ChatMessageStreamDelta('"arguments": {"answer": 7}}')

        agent = ToolCallingAgent([], Flaky(), stream_outputs=True)
        assert driver.run(agent) == 7
        assert actions(agent)[0].model_output.count("final_answer") == 1

    def test_a_refusal_ends_the_run_with_its_reason(self, driver):
        recorder = Recorder()
        with pytest.raises(ModelRefusal, match="not this"):
            driver.run(json_agent([ChatMessage("assistant", "not this", finish_reason="refusal")], plugins=[recorder]))
        assert recorder.events[-1].state == "failed"
