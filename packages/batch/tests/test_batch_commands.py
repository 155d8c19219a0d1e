import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from batch_helpers import WAIT, rows

from ferrule_cli import main
from ferrule_conformance.chat_server import Call, ChatServer, Fault, Reply


def task_in(request):
    content = request.body["messages"][1]["content"]
    return (content if isinstance(content, str) else content[0]["text"]).removeprefix("Task: ")


def shout(request):
    return Reply(calls=[Call("final_answer", {"answer": task_in(request).upper()})])


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tasks.csv").write_text("Quiz\nQuestion;Answer\na;A\nb;B\nc;no\n", encoding="utf-16")
    with ChatServer(default=shout) as running:
        yield running


def command(server, *more, out="out.jsonl", action="tool_calling"):
    model = ["--model", "openai:small", "--api-base", server.url, "--api-key", "sk-secret-key"]
    return ["eval", "tasks.csv", "--out", out, "--action-type", action, *model, *more]


def test_evaluate_compare_and_export(server, capsys):
    assert main(command(server, "--csv", "out.csv")) == 0
    assert "Accuracy  66.7% (2 of 3;" in capsys.readouterr().out
    assert main(command(server)) == 0
    assert len(server.requests) == 3
    assert main(command(server, "--model", "openai:large")) == 2
    assert "model.model_id was 'small' and is 'large'" in capsys.readouterr().err

    Path("grading.py").write_text("def anything(answer, expected):\n    return True\n")
    assert main(command(server, "--scorer", "grading:anything", out="other.jsonl")) == 0
    assert main(["eval", "--compare", "out.jsonl", "other.jsonl", "--html", "report.html"]) == 0
    assert "Only A is right on 0 tasks, and only B on 1." in capsys.readouterr().out
    assert "only B on 1" in Path("report.html").read_text()

    assert main(["export", "out.jsonl", "--only-correct"]) == 0
    chats = map(json.loads, capsys.readouterr().out.splitlines())
    assert sorted(chat["messages"][1]["content"] for chat in chats) == ["Task: a", "Task: b"]
    assert not any(b"sk-secret" in path.read_bytes() for path in Path().iterdir() if path.is_file())


def test_a_key_among_the_model_s_options_is_sent_and_not_written(server):
    assert main(command(server, "--model-option", 'extra_headers={"X-Gateway-Token": "gate-secret"}')) == 0
    assert {request.headers.get("x-gateway-token") for request in server.requests} == {"gate-secret"}
    assert not any(b"gate-secret" in path.read_bytes() for path in Path().iterdir() if path.is_file())


@pytest.mark.filterwarnings("always")
def test_a_folder_that_holds_the_answers_is_warned_of(server, capsys):
    assert main(command(server, "--folder", ".", "--limit", "1")) == 0
    assert "ferrule: The agent's code can read the expected answers" in capsys.readouterr().err


def test_a_judge_on_another_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-judge")
    with ChatServer(default="CORRECT") as judge:
        assert main(command(server, "--judge-model", "openai:wise", "--judge-api-base", judge.url)) == 0
    assert [row["correct"] for row in rows(Path("out.jsonl"))] == [True] * 3
    assert {request.body["model"] for request in judge.requests} == {"wise"}


def test_the_agent_s_code_cannot_read_the_answers(server):
    peek = f"final_answer(len(open({str(Path('tasks.csv').absolute())!r}, 'rb').read()))"
    server.queue(f"<code>\n{peek}\n</code>", "<code>\nfinal_answer('blind')\n</code>")
    assert main(command(server, "--limit", "1", action="code")) == 0
    assert rows(Path("out.jsonl"))[0]["answer"] == "blind"


def test_export_reads_the_runs_that_the_command_stored(server, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert main(["run", "hello", *command(server)[4:]]) == 0
    assert main(command(server)) == 0
    assert main(["export", "--out", "train.jsonl"]) == 0
    assert [chat["messages"][1]["content"] for chat in rows(Path("train.jsonl"))] == ["Task: hello"]


def test_the_exit_code_tells_if_every_task_failed(server):
    server.default = Fault(400, "No such model")
    assert main(command(server)) == 1


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--task-column", "prompt"], "No column is named 'prompt'"),
        (["--csv", "tasks.csv"], "would destroy"),
        (["--out", "tasks.csv"], "would destroy"),
        (["--out", "."], "not a plain file"),
        (["--concurrency", "0"], "at least 1"),
        (["--concurrency", "5000"], "at most 1,024"),
        (["--runner", "rai"], "Did you mean 'ray'"),
        (["--workers", "2"], "'local' cannot be built"),
        (["--compare", "a", "b"], "runs nothing"),
    ],
)
def test_a_wrong_command_asks_no_model(server, capsys, more, message):
    assert main(command(server, *more)) == 2
    assert message in capsys.readouterr().err
    assert server.requests == []


@pytest.mark.needs("a process of its own, which is slow")
@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_command_goes_on_where_it_was(server, stop, code):
    released = threading.Event()
    server.queue(shout, lambda request: released.wait(WAIT) and shout(request))
    with subprocess.Popen([sys.executable, "-m", "ferrule_cli", *command(server, "--concurrency", "1")]) as process:
        server.wait_for_requests(2, WAIT)
        process.send_signal(stop)
        assert process.wait(WAIT) == code
    released.set()
    assert main(command(server, "--concurrency", "1")) == 0
    assert list(map(task_in, server.requests)) == ["a", "b", "b", "c"]
    assert [row["task"] for row in rows(Path("out.jsonl"))] == ["a", "b", "c"]
