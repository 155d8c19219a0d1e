import argparse
import stat
import subprocess
import sys

import pytest

from ferrule import CodeAgent, RunPaused, tool
from ferrule.testing import ScriptedModel, code
from ferrule_cli import ExitCode
from ferrule_cli._outcome import command_for
from ferrule_conformance.chat_server import ChatServer, Fault, Reply

DONE = code("final_answer('done')")


@pytest.fixture
def paused(ferrule, server, model):
    """The run "r", which waits at the first of two payments."""
    server.queue(code("final_answer([pay(invoice) for invoice in 'ab'])"))
    return ferrule("run", "Pay", "--run-id", "r", "--tools", "bank:pay", *model)


def test_runs_are_stored_for_this_user_alone(ferrule, server, model, folder):
    server.queue(DONE)
    ferrule("run", "Go", *model)
    data = folder.parent / "data" / "ferrule"
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in data.iterdir()} == {0o600}


def test_nothing_is_written_with_no_store_or_by_listing(ferrule, server, model, folder):
    server.queue(DONE)
    assert ferrule("run", "Go", "--no-store", "--json", *model).json["run_id"] is None
    assert ferrule("runs").err == "No runs are stored.\n"
    assert ferrule("runs", "--json").json == []
    assert not (folder.parent / "data").exists()


def test_list_show_and_delete(ferrule, server, model):
    server.queue("Thinking [bold]\x1b[2J\n" + code("print('seen')"), DONE, DONE)
    ferrule("run", "Total of \x1b[1m sales.csv", "--run-id", "first", *model)
    ferrule("run", "Again", "--run-id", "second", *model)

    header, second, first = ferrule("runs").out.splitlines()
    assert header.split() == ["ID", "STATE", "UPDATED", "TASK"]
    assert second.split()[:2] == ["second", "success"]
    assert first.endswith("  Total of \\x1b[1m sales.csv")
    assert [run["run_id"] for run in ferrule("runs", "list", "-n", "1", "--json").json] == ["second"]

    shown = ferrule("show", "first").out
    for text in ("Thinking [bold]\\x1b[2J", "print('seen')", "Output: seen", "22 tokens in", "Answer: done"):
        assert text in shown
    steps = ferrule("show", "first", "--json").json["steps"]
    assert [step["type"] for step in steps] == ["TaskStep", "ActionStep", "ActionStep"]

    deleting = ferrule("runs", "delete", "absent", "--json", "first")
    assert deleting.code == ExitCode.FAILED
    assert "'absent' is not in the store" in deleting.err
    assert [run["run_id"] for run in ferrule("runs", "--json").json] == ["second"]


@pytest.mark.parametrize("command", ["show", "resume"])
def test_an_unknown_id_or_a_damaged_store_is_one_sentence(ferrule, folder, command):
    unknown = ferrule(command, "absent")
    damaged = ferrule(command, "r", "--store", "sqlite:///sales.csv")
    assert "`ferrule runs`" in unknown.err
    assert "sales.csv" in damaged.err
    assert {(each.code, each.err.count("\n")) for each in (unknown, damaged)} == {(ExitCode.FAILED, 1)}
    assert (folder / "sales.csv").read_text().startswith("item,amount")


def test_each_approval_lets_one_call_through(ferrule, server, paused, paid, monkeypatch, tmp_path):
    assert (paused.code, paused.out, paid()) == (ExitCode.PAUSED, "", [])
    assert "pay(invoice='a')\nDecide with `ferrule resume r --approve --request-id " in paused.err
    assert "pay(invoice='a')" in ferrule("show", "r").out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FERRULE_MODEL", "absent:model")
    assert (ferrule("resume", "r").code, paid()) == (ExitCode.PAUSED, [])
    again = ferrule("resume", "r", "--approve", "--json")
    assert (again.code, again.json["pending"]["arguments"], paid()) == (ExitCode.PAUSED, {"invoice": "b"}, ["a"])
    for _ in range(2):
        assert ferrule("resume", "r", "--approve").out == "['paid a', 'paid b']\n"
    assert (paid(), len(server.requests)) == (["a", "b"], 1)


def test_the_code_of_a_step_is_shown_once_while_it_waits_and_when_it_is_done(ferrule, paused):
    for heading in ("Unfinished step", "Unfinished step", "Step 1"):
        shown = ferrule("show", "r").out
        assert (heading in shown, shown.count("for invoice in 'ab'")) == (True, 1)
        ferrule("resume", "r", "--approve")


def test_a_denial_tells_the_model_why(ferrule, server, paused, paid):
    server.queue(DONE)
    assert ferrule("resume", "r", "--deny", "it is a duplicate").out == "done\n"
    assert b"it is a duplicate" in server.requests[-1].raw
    assert paid() == []


def test_the_id_may_follow_deny(ferrule, server, paused, paid):
    server.queue(DONE)
    assert (ferrule("resume", "--deny", "r").out, paid()) == ("done\n", [])


def test_other_tools_are_refused_and_the_run_still_waits(ferrule, paused):
    result = ferrule("resume", "r", "--approve", "--tools")
    assert result.code == ExitCode.FAILED
    assert "pay is missing" in result.err
    assert ferrule("runs", "--json").json[0]["state"] == "paused"


def test_with_no_store_and_nobody_to_ask_a_call_is_refused(ferrule, server, model, paid):
    server.queue(code("pay('a')"), DONE)
    result = ferrule("run", "Pay", "--no-store", "--tools", "bank:pay", *model, stdin=b"y\n")
    assert "needs approval" in result.err
    assert paid() == []


def test_a_failed_run_goes_on_with_its_variables(ferrule, server, model):
    store = ["--store", "sqlite:///my runs.db"]
    server.queue(code("x = 41"), Fault(400), code("final_answer(x + 1)"))
    failed = ferrule("run", "Go", "--run-id", "r", *store, *model)
    assert "Go on with `ferrule resume r --store 'sqlite:///my runs.db'`." in failed.err
    assert "waits for no approval" in ferrule("resume", "r", "--approve", *store).err
    assert ferrule("resume", "r", *store, "--model-id", "better").out == "42\n"
    assert server.requests[-1].body["model"] == "better"


def test_another_kind_of_model_gets_none_of_the_first_one_s_options(ferrule, server, model, monkeypatch):
    server.queue(Fault(400), Fault(400))
    ferrule("run", "Go", "--run-id", "r", *model, "--model-option", "top_p=0.5")
    ferrule("resume", "r", "--model", "openai:better")
    assert (server.requests[1].body["model"], server.requests[1].body["top_p"]) == ("better", 0.5)

    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "key-of-azure")
    with ChatServer(DONE) as azure:
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", azure.url)
        assert ferrule("resume", "r", "--model", "azure:m", "--model-option", "api_version=v1").out == "done\n"
    assert len(server.requests) == 2
    assert "top_p" not in azure.requests[0].body


def test_a_folder_is_granted_on_resuming(ferrule, server, model):
    server.queue(Fault(400), code("final_answer(open('sales.csv').readline())"))
    ferrule("run", "Go", "--run-id", "r", "--no-folder", *model)
    assert ferrule("resume", "r", "--folder", ".").out == "item,amount\n"


def test_advice_names_the_store_without_its_password():
    args = argparse.Namespace(store="postgresql://me:hunter2@host/db", config=None)
    assert command_for(["resume"], "r", args) == "ferrule resume r --store postgresql://me@host/db"


@pytest.mark.needs("a process to kill")
def test_a_killed_run_goes_on_but_a_live_one_is_not_taken_over(ferrule, server, model):
    server.queue(code("x = 41"), Reply("Thinking", trouble="stall"), code("final_answer(x + 1)"))
    with subprocess.Popen([sys.executable, "-m", "ferrule_cli", "run", "Go", "-q", "--run-id", "r", *model]) as process:
        try:
            server.wait_for_requests(2, timeout=120)
            assert (ferrule("resume", "r").code, ferrule("runs", "delete", "r").code) == (1, 1)
        finally:
            process.kill()
    assert ferrule("runs", "--json").json[0]["state"] == "unfinished"
    assert (ferrule("resume", "r").out, len(server.requests)) == ("42\n", 3)


def test_a_spent_budget_is_raised_on_resuming(ferrule, server, model):
    server.queue(code("x = 1"), DONE)
    spent = ferrule("run", "Go", "--run-id", "r", "--budget-tokens", "10", "--json", *model)
    assert (spent.code, spent.json["state"]) == (ExitCode.FAILED, "budget_exceeded")
    assert ferrule("resume", "r", "--budget-tokens", "100").out == "done\n"


def test_a_run_from_python_needs_its_agent_described(ferrule, model, paid, monkeypatch):
    @tool(requires_approval=True)
    def pay(invoice: str) -> str:
        """Pay an invoice.

        Args:
            invoice: Its number.
        """
        return invoice

    monkeypatch.setenv("FERRULE_STORE", "sqlite:///runs.db")
    script = ScriptedModel([code("final_answer(pay('a'))")])
    with CodeAgent([pay], script, store="sqlite:///runs.db") as agent, pytest.raises(RunPaused):
        agent.run("Pay", run_id="r")
    assert "--config" in ferrule("resume", "r", "--approve").err
    assert ferrule("resume", "r", "--approve", "--tools", "bank:pay", *model).out == "paid a\n"
    assert paid() == ["a"]
