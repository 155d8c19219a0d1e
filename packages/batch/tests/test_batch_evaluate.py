import threading
from types import SimpleNamespace

import pytest
from batch_helpers import WAIT, agent, answer, asked, evaluate, letters, rows, task_in

from ferrule import (
    Budget,
    CodeAgent,
    ConfigurationError,
    ExecutorError,
    ModelAccessError,
    ModelError,
    TokenUsage,
    ToolCallingAgent,
    tool,
)
from ferrule.testing import ScriptedModel, code, tool_call
from ferrule_batch import read_results
from ferrule_teams import FanOut, Pipeline


def test_rows_and_summary(out):
    def solve(task):
        if task in "cd":
            raise ModelError(f"request {ord(task)} was refused")
        return "A"

    solver = agent(solve, usage=TokenUsage(10, 5, cost=0.25))
    summary = evaluate(solver, [*letters("abcd"), "e"], out, concurrency=1)
    fields = ("task", "answer", "correct", "state", "steps", "tokens", "cost", "error")
    assert [tuple(row[name] for name in fields) for row in rows(out)] == [
        ("a", "A", True, "success", 1, 15, 0.25, None),
        ("b", "A", False, "success", 1, 15, 0.25, None),
        ("c", None, False, "failed", 0, 0, None, "ModelError: request 99 was refused"),
        ("d", None, False, "failed", 0, 0, None, "ModelError: request 100 was refused"),
        ("e", "A", None, "success", 1, 15, 0.25, None),
    ]
    shown = str(summary).splitlines()
    assert shown[:4] == [
        "Tasks     5 (3 success, 2 failed)",
        "Accuracy  25.0% (1 of 4; 95% interval 4.6% to 69.9%), 1 not scored",
        "Tokens    45 (30 in, 15 out)",
        "Cost      $0.7500",
    ]
    assert shown[-1] == "Errors    2 x ModelError: request 99 was refused"
    assert solver.plugins == []


def test_a_task_that_spends_its_budget_shows_what_it_spent(out):
    model = ScriptedModel(lambda _: tool_call("missing"))
    evaluate(ToolCallingAgent([], model, budget=Budget(tokens=30), verbosity_level=-1), letters("a"), out)
    [row] = read_results(out)
    assert (row.state, row.steps, row.tokens, row.correct) == ("budget_exceeded", 2, 30, False)


def test_a_team_s_members_are_counted(out):
    team = Pipeline([FanOut([agent(name="one"), agent(name="two")], limit=1), "".join], verbosity_level=-1)
    evaluate(team, [{"task": "a", "expected": "AA"}], out)
    [row] = read_results(out)
    assert (row.correct, row.steps, row.tokens) == (True, 2, 30)
    assert [chat["agent"] for chat in row.conversations] == ["FanOut/one", "FanOut/two"]


def test_any_answer_makes_a_valid_row(out):
    cycle = []
    cycle.append(cycle)
    answers = [float("nan"), {1, 2}, b"x", "\ud800\u2028", "x" * 200_000, cycle]
    evaluate(Pipeline([lambda task: answers[int(task)]], verbosity_level=-1), list("012345"), out, concurrency=1)
    *simple, long, nested = (row["answer"] for row in rows(out))
    assert simple == ["nan", [1, 2], "b'x'", "\ud800\u2028"]
    assert 100_000 <= len(long) < 100_100
    assert "..." in str(nested)


def test_tasks_run_at_once_up_to_the_limit(out):
    together, running, counts = threading.Barrier(4, timeout=WAIT), set(), []

    def solve(task):
        running.add(task)
        counts.append(len(running))
        together.wait()
        running.remove(task)
        return task

    assert evaluate(agent(solve), letters("abcdefghijkl"), out, concurrency=4).correct == 12
    assert max(counts) == 4


def test_a_row_is_on_disk_before_the_next_task_starts(out):
    evaluate(agent(lambda _: len(rows(out)) if out.exists() else 0), letters("abc"), out, concurrency=1)
    assert [row["answer"] for row in rows(out)] == [0, 1, 2]


def test_the_progress_bar_counts_earlier_tasks(out, capsys):
    evaluate(agent(), letters("ab"), out)
    evaluate(agent(), letters("abc"), out, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_a_second_call_runs_only_what_is_new(out):
    assert evaluate(agent(), letters("abc"), out, limit=2).tasks == 2
    assert evaluate(solver := agent(), letters("dcbaa"), out).correct == 5
    assert asked(solver) == ["a", "c", "d"]
    with pytest.warns(UserWarning, match="4 results of other tasks"):
        assert evaluate(agent(), letters("a"), out).tasks == 1
    assert len(rows(out)) == 5


@pytest.mark.parametrize("kept", [1, 7, 200, -2, -1])
@pytest.mark.parametrize("padding", [b"", b"\0\0\0"])
def test_a_line_that_a_kill_cut_short_is_run_again(out, kept, padding):
    evaluate(agent(), letters("aé"), out, concurrency=1)
    first, second = out.read_bytes().splitlines(keepends=True)
    out.write_bytes(first + second[:kept] + padding)
    assert evaluate(solver := agent(), letters("aéc"), out).correct == 3
    assert asked(solver) == (["c"] if kept == -1 and not padding else ["c", "é"])
    assert sorted(row["task"] for row in rows(out)) == ["a", "c", "é"]


def test_failed_tasks_run_again_only_on_request(out):
    evaluate(agent(lambda task: {"a": "A"}[task]), letters("ab"), out)
    assert evaluate(agent(), letters("ab"), out).failed == 1
    assert evaluate(solver := agent(), letters("ab"), out, retry_failed=True).correct == len(rows(out)) == 2
    assert asked(solver) == ["b"]


@tool
def clock() -> str:
    """Tell the time."""
    return "noon"


def with_model_option(**options):
    solver = agent()
    solver.model.kwargs = options
    return solver


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        (agent(), agent(max_steps=3), "max_steps was 20 and is 3"),
        (agent(), agent(instructions="Be brief."), "instructions was None and is 'Be brief.'"),
        (agent(), agent(tools=[clock]), "tools was"),
        (agent(), agent(budget=Budget(tokens=99)), "budget.tokens was None and is 99"),
        (agent(), agent(prompt_templates={"system_prompt": "Go."}), "prompt was"),
        (agent(), with_model_option(temperature=1), "model.temperature was None and is 1"),
        (Pipeline([agent(name="x")]), Pipeline([agent(name="x", max_steps=3)]), "helper.x.max_steps was 20"),
        (Pipeline([str.upper, str.strip]), Pipeline([str.strip, str.upper]), "helpers was"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_lost(out, before, after, change):
    evaluate(before, letters("a"), out)
    out.write_bytes(written := out.read_bytes() + b'{"id": "cut')
    with pytest.raises(ConfigurationError, match=f"other settings \\({change}"):
        evaluate(after, letters("ab"), out)
    assert out.read_bytes() == written


def test_a_new_key_is_no_new_setting_and_is_not_written(out):
    evaluate(with_model_option(api_key="first-key"), letters("a"), out)
    assert evaluate(with_model_option(api_key="second-key"), letters("ab"), out).correct == 2
    assert not any(b"-key" in path.read_bytes() for path in out.parent.iterdir())


def test_another_scorer_or_expected_answer_is_refused(out):
    evaluate(agent(), letters("a"), out)
    with pytest.raises(ConfigurationError, match="scorer was 'exact_match' and is 'gaia_match'"):
        evaluate(agent(), letters("a"), out, scorer="gaia")
    with pytest.raises(ConfigurationError, match="expected answer has changed"):
        evaluate(agent(), [{"task": "a", "expected": "Z"}], out)


@pytest.mark.parametrize("content", [b"my notes", b'{"id": "1", "task": "a"}\n', b'{"id": "1", "task": "a"}'])
def test_a_file_of_another_kind_is_left_alone(out, content):
    out.write_bytes(content)
    with pytest.raises(ConfigurationError, match=r"Line 1 of .* is not a result"):
        evaluate(agent(), letters("a"), out)
    assert out.read_bytes() == content


def test_two_jobs_cannot_share_a_file(out):
    evaluate(agent(lambda _: evaluate(agent(), letters("a"), out)), letters("a"), out)
    assert ["Another job is writing" in row["error"] for row in rows(out)] == [True]


def test_answers_under_an_unknown_name_are_noticed_before_any_request(out):
    with pytest.raises(ConfigurationError, match="If 'gold' or another holds the answers"):
        evaluate(solver := agent(), [{"task": "a", "gold": "A"}], out)
    assert asked(solver) == []
    assert evaluate(solver, [{"task": "a", "gold": "A"}], out, scorer="none").accuracy is None


def test_a_rejected_key_does_not_burn_all_the_tasks(out):
    solver = ToolCallingAgent([], ScriptedModel(lambda _: ModelAccessError("Bad key.")), verbosity_level=-1)
    with pytest.raises(ModelAccessError, match=r"20 tasks in a row.*Bad key"):
        evaluate(solver, map(str, range(100)), out)
    assert len(rows(out)) == 20


def test_an_interrupt_leaves_no_row_for_unfinished_tasks(out):
    waiting, released = threading.Event(), threading.Event()

    def solve(task):
        if task == "b":
            waiting.set()
            released.wait(WAIT)
        elif task == "c":
            waiting.wait(WAIT)
            raise KeyboardInterrupt
        return task

    with pytest.raises(KeyboardInterrupt):
        evaluate(agent(solve), letters("abcd"), out, concurrency=2)
    released.set()
    assert [row["task"] for row in rows(out)] == ["a"]


def test_a_runner_that_repeats_or_drops_results(out):
    def run(job, tasks, concurrency):
        return iter([job.solve(next(tasks))] * 2)

    with pytest.raises(ExecutorError, match="no result for 1 tasks"):
        evaluate(agent(), letters("ab"), out, runner=SimpleNamespace(run=run))
    assert len(rows(out)) == 1


def test_code_reads_its_own_attachments_and_no_other_file(out, tmp_path):
    (tmp_path / "mine.txt").write_text("found")
    (tasks := tmp_path / "tasks.csv").write_text(
        "task,expected,attachments\nmine.txt,found,mine.txt\ntasks.csv,no,mine.txt"
    )

    def reply(messages):
        if len(messages) > 2:
            return code("final_answer('no')")
        name, *_, attached = task_in(messages).splitlines()
        return code(f"final_answer(open({attached[2:].replace('mine.txt', name)!r}).read())")

    reader = CodeAgent([], ScriptedModel(reply), verbosity_level=-1)
    with Pipeline([reader], verbosity_level=-1) as team:
        evaluate(team, tasks, out, concurrency=1)
    assert [row["answer"] for row in rows(out)] == ["found", "no"]


def test_an_attached_image_is_shown(out, tmp_path):
    from PIL import Image

    Image.new("RGB", (7, 3)).save(path := tmp_path / "a.PNG")
    model = ScriptedModel(lambda messages: answer(messages[1].parts[1]["image"].width))
    tasks = [{"task": "Width?", "expected": 7, "attachments": [path]}]
    assert evaluate(ToolCallingAgent([], model, verbosity_level=-1), tasks, out).correct == 1
