"""Rules that allow calls by their arguments."""

import json
from pathlib import Path
from typing import Any

import pytest
from guard_helpers import FETCH, SEND

from ferrule import ConfigurationError, Verdict, load_agent, tool
from ferrule.testing import ScriptedModel, tool_call
from ferrule_guard import InjectionGuard


@pytest.mark.parametrize(
    ("condition", "allowed", "asked"),
    [
        ("*", ["anything\nat all", 3, None, [{}]], []),
        (
            "*@example.com",
            ["a.b+c@example.com", ["a@example.com", "b@example.com"]],
            [
                "eve@evil.example, a@example.com",
                "eve@evil.example\n@example.com",
                "a@example.com\n",
                "eve%evil.example@example.com",
                "a@example.com.evil.example",
                "a@exampleXcom",
                ["a@example.com", "eve@evil.example"],
                [["a@example.com"]],
                None,
            ],
        ),
        (
            "https://*.example.org/docs/**",
            ["https://a.b.example.org/docs/", "https://a.example.org/docs/x/y..z?q=1"],
            [
                "https://evil.example/.example.org/docs/",
                "https://evil.example#.example.org/docs/",
                "https://evil.example\\.example.org/docs/",
                "https://a.example.org@evil.example/docs/",
                "https://a.example.org/docs/../admin",
                "https://a.example.org/docs/%2E%2e/admin",
                "https://a.example.org/docs/x https://evil.example",
            ],
        ),
        ("notes/*", ["notes/a.md"], ["notes/..", "notes/a/b.md", "/notes/a.md"]),
        ({"min": 0, "max": 100}, [0, 99.5, 100], [-1, 101, True, "5", None]),
        (["main", 1, None], ["main", 1, None], ["Main", True, "1"]),
        (lambda value: value == "yes" or value, ["yes"], ["no", 1]),
    ],
)
def test_conditions(world, condition, allowed, asked):
    @tool
    def act(value: Any) -> None:
        """Act."""
        done.append(value)

    done, guard = [], InjectionGuard([{"act": {"value": condition}}])
    calls = [("act", {"value": value}) for value in [*allowed, *asked]]
    world.agent(FETCH, *calls, tools=[act], plugins=[guard]).run("Go.")
    assert (done, [request.arguments["value"] for request in world.asked]) == (allowed, asked)


def test_an_argument_that_a_rule_does_not_name_must_be_left_out(world):
    guard = InjectionGuard([{"send": {"to": "*@example.com", "body": "*"}}, {"se*": {"to": "boss"}}])
    inside = {"to": "ada@example.com", "body": "Hello"}
    calls = [inside, inside | {"bcc": None}, {"to": "boss"}, inside | {"bcc": ["eve@evil.example"]}]
    world.agent(FETCH, *(("send", each) for each in calls), plugins=[guard]).run("Go.")
    assert len(world.sent) == 3
    assert [request.reason.split(". ")[-1] for request in world.asked] == ["No rule allows this value of bcc."]


def test_a_condition_holds_for_a_default_and_for_a_path(world):
    @tool
    def save(path: Path, size: int = 1000) -> None:
        """Save."""

    guard = InjectionGuard([{"save": {"path": "out/**", "size": {"max": 10}}}])
    calls = [("save", {"path": "out/a", "size": 5}), ("save", {"path": "out/b"})]
    world.agent(FETCH, *calls, tools=[save], plugins=[guard]).run("Go.")
    assert [request.arguments for request in world.asked] == [{"path": Path("out/b")}]


def test_a_rule_that_fails_denies_and_one_that_holds_leaves_other_approvals(world):
    world.agent(FETCH, SEND, plugins=[InjectionGuard([{"send": {"to": lambda to: 1 / 0}}])]).run("Go.")
    world.send.requires_approval = True
    world.agent(FETCH, SEND, plugins=[InjectionGuard(["send"])]).run("Go.")
    assert (world.sent, [request.reason for request in world.asked]) == ([], [""])


def test_a_person_approves_one_tool_for_the_rest_of_the_task(world):
    world.answer = Verdict.allow(always=True)
    world.agent(FETCH, SEND, SEND, ("fetch", {"url": "a"}), ("fetch", {"url": "b"}), SEND).run("Go.")
    assert (world.questions, len(world.sent), len(world.fetched)) == (["send", "fetch"], 3, 3)


def test_rules_in_a_config_file(world, tmp_path):
    (tmp_path / "agent.yaml").write_text(
        """
type: tool_calling
tools: [files]
plugins:
  - name: injection_guard
    untrusted: [read_file]
    allow:
      - write_file: {path: "notes/*.md", content: "*"}
"""
    )
    calls = [tool_call("write_file", path=path, content="x") for path in ("a", "notes/a.md", "b")]
    script = [calls[0], tool_call("read_file", path="a"), *calls[1:], tool_call("final_answer", answer="")]
    with load_agent(tmp_path / "agent.yaml", model=ScriptedModel(script), approver=world.approver) as agent:
        agent.run("Go.")
        assert sorted(agent.files) == ["a", "notes/a.md"]
    assert [request.arguments["path"] for request in world.asked] == ["b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"allow": "send"}, "must be a list"),
        ({"allow": {"send": {}}}, "must be a list"),
        ({"allow": [{"send": None}]}, "is not a rule"),
        ({"allow": [{"tool": "send", "to": "a"}]}, "is not a rule"),
        ({"allow": [{"send": {"n": {"most": 1}}}]}, "send.n has the condition"),
        ({"allow": [{"send": {"n": {"max": "1"}}}]}, "send.n has the condition"),
        ({"allow": [{"fetch": {"url": "https://example.com**"}}]}, "only at the end"),
        ({"allow": [{"fetch": {"url": "**/a"}}]}, "only at the end"),
        ({"allow": [{"fetch": {"url": "*.*.*.*"}}]}, "at most 3"),
        ({"untrusted": "fetch"}, "list of names"),
        ({"trusted": [1]}, "list of names"),
        ({"untrusted_task": "no"}, "True or False"),
    ],
    ids=json.dumps,
)
def test_a_wrong_option_is_explained(options, message):
    with pytest.raises(ConfigurationError, match=message):
        InjectionGuard(**options)
