"""What docs/hooks.md says of order and of exceptions."""

import inspect
from pathlib import Path

import pytest

from ferrule import ToolCallingAgent, hookimpl, hookspecs
from ferrule.errors import ConfigurationError, ModelError
from ferrule.testing import ScriptedModel, tool_call

DONE = tool_call("final_answer", answer="done")


def plugin(hook, function, **options):
    return type("Plugin", (), {hook: hookimpl(function, **options)})()


def echo() -> str:
    """Echo."""
    return "echo"


def agent(*replies, **options):
    return ToolCallingAgent([echo], ScriptedModel([*replies, DONE]), verbosity_level=-1, **options)


def fail(self):
    raise KeyError("bug")


def test_the_reference_has_every_hook_and_its_arguments():
    rows = (Path(__file__).parents[3] / "docs/hooks.md").read_text(encoding="utf-8").splitlines()
    hooks = {name: spec for name, spec in vars(hookspecs).items() if hasattr(spec, "ferrule_spec")}
    assert "on_event" in hooks
    for name, spec in hooks.items():
        (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
        assert [each for each in inspect.signature(spec).parameters if f"`{each}`" not in row + "`agent` `run`"] == []


def test_the_managers_plugins_come_first_then_the_agents_as_listed():
    def append(letter, **options):
        return plugin("prepare_observation", lambda self, observation: observation + letter, **options)

    shared = append("b")
    own = [append("z", trylast=True), append("c"), shared, append("d"), append("a", tryfirst=True)]
    helper = agent(tool_call("echo"), plugins=own, name="helper", description="Helps.")
    agent(tool_call("helper", task="Go."), plugins=[shared], managed_agents=[helper]).run("Go.")
    assert helper.model.requests[-1].messages[-1].text.endswith("echoabcdz")


@pytest.mark.parametrize(
    ("hook", "reply"),
    [("prepare_request", DONE), ("prepare_observation", tool_call("echo")), ("on_model_error", ModelError("Down."))],
)
def test_an_exception_ends_the_run(hook, reply):
    with pytest.raises(KeyError, match="bug"):
        agent(reply, plugins=[plugin(hook, fail)]).run("Go.")


def test_an_exception_in_an_observer_is_a_warning():
    with pytest.warns(RuntimeWarning, match="failed in on_event"):
        assert agent(plugins=[plugin("on_event", fail)]).run("Go.") == "done"


@pytest.mark.parametrize(
    ("hook", "reply", "outcome"), [("review_action", tool_call("echo"), "denied"), ("review_answer", DONE, "rejected")]
)
def test_an_exception_in_a_reviewer_refuses(hook, reply, outcome):
    built = agent(reply, plugins=[plugin(hook, fail)], max_steps=1)
    built.run("Go.")
    assert outcome in str(built.memory.steps[1].error)


def test_recovery_is_tried_eight_times():
    model = ScriptedModel(lambda _: ModelError("Down."))
    again = plugin("on_model_error", lambda self, request: request)
    with pytest.raises(ModelError):
        ToolCallingAgent([], model, plugins=[again], verbosity_level=-1).run("Go.")
    assert len(model.requests) == 1 + 8


def test_a_wrapper_is_refused():
    with pytest.raises(ConfigurationError, match="use a plain hook"):
        agent(plugins=[plugin("on_event", lambda self: (yield), wrapper=True)])
