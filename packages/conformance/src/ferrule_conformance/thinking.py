"""The suite for a route to Claude: whatever an agent does to its history, no stale thinking is sent."""

import asyncio
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.errors import ModelAccessError
from ferrule.memory import ActionStep
from ferrule_conformance.anthropic_server import AnthropicServer
from ferrule_conformance.model_server import Call, Fault, ModelServer, Reply, Request

__all__ = ["ThinkingConformance"]


@tool
def read(page: int) -> str:
    """Read a page.

    Args:
        page: Which one.
    """
    return f"Page {page}: " + "and so on " * 200


@tool
def look(page: int) -> Any:
    """Look at a page.

    Args:
        page: Which one.
    """
    from PIL import Image

    Image.new("L", (4, 4), page).save(file := io.BytesIO(), "PNG")
    return Image.open(file)


look.shown_images = 2


class Claude:
    """Thinks "Thought N" and calls the tool `action` for each page N, then answers. Without tools, it writes."""

    def __init__(self, server: ModelServer) -> None:
        self.server = server
        self.action, self.pages = "read", 4
        self.faults: dict[int, Fault] = {}
        self.thoughts_sent: list[list[int]] = []

    def __call__(self, request: Request) -> Reply | Fault:
        if b'"tools"' not in request.raw:
            return Reply("Prose.", reasoning="A thought aside")
        page = len(self.thoughts_sent)
        if page in self.faults:
            return self.faults.pop(page)
        self.thoughts_sent.append([int(number) for number in re.findall(rb"Thought (\d+)", request.raw)])
        if page >= self.pages:
            return Reply("Done.", reasoning=f"Thought {page}")
        call = Call(self.action, {"page": page}, f"call_{page}")
        if b'"python_interpreter"' in request.raw:
            call = Call("python_interpreter", {"code": f"print({self.action}({page}))"}, call.id)
        return Reply(f"On to page {page}.", [call], reasoning=f"Thought {page}", piece_size=40)

    def refusals(self) -> list[str]:
        """Apart from that of a forced call, which every new model object has to learn."""
        faults = filter(None, map(self.server.check, self.server.requests))
        return [fault.message for fault in faults if "tool_choice" not in fault.message]


Build = Callable[..., Any]


class ThinkingConformance:
    """Subclass this, and implement `make_model` for a model that binds its thinking, such as claude-sonnet-5-5."""

    def make_server(self) -> ModelServer:
        return AnthropicServer()

    def make_model(self, url: str) -> Any:
        raise NotImplementedError

    @pytest.fixture
    def claude(self) -> Iterator[Claude]:
        with self.make_server() as server:
            server.default = claude = Claude(server)
            yield claude
            assert claude.refusals() == []

    @pytest.fixture(params=["tool_calling", "code"])
    def build(self, request: pytest.FixtureRequest, claude: Claude) -> Build:
        """Makes an agent of each kind, with a model object of its own."""
        code = partial(CodeAgent, action_format="native", executor_type="inprocess")
        kind: Build = code if request.param == "code" else ToolCallingAgent
        return lambda tools=(read,), **options: kind(
            list(tools), self.make_model(claude.server.url), verbosity_level=-1, **options
        )

    @pytest.fixture
    def store(self, tmp_path: Path) -> str:
        pytest.importorskip("ferrule_store_sql")
        return f"sqlite:///{tmp_path}/runs.db"

    @pytest.mark.parametrize("stream", [False, True])
    def test_thinking_is_carried_from_step_to_step(self, claude: Claude, build: Build, stream: bool) -> None:
        agent = build(stream_outputs=stream)
        assert (asyncio.run(agent.arun("Read.")) if stream else agent.run("Read.")) == "Done."
        assert claude.thoughts_sent == [list(range(page)) for page in range(5)]

    def test_a_second_task_keeps_it(self, claude: Claude, build: Build) -> None:
        agent = build()
        agent.run("Read.")
        claude.pages = 6
        assert agent.run("Read on.", reset=False) == "Done."
        assert {0, 1, 2, 3, 5} <= set(claude.thoughts_sent[-1])

    def test_compaction_drops_it_and_later_thinking_is_kept(self, claude: Claude, build: Build) -> None:
        claude.pages = 12
        assert build(context_tokens=4500).run("Read.") == "Done."
        compacted = claude.thoughts_sent.index([], 1)
        assert claude.thoughts_sent[compacted - 1] == list(range(compacted - 1))
        assert claude.thoughts_sent[compacted + 1] == [compacted]

    def test_an_overflow_is_survived(self, claude: Claude, build: Build) -> None:
        claude.pages, claude.faults[6] = 7, Fault(400, "prompt is too long: 5000 tokens > 4096 maximum")
        assert build().run("Read.") == "Done."
        assert claude.thoughts_sent[5:] == [[0, 1, 2, 3, 4], [], [6]]

    def test_dropped_screenshots(self, claude: Claude, build: Build) -> None:
        pytest.importorskip("PIL")
        claude.action, claude.pages = "look", 5
        assert build([look]).run("Look.") == "Done."
        assert claude.thoughts_sent[2] == [0, 1]
        assert len(claude.thoughts_sent[5]) < 5

    def test_edited_memory_keeps_what_came_before_the_edit(self, claude: Claude, build: Build) -> None:
        def forget(step: ActionStep, agent: Any) -> None:
            if step.step_number == 3:
                del agent.memory.steps[2]

        assert build(step_callbacks=[forget]).run("Read.") == "Done."
        assert claude.thoughts_sent[2:] == [[0, 1], [0], [0, 3]]

    def test_planning_and_the_last_step(self, claude: Claude, build: Build) -> None:
        claude.pages = 9
        assert build(planning_interval=2, max_steps=4).run("Read.") == "Prose."
        assert claude.thoughts_sent == [list(range(page)) for page in range(4)]

    def test_a_resume_keeps_it(self, claude: Claude, build: Build, store: str) -> None:
        claude.faults[2] = Fault(401)
        with pytest.raises(ModelAccessError):
            build(store=store).run("Read.", run_id="r")
        assert build(store=store).resume("r") == "Done."
        assert claude.thoughts_sent == [list(range(page)) for page in range(5)]

    def test_a_fork_keeps_what_it_shares(self, claude: Claude, build: Build, store: str) -> None:
        build(store=store).run("Read.", run_id="r")
        claude.pages, agent = 6, build(store=store)
        assert agent.resume(agent.fork("r", step=2)) == "Done."
        assert claude.thoughts_sent[5:] == [[0, 1], [0, 1, 5]]

    @pytest.mark.parametrize("change", [{"instructions": "Be brief."}, {"tools": [read, look]}])
    def test_a_changed_prompt_or_tool_list_drops_it(self, claude: Claude, build: Build, change: dict[str, Any]) -> None:
        first, second = build(), build(**change)
        first.run("Read.")
        claude.pages, second.memory.steps = 6, first.memory.steps
        assert second.run("Read on.", reset=False) == "Done."
        assert claude.thoughts_sent[5:] == [[], [5]]

    def test_a_refusal_costs_one_request_and_is_not_learned(self, claude: Claude, build: Build) -> None:
        claude.faults[2] = Fault(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
        assert build().run("Read.") == "Done."
        assert claude.thoughts_sent == [[], [0], [], [2], [2, 3]]
