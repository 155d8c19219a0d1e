"""A resumed run is the uninterrupted one, or says what it has lost."""

import subprocess
import sys
import time
from collections import Counter

import pytest
import store_programs
from store_helpers import answer, break_off, paused, seen
from store_hosts import warm_hosts

from ferrule import LocalPythonExecutor, SQLStore, Tool, tool
from ferrule.errors import AgentInterrupted, InexactResume
from ferrule.executors import SandboxCall
from ferrule.runs import _live
from ferrule.stores._reading import snapshot_of

# A thread makes a replay unreliable, so its block gets a checkpoint. The process id shows whether a block ran again.
CHECKPOINTED = "import os, threading\nborn = os.getpid()\n(t := threading.Thread()).start()\nt.join()\n"


def blobs_of(url, run_id="r"):
    store = SQLStore(url)
    read, digests = store.blob_reader(run_id), set()
    pending = [record.data for record in store.read(run_id)]
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str) and len(value) == 64 and log_has(store, run_id, value):
            digests.add(value)
    return b"".join(map(read, digests))


def log_has(store, run_id, digest):
    log = store.open(run_id)
    try:
        return log.has_blob(digest)
    finally:
        log.close()


def resumed_value(bank, setup, expression, **options):
    """The expression's value in a new sandbox, which must have taken the variables from a checkpoint."""
    first = bank.code_agent(CHECKPOINTED + setup, "print(born)", **options)
    break_off(first)
    assert first.memory.steps[1].error is None
    born, value = bank.code_agent(f"final_answer([born, {expression}])", **options).resume("r")
    assert (str(born), bank.notices) == (first.memory.steps[2].observations, [])
    return value


@pytest.mark.needs("hundreds of processes")
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", [7, 13, 21])
def test_generated_programs_end_the_same_wherever_they_are_killed_or_paused(seed, tmp_path):
    with warm_hosts() as host:
        counts = Counter(store_programs.compare(seed, tmp_path.resolve(), host).values())
    assert counts.keys() <= {"exact", "cut off in flight"}
    assert counts["exact"] > 3 * counts["cut off in flight"]


@pytest.mark.parametrize(
    ("setup", "expression", "value"),
    [
        ("a = [1]\nb = {'x': a}", "(a.append(2), b)[1]", {"x": [1, 2]}),
        ("k = 1\ndef f(): return k", "(globals().update(k=5), f())[1]", 5),
        (
            "class A:\n    def n(self): return 1\nclass B(A):\n    def n(self): return super().n() + 1\nb = B()",
            "[b.n(), isinstance(b, A)]",
            [2, True],
        ),
        ("import enum\nclass E(enum.Enum):\n    X = 1\nx = E.X", "x is E.X", True),
        ("f = open('n', 'w+')\nf.write('abc')", "(f.write('d'), f.seek(0), f.read())[2]", "abcd"),
        ("g = (n for n in range(9))\nnext(g)", "next(g)", 1),
        (
            "import sqlite3\nc = sqlite3.connect(':memory:')\nc.execute('create table t as select 4')",
            "c.execute('select * from t').fetchone()",
            (4,),
        ),
        ("import random\nrandom.seed(1)\nrandom.random()", "random.random()", 0.8474337369372327),
        ("os.mkdir('d')\nos.chdir('d')\nopen('n', 'w').write('x')", "[os.getcwd()[-2:], os.listdir()]", ["/d", ["n"]]),
        ("open('m.py', 'w').write('n = 1')\nimport m\nm.n += 1", "m.n", 2),
        ("import math\nmath.extra = 3", "math.extra", 3),
        ("import json\nencoder = json.JSONEncoder\nfrom collections import Counter", "Counter('aa')['a']", 2),
        ("import tempfile\nname = tempfile.mkstemp()[1]\nopen(name, 'w').write('x')", "open(name).read()", "x"),
        ("import xml.dom.minidom", "xml.dom.minidom.parseString('<a/>').firstChild.tagName", "a"),
        ("later = pay", "later(1)", "paid 1"),
    ],
)
def test_a_checkpoint_brings_back(bank, setup, expression, value):
    assert resumed_value(bank, setup, expression) == value


def test_a_restored_function_shows_its_own_lines_in_a_traceback(bank):
    break_off(bank.code_agent(CHECKPOINTED + "def share(n):\n    return 1 / n"))
    (resumed := bank.code_agent("share(0)", "final_answer(0)")).resume("r")
    assert "return 1 / n" in seen(resumed).rpartition("Error:\n")[2]


def test_a_killed_block_leaves_its_files_as_it_did(bank):
    options = {"executor_kwargs": {"timeout_seconds": 1}}
    break_off(bank.code_agent("open('n', 'w').write('kept')\nwhile True: pass", **options))
    assert bank.code_agent("final_answer(open('n').read())").resume("r") == "kept"


def test_what_neither_a_checkpoint_nor_a_replay_can_give_is_an_error_that_can_be_overridden(bank):
    setup = CHECKPOINTED + "print(born)\nkept = 1\nrest = (n for n in [born])"
    request = paused(bank.code_agent(setup, "pay(100)\nfinal_answer(kept)").run, "Go.", run_id="r")
    decision = {"approve": True, "request_id": request.id}
    with pytest.warns(RuntimeWarning), pytest.raises(InexactResume, match=r"Lost: rest.*allow_inexact") as raised:
        bank.code_agent().resume("r", **decision)
    assert (raised.value.lost, bank.paid) == (["rest"], [])
    with pytest.warns(RuntimeWarning):
        assert bank.code_agent().resume("r", allow_inexact=True, **decision) == 1
    assert bank.paid == [100]


def test_a_block_under_way_that_cannot_be_repeated_keeps_its_approval(bank, tmp_path):
    options = {"executor_kwargs": {"write": [tmp_path]}}
    block = f"import subprocess\nsubprocess.Popen('echo x >> {tmp_path}/log', shell=True).wait()\npay(100)"
    paused(bank.code_agent(block, **options).run, "Go.", run_id="r")
    with pytest.raises(InexactResume, match="a second time"):
        bank.code_agent(**options).resume("r", approve=True)
    assert (SQLStore(bank.store).load("r").state, bank.paid, (tmp_path / "log").read_text()) == ("paused", [], "x\n")


@pytest.mark.parametrize(
    ("block", "is_exact"), [("x = born = 1", True), ("x = 1", False), ("x = born = print(born)", False)]
)
@pytest.mark.parametrize("damage", ["another version", "a missing blob"])
def test_a_checkpoint_that_cannot_be_loaded_falls_back_on_a_replay(bank, block, is_exact, damage):
    break_off(bank.code_agent(CHECKPOINTED + block))

    class Damaged(SQLStore):
        def open(self, run_id):
            log = super().open(run_id)
            checkpoint = next(each for each in log.records if each.kind == "ran").data["snapshot"]["checkpoint"]
            checkpoint.update(
                {"versions": {"Python": "2.7"}} if damage == "another version" else {"parts": [["0" * 64]]}
            )
            return log

    resumed = bank.code_agent("final_answer(x)", store=Damaged(bank.store))
    if is_exact:
        assert resumed.resume("r") == 1
    else:
        with pytest.warns(RuntimeWarning), pytest.raises(InexactResume, match=r"Python 2\.7|blob is missing"):
            resumed.resume("r")


def test_a_checkpoint_that_hangs_is_given_up(bank, monkeypatch):
    monkeypatch.setattr("ferrule_sandbox._client._CHECKPOINT_SECONDS", 1)
    stuck = "class Stuck:\n    def __reduce__(self):\n        while True: pass\nstuck, x = Stuck(), 1"
    break_off(bank.code_agent(CHECKPOINTED + stuck, "x += 1", executor_kwargs={"timeout_seconds": 2}))
    assert bank.code_agent("final_answer(x)").resume("r") == 2


def test_no_key_and_no_hidden_file_is_stored(bank, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.env").write_text("hidden-secret")
    (tmp_path / "out/plain").write_text("plain-content")
    (tmp_path / "target").write_text("linked-secret")
    options = {"env": {"KEY": "first-secret"}, "write": [tmp_path / "out"]}
    block = (
        f"{CHECKPOINTED}headers = {{'Authorization': 'Bearer ' + os.environ['KEY']}}\n"
        f"sizes = [len(open('{tmp_path}/out/' + name).read()) for name in ('.env', 'plain')]\n"
        f"os.symlink('{tmp_path}/target', 'link')"
    )
    break_off(bank.code_agent(block, executor_kwargs=options))
    stored = blobs_of(bank.store) + repr(SQLStore(bank.store).read("r")).encode()
    assert (b"plain-content" in stored, b"Authorization" in stored, b"-secret" in stored) == (True, True, False)
    resumed = bank.code_agent("final_answer(headers)", executor_kwargs=options | {"env": {"KEY": "other-secret"}})
    assert resumed.resume("r") == {"Authorization": "Bearer other-secret"}


def test_without_checkpoints_no_content_is_stored_and_files_still_come_back(bank):
    agent = bank.code_agent(CHECKPOINTED + "open('n', 'w').write('x' * 9)\nfinal_answer(1)", checkpoints=False)
    agent.run("Go.", run_id="r")
    assert (blobs_of(bank.store), agent.files["n"].read_text()) == (b"", "x" * 9)


def test_a_step_that_leaves_a_large_value_alone_stores_it_once(bank):
    setup = "import numpy\nbig = numpy.random.default_rng(0).random(1_500_000)"
    break_off(bank.code_agent(CHECKPOINTED + setup, CHECKPOINTED + "small = 1"))
    assert 12_000_000 < len(blobs_of(bank.store)) < 12_200_000


def test_a_paused_block_goes_on_in_its_own_process(bank, resume):
    agent = bank.code_agent(
        "import os\nborn = os.getpid()\nfinal_answer([pay(100), pay(200), born == os.getpid(), born])"
    )
    paused(agent.run, "Go.", run_id="r")
    worker = agent._session.sandbox.executor
    paused(resume, agent, "r", approve=True)
    assert resume(agent, "r", approve=True)[:3] == ["paid 100", "paid 200", True]
    assert agent.python_executor is worker


def test_a_sub_agents_paused_block_goes_on_too(bank):
    helper = bank.code_agent("import os\nfinal_answer(pay(100 + os.getpid()))", name="helper")
    manager = bank.code_agent("final_answer(helper('Pay.'))", managed_agents=[helper])
    request = paused(manager.run, "Go.", run_id="r")
    assert f"paid {request.arguments['amount']}" in manager.resume("r", approve=True)
    assert bank.notices == []


def test_a_live_sandbox_is_not_used_once_another_process_has_gone_on(bank):
    first = bank.code_agent("total = 0\nfor n in (100, 200):\n    pay(n)\n    total += n\nfinal_answer(total)")
    paused(first.run, "Go.", run_id="r")
    paused(bank.code_agent().resume, "r", approve=True)
    assert (first.resume("r", approve=True), bank.paid) == (300, [100, 200])


def test_looking_into_a_paused_sandbox_does_not_spoil_the_resume(bank):
    agent = bank.code_agent("x = 1", "x += 1\nopen('n', 'a').write('.')\npay(100)\nfinal_answer([x, open('n').read()])")
    paused(agent.run, "Go.", run_id="r")
    assert agent.python_executor.state["x"] == 1
    assert agent.resume("r", approve=True) == [2, "."]


@pytest.mark.parametrize(("room", "are_alive"), [(2, True), (1, False)])
def test_conversations_that_take_turns_keep_their_sandboxes_while_there_is_room(bank, monkeypatch, room, are_alive):
    monkeypatch.setattr(_live, "MAX_KEPT", room)
    agent = bank.code_agent(*[CHECKPOINTED + "n = globals().get('n', 0) + 1\nfinal_answer([n, os.getpid()])"] * 4)
    answers = [agent.run("Count.", run_id=name, reset=False) for name in "abab"]
    assert [n for n, _ in answers] == [1, 1, 2, 2]
    assert (answers[0][1] == answers[2][1]) == are_alive


def test_a_kept_sandbox_is_let_go_after_a_while(monkeypatch):
    monkeypatch.setattr(_live, "KEPT_SECONDS", 0.01)
    kept = _live.RecentlyUsed()
    kept.put("r", "sandbox")
    if timer := kept._timer:
        timer.join()
    assert kept.get("r") is None


def test_a_conversation_goes_on_after_cleanup(bank):
    agent = bank.code_agent("x = 1\nopen('n', 'w').write('a')\nfinal_answer(0)", "final_answer([x, open('n').read()])")
    with agent:
        agent.run("Begin.")
    assert agent.run("Go on.", reset=False) == [1, "a"]


def test_threads_find_their_recorded_calls_in_any_order(bank):
    made = []

    @tool
    def price(n: int) -> int:
        """Look a price up."""
        made.append(n)
        return n

    block = (
        "import os, time\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "def work(n):\n    time.sleep(abs(n - int(os.environ['FIRST'])) / 20)\n    return price(n)\n"
        "with ThreadPoolExecutor(4) as pool:\n    total = sum(pool.map(work, range(4)))\nfinal_answer(pay(100 + total))"
    )
    paused(bank.code_agent(block, tools=[price], executor_kwargs={"env": {"FIRST": "0"}}).run, "Go.", run_id="r")
    resumed = bank.code_agent(tools=[price], executor_kwargs={"env": {"FIRST": "3"}})
    assert (resumed.resume("r", approve=True), sorted(made), bank.notices) == ("paid 106", [0, 1, 2, 3], [])


@pytest.mark.parametrize("first", ["", "open('{}/in/rates.db', 'rb').read(16)\n"], ids=["alone", "after Python"])
def test_a_database_that_changed_under_a_block_is_not_read_in_silence(bank, tmp_path, first):
    def set_rate(rate):
        script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.executescript(sys.argv[2])"
        statements = f"drop table if exists t; create table t as select {rate}"
        subprocess.run([sys.executable, "-c", script, tmp_path / "in/rates.db", statements], check=True)

    (tmp_path / "in").mkdir()
    set_rate(3)
    options = {"executor_kwargs": {"read": [tmp_path / "in"]}}
    block = first.format(tmp_path) + (
        f"import sqlite3\nrate = sqlite3.connect('file:{tmp_path}/in/rates.db?mode=ro', uri=True)"
        ".execute('select * from t').fetchone()[0]\npay(100)\nfinal_answer(rate)"
    )
    paused(bank.code_agent(block, **options).run, "Go.", run_id="r")
    set_rate(4)
    with pytest.raises(InexactResume, match=r"rates\.db"):
        bank.code_agent(**options).resume("r", approve=True)


def test_a_value_that_no_record_holds_makes_a_checkpoint_due(bank):
    born = bank.code_agent("import os\nborn = os.getpid()\nfinal_answer(born)").run("Begin.", run_id="r")
    assert (bank.code_agent("final_answer(born)").run("Again.", run_id="r", reset=False), bank.notices) == (born, [])


@pytest.mark.parametrize(
    ("library", "draw"),
    [("ctypes", "ctypes.CDLL(None).clock()"), ("pydantic_core", "pydantic_core.to_json(object(), fallback=repr)")],
)
def test_so_does_any_native_library_that_is_not_known(bank, library, draw):
    pytest.importorskip(library)
    first = bank.code_agent(f"import {library}\ndrawn = {draw}", "final_answer(drawn)")
    drawn = first.run("Begin.", run_id="r")
    assert any(snapshot.checkpoint for snapshot in filter(None, map(snapshot_of, SQLStore(bank.store).read("r"))))
    assert bank.code_agent("final_answer(drawn)").run("Again.", run_id="r", reset=False) == drawn


def test_an_input_that_unknown_native_code_may_have_read_is_not_read_anew_in_silence(bank, tmp_path):
    (rate := tmp_path / "rate.bin").write_text("3")
    options = {"executor_kwargs": {"read": [rate]}}
    block = f"import ctypes\nlibc = ctypes.CDLL(None)\nrate = ctypes.c_char()\nfile = libc.open({bytes(rate)}, 0)\n"
    block += "libc.read(file, ctypes.byref(rate), 1)\npay(100)\nfinal_answer(rate.value)"
    paused(bank.code_agent(block, **options).run, "Go.", run_id="r")
    rate.write_text("44")
    with pytest.raises(InexactResume, match=r"rate\.bin"):
        bank.code_agent(**options).resume("r", approve=True)


def test_without_checkpoints_a_workspace_is_edited_again_by_the_replay(bank, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "a").write_text("old\n")
    options = {"workspace": project, "checkpoints": False}
    paused(
        bank.code_agent("print('new', file=open('a', 'a'))", "pay(100)\nfinal_answer(1)", **options).run,
        "Go.",
        run_id="r",
    )
    (resumed := bank.code_agent(**options)).resume("r", approve=True)
    assert (resumed.changes.diff().endswith(" old\n+new\n"), bank.notices) == (True, [])


@pytest.mark.parametrize("checkpoints", [True, False])
def test_what_a_tool_did_in_the_sandbox_comes_back_or_is_reported_lost(bank, checkpoints):
    class Stamp(Tool):
        name, description, inputs, output_type, in_sandbox = "stamp", "Stamp.", {}, "string", True

        def forward(self):
            source = "import os\ndef stamp():\n    open('n', 'a').write(text := os.urandom(4).hex())\n    return text"
            return SandboxCall(source, "stamp", {})

    options = {"tools": [Stamp()], "checkpoints": checkpoints}
    blocks = "a = stamp()", "b = stamp()\npay(100)\nfinal_answer(open('n').read() == a + b)"
    paused(bank.code_agent(*blocks, **options).run, "Go.", run_id="r")
    if checkpoints:
        assert bank.code_agent(**options).resume("r", approve=True) is True
    else:
        with pytest.raises(InexactResume, match="files that its tools changed"):
            bank.code_agent(**options).resume("r", approve=True)


def test_an_argument_too_large_to_store_is_still_told_from_another(sqlite_url):
    numpy, log = pytest.importorskip("numpy"), SQLStore(sqlite_url).open("r")
    assert log.digest([numpy.zeros(9_000_000)]) != log.digest([numpy.ones(9_000_000)])
    log.close()


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_paused_run_shows_the_files_made_so_far_and_may_yet_remove_them(bank, is_alive):
    block = "import os\nopen('draft', 'w').write('x')\npay(100)\nos.rename('draft', 'final')"
    paused((agent := bank.code_agent(block, "pay(200)")).run, "Go.", run_id="r")
    assert agent.files["draft"].read_text() == "x"
    paused((agent if is_alive else bank.code_agent("pay(200)")).resume, "r", approve=True)
    last = bank.code_agent("final_answer(os.listdir())")
    assert (last.resume("r", approve=True), list(last.files)) == (["final"], ["final"])


@pytest.mark.parametrize(
    ("setup", "expression", "value"),
    [
        ("f = open('n', 'w')\nf.write('a')", "(f.write('b'), f.close(), open('n').read())[2]", "ab"),
        (
            "f = open('n', 'a')\nf.write('a')\ng = (n for n in 'ab')",
            "(f.write('b'), f.close(), open('n').read())[2]",
            "ab",
        ),
        ("f = open('n', 'w', newline='\\r\\n')", "(f.write('\\n'), f.close(), open('n', 'rb').read())[2]", b"\r\n"),
        ("d = {1: 1}\nitems = iter(d.items())", "(d.update({1: 5}), next(items))[1]", (1, 5)),
        (
            "def setup():\n    from calendar import setfirstweekday\n    setfirstweekday(6)\nsetup()",
            "__import__('calendar').firstweekday()",
            6,
        ),
        (
            "import sqlite3\nc = sqlite3.connect('db').execute('create table t as select random()')\n"
            "rows = c.execute('select * from t').fetchall()",
            "[len(c.description), c.execute('select * from t').fetchall() == rows, "
            "c.execute('drop table t').description]",
            [1, True, None],
        ),
    ],
)
def test_a_fork_straight_after_a_checkpoint_has(bank, setup, expression, value):
    break_off(bank.code_agent(CHECKPOINTED + setup))
    agent = bank.code_agent(f"final_answer({expression})")
    assert (agent.resume(agent.fork("r")), bank.notices) == (value, [])


@pytest.mark.parametrize(
    "debit",
    [
        "books.execute('update t set n = n - 100')\nbooks.commit()",
        "import subprocess\nwith open(OUT + '/log', 'w') as log:\n    subprocess.run(['echo', 'x'], stdout=log)",
    ],
)
def test_what_c_code_or_a_program_wrote_is_not_written_again_by_a_resume_that_fails(bank, tmp_path, debit):
    (out := tmp_path / "out").mkdir()
    options = {"executor_kwargs": {"write": [out]}}
    setup = f"import sqlite3\nOUT = {str(out)!r}\nbooks = sqlite3.connect(OUT + '/db')\n"
    setup += "books.execute('create table t as select 1000 n')"
    paused(bank.code_agent(setup, "pay(100)", f"{debit}\npay(200)", **options).run, "Go.", run_id="r")
    paused(bank.code_agent(f"{debit}\npay(200)", **options).resume, "r", approve=True)
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(InexactResume, match="a second time"):
        bank.code_agent(**options).resume("r", approve=True)
    assert ({path: path.read_bytes() for path in out.iterdir()}, bank.paid) == (before, [100])


def test_an_input_that_a_child_process_read_is_not_read_anew_in_silence(bank, tmp_path):
    (tmp_path / "in").mkdir()
    (rate := tmp_path / "in/rate").write_text("3")
    options = {"executor_kwargs": {"read": [rate.parent]}}
    paused(
        bank.code_agent(f"import os\nrate = os.popen('cat {rate}').read()\npay(100)", **options).run, "Go.", run_id="r"
    )
    rate.write_text("44")
    with pytest.raises(InexactResume, match="has changed since"):
        bank.code_agent(**options).resume("r", approve=True)


def test_recording_leaves_the_functions_of_os_as_libraries_expect_them(bank, tmp_path):
    block = (
        "import os, shutil\nos.mkdir('a')\nos.symlink('x', 'a/link')\nshutil.copytree('a', 'b', symlinks=True)\n"
        "final_answer([isinstance(each, os.DirEntry) for each in os.scandir('b')])"
    )
    assert bank.code_agent(block, executor_kwargs={"read": [tmp_path]}).run("Go.") == [True]


def test_a_sandbox_that_died_while_it_waited_is_rebuilt_before_the_call_is_made(bank):
    agent = bank.code_agent("x = 1", "pay(100)\nfinal_answer(x)")
    paused(agent.run, "Go.", run_id="r")
    agent._session.executor._opened_client._channel.close()
    assert (agent.resume("r", approve=True), bank.paid) == (1, [100])


def test_the_next_task_finds_the_files_of_an_interrupted_block_in_any_process(bank):
    @tool
    def stop() -> None:
        """Stop."""
        first.interrupt()

    with pytest.raises(AgentInterrupted):
        (first := bank.code_agent("open('n', 'w').write('half')\nstop()", tools=[stop])).run("Go.", run_id="r")
    assert bank.code_agent("final_answer(open('n').read())").run("And?", run_id="r", reset=False) == "half"


def test_data_that_only_equals_a_setting_is_not_changed_with_it(bank):
    break_off(bank.code_agent(CHECKPOINTED + "label = 'production'", executor_kwargs={"env": {"MODE": "production"}}))
    assert (
        bank.code_agent("final_answer(label)", executor_kwargs={"env": {"MODE": "development"}}).resume("r")
        == "production"
    )


THREADED = "import os, threading\n(t := threading.Thread()).start()\nt.join()\n"


@pytest.mark.parametrize(
    ("setup", "expression", "value"),
    [
        (
            "names = {str(n) for n in range(500)}\nranks = [int(name) for name in names]",
            "all(int(name) == rank for name, rank in zip(names, ranks))",
            True,
        ),
        ("open('a', 'w').close()\nos.link('a', 'b')", "os.path.samefile('a', 'b')", True),
        (
            "os.makedirs(cache := os.path.expanduser('~/.cache/mine'))\nopen(cache + '/a', 'w').close()",
            "os.listdir(cache)",
            ["a"],
        ),
    ],
)
def test_what_a_checkpoint_would_change_is_replayed(bank, setup, expression, value):
    break_off(bank.code_agent(THREADED + setup))
    assert bank.code_agent(f"final_answer({expression})").resume("r") == value


def test_a_set_that_is_only_filled_and_searched_needs_no_replay(bank):
    setup = "seen = set()\nfor n in range(500):\n    if str(n) not in seen:\n        seen.add(str(n))"
    assert resumed_value(bank, setup, "len(seen)") == 500


@pytest.mark.parametrize(
    "setup",
    [
        "import sqlite3\nit = sqlite3.connect('db')\nit.execute('create table t(n)')\n"
        "it.execute('insert into t values (random())')\npass",
        "it = (n for n in [os.getpid(), 0])\nnext(it)\npass",
    ],
)
def test_a_value_that_a_replay_makes_differently_is_an_error_though_nothing_printed_it(bank, setup):
    break_off(bank.code_agent(THREADED + setup))
    with pytest.raises(InexactResume, match="gave it another value"):
        bank.code_agent("final_answer(1)").resume("r")


def test_a_replay_does_not_build_on_what_another_agent_left_in_a_shared_executor(bank):
    with LocalPythonExecutor() as executor:
        break_off(bank.code_agent("total = globals().get('total', 0) + 1", executor=executor))
        assert bank.code_agent("final_answer(total)", executor=executor).resume("r") == 1


def test_overlapping_calls_are_replayed_in_the_order_in_which_they_ended(bank):
    @tool(concurrent=True)
    def wait(tenths: int) -> int:
        """Wait."""
        time.sleep(tenths / 10)
        return tenths

    block = "import asyncio\nfirst = [await each for each in asyncio.as_completed([wait(3), wait(2), wait(0)])]\n"
    paused(bank.code_agent(block + "final_answer(pay(100 + first[0]))", tools=[wait]).run, "Go.", run_id="r")
    assert (bank.code_agent(tools=[wait]).resume("r", approve=True), bank.notices) == (f"paid {bank.paid[0]}", [])


def test_an_answer_with_models_in_a_set_leaves_the_run_readable(bank):
    pydantic = pytest.importorskip("pydantic")

    class Item(pydantic.BaseModel, frozen=True):
        n: int

    bank.json_agent(answer({Item(n=1)})).run("Go.", run_id="r")
    assert SQLStore(bank.store).load("r").state == "success"
