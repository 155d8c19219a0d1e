"""A skill's files and scripts under each executor. The clouds are stand-ins on loopback, driven by their real SDKs."""

import re
import uuid
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest

from ferrule import CodeAgent, RunPaused, ToolCallingAgent, tool
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_skills import Skills, _sandbox

ADDING = {"name": "tally", "script": "scripts/add.py", "args": ["3", "4"]}
STAND_INS = {"e2b": "E2BStandIn", "modal": "ModalStandIn", "blaxel": "BlaxelStandIn"}


@tool(requires_approval=True)
def wait() -> None:
    """Pause."""


@pytest.fixture(scope="module")
def image():
    import docker

    from ferrule_executor_docker.testing import import_python_image

    with closing(docker.from_env(timeout=200)) as engine:
        import_python_image(engine, name := f"ferrule-test-{uuid.uuid4().hex}")
        yield name
        engine.api.remove_image(name, force=True)


@pytest.fixture(
    params=[
        "local",
        "inprocess",
        pytest.param("docker", marks=pytest.mark.needs("Docker")),
        *(pytest.param(name, marks=pytest.mark.needs("a cloud's SDK")) for name in STAND_INS),
    ]
)
def options(request, tmp_path, monkeypatch, tally):
    name = request.param
    chosen = {"executor_type": name, "store": f"sqlite:///{tmp_path}/runs.db", "verbosity_level": -1}
    if name not in STAND_INS:
        yield chosen | ({"executor_kwargs": {"image": request.getfixturevalue("image")}} if name == "docker" else {})
        return
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / f"executor-{name}/tests")
    monkeypatch.setattr(_sandbox, "REMOTE_ROOT", str(tmp_path / "remote"))  # a stand-in's sandbox has our own /tmp
    with getattr(import_module(f"{name}_stand_in"), STAND_INS[name])() as server:
        for variable, value in {**server.environment(), "HOME": str(tmp_path)}.items():
            monkeypatch.setenv(variable, value)
        exec(server.prelude(), {})
        yield chosen


def note_directory(messages):
    return code(f"home = {re.search(r'They are in (.+?), and', messages[-1].text)[1]!r}")


def test_code_uses_the_files_after_a_resume_and_a_fork(options, tally):
    def agent(*replies):
        model = ScriptedModel(replies)
        return CodeAgent([wait], model, plugins=[Skills(tally)], additional_authorized_imports=["*"], **options)

    using = code(
        "import subprocess\n"
        "said = subprocess.check_output([home + '/scripts/hello', 'Ada'], text=True)\n"
        "whole = open(home + '/assets/large.bin').read() == '0123456789' * 250_000\n"
        f"final_answer([open(home + '/references/units.md').read(), said, whole, run_skill_script(**{ADDING})])"
    )
    expected, before = ["A crate holds 12.", "hello Ada\n", True, "7\n"], sorted(tally.rglob("*"))
    with agent(code("activate_skill('tally')"), note_directory, code("wait()")) as first, pytest.raises(RunPaused):
        first.run("Go.", run_id="r")
    with agent(using, using) as second:
        assert second.resume("r", approve=True) == expected
        assert set(second.files) <= {"sum.txt"}
        assert second.resume(second.fork("r", step=2)) == expected
    assert sorted(tally.rglob("*")) == before


def test_a_tool_calling_agent_runs_a_script_after_a_resume(options, tally):
    def agent(*replies):
        return ToolCallingAgent([wait], ScriptedModel(replies), plugins=[Skills(tally)], **options)

    with agent(tool_call("activate_skill", name="tally"), tool_call("wait")) as first, pytest.raises(RunPaused):
        first.run("Go.", run_id="r")
    with agent(
        tool_call("run_skill_script", **ADDING), lambda sent: tool_call("final_answer", answer=sent[-1].text)
    ) as second:
        assert second.resume("r", approve=True) == "7"
        made = Path("sum.txt") if options["executor_type"] == "inprocess" else second.files["sum.txt"]
        assert made.read_text() == "7"


@pytest.mark.parametrize("options", ["local", pytest.param("docker", marks=pytest.mark.needs("Docker"))], indirect=True)
def test_a_workspace_shows_only_the_runs_own_changes(options, tally):
    Path("kept.txt").write_text("a")
    model = ScriptedModel([code(f"run_skill_script(**{ADDING})\nfinal_answer(1)")])
    with CodeAgent([], model, plugins=[Skills(tally)], workspace=".", **options) as agent:
        agent.run("Go.")
        assert agent.changes.names == ["sum.txt"]


def test_the_local_sandbox_cannot_change_a_skill_or_follow_its_links_out(tally, tmp_path):
    (tmp_path / "canary").write_text("private")
    (tally / "out.md").symlink_to(tmp_path / "canary")
    blocks = [f"open({str(tally / 'SKILL.md')!r}, 'a')", f"open({str(tally / 'out.md')!r})", "final_answer(1)"]
    with CodeAgent([], ScriptedModel(map(code, blocks)), plugins=[Skills(tally)], verbosity_level=-1) as agent:
        if not agent.python_executor.confined:
            pytest.skip("this system cannot confine code")
        agent.run("Go.")
    assert ["PermissionError" in str(step.error) for step in agent.memory.steps[1:3]] == [True, True]
