"""What a plugin can keep, record and define for itself."""

import functools
import inspect
import json
from dataclasses import dataclass

import pytest
from core_helpers import Recorder, add, answer, code_agent, json_agent, plugin
from PIL import Image

from ferrule import (
    ActionStep,
    BaseAgent,
    ConfigurationError,
    ModelError,
    SQLStore,
    StoreError,
    ToolCallingAgent,
    hookspec,
)
from ferrule.events import ActionOutput
from ferrule.flow import Call
from ferrule.stores import RecordData
from ferrule.testing import ScriptedModel, tool_call

ADD = tool_call("add", a=1, b=2)


def count_calls(call, run):
    yield call
    run.plugin_state("counter").setdefault("calls", []).append(call.tool.name)
    return len(run.plugin_state("counter")["calls"])


class TestPluginState:
    def test_it_survives_a_resume_and_belongs_to_one_run(self, driver, store):
        options = {"plugins": [plugin(wrap_tool_call=count_calls)], "store": store}
        with pytest.raises(ModelError):
            driver.run(code_agent(["add(1, 1), add(1, 1)"], **options), run_id="r")
        assert driver.resume(code_agent(["final_answer(add(1, 1))"], **options), "r") == 3
        assert driver.run(code_agent(["final_answer(add(1, 1))"], **options)) == 1

    @pytest.mark.parametrize("stored", [False, True])
    def test_sub_agents_and_later_tasks_share_it(self, driver, store, stored):
        clerk = json_agent([ADD, answer(0)], name="clerk", description="Adds.")
        options = {"plugins": [plugin(wrap_tool_call=count_calls)], "store": store if stored else None}
        agent = code_agent(
            ["final_answer(clerk('Add.'))", "final_answer(add(1, 1))"], managed_agents=[clerk], **options
        )
        driver.run(agent, run_id="r")
        assert driver.run(agent, reset=False, run_id="r") == 2

    def test_a_change_after_a_step_is_stored_before_the_next_request(self, driver, store):
        def count_steps(event, run):
            if isinstance(event, ActionStep):
                run.plugin_state("steps")["last"] = event.step_number

        def last_record(_):
            return answer(SQLStore(store).read("r")[-1].data)

        agent = json_agent([ADD, last_record], plugins=[plugin(on_event=count_steps)], store=store)
        assert driver.run(agent, run_id="r") == {"plugin_state": {"steps": '{"last": 1}'}}

    @pytest.mark.parametrize("value", [{1}, (1,), {1: 2}, "x" * 1_000_000], ids=["set", "tuple", "key", "large"])
    def test_what_would_not_come_back_is_refused_and_costs_no_result(self, driver, store, value):
        def keep(call, run):
            run.plugin_state("mine")["value"] = value
            return (yield call)

        with pytest.raises(StoreError, match="'mine' cannot be stored"):
            driver.run(json_agent([ADD], plugins=[plugin(wrap_tool_call=keep)], store=store), run_id="r")
        assert SQLStore(store).read("r")[-1].data["value"] == 3


@dataclass
class Draw(RecordData):
    kind = "draw"
    number: int


def test_work_is_done_once_across_a_resume(driver, store):
    numbers = iter(range(1, 10))

    class Lottery(BaseAgent):
        def solve(self, run):
            plain = yield from run.once("plain", Call(next, numbers))
            typed = yield from run.once("typed", Call(lambda: Draw(next(numbers))), Draw)
            if run.recorded("typed", Draw) is None:
                raise ModelError("Down.")
            return [plain, typed]

    with pytest.raises(ModelError):
        driver.run(Lottery(store=store), run_id="r")
    assert (driver.resume(Lottery(store=store), "r"), next(numbers)) == ([1, Draw(2)], 3)


class TestOwnHooks:
    class Specs:
        @staticmethod
        @hookspec
        def rate_call(name, run):
            """Give a call a score."""

    def rater(self, hook="rate_call"):
        def rate(call, run):
            return (yield from run.call_hook(hook, name=call.tool.name))

        return plugin(register_hookspecs=lambda: self.Specs, wrap_tool_call=rate)

    def test_other_plugins_implement_them_wherever_they_are_listed(self, driver):
        async def later(name):
            return name.upper()

        plugins = [plugin(rate_call=lambda name: len(name)), self.rater(), plugin(rate_call=later)]
        assert driver.run(code_agent(["final_answer(add(1, 2))"], plugins=plugins)) == [3, "ADD"]

    def test_a_wrong_name_or_argument_is_refused(self, driver):
        with pytest.raises(ConfigurationError, match="nmae"):
            json_agent([], plugins=[self.rater(), plugin(rate_call=lambda nmae: 1)])
        with pytest.raises(ConfigurationError, match="unknown hook 'rate_call'"):
            json_agent([], plugins=[plugin(rate_call=lambda name: 1)])
        with pytest.raises(ConfigurationError, match="Did you mean 'rate_call'"):
            driver.run(json_agent([ADD], plugins=[self.rater("rate_cal")]))


def test_every_event_becomes_strict_json_without_keys(driver):
    def odd() -> object:
        return {"picture": Image.new("L", (1, 1)), "ratio": float("nan"), (1, 2): {3}}

    def add_key(request):
        request.options["api_key"] = "key-of-the-request"

    clerk = code_agent(["1 / 0", "final_answer(odd())"], [odd], name="clerk", description="Looks.")
    replies, recorder = ["Plan.", tool_call("clerk", task="Look."), answer(1)], Recorder()
    options = {"plugins": [recorder, plugin(prepare_request=add_key)], "planning_interval": 9, "stream_outputs": True}
    driver.run(json_agent(replies, managed_agents=[clerk], **options), run_id="r")

    dicts = [event.to_dict() for event in recorder.events]
    assert json.loads(text := json.dumps(dicts, allow_nan=False)) == dicts
    assert ("key-of" in text, " object at 0x" in text, "model_input_messages" in text) == (False, False, False)
    assert [(each["type"], each["run_id"]) for each in dicts] == [
        (type(each).__name__, "r") for each in recorder.events
    ]
    failed, finished = (each for each in dicts if each["type"] == "CodeFinished")
    assert (failed["path"], failed["error"]["type"]) == (["clerk"], "InterpreterError")
    output = finished["output"]["output"]
    assert (output["picture"][:22], output["ratio"], output["(1, 2)"]) == ("data:image/png;base64,", None, [3])


def test_a_run_writes_nothing_to_its_agent(driver):
    clerk = json_agent([answer(1)], name="clerk", description="Helps.")
    agent = json_agent([tool_call("clerk", task="Help."), answer(1)], managed_agents=[clerk], plugins=[Recorder()])
    assert clerk.system_prompt  # fills a cache
    before = dict(vars(clerk))
    driver.run(agent)
    assert [name for name, value in vars(clerk).items() if before.get(name) is not value] == []


@pytest.mark.parametrize("way", ["subclass", "patch"])
def test_an_override_that_wraps_the_original_is_called(driver, monkeypatch, way):
    original, names = ToolCallingAgent.execute_tool_call, []

    @functools.wraps(original)
    def audited(self, name, arguments):
        names.append(name)
        return original(self, name, arguments)

    kind = type("Audited", (ToolCallingAgent,), {"execute_tool_call": audited} if way == "subclass" else {})
    if way == "patch":
        monkeypatch.setattr(ToolCallingAgent, "execute_tool_call", audited)
    driver.run(kind([add], ScriptedModel([ADD, answer(3)]), verbosity_level=-1))
    assert names == ["add", "final_answer"]


@pytest.mark.parametrize("method", ["arun", "astream"])
def test_the_async_methods_show_the_parameters_of_run(method):
    wanted = inspect.signature(BaseAgent.run).parameters.keys() - {"stream"}
    assert wanted <= inspect.signature(getattr(BaseAgent, method)).parameters.keys()


def test_a_misspelt_option_is_named():
    with pytest.raises(TypeError, match=r"no option 'max_step'\. Did you mean 'max_steps'"):
        json_agent([]).astream("task", max_step=3)


def test_an_event_as_json_keeps_every_row_and_label_of_a_table():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"n": pd.array([*range(99), None], dtype="Int64")}, index=[f"r{n}" for n in range(100)])
    whole, column = ActionOutput([frame, frame.n], True).to_dict()["output"]
    assert whole == {"index": list(frame.index), "columns": ["n"], "data": [[n] for n in (*range(99), None)]}
    assert column == {"name": "n", "index": list(frame.index), "data": [*range(99), None]}

    pl = pytest.importorskip("polars")
    whole, column = ActionOutput([frame := pl.DataFrame({"n": range(100)}), frame["n"]], True).to_dict()["output"]
    assert whole == {"columns": ["n"], "data": [[n] for n in range(100)]}
    assert column == {"name": "n", "data": list(range(100))}
