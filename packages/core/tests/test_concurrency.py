"""Streams, interrupts, cancellation, and one agent serving many runs."""

import asyncio
import copy
import gc
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from core_helpers import WAIT, Recorder, actions, answer, code_agent, json_agent

from ferrule import (
    ActionOutput,
    ActionStep,
    AgentInterrupted,
    ChatMessageStreamDelta,
    CodeAgent,
    ConfigurationError,
    FinalAnswerStep,
    LocalPythonExecutor,
    Model,
    ToolCall,
    ToolCallingAgent,
    ToolOutput,
)
from ferrule.events import RunFinished
from ferrule.testing import ScriptedModel, code, tool_call


def interrupt_when(started, agent):
    threading.Thread(target=lambda: started.wait(WAIT) and agent.interrupt(), daemon=True).start()


def test_a_stream_has_tokens_calls_and_each_step_once(driver):
    text = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
    events = driver.stream(json_agent([text, answer("x")], stream_outputs=True))
    assert "".join(e.content or "" for e in events if isinstance(e, ChatMessageStreamDelta)) == text
    kinds = [type(event) for event in events if not isinstance(event, ChatMessageStreamDelta)]
    assert kinds == [ToolCall, ToolOutput, ActionOutput, ActionStep] * 2 + [FinalAnswerStep]
    assert events[-1].output == "x"


@pytest.mark.parametrize("kind", [ChatMessageStreamDelta, ToolCall, ActionOutput, ActionStep])
def test_closing_a_stream_early_is_clean(driver, kind):
    made, recorder = [], Recorder()

    def effect() -> None:
        made.append(1)

    agent = code_agent(["1", "effect()", "final_answer(2)"], [effect], stream_outputs=True, plugins=[recorder])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        driver.stream(agent, until=lambda event: isinstance(event, kind))
        gc.collect()
    assert not made
    assert [event.state for event in recorder.of(RunFinished)] == ["interrupted"]
    assert driver.run(agent, reset=False) == 2


def test_closing_a_stream_closes_the_request(driver):
    closed = threading.Event()

    class Endless(Model):
        def generate_stream(self, messages, **kwargs):
            try:
                while True:
                    yield ChatMessageStreamDelta("more")
            finally:
                closed.set()

    driver.stream(ToolCallingAgent([], Endless(), stream_outputs=True, verbosity_level=-1), until=lambda event: True)
    assert closed.wait(WAIT)


@pytest.mark.parametrize("stream_outputs", [False, True])
def test_an_interrupt_does_not_wait_for_the_model(driver, stream_outputs):
    started, release, returned = threading.Event(), threading.Event(), []

    def stuck(messages):
        started.set()
        returned.append(release.wait(WAIT))
        return answer(1)

    agent = json_agent(stuck, stream_outputs=stream_outputs)
    interrupt_when(started, agent)
    with pytest.raises(AgentInterrupted):
        driver.run(agent)
    assert not returned
    release.set()


def test_an_interrupt_stops_running_code_and_keeps_earlier_variables(driver):
    started = threading.Event()

    def begin() -> None:
        threading.Timer(0.05, started.set).start()

    blocks = ["x = 1", "x = 2\nbegin()\nwhile True: pass", "final_answer(x)"]
    agent = code_agent(blocks, [begin], executor_kwargs={"timeout_seconds": 1000})
    interrupt_when(started, agent)
    with pytest.raises(AgentInterrupted):
        driver.run(agent)
    assert driver.run(agent, reset=False) == 1


def test_an_interrupt_reaches_a_helper_and_its_async_tool(driver):
    started, cancelled = threading.Event(), threading.Event()

    async def wait() -> None:
        started.set()
        try:
            await asyncio.sleep(1000)
        finally:
            cancelled.set()

    helper = json_agent([tool_call("wait")], [wait], name="helper", description="d")
    manager = code_agent(
        ["try:\n    helper('go')\nexcept BaseException:\n    final_answer('caught')"], managed_agents=[helper]
    )
    interrupt_when(started, manager)
    with pytest.raises(AgentInterrupted):
        driver.run(manager)
    assert cancelled.wait(WAIT)


@pytest.mark.parametrize("calls", [1, 2])
def test_cancelling_the_task_cancels_its_tools(calls):
    async def main():
        started, cancelled = asyncio.Semaphore(0), []

        async def wait() -> None:
            started.release()
            try:
                await asyncio.sleep(1000)
            finally:
                cancelled.append(1)

        task = asyncio.create_task(json_agent([[tool_call("wait")] * calls], [wait]).arun("task"))
        for _ in range(calls):
            await started.acquire()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert len(cancelled) == calls
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_cancelling_the_task_stops_its_code():
    agent = code_agent(
        ["x = 1", "x = 2\nwhile True: pass", "final_answer(x)"], executor_kwargs={"timeout_seconds": 1000}
    )

    async def main():
        task = asyncio.create_task(agent.arun("task"))
        while len(agent.model.requests) < 2:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.1)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await agent.arun("again", reset=False)

    assert asyncio.run(main()) == 1


def test_arun_uses_the_async_method_unless_only_the_sync_one_was_replaced():
    class Both(ScriptedModel):
        async def agenerate(self, messages, **kwargs):
            return ScriptedModel([answer("async")]).generate(messages)

    class Replaced(Both):
        def generate(self, messages, **kwargs):
            return ScriptedModel([answer("replaced")]).generate(messages)

    assert asyncio.run(ToolCallingAgent([], Both([])).arun("task")) == "async"
    assert asyncio.run(ToolCallingAgent([], Replaced([])).arun("task")) == "replaced"


def test_run_works_inside_a_running_loop_and_inside_an_async_tool():
    async def inner() -> int:
        return 5

    async def outer() -> int:
        return code_agent(["final_answer(inner())"], [inner]).run("task")

    async def notebook():
        return code_agent(["final_answer(outer() + 1)"], [outer]).run("task")

    assert asyncio.run(notebook()) == 6


class TestManyRunsAtOnce:
    COUNT = 6

    @pytest.fixture
    def agent(self):
        together = threading.Barrier(self.COUNT, timeout=WAIT)

        def own_task() -> str:
            together.wait()
            return agent.task

        def reply(messages):
            first = len(messages) == 2
            return code(f"mine = {messages[1].text[6:]!r}" if first else "final_answer((mine, own_task()))")

        with CodeAgent([own_task], ScriptedModel(reply), verbosity_level=-1) as agent:
            yield agent

    def test_threads(self, agent):
        def run(task):
            return agent.run(task), agent.memory.steps[0].task, len(actions(agent))

        tasks = [f"t{n}" for n in range(self.COUNT)]
        with ThreadPoolExecutor(self.COUNT) as pool:
            assert list(pool.map(run, tasks)) == [((task, task), task, 2) for task in tasks]

    def test_tasks(self, agent):
        async def run(task):
            return await agent.arun(task), agent.memory.steps[0].task

        async def main():
            return await asyncio.gather(*map(run, tasks))

        tasks = [f"t{n}" for n in range(self.COUNT)]
        assert asyncio.run(main()) == [((task, task), task) for task in tasks]


def test_a_copy_has_its_own_conversation():
    agent = json_agent(lambda messages: answer(len(messages)))
    agent.run("one")
    assert copy.copy(agent).run("two", reset=False) == 2


def test_one_conversation_cannot_have_two_runs_at_once():
    agent = json_agent(lambda messages: answer(1))
    stream = agent.run("one", stream=True)
    next(stream)
    with pytest.raises(ConfigurationError, match="in use"):
        agent.run("two", reset=False)
    assert list(stream)[-1].output == 1


def test_each_runs_executor_is_cleaned_up_when_the_next_replaces_it(driver):
    cleaned = []

    class Tracked(LocalPythonExecutor):
        def cleanup(self):
            cleaned.append(self)
            super().cleanup()

    class Agent(CodeAgent):
        def create_python_executor(self):
            return Tracked([])

    with Agent([], ScriptedModel([code("1 / 0"), code("final_answer(1)")] * 2), verbosity_level=-1) as agent:
        agent.run("one")
        first = agent.python_executor
        driver.run(agent, "two")
        second = agent.python_executor
        assert cleaned == [first]
    assert cleaned == [first, second]


def test_a_given_executor_is_reset_between_runs_and_left_to_its_owner(driver):
    with LocalPythonExecutor([]) as executor:
        with code_agent(["x = 1\nfinal_answer(x)", "y = 2\nfinal_answer('x' in dir())"], executor=executor) as agent:
            driver.run(agent)
            assert driver.run(agent) is False
        assert executor("y").output == 2


def test_copies_of_an_agent_do_not_share_variables_through_one_executor(driver):
    with LocalPythonExecutor() as executor:
        agent = code_agent(["secret = 1\nfinal_answer(0)", "final_answer('secret' in dir())"], executor=executor)
        driver.run(copy.copy(agent))
        assert driver.run(copy.copy(agent)) is False


def test_cleaning_up_a_copy_leaves_the_shared_helpers_at_work(driver):
    def another_visitor_leaves() -> None:
        """Clean up another copy."""
        copy.copy(manager).cleanup()

    blocks = ["x = 7", "another_visitor_leaves()", "final_answer(x)"]
    helper = code_agent(blocks, [another_visitor_leaves], name="helper", description="Helps.")
    manager = code_agent(["final_answer(helper('Go.'))"], managed_agents=[helper])
    assert driver.run(copy.copy(manager)).endswith("7")
