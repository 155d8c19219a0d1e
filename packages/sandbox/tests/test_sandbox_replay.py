"""A block is run with a tape, and then again in a new worker, as after a restart."""

import json
import socket

import pytest
from sandbox_helpers import FolderExecutor, PipeExecutor, drive

from ferrule.errors import InterpreterError
from ferrule.executors import Tape


@pytest.fixture
def restart(tmp_path):
    """Ends the current worker and gives a new one, which may write to `tmp_path`."""
    executors = []

    def start(**options):
        for executor in executors:
            executor.cleanup()
        executors.append(FolderExecutor(tmp_path, **options))
        executors[-1].send_tools({"pay": str})
        executors[-1].send_variables({"out": tmp_path})
        return executors[-1]

    yield start
    executors[-1].cleanup()


READINGS = """
import datetime, logging, os, random, secrets, tempfile, time, uuid
from datetime import date
[
    time.time(), time.time_ns(), time.monotonic(), time.perf_counter_ns(), time.process_time(), time.ctime(),
    time.strftime("%c"), tuple(time.gmtime()), datetime.datetime.now(), datetime.datetime.utcnow(), date.today(),
    datetime.datetime.now(datetime.timezone.utc), datetime.datetime.today(),
    logging.Formatter("%(asctime)s").format(logging.makeLogRecord({})),
    random.random(), random.Random().random(), random.SystemRandom().random(), os.urandom(9), uuid.uuid4(),
    secrets.token_hex(), os.path.basename(tempfile.mkdtemp()), [*set("abcdefgh")], hash("text"),
]
"""


def test_clocks_random_numbers_and_hash_order_repeat(restart):
    first, entries = drive(restart(), READINGS, Tape())
    stored = json.loads(json.dumps(entries))
    assert drive(restart(), READINGS, Tape(stored, finished=True)) == (first, [])
    other, _ = drive(restart(), READINGS, Tape())
    assert all(other.output[n] != first.output[n] for n in (0, 8, 14, 15, 16, 17, 18, 19))


def test_a_log_of_run_store_1_gives_the_random_values_that_it_gave(restart):
    executor = restart()
    blocks = {
        "01": "import uuid\nuuid.uuid4().hex",
        "02": "import random, tempfile\n[random.random(), tempfile.mkdtemp()[-8:]]",
    }
    drawn = [
        drive(executor, block, Tape([["read", "seed", seed, 1]], True))[0].output for seed, block in blocks.items()
    ]
    assert drawn == ["02aa22b368f146779ce3c34cb6915929", [0.027584932449907118, "uuy8cq9n"]]


def test_a_block_that_reads_nothing_records_nothing(restart):
    executor = restart()
    drive(executor, "import random, time", Tape())
    assert drive(executor, "sum(range(9))", Tape())[1] == []


def test_a_seed_of_the_codes_own_is_respected(restart):
    assert drive(restart(), "import random\nrandom.seed(1)\nrandom.random()", Tape())[0].output == 0.13436424411240122


def test_a_loop_that_watches_the_clock_repeats_from_a_short_tape(restart):
    source = "import time\nend, n = time.time() + 0.2, 0\nwhile time.time() < end:\n    n += 1\nn"
    first, entries = drive(restart(), source, Tape())
    assert len(entries) < 1300
    assert drive(restart(), source, Tape(entries, finished=True))[0] == first


def test_a_repeated_block_does_not_sleep_again(restart):
    assert drive(restart(), "import time\ntime.sleep(1000)\n1", Tape([], finished=True))[0].output == 1


def test_a_finished_block_changes_no_file_again(restart, tmp_path):
    source = """
import os, shutil
if not (out / "old").exists():
    os.makedirs(out / "old/deep")
with open(out / "log", "a") as log:
    log.write("once\\n")
(out / "draft").write_text("text")
os.replace(out / "draft", out / "final")
shutil.copy(out / "final", out / "old/deep/copy")
os.makedirs(out / "gone/deep")
shutil.rmtree(out / "gone")
try:
    os.mkdir(out / "old")
except FileExistsError:
    print("there")
(out / "log").read_text(), (out / "final").read_text(), sorted(os.listdir(out))
"""
    (tmp_path / "log").write_text("before\n")
    first, entries = drive(restart(), source, Tape())
    assert first.output == ("before\nonce\n", "text", ["final", "log", "old"])
    (tmp_path / "final").unlink()
    assert drive(restart(), source, Tape(entries, finished=True))[0] == first
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["copy", "deep", "log", "old"]
    assert (tmp_path / "log").read_text() == "before\nonce\n"


LEDGER = """
import os
os.mkdir(out / "d")
with open(out / "d/log", "a") as log, open(out / "d/sheet", "w") as sheet:
    for n in range(3):
        print(n, file=log, flush=True)
        print(n, file=sheet, flush=n == 1)
        pay(n)
    print("end", file=log)
with open(out / "d/draft", "x") as draft:
    draft.write("sum")
os.rename(out / "d/draft", out / "d/total")
"""


@pytest.mark.needs("two workers for each crash")
@pytest.mark.parametrize("stop_at", range(1, 12))
@pytest.mark.parametrize("later", [0, 1], ids=["at once", "at the next frame"])
def test_a_crash_at_any_point_writes_everything_once(restart, tmp_path, stop_at, later):
    """With `later`, the code ran on past the last entry that was stored."""
    _, entries = drive(restart(), LEDGER, Tape(), stop_at=stop_at + later, lose_last=later)
    drive(restart(), LEDGER, Tape(entries))
    files = {path.name: path.read_text() for path in (tmp_path / "d").iterdir()}
    assert files == {"log": "0\n1\n2\nend\n", "sheet": "0\n1\n2\n", "total": "sum"}


def test_a_file_that_stays_open_between_blocks_goes_on(restart, tmp_path):
    source = "log = open(out / 'log', 'a')\nprint(1, file=log, flush=True)\nprint(2, file=log)"
    _, entries = drive(restart(), source, Tape())
    with open(tmp_path / "log", "a") as log:
        log.write("another program\n")
    executor = restart()
    drive(executor, source, Tape(entries, finished=True))
    drive(executor, "print(3, file=log, flush=True)", Tape())
    drive(executor, "print(4, file=log)\nlog.close()", Tape())
    assert (tmp_path / "log").read_text() == "1\nanother program\n2\n3\n4\n"


def test_a_changed_input_is_named_then_and_in_the_next_block(restart, tmp_path):
    (tmp_path / "price").write_text("1")
    source = "price = (out / 'price').read_text()"
    _, entries = drive(restart(), source, Tape())
    (tmp_path / "price").write_text("2")
    executor = restart()
    assert "price has changed" in drive(executor, source, Tape(entries, finished=True))[0].logs
    assert "price changed while the run was stopped" in drive(executor, "price", Tape())[0].logs
    assert drive(executor, "price", Tape())[0].logs == ""


def test_a_write_that_the_first_run_did_not_make_stops_the_block(restart, tmp_path):
    _, entries = drive(restart(), "(out / 'a').write_text('')\npay(1)", Tape(), stop_at=2)
    with pytest.raises(InterpreterError, match=r"a change that it did not make before \(write .*/b\)"):
        drive(restart(), "(out / 'b').write_text('')\npay(1)", Tape(entries))
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("import os\nos.system(f'echo x >> {out}/made')", "started a program"),
        ("import sqlite3\nsqlite3.connect(out / 'made').execute('create table t(a)')", "changed a database"),
    ],
)
@pytest.mark.parametrize("finished", [True, False])
def test_what_cannot_be_repeated_safely_is_not(restart, tmp_path, source, told, finished):
    _, entries = drive(restart(), source, Tape())
    (tmp_path / "made").unlink()
    with pytest.raises(InterpreterError, match=f"{told} a second time"):
        drive(restart(), source, Tape(entries, finished))
    assert not (tmp_path / "made").exists()


def test_a_request_over_the_network_is_not_sent_twice(restart):
    with socket.create_server(("127.0.0.1", 0)) as server:
        source = f"import socket\nsocket.create_connection({server.getsockname()}).close()"
        _, entries = drive(restart(network=True), source, Tape())
        with pytest.raises(InterpreterError, match="used the network a second time"):
            drive(restart(network=True), source, Tape(entries, finished=True))
        server.accept()[0].close()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_lost_worker_is_restored_without_calling_a_tool_twice():
    paid = []
    with PipeExecutor(["*"]) as executor:
        executor.send_tools({"pay": lambda amount: paid.append(amount) or len(paid)})
        before = executor("import random, time\nstate = [pay(random.random()), time.time()]\nstate").output
        executor.send_file(b"data", "input.bin")
        with pytest.raises(InterpreterError, match="exited"):
            executor("import os\nstate.append(pay(0))\nos._exit(1)")
        executor.streams[-1].close()
        assert executor("state, open('input.bin').read()").output == (before, "data")
        assert len(executor.streams) == len(paid) == 2
