import asyncio
from typing import Annotated, Literal

import pytest

from ferrule import CodeAgent, Tool, ToolDefinitionError
from ferrule.testing import ScriptedModel, code

pytestmark = pytest.mark.needs("langchain-core")


@pytest.fixture
def langchain(monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    from langchain_core import tools

    return tools


def answer_of(source, *tools, asynchronous=False):
    model = ScriptedModel([code(f"final_answer({source})")])
    with CodeAgent([Tool.from_langchain(each) for each in tools], model) as agent:
        return asyncio.run(agent.arun("task")) if asynchronous else agent.run("task")


def test_a_schema_with_nested_optional_and_injected_arguments(langchain):
    from pydantic import BaseModel

    class Boat(BaseModel):
        metres: float

    @langchain.tool("berth-fee", parse_docstring=True)
    def fee(
        boat: Boat,
        port: Literal["Oban", "Cádiz"] = "Oban",
        nights: int | None = 2,
        user: Annotated[str, langchain.InjectedToolArg] = "",
    ) -> list:
        """What a berth costs.

        Args:
            boat: Which boat.
            port: Where.
            nights: How long.
        """
        return [boat.metres, port, nights]

    made = Tool.from_langchain(fee)
    assert made.signature() == (
        "berth_fee(boat: {\"metres\": float}, port: Literal['Oban', 'Cádiz'] = ..., nights: int | None = ...) -> Any"
    )
    assert (made.description, made.inputs["port"]["description"]) == ("What a berth costs.", "Where. Default: 'Oban'.")
    calls = "[berth_fee({'metres': 9}), berth_fee({'metres': 9}, port=None, nights=None)]"
    assert answer_of(calls, fee) == [[9, "Oban", 2], [9, "Oban", None]]


@pytest.mark.parametrize("asynchronous", [False, True])
def test_every_kind_of_langchain_tool_can_be_called(langchain, asynchronous):
    class Subclass(langchain.BaseTool):
        name: str = "class"
        description: str = "A subclass."

        def _run(self, n: int) -> int:
            return n + 1

    @langchain.tool
    async def awaited(n: int) -> int:
        """Only async."""
        return n * 2

    @langchain.tool
    def nothing() -> str:
        """No arguments."""
        return "none"

    plain = langchain.Tool(name="Shout It", func=str.upper, description="One text.")
    schema = {"type": "object", "properties": {"from": {"type": "string"}}, "required": ["from"]}
    by_schema = langchain.StructuredTool(name="go", description="d", args_schema=schema, func=lambda **given: given)
    calls = "[class_(1), awaited(2), nothing(), Shout_It('hi'), go(from_='Oban')]"
    answer = answer_of(calls, Subclass(), awaited, nothing, plain, by_schema, asynchronous=asynchronous)
    assert answer == [2, 4, "none", "HI", {"from": "Oban"}]


def test_something_else_is_refused():
    with pytest.raises(ToolDefinitionError, match="instance of a LangChain tool"):
        Tool.from_langchain(print)
