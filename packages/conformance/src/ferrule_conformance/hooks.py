"""The suite that every plugin with behaviour hooks must pass."""

import asyncio
import re
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from typing import Any

import pytest

from ferrule import ToolCallingAgent, hookimpl, tool
from ferrule.errors import AgentGenerationError, ModelError
from ferrule.events import Event, RunFinished
from ferrule.memory import ActionStep
from ferrule.messages import ChatMessage
from ferrule.models import ModelRequest
from ferrule.registry import Registry
from ferrule.testing import ScriptedModel, tool_call

__all__ = ["HookConformance"]

_REVIEWER_FAILED = re.compile(r"the reviewer \S+ failed: .*")


@tool
def look_up(topic: str) -> Any:
    """Look something up.

    Args:
        topic: What.
    """
    return {"text": "Grüß dich\n\x1b[2J caf\udce9", "nothing": None, "object": {("a", 1): [b"\xff", object()]}}[topic]


class HookConformance:
    """Subclass this in a test module and set `name`, or override the fixture `plugin` to build the plugin yourself.

    The plugin may deny or rewrite whatever it likes. It must not fail, whatever a run holds.
    """

    name: str
    """The name of the plugin's entry point."""

    @pytest.fixture
    def plugin(self) -> object:
        return Registry("plugin").resolve(self.name)

    @pytest.fixture(autouse=True)
    def _a_failing_observer_fails_the_test(self) -> Iterator[None]:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The plugin .* failed in on_event", RuntimeWarning)
            yield

    @pytest.mark.parametrize("asynchronous", [False, True], ids=["run", "arun"])
    @pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
    def test_no_hook_fails_in_an_eventful_run(self, plugin: object, asynchronous: bool, streaming: bool) -> None:
        assert _eventful_run(plugin, asynchronous, streaming).problems == []

    def test_one_plugin_serves_several_runs_at_once(self, plugin: object) -> None:
        with ThreadPoolExecutor(3) as pool:
            assert [witness.problems for witness in pool.map(_eventful_run, [plugin] * 3)] == [[], [], []]

    def test_messages_are_replaced_and_never_edited(self, plugin: object) -> None:
        """They are shared with the agent's memory."""
        for messages, copies in _eventful_run(plugin).requests:
            assert messages == copies

    def test_a_model_failure_is_recovered_from_or_passed_on(self, plugin: object) -> None:
        witness, model = _Witness(), ScriptedModel(lambda _: ModelError("The server is down."))
        with suppress(AgentGenerationError):
            ToolCallingAgent([], model, plugins=[plugin, witness], max_steps=2, verbosity_level=-1).run("Try.")
        assert (witness.problems, witness.finished_runs) == ([], 1)

    def test_standard_output_is_left_to_the_answer(self, plugin: object, capfd: pytest.CaptureFixture[str]) -> None:
        _eventful_run(plugin)
        assert capfd.readouterr().out == ""


class _Witness:
    """Listed after the plugin, it sees what that has returned."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.requests: list[tuple[list[ChatMessage], list[ChatMessage]]] = []
        self.finished_runs = 0

    @hookimpl(specname="prepare_request", tryfirst=True)
    def keep_original(self, request: ModelRequest) -> None:
        self.requests.append((list(request.messages), deepcopy(request.messages)))

    @hookimpl(trylast=True)
    def prepare_request(self, request: object) -> None:
        assert isinstance(request, ModelRequest), "prepare_request must return a ModelRequest or None."

    @hookimpl(trylast=True)
    def prepare_observation(self, observation: object) -> None:
        assert isinstance(observation, str), "prepare_observation must return text or None."

    @hookimpl
    def on_event(self, event: Event) -> None:
        self.finished_runs += isinstance(event, RunFinished)
        if isinstance(event, ActionStep):
            self.problems += _REVIEWER_FAILED.findall(f"{event.error}\n{event.observations}")


def _eventful_run(plugin: object, asynchronous: bool = False, streaming: bool = False) -> _Witness:
    """A plan, calls side by side, odd results, mistakes, a sub-agent, and an answer that is not text."""
    mistakes = [tool_call("look_up", topic="unknown"), tool_call("look_up", wrong=1), tool_call("no_such_tool")]
    manager = _script(
        "Look things up, then ask the helper.",
        [tool_call("look_up", topic=topic) for topic in ("text", "nothing", "object")],
        mistakes,
        tool_call("helper", task="Help."),
        answer={"total": [1, 2.5, None]},
    )
    helper = ToolCallingAgent(
        [], _script(answer="Helped."), name="helper", description="Helps.", max_steps=2, verbosity_level=-1
    )
    witness = _Witness()
    with ToolCallingAgent(
        [look_up],
        manager,
        managed_agents=[helper],
        plugins=[plugin, witness],
        approver=lambda _: True,
        planning_interval=10,
        max_steps=5,
        stream_outputs=streaming,
        verbosity_level=-1,
    ) as agent:
        if asynchronous:
            asyncio.run(agent.arun("Find out."))
        else:
            agent.run("Find out.")
    return witness


def _script(*replies: Any, answer: Any) -> ScriptedModel:
    """It repeats the answer, which a plugin may reject."""
    remaining = iter(replies)
    return ScriptedModel(lambda _: next(remaining, tool_call("final_answer", answer=answer)))
