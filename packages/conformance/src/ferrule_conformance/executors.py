"""The suite that every executor must pass."""

import asyncio
import dataclasses
import datetime
import decimal
import fractions
import math
import os
import pathlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from ferrule import CodeAgent, ToolCallingAgent, tool
from ferrule.errors import ExecutionTimeoutError, InterpreterError, RunPaused
from ferrule.executors import PythonExecutor
from ferrule.testing import ScriptedModel, code, tool_call

__all__ = ["ExecutorConformance"]

Make = Callable[..., PythonExecutor]

PATIENCE = 60
IMPORTS = ["asyncio", "concurrent.futures", "dataclasses", "json", "os", "sys", "uuid"]

PROGRAMS = [
    ("def twice(f):\n    return lambda x: f(f(x))\n@twice\ndef inc(x):\n    return x + 1\ninc(1)", 3),
    ("for n in (1, 3):\n    if n == 2:\n        break\nelse:\n    n = 'none'\nn", "none"),
    ("def f():\n    try:\n        return 1\n    except Exception:\n        return 2\nf()", 1),
    ("import dataclasses as d\n@d.dataclass\nclass P:\n    x: int = 4\nd.asdict(P())", {"x": 4}),
    ("def count():\n    yield from range(3)\n[*count()]", [0, 1, 2]),
    ("import asyncio\nasyncio.run(asyncio.sleep(0, 'ran'))", "ran"),
    ("import asyncio\nawait asyncio.sleep(0, 'awaited')", "awaited"),
    ("import concurrent.futures as c\nwith c.ThreadPoolExecutor(2) as p:\n    r = [*p.map(abs, [-1, 2])]\nr", [1, 2]),
]


@dataclasses.dataclass
class Point:
    x: int
    y: tuple[float, ...]


VALUES = [
    (1, (2, [3])),
    {1, frozenset({"a"})},
    b"\x00\xff",
    -(10**40),
    math.inf,
    1 + 2j,
    {(1, 2): None, 3: "three", "$": True},
    "café \U0001f600 \ud800 \x00\n",
    "long " * 60_000,
    datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC),
    datetime.date(1, 1, 1),
    decimal.Decimal("1.10"),
    fractions.Fraction(1, 3),
    pathlib.PurePosixPath("a/b.txt"),
    Point(1, (2.5,)),
]


class Account:
    def __init__(self) -> None:
        self.balance, self._pin = 0, "1234"

    def deposit(self, amount: int) -> int:
        self.balance += amount
        return self.balance


class ExecutorConformance:
    """Subclass this in a test module, implement `make_executor`, and switch off what the executor cannot do.

    The tests of resuming need ferrule-store-sql, or your own `make_store`.
    """

    isolated = True
    """The code runs in another process, which can be killed and rolled back."""
    repeats_readings = True
    """A block that is run again gets the clock readings and random numbers of its first run."""

    def make_executor(self, **options: Any) -> PythonExecutor:
        """`options` are `additional_authorized_imports`, `max_print_outputs_length` and `timeout_seconds`."""
        raise NotImplementedError

    def make_store(self, folder: pathlib.Path) -> Any:
        return f"sqlite:///{folder / 'runs.db'}"

    @pytest.fixture
    def make(self) -> Iterator[Make]:
        defaults = {"additional_authorized_imports": IMPORTS, "timeout_seconds": PATIENCE}
        with ExitStack() as stack:
            yield lambda **options: stack.enter_context(self.make_executor(**defaults | options))

    def test_ordinary_python_gives_cpythons_values(self, make: Make) -> None:
        executor = make()
        assert [executor(source).output for source, _ in PROGRAMS] == [value for _, value in PROGRAMS]

    def test_definitions_last_until_a_reset(self, make: Make) -> None:
        executor = make()
        executor.send_variables({"factor": 3})
        executor("import math\ndef scale(x):\n    return math.floor(x * factor)")
        assert executor("scale(1.5)").output == 4
        assert {"factor", "scale"} <= set(executor.variable_names())
        executor.reset()
        with pytest.raises(InterpreterError, match="NameError"):
            executor("factor")

    def test_prints_come_in_order_and_within_their_limit(self, make: Make) -> None:
        executor = make(max_print_outputs_length=100)
        assert executor("import sys\nprint('é')\nprint(2, file=sys.stderr)\nsys.stdout.write('3')").logs == "é\n2\n3"
        logs = executor("print('first')\nprint('x' * 100_000)\nprint('last')").logs
        assert (logs[:5], logs[-5:]) == ("first", "last\n")
        assert len(logs) < 200

    def test_an_error_shows_the_codes_lines_and_keeps_prints_and_variables(self, make: Make) -> None:
        executor = make()
        with pytest.raises(InterpreterError, match=r"(?s)share\(0\).*return 1 / n.*ZeroDivisionError") as raised:
            executor("def share(n):\n    return 1 / n\nprint('before')\nshare(0)")
        assert raised.value.logs == "before\n"
        assert "ferrule" not in str(raised.value)
        with pytest.raises(InterpreterError, match="SyntaxError"):
            executor("def (")
        assert executor("share(2)").output == 0.5

    def test_a_refused_import_says_what_is_allowed(self, make: Make) -> None:
        executor = make()
        with pytest.raises(InterpreterError, match=r"csv is not allowed.*json"):
            executor("import csv")
        assert executor("import statistics\nstatistics.mean([1, 3])").output == 2  # which imports others for itself

    def test_the_final_answer_cannot_be_caught_or_overwritten(self, make: Make) -> None:
        executor = make()
        executor.send_tools({"final_answer": lambda answer: answer, "double": lambda n: 2 * n})
        result = executor("try:\n    final_answer(1)\nexcept BaseException:\n    print('caught')\nprint('after')")
        assert (result.output, result.is_final_answer, result.logs) == (1, True, "")
        executor("double = double(2)")
        result = executor("final_answer = double(double)\nfinal_answer(final_answer)")
        assert (result.output, result.is_final_answer) == (8, True)

    def test_values_cross_intact_in_every_direction(self, make: Make) -> None:
        executor = make()
        received: list[Any] = []
        executor.send_tools({"give": lambda: VALUES, "take": received.append, "final_answer": lambda answer: answer})
        executor.send_variables({"given": VALUES, "nan": math.nan})
        answer = executor("take(given)\nfinal_answer(give())").output
        for copies in (answer, *received):
            assert [(type(value), value) for value in copies] == [(type(value), value) for value in VALUES]
        assert len(received) == 1
        assert math.isnan(executor("nan").output)

    def test_tools_run_on_the_host_and_their_errors_can_be_caught(self, make: Make) -> None:
        executor, stock = make(), {"tea": 2}
        executor.send_tools({"sell": lambda item, *, count: stock.update({item: stock[item] - count})})
        source = "sell('tea', count=1)\ntry:\n    sell('gin', count=1)\nexcept KeyError as e:\n    said = str(e)\nsaid"
        assert "gin" in executor(source).output
        assert stock == {"tea": 1}

    def test_threads_can_call_tools(self, make: Make) -> None:
        executor = make()
        executor.send_tools({"square": lambda n: n * n})
        source = (
            "import concurrent.futures as c\nwith c.ThreadPoolExecutor(4) as p:\n    r = [*p.map(square, range(9))]"
        )
        assert executor(source + "\nr").output == [n * n for n in range(9)]

    @pytest.mark.parametrize("style", ["threads", "gather"])
    def test_calls_of_a_concurrent_tool_overlap(self, make: Make, style: str) -> None:
        if not hasattr(executor := make(), "start_worker"):
            pytest.skip("only executors that run Ferrule's worker promise this")
        barrier = threading.Barrier(4)

        @tool(concurrent=True)
        def meet(n: int) -> int:
            """Wait for three other calls."""
            barrier.wait(PATIENCE)
            return n

        source = {
            "threads": "import concurrent.futures as c\nr = [*c.ThreadPoolExecutor(4).map(meet, range(4))]",
            "gather": "import asyncio\nr = await asyncio.gather(*[meet(n) for n in range(4)])",
        }[style]
        agent = CodeAgent(
            [meet], ScriptedModel([code(f"{source}\nfinal_answer(r)")]), executor=executor, verbosity_level=0
        )
        assert agent.run("Meet.") == [0, 1, 2, 3]

    def test_a_live_object_works_from_code(self, make: Make) -> None:
        executor, account = make(), Account()
        executor.send_variables({"account": account})
        assert executor("account.deposit(5)\naccount.balance").output == account.balance == 5
        assert executor("account").output is account
        if self.isolated:
            with pytest.raises(InterpreterError, match="only public names"):
                executor("account._pin")
            with pytest.raises(InterpreterError, match="generator"):
                executor("account.deposit(n for n in [1])")

    def test_a_block_ends_at_its_deadline_but_time_in_tools_is_not_counted(self, make: Make) -> None:
        executor = make(timeout_seconds=2)
        executor.send_tools({"wait": lambda: time.sleep(2.1)})
        executor("wait()\nkept = [1]")
        with pytest.raises(ExecutionTimeoutError, match="time limit") as raised:
            executor(
                "kept.append(2)\nprint('begun')\nwhile True:\n    try:\n        while True: sum([])\n    except: pass"
            )
        assert raised.value.logs == "begun\n"
        assert raised.value.rolled_back is self.isolated
        assert executor("kept").output == ([1] if self.isolated else [1, 2])

    def test_a_killed_block_keeps_earlier_variables(self, make: Make) -> None:
        executor = make()
        executor("import os\nkept = [1]\nnumbers = iter(range(9))\nnext(numbers)")
        with pytest.raises(InterpreterError, match="SystemExit"):
            executor("raise SystemExit")
        aborted = "signal 6|exited with code" if os.name == "nt" else "signal 6"  # its sandbox may be on Linux
        deaths = [("os._exit(3)", "code 3"), ("os.abort()", aborted), ("[0] * 10**11", "memory")]
        for ending, told in deaths if self.isolated else ():
            with pytest.raises(InterpreterError, match=told) as raised:
                executor(f"kept.append(next(numbers))\n{ending}")
            assert raised.value.rolled_back
        assert executor("kept, next(numbers)").output == ([1], 1)

    def test_an_interrupt_stops_the_block_and_nothing_else(self, make: Make) -> None:
        executor = make()
        timer = threading.Timer(0.1, executor.interrupt)
        executor.send_tools({"begun": timer.start})
        executor("kept = 1")
        with pytest.raises(InterpreterError, match="interrupted"):
            executor("begun()\nwhile True: pass")
        timer.join()
        assert executor("kept").output == 1

    def test_executors_share_nothing_and_clean_up_twice(self, make: Make) -> None:
        first, second = make(), make()
        first("secret = 1")
        assert second("'secret' in globals()").output is False
        first.cleanup()
        first.cleanup()
        assert second("2 + 2").output == 4

    @pytest.mark.parametrize("driver", ["sync", "async"])
    def test_code_calls_a_managed_agent(self, make: Make, driver: str) -> None:
        model = ScriptedModel([tool_call("final_answer", answer="42")])
        helper = ToolCallingAgent([], model, name="oracle", description="Knows.", verbosity_level=0)
        agent = _agent(make(), ["reply = oracle('What is it?')", "final_answer([reply])"], managed_agents=[helper])
        answer = agent.run("Ask.") if driver == "sync" else asyncio.run(agent.arun("Ask."))
        assert "42" in answer[0]
        assert "What is it?" in model.requests[0].messages[-1].text

    def test_a_paused_run_resumes_inside_its_loop_in_a_new_executor(self, make: Make, tmp_path: pathlib.Path) -> None:
        paid: list[tuple[int, str]] = []

        @tool(requires_approval=lambda amount: amount == 2)
        def pay(amount: int, reference: str) -> str:
            """Pay.

            Args:
                amount: How much.
                reference: What for.
            """
            paid.append((amount, reference))
            return reference

        readings = "random.random(), time.time(), datetime.datetime.now(), uuid.uuid4(), [*set('abcdef')]"
        noted = readings if self.repeats_readings else ""
        blocks = [
            f"import datetime, random, time, uuid\ndef note():\n    return str([{noted}])",
            "first = note()",
            "final_answer([pay(n, first + note()) for n in (1, 2, 3)])",
        ]
        settings = {"tools": [pay], "store": self.make_store(tmp_path)}
        with pytest.raises(RunPaused) as paused:
            _agent(first := make(), blocks, **settings).run("Pay.", run_id="r")
        first.cleanup()
        assert len(paid) == 1
        answer = _agent(make(), [], **settings).resume("r", approve=True)
        assert paid == list(zip((1, 2, 3), answer, strict=True))
        assert paid[1][1] == paused.value.request.arguments["reference"]

    def test_files_and_variables_come_back_from_a_checkpoint(self, make: Make, tmp_path: pathlib.Path) -> None:
        if type(first := make()).restore_variables is PythonExecutor.restore_variables:
            pytest.skip("the executor takes no checkpoints")
        (project := tmp_path / "project").mkdir()
        (project / "a.txt").write_text("old\n")
        blocks = [
            "import concurrent.futures as c, os\nwith c.ThreadPoolExecutor(1) as pool:\n"
            "    stamp = pool.submit(lambda: os.times().elapsed + os.getpid()).result()\n"
            "def stamped():\n    return stamp\nos.system('echo new>a.txt')\nfinal_answer(stamp)",
            "open('b.txt', 'w').write('made')\nfinal_answer([stamped(), open('a.txt').read()])",
        ]
        settings = {"store": self.make_store(tmp_path), "workspace": project}
        stamp = _agent(first, blocks[:1], **settings).run("Begin.", run_id="r")
        first.cleanup()
        result = _agent(make(), blocks[1:], **settings).run("Go on.", run_id="r", reset=False, return_full_result=True)
        assert result.output == [stamp, "new\n"]
        assert {name: path.read_text() for name, path in result.files.items()} == {"b.txt": "made"}
        assert ("-old\n+new" in result.changes.diff(), (project / "a.txt").read_text()) == (True, "old\n")


def _agent(executor: PythonExecutor, blocks: list[str], **options: Any) -> CodeAgent:
    return CodeAgent(model=ScriptedModel(map(code, blocks)), executor=executor, verbosity_level=0, **options)
