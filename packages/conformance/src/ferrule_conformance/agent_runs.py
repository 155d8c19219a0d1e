"""The part of `ModelConformance` that runs the model in an agent."""

import json
from typing import Any, Literal

import pytest

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule_conformance.chat_rules import VENDORS
from ferrule_conformance.chat_server import ChatServer
from ferrule_conformance.model_server import Call, Fault, ModelServer, Reply

__all__ = ["AgentRuns", "weather"]


@tool
def weather(city: str) -> str:
    """Tell the weather.

    Args:
        city: Where.
    """
    return f"Sunny in {city}"


@tool
def note(value: Any, tags: list, level: Literal[1, 2], place: tuple[int, str], counts: dict[str, int]) -> str:  # type: ignore[type-arg]
    """Take a note.

    Args:
        value: Anything.
        tags: Its tags.
        level: How urgent it is.
        place: Its page and heading.
        counts: What was counted.
    """
    return "Kept"


class AgentRuns:
    """It uses the fixtures and flags of `ModelConformance`."""

    native_code = False
    """Whether a call may say `tool_choice="auto"`, as a `CodeAgent` does for code as a native call."""
    compatible_servers = False
    """Whether it copes with what other servers of the chat-completions format refuse."""

    def require(self, *abilities: str) -> None:
        for ability in abilities:
            if not getattr(self, ability):
                pytest.skip(f"the adapter declares no {ability}")

    @pytest.mark.parametrize("stream", [False, True])
    def test_an_agent_outlasts_a_bad_day(self, server: ModelServer, model: Any, stream: bool) -> None:
        self.require("native_tool_calls", *(["streaming"] if stream else []))
        server.queue(
            Fault(503),
            Reply("I shall look up the weather.", [Call("weather", {"city": "Oslo"})], trouble="drop"),
            Reply(calls=[Call("weather", {"city": "Bergen"})]),
            Fault(429, headers={"Retry-After": "0"}),
            Reply(calls=[Call("final_answer", {"answer": "Sunny"}, "call_2")]),
        )
        agent = ToolCallingAgent([weather], model, stream_outputs=stream, verbosity_level=-1)
        assert agent.run("How is the weather?") == "Sunny"
        assert len(server.requests) == 5
        assert b"Sunny in Bergen" in server.requests[-1].raw
        assert b"Oslo" not in server.requests[-1].raw

    def test_an_agent_compacts_its_history_after_an_overflow(self, server: ModelServer, model: Any) -> None:
        self.require("native_tool_calls")
        server.queue(*(Reply(calls=[Call("weather", {"city": name * 3000}, f"call_{name}")]) for name in "abc"))
        server.queue(Fault(400, "prompt is too long: 5000 tokens > 4096 maximum"))
        server.default = Reply(calls=[Call("final_answer", {"answer": "Sunny"})])
        assert ToolCallingAgent([weather], model, verbosity_level=-1).run("How is the weather?") == "Sunny"
        assert len(server.requests[-1].raw) < len(server.requests[3].raw)

    def test_each_request_begins_with_the_previous_one(self, server: ModelServer, model: Any) -> None:
        self.require("native_tool_calls")
        server.queue(*(Reply(calls=[Call("weather", {"city": city}, f"call_{city}")]) for city in ("Oslo", "Rome")))
        server.queue(Reply(calls=[Call("final_answer", {"answer": "Sunny"})]))
        ToolCallingAgent([weather], model, verbosity_level=-1).run("How is the weather?")
        first, second, third = map(server.cached_prefix, server.requests)
        assert second.startswith(first)
        assert third.startswith(second)
        assert len(first) < len(second) < len(third)

    @pytest.mark.parametrize("stream", [False, True])
    def test_code_is_a_native_call_and_text_the_answer(self, server: ModelServer, model: Any, stream: bool) -> None:
        self.require("native_tool_calls", *(["streaming"] if stream else []))
        self.require("native_code")
        code = Call("python_interpreter", {"code": "print(weather('Os' + 'lo'))"})
        server.queue(Reply(calls=[code], reasoning="The tool will know."), "It is sunny.")
        options: dict[str, Any] = {"action_format": "native", "executor_type": "inprocess", "verbosity_level": -1}
        assert CodeAgent([weather], model, stream_outputs=stream, **options).run("Is it fine?") == "It is sunny."
        first, second = server.requests[-2:]
        assert b"python_interpreter" in first.raw
        assert b"Sunny in Oslo" in second.raw
        assert second.raw.count(json.dumps(code.id).encode()) == 2

    @pytest.mark.parametrize("vendor", VENDORS)
    def test_a_conversation_keeps_a_vendors_rules(self, server: ChatServer, model: Any, vendor: str) -> None:
        self.require("compatible_servers")
        server.vendor = vendor
        server.queue(Reply("Looking.", [Call("weather", {"city": "Oslo"})], reasoning="The tool will know."))
        server.queue(*(Reply(calls=[Call("final_answer", {"answer": word}, f"call_{word}")]) for word in ("Yes", "No")))
        agent = ToolCallingAgent([weather, note], model, verbosity_level=-1)
        assert [agent.run("Is it fine?"), agent.run("Is it wet?", reset=False)] == ["Yes", "No"]
        assert all(text in server.requests[-1].raw for text in (b"Is it fine?", b"Sunny in Oslo", b"Is it wet?"))

    def test_a_malformed_call_gets_another_try(self, server: ModelServer, model: Any) -> None:
        self.require("compatible_servers")
        server.queue(Fault(400, "Failed to call a function.", "tool_use_failed"))
        server.queue(Reply(calls=[Call("final_answer", {"answer": "Sunny"})]))
        assert ToolCallingAgent([weather], model, verbosity_level=-1).run("Is it fine?") == "Sunny"
        assert [b"Failed to call a function" in request.raw for request in server.requests] == [False, True]

    def test_text_is_the_answer_where_a_call_cannot_be_forced(self, server: ChatServer, model: Any) -> None:
        self.require("compatible_servers")
        server.vendor = "deepseek"
        server.queue("It is sunny.")
        assert ToolCallingAgent([weather], model, verbosity_level=-1).run("Is it fine?") == "It is sunny."
