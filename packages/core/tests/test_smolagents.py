"""Subclasses and habits of programs written for smolagents."""

import copy
import dataclasses
import json
import pickle
import sqlite3
import threading
import time
import warnings

import pytest
from core_helpers import WAIT, actions, add, answer, code_agent, json_agent, seen

from ferrule import (
    ActionStep,
    AgentError,
    AgentInterrupted,
    ChatMessage,
    CodeAgent,
    CodeOutput,
    ConfigurationError,
    FinalAnswerStep,
    LocalPythonExecutor,
    Model,
    PlanningStep,
    PythonExecutor,
    RunPaused,
    Timing,
    Tool,
    ToolCallingAgent,
    tool,
)
from ferrule.models import MODEL_REGISTRY, load_model
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule.utils import make_json_serializable, parse_json_blob


def build(methods, replies, **options):
    model = ScriptedModel([code(each[1:]) if each.startswith("!") else each for each in replies])
    return type("Own", (CodeAgent,), methods)([add], model, verbosity_level=-1, **options)


def test_validate_final_answer_can_reject(driver):
    def validate(self, final_answer):
        CodeAgent._validate_final_answer(self, final_answer)
        if final_answer == 2:
            raise AgentError("Not two.", self.logger)

    replies = [f"!final_answer({n})" for n in (1, 2, 3)]
    agent = build({"_validate_final_answer": validate}, replies, final_answer_checks=[lambda answer, _: answer > 1])
    assert (driver.run(agent), "Not two." in seen(agent)) == (3, True)


def test_finalize_step_sees_each_step_and_callbacks_run_once(driver):
    own, called = [], []

    def finalize(self, memory_step):
        CodeAgent._finalize_step(self, memory_step)
        own.append(type(memory_step))

    agent = build({"_finalize_step": finalize}, ["A plan.", "!final_answer(1)"], planning_interval=2)
    agent.step_callbacks.register(ActionStep, called.append)
    driver.run(agent)
    assert (own, len(called), agent.monitor.total_input_token_count) == (
        [PlanningStep, ActionStep, FinalAnswerStep],
        1,
        20,
    )


def test_run_stream_can_wrap_the_loop_and_the_run_still_resumes(driver, store):
    def run_stream(self, task, max_steps, images=None):
        for item in CodeAgent._run_stream(self, task, max_steps, images):
            yield FinalAnswerStep(item.output + 1) if isinstance(item, FinalAnswerStep) else item

    agent = build({"_run_stream": run_stream}, ["!a = 1", "!final_answer(a)"], store=store, review_code=True)
    for go in (lambda: driver.run(agent, run_id="r"), lambda: driver.resume(agent, "r", approve=True)):
        with pytest.raises(RunPaused):
            go()
    assert driver.resume(agent, "r", approve=True) == 2


def own_loop(self, task, max_steps, images=None):
    for number in range(1, max_steps + 1):
        *_, outcome = self._step_stream(step := ActionStep(number, Timing(time.time())))
        self._finalize_step(step)
        self.memory.steps.append(step)
        yield step
        if outcome.is_final_answer:
            yield FinalAnswerStep(outcome.output)
            return


def test_run_stream_can_replace_the_loop_but_not_with_a_store(driver, store):
    replies = ["!a = add(1, 2)", "!final_answer(a)"]
    events = driver.stream(build({"_run_stream": own_loop}, replies))
    assert (sum(isinstance(each, ActionStep) for each in events), events[-1].output) == (2, 3)
    with pytest.raises(ConfigurationError, match="loop of its own"):
        driver.run(build({"_run_stream": own_loop}, replies, store=store))


def test_generate_planning_step_can_change_the_plan(driver):
    def plan(self, task, is_first_step, step):
        for item in CodeAgent._generate_planning_step(self, task, is_first_step, step):
            item.plan = f"{item.plan} First: {is_first_step}."
            yield item

    agent = build({"_generate_planning_step": plan}, ["A plan.", "!final_answer(1)"], planning_interval=3)
    driver.run(agent)
    assert "A plan. First: True." in seen(agent)


@pytest.mark.parametrize(("calls_super", "expected"), [(True, "GUESS"), (False, "none")])
def test_handle_max_steps_reached_gives_the_answer(driver, calls_super, expected):
    def give_up(self, task):
        return CodeAgent._handle_max_steps_reached(self, task).upper() if calls_super else "none"

    agent = build({"_handle_max_steps_reached": give_up}, ["!1", "guess"], max_steps=1)
    result = driver.run(agent, return_full_result=True)
    assert (result.output, result.state, len(actions(agent))) == (expected, "max_steps_error", 2)


def test_an_override_that_is_never_called_warns_once_and_names_the_hook():
    with pytest.warns(UserWarning, match="overrides tools_and_managed_agents.*provide_tools"):
        own = type("Own", (ToolCallingAgent,), {"tools_and_managed_agents": property(lambda self: [])})
    with warnings.catch_warnings(action="error"):
        type("Child", (own,), {})
        type("Saver", (Tool,), {"_write_file": lambda self: None, "forward": lambda self: self._write_file()})


class OwnModel(Model):
    def __init__(self, reply):
        super().__init__()
        self.reply = reply

    def generate(self, messages, **_):
        return ChatMessage("assistant", self.reply())


def test_a_user_s_model_runs_on_the_caller_s_thread():
    cache = sqlite3.connect(":memory:")
    model = OwnModel(lambda: cache.execute("select ?", [code("final_answer(1)")]).fetchone()[0])
    assert CodeAgent([], model, verbosity_level=-1).run("task") == 1


@pytest.mark.parametrize("in_thread", [False, True])
def test_an_interrupt_waits_for_a_user_s_model_unless_it_is_on_a_thread(in_thread):
    release, returned = threading.Event(), []

    def reply():
        agent.interrupt()
        returned.append(release.wait(WAIT if in_thread else 0))
        return code("final_answer(1)")

    agent = CodeAgent([], model := OwnModel(reply), verbosity_level=-1)
    model.generate_in_thread = in_thread
    with pytest.raises(AgentInterrupted):
        agent.run("task")
    assert bool(returned) != in_thread
    release.set()


def on_a_thread(function):
    results = []
    (thread := threading.Thread(target=lambda: results.append(function()))).start()
    thread.join()
    return results[0]


def test_state_reaches_every_thread_and_copy_with_its_later_edits_and_no_run_s_arguments():
    agent = json_agent(lambda _: answer("rate"))
    agent.state["rate"] = 3
    assert on_a_thread(lambda: agent.run("task", additional_args={"rate": 9})) == 9
    assert [on_a_thread(lambda: agent.run("task")), copy.copy(agent).run("task")] == [3, 3]
    agent.state["rate"] = 4
    assert [on_a_thread(lambda: agent.run("task")), agent.run("task")] == [4, 4]
    del agent.state["rate"]
    assert on_a_thread(lambda: agent.run("task")) == "rate"


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_a_copied_executor_has_the_options_tools_and_plain_variables(executor_type):
    agent = code_agent(["import math\nx = [1]\ndef f(): pass\nfinal_answer(0)"], executor_type=executor_type)
    agent.run("task")
    agent.python_executor.timeout_seconds = 7
    with copy.deepcopy(agent.python_executor) as twin:
        assert (twin("x.append(add(1, 2))\nx").output, twin.timeout_seconds) == ([1, 3], 7)
    assert agent.python_executor.state["x"] == [1]


def test_an_executor_its_state_and_steps_can_be_pickled_or_turned_into_json():
    agent = code_agent(["import math\nx = [1]", "final_answer(0)"], [])
    agent.run("task")
    state = agent.python_executor.state
    assert (pickle.loads(pickle.dumps(state)), dict(state.items()), [*state.values()]) == (
        {"x": [1]},
        {"x": [1]},
        [[1]],
    )
    with pickle.loads(pickle.dumps(agent.python_executor)) as twin:
        assert twin("x").output == [1]
    assert json.loads(json.dumps(dataclasses.asdict(actions(agent)[1])))["model_input_messages"][0]["role"] == "system"


def test_an_executor_of_one_s_own_gets_tools_whose_calls_are_still_reviewed():
    class Own(PythonExecutor):
        def send_tools(self, tools):
            self.tools = tools

        def send_variables(self, variables):
            pass

        def __call__(self, code_action):
            given = self.tools["pay"]
            return CodeOutput([isinstance(given, Tool), list(given.inputs), given.forward(1, 2)], "", True)

    asked = []
    pay = tool(name="pay", requires_approval=True)(add.function)
    agent = code_agent(["1"], [pay], executor=Own(), approver=lambda request: not asked.append(str(request)))
    assert (agent.run("task"), asked) == ([True, ["a", "b"], 3], ["pay(a=1, b=2)"])


def test_the_local_executor_lists_its_tools():
    with LocalPythonExecutor([]) as executor:
        code_agent(["final_answer(1)"], executor=executor).run("task")
        assert executor.static_tools["add"].name == "add"


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_code_catches_a_tool_s_exception_by_a_library_s_class_also_in_a_replay(store, executor_type):
    def parse(text: str) -> dict:
        return json.loads(text)

    block = "import json\ntry:\n    parse('[1, x')\nexcept json.JSONDecodeError as error:\n    at = error.pos"
    options = {"store": store, "executor_type": executor_type, "additional_authorized_imports": ["json"]}
    code_agent([block + "\nfinal_answer(at)"], [parse], **options).run("task", run_id="r")
    assert code_agent(["final_answer(at)"], [parse], **options).run("again", run_id="r", reset=False) == 4


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_a_silent_block_s_variables_are_named_without_their_values(executor_type):
    agent = code_agent(
        ["old = 1", "import math\nkey = 'hunter' + '2'\nn = [old]", "final_answer(0)"], executor_type=executor_type
    )
    agent.run("task")
    assert actions(agent)[1].observations == "The code ran and printed nothing. It set: key (str), n (list)."


def test_the_latest_image_goes_by_its_old_name_except_as_a_file_s_name():
    image = pytest.importorskip("PIL.Image")

    def draw(width: int) -> image.Image:
        return image.new("RGB", (width, 1))

    def save(path: str) -> str:
        return path

    replies = [
        tool_call("draw", width=1),
        tool_call("draw", width=2),
        tool_call("save", path="image.png"),
        answer("image.png"),
    ]
    agent = json_agent(replies, [draw, save])
    assert (agent.run("task").to_raw().width, actions(agent)[2].observations) == (2, "image.png")


def test_small_habits():
    MODEL_REGISTRY["own"] = Model
    assert load_model("own:id").model_id == "id"
    del MODEL_REGISTRY["own"]
    with pytest.warns(UserWarning, match="pandsa, which is not installed"):
        code_agent([], additional_authorized_imports=["pandsa.*", "json"])
    assert parse_json_blob('Action: {"a": {"b": 1}} and {more}') == ({"a": {"b": 1}}, "Action: ")
    assert make_json_serializable([Timing(1.0)])[0]["start_time"] == 1.0
