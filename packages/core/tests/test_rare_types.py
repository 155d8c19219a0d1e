"""The less common annotations, schemas and docstrings of tools."""

import json
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Final, Literal

import pydantic
import pytest
from typing_extensions import Doc, ReadOnly, TypedDict

from ferrule import Tool, ToolDefinitionError, tool


class Size(Enum):
    SMALL = (1, 2)


class Rank(Enum):
    FIRST = 1


class Frozen(TypedDict):
    a: ReadOnly[int]


@dataclass
class Fixed:
    a: Final[int]


@pydantic.dataclasses.dataclass
class Bounded:
    a: int = pydantic.Field(gt=0)


class Opaque(pydantic.BaseModel, arbitrary_types_allowed=True):
    a: Exception


Numbers = pydantic.RootModel[list[int]]
Recent = Annotated[date, pydantic.Field(ge=date(2020, 1, 1))]


def taking(annotation, doc=None, result=str):
    def function(x): ...

    function.__annotations__, function.__doc__ = {"x": annotation, "return": result}, doc
    return tool(function)


@pytest.mark.parametrize(
    ("annotation", "given", "expected", "wrong"),
    [
        (Size, "SMALL", Size.SMALL, "LARGE"),
        (Literal[1.0, 2.5], 1, 1.0, True),
        (Numbers, [1], Numbers([1]), ["a"]),
        (pydantic.HttpUrl, "http://a.test/", pydantic.HttpUrl("http://a.test/"), "a"),
        (Bounded, {"a": 1}, Bounded(1), {"a": 0}),
        (Frozen, {"a": 1}, {"a": 1}, {"a": "b"}),
        (Fixed, {"a": 1}, Fixed(1), {"a": "b"}),
        (Recent, "2021-01-01", date(2021, 1, 1), "2019-01-01"),
        (Annotated[Decimal, pydantic.Field(gt=0)], "1.5", Decimal("1.5"), -1),
        (dict[Rank, int], {"1": 2}, {Rank.FIRST: 2}, {"2": 2}),
        (dict[float, int], {"1.5": 2}, {1.5: 2}, {"a": 2}),
        (list[int], range(2), [0, 1], "01"),
    ],
)
def test_the_schema_is_json_and_values_are_checked(annotation, given, expected, wrong):
    made = taking(annotation)
    assert json.loads(json.dumps(made.parameters)) == made.parameters
    assert made.bind((), {"x": given}) == {"x": expected}
    with pytest.raises(ValueError, match="x"):
        made.bind((), {"x": wrong})


@pytest.mark.parametrize(
    ("annotation", "line", "expected"),
    [
        (str, 'x: The mode. (choices: ["a", "b"])', {"description": "The mode.", "enum": ["a", "b"]}),
        (str, "- x: The mode.", {"description": "The mode."}),
        (str, "`x`: The mode.", {"description": "The mode."}),
        (Annotated[str, Doc("The mode.")], "None: nothing", {"description": "The mode."}),
    ],
)
def test_descriptions(annotation, line, expected):
    assert taking(annotation, f"Do it.\n\nArgs:\n    {line}").inputs["x"] == {"type": "string", **expected}


@pytest.mark.parametrize("result", ["a list of things", Opaque])
def test_any_result_annotation_will_do(result):
    assert taking(int, result=result).output_type == "any"


def test_unusable_pydantic_parameters_are_named():
    def function(x: int = pydantic.Field(3)): ...

    for define in (lambda: tool(function), lambda: taking(Opaque)):
        with pytest.raises(ToolDefinitionError, match="parameter 'x'"):
            define()


def test_references_in_an_output_schema_reach_the_prompt():
    class Lookup(Tool):
        name, description, inputs, output_type = "lookup", "Look up.", {}, "object"
        output_schema = {
            "type": "object",
            "properties": {"place": {"$ref": "#/$defs/Place"}, "extra": True, "lost": {"$ref": "#/other"}},
            "$defs": {"Place": {"type": "object", "properties": {"city": {"type": "string"}}}},
        }

    assert '{"place": {"city": str}, "extra": Any, "lost": dict}' in Lookup().to_code_prompt()
