from ferrule.testing import code
from ferrule_cli import ExitCode
from ferrule_conformance.chat_server import Fault

DONE = code("final_answer('done')")


def test_memory_and_variables_last_until_a_new_conversation(ferrule, server, model):
    server.queue(code("x = 41\nfinal_answer('kept')"), code("final_answer(x + 1)"), code("final_answer(x)"), DONE)
    result = ferrule("chat", *model, stdin=b"\xef\xbb\xbfKeep 41\r\n\r\nAdd one\n/new\nAnd now?\n/exit\nNever sent\n")
    assert (result.code, result.out) == (0, "kept\n42\ndone\n")
    assert b"Keep 41" in server.requests[1].raw
    assert b"Keep 41" not in server.requests[3].raw
    assert b"NameError" in server.requests[3].raw
    assert [run["task"] for run in ferrule("runs", "--json").json] == ["And now?", "Keep 41"]


def test_a_chat_that_is_not_stored_still_remembers(ferrule, server, model, folder):
    server.queue(code("x = 41\nfinal_answer('kept')"), code("final_answer(x + 1)"))
    assert ferrule("chat", "--no-store", *model, stdin=b"Keep\nAdd").out == "kept\n42\n"
    assert not (folder.parent / "data").exists()


def test_a_stored_run_is_continued_with_its_own_agent(ferrule, server, model):
    server.queue(code("x = 41\nfinal_answer('kept')"), code("final_answer(x + 1)"))
    ferrule("run", "Keep 41", "--run-id", "r", *model)
    assert ferrule("chat", "--continue", "r", stdin=b"Add one\n").out == "42\n"


def test_attachments_go_with_one_message_only(ferrule, server, model):
    from PIL import Image

    Image.new("RGB", (4, 4)).save("my dot.png")
    server.default = DONE
    ferrule("chat", "--file", "bank.py", *model, stdin=b"/image 'my dot.png'\nLook\nAgain\n")
    sent = str(server.requests[1].body["messages"][1:])  # the system prompt names the sandbox's files too
    assert (sent.count("data:image"), sent.count("bank.py")) == (1, 1)


def test_a_plan_is_reviewed_between_messages(ferrule, server, model):
    server.queue("1. First.", DONE, "1. Second.", DONE)
    assert ferrule("chat", "--plan", *model, stdin=b"One\ny\nTwo\ny\n").out == "done\ndone\n"
    assert b"Task: y" not in server.requests[-1].raw


def test_in_a_pipe_a_failure_ends_the_chat(ferrule, server, model):
    server.queue(Fault(400), DONE)
    result = ferrule("chat", *model, stdin=b"One\nTwo\n")
    assert (result.code, len(server.requests)) == (ExitCode.FAILED, 1)


def test_in_a_pipe_the_next_line_is_not_an_approval(ferrule, server, model, paid):
    server.queue(code("pay('a')"))
    result = ferrule("chat", "--tools", "bank:pay", "--json", *model, stdin=b"Pay\ny\n")
    assert (result.code, paid()) == (ExitCode.PAUSED, [])
    assert "waits for approval" in ferrule("chat", "--continue", result.json["run_id"]).err
