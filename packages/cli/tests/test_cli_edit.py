import subprocess
from pathlib import Path

import pytest

from ferrule import CodeAgent, RunPaused
from ferrule.testing import ScriptedModel, code
from ferrule_cli import ExitCode
from ferrule_conformance.chat_server import Call, Reply

OLD, NEW = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"
FIXING = "text = open('calc.py').read()\nopen('calc.py', 'w').write(text.replace('-', '+'))\n"
FIX = code(FIXING + "final_answer('fixed')")
APP = Path("calc.py")


@pytest.fixture(autouse=True)
def project(folder):
    APP.write_text(OLD)
    Path(".gitignore").write_text("*.log\n")
    subprocess.run(["git", "init", "-q"], check=True)


def test_unattended_nothing_changes_until_apply(ferrule, server, model, folder, monkeypatch):
    server.queue(FIX)
    result = ferrule("run", "Fix it", "--edit", "--run-id", "r", *model, stdin=b"y\n")
    assert (result.code, result.out, APP.read_text(), Path("ferrule-output").exists()) == (0, "fixed\n", OLD, False)
    assert "-    return a - b\n+    return a + b\n" in result.err
    assert "`ferrule apply r` makes them" in result.err

    monkeypatch.chdir(folder.parent)
    assert "`ferrule apply r`" in ferrule("resume", "r").err
    assert ferrule("apply", "r").err == f"Changed 1 file in {folder}:\n  calc.py\n"
    assert (folder / APP).read_text() == NEW
    for command in ("apply", "diff"):
        again = ferrule(command, "r")
        assert (again.code, again.out, "no change" in again.err) == (0, "", True)
    assert (ferrule("resume", "r").err, Path("ferrule-output").exists()) == ("", False)


def test_the_piped_diff_is_exact_and_the_shown_one_is_text(ferrule, server, model):
    made = {"dos.txt": b"a\r\n\x1b[2Jcaf\xc3\xa9\r\n", "data.bin": bytes(range(256))}
    server.queue(code(f"for name, data in {made!r}.items():\n    open(name, 'wb').write(data)\nfinal_answer(1)"))
    result = ferrule("run", "Go", "--edit", "--run-id", "r", "--json", *model)
    assert (result.json["changes"], result.json["applied"]) == (["data.bin", "dos.txt"], False)
    assert "+a\\r\n+\\x1b[2Jcafé\\r\n" in result.err
    assert ("(a binary file)" in result.err, "literal" in result.err) == (True, False)
    subprocess.run(["git", "apply"], input=ferrule("diff", "r").out.encode(), check=True)
    assert {name: Path(name).read_bytes() for name in made} == made


def test_a_file_that_the_user_changed_meanwhile_is_kept(ferrule, server, model):
    server.queue(FIX)
    ferrule("run", "Fix it", "--edit", "--run-id", "r", *model)
    APP.write_text("mine")
    result = ferrule("apply", "r")
    assert (result.code, "calc.py" in result.err, APP.read_text()) == (ExitCode.FAILED, True, "mine")


def test_only_what_the_diff_leaves_out_goes_to_the_output_directory(ferrule, server, model, folder):
    server.queue(
        code(FIXING + "import pathlib\nopen('run.log', 'w').write('x')\nfinal_answer(pathlib.Path('calc.py'))")
    )
    result = ferrule("run", "Fix it", "--edit", "--json", *model).json
    assert (list(result["files"]), result["changes"], result["output"]) == (["run.log"], ["calc.py"], str(folder / APP))
    assert [path.name for path in Path("ferrule-output").iterdir()] == ["run.log"]


@pytest.mark.parametrize("flag", ["--no-store", "--no-checkpoints"])
def test_changes_that_are_not_stored_are_left_as_a_patch(ferrule, server, model, flag):
    server.queue(FIX)
    result = ferrule("run", "Fix it", "--edit", flag, *model)
    [patch] = Path("ferrule-output").iterdir()
    assert (patch.name in result.err, "ferrule apply" in result.err) == (True, False)
    subprocess.run(["git", "apply", patch], check=True)
    assert APP.read_text() == NEW


def test_an_edit_whose_copy_was_not_stored_is_replayed_in_another(ferrule, server, model, paid, folder, monkeypatch):
    server.queue(code(FIXING), code("pay('a')\nfinal_answer(open('calc.py').read())"))
    ferrule("run", "Fix", "--edit", "--no-checkpoints", "--run-id", "r", "--tools", "bank:pay", *model)
    monkeypatch.chdir(folder.parent)
    result = ferrule("resume", "r", "--approve")
    assert (result.code, result.out, paid(), (folder / APP).read_text()) == (0, NEW, ["a"], OLD)
    [patch] = Path("ferrule-output").resolve().iterdir()
    subprocess.run(["git", "apply", patch], check=True, cwd=folder)
    assert (folder / APP).read_text() == NEW


def test_a_paused_edit_is_resumed_from_any_folder(ferrule, server, model, folder, monkeypatch):
    server.queue(code(FIXING), code("pay('a')\nfinal_answer(open('calc.py').read())"))
    assert "Changes" not in ferrule("run", "Fix", "--edit", "--run-id", "r", "--tools", "bank:pay", *model).err
    monkeypatch.chdir(folder.parent)
    result = ferrule("resume", "r", "--approve", "--json").json
    assert (result["output"], result["changes"], (folder / APP).read_text()) == (NEW, ["calc.py"], OLD)


@pytest.mark.parametrize(("step", "text"), [(0, OLD), (1, NEW)])
def test_a_fork_has_the_copy_as_it_was_then(ferrule, server, model, step, text):
    server.queue(code(FIXING), code("open('calc.py', 'w').close()\nfinal_answer(1)"))
    ferrule("run", "Fix", "--edit", "--run-id", "r", *model)
    ferrule("fork", "r", "--step", step, "--new-id", "f")
    server.queue(code("final_answer(open('calc.py').read())"))
    assert ferrule("resume", "f").out == text


def test_a_run_from_python_keeps_its_workspace(ferrule, model, monkeypatch):
    monkeypatch.setenv("FERRULE_STORE", store := "sqlite:///../runs.db")
    script = ScriptedModel([code(FIXING), code("final_answer(ask_user('Done?'))")])
    with CodeAgent(["ask_user"], script, store=store, workspace=".") as agent, pytest.raises(RunPaused):
        agent.run("Fix", run_id="r")
    assert "only its changes so far" in ferrule("diff", "r").err
    result = ferrule("resume", "r", "--answer", "yes", "--tools", "ask_user", "--json", *model).json
    assert (result["output"], result["changes"]) == ("yes", ["calc.py"])


def test_a_tool_calling_agent_edits_with_the_file_tools(ferrule, server, model):
    edit = Call("edit_file", {"path": "calc.py", "old": "a - b", "new": "a + b"})
    server.queue(Reply(calls=[edit]), Reply(calls=[Call("final_answer", {"answer": "fixed"})]))
    ferrule("run", "Fix it", "--edit", "--action-type", "tool_calling", "--run-id", "r", *model)
    assert (ferrule("apply", "r").code, APP.read_text()) == (0, NEW)


def test_the_file_tools_read_the_folder_without_edit_too(ferrule, server, model):
    server.queue(Reply(calls=[Call("read_file", {"path": "calc.py"})]), "Read.")
    ferrule("run", "Read it", "--tools", "files", "--action-type", "tool_calling", *model)
    assert b"return a - b" in server.requests[1].raw


def test_a_chat_offers_each_patch_once(ferrule, server, model):
    server.queue(FIX, code("final_answer('nothing')"))
    assert ferrule("chat", "--edit", *model, stdin=b"Fix\nAnd?\n").err.count("+    return a + b") == 1


def test_what_the_copy_leaves_out_is_not_previewed(ferrule, server, model):
    Path("private.log").write_text("private words")
    server.queue(code("print(open('private.log').read())"), FIX)
    ferrule("run", "Read private.log", "--edit", *model)
    assert b"private words" not in server.requests[1].raw


def test_a_config_file_names_the_workspace(ferrule, server, model, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    Path("agent.yaml").write_text("workspace: work")
    server.queue(FIX)
    assert ferrule("run", "Fix it", "--config", "agent.yaml", "--json", *model).json["changes"] == ["calc.py"]


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["--no-folder"], "leave out --no-folder"),
        (["--write", "."], "only one"),
        (["--folder", "gone"], "no directory"),
    ],
)
def test_flags_that_contradict_edit_are_refused(ferrule, server, model, flags, fix):
    result = ferrule("run", "Go", "--edit", *flags, *model)
    assert (result.code, fix in result.err, server.requests) == (ExitCode.USAGE, True, [])


@pytest.mark.parametrize("flags", [[], ["--no-checkpoints"]])
def test_a_run_without_a_copy_has_no_diff_and_gets_none_later(ferrule, server, model, flags):
    server.queue(code("final_answer(1)"))
    ferrule("run", "Go", "--run-id", "r", *flags, *model)
    for words in (["diff", "r"], ["apply", "r"], ["chat", "--continue", "r", "--edit"]):
        result = ferrule(*words)
        assert (result.code, "--edit" in result.err) == (ExitCode.USAGE, True)
