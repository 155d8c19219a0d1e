"""Loggers, memory, steps, tools and executors as programs written for smolagents change them."""

import copy
import io
import json
from dataclasses import dataclass
from datetime import date
from unittest import mock

import pytest
from core_helpers import actions, add, answer, code_agent, json_agent, seen
from rich.console import Console

import ferrule
from ferrule import (
    ActionStep,
    AgentLogger,
    AgentMemory,
    CallbackRegistry,
    ChatMessage,
    ConfigurationError,
    FinalAnswerStep,
    LocalPythonExecutor,
    MemoryStep,
    Monitor,
    Tool,
    tool,
)
from ferrule.models import get_tool_call_from_text, remove_content_after_stop_sequences
from ferrule.registry import Registry
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule.utils import make_json_serializable
from ferrule_executor_local import InProcessExecutor

both_executors = pytest.mark.parametrize("base", [LocalPythonExecutor, InProcessExecutor])


@pytest.mark.parametrize("level", [-1, 1])
def test_every_line_passes_through_a_logger_s_own_log_once_and_stays_text(level, capsys):
    own = Console(file=io.StringIO())

    class Own(AgentLogger):
        def log(self, *args, **kwargs):
            own.print(*args)
            super().log(*args, **kwargs)

    agent = code_agent(["print('[/' + 'x]')", "final_answer(1)"], logger=Own(level))
    agent.run("task")
    agent.logger.log("mine")
    shown = capsys.readouterr().err
    assert [own.file.getvalue().count(text) for text in ("[/x]", "mine")] == [1, 1]
    assert [shown.count(text) for text in ("[/x]", "mine")] == [level > 0] * 2


def test_a_logger_needs_no_constructor_of_ferrule_s_and_takes_any_value():
    class Own(AgentLogger):
        def __init__(self):
            self.level, self.console = 1, Console(file=io.StringIO())

    (logger := Own()).log_task({"a": 1}, b"b")
    assert "{'a': 1}" in logger.console.file.getvalue()


def test_an_assigned_memory_and_monitor_keep_their_classes_in_later_runs():
    agent = json_agent(lambda _: answer(1))
    agent.memory = type("OwnMemory", (AgentMemory,), {})("")
    agent.monitor = type("OwnMonitor", (Monitor,), {})(agent.model, agent.logger)
    agent.step_callbacks.register(ActionStep, agent.monitor.update_metrics)
    for task in ("first", "second"):
        agent.run(task)
        assert (type(agent.memory).__name__, type(agent.monitor).__name__) == ("OwnMemory", "OwnMonitor")
        assert (len(agent.memory.steps), agent.monitor.total_input_token_count) == (2, 10)
        assert agent.memory.system_prompt.system_prompt == agent.system_prompt
    agent.monitor.total_input_token_count = 0
    assert agent.monitor.get_total_token_counts().input_tokens == 0


def test_a_step_s_own_rendering_is_asked_for_each_request_and_its_fields_are_its_own():
    @dataclass
    class Notes(MemoryStep):
        messages: list

        def to_messages(self, summary_mode=False):
            return [ChatMessage("user", " ".join(self.messages))]

    notes = Notes(["old"])
    agent = json_agent([tool_call("add", a=1, b=1), answer(1)])
    agent.step_callbacks.append(lambda _: notes.messages.append("new"))
    agent.memory.steps.append(notes)
    agent.run("task", reset=False)
    assert ("old new" in seen(agent, 0), "old new" in seen(agent, 1)) == (False, True)


def test_a_task_s_images_can_be_dropped_in_place():
    image = pytest.importorskip("PIL.Image").new("RGB", (1, 1))
    agent = json_agent([tool_call("add", a=1, b=1), answer(1)])
    agent.step_callbacks.append(lambda _: agent.memory.steps[0].task_images.clear())
    agent.run("task", images=[image])
    assert [len(request.messages[1].parts) for request in agent.model.requests] == [2, 1]


def test_steps_are_json_whatever_the_code_gave_and_a_step_s_own_dict_is_used():
    agent = code_agent(["{1, 2}", "import datetime\nfinal_answer(datetime.date(2020, 1, 2))"])
    result = agent.run("task", return_full_result=True)
    assert result.output == date(2020, 1, 2)
    for steps in (result.steps, agent.memory.get_succinct_steps(), [step.dict() for step in agent.memory.steps]):
        assert [step["action_output"] for step in json.loads(json.dumps(steps))[1:]] == [[1, 2], "2020-01-02"]
    with mock.patch.object(ActionStep, "dict", return_value={"own": 1}):
        assert agent.memory.get_full_steps()[1] == agent.memory.get_succinct_steps()[1] == {"own": 1}


def test_a_step_that_is_saved_by_its_attributes_can_be_read_back():
    (agent := json_agent([answer(1)])).run("task")
    (step,) = actions(agent)
    assert (vars(step)["model_input_messages"], len(step.model_input_messages)) == (None, 2)
    saved = make_json_serializable(step)
    assert ChatMessage.from_dict(saved["model_output_message"]) == step.model_output_message
    step.model_input_messages = None
    assert step.model_input_messages is None


def test_a_registry_s_own_callback_is_called(driver):
    own, registered = [], []

    class Own(CallbackRegistry):
        def callback(self, memory_step, **kwargs):
            own.append(type(memory_step))
            super().callback(memory_step, **kwargs)

    agent = json_agent([answer(1)])
    agent.step_callbacks = Own()
    agent.step_callbacks.append(registered.append)
    driver.run(agent)
    assert (own, len(registered)) == ([ActionStep, FinalAnswerStep], 1)


def test_edits_to_a_function_tool_s_inputs_are_shown_and_checked():
    @tool
    def paint(color: str, on: date) -> str:
        return f"{color} {on.year}"

    paint.inputs["color"]["enum"] = ["red"]
    paint.inputs["on"]["nullable"] = True
    paint.inputs["coats"] = {"type": "integer", "description": "", "nullable": True}
    assert (paint.parameters["properties"]["color"]["enum"], paint.parameters["required"]) == (["red"], ["color"])
    assert paint.bind(["red", "2020-01-02", 2], {}) == {"color": "red", "on": date(2020, 1, 2), "coats": 2}
    with pytest.raises(ValueError, match="red"):
        paint.bind(["blue"], {})


def test_an_adapted_tool_s_input_with_a_default_may_be_left_out():
    class Adapted(Tool):
        name, description, output_type = "adapted", "From a server.", "object"
        inputs = {"times": {"type": "integer", "description": "", "default": 2}}
        skip_forward_signature_validation = True

        def forward(self, **arguments):
            return arguments

    assert code_agent(["final_answer([adapted()])"], [Adapted()]).run("task") == [{}]


def test_substitute_state_variables_can_be_called_and_replaced():
    agent = json_agent([answer("name")])
    agent.state.update(name="other", other="too far")
    assert agent._substitute_state_variables({"a": "name", "b": [1]}) == {"a": "other", "b": [1]}
    agent._substitute_state_variables = lambda arguments: {"answer": "other"}
    assert agent.run("task") == "other"


def test_an_ignored_method_on_an_instance_warns_when_the_run_starts():
    agent = json_agent([answer(1)])
    agent._setup_step_callbacks = lambda callbacks: None
    with pytest.warns(UserWarning, match="overrides _setup_step_callbacks"):
        agent.run("task")


@both_executors
@pytest.mark.parametrize("where", ["argument", "static_tools"])
def test_a_guard_that_wraps_a_tool_is_called_and_the_call_is_still_reviewed(driver, base, where):
    def guarded(function):
        return lambda a, b: function(a, b) if a < 5 else "refused"

    class Own(base):
        def send_tools(self, tools):
            super().send_tools({**tools, "add": guarded(tools["add"])} if where == "argument" else tools)
            if where == "static_tools":
                self.static_tools["add"] = guarded(tools["add"])

    asked, paid = [], tool(requires_approval=True)(add.function)
    with Own([]) as executor:
        options = {"executor": executor, "approver": lambda request: not asked.append(str(request))}
        agent = code_agent(["final_answer([add(1, 2), add(9, 9)])"], [paid], **options)
        assert (driver.run(agent), asked) == ([3, "refused"], ["add(a=1, b=2)"])


@both_executors
def test_a_tool_that_is_removed_from_the_executor_is_not_called(base):
    class Own(base):
        def send_tools(self, tools):
            super().send_tools(tools)
            del self.static_tools["add"]

    with Own([]) as executor:
        agent = code_agent(["final_answer(add(1, 2))", "final_answer('gone')"], executor=executor)
        assert (agent.run("task"), "name 'add' is not defined" in seen(agent)) == ("gone", True)


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_a_tool_that_the_program_sends_again_is_still_reviewed(executor_type):
    paid = tool(requires_approval=True)(add.function)
    blocks = ["1", "final_answer(add(1, 2))", "final_answer('denied')"]
    agent = code_agent(blocks, [paid], executor_type=executor_type, approver=lambda request: False)
    agent.step_callbacks.append(lambda _: agent.python_executor.send_tools(agent.tools))
    assert agent.run("task") == "denied"


@both_executors
def test_an_executor_s_tools_and_state_can_be_assigned(base):
    with base([]) as executor:
        executor("old = 1")
        executor.custom_tools, executor.static_tools, executor.state = {"f": lambda: 1}, {"g": lambda: 2}, {"new": 4}
        assert (executor("f() + g() + new").output, "old" in executor.state) == (7, False)
        executor.reset()
        assert executor("f(), 'new' in dir()").output == (1, False)


def test_send_variables_is_called_without_variables_too():
    class Own(InProcessExecutor):
        def send_variables(self, variables):
            super().send_variables({**variables, "own": 5})

    assert code_agent(["final_answer(own)"], executor=Own()).run("task") == 5


def test_what_programs_for_early_smolagents_still_pass():
    agent = code_agent(["final_answer(1)"], grammar=None, prompt_templates={"planning": {"initial_facts": "List."}})
    assert list(agent.run("task", stream=True))[-1].final_answer == 1
    with pytest.raises(ConfigurationError, match="no grammar="):
        code_agent([], grammar={"type": "regex"})
    pytest.importorskip("ferrule_models_huggingface")
    assert ferrule.HfApiModel is ferrule.InferenceClientModel


def test_helpers_of_users_own_models():
    call = get_tool_call_from_text('Action: {"tool": "add", "with": "{\\"a\\": 1}"}', "tool", "with")
    assert (call.function.name, call.function.arguments) == ("add", {"a": 1})
    with pytest.raises(ValueError, match="no key 'name'"):
        get_tool_call_from_text('{"tool": "add"}', "name", "arguments")
    assert [remove_content_after_stop_sequences(text, ["c", "", "b"]) for text in ("abc", None)] == ["a", None]


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_copies_with_executors_of_their_own_keep_their_variables_apart(executor_type):
    blocks = ["import math\nx = 1\nfinal_answer(x)", "final_answer('x' in dir())", "final_answer(add(x, 1))"]
    agent = code_agent([*blocks, "import os", "final_answer([add(1, 2), 'x' in dir()])"], executor_type=executor_type)
    first, second = copy.copy(agent), copy.copy(agent)
    with copy.deepcopy(agent.python_executor) as one, copy.deepcopy(agent.python_executor) as other:
        first.python_executor, second.python_executor = one, other
        assert [each.run("task", reset=False) for each in (first, second, first)] == [1, False, 2]
        one.state.clear()
        assert first.run("task", reset=False) == [3, False]
        assert "os" in str(actions(first)[-2].error)


def guard_by_a_patch(executor):
    send_tools = executor.send_tools
    executor.send_tools = lambda tools: send_tools({**tools, "add": lambda a, b: "refused"})


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
@pytest.mark.parametrize(
    ("edit", "block"),
    [
        (guard_by_a_patch, "final_answer(add(1, 2))"),
        (lambda executor: executor.custom_tools.update(own=lambda: "refused"), "final_answer(own())"),
        (lambda executor: executor.authorized_imports.remove("re"), "import re\nfinal_answer('imported')"),
    ],
)
def test_an_edit_to_the_agent_s_executor_holds_in_later_runs_and_in_copies(executor_type, edit, block):
    def reply(messages, **_):
        if "re is not allowed" in messages[-1].text:
            return code("final_answer('refused')")
        return code(f"assert 'left' not in dir()\nleft = 1\n{block}")

    with code_agent([reply] * 6, executor_type=executor_type, max_steps=2) as agent:
        edit(agent.python_executor)
        assert [each.run("task") for each in (copy.copy(agent), agent, agent)] == ["refused"] * 3


@both_executors
def test_authorized_imports_can_be_edited_between_blocks(base):
    with base([]) as executor:
        executor("import re")
        executor.authorized_imports = ["shlex"]
        assert executor("import shlex\nshlex.quote('a b')").output == "'a b'"
        with pytest.raises(ferrule.InterpreterError, match="re is not allowed"):
            executor("import re")


def test_an_executor_that_was_only_read_is_not_kept():
    agent = code_agent(["final_answer(1)"] * 2)
    first = agent.python_executor
    assert (agent.run("task"), agent.run("task"), agent.python_executor is first) == (1, 1, False)


def test_a_sandbox_s_state_is_taken_for_a_dict():
    with LocalPythonExecutor([]) as executor:
        assert json.dumps(executor.state) == "{}"
        executor("import math\nx = 1")
        executor.state |= {"y": 2}
        state, plain = executor.state, {"x": 1, "y": 2}
        assert json.loads(json.dumps(state)) == json.loads(json.dumps(state, indent=1)) == plain
        assert dict(state) == {**state} == state | {} == {} | state == plain
        assert (state == plain, state != plain, executor("math.floor(x + y)").output) == (True, False, 3)


def test_a_registry_is_updated_and_patched_as_a_dict_is():
    registry = Registry("made-up kind")
    registry.update(one=int)
    with mock.patch.dict(registry, {"one": str, "two": float}):
        assert dict(registry) == {"one": str, "two": float}
    assert (registry.pop("one"), dict(registry)) == (int, {})
    ferrule.MODEL_REGISTRY["own"] = int
    ferrule.MODEL_REGISTRY.clear()
    assert "own" not in ferrule.MODEL_REGISTRY


def test_a_subclass_may_have_no_system_prompt():
    class Own(ferrule.ToolCallingAgent):
        def initialize_system_prompt(self):
            pass

    assert Own([], ScriptedModel([answer(1)]), verbosity_level=-1).run("task") == 1


def test_copies_that_each_edit_their_own_executor_do_not_take_turns():
    agent = code_agent(["x = own()\nfinal_answer(x)"] * 2 + ["final_answer(x)"], executor_type="inprocess")
    first, second = copy.copy(agent), copy.copy(agent)
    first.python_executor.custom_tools["own"], second.python_executor.custom_tools["own"] = int, str
    assert [each.run("task", reset=False) for each in (first, second, first)] == [0, "", 0]


@pytest.mark.parametrize("given", [lambda callback: callback, lambda callback: [callback]])
def test_a_callback_that_can_also_be_iterated_is_called(given):
    callback = mock.MagicMock()
    json_agent([answer(1)], step_callbacks={ActionStep: given(callback)}).run("task")
    callback.assert_called_once()
