import json
from collections.abc import Callable
from itertools import count
from typing import Any

from agents import Agent, Model, ModelResponse, Runner, Usage, function_tool, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText
from same_names import add_one

set_tracing_disabled(True)


def tool_run(steps: int) -> Callable[[], Any]:
    numbers = count()

    class Scripted(Model):
        async def get_response(self, system_instructions: Any, input: Any, *_: Any, **__: Any) -> ModelResponse:
            number = int(input[-1]["output"]) if (step := next(numbers)) else 0
            if step < steps:
                arguments = json.dumps({"number": number})
                item = ResponseFunctionToolCall(
                    type="function_call", name="add_one", call_id=f"call_{step}", arguments=arguments
                )
            else:
                text = ResponseOutputText(type="output_text", text=str(number), annotations=[])
                item = ResponseOutputMessage(
                    type="message", id="m", role="assistant", status="completed", content=[text]
                )
            return ModelResponse([item], Usage(input_tokens=10, output_tokens=5), None)

        def stream_response(self, *_: Any, **__: Any) -> Any:
            raise NotImplementedError("The benchmark does not stream.")

    agent = Agent("counter", model=Scripted(), tools=[function_tool(add_one)])
    return lambda: Runner.run_sync(agent, "Count.", max_turns=steps + 1).final_output
