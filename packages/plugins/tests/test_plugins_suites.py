"""ToolConformance and HookConformance pass good plugins, and fail each fault that they look for."""

import inspect
from dataclasses import replace
from itertools import count

import pytest

from ferrule import Tool, Verdict, hookimpl, tool
from ferrule.errors import AgentToolExecutionError
from ferrule.messages import ChatMessage, MessageRole
from ferrule_conformance import HookConformance, ToolConformance


@tool(requires_approval=True, idempotent=True)
async def double(number: int) -> int:
    """Double it.

    Args:
        number: What.
    """
    return 2 * number


class TestGoodTools(ToolConformance):
    examples = [("double", {"number": 2}, 4), ("double", {"number": 4}, lambda result: result > 7)]

    @pytest.fixture
    def tools(self):
        return [double]


class Strict:
    @hookimpl
    def prepare_request(self, request):
        return replace(request, messages=[*request.messages, ChatMessage.of(MessageRole.USER, "Be brief.")])

    @hookimpl
    async def review_action(self, request):
        return Verdict.deny("never") if request.tool_name == "look_up" else Verdict.ask()

    @hookimpl
    def review_answer(self):
        return "Not good enough."

    @hookimpl
    def on_model_error(self):
        return ChatMessage.of(MessageRole.ASSISTANT, "Sorry.")


class TestAPluginThatRefusesEverything(HookConformance):
    @pytest.fixture
    def plugin(self):
        return Strict()


def probe(result=lambda: 1, **attributes):
    definition = {"name": "probe", "description": "Probes.", "inputs": {}, "output_type": "integer", **attributes}
    return type("Probe", (Tool,), {**definition, "forward": lambda self, **_: result()})()


def run_test(suite, name, **fixtures):
    test = getattr(suite(), f"test_{name}")
    test(**{key: fixtures[key] for key in inspect.signature(test).parameters})


def text_input(**schema):
    return {"type": "string", "description": "Text.", "nullable": True, **schema}


@pytest.mark.parametrize(
    ("test", "tools", "error"),
    [
        ("names_are_distinct", [probe(), probe()], AssertionError),
        ("tools_and_their_inputs_are_described", [probe(description=" ")], AssertionError),
        ("tools_and_their_inputs_are_described", [probe(inputs={"a": text_input(description="")})], AssertionError),
        ("schemas_are_json", [probe(inputs={"a": text_input(enum={"x"})})], TypeError),
        ("code_can_name_each_argument", [probe(inputs={"from": text_input()})], SyntaxError),
        ("every_tool_has_an_example", [probe(), probe(name="other")], AssertionError),
        ("examples_hold_in_an_agent", [probe(lambda: 2)], AssertionError),
        ("examples_hold_in_an_agent", [probe(lambda: 1 / 0)], AgentToolExecutionError),
        ("results_have_the_declared_type", [probe(output_type="string")], AssertionError),
        ("standard_output_is_left_to_the_answer", [probe(lambda: print("hello"))], AssertionError),
        (
            "calls_work_on_threads_and_idempotent_ones_repeat",
            [probe(count(1).__next__, idempotent=True)],
            AssertionError,
        ),
    ],
)
def test_a_faulty_tool_fails(test, tools, error, capfd):
    fixtures = {"calls": [("probe", {}, 1)], "asynchronous": False, "capfd": capfd}
    run_test(ToolConformance, test, tools=[probe()], **fixtures)
    with pytest.raises(error):
        run_test(ToolConformance, test, tools=tools, **fixtures)


def edit_in_place(self, request):
    request.messages[0].content = "Edited."


EVENTFUL = "no_hook_fails_in_an_eventful_run"


@pytest.mark.filterwarnings("error:The plugin")
@pytest.mark.parametrize(
    ("test", "hook", "function", "error"),
    [
        (EVENTFUL, "on_event", lambda self, event: event.span, RuntimeWarning),
        (EVENTFUL, "review_action", lambda self, request: bool(request.arguments["topic"]), AssertionError),
        (EVENTFUL, "review_answer", lambda self, answer: bool(answer.strip()), AssertionError),
        (EVENTFUL, "prepare_request", lambda self, request: request.messages, AssertionError),
        (EVENTFUL, "prepare_observation", lambda self, observation: observation.split(), AssertionError),
        ("messages_are_replaced_and_never_edited", "prepare_request", edit_in_place, AssertionError),
        ("a_model_failure_is_recovered_from_or_passed_on", "on_model_error", lambda self: "Sorry.", Exception),
        ("standard_output_is_left_to_the_answer", "on_event", lambda self: print("hello"), AssertionError),
    ],
)
def test_a_faulty_hook_fails(test, hook, function, error, capfd):
    plugin = type("Faulty", (), {hook: hookimpl(function)})()
    with pytest.raises(error):
        run_test(HookConformance, test, plugin=plugin, asynchronous=False, streaming=False, capfd=capfd)
