import re
import shlex

import pytest

from ferrule.testing import code
from ferrule_cli import ExitCode
from ferrule_conformance.chat_server import Call, Reply

DONE = Reply(calls=[Call("final_answer", {"answer": "done"})])


def advised(result):
    """The words of each command that it names."""
    return [shlex.split(command) for command in re.findall("`ferrule (.*?)`", result.err)]


@pytest.fixture
def three(ferrule, server, model):
    """The run "r", which waits at three payments."""
    server.queue(Reply(calls=[Call("pay", {"invoice": name}, name) for name in "abc"]), DONE)
    words = ["--run-id", "r", "--action-type", "tool_calling", "--tools", "bank:pay", "--json"]
    return ferrule("run", "Pay", *words, *model)


def test_the_advised_command_decides_one_request_however_often_it_is_run(ferrule, server, model, paid):
    server.queue(code("final_answer([pay('small'), pay('large')])"))
    [first] = advised(ferrule("run", "Pay", "--tools", "bank:pay", *model))
    [second] = advised(ferrule(*first))
    again = ferrule(*first)
    assert (again.code, paid(), advised(again)) == (ExitCode.FAILED, ["small"], [second])
    assert "Nothing was changed" in again.err
    assert ferrule(*second).out == "['paid small', 'paid large']\n"
    assert ("Nothing was changed" in ferrule(*second).err, paid()) == (True, ["small", "large"])


def test_calls_that_wait_together_are_listed_and_approved_together(ferrule, three, paid):
    assert len(three.json["requests"]) == 3
    for request in three.json["requests"]:
        assert f"{request['id']}  pay(invoice={request['arguments']['invoice']!r})" in three.err
    [command] = advised(three)
    assert (ferrule(*command).out, sorted(paid())) == ("done\n", ["a", "b", "c"])


def test_each_of_them_can_be_decided_differently(ferrule, server, three, paid):
    naming = {each["arguments"]["invoice"]: ["--request-id", each["id"]] for each in three.json["requests"]}
    assert ferrule("resume", "r", "--approve", *naming["a"], "--request-id", "other").code == ExitCode.FAILED
    assert (ferrule("resume", "r", *naming["a"]).code, paid()) == (ExitCode.USAGE, [])
    assert ferrule("resume", "r", "--deny", "twice billed", *naming["b"]).code == ExitCode.PAUSED
    assert ferrule("resume", "r", "--approve", *naming["a"], *naming["c"]).out == "done\n"
    assert (sorted(paid()), b"twice billed" in server.requests[-1].raw) == (["a", "c"], True)


def test_a_question_waits_for_an_answer(ferrule, server, model):
    server.queue(code("final_answer(ask_user('Which \\x1b[2Jcity?').upper())"))
    paused = ferrule("run", "Go", "--run-id", "r", "--tools", "ask_user", *model)
    assert (paused.code, "an answer to:\nWhich \\x1b[2Jcity?" in paused.err) == (ExitCode.PAUSED, True)
    assert "is a question" in ferrule("resume", "r", "--approve").err
    assert "waits for an answer" in ferrule("chat", "--continue", "r").err
    [[*command, _]] = advised(paused)
    assert ferrule(*command, "Oslo").out == "OSLO\n"
    assert "Nothing was changed" in ferrule(*command, "Bergen").err
    assert "waits for no answer" in ferrule("resume", "r", "--answer", "Bergen").err


def test_an_answer_approves_nothing(ferrule, three, paid):
    result = ferrule("resume", "r", "--answer", "no")
    assert (result.code, "is an action" in result.err, paid()) == (ExitCode.USAGE, True, [])


def test_an_inexact_resume_is_refused_and_names_its_flag(ferrule, server, model, paid):
    server.queue(code("import subprocess\nsubprocess.Popen('echo x >> log', shell=True).wait()\npay('a')"))
    [command] = advised(ferrule("run", "Go", "--run-id", "r", "--tools", "bank:pay", "--write", ".", *model))
    refused = ferrule(*command, "--json")
    assert (refused.code, refused.json["run_id"], "--allow-inexact" in refused.err) == (ExitCode.FAILED, "r", True)
    server.queue(code("final_answer('told')"))
    assert (ferrule(*command, "--allow-inexact").out, paid()) == ("told\n", [])


def test_always_approves_the_later_calls_too_and_a_reviewers_reason_is_shown(ferrule, server, model, paid, folder):
    (folder / "wary.py").write_text(
        "from ferrule import Verdict, hookimpl\n\nclass Wary:\n    @hookimpl\n    def review_action(self, request):\n"
        "        return Verdict.ask('it costs money') if request.tool_name == 'pay' else None\n"
    )
    server.queue(code("pay('a')\npay('b')\nfinal_answer(1)"))
    paused = ferrule("run", "Pay", "--run-id", "r", "--tools", "bank:pay", "--plugins", "wary:Wary", *model)
    assert "pay(invoice='a')\nWhy: it costs money" in paused.err
    assert (ferrule("resume", "r", "--always").code, paid()) == (ExitCode.USAGE, [])
    assert (ferrule("resume", "r", "--approve", "--always").code, paid()) == (0, ["a", "b"])
