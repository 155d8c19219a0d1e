"""Ordinary programs, under confinement."""

import json
import sqlite3
import sys
from importlib.util import cache_from_source
from pathlib import Path

import pytest
from local_helpers import cases, eventually, on_posix

from ferrule.errors import InterpreterError
from ferrule.executors import Tape, TapeEntries

CASES = [json.loads(line) for line in (Path(__file__).parent / "data/python.jsonl").read_text().splitlines()]
HEAVY = pytest.mark.needs("numpy, pandas and matplotlib")


@pytest.mark.parametrize(
    "case", [pytest.param(c, id=c["name"], marks=[HEAVY] * ("pandas" in c["imports"])) for c in CASES]
)
def test_a_case_gives_cpythons_value(sandbox, case):
    executor = sandbox(imports=case["imports"])
    assert repr([executor(step).output for step in case["steps"]][-1]) == case["expect"]


PROGRAMS = {
    "match": ("match {'a': [1, 2]}:\n    case {'a': [_, *rest]}: pass\nrest", [2]),
    "exception groups": ("try:\n    raise ExceptionGroup('', [KeyError()])\nexcept* KeyError:\n    r = 1\nr", 1),
    "pickle": ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A", True),
    "source": ("import inspect\ndef f(): pass\ninspect.getsource(f)", "def f(): pass\n"),
    "time zones": ("import zoneinfo\nstr(zoneinfo.ZoneInfo('Asia/Tokyo'))", "Asia/Tokyo"),
    "a database file": ("import sqlite3\nd = sqlite3.connect('d')\nd.execute('create table t(a)').fetchall()", []),
    "an archive": ("import shutil\nshutil.unpack_archive(shutil.make_archive('../home/a', 'gztar'), 'b')", None),
    "its own module": ("open('mine.py', 'w').write('N = 2')\nimport mine\nmine.N", 2),
    "a pool": ("import multiprocessing as m\ndef f(n): return -n\nwith m.Pool(2) as p: r = p.map(f, [1])\nr", [-1]),
    "a process pool": (
        "from concurrent.futures import ProcessPoolExecutor as P\nwith P(2) as p: r = p.submit(abs, -1).result()\nr",
        1,
    ),
    "a shell": ('import subprocess\nsubprocess.getoutput(\'echo b a | tr " " "\\n" | sort\')', "a\nb"),
    "asyncio's subprocess": ("import asyncio\nawait (await asyncio.create_subprocess_exec('true')).wait()", 0),
    "the user": ("import getpass, os\ngetpass.getuser(), os.path.isdir(os.path.expanduser('~'))", ("sandbox", True)),
}
POSIX_PROGRAMS = ("time zones", "a pool", "a shell", "asyncio's subprocess")


@pytest.mark.parametrize(("source", "value"), cases(PROGRAMS, dict.fromkeys(POSIX_PROGRAMS, on_posix)))
def test_a_program_runs(sandbox, source, value):
    assert sandbox()(source).output == value


@on_posix
def test_prints_from_c_and_from_children_keep_their_order(sandbox):
    source = "import ctypes, os\nprint(1)\nctypes.CDLL(None).puts(b'2')\nos.system('echo 3 >&2')\nprint(4)"
    assert sandbox()(source).logs == "1\n2\n3\n4\n"


@on_posix
def test_a_shell_can_fork_while_its_children_end(sandbox):
    source = "import subprocess\nsubprocess.getoutput('for n in $(seq 40); do : | : | : | : | :; done; echo done')"
    assert sandbox()(source).output == "done"


def test_patching_the_standard_library_does_not_cut_the_wire(sandbox):
    executor = sandbox()
    executor("import json, os\njson.loads = json.dumps = os.write = None")
    assert executor("1 + 1").output == 2


def test_each_exception_group_in_a_chain_lists_what_it_contains(sandbox):
    source = """
try:
    raise ExceptionGroup("first", [KeyError("a")])
except Exception:
    raise ExceptionGroup("second", [ValueError("b")])
"""
    with pytest.raises(InterpreterError) as raised:
        sandbox()(source)
    assert [line for line in str(raised.value).splitlines() if line.startswith(("ExceptionGroup", "It contains"))] == [
        "ExceptionGroup: first (1 sub-exception)",
        "It contains: KeyError: 'a'",
        "ExceptionGroup: second (1 sub-exception)",
        "It contains: ValueError: b",
    ]


def test_input_fails_instead_of_waiting(sandbox):
    with pytest.raises(InterpreterError, match="EOFError"):
        sandbox()("input()")


@pytest.mark.parametrize(
    ("imports", "statement", "allowed"),
    [
        (["xml"], "import xml.dom", False),
        (["xml.*"], "from xml.dom import minidom", True),
        (["xml.dom"], "import xml", True),
        (["xml.dom"], "import xml.sax", False),
        ([], "__import__('os')", False),
        ([], "def f():\n    import os\nf()", False),
        ([], "import datetime\ndatetime.datetime.strptime('1999', '%Y')", True),
    ],
)
def test_the_import_list(sandbox, imports, statement, allowed):
    executor = sandbox(imports=imports)
    if allowed:
        assert executor(f"{statement}\n'ran'").output == "ran"
    else:
        with pytest.raises(InterpreterError, match=r"is not allowed\. Authorized imports: collections"):
            executor(statement)


def test_a_connection_on_the_host_works_through_its_handle(sandbox):
    executor, connection = sandbox(), sqlite3.connect(":memory:")
    executor.send_variables({"db": connection})
    source = "with db:\n    db.execute('create table t(a)')\n    db.executemany('insert into t values (?)', [[1], [2]])"
    assert executor(f"{source}\n[a for a, in db.execute('select a from t')]").output == [1, 2]
    assert not connection.in_transaction
    connection.close()


def test_the_hosts_built_ins_are_never_lent(sandbox):
    executor = sandbox(additional_functions={"getattr": getattr})
    executor.send_variables({"thing": object()})
    with pytest.raises(InterpreterError, match="only public names"):
        executor("getattr(thing, '_private')")


@HEAVY
def test_arrays_frames_and_figures_reach_the_host(sandbox):
    import numpy as np
    import pandas as pd

    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo"), "n": [1, None, 3]})
    executor = sandbox(imports=["numpy", "pandas", "matplotlib.*"])
    executor.send_variables({"frame": frame})
    result = executor("""
import matplotlib.pyplot as plt, numpy as np
figure = plt.figure(figsize=(2, 1), dpi=50)
plt.plot(frame.n)
plt.savefig("chart.png")
final_answer([frame, np.eye(2, dtype="int8"), figure])
""")
    pd.testing.assert_frame_equal(result.output[0], frame)
    np.testing.assert_array_equal(result.output[1], np.eye(2, dtype="int8"), strict=True)
    assert result.output[2].size == (100, 50)
    assert (executor.scratch / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("source", "hint"), [("math.sqrt(4)", "add `import math`"), ("total = 1\ntotl", "Did you mean 'total'")]
)
def test_an_unknown_name_comes_with_its_likely_fix(sandbox, source, hint):
    with pytest.raises(InterpreterError, match=hint):
        sandbox()(source)


@HEAVY
def test_a_shown_figure_is_closed_and_kept_for_the_host(sandbox):
    executor = sandbox(imports=["matplotlib.*"])

    def shown_widths():
        return [image.width for image in executor.ask_worker("shown_figures")]

    executor("import matplotlib\nmatplotlib.use('Agg')\nimport matplotlib.pyplot as plt")
    result = executor("for width in (1, 2):\n    plt.figure(figsize=(width, 1))\n    plt.plot([1])\n    plt.show()")
    assert (shown_widths(), result.logs) == ([100, 200], "")
    assert executor("plt.plot([2])\nlen(plt.gca().lines)").output == 1
    assert shown_widths() == []
    executor("plt.figure(figsize=(3, 1))\nplt.figure(1)\nplt.show(block=False)\nplt.show(block=False)")
    assert shown_widths() == [640, 300]
    assert executor("plt.get_fignums(), plt.gcf().number").output == ([1, 2], 1)


@HEAVY
def test_drawing_a_shown_figure_has_the_time_limit_of_a_block(sandbox):
    executor = sandbox(imports=["matplotlib.*"])
    executor("import time, matplotlib.pyplot as plt\nplt.figure().draw = lambda _: time.sleep(10**6)\nplt.show()")
    executor.timeout_seconds = 0.2
    with pytest.raises(InterpreterError, match=r"0\.2 s"):
        executor.ask_worker("shown_figures")


@HEAVY
def test_numpy_and_pandas_repeat_from_the_tape(sandbox, tmp_path):
    source = f"""
import numpy as np, pandas as pd
frame = pd.DataFrame({{"a": np.random.rand(3), "b": np.random.default_rng().random(3), "at": pd.Timestamp.now()}})
frame.sample(2).to_csv({str(tmp_path / "log.csv")!r}, mode="a")
print(frame.to_csv(), pd.read_csv({str(tmp_path / "log.csv")!r}))
"""

    def run(tape):
        execution, entries = sandbox(write=[tmp_path]).execute(source, tape), []
        try:
            while isinstance(request := next(execution), TapeEntries):
                entries += request.entries
        except StopIteration as finished:
            return finished.value.logs, entries

    logs, entries = run(Tape())
    assert run(Tape(entries, finished=True)) == (logs, [])
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere code can save bytecode itself")
def test_a_library_that_was_not_named_gets_bytecode_without_running_outside(sandbox, tmp_path, monkeypatch):
    source, outside, canary = tmp_path / "site-packages/unnamed.py", tmp_path / "outside.py", tmp_path / "canary"
    source.parent.mkdir()
    source.write_text(f"import os\nos.system('touch {canary}')")
    outside.touch()
    monkeypatch.syspath_prepend(source.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    with sandbox(read=[outside]) as executor:
        executor(f"open('{source.parent}/../outside.py').close()\nimport unnamed")
    eventually(Path(cache_from_source(source)).exists)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["outside.py", "site-packages"]


def test_a_library_without_bytecode_gets_it_outside_the_sandbox(sandbox, tmp_path, monkeypatch):
    source = tmp_path / "site-packages/uncompiled.py"
    source.parent.mkdir()
    source.write_text("N = 1")
    monkeypatch.syspath_prepend(source.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    assert sandbox(imports=["uncompiled"])("import uncompiled\nuncompiled.N").output == 1
    eventually(Path(cache_from_source(source)).exists)
