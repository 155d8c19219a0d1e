"""The suite that every tool pack must pass."""

import ast
import asyncio
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import pytest

from ferrule import Tool, ToolCallingAgent, hookimpl
from ferrule.events import Event, ToolFinished
from ferrule.memory import ActionStep
from ferrule.models import get_tool_json_schema
from ferrule.testing import ScriptedModel, tool_call
from ferrule.tools import as_tools

__all__ = ["ToolConformance"]

Example = tuple[str, Mapping[str, Any], Any]

_PYTHON_TYPES: dict[str, Any] = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": int | float,
    "array": list | tuple,
    "null": type(None),
}


class ToolConformance:
    """Subclass this in a test module, and set `name` and `examples`.

    If the tools need arguments or a server, override the fixture `tools` instead of setting `name`, and the fixture
    `calls` if the examples depend on that server too.
    """

    name: str
    """What the plugin registers the tools as."""
    examples: Sequence[Example] = ()
    """A tool's name, its arguments, and its result or a function that checks it. Each test makes them all, in order."""

    @pytest.fixture
    def tools(self) -> list[Tool]:
        return as_tools(self.name)

    @pytest.fixture
    def calls(self) -> Sequence[Example]:
        return self.examples

    def test_names_are_distinct(self, tools: list[Tool]) -> None:
        counts = Counter(tool.name for tool in tools)
        assert [name for name, count in counts.items() if count > 1] == []

    def test_tools_and_their_inputs_are_described(self, tools: list[Tool]) -> None:
        descriptions = {tool.name: tool.description for tool in tools}
        descriptions |= {f"{t.name}({name})": each["description"] for t in tools for name, each in t.inputs.items()}
        assert [subject for subject, text in descriptions.items() if not text.strip()] == []

    def test_schemas_are_json(self, tools: list[Tool]) -> None:
        for schema in map(get_tool_json_schema, tools):
            assert json.loads(json.dumps(schema, allow_nan=False)) == schema

    def test_code_can_name_each_argument(self, tools: list[Tool]) -> None:
        for tool in tools:
            ast.parse(f"{tool.name}({', '.join(f'{name}=0' for name in tool.inputs)})")

    def test_every_tool_has_an_example(self, tools: list[Tool], calls: Sequence[Example]) -> None:
        assert tools, "The pack has no tools."
        assert {name for name, _, _ in calls} == {tool.name for tool in tools}

    @pytest.mark.parametrize("asynchronous", [False, True], ids=["run", "arun"])
    def test_examples_hold_in_an_agent(self, tools: list[Tool], calls: Sequence[Example], asynchronous: bool) -> None:
        for example in calls:
            _check(example, _call(tools, example, asynchronous))

    def test_results_have_the_declared_type(self, tools: list[Tool], calls: Sequence[Example]) -> None:
        declared = {tool.name: tool.output_type for tool in tools}
        for example in calls:
            kind, result = declared[example[0]], _call(tools, example)
            assert isinstance(result, _PYTHON_TYPES.get(kind, object)), f"{example[0]} declares {kind}: {result!r}"

    def test_standard_output_is_left_to_the_answer(
        self, tools: list[Tool], calls: Sequence[Example], capfd: pytest.CaptureFixture[str]
    ) -> None:
        for example in calls:
            _call(tools, example)
        assert capfd.readouterr().out == ""

    def test_calls_work_on_threads_and_idempotent_ones_repeat(
        self, tools: list[Tool], calls: Sequence[Example]
    ) -> None:
        idempotent = {tool.name for tool in tools if tool.idempotent}
        with ThreadPoolExecutor(3) as pool:
            for example in calls:
                times = 3 if example[0] in idempotent else 1
                for result in pool.map(_call, [tools] * times, [example] * times):
                    _check(example, result)


class _Witness:
    def __init__(self) -> None:
        self.results: list[Any] = []
        self.errors: list[Exception] = []

    @hookimpl
    def on_event(self, event: Event) -> None:
        if isinstance(event, ToolFinished):
            self.results.append(event.output)
        elif isinstance(event, ActionStep) and event.error:
            self.errors.append(event.error)


def _call(tools: list[Tool], example: Example, asynchronous: bool = False) -> Any:
    """The result of a call that a model makes, and that is approved if it needs to be."""
    name, arguments, _ = example
    model = ScriptedModel([tool_call(name, **deepcopy(arguments)), tool_call("final_answer", answer="done")])
    witness = _Witness()
    with ToolCallingAgent(tools, model, plugins=[witness], approver=lambda _: True, verbosity_level=-1) as agent:
        if asynchronous:
            asyncio.run(agent.arun("Call it."))
        else:
            agent.run("Call it.")
    if witness.errors:
        raise witness.errors[0]
    return witness.results[0]


def _check(example: Example, result: Any) -> None:
    name, arguments, expected = example
    assert expected(result) if callable(expected) else result == expected, f"{name}({arguments}) gave {result!r}"
