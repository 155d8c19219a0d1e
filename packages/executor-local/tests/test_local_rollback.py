"""A killed block is undone alike, whether a snapshot takes over or the plain blocks before it are redone."""

import os
import random
from datetime import datetime

import pytest

from ferrule import LocalPythonExecutor
from ferrule.errors import InterpreterError
from ferrule_sandbox.guest.process.redo import MAX_BYTES

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="Rollback needs fork.")

KILLED = "rows.append('lost')\nprint('dying')\nimport os\nos._exit(1)"


@pytest.fixture
def executor():
    def fetch(size):
        executor.calls += 1
        return f"{executor.calls} " + "x" * size

    with LocalPythonExecutor(["*"]) as executor:
        executor.calls = 0
        executor.send_tools({"fetch": fetch, "moments": lambda: [datetime(2026, 1, 2)]})
        executor("rows = []")
        yield executor


def kill(executor):
    with pytest.raises(InterpreterError, match="as they were before this block") as raised:
        executor(KILLED)
    assert raised.value.logs == "dying\n"


@pytest.mark.parametrize("seed", range(6))
def test_no_call_print_or_write_is_repeated(executor, seed):
    choose, rows, calls, written = random.Random(seed), [], 0, ""
    for step in range(40):
        kind = choose.choices(["call", "large", "variable", "error", "write", "kill"], [8, 1, 3, 2, seed % 2, 3])[0]
        if kind in ("call", "large"):
            size, calls = MAX_BYTES // 2 if kind == "large" else 1, calls + 1
            assert executor(f"rows.append(fetch({size}).split()[0])\nprint({step})").logs == f"{step}\n"
            rows.append(str(calls))
        elif kind == "variable":
            executor.send_variables({"given": step})
            executor("rows.append(given)")
            rows.append(step)
        elif kind == "error":
            with pytest.raises(InterpreterError, match="ZeroDivisionError"):
                executor("rows.append('kept')\n1 / 0")
            rows.append("kept")
        elif kind == "write":
            executor(
                "print(file=files[0], flush=True)"
                if written
                else "files = [open('log', 'a', 1)]\nfiles[0].write('\\n')"
            )
            written += "\n"
        else:
            kill(executor)
    kill(executor)
    result = executor("[rows, open('log', 'a+').seek(0, 2)]")
    assert (result.output, result.logs, executor.calls) == ([rows, len(written)], "", calls)


def test_what_a_tools_value_has_read_is_not_read_again(executor):
    stamp = executor("rows.append(str(moments()[0].now()))\nrows").output
    kill(executor)
    assert executor("rows").output == stamp


def test_a_sandbox_has_no_snapshot_until_a_block_is_not_plain(executor):
    has_child = (
        "import os\ntry:\n    os.waitpid(-1, os.WNOHANG)\n    found = True\nexcept OSError:\n    found = False\nfound"
    )
    executor("rows.append(fetch(1))")
    assert [executor(has_child).output for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "reach", ["globals()['__builtins__']", "(n for n in []).gi_frame.f_builtins", "print.__self__.__dict__"]
)
def test_a_write_by_a_roundabout_way_is_not_repeated(executor, reach):
    executor(f"{reach}['open']('log', 'a').write('x')")
    kill(executor)
    assert executor("open('log').read()").output == "x"


def test_a_block_that_ran_out_of_stack_is_not_redone_with_less(executor):
    with pytest.raises(InterpreterError, match="RecursionError"):
        executor("steps = [lambda: (rows.append(0), steps[0]())]\nsteps[0]()")
    depth = executor("len(rows)").output
    kill(executor)
    assert executor("len(rows)").output == depth


def test_a_new_worker_does_not_follow_a_link_that_the_killed_one_put_in_a_grants_way(tmp_path):
    out, other = tmp_path / "out", tmp_path / "other"
    for directory in (out / "sub/deep", other / "deep"):
        directory.mkdir(parents=True)
    (other / "deep/canary").write_text("private")
    with LocalPythonExecutor(["os"], write=[out], read=[out / "sub/deep"]) as executor:
        if not executor.confined:
            pytest.skip("This system cannot confine code.")
        executor("rows = []")
        with pytest.raises(InterpreterError, match="exited"):
            executor(f"import os\nos.rename('{out}/sub', '{out}/old')\nos.symlink('{other}', '{out}/sub')\nos._exit(1)")
        with pytest.raises(InterpreterError, match="PermissionError"):
            executor(f"open('{other}/deep/canary').read()")
