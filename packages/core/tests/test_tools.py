"""Schemas, validation and definitions of tools."""

from __future__ import annotations

import copy
import datetime
import enum
import functools
import wave
from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, Optional, TypedDict

import numpy as np
import pydantic
import pytest
from PIL import Image

from ferrule import AgentAudio, AgentImage, AgentText, Tool, ToolDefinitionError, UserInputTool, tool
from ferrule.agent_types import handle_agent_output_types
from ferrule.tools import as_tools, validate_tool_arguments


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Point:
    x: float
    tags: list[str] = field(default_factory=list)


@dataclass
class Tree:
    at: Point
    children: list[Tree] = field(default_factory=list)


class Query(TypedDict):
    text: str
    limit: NotRequired[int]


class Address(pydantic.BaseModel):
    city: str


class Person(pydantic.BaseModel):
    home: Address


def taking(annotation):
    def function(value):
        return value

    function.__annotations__["value"] = annotation
    return tool(function)


POINT = {
    "type": "object",
    "properties": {"x": {"type": "number"}, "tags": {"type": "array", "items": {"type": "string"}}},
    "required": ["x"],
}


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (Optional[int], {"type": ["integer", "null"]}),  # noqa: UP045
        ("int | str", {"type": ["integer", "string"]}),
        (list[int] | str, {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "string"}]}),
        (Literal["a", "b"], {"type": "string", "enum": ["a", "b"]}),
        (Colour | None, {"type": ["string", "null"], "enum": ["red", "blue", None]}),
        (dict[str, float], {"type": "object", "additionalProperties": {"type": "number"}}),
        (Point, POINT),
        (
            Query,
            {
                "type": "object",
                "properties": {"text": {"type": "string"}, "limit": {"type": "integer"}},
                "required": ["text"],
            },
        ),
        (Annotated[int, "How many."], {"type": "integer", "description": "How many."}),
        (
            Annotated[int, pydantic.Field(description="Age.", ge=0)],
            {"type": "integer", "description": "Age.", "minimum": 0},
        ),
        (datetime.date, {"type": "string", "format": "date"}),
        (object, {}),
    ],
)
def test_schemas(annotation, schema):
    assert taking(annotation).parameters == {"type": "object", "properties": {"value": schema}, "required": ["value"]}


def test_nested_models_need_no_references():
    assert taking(Person).parameters["properties"]["value"]["properties"]["home"]["required"] == ["city"]


@pytest.mark.parametrize(
    ("annotation", "given", "received"),
    [
        (float, 3, 3.0),
        (int, 3.0, 3),
        (int, np.int64(3), 3),
        (float | int, 3, 3),
        (int | None, None, None),
        (Colour, "red", Colour.RED),
        (tuple[int, str], [1, "a"], (1, "a")),
        (set[int], [1, 1], {1}),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (datetime.date, "2024-02-29", datetime.date(2024, 2, 29)),
        (Tree, {"at": {"x": 1}, "children": [{"at": {"x": 2}}]}, Tree(Point(1), [Tree(Point(2))])),
        (Person, {"home": {"city": "Oslo"}}, Person(home=Address(city="Oslo"))),
    ],
)
def test_arguments_arrive_as_their_annotated_type(annotation, given, received):
    value = taking(annotation).bind([given], {})["value"]
    assert (value, type(value)) == (received, type(received))


@pytest.mark.parametrize(
    ("annotation", "given", "message"),
    [
        (int, None, "value must be int, not None"),
        (int, True, "not the bool True"),
        (int, 1.5, "not the float 1.5"),
        (str, 5, "must be str"),
        (Colour, "green", r"Literal\['red', 'blue'\]"),
        (Literal[1], True, r"Literal\[1\]"),
        (list[int], [1, "x"], r"value\[1\] must be int"),
        (Point | None, {"y": 1}, "lacks 'x', has no field 'y'"),
        (Person, {"home": {}}, "value.home.city"),
        (Annotated[int, pydantic.Field(ge=0)], -1, "at least 0"),
        (datetime.date, "soon", "must be date"),
    ],
)
def test_a_wrong_argument_is_explained(annotation, given, message):
    with pytest.raises(TypeError, match=message):
        validate_tool_arguments(taking(annotation), {"value": given})


def test_a_default_makes_an_argument_optional_but_not_nullable():
    @tool
    def page(size: int = 10, after: str = None) -> None: ...  # noqa: RUF013

    assert page.inputs["size"]["nullable"]
    assert page.bind((), {"after": None}) == {"after": None}
    with pytest.raises(ValueError, match="size must be int"):
        page.bind((), {"size": None})


@pytest.mark.parametrize(
    "docstring",
    [
        "Look up.\n\nArgs:\n    city: The city,\n        by name.\n",
        "Look up.\n\nParameters\n----------\ncity : str\n    The city, by name.\n",
        "Look up.\n\n:param city: The city, by name.\n",
    ],
)
def test_docstring_styles(docstring):
    def weather(city: str) -> str: ...

    weather.__doc__ = docstring
    made = tool(weather)
    assert (made.description, made.output_type) == ("Look up.", "string")
    assert made.inputs == {"city": {"type": "string", "description": "The city, by name."}}


def test_methods_closures_local_types_and_functions_without_source():
    @dataclass
    class Local:
        n: int

    class Shop:
        rate = 2

        @tool
        def price(self, item: Local) -> int:
            return item.n * self.rate

        def stock(self, sku: str, shelf: int) -> str:
            return f"{sku}{shelf}"

    typed_in = {}
    exec("def twice(n: int) -> int: return 2 * n", typed_in)
    price, stock, twice = as_tools([Shop().price, functools.partial(Shop().stock, shelf=1), typed_in["twice"]])
    assert price(**price.bind([{"n": 3}], {})) == 6
    assert (stock("a"), list(stock.inputs)) == ("a1", ["sku"])
    assert twice({"n": 4}) == 8


def test_the_output_schema_reaches_both_prompts():
    @tool
    def locate() -> Point: ...

    assert '-> {"x": float, "tags": NotRequired[list[str]]}' in locate.to_code_prompt()
    assert '"x": {"type": "number"}' in locate.to_tool_calling_prompt()


def untyped(city): ...
def starred(*cities: str): ...
def unresolved(city: Missing): ...  # noqa: F821
def misdocumented(town: str):
    """Look.

    Args:
        city: Where.
    """


@pytest.mark.parametrize("function", [untyped, starred, unresolved, misdocumented])
def test_a_bad_function_fails_at_once_and_names_the_parameter(function):
    with pytest.raises(ToolDefinitionError, match="parameter 'cit"):
        tool(function)


class Scale(Tool):
    name = "scale"
    description = "Multiply."
    inputs = {
        "by": {"type": "number", "description": "Factor.", "nullable": True},
        "n": {"type": "number", "description": "Value."},
    }
    output_type = "number"
    setups = 0

    def setup(self):
        self.setups += 1

    def forward(self, n, by=2):
        return n * by


def test_a_tool_class():
    scale = Scale()
    assert scale.bind([3, None], {}) == {"n": 3, "by": None}
    assert (scale(3), scale(n=1, by=5), copy.deepcopy(scale).setups) == (6, 5, 1)
    with pytest.raises(ValueError, match="n must be float, not None"):
        scale.bind([None], {})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"name": "my tool"}, "Python name"),
        ({"description": None}, "description"),
        ({"output_type": "text"}, "output_type"),
        ({"inputs": {"n": {"type": "float", "description": ""}}}, "'n' has the type 'float'"),
        ({"inputs": {"n": {"type": "number"}}}, "input 'n' needs"),
        ({"forward": lambda self, n, by, extra: 0}, "forward takes 'extra'"),
        ({"forward": lambda self, n: 0}, "`inputs` has 'by'"),
        ({"forward": lambda self, n=1, by=1: 0}, "'n' has a default"),
    ],
)
def test_a_bad_class_fails_when_it_is_built(attributes, message):
    with pytest.raises(ToolDefinitionError, match=message):
        type("Bad", (Scale,), attributes)()


def test_user_input_shows_escape_codes_as_text(monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: prompt)
    assert UserInputTool()("\x1b[2Jok?") == "\\x1b[2Jok?\n> "


def test_agent_types(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert isinstance(handle_agent_output_types("x"), AgentText)
    image = handle_agent_output_types(Image.new("RGB", (3, 2), "red"))
    assert isinstance(image, Image.Image)
    assert AgentImage(image.to_string()).getpixel((0, 0)) == image.resize((1, 1)).getpixel((0, 0)) == (255, 0, 0)
    sound = AgentAudio(np.array([0.0, 0.5, -0.5]), samplerate=8000)
    with wave.open(sound.to_string()) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 3)
    assert AgentAudio(sound.to_string()).to_raw() == pytest.approx([0, 0.5, -0.5], abs=1e-3)
