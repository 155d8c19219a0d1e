from collections.abc import Callable
from itertools import count
from typing import Any

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage
from same_names import add_one


def tool_run(steps: int) -> Callable[[], Any]:
    numbers = count()

    async def reply(messages: list[Any], info: Any) -> ModelResponse:
        number = messages[-1].parts[-1].content if (step := next(numbers)) else 0
        part = ToolCallPart("add_one", {"number": number}) if step < steps else TextPart(str(number))
        return ModelResponse([part], usage=RequestUsage(input_tokens=10, output_tokens=5))

    agent = Agent(FunctionModel(reply), tools=[add_one])
    return lambda: agent.run_sync("Count.", usage_limits=UsageLimits(request_limit=None)).output
