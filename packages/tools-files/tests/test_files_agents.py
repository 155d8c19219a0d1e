"""The pack as agents use it, in the real sandbox."""

import sys

import pytest

from ferrule import CodeAgent, ToolCallingAgent
from ferrule.testing import ScriptedModel, code, tool_call


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/a.py").write_text("x = 1\ny = 2\n")
    return tmp_path / "project"


def observations(project, *calls, **options):
    model = ScriptedModel([*calls, tool_call("final_answer", answer="done")])
    with ToolCallingAgent(tools=["files"], model=model, workspace=project, **options) as agent:
        agent.run("Work.")
        return [request.messages[-1].text for request in model.requests[1:]], agent.changes


def test_a_tool_calling_agent_works_in_the_copy(project):
    seen, changes = observations(
        project,
        tool_call("search_files", pattern="y ="),
        tool_call("edit_file", path="a.py", old="= 2", new="= 3"),
        tool_call("write_file", path="new/b.py", content="z = 4\n"),
        tool_call("read_file", path="a.py", start=2),
        tool_call("run_shell", command="cat new/b.py"),
    )
    assert seen == [
        "a.py:2:y = 2",
        "Edited a.py at line 2.",
        "Created new/b.py.",
        "2\ty = 3",
        "z = 4\n[Exit status 0.]",
    ]
    assert list(changes) == ["a.py", "new/b.py"]
    assert (project / "a.py").read_text() == "x = 1\ny = 2\n"


def test_a_code_agent_shares_its_files_with_the_tools_but_not_its_variables(project):
    block = """
os = re = "mine"
open("b.txt", "w").write("one")
edit_file("b.txt", "one", "two")
final_answer([open("b.txt").read(), read_file("b.txt"), run_shell("ls"), os, "MAX_MATCHES" in globals()])
"""
    with CodeAgent(tools=["files"], model=ScriptedModel([code(block)]), workspace=project) as agent:
        assert agent.run("Work.") == ["two", "1\ttwo", "a.py\nb.txt\n[Exit status 0.]", "mine", False]


def test_a_mistake_is_explained_and_the_run_goes_on(project):
    (seen,), changes = observations(project, tool_call("edit_file", path="a.py", old=" = ", new="="))
    assert "2 times, at lines 1, 2" in seen
    assert not changes


def test_a_command_that_hangs_is_stopped_and_the_files_stay(project):
    seen, changes = observations(
        project,
        tool_call("write_file", path="b.txt", content="kept"),
        tool_call("run_shell", command="echo begun; sleep 600", timeout=1),
        tool_call("run_shell", command="sleep 600"),
        tool_call("read_file", path="b.txt"),
        executor_kwargs={"timeout_seconds": 4},
    )
    assert seen[1] == "begun\n[Stopped at its timeout of 1 s.]"
    assert "4 s" in seen[2]
    assert (seen[3], list(changes)) == ("1\tkept", ["b.txt"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines files")
def test_the_tools_are_confined(project, tmp_path):
    (canary := tmp_path / "canary").write_text("CANARY")
    seen, _ = observations(
        project,
        tool_call("read_file", path=str(canary)),
        tool_call("write_file", path=str(project / "a.py"), content=""),
        tool_call("run_shell", command=f"cat {canary}"),
    )
    assert all("Permission denied" in text for text in seen)
    assert (project / "a.py").read_text() == "x = 1\ny = 2\n"
