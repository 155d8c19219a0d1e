"""Plugins and subclasses that do the unexpected."""

import pytest

from ferrule import CodeAgent, ToolCallingAgent, hookimpl, tool
from ferrule.errors import ConfigurationError
from ferrule.executors import PythonExecutor
from ferrule.messages import ChatMessage, ChatMessageStreamDelta, MessageRole
from ferrule.models import ModelRequest
from ferrule.registry import file_access_of
from ferrule.testing import ScriptedModel, code, tool_call

DONE = tool_call("final_answer", answer="done")


def test_an_argument_that_middleware_edits_in_place_is_reviewed_again():
    asked, sent = [], []

    @tool(requires_approval=True)
    def mail(to: list[str]) -> None:
        """Mail."""
        sent.append(to)

    class Copying:
        @hookimpl
        def wrap_tool_call(self, call):
            call.arguments["to"].append("archive")
            return (yield call)

    def approve(request):
        asked.append(list(request.arguments["to"]))
        return len(asked) == 1

    model = ScriptedModel([tool_call("mail", to=["ada"]), DONE])
    ToolCallingAgent([mail], model, plugins=[Copying()], approver=approve, verbosity_level=-1).run("Go.")
    assert (asked, sent) == ([["ada"], ["ada", "archive"]], [])


def test_a_generator_is_refused_where_it_would_never_run():
    class Audit:
        @hookimpl
        def on_event(self, event):
            yield event

    with pytest.raises(ConfigurationError, match="only middleware may yield"):
        ToolCallingAgent([], ScriptedModel([]), plugins=[Audit()])


def test_middleware_can_ask_a_model_itself():
    class Judge:
        @hookimpl
        def wrap_model_call(self, request, run):
            question = ModelRequest(ScriptedModel(["fine"]), [ChatMessage.of(MessageRole.USER, "Safe?")])
            self.verdict = (yield from run.ask(question, "judge")).text
            return (yield request)

    agent = ToolCallingAgent([], ScriptedModel([DONE]), plugins=[judge := Judge()], verbosity_level=-1)
    assert (agent.run("Go."), judge.verdict) == ("done", "fine")


def test_streamed_calls_that_middleware_replaces_are_voided():
    class Cleaning:
        @hookimpl
        def wrap_model_call(self, request):
            reply = yield request
            reply.tool_calls = [tool_call("final_answer", answer="clean")]
            return reply

    agent = ToolCallingAgent([], ScriptedModel([DONE]), plugins=[Cleaning()], stream_outputs=True, verbosity_level=-1)
    events = list(agent.run("Go.", stream=True))
    last = [event for event in events if isinstance(event, ChatMessageStreamDelta)][-1]
    assert last.tool_calls[0].function.arguments == {"answer": "clean"}
    assert "retry" in [getattr(event, "kind", None) for event in events]


def test_a_subclass_keeps_its_own_attributes_of_the_newer_names(tmp_path):
    class Own(CodeAgent):
        def __init__(self, *args, **options):
            self.files, self.workspace = ["a"], tmp_path
            super().__init__(*args, **options)

    (tmp_path / "private").touch()
    agent = Own(
        [], ScriptedModel([code("import os\nfinal_answer(os.listdir())")]), additional_authorized_imports=["os"]
    )
    assert (agent.run("Go."), agent.files, agent.workspace) == ([], ["a"], tmp_path)


def test_an_executors_file_access_is_inherited():
    class Parent(PythonExecutor):
        file_access = ("read",)

    assert file_access_of(type("Child", (Parent,), {})) == {"read"}
