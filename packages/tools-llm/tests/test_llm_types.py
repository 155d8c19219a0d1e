import json
from dataclasses import dataclass
from textwrap import dedent

import pytest

from ferrule import CodeAgent, ToolCallingAgent
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_tools_llm import LLMTool, ask_llm

CLASSES = """
import datetime, enum
from dataclasses import dataclass, field
from typing import *

class Mood(enum.Enum):
    GOOD = "good"

@dataclass
class Person:
    name: str
    mood: Optional[Mood] = None
    tags: list[str] = field(default_factory=list)

    def greet(self):
        return "Hi " + self.name

class Row(TypedDict):
    when: datetime.date
    note: NotRequired[Annotated[str, "Why."]]

class Point(NamedTuple):
    x: float
    y: float = 0.0

@dataclass
class Node:
    children: list["Node"]

Node.__annotations__["children"] = list[Node]
"""
# The type, the reply, and the value that the code must get.
FITTING = [
    ("int", "42", "42"),
    ("int", "42.0", "42"),
    ("float", "3", "3.0"),
    ("bool", "True", "True"),
    ("str", " 42 ", "'42'"),
    ("None", "<think>Hm.</think>Plain.", "'Plain.'"),
    ("list[str]", 'Here:\n```json\n["a", "b"]\n```', "['a', 'b']"),
    ("list[str]", '["```a```"]', "['```a```']"),
    ("Literal['spam', 'ham']", "ham", "'ham'"),
    ("Literal['1', '2']", "2", "'2'"),
    ("int | None", "null", "None"),
    ("Mood | None", "good", "Mood.GOOD"),
    ("tuple[int, str]", '[1, "a"]', "(1, 'a')"),
    ("dict[str, set[int]]", '{"a": [1, 1]}', "{'a': {1}}"),
    ("dict", '{"a": [1]}', "{'a': [1]}"),
    ("list[Person]", '[{"name": "Ada", "mood": "good"}]', "[Person('Ada', Mood.GOOD, [])]"),
    ("Row", '{"when": "2026-01-02"}', "{'when': datetime.date(2026, 1, 2)}"),
    ("Person | Point", '{"x": 1}', "Point(1.0, 0.0)"),
    ("{'type': 'integer', 'minimum': 3}", "5", "5"),
    ("{'type': 'array', 'items': {'$ref': '#/$defs/n'}, '$defs': {'n': {'type': 'null'}}}", "[null]", "[None]"),
    ("{'type': 'object', 'properties': {'pattern': {'type': 'string'}}}", '{"pattern": "a"}', "{'pattern': 'a'}"),
]
UNFITTING = [
    ("int", "About 3 or 4."),
    ("int", "3.5"),
    ("int", "true"),
    ("float", "NaN"),
    ("float", "1e999"),
    ("bool", "1"),
    ("list[int]", '[1, "2"]'),
    ("Literal['spam', 'ham']", "not ham"),
    ("Person", '{"name": "Ada", "age": 3}'),
    ("Person", '{"mood": null}'),
    ("{'type': 'object', 'properties': {'a': {'type': 'integer', 'maximum': 3}}}", '{"a": 4}'),
]
REFUSED = [
    ("bytes", "cannot be"),
    ("'int'", "cannot be"),
    ("[str]", "cannot be"),
    ("dict[int, str]", "string keys"),
    ("Node", "contain itself"),
    ("{'name': 'string'}", "not a JSON Schema"),
    ("{'type': 'str'}", "not a JSON Schema"),
    ("{'type': 'string', 'pattern': '(a+)+$'}", "cannot use pattern"),
    ("{'$ref': 'other.json'}", "leads to nothing"),
    ("{'enum': list(range(9000))}", "over 20,000"),
]


def run(block, replies, executor_type="local"):
    asked = ScriptedModel(replies)
    model = ScriptedModel([code(CLASSES), code(block)])
    options = {"executor_type": executor_type, "additional_authorized_imports": ["*"], "verbosity_level": -1}
    with CodeAgent([LLMTool(asked)], model, **options) as agent:
        return agent.run("Go."), asked


def failures(kinds):
    return dedent(f"""
        said = []
        for kind in [{", ".join(kinds)}]:
            try:
                said.append(["gave", repr(llm("Q", kind))])
            except Exception as error:
                said.append(["raised", str(error)])
        final_answer(said)""")


@pytest.mark.parametrize("executor_type", ["local", "inprocess"])
def test_code_gets_values_of_its_own_types(executor_type):
    pairs = ", ".join(f"[llm('Q', output_type={kind}), {value}]" for kind, _, value in FITTING)
    block = f"final_answer([[repr(got), repr(wanted), got == wanted] for got, wanted in [{pairs}]])"
    results, asked = run(block, [reply for _, reply, _ in FITTING], executor_type)
    assert [each for each in results if each[0] != each[1] or not each[2]] == []
    assert len(results) == len(asked.requests) == len(FITTING)


def test_a_reply_that_does_not_fit_is_asked_for_again_and_then_is_an_error():
    said, asked = run(failures(kind for kind, _ in UNFITTING), [reply for _, reply in UNFITTING for _ in range(2)])
    assert [each for each in said if "did not fit output_type" not in each[1]] == []
    assert len(asked.requests) == 2 * len(UNFITTING)


def test_the_second_request_says_what_was_wrong():
    answer, asked = run("final_answer(llm('Who?', Person).greet())", ['{"name": 1}', '{"name": "Ada"}'])
    assert answer == "Hi Ada"
    assert "at $.name, 1 is not of type 'string'" in asked.requests[1].messages[0].text


def test_types_that_cannot_be_asked_for_cost_nothing():
    said, asked = run(failures(kind for kind, _ in REFUSED), [])
    assert [each for each, (_, reason) in zip(said, REFUSED, strict=True) if reason not in each[1]] == []
    assert asked.requests == []


def test_a_pydantic_model_of_the_code_runs_its_own_checks():
    pytest.importorskip("pydantic")
    block = dedent("""
        from pydantic import BaseModel, Field

        class Part(BaseModel):
            code: str = Field(pattern="^[A-Z]+$")

        class Order(BaseModel):
            parts: list[Part]

        [order] = llm("Q", list[Order])
        try:
            llm("Q", Part)
        except ValueError as error:
            final_answer([type(order.parts[0]) is Part, order.parts[0].code, "should match" in str(error)])""")
    answer, asked = run(block, ['[{"parts": [{"code": "AB"}]}]', '{"code": "ab"}'])
    assert answer == [True, "AB", True]
    assert "^[A-Z]+$" in asked.requests[0].messages[0].text


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": "array"}, "[1]"),
        (json.dumps({"type": "array"}), "[1]"),
        ({"type": "array", "items": {"$ref": "#"}}, "cannot use $ref"),
    ],
)
def test_a_tool_calling_agent_gives_a_schema(schema, expected):
    model = ScriptedModel([tool_call("llm", prompt="Q", output_type=schema), tool_call("final_answer", answer="")])
    ToolCallingAgent([LLMTool(ScriptedModel(["[1]"]))], model, verbosity_level=-1).run("Go.")
    assert expected in model.requests[-1].messages[-1].text


def test_a_tool_of_the_user_gets_its_type_too():
    @dataclass
    class Grade:
        marks: int

    def grade(essay: str) -> int:
        """Grade an essay."""
        return ask_llm(f"Grade: {essay}", Grade).marks

    model = ScriptedModel([code("final_answer(grade('Cats.'))"), '{"marks": 7}'])
    with CodeAgent([grade], model, verbosity_level=-1) as agent:
        result = agent.run("Go.", return_full_result=True)
    assert (result.output, result.token_usage.total_tokens) == (7, 30)
