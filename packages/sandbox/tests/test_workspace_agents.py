"""Workspaces as a user meets them: a real agent, sandbox and repository."""

import os
import subprocess
import sys

import pytest
from sandbox_helpers import PipeExecutor
from workspace_helpers import commit, contents, git, write

from ferrule import CodeAgent
from ferrule.errors import ConfigurationError
from ferrule.testing import ScriptedModel, code
from ferrule_sandbox.workspace import ChangesError, ConflictError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are a POSIX shell's")


@pytest.fixture
def project(tmp_path):
    files = {
        "calc.py": "def add(a, b):\n    return a - b\n",
        "test_calc.py": "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n",
        "old.txt": "old\n",
        ".gitignore": "*.log\n",
    }
    return write(commit(tmp_path / "project", files), {".env": "KEY=CANARY", "debug.log": "CANARY"})


def shell(*commands):
    """A model that answers each task with the output of one command."""
    block = "import subprocess\nfinal_answer(subprocess.getoutput({!r}))"
    return ScriptedModel([code(block.format(command)) for command in commands])


def agent_for(project, model, **options):
    return CodeAgent(model=model, workspace=project, additional_authorized_imports=["subprocess"], **options)


def run(project, command, **options):
    with agent_for(project, shell(command), **options) as agent:
        return agent.run("Work.", return_full_result=True)


def test_everyday_commands_work_in_the_copy_and_the_original_waits_for_apply(project):
    before = contents(project, with_git=True)
    fix = "sed -i 's/a - b/a + b/' $(grep -rl 'a - b' --include=*.py .)"

    result = run(project, f"pytest -q; {fix}; pytest -q; git log --format=%s; git status --short; git diff")

    assert "1 failed" in result.output
    assert "1 passed" in result.output
    assert "\nStart\n M calc.py\ndiff --git" in result.output
    assert contents(project, with_git=True) == before
    assert list(result.changes) == list(result.files) == ["calc.py"]
    result.changes.apply()
    assert result.output.endswith(git(project, "diff").rstrip())


def test_secret_and_ignored_files_are_out_of_reach(project):
    assert run(project, "ls -A; grep -r CANARY .").output.split() == sorted(
        [".git", ".gitignore", "calc.py", "old.txt", "test_calc.py"]
    )


def test_a_run_that_only_looks_changes_nothing(project):
    commit(project, {"__pycache__/a.pyc": "", "node_modules/a.js": "", ".cache/a": "", "empty": ""})
    (project / "link").symlink_to(project / "calc.py")
    result = run(project, "git status --short")
    assert (result.output, list(result.changes), list(result.files)) == ("?? link", [], [])


def test_every_kind_of_change_comes_back(project, tmp_path):
    commands = r"mkdir new; mv old.txt new; rm test_calc.py; chmod +x calc.py; printf '\0\377' > bin; ln -s bin link"
    git(tmp_path, "clone", "-q", project, "patched")
    git(tmp_path, "clone", "-q", project, "expected")
    subprocess.run(commands, shell=True, cwd=tmp_path / "expected", check=True)

    changes = run(project, f"{commands}; echo x > new.log; git add -A; git commit -qm Mine").changes
    git(tmp_path / "patched", "apply", stdin=changes.diff().encode())
    changes.apply()

    for name in (".env", "debug.log"):
        (project / name).unlink()
    assert contents(project) == contents(tmp_path / "patched") == contents(tmp_path / "expected")
    assert git(project, "log", "--format=%s") == "Start\n"


def test_a_remote_sandbox_gets_the_copy_over_its_stream(project):
    model = shell("echo new > old.txt; git log --format=%s; git status --short")
    with (
        PipeExecutor(["subprocess"]) as executor,
        CodeAgent(model=model, workspace=project, executor=executor) as agent,
    ):
        assert agent.run("Work.") == "Start\n M old.txt"
    agent.changes.apply()
    assert git(project, "status", "--short") == " M old.txt\n?? .env\n"


def test_a_stored_conversation_goes_on_in_another_agent(project, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    with agent_for(project, shell("echo 1 > old.txt"), store=store) as agent:
        agent.run("Work.", run_id="r")
        agent.changes.apply()
    with agent_for(project, shell("echo 2 >> old.txt; git status --short"), store=store) as agent:
        assert agent.run("Go on.", run_id="r", reset=False) == " M old.txt"
    assert agent.changes.diff().endswith("\n 1\n+2\n")


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(project):
    command = "touch -r old.txt $TMPDIR/t; echo new > old.txt; touch -r $TMPDIR/t old.txt"
    result = run(project, command)
    assert result.output == ""
    assert "-old\n+new\n" in result.changes.diff()


def test_a_conversation_is_applied_turn_by_turn(project):
    with agent_for(project, shell("echo 1 > old.txt; touch a", "echo 2 > old.txt; rm a", "echo 3 > old.txt")) as agent:
        for _ in range(2):
            agent.run("Work.", reset=False)
            agent.changes.apply()
        assert git(project, "status", "--short") == " M old.txt\n?? .env\n"
        write(project, {"old.txt": "mine"})
        agent.run("Work.", reset=False)
        with pytest.raises(ConflictError, match=r"old\.txt"):
            agent.changes.apply()
    assert (project / "old.txt").read_text() == "mine"


def test_a_large_file_is_read_only_and_no_change(project):
    with open(project / "big", "wb") as file:
        file.truncate(101 << 20)
    model = shell("wc -c < big; echo x >> big")
    with agent_for(project, model) as agent:
        result = agent.run("Work.", return_full_result=True)
    assert "Read-only, as they are over 100 MB: 'big'" in model.requests[0].messages[0].text
    assert result.output.startswith(f"{101 << 20}\n")
    assert (project / "big").stat().st_size == 101 << 20
    assert (list(result.changes), list(result.files)) == ([], [])


def test_a_large_file_has_its_own_size(project):
    with open(project / "big", "wb") as file:
        file.truncate(101 << 20)
    model = ScriptedModel([code("import os\nfinal_answer(os.lstat('big').st_size)")])
    with CodeAgent(model=model, workspace=project, additional_authorized_imports=["os"]) as agent:
        assert agent.run("Work.") == 101 << 20


def test_a_link_that_the_code_makes_to_the_outside_is_neither_read_nor_applied(project):
    result = run(project, f"ln -s {project}/.env stolen; echo x > old.txt")
    assert list(result.files) == ["old.txt"]
    with pytest.raises(ChangesError, match="the link 'stolen'"):
        result.changes.apply()
    assert git(project, "diff") == ""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda project: (project / "link").symlink_to(project.parent), "outside the workspace"),
        (lambda project: write(project, {"data": bytes(3 << 20)}), "more than 2 MB"),
    ],
)
def test_a_directory_that_cannot_be_copied_is_refused_before_the_model_is_asked(project, spoil, message):
    spoil(project)
    before, model = contents(project, with_git=True), shell("true")
    with pytest.raises(ConfigurationError, match=message):
        agent_for(project, model, executor_kwargs={"disk_mb": 2}).run("Work.")
    assert (contents(project, with_git=True), model.requests) == (before, [])


def test_the_disk_limit_counts_what_is_added_to_the_copy(project):
    write(project, {"data": bytes(6 << 20)})
    result = run(project, "echo new > old.txt; head -c 3000000 /dev/zero > more", executor_kwargs={"disk_mb": 8})
    assert list(result.changes) == ["more", "old.txt"]


def test_a_copy_that_cannot_be_read_back_does_not_pass_for_unchanged(project, monkeypatch):
    monkeypatch.setattr("ferrule_sandbox._snapshots.MAX_FILES", 1)
    with pytest.warns(RuntimeWarning, match="out of date"):
        result = run(project, "echo new > old.txt")
    with pytest.raises(ChangesError, match="over 1 of them"):
        result.changes.diff()


def test_a_disk_without_room_for_the_copy(project, tmp_path):
    program = """
import resource, sys
from ferrule import CodeAgent
from ferrule.testing import ScriptedModel
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
CodeAgent(model=ScriptedModel([]), workspace=sys.argv[1]).run("Work.")
"""
    before = contents(write(project, {"data": os.urandom(2 << 20)}), with_git=True)
    done = subprocess.run([sys.executable, "-c", program, project], capture_output=True, text=True)
    assert "ExecutorError: The disk has no room for a copy" in done.stderr
    assert contents(project, with_git=True) == before
