import gc
import json
import subprocess
import tempfile
from pathlib import Path

import pytest
from batch_helpers import agent, evaluate, letters, rows, task_in

from ferrule import CodeAgent, ConfigurationError
from ferrule.hookspecs import hookimpl
from ferrule.testing import ScriptedModel, code
from ferrule_cli import main
from ferrule_conformance.chat_server import ChatServer

WRITES = """
import os
from pathlib import Path
found = sorted(os.listdir())
Path('note.txt').write_text({task!r})
final_answer([found, Path('note.txt')])
"""
EDITS = "before = open('app.py').read()\nopen('app.py', 'w').write({task!r} + '\\n')\nfinal_answer(before)"


def coder(block, **options):
    model = ScriptedModel(lambda messages: code(block.format(task=task_in(messages))))
    return CodeAgent([], model, verbosity_level=-1, **options)


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    Path("tmp").mkdir()
    Path("repo").mkdir()
    Path("repo/app.py").write_text("old\n")
    return tmp_path / "tmp"


def test_files_reach_the_scorer_but_no_other_task_and_do_not_pile_up(temporary):
    held = []

    def scorer(answer, expected):
        gc.collect()
        held.append(len(list(temporary.rglob("note.txt"))))
        return answer[0] == [] and answer[1].read_text().upper() == expected

    summary = evaluate(lambda: coder(WRITES), letters("abcde"), "out.jsonl", scorer=scorer, concurrency=1)
    gc.collect()
    assert (summary.correct, max(held) <= 2, list(temporary.iterdir())) == (5, True, [])


def test_each_task_has_its_own_part_of_the_output_directory(tmp_path):
    with coder(WRITES, output_dir="made") as solver:
        evaluate(solver, letters("abc"), "out.jsonl", scorer="none", concurrency=2)
        assert solver.output_dir == str(tmp_path / "made")
    saved = {row["task"]: Path(row["output_dir"], "note.txt") for row in rows(Path("out.jsonl"))}
    assert {task: path.read_text() for task, path in saved.items()} == {"a": "a", "b": "b", "c": "c"}
    assert {*(tmp_path / "made").rglob("*.txt")} == {*saved.values()}


def test_each_task_edits_a_fresh_copy_and_leaves_a_patch():
    with coder(EDITS, workspace="repo", output_dir="made") as solver:
        evaluate(solver, letters("ab"), "out.jsonl", scorer="none", concurrency=1)
    first, second = rows(Path("out.jsonl"))
    assert {first["answer"], second["answer"], Path("repo/app.py").read_text()} == {"old\n"}
    subprocess.run(["git", "apply", f"{second['output_dir']}.patch"], cwd="repo", check=True)
    assert Path("repo/app.py").read_text() == "b\n"
    with coder(EDITS, workspace="tmp") as other, pytest.raises(ConfigurationError, match="workspace was"):
        evaluate(other, letters("abc"), "out.jsonl", scorer="none")


@pytest.mark.parametrize("grant", [{"workspace": "repo"}, {"executor_kwargs": {"folder": "repo"}}])
def test_an_output_directory_that_later_tasks_could_read_is_refused(grant):
    with coder(WRITES, output_dir="repo/made", **grant) as solver, pytest.raises(ConfigurationError, match="later"):
        evaluate(solver, letters("a"), "out.jsonl")
    assert not solver.model.requests


def test_results_inside_the_workspace_are_warned_of():
    with coder(EDITS, workspace="repo") as solver, pytest.warns(UserWarning, match="may read the expected answers"):
        evaluate(solver, letters("a"), "repo/out.jsonl")


def test_an_executor_that_is_never_used_is_none_of_the_settings():
    evaluate(agent(), letters("a"), "out.jsonl")
    assert "executor_type" not in json.loads(Path("out.jsonl.settings.json").read_text())


def test_the_command_keeps_files_only_when_asked():
    Path("tasks.csv").write_text("task,expected\na,A\n")
    with ChatServer(*[code(WRITES.format(task="a"))] * 2) as server:
        words = ["eval", "tasks.csv", "--no-progress", "--model", "openai:m", "--api-base", server.url]
        assert main([*words, "--out", "plain.jsonl"]) == 0
        assert not list(Path().glob("ferrule-output"))
        assert main([*words, "--out", "kept.jsonl", "--output-dir", "made"]) == 0
    assert Path(rows(Path("kept.jsonl"))[0]["output_dir"], "note.txt").read_text() == "a"


class NeedsSandbox:
    needs_sandbox = True

    @hookimpl
    def prepare_executor(self, executor):
        pass


@pytest.mark.parametrize("is_inherited", [False, True])
def test_an_executor_that_only_a_plugin_needs_is_among_the_settings(is_inherited):
    def solver(seconds):
        sandbox = {"executor_kwargs": {"timeout_seconds": seconds}}
        options = (
            {"managed_agents": [agent(name="reader", description="Reads.", **sandbox)]} if is_inherited else sandbox
        )
        return agent(plugins=[NeedsSandbox()], **options)

    evaluate(lambda: solver(5), letters("a"), "out.jsonl")
    with pytest.raises(ConfigurationError, match="timeout_seconds was 5 and is 50"):
        evaluate(lambda: solver(50), letters("ab"), "out.jsonl")
