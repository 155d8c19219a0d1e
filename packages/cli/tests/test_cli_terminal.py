"""The command as a process at a pseudo-terminal, whose screen an emulator keeps."""

import os
import shlex
import sys
import time

import pytest

from ferrule.testing import code
from ferrule_conformance.chat_server import Call, Reply

pytestmark = pytest.mark.needs("a process at a terminal")

DONE = code("final_answer('done')")
CTRL_C, CTRL_D, UP, ESCAPE_ENTER = "\x03", "\x04", "\x1b[A", "\x1b\r"


class Screen:
    def __init__(self, command, variables):
        import pexpect
        import pyte

        self.emulator = pyte.Screen(120, 200)
        self._stream = pyte.Stream(self.emulator)
        environment = {name: value for name, value in os.environ.items() if name not in ("EDITOR", "VISUAL")}
        environment |= {"TERM": "xterm", "PYTHONUTF8": "1", **variables}
        self.child = pexpect.spawn("sh", ["-c", command], env=environment, dimensions=(200, 120), encoding="utf-8")
        self.emulator.write_process_input = self.child.send

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.emulator.display).rstrip()

    def wait(self, text="", *, ending=""):
        deadline = time.monotonic() + 120
        while not (text in (shown := self.text) and shown.endswith(ending)):
            assert time.monotonic() < deadline, shown
            assert self._read(), shown

    def reply(self, prompt, keys):
        """Type once the screen ends with this prompt, and wait for the screen to move on."""
        self.wait(ending=prompt)
        before = self.text
        self.child.send(keys)
        while self.text == before and self._read():
            pass

    def finish(self):
        while self._read():
            pass
        return self.child.wait()

    def _read(self):
        import pexpect

        try:
            self._stream.feed(self.child.read_nonblocking(1 << 16, timeout=120))
        except pexpect.EOF:
            return False
        return True


@pytest.fixture
def start(folder, model):
    screens = []

    def start(*words, shell="exec {}", **variables):
        screens.append(
            Screen(shell.format(shlex.join([sys.executable, "-m", "ferrule_cli", *words, *model])), variables)
        )
        return screens[-1]

    yield start
    for screen in screens:
        screen.child.close(force=True)


def test_ctrl_c_stops_a_step_and_the_chat_keeps_its_variables_and_history(start, server, folder):
    (folder / "out").mkdir()
    flag = folder / "out" / "started"
    server.queue(
        "Keeping [bold]it[/] \x1b]0;title\x07\n" + code("x = 41\nfinal_answer('kept')"),
        Reply("Streaming words and more words", trouble="stall"),
        code(f"import time\nx = 0\nopen({str(flag)!r}, 'w').close()\ntime.sleep(600)"),
        code("final_answer(x + 1)"),
    )
    screen = start("chat", "--write", "out", "--timeout", "600")
    screen.reply("\n>", "Keep it\r")
    screen.reply("kept\n>", "Ramble\r")
    screen.wait("Streaming")
    screen.child.send(CTRL_C)
    screen.reply("Interrupted.\n>", "Sleep\r")
    screen.wait("Code:\nimport time")
    while not flag.exists() and screen.child.isalive():
        time.sleep(0.02)
    screen.child.send(CTRL_C)
    screen.reply("Interrupted.\n>", "/hlep\r")
    screen.reply("Did you mean '/help'?\n>", UP)
    screen.reply("> /hlep", CTRL_C)
    screen.reply("\n>", f"Add{ESCAPE_ENTER}one\r")
    screen.reply("\n42\n>", CTRL_D)

    assert screen.finish() == 0
    assert "ferrule chat --continue" in screen.text
    assert "Keeping [bold]it[/] \\x1b]0;title\\x07" in screen.text
    assert (screen.emulator.title, screen.text.count("x = 41"), screen.emulator.cursor.hidden) == ("", 1, False)
    assert b"Add\\none" in server.requests[-1].raw
    assert server.requests[1].abandoned.wait(60)
    history = folder.parent / "data" / "ferrule" / "history"
    assert ("Keep it" in history.read_text(), history.stat().st_mode & 0o777) == (True, 0o600)


def test_approvals_are_asked_at_the_terminal_when_the_task_is_piped(start, server, paid):
    server.queue(code("pay('a')\npay('b')\npay('c')"), code("pay('d')"))
    screen = start("run", "--tools", "bank:pay", "--run-id", "r", shell="echo Pay | {}", EDITOR="sed -i s/b/B/")
    for invoice, keys in [("a", "y\r"), ("b", "e\r"), ("B", "y\r"), ("c", "no, a duplicate\r"), ("d", "l\r")]:
        screen.wait(f"pay(invoice={invoice!r})")
        screen.reply("[l]ater:", keys)
    assert (screen.finish(), paid()) == (3, ["a", "B"])
    assert b"denied and did not run: a duplicate" in server.requests[-1].raw

    server.queue(DONE)
    screen = start("resume", "r")
    screen.reply("[l]ater:", "y\r")
    assert (screen.finish(), paid()) == (0, ["a", "B", "d"])
    assert screen.text.endswith("─\ndone")


def test_a_plan_is_edited_in_place_and_ctrl_c_ends_a_run(start, server, ferrule):
    server.queue("1. Look.", code("print('never')"))
    screen = start("run", "Go", "--plan", "--review-code")
    screen.reply("[n]o:", "e\r")
    screen.reply("ends it.\n1. Look.", f"\r2. Leap.{ESCAPE_ENTER}")
    screen.reply("[n]o:", "y\r")
    screen.reply("[l]ater:", CTRL_C)
    assert screen.finish() == 130
    assert b"1. Look.\\n2. Leap." in server.requests[1].raw
    assert screen.text.count("never") == 1
    assert "Traceback" not in screen.text
    assert ferrule("runs", "--json").json[0]["state"] == "interrupted"


def test_ctrl_c_at_a_question_of_parallel_calls_leaves_the_keyboard_to_the_chat(start, server, paid):
    calls = [Call("pay", {"invoice": name}, name) for name in "ab"]
    server.queue(Reply(calls=calls), Reply(calls=[Call("final_answer", {"answer": "done"})]))
    screen = start("chat", "--action-type", "tool_calling", "--tools", "bank:pay")
    screen.reply("\n>", "Pay\r")
    screen.reply("[l]ater:", CTRL_C)
    screen.reply("\n>", "y\r")
    screen.reply("done\n>", CTRL_D)
    assert (screen.finish(), paid(), screen.text.count("Run pay?")) == (0, [], 1)
    assert b"Task: y" in server.requests[-1].raw


def test_a_diff_is_shown_in_colour_and_applied_only_after_a_yes(start, server, folder):
    def adds(line):
        return code(f"open('sales.csv', 'a').write({line!r} + '\\n')\nfinal_answer('added')")

    server.queue(adds("screw,5"), adds("nut,6"), adds("pin,7"))
    screen = start("chat", "--edit")
    screen.reply("\n>", "Add screws\r")
    screen.reply("[n]o:", "n\r")
    screen.wait("Not applied", ending="\n>")
    row = screen.text.splitlines().index("+screw,5")
    assert (screen.emulator.buffer[row][0].fg, screen.emulator.buffer[row - 1][1].fg) == ("green", "default")
    assert "screw" not in (folder / "sales.csv").read_text()
    for message in ("Add nuts\r", "Add pins\r"):
        screen.reply("\n>", message)
        screen.reply("[n]o:", "y\r")
    screen.reply("\n>", CTRL_D)
    assert (screen.finish(), screen.text.count("+nut,6"), (folder / "ferrule-output").exists()) == (0, 1, False)
    assert (folder / "sales.csv").read_text().endswith("bolt,4\nscrew,5\nnut,6\npin,7\n")


def test_a_question_is_answered_at_once_or_later(start, server):
    server.queue(code("final_answer([ask_user('City?'), ask_user('Day?')])"))
    screen = start("run", "Go", "--tools", "ask_user", "--run-id", "r")
    screen.reply("City?\nYour answer (Ctrl-D for later):", "no, Oslo\r")
    screen.reply("Day?\nYour answer (Ctrl-D for later):", CTRL_D)
    assert screen.finish() == 3
    screen = start("resume", "r")
    screen.reply("later):", "Monday\r")
    assert (screen.finish(), screen.text.endswith("['no, Oslo', 'Monday']")) == (0, True)


def test_prints_show_while_the_block_runs_and_ctrl_c_keeps_earlier_files(start, server, folder):
    waiting = "import time\nprint('\\x1b]0;title\\x07', 6 * 7)\ntime.sleep(600)"
    server.queue(code("open('a.txt', 'w').write('made')"), code(waiting))
    screen = start("run", "Go", "--timeout", "600")
    screen.wait("Output: \\x1b]0;title\\x07 42")
    screen.child.send(CTRL_C)
    assert (screen.finish(), screen.emulator.title) == (130, "")
    assert (folder / "ferrule-output" / "a.txt").read_text() == "made"


def test_ctrl_c_at_a_diff_applies_nothing_and_loses_nothing(start, server, folder, ferrule):
    server.queue(code("open('new.txt', 'w').write('made')\nfinal_answer('added')"))
    screen = start("run", "Go", "--edit", "--json", "--run-id", "r")
    screen.reply("[n]o:", CTRL_C)
    assert (screen.finish(), (folder / "new.txt").exists()) == (130, False)
    assert ("`ferrule apply r`" in screen.text, '"run_id": "r"' in screen.text) == (True, True)
    ferrule("apply", "r")
    assert (folder / "new.txt").read_text() == "made"
