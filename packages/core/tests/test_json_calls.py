"""JSON calls and managed agents."""

import contextvars
import sqlite3
import threading

import pytest
from core_helpers import WAIT, actions, add, answer, code_agent, json_agent, seen
from PIL import Image

from ferrule import ActionStep, FinalAnswerStep, MessageRole, ModelAccessError, TokenUsage, tool
from ferrule.testing import tool_call


def with_id(call, call_id):
    call.id = call_id
    return call


def test_calls_run_side_by_side(driver):
    together = threading.Barrier(3, timeout=WAIT)

    def meet(n: int) -> int:
        together.wait()
        return n

    agent = json_agent([[tool_call("meet", n=n) for n in (7, 8, 9)], answer(0)], [meet])
    driver.run(agent)
    assert actions(agent)[0].call_results == ["7", "8", "9"]


def test_max_tool_threads_is_a_limit(driver):
    pair, running, most = threading.Barrier(2, timeout=WAIT), set(), []

    def work(n: int) -> None:
        running.add(n)
        pair.wait()
        most.append(len(running))
        pair.wait()
        running.discard(n)

    driver.run(json_agent([[tool_call("work", n=n) for n in range(6)], answer(0)], [work], max_tool_threads=2))
    assert most == [2] * 6


def test_native_calls_go_back_as_native_even_with_one_id_and_a_failure(driver):
    calls = [with_id(tool_call("add", a=1, b=2), "x"), with_id(tool_call("add", a=1), "x"), tool_call("nope")]
    agent = json_agent([calls, answer(0)])
    driver.run(agent)
    said, *results = agent.model.requests[-1].messages[2:]
    ids = [call.id for call in said.tool_calls]
    assert len(set(ids)) == 3
    assert [(result.role, result.tool_call_id) for result in results] == [(MessageRole.TOOL_RESPONSE, i) for i in ids]
    assert results[0].text == "3"
    assert "b is missing" in results[1].text
    assert "no tool 'nope'" in results[2].text


def test_a_failure_does_not_hide_the_other_result_in_text_calls(driver):
    def fail() -> None:
        raise OSError("disk on fire")

    agent = json_agent(
        ['{"name": "fail", "arguments": {}} {"name": "add", "arguments": {"a": 40, "b": 2}}', answer(0)], [fail, add]
    )
    driver.run(agent)
    assert "42" in seen(agent)
    assert "OSError: disk on fire" in seen(agent)


def test_an_answer_beside_other_calls_waits_for_their_results(driver):
    agent = json_agent([[tool_call("add", a=1, b=2), answer("guess")], answer("known")])
    assert driver.run(agent) == "known"


def test_variables_and_images_are_passed_by_name(driver):
    def paint(width: int) -> Image.Image:
        return Image.new("RGB", (width, 1))

    agent = json_agent([tool_call("paint", width="size"), answer("image_1_1.png")], [paint])
    assert driver.run(agent, additional_args={"size": 5}).size == (5, 1)
    assert "image_1_1.png" in seen(agent)


def test_only_the_latest_shown_images_stay_in_view(driver):
    @tool
    def shoot(width: int) -> Image.Image:
        return Image.new("RGB", (width, 1))

    shoot.shown_images = 2
    agent = json_agent([*(tool_call("shoot", width=n) for n in (1, 2, 3)), answer(0)], [shoot])
    driver.run(agent)
    parts = [part for message in agent.model.requests[-1].messages for part in message.parts]
    assert [part["image"].width for part in parts if part["type"] == "image"] == [2, 3]


@pytest.mark.parametrize(
    "make",
    [
        lambda tools: json_agent([tool_call("count"), answer(0)], tools),
        lambda tools: code_agent(["print(count())", "final_answer(0)"], tools),
    ],
)
def test_a_lone_call_runs_on_the_callers_thread(make):
    database = sqlite3.connect(":memory:")

    def count() -> int:
        return database.execute("select 77").fetchone()[0]

    agent = make([count])
    agent.run("task")
    assert actions(agent)[0].observations == "77"
    database.close()


def test_tools_see_the_callers_context_variables(driver):
    user = contextvars.ContextVar("user")
    user.set("me")

    def who() -> str:
        return user.get()

    async def who_async() -> str:
        return user.get()

    agent = json_agent([[tool_call("who"), tool_call("who_async")], tool_call("who"), answer(0)], [who, who_async])
    driver.run(agent)
    assert [step.call_results for step in actions(agent)[:2]] == [["me", "me"], ["me"]]


def test_a_tools_exception_keeps_its_type_in_code(driver):
    def find(key: str) -> str:
        raise KeyError(key)

    agent = code_agent(["try:\n    find('k')\nexcept KeyError:\n    final_answer('caught')"], [find])
    assert driver.run(agent) == "caught"


class TestManagedAgents:
    def nested(self):
        leaf = json_agent([tool_call("add", a=1, b=2), answer("three")], name="leaf", description="Adds.")
        middle = code_agent(["final_answer(leaf('add'))"], name="middle", description="Asks.", managed_agents=[leaf])
        return json_agent([tool_call("middle", task="ask"), answer("done")], managed_agents=[middle])

    def test_tokens_count_in_the_managers_total(self, driver):
        manager = self.nested()
        result = driver.run(manager, return_full_result=True)
        assert "three" in seen(manager)
        assert result.token_usage == manager.monitor.get_total_token_counts() == TokenUsage(50, 25)

    def test_steps_appear_once_in_the_managers_stream(self, driver):
        events = driver.stream(self.nested())
        steps = [(event.path, event.step_number) for event in events if isinstance(event, ActionStep)]
        assert steps == [(("middle", "leaf"), 1), (("middle", "leaf"), 2), (("middle",), 1), ((), 1), ((), 2)]
        assert [event for event in events if isinstance(event, FinalAnswerStep)] == [events[-1]]

    def test_parallel_calls_keep_their_own_tasks(self, driver):
        together = threading.Barrier(2, timeout=WAIT)

        def echo(messages):
            together.wait()
            return answer(messages[1].text.splitlines()[0])

        helper = json_agent(echo, name="helper", description="Echoes.")
        manager = json_agent(
            [[tool_call("helper", task=t) for t in ("red", "blue")], answer(0)], managed_agents=[helper]
        )
        driver.run(manager)
        assert [result.split()[-1] for result in actions(manager)[0].call_results] == ["red", "blue"]

    def test_a_run_summary_shows_the_work(self, driver):
        helper = json_agent(
            [tool_call("add", a=500, b=55), answer("ok")], name="helper", description="d", provide_run_summary=True
        )
        manager = code_agent(
            ["print(helper(task='go', additional_args={'n': 1}))", "final_answer(0)"], managed_agents=[helper]
        )
        driver.run(manager)
        assert "555" in seen(manager)
        assert "n: 1" in seen(helper)

    def test_a_helpers_failure_is_a_result_but_a_rejected_key_is_not(self, driver):
        def manager_of(error):
            helper = json_agent([error], name="helper", description="d")
            return json_agent([tool_call("helper", task="t"), answer("went on")], managed_agents=[helper])

        assert driver.run(manager_of(RuntimeError("x"))) == "went on"
        with pytest.raises(ModelAccessError):
            driver.run(manager_of(ModelAccessError("bad key")))

    def test_a_helper_can_be_called_directly(self):
        assert json_agent([answer(5)], name="helper", description="d")("task") == "helper answered:\n5"
