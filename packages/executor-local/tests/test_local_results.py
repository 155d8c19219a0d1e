"""The files, plots and prints that come back from code."""

import gc
import os
import pickle
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from local_helpers import on_linux, on_posix

from ferrule import CodeAgent, LocalPythonExecutor
from ferrule.errors import ExecutorError, ModelError, PolicyError
from ferrule.events import CodePrinted
from ferrule.testing import ScriptedModel, code

MAKE = "import os\nos.makedirs('charts', exist_ok=True)\nopen('charts/a.txt', 'w').write('chart')\n"


def agent_for(*blocks, **options):
    if sys.platform != "linux":  # where code is not confined, and so has a list of imports
        options.setdefault("additional_authorized_imports", ["*"])
    return CodeAgent([], ScriptedModel(map(code, blocks)), verbosity_level=-1, **options)


@pytest.fixture(params=["no store", "store"])
def store(request, tmp_path):
    return f"sqlite:///{tmp_path}/runs.db" if request.param == "store" else None


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@on_posix
def test_files_outlive_the_agent_and_go_with_the_result(store, temporary):
    clutter = "open('gone', 'w').close()\nopen('m.py', 'w').close()\nimport m, tempfile\ntempfile.mkstemp()"
    with agent_for(
        MAKE + clutter, "os.remove('gone')\nos.symlink('/etc/passwd', 'link')\nfinal_answer(1)", store=store
    ) as agent:
        result = agent.run("Draw.", return_full_result=True)
    if store:
        agent.store.delete(result.run_id)
    del agent
    gc.collect()
    assert {name: path.read_text() for name, path in result.files.items()} == {"charts/a.txt": "chart", "m.py": ""}
    assert pickle.loads(pickle.dumps(result.files))["charts/a.txt"].read_text() == "chart"
    del result
    gc.collect()
    assert list(temporary.iterdir()) == []


def test_each_task_has_the_files_that_it_changed(store):
    agent = agent_for(
        MAKE + "final_answer(1)", "open('b', 'w').write('b')\nfinal_answer(2)", "final_answer(3)", store=store
    )
    first = agent.run("Draw.", return_full_result=True)
    later = [list(agent.run("More.", reset=False, return_full_result=True).files) for _ in range(2)]
    assert (list(first.files), later) == (["charts/a.txt"], [["b"], []])


def test_what_the_host_sent_is_a_result_only_once_it_is_changed(store):
    agent = agent_for("open('b', 'a').write('!')\nfinal_answer(open('a').read())", store=store)
    for name in "ab":
        agent.python_executor.send_file(b"sent", name)
    assert (agent.run("Go."), {name: path.read_text() for name, path in agent.files.items()}) == (
        "sent",
        {"b": "sent!"},
    )


def test_a_failed_run_still_has_its_files(store):
    with pytest.raises(ModelError):
        (agent := agent_for(MAKE, store=store)).run("Draw.")
    assert agent.files["charts/a.txt"].read_text() == "chart"


def test_a_finished_run_gives_its_files_again(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    with agent_for(MAKE + "from pathlib import Path\nfinal_answer(Path('charts/a.txt'))", store=store) as agent:
        agent.run("Draw.", run_id="r")
    result = agent_for(store=store).resume("r", return_full_result=True)
    assert (result.output.read_text(), list(result.files)) == ("chart", ["charts/a.txt"])


def test_sub_agents_files_come_back_and_none_hides_another(store):
    helper = agent_for(MAKE + "open('n', 'w').write('helper')\nfinal_answer(1)", name="helper", description="Helps.")
    manager = agent_for(
        "open('n', 'w').write('own')\nfinal_answer(helper('Draw.'))", managed_agents=[helper], store=store
    )
    manager.run("Go.")
    texts = {name: path.read_text() for name, path in manager.files.items()}
    assert texts == {"charts/a.txt": "chart", "n": "own", "n-2": "helper"}


def test_paths_in_a_typed_answer_open_for_as_long_as_they_are_held(temporary):
    @dataclass(frozen=True)
    class Report:
        chart: Path
        folders: list[Path]
        other: Path

    answer = "{'chart': 'charts/a.txt', 'folders': [os.path.abspath('charts')], 'other': 'no/such'}"
    with agent_for(f"{MAKE}final_answer({answer})") as agent:
        report = agent.run("Draw.", output_type=Report)
    del agent
    gc.collect()
    assert (report.chart.read_text(), os.listdir(report.folders[0]), report.other) == (
        "chart",
        ["a.txt"],
        Path("no/such"),
    )


def test_output_dir_overwrites_nothing(tmp_path):
    for text in ("one", "two", "one"):
        agent_for(f"open('a.txt', 'w').write('{text}')\nfinal_answer(1)", output_dir=tmp_path / "out").run("Go.")
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"a.txt": "one", "a-2.txt": "two"}


@on_posix
def test_output_dir_is_not_left_through_a_link(tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/charts").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ExecutorError, match="outside"):
        (agent := agent_for(MAKE + "final_answer(1)", output_dir=tmp_path / "out")).run("Go.")
    assert (list((tmp_path / "elsewhere").iterdir()), list(agent.files)) == ([], ["charts/a.txt"])


def test_code_in_the_host_has_result_files_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("before").write_text("old")
    block = MAKE + "open('before').read()\nfinal_answer(1)"
    (agent := agent_for(block, executor_type="inprocess", additional_authorized_imports=["os"])).run("Draw.")
    assert {name: path.read_text() for name, path in agent.files.items()} == {"charts/a.txt": "chart"}


def test_a_long_block_streams_its_prints():
    block = "import time\nprint('early')\ntime.sleep(1.5)\nprint('late')\nfinal_answer(1)"
    events = list((agent := agent_for(block)).run("Go.", stream=True))
    assert next(event.text for event in events if isinstance(event, CodePrinted)) == "early\n"
    assert agent.memory.steps[1].observations == "early\nlate"


@pytest.mark.needs("matplotlib")
def test_the_model_sees_the_plots_that_it_shows():
    agent = agent_for("import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()", "final_answer(1)")
    agent.run("Plot.")
    assert [part["type"] for part in agent.model.requests[1].messages[-1].content].count("image") == 1


@pytest.mark.parametrize(
    ("options", "is_allowed"),
    [
        ({}, True),
        ({"additional_authorized_imports": []}, False),
        ({"executor_type": "inprocess"}, False),
        ({"executor": LocalPythonExecutor}, False),
    ],
)
@on_linux
def test_only_confined_code_without_a_list_may_import_anything(options, is_allowed):
    options = {name: value() if name == "executor" else value for name, value in options.items()}
    with agent_for("import json\nfinal_answer(True)", "final_answer(False)", **options) as agent:
        assert (agent.run("Go."), "any module" in agent.system_prompt) == (is_allowed, is_allowed)


@pytest.mark.parametrize("fixed", ["read: []", "write: []", "workspace: null", "workspace: /"])
def test_a_policy_that_fixes_the_grants_is_not_bypassed_by_a_workspace(tmp_path, monkeypatch, fixed):
    (policy := tmp_path / "policy.yaml").write_text(f"executor_options: {{{fixed}}}")
    monkeypatch.setenv("FERRULE_POLICY", str(policy))
    with pytest.raises(PolicyError, match="leave workspace out"):
        agent_for(workspace=tmp_path)


@pytest.mark.parametrize("has_output_dir", [False, True])
def test_a_path_in_an_answers_text_opens_and_does_not_pile_up(tmp_path, temporary, has_output_dir):
    options = {"output_dir": tmp_path / "out"} if has_output_dir else {}
    with agent_for(MAKE + "final_answer('See ' + os.path.abspath('charts/a.txt') + '.')", **options) as agent:
        answer = agent.run("Draw.")
    del agent
    assert Path(answer[4:-1]).read_text() == "chart"
    assert answer.startswith(f"See {tmp_path / 'out' if has_output_dir else temporary}")
    del answer
    gc.collect()
    assert list(temporary.iterdir()) == []


@on_linux
def test_odd_files_cost_no_other_result(store):
    block = (
        MAKE + "os.mkfifo('pipe')\nopen(b'caf\\xe9', 'w').write('x')\nopen('a\\nb', 'w').close()\nos.chmod('a\\nb', 0)"
    )
    (agent := agent_for(block, "final_answer(1)", store=store)).run("Go.")
    assert {name: path.read_text() for name, path in agent.files.items()} == {
        "a\nb": "",
        "caf\udce9": "x",
        "charts/a.txt": "chart",
    }


@pytest.mark.parametrize(
    "block",
    [
        "f = open(name := 'n', 'w')\nf.write('chart')",
        pytest.param(MAKE + "os.symlink('a.txt', name := 'charts/latest')", marks=on_posix),
        "import tempfile\nopen(name := tempfile.mkdtemp() + '/n', 'w').write('chart')",
    ],
)
def test_a_path_to_an_unclosed_file_a_link_or_a_temporary_file_opens(block):
    with agent_for(f"{block}\nfrom pathlib import Path\nfinal_answer(Path(name))") as agent:
        answer = agent.run("Draw.")
    assert answer.read_text() == "chart"


def test_an_answer_can_name_the_file_of_an_earlier_task(store):
    answer = "from pathlib import Path\nfinal_answer(Path('charts/a.txt'))"
    (agent := agent_for("import time\ntime.sleep(0.05)", "pass", MAKE + "final_answer(1)", answer, store=store)).run(
        "Draw."
    )
    assert agent.run("Where?", reset=False).read_text() == "chart"
