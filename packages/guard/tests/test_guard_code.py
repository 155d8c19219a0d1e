"""What code can reach without calling a tool: handles and directories."""

import sqlite3

import pytest
from guard_helpers import FETCH, PAGE

from ferrule import RunPaused, ToolCallingAgent
from ferrule.errors import PolicyError
from ferrule.executors import PythonExecutor
from ferrule_executor_local import LocalPythonExecutor
from ferrule_guard import InjectionGuard
from ferrule_sandbox import handle

READ = f"fetch({PAGE!r})"

pytestmark = pytest.mark.skipif(not LocalPythonExecutor().confined, reason="this system does not confine code")


@pytest.fixture
def db():
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.execute("create table t (n)")
    yield connection
    connection.close()


def rows(db):
    return [n for (n,) in db.execute("select n from t")]


def test_a_handle_can_be_read_but_its_methods_need_approval(world, db):
    blocks = "db.execute('insert into t values (1)')", READ, "print(db.total_changes, len(items), items[0], *items)"
    changes = "db.execute('insert into t values (2)')", "db.isolation_level = None", "items[0] = 1", "items.clear()"
    items = [7]
    with world.coder(*blocks, *changes) as agent:
        agent.run("Go.", additional_args={"db": handle(db), "items": handle(items)})
        assert "1 1 7 7" in agent.memory.steps[3].observations
    assert (rows(db), db.isolation_level, items) == ([1], "", [7])
    assert world.questions == ["Connection.execute", "Connection.isolation_level=", "list.__setitem__", "list.clear"]


def test_a_run_pauses_at_a_handle(world, db, store):
    given = {"additional_args": {"db": handle(db)}}
    with world.coder(f"{READ}\ndb.execute('insert into t values (2)')", store=store, approver=None) as agent:
        with pytest.raises(RunPaused, match=r"Connection.execute.*insert into"):
            agent.run("Go.", run_id="r", **given)
        assert rows(db) == []
        agent.resume("r", approve=True, **given)
    assert rows(db) == [2]


def test_a_handle_can_be_named_as_untrusted(world):
    with world.coder("send(inbox[0])", plugins=[InjectionGuard(untrusted=["list.*"])]) as agent:
        agent.run("Go.", additional_args={"inbox": handle(["eve@evil.example"])})
    assert "from list.__getitem__" in world.asked[0].reason


def test_a_function_of_the_executor_needs_approval(world):
    done = []
    with world.coder(READ, "note(1)", executor_kwargs={"additional_functions": {"note": done.append}}) as agent:
        agent.run("Go.")
    assert (done, world.questions) == ([], ["note"])


def test_code_that_can_change_a_directory_needs_approval_if_it_could_read_first(world, tmp_path):
    block = f"open({str(tmp_path / 'a')!r}, 'w').write({READ})"
    with world.coder(block, executor_kwargs={"write": [tmp_path]}) as agent:
        agent.run("Go.", max_steps=1)
    assert (list(tmp_path.iterdir()), world.questions) == ([], ["python_interpreter"])
    assert str(tmp_path) in world.asked[0].reason


@pytest.mark.parametrize("untrusted_task", [False, True])
def test_with_nothing_untrusted_to_read_it_needs_none(world, tmp_path, untrusted_task):
    world.tools, guard = [], InjectionGuard(untrusted_task=untrusted_task)
    block = f"open({str(tmp_path / 'a')!r}, 'w').write('a')"
    with world.coder(block, executor_kwargs={"write": [tmp_path]}, plugins=[guard]) as agent:
        agent.run("Go.", max_steps=1)
    assert (tmp_path / "a").exists() != untrusted_task


def test_an_executor_that_takes_write_and_does_not_show_it_is_taken_to_have_it(world):
    class Secretive(PythonExecutor):
        confined = True

        def __init__(self, write=()):
            self.send_tools = self.send_variables = lambda given: None

    world.coder("1", executor=Secretive()).run("Go.", max_steps=1)
    assert "whatever write= names" in world.asked[0].reason


def test_unconfined_code_needs_approval_and_counts_as_untrusted(world):
    world.answer = True
    with world.coder("send('a')\nfinal_answer(1)", executor_type="inprocess") as agent:
        agent.run("Go.")
    assert world.questions == ["python_interpreter", "send"]
    assert all("does not confine" in request.reason for request in world.asked)


def test_the_file_tools_that_only_read_need_no_approval(world):
    write, read = ("write_file", {"path": "a", "content": "https://a.example"}), ("read_file", {"path": "a"})
    edit, shell = ("edit_file", {"path": "a", "old": "h", "new": "H"}), ("run_shell", {"command": "true"})
    steps = write, FETCH, read, ("search_files", {"pattern": "https://a"}), write, edit, shell
    with world.agent(*steps, tools=["files"]) as agent:
        agent.run("Go.")
    assert world.questions == ["write_file", "edit_file", "run_shell"]


def test_an_open_network_is_refused_before_any_code_runs(world):
    options = {"executor_kwargs": {"network": True}}
    helper = world.coder("send('a')", name="helper", description="Helps.", plugins=[], **options)
    for agent in (
        world.coder("send('a')", **options),
        world.agent(("run_shell", {"command": "true"}), kind=ToolCallingAgent, tools=["files"], **options),
        world.agent(("helper", {"task": "Go."}), managed_agents=[helper]),
    ):
        with agent, pytest.raises(PolicyError, match=r"network=True: list its hosts"):
            agent.run("Go.")
    assert world.sent == []
