import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from batch_helpers import agent, evaluate, letters, rows

from ferrule import ConfigurationError
from ferrule_conformance.chat_server import ChatServer

pytestmark = pytest.mark.needs("Ray")


def run_job(folder, *arguments):
    program = [sys.executable, str(Path(__file__).with_name("batch_ray_jobs.py")), *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"} | {"HOME": str(folder)}
    finished = subprocess.run(program, cwd=folder, env=environment, capture_output=True, text=True, timeout=280)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_killed_workers_lose_no_task_and_repeat_no_row(tmp_path):
    run_job(tmp_path)
    surveyed = json.loads((tmp_path / "survey.json").read_text())
    *solved, poison = sorted(rows(tmp_path / "out.jsonl"), key=lambda row: row["task"])
    assert sorted((int(row["task"]), row["correct"]) for row in solved) == [(number, True) for number in range(30)]
    assert (poison["correct"], poison["error"].partition(":")[0]) == (False, "WorkerDied")
    assert set(surveyed["loopback"]) == {True}
    assert "raylet" in surveyed["programs"]
    assert "dashboard.py" not in surveyed["programs"]
    assert surveyed["left running"] == 0


def test_the_command_reaches_a_cluster_by_address(tmp_path):
    (tmp_path / "tasks.csv").write_text("task,expected\na,42\nb,41\n")
    with ChatServer(default="<code>\nfinal_answer(6 * 7)\n</code>") as server:
        model = ["--model", "openai:small", "--api-base", server.url, "--api-key", "sk-test"]
        shown = run_job(tmp_path, "eval", "tasks.csv", "--out", "out.jsonl", "--runner", "ray", *model)
    assert "Accuracy  50.0% (1 of 2;" in shown
    assert "Still running: 1" in shown
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer sk-test"}


def test_a_job_that_cannot_travel_is_refused(out):
    with pytest.raises(ConfigurationError, match="pass a function that builds it"):
        evaluate(solver := agent(), letters("a"), out, runner="ray")
    with pytest.raises(ConfigurationError, match="cannot be sent to Ray's workers"):
        evaluate(lambda: solver, letters("a"), out, runner="ray")


def test_an_address_where_nothing_listens(out):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed.getsockname()[1]}", "no-port"):
            with pytest.raises(ConfigurationError, match="Ray cannot be reached"):
                evaluate(agent, letters("a"), out, runner="ray", runner_options={"address": address})
