"""A file that a remote sandbox gives as its answer."""

import tempfile
import warnings

import pytest
from sandbox_helpers import PipeExecutor, drive

from ferrule import CodeAgent
from ferrule.executors import Tape
from ferrule.testing import ScriptedModel, code

ANSWER = """
from pathlib import Path
Path("charts").mkdir()
Path("charts/sales.txt").write_text("up")
final_answer(Path("charts/sales.txt"))
"""


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_stored_run_that_gave_one_continues_without_a_divergence(tmp_path):
    def run(block, **options):
        with PipeExecutor(["pathlib"]) as executor:
            agent = CodeAgent([], ScriptedModel([code(block)]), executor=executor, store=f"sqlite:///{tmp_path}/runs")
            return agent.run("Go on.", run_id="r", **options)

    assert run(ANSWER).read_text() == "up"
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert run("final_answer(Path('charts/sales.txt').read_text())", reset=False) == "up"


def test_it_is_fetched_when_the_record_holds_its_path_in_an_earlier_sandbox(tmp_path):
    recorded = []
    for _ in range(2):
        with PipeExecutor(["pathlib"]) as executor:
            executor.send_tools({"final_answer": lambda path: recorded.append(path) or recorded[0]})
            answer = drive(executor, ANSWER, Tape())[0].output
        assert answer.is_relative_to(tmp_path)
        assert answer.read_text() == "up"
    assert recorded[0] != recorded[1]


def test_a_lost_worker_is_restored_after_a_call_that_named_one():
    with PipeExecutor(["pathlib"]) as executor:
        executor(ANSWER)
        executor.streams[-1].close()
        assert executor("Path('charts/sales.txt').read_text()").output == "up"


def test_a_file_of_the_hosts_is_not_taken_for_its_namesake():
    with PipeExecutor(["pathlib"]) as executor:
        first = executor(ANSWER).output
        executor.send_variables({"first": first})
        answer = executor("Path('sales.txt').write_text('down')\nfinal_answer(first)").output
    assert (answer, answer.read_text()) == (first, "up")
