import pytest

from ferrule.testing import code
from ferrule_cli import ExitCode

STATE = code("final_answer([x, open('x.txt').read()])")


def sets(number, then=""):
    return code(f"x = {number}\nopen('x.txt', 'w').write('{number}')\n{then}")


def test_a_fork_goes_on_from_its_step_and_calls_no_tool_again(ferrule, server, model, paid):
    server.queue(sets(1, "pay('a')"), sets(2), STATE, STATE)
    ferrule("run", "Go", "--run-id", "r", "--tools", "bank:pay", *model)
    ferrule("resume", "r", "--approve")
    forked = ferrule("fork", "r", "--step", "1", "--new-id", "f")
    assert (forked.out, "stay made" in forked.err, "`ferrule resume f`" in forked.err) == ("f\n", True, True)
    assert (ferrule("resume", "f", "--model-id", "other").out, paid()) == ("[1, '1']\n", ["a"])
    assert (server.requests[-1].body["model"], ferrule("resume", "r").out) == ("other", "[2, '2']\n")


def test_show_gives_the_numbers_that_fork_takes(ferrule, server, model):
    server.queue(*(sets(number, "final_answer(x)") for number in (1, 2, 3)), STATE)
    ferrule("chat", *model, stdin=b"One\nTwo\nThree\n")
    [run_id] = [run["run_id"] for run in ferrule("runs", "--json").json]
    assert "Step 1 (2 of the conversation)" in ferrule("show", run_id).out
    assert "has 3 steps" in ferrule("fork", run_id, "--step", "4").err
    forked = ferrule("fork", run_id, "--step", "2")
    assert "resume" not in forked.err
    assert ferrule("chat", "--continue", forked.out.strip(), stdin=b"Now?\n").out == "[2, '2']\n"


def test_undo_takes_back_one_message_at_a_time(ferrule, server, model):
    server.queue(sets(1, "final_answer(x)"), sets(2), STATE, sets(3, "final_answer(x)"), STATE)
    result = ferrule("chat", *model, stdin=b"First\nSecond\nThird\n/undo\n/undo\nNow?\n")
    assert (result.out.splitlines()[-1], result.err.count("stay made")) == ("[1, '1']", 2)
    assert [word in server.requests[-1].raw for word in (b"First", b"Second", b"Third")] == [True, False, False]


def test_undoing_the_first_message_leaves_a_new_conversation(ferrule, server, model):
    server.queue(sets(1, "final_answer(x)"), code("final_answer('x' in dir())"))
    assert ferrule("chat", *model, stdin=b"First\n/undo\nNow?\n").out == "1\nFalse\n"
    assert [run["task"] for run in ferrule("runs", "--json").json] == ["Now?", "First"]


@pytest.mark.parametrize(("flags", "problem"), [([], "no message"), (["--no-store"], "leave out --no-store")])
def test_undo_says_why_it_cannot(ferrule, model, flags, problem):
    result = ferrule("chat", *flags, *model, stdin=b"/undo\n")
    assert (result.code, problem in result.err) == (ExitCode.USAGE, True)


def test_undo_is_refused_once_real_files_have_changed(ferrule, server, model, folder):
    server.queue(sets(1, "final_answer(x)"))
    result = ferrule("chat", "--write", ".", *model, stdin=b"First\n/undo\n")
    assert (result.code, "cannot be rolled back" in result.err) == (ExitCode.FAILED, True)
    assert (folder / "x.txt").read_text() == "1"
