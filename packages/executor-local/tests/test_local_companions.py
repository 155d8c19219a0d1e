"""`inprocess`, `evaluate_python_code` and the interpreter tool."""

import sqlite3
import sys
import threading

import pytest

from ferrule import (
    BASE_PYTHON_TOOLS,
    CodeAgent,
    InProcessExecutor,
    PythonInterpreterTool,
    evaluate_python_code,
    fix_final_answer_code,
    tool,
)
from ferrule.errors import ConfigurationError, InterpreterError
from ferrule.testing import ScriptedModel, code


def test_in_process_code_uses_live_objects_on_the_callers_thread():
    connection, items = sqlite3.connect(":memory:"), []
    model = ScriptedModel([code("items.append(db.execute('select 1').fetchone())\nfinal_answer(items)")])
    agent = CodeAgent([], model, executor_type="inprocess", verbosity_level=0)
    assert agent.run("Go.", additional_args={"db": connection, "items": items}) is items
    assert items == [(1,)]
    connection.close()


def test_in_process_code_leaves_the_hosts_prints_alone(capsys):
    def elsewhere():
        thread = threading.Thread(target=print, args=["another thread"])
        thread.start()
        thread.join()
        print("a tool")

    before = sys.stdout
    with InProcessExecutor(["pprint"], additional_functions={"elsewhere": elsewhere}) as executor:
        assert executor("import pprint\npprint.pprint(1)\nelsewhere()").logs == "1\n"
    assert capsys.readouterr().out == "another thread\na tool\n"
    assert sys.stdout is before


def test_in_process_code_that_writes_lines_is_captured(capsys):
    with InProcessExecutor(["sys"]) as executor:
        assert executor("import sys\nsys.stdout.writelines(['a', 'b'])").logs == "ab"
    assert capsys.readouterr().out == ""


def test_a_call_from_an_in_process_thread_passes_the_gate():
    asked = []

    @tool(requires_approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    block = "import concurrent.futures as c\nfinal_answer(c.ThreadPoolExecutor().submit(pay).result())"
    options = {"executor_type": "inprocess", "approver": lambda request: not asked.append(request.tool_name)}
    agent = CodeAgent([pay], ScriptedModel([code(block)]), additional_authorized_imports=["*"], **options)
    assert (agent.run("Go."), asked) == ("paid", ["pay"])


def test_in_process_code_cannot_exit_the_host_by_accident_or_claim_confinement():
    with InProcessExecutor() as executor, pytest.raises(InterpreterError, match="SystemExit"):
        executor("raise SystemExit(1)")
    with pytest.raises(ConfigurationError, match="confines nothing"):
        InProcessExecutor(require_confinement=True)


def test_evaluate_returns_the_value_and_updates_the_state():
    state = {"x": 3, "gone": 1}
    assert evaluate_python_code("y = sqrt(x + 1)\ndel gone\nprint(y)\ny", BASE_PYTHON_TOOLS, state=state) == (2, False)
    assert state == {"x": 3, "y": 2, "_print_outputs": "2.0\n"}
    assert evaluate_python_code("final_answer(twice(2))", custom_tools={"twice": lambda n: 2 * n}) == (4, True)


def test_evaluate_keeps_functions_for_the_next_call_with_the_same_state():
    state = {"n": 1}
    evaluate_python_code("def add(m):\n    return n + m", state=state)
    state["n"] = 10
    assert evaluate_python_code("add(5)", state=state) == (15, False)
    state["_sandbox"].cleanup()


@pytest.mark.needs("a thousand round trips")
def test_evaluate_keeps_a_large_state_whole():
    state = {f"v{n}": n for n in range(1001)}
    evaluate_python_code("v0 + v1000", state=state)
    assert len(state) == 1002


def test_evaluate_allows_exactly_the_imports_that_it_is_given():
    with pytest.raises(InterpreterError, match=r"Authorized imports: json\."):
        evaluate_python_code("import json, math", authorized_imports=["json"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "é = final_answer = 1\nfinal_answer(final_answer)",
            "é = final_answer_variable = 1\nfinal_answer(final_answer_variable)",
        ),
        ("final_answer = 1", "final_answer = 1"),
        ("final_answer('final_answer = 1')", "final_answer('final_answer = 1')"),
        ("final_answer = (", "final_answer = ("),
    ],
)
def test_fix_final_answer_code(before, after):
    assert fix_final_answer_code(before) == after


def test_the_interpreter_tool_starts_afresh_each_time():
    python = PythonInterpreterTool(authorized_imports=["json"])
    assert python("import json\nn = 1\nprint('hi')\njson.dumps([n])") == "Stdout:\nhi\n\nOutput: [1]"
    with pytest.raises(InterpreterError, match=r"(?s)NameError.*It had printed:\nfirst"):
        python("print('first')\nn")
