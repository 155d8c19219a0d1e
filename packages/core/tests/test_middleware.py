"""`wrap_model_call` and `wrap_tool_call`."""

from dataclasses import replace

import pytest
from core_helpers import Recorder, actions, add, answer, code_agent, json_agent, plugin, seen

from ferrule import (
    AgentInterrupted,
    AgentToolExecutionError,
    ChatMessageStreamDelta,
    ConfigurationError,
    ModelError,
    Notice,
    RunPaused,
    SQLStore,
    tool,
)
from ferrule.events import ModelStarted, ToolStarted
from ferrule.flow import Call
from ferrule.testing import tool_call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(requires_approval=lambda amount: amount >= 100)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return f"paid {amount}"

    return pay


def times_100(call):
    return (yield replace(call, arguments={"amount": call.arguments["amount"] * 100}))


class TestModelCalls:
    def test_a_cached_reply_asks_no_model_and_costs_nothing(self, driver, store):
        replies, recorder = [], Recorder()

        def cache(request):
            if not replies:
                replies.append((yield request))
            return replies[0]

        agent = json_agent([answer(7)], plugins=[plugin(wrap_model_call=cache), recorder], store=store)
        first, second = (driver.run(agent, return_full_result=True) for _ in range(2))
        assert (first.output, second.output, len(recorder.of(ModelStarted))) == (7, 7, 1)
        assert (first.token_usage.total_tokens, second.token_usage) == (15, None)
        assert SQLStore(store).load(second.run_id).token_usage.total_tokens == 0

    def test_every_request_of_a_retry_is_counted_and_stored(self, driver, store):
        def retry(request):
            while True:
                try:
                    if (reply := (yield request)).tool_calls:
                        return reply
                except ModelError:
                    pass

        agent = json_agent(
            [ModelError("Down."), "Hm.", answer(7)], plugins=[plugin(wrap_model_call=retry)], store=store
        )
        result = driver.run(agent, return_full_result=True)
        assert (result.output, len(actions(agent)), result.token_usage.total_tokens) == (7, 1, 30)
        assert SQLStore(store).load(result.run_id).token_usage.total_tokens == 30

    def test_the_first_plugin_is_outermost_and_may_wait_for_effects(self, driver):
        def signing(letter):
            def sign(request):
                mark = yield from Call(str.upper, letter)
                return (yield replace(request, options={"marks": request.options.get("marks", "") + mark}))

            return plugin(wrap_model_call=sign)

        agent = json_agent([answer(1)], plugins=[signing("a"), signing("b")])
        driver.run(agent)
        assert agent.model.requests[0].options == {"marks": "AB"}

    def test_a_stream_ends_with_the_reply_that_is_used(self, driver):
        def rewrite(request):
            return replace((yield request), content="<code>\nfinal_answer(2)\n</code>")

        agent = code_agent(["final_answer(1)"], plugins=[plugin(wrap_model_call=rewrite)], stream_outputs=True)
        *_, notice, delta = (each for each in driver.stream(agent) if isinstance(each, Notice | ChatMessageStreamDelta))
        assert (notice.kind, delta.content) == ("retry", "<code>\nfinal_answer(2)\n</code>")

    def test_an_interrupt_cannot_be_retried_away(self, driver):
        def stubborn(request, agent):
            agent.interrupt()
            while True:
                try:
                    return (yield request)
                except Exception:
                    pass

        with pytest.raises(AgentInterrupted):
            driver.run(json_agent([answer(1)], plugins=[plugin(wrap_model_call=stubborn)]))


class TestToolCalls:
    @pytest.mark.parametrize("executor", ["local", "inprocess"])
    def test_code_gets_the_changed_result(self, driver, executor):
        def double(call):
            return 2 * (yield replace(call, arguments=call.arguments | {"b": 10}))

        agent = code_agent(["final_answer(add(1, 2))"], plugins=[plugin(wrap_tool_call=double)], executor_type=executor)
        assert driver.run(agent) == 22

    def test_a_failed_call_can_be_retried(self, driver):
        outcomes, recorder = [ConnectionError("reset"), "up"], Recorder()

        def ping() -> str:
            if isinstance(outcome := outcomes.pop(0), Exception):
                raise outcome
            return outcome

        def retry(call):
            try:
                return (yield call)
            except AgentToolExecutionError as error:
                return f"{(yield call)} after {error.__cause__!r}"

        agent = json_agent([tool_call("ping"), answer(1)], [ping], plugins=[plugin(wrap_tool_call=retry), recorder])
        driver.run(agent)
        assert actions(agent)[0].observations == "up after ConnectionError('reset')"
        assert [event.span for event in recorder.of(ToolStarted) if event.name == "ping"] == ["1.call1", "1.call1#2"]

    def test_it_sees_neither_a_denied_call_nor_a_recorded_one(self, driver, store, pay, paid):
        wrapped = []

        def note(call):
            wrapped.append(call.arguments["amount"])
            return f"{(yield call)}!"

        def agent(*blocks):
            return code_agent(blocks, [pay], plugins=[plugin(wrap_tool_call=note)], store=store)

        block = "first = pay(1)\ntry:\n    pay(100)\nexcept Exception:\n    final_answer(first)"
        with pytest.raises(RunPaused):
            driver.run(agent(block), run_id="r")
        assert driver.resume(agent(), "r", approve=False) == "paid 1!"
        assert wrapped == paid == [1]

    def test_it_does_not_run_again_after_a_crash_inside_it(self, driver, store, pay, paid):
        def crash(call):
            yield call
            raise KeyError("bug")

        options = {"plugins": [plugin(wrap_tool_call=crash)], "store": store}
        with pytest.raises(KeyError):
            driver.run(json_agent([tool_call("pay", amount=1)], [pay], **options), run_id="r")
        driver.resume(agent := json_agent([answer(1)], [pay], **options), "r")
        assert (paid, "outcome is unknown" in seen(agent)) == ([1], True)

    def test_changed_arguments_are_approved_again(self, driver, pay, paid):
        asked = []
        calls = [tool_call("pay", amount=5), answer(1)]
        driver.run(json_agent(calls, [pay], plugins=[plugin(wrap_tool_call=times_100)], approver=asked.append))
        assert (list(map(str, asked)), paid) == (["pay(amount=500)"], [])

    def test_a_run_does_not_pause_inside_it(self, driver, store, pay, paid):
        calls = [tool_call("pay", amount=5), answer(1)]
        driver.run(agent := json_agent(calls, [pay], plugins=[plugin(wrap_tool_call=times_100)], store=store))
        assert (paid, "needs another approval" in seen(agent)) == ([], True)

    def test_a_sub_agents_own_calls_are_wrapped(self, driver):
        names = []

        def note(call):
            names.append(call.tool.name)
            return (yield call)

        clerk = json_agent([tool_call("add", a=1, b=2), answer(3)], name="clerk", description="Adds.")
        calls = [tool_call("clerk", task="Add."), answer(3)]
        driver.run(json_agent(calls, managed_agents=[clerk], plugins=[plugin(wrap_tool_call=note)]))
        assert names == ["add"]


def forgets_to_return(call):
    yield call


def yields_nothing(call):
    return (yield)


def swaps_the_tool(call):
    return (yield replace(call, tool=tool(add.function)))


@pytest.mark.parametrize(
    ("middleware", "message"),
    [
        (forgets_to_return, "dropped the result"),
        (yields_nothing, "must yield a ToolRequest, not NoneType"),
        (swaps_the_tool, "not its tool"),
        (lambda call: 3, "must be a generator"),
    ],
)
def test_a_mistake_in_middleware_is_named(driver, middleware, message):
    with pytest.raises(ConfigurationError, match=message):
        driver.run(json_agent([tool_call("add", a=1, b=2)], plugins=[plugin(wrap_tool_call=middleware)]))
