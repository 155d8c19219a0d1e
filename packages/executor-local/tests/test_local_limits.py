import os
import subprocess
import sys

import psutil
import pytest
from local_helpers import WithoutFork, cases, eventually, lacking, on_linux, on_posix, sandbox_processes

from ferrule.errors import InterpreterError
from ferrule_executor_local import LocalPythonExecutor

WRITE_TO_THE_WIRE = """
import fcntl, os, time
for n in range(3, 256):
    if os.path.exists(n) and fcntl.fcntl(n, fcntl.F_GETFL) & os.O_WRONLY:
        for chunk in {}:
            os.write(n, chunk)
time.sleep(100)
"""
ENDLESS = {
    "a long sleep": "import time\ntime.sleep(1000)",
    "a huge power": "10**10**9",
    "a catastrophic regex": "import re\nre.match('(a+)+$', 'a' * 50 + 'b')",
    "ignoring signals": "import signal\nsignal.pthread_sigmask(0, signal.valid_signals())\nwhile True: pass",
    "a flood of prints": "while True: print('x' * 100_000)",
}
FATAL = {
    "a huge list": ("[0] * 10**9", "out of memory"),
    "shared memory": (
        "import mmap, time\nm = mmap.mmap(-1, 1 << 28)\nm[::4096] = bytes(1 << 16)\ntime.sleep(99)",
        "memory",
    ),
    "os._exit": ("import os\nos._exit(7)", "exited with code 7"),
    "os.abort": ("import os\nos.abort()", "signal 6"),
    "one large file": (
        "with open('f', 'wb') as f:\n    for _ in range(9): f.write(bytes(1 << 20))",
        "filled the scratch",
    ),
    "many files": ("for n in range(9): open(str(n), 'wb').write(bytes(1 << 20))", "filled the scratch"),
    "rubbish on the wire": (WRITE_TO_THE_WIRE.format("[b'rubbish\\n']"), "not a valid frame"),
    "a false frame": (
        WRITE_TO_THE_WIRE.format("""[b'["calls",[[[0,["tool","x"],[[],{}]]],[],false,0]]\\n']"""),
        "not a valid frame",
    ),
    "an oversized frame": (WRITE_TO_THE_WIRE.format("[b'x' * (1 << 20)] * 65"), "too large"),
}


def assert_only_the_step_is_lost(executor, source, told, seconds=120):
    executor("kept = [1]\nopen('kept', 'w').write('file')")
    executor.timeout_seconds = seconds
    with pytest.raises(InterpreterError, match=told) as raised:
        executor(f"kept.append(2)\n{source}")
    executor.timeout_seconds = 120
    assert raised.value.rolled_back
    assert len(raised.value.logs) < 51_000
    assert executor("kept, open('kept').read()").output == ([1], "file")


@pytest.mark.parametrize("source", cases(ENDLESS, {"ignoring signals": on_posix}))
def test_an_endless_step_costs_only_itself(sandbox, source):
    assert_only_the_step_is_lost(sandbox(), source, "time limit of 0.3 seconds", seconds=0.3)


@pytest.mark.parametrize(
    ("source", "told"), cases(FATAL, {name: on_posix for name in FATAL if name not in ("a huge list", "os._exit")})
)
def test_a_fatal_step_costs_only_itself(sandbox, source, told):
    executor = sandbox(memory_mb=128, disk_mb=4)
    assert_only_the_step_is_lost(executor, source, told)
    assert os.listdir(executor.scratch) == ["kept"]


@pytest.mark.filterwarnings("ignore:This system cannot")
@pytest.mark.parametrize(
    ("source", "told", "seconds"),
    [(ENDLESS["a huge power"], "time limit", 0.3), *((*FATAL[name], 120) for name in ("a huge list", "os._exit"))],
)
@pytest.mark.skipif(sys.platform == "darwin", reason="there only the supervisor limits memory")
def test_without_fork_the_earlier_blocks_are_repeated(sandbox, source, told, seconds):
    assert_only_the_step_is_lost(sandbox(WithoutFork, memory_mb=128), source, told, seconds)


def test_endless_recursion_is_reported_briefly(sandbox):
    executor = sandbox()
    with pytest.raises(InterpreterError, match="RecursionError") as raised:
        executor("kept = 1\ndef f(): return f()\nf()")
    assert len(str(raised.value)) < 500
    assert executor("kept").output == 1


def test_the_first_step_and_steps_in_a_row_can_be_killed(sandbox):
    executor = sandbox()
    for number in range(3):
        for _ in range(2):
            with pytest.raises(InterpreterError, match="exited"):
                executor("n = -1\nimport os\nos._exit(0)")
        assert executor(f"before = globals().get('n', 0)\nn = {number + 1}\nbefore").output == number


START_TWENTY = """
import subprocess, threading, time
started = 0
try:
    for _ in range(20):
        {}
        started += 1
except (OSError, RuntimeError):
    pass
"""
STARTERS = ["threading.Thread(target=time.sleep, args=[99]).start()", "subprocess.Popen(['sleep', '99'])"]


@pytest.mark.parametrize("starter", STARTERS)
@on_linux
def test_processes_and_threads_are_capped(sandbox, starter):
    executor = sandbox(max_processes=5)
    executor("kept = 1")
    assert 3 <= executor(START_TWENTY.format(starter) + "started").output <= 4
    with pytest.raises(InterpreterError, match="exited"):  # the snapshot was taken in spite of the cap
        executor("import os\nos._exit(0)")
    assert executor("kept").output == 1


@pytest.mark.parametrize("starter", STARTERS)
@on_linux
def test_without_a_broker_the_step_that_passes_the_cap_is_stopped(sandbox, starter):
    executor = sandbox(lacking(broker=False), max_processes=5)
    assert_only_the_step_is_lost(executor, START_TWENTY.format(starter) + "time.sleep(99)", "too many processes")


DAEMON = "import subprocess\nsubprocess.run('setsid sleep 99 &', shell=True)"


@pytest.mark.parametrize("ending", ["cleanup", "collection"])
@on_linux
def test_nothing_is_left_behind(ending):
    executor = LocalPythonExecutor(["*"])
    executor(DAEMON + "\nimport os\nos.makedirs('a/b')\nos.chmod('a', 0)")
    processes, root = sandbox_processes(executor), executor.scratch.parent
    if ending == "cleanup":
        executor.cleanup()
    del executor
    eventually(lambda: not any(process.is_running() for process in processes))
    assert not root.exists()


@on_linux
def test_no_worker_outlives_a_killed_host():
    program = f"""
from ferrule_executor_local import LocalPythonExecutor
executor = LocalPythonExecutor(["*"], timeout_seconds=99)
executor({DAEMON!r})
executor.send_tools({{"begun": lambda: print(executor.scratch, flush=True)}})
executor("begun(); 10**10**9")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as host:
        scratch = host.stdout.readline().strip()
        processes = psutil.Process(host.pid).children(recursive=True)
        host.kill()
    assert len(processes) >= 5
    eventually(lambda: all(_has_ended(process) for process in processes))
    assert not os.path.exists(scratch)


def _has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE  # init reaps in its own time
    except psutil.NoSuchProcess:
        return True


@on_linux
def test_a_dead_fork_server_or_supervisor_is_replaced():
    program = """
import os, psutil, pytest
from ferrule.errors import InterpreterError
from ferrule_executor_local import LocalPythonExecutor
first = LocalPythonExecutor(["os"])
supervisor = psutil.Process(first("import os; os.getppid()").output)
(server,) = psutil.Process().children()
assert supervisor in server.children()
server.kill()
os.waitid(os.P_PID, server.pid, os.WEXITED | os.WNOWAIT)
assert first("1").output == LocalPythonExecutor()("1").output == 1
supervisor.kill()
with pytest.raises(InterpreterError, match="variables of earlier blocks are lost"):
    first("import time; time.sleep(99)")
assert first("2").output == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@on_linux
def test_a_dead_spare_is_not_used():
    program = """
import psutil
from local_helpers import eventually
from ferrule_executor_local import LocalPythonExecutor
first = LocalPythonExecutor(["os"])
supervisor = psutil.Process(first("import os; os.getppid()").output)
server = supervisor.parent()
eventually(lambda: len(server.children()) == 2)
(spare,) = set(server.children()) - {supervisor}
eventually(lambda: spare.children() and spare.status() == psutil.STATUS_SLEEPING)
spare.kill()
eventually(lambda: not spare.is_running())
assert LocalPythonExecutor()("1").output == 1
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=os.path.dirname(__file__))


@on_posix
def test_a_forked_host_neither_shares_nor_ends_its_parents_sandbox():
    program = """
import os, sys
from ferrule_executor_local import LocalPythonExecutor
executor = LocalPythonExecutor()
executor("kept = open('file', 'w').write('abc')")
if not (child := os.fork()):
    sys.exit(LocalPythonExecutor()("7").output)
assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
assert executor("kept, open('file').read()").output == (3, "abc")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@on_posix
def test_snapshots_do_not_pile_up(sandbox):
    executor = sandbox(max_processes=2)
    for number in range(50):
        executor(f"n = {number}")
    eventually(lambda: len(sandbox_processes(executor)) <= 5)
    with pytest.raises(InterpreterError, match="exited"):
        executor("import os\nos._exit(0)")
    assert executor("n").output == 49


@pytest.mark.skipif(not hasattr(os, "fork"), reason="only a fork is waited for")
@pytest.mark.parametrize("seconds", [0.5, 60])
def test_a_block_that_is_given_up_during_a_slow_snapshot_loses_the_variables_only_if_that_hangs(sandbox, seconds):
    executor = sandbox()
    executor(f"import os, time\nkept = 1\nos.register_at_fork(before=lambda: time.sleep({seconds}))")
    executor.timeout_seconds = 0.05
    with pytest.raises(InterpreterError, match="time limit") as raised:
        executor("kept = 2")
    executor.timeout_seconds = 30
    assert (raised.value.rolled_back, executor("globals().get('kept')").output) == (
        (True, 1) if seconds < 1 else (False, None)
    )
